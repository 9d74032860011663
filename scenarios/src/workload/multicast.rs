//! The `multicast` workload: senders send to a group, and every member counts what it hears.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use verbsim_transports::multicast::{self, Config, Event};
use verbsim_verbs::Instant;

use super::failure::accepted;
use super::payload::{Breach, Payloads};
use super::stream::Outbox;
use super::{DATAGRAM_BUFFER_BYTES, Failure, Part, Seat, Stage, Traffic};
use crate::report::Counter;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub group: Ipv4Addr,
    /// The seats that send.
    pub senders: Vec<usize>,
    pub config: Config,
}

impl Settings {
    pub fn bytes_per_member(&self, traffic: Traffic) -> u64 {
        let buffers = u64::from(self.config.send_depth + self.config.recv_depth);
        let heard = self.senders.len() as u64 * traffic.messages / 8;
        buffers * DATAGRAM_BUFFER_BYTES + heard
    }
}

pub(super) struct Member {
    member: multicast::Member,
    outbox: Option<Outbox>,
    payloads: Payloads,
    /// By stream: each sender has one, and a new one each time that it restarts.
    heard: BTreeMap<u64, Heard>,
    started: bool,
    /// Since when nothing has arrived, and nothing has been left to send.
    quiet_since: Option<Instant>,
}

impl Member {
    pub fn join(seat: &Seat<'_>, settings: &Settings) -> Result<Self, Failure> {
        let senders = settings.senders.len() as u64;
        let payloads = seat.payloads(senders * (1 + seat.board.scenario.faults.restarts));
        let place = settings.senders.iter().position(|sender| *sender == seat.role.seat);
        let stream = place.map(|place| seat.restarts * senders + place as u64);
        Ok(Self {
            member: multicast::Member::join(seat.ctx, settings.group.into(), &settings.config)?,
            outbox: stream.map(|stream| Outbox::new(seat, payloads.clone(), stream)),
            payloads,
            heard: BTreeMap::new(),
            started: false,
            quiet_since: None,
        })
    }

    fn receive(&mut self, seat: &Seat<'_>, message: &[u8]) -> Result<(), Failure> {
        self.quiet_since = None;
        let number = self.payloads.identify(message).map_err(|breach| seat.breach(breach))?;
        let messages = seat.workload.traffic.messages;
        let counters = match self.payloads.are_distinct() {
            true => self.heard.entry(number / messages).or_default().note(number % messages),
            false => &[Counter::Delivered],
        };
        counters.iter().for_each(|counter| seat.count(*counter));
        Ok(())
    }

    fn send(&mut self, seat: &mut Seat<'_>) -> Result<Option<Instant>, Failure> {
        let due = match &mut self.outbox {
            Some(outbox) => outbox.flush(seat, |_, message| accepted(self.member.send(message)))?,
            None => None,
        };
        if self.outbox.iter().all(|outbox| outbox.is_empty(seat)) && self.member.in_flight() == 0 {
            seat.reach(Stage::Sent);
        }
        Ok(due)
    }

    /// Nothing says that a datagram is lost, so wait for as long as one can take.
    fn await_stragglers(&mut self, seat: &mut Seat<'_>) -> Option<Instant> {
        let now = seat.ctx.now();
        self.quiet_since = seat.all_reached(Stage::Sent).then(|| self.quiet_since.unwrap_or(now));
        let end = self.quiet_since? + seat.clock.longest_flight;
        if now >= end {
            seat.reach(Stage::Done);
        }
        (now < end).then_some(end)
    }
}

impl Part for Member {
    type Transport = multicast::Member;

    fn transport(&mut self) -> &mut multicast::Member {
        &mut self.member
    }

    fn handle(&mut self, seat: &mut Seat<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Joined => seat.reach(seat.stage().max(Stage::Ready)),
            Event::Message(message) => self.receive(seat, &message)?,
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, seat: &mut Seat<'_>) -> Result<Option<Instant>, Failure> {
        if self.member.malformed() > 0 {
            let cause = "a datagram arrived that is larger than any that was sent";
            return Err(seat.breach(Breach(Counter::Corrupted, cause.into())));
        }
        self.started |= seat.all_reached(Stage::Ready);
        match seat.stage() {
            Stage::Ready if self.started => {
                Ok(self.send(seat)?.or_else(|| self.await_stragglers(seat)))
            }
            Stage::Sent => Ok(self.await_stragglers(seat)),
            _ => Ok(None),
        }
    }
}

/// Which of one stream's messages have arrived.
#[derive(Default)]
struct Heard {
    bits: Vec<u64>,
    latest: u64,
}

impl Heard {
    /// Gives the counters that the arrival of this message goes to.
    fn note(&mut self, index: u64) -> &'static [Counter] {
        let (word, bit) = ((index / 64) as usize, 1 << (index % 64));
        self.bits.resize(self.bits.len().max(word + 1), 0);
        let repeated = self.bits[word] & bit != 0;
        self.bits[word] |= bit;
        self.latest = self.latest.max(index);
        match (repeated, index < self.latest) {
            (true, _) => &[Counter::Duplicates],
            (false, true) => &[Counter::Delivered, Counter::OutOfOrder],
            (false, false) => &[Counter::Delivered],
        }
    }
}
