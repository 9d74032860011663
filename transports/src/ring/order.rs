//! The ordering protocol, with no clock and no I/O.
//!
//! Only datagrams of the member's own epoch count. It cannot take the epoch from a token, which
//! may be a late one of an earlier ring. So the token's first visit makes it *knock* with a nonce,
//! and its predecessor, unless the ring has formed, *welcomes* that nonce to its own epoch.
//!
//! The ring has formed for a member when the token comes back to it. Until then it has sent,
//! delivered and acknowledged nothing, and neither has its successor. So it may still move to a
//! newer epoch, and its successor may still be replaced.

use std::collections::VecDeque;

use super::Counters;
use super::log::Log;
use super::packet::{Epoch, Knock, MAX_MISSING, Numbered, RingId, Token, Welcome};
use crate::{Error, Result};

/// A message takes up to this many rotations to become stable, with nothing else changing.
const SETTLING_ROTATIONS: u8 = 3;

/// A member's place in its ring, and the ring's limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seat {
    pub ring: RingId,
    pub index: u16,
    pub members: u16,
    pub window: u64,
    pub burst: u32,
}

#[derive(Debug)]
pub(super) struct Order {
    seat: Seat,
    /// Absent until it is welcomed.
    epoch: Option<Epoch>,
    /// What a welcome must repeat.
    nonce: u64,
    knock_due: bool,
    formed: bool,
    pub log: Log,
    /// The member's own messages, which wait for the token.
    pub pending: VecDeque<Vec<u8>>,
    pub counters: Counters,
    /// The `hop` that the token will have when it next comes.
    next_hop: u64,
    /// The token's `seq` when it last left.
    last_seq: u64,
    /// How far the member last told the token that it had come. No `stable` can be beyond that.
    reported: u64,
    /// Visits in a row that found the token as it left.
    quiet_visits: u8,
}

impl Order {
    /// No earlier member in this seat has had `nonce`.
    pub fn new(seat: Seat, nonce: u64) -> Self {
        Self {
            seat,
            epoch: None,
            nonce,
            knock_due: false,
            formed: false,
            log: Log::default(),
            pending: VecDeque::new(),
            counters: Counters::default(),
            next_hop: seat.index.into(),
            last_seq: 0,
            reported: 0,
            quiet_visits: 0,
        }
    }

    /// Gives the first member the token of a new epoch.
    pub fn found(&mut self) -> Option<Token> {
        (self.seat.index == 0).then(|| self.enter(Epoch(self.nonce)))
    }

    fn enter(&mut self, epoch: Epoch) -> Token {
        // A new nonce keeps a late welcome from taking it back to an older epoch.
        let fresh = Self::new(self.seat, self.nonce.wrapping_add(1));
        let pending = std::mem::take(&mut self.pending);
        *self = Self { epoch: Some(epoch), pending, counters: self.counters, ..fresh };
        self.accept(Token::first(epoch, self.seat.index))
    }

    /// Gives the knock to multicast, if one is due.
    pub fn take_knock(&mut self) -> Option<Vec<u8>> {
        let knock = Knock { seat: self.seat.index, nonce: self.nonce };
        std::mem::take(&mut self.knock_due).then(|| knock.encode(self.seat.ring))
    }

    /// Takes a datagram from the group, and gives the welcome for the successor if it earns one.
    pub fn on_multicast(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let Seat { ring, index, members, .. } = self.seat;
        let knock = Knock::decode(ring, datagram).filter(|knock| knock.seat < members);
        let Some(Knock { seat, nonce }) = knock else {
            self.on_message(datagram);
            return None;
        };
        let epoch = self.epoch.filter(|_| !self.formed && seat == index + 1)?;
        Some(Welcome { epoch, nonce }.encode(ring))
    }

    fn on_message(&mut self, datagram: &[u8]) {
        let Seat { ring, index, members, window, .. } = self.seat;
        let possible = 1..=self.reported + window;
        match Numbered::decode(ring, datagram).filter(|message| message.sender < members) {
            Some(message) if Some(message.epoch) != self.epoch => self.counters.foreign += 1,
            // It has kept its own messages since it numbered them.
            Some(message) if possible.contains(&message.seq) => {
                self.counters.duplicates +=
                    u64::from(message.sender != index && !self.log.insert(message));
            }
            _ => self.counters.malformed += 1,
        }
    }

