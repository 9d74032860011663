//! The ordering protocol, with no clock and no I/O.
//!
//! Only datagrams of the member's own epoch count. It cannot take the epoch from a token, which
//! may be a late one of an earlier ring. So on the token's first visit it sends a join request with
//! a nonce. Its predecessor, unless the ring has formed, replies with that nonce and its own epoch.
//!
//! The ring has formed for a member when the token comes back to it. Until then it has sent,
//! delivered and acknowledged nothing, and neither has its successor. So it may still move to a
//! newer epoch, and its successor may still be replaced.
//!
//! A token on its second rotation has been to every rank. So a member that gets one of another
//! epoch has replaced one of that ring, which can never go on. It tells the group so.

use std::collections::VecDeque;

use super::Counters;
use super::log::Log;
use super::packet::{
    Epoch, JoinReply, JoinRequest, MAX_MISSING, Numbered, Restarted, RingId, Token,
};
use crate::{Error, Result};

/// A message takes up to this many rotations to become stable, with nothing else changing.
const SETTLING_ROTATIONS: u8 = 3;

/// A member's place in its ring, and the ring's limits.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Membership {
    pub ring: RingId,
    pub index: u16,
    pub members: u16,
    pub window: u64,
    pub burst: u32,
}

#[derive(Debug, Default)]
pub(super) struct Order {
    place: Membership,
    /// Absent until it is admitted.
    epoch: Option<Epoch>,
    /// What a join reply must repeat.
    nonce: u64,
    request_due: bool,
    /// An epoch that it has yet to tell of its restart.
    deserted: Option<Epoch>,
    /// The member whose restart has ended this ring.
    pub restarted: Option<u16>,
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
    /// No earlier member of this rank has had `nonce`.
    pub fn new(place: Membership, nonce: u64) -> Self {
        Self { place, nonce, next_hop: place.index.into(), ..Self::default() }
    }

    /// Gives the first member the token of a new epoch.
    pub fn found(&mut self) -> Option<Token> {
        (self.place.index == 0).then(|| self.enter(Epoch(self.nonce)))
    }

    fn enter(&mut self, epoch: Epoch) -> Token {
        // A new nonce keeps a late reply from taking it back to an older epoch.
        let fresh = Self::new(self.place, self.nonce.wrapping_add(1));
        let pending = std::mem::take(&mut self.pending);
        *self = Self { epoch: Some(epoch), pending, counters: self.counters, ..fresh };
        self.accept(Token::first(epoch, self.place.index))
    }

    /// Gives the join request to multicast, if one is due.
    pub fn take_join_request(&mut self) -> Option<Vec<u8>> {
        let request = JoinRequest { rank: self.place.index, nonce: self.nonce };
        std::mem::take(&mut self.request_due).then(|| request.encode(self.place.ring))
    }

    /// Gives the notice of its restart to multicast, if one is due.
    pub fn take_restart_notice(&mut self) -> Option<Vec<u8>> {
        let notice = Restarted { rank: self.place.index, epoch: self.deserted.take()? };
        Some(notice.encode(self.place.ring))
    }

    /// Takes a datagram from the group, and gives the join reply for the successor if it earns one.
    pub fn on_multicast(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let Membership { ring, index, members, .. } = self.place;
        if let Some(notice) = Restarted::decode(ring, datagram).filter(|it| it.rank < members) {
            if self.formed && Some(notice.epoch) == self.epoch && notice.rank != index {
                self.restarted = Some(notice.rank);
            }
            return None;
        }
        let request = JoinRequest::decode(ring, datagram).filter(|request| request.rank < members);
        let Some(JoinRequest { rank, nonce }) = request else {
            self.on_message(datagram);
            return None;
        };
        let epoch = self.epoch.filter(|_| !self.formed && rank == index + 1)?;
        Some(JoinReply { epoch, nonce }.encode(ring))
    }

    fn on_message(&mut self, datagram: &[u8]) {
        let Membership { ring, index, members, window, .. } = self.place;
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
        let Membership { ring, index, members, .. } = self.place;
        let may_move = !self.formed && index != 0;
        if let Some(JoinReply { epoch, nonce }) = JoinReply::decode(ring, datagram) {
            let news = may_move && nonce == self.nonce && Some(epoch) != self.epoch;
            return news.then(|| self.enter(epoch));
        }
        match Token::decode(ring, datagram) {
            Some(token) if Some(token.epoch) != self.epoch => {
                if may_move && token == Token::first(token.epoch, index) {
                    self.request_due = true;
                } else {
                    self.counters.foreign += 1;
                    if !self.formed && token.hop >= members.into() {
                        self.deserted = Some(token.epoch);
                    }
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
            && (self.last_seq..=token.stable + self.place.window).contains(&token.seq)
            && (self.place.index != 0 || token.low <= self.reported)
    }

    fn accept(&mut self, mut token: Token) -> Token {
        self.formed = token.hop >= self.place.members.into();
        self.next_hop += u64::from(self.place.members);
        if self.place.index == 0 {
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
        let open = self.formed && token.seq < token.stable + self.place.window;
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
        Ok(token.encode(self.place.ring))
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
        for _ in 0..self.place.burst {
            let Some(next) = self.next_to_send(token) else { break };
            let Membership { ring, index, .. } = self.place;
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
