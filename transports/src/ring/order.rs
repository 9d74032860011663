//! The ordering protocol, with no clock and no I/O.

use std::collections::VecDeque;

use super::Counters;
use super::log::Log;
use super::packet::{MAX_MISSING, Numbered, RingId, Token};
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
    pub fn new(seat: Seat) -> Self {
        Self {
            seat,
            log: Log::default(),
            pending: VecDeque::new(),
            counters: Counters::default(),
            next_hop: seat.index.into(),
            last_seq: 0,
            reported: 0,
            quiet_visits: 0,
        }
    }

    pub fn on_message(&mut self, datagram: &[u8]) {
        let Seat { ring, index, members, window, .. } = self.seat;
        let possible = |message: &Numbered| {
            message.sender < members && (1..=self.reported + window).contains(&message.seq)
        };
        match Numbered::decode(ring, datagram).filter(possible) {
            None => self.counters.malformed += 1,
            // It has kept its own messages since it numbered them.
            Some(message) if message.sender == index => {}
            Some(message) => self.counters.duplicates += u64::from(!self.log.insert(message)),
        }
    }

    /// Gives the token, if this is its next visit.
    pub fn on_token(&mut self, datagram: &[u8]) -> Option<Token> {
        match Token::decode(self.seat.ring, datagram) {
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

    pub fn accept(&mut self, mut token: Token) -> Token {
        self.next_hop += u64::from(self.seat.members);
        if self.seat.index == 0 {
            (token.stable, token.low) = (token.low, u64::MAX);
        }
        let unchanged = (token.seq, token.stable) == (self.last_seq, self.log.released());
        self.quiet_visits = if unchanged { self.quiet_visits.saturating_add(1) } else { 0 };
        self.log.release(token.stable);
        token
    }

    /// Whether the token has been to every member.
    pub fn has_circled(&self, token: &Token) -> bool {
        token.hop >= self.seat.members.into()
    }

    /// Whether the ring is idle or stuck, so that hurrying the token on would gain nothing.
    pub fn may_hold(&self, token: &Token) -> bool {
        self.quiet_visits >= SETTLING_ROTATIONS && self.next_to_send(token).is_none()
    }

    /// Nothing goes out before every member is there to hear it.
    fn next_to_send(&self, token: &Token) -> Option<&Vec<u8>> {
        let open = self.has_circled(token) && token.seq < token.stable + self.seat.window;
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
            let message = Numbered::new(self.seat.ring, self.seat.index, token.seq + 1, next);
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