    /// Takes a datagram from the predecessor, and gives the token if this is its next visit.
    pub fn on_unicast(&mut self, datagram: &[u8]) -> Option<Token> {
        let Seat { ring, index, .. } = self.seat;
        let may_move = !self.formed && index != 0;
        if let Some(Welcome { epoch, nonce }) = Welcome::decode(ring, datagram) {
            let news = may_move && nonce == self.nonce && Some(epoch) != self.epoch;
            return news.then(|| self.enter(epoch));
        }
        match Token::decode(ring, datagram) {
            Some(token) if Some(token.epoch) != self.epoch => {
                if may_move && token == Token::first(token.epoch, index) {
                    self.knock_due = true;
                } else {
                    self.counters.foreign += 1;
                }
            }
            Some(token) if token.hop < self.next_hop => self.counters.duplicates += 1,
            Some(token) if self.is_possible(&token) => return Some(self.accept(token)),
            _ => self.counters.malformed += 1,
        }
        None
    }

    fn is_possible(&self, token: &Token) -> bool {
        token.hop == self.next_hop
            && (self.log.released()..=self.reported).contains(&token.stable)
            && (self.last_seq..=token.stable + self.seat.window).contains(&token.seq)
            && (self.seat.index != 0 || token.low <= self.reported)
    }

    fn accept(&mut self, mut token: Token) -> Token {
        self.formed = token.hop >= self.seat.members.into();
        self.next_hop += u64::from(self.seat.members);
        if self.seat.index == 0 {
            (token.stable, token.low) = (token.low, u64::MAX);
        }
        let unchanged = (token.seq, token.stable) == (self.last_seq, self.log.released());
        self.quiet_visits = if unchanged { self.quiet_visits.saturating_add(1) } else { 0 };
        self.log.release(token.stable);
        token
    }

    /// Whether the token has been to every member, and come back.
    pub fn has_formed(&self) -> bool {
        self.formed
    }

    /// Whether the ring is idle or stuck, so that hurrying the token on would gain nothing.
    pub fn may_hold(&self, token: &Token) -> bool {
        self.quiet_visits >= SETTLING_ROTATIONS && self.next_to_send(token).is_none()
    }

    /// Nothing goes out before every member is there to hear it.
    fn next_to_send(&self, token: &Token) -> Option<&Vec<u8>> {
        let open = self.formed && token.seq < token.stable + self.seat.window;
        self.pending.front().filter(|_| open)
    }

    /// Uses the token, and gives it as it goes to the successor.
    pub fn visit(
        &mut self,
        mut token: Token,
        mut multicast: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        match self.transmit(&mut token, &mut multicast) {
            Ok(()) | Err(Error::WouldBlock) => {}
            Err(error) => return Err(error),
        }
        self.request_missing(&mut token);
        self.reported = self.log.delivered().min(token.seq);
        self.last_seq = token.seq;
        token.low = token.low.min(self.reported);
        token.hop += 1;
        Ok(token.encode(self.seat.ring))
    }

    fn transmit(
        &mut self,
        token: &mut Token,
        multicast: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        token.missing.retain(|seq| *seq > token.stable);
        for at in (0..token.missing.len()).rev() {
            if let Some(message) = self.log.get(token.missing[at]) {
                multicast(&message.datagram)?;
                token.missing.remove(at);
                self.counters.retransmitted += 1;
            }
        }
        for _ in 0..self.seat.burst {
            let Some(next) = self.next_to_send(token) else { break };
            let Seat { ring, index, .. } = self.seat;
            let message = Numbered::new(ring, token.epoch, index, token.seq + 1, next);
            multicast(&message.datagram)?;
            token.seq += 1;
            self.pending.pop_front();
            self.log.insert(message);
            self.quiet_visits = 0;
        }
        Ok(())
    }

    /// The token can overtake messages, so only those that are a whole rotation late count as lost.
    fn request_missing(&self, token: &mut Token) {
        for seq in self.log.delivered() + 1..=self.last_seq {
            if token.missing.len() == MAX_MISSING {
                break;
            }
            if self.log.get(seq).is_none() && !token.missing.contains(&seq) {
                token.missing.push(seq);
            }
        }
    }
}
