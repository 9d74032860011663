//! The `multicast` workload: senders send to a group, and every member counts what it hears.

use std::collections::BTreeMap;

use verbsim_transports::multicast::{self, Event};
use verbsim_verbs::Instant;

use super::failure::accepted;
use super::payload::{Breach, Payloads};
use super::stream::Outbox;
use super::{Behaviour, Failure, Participant, Stage};
use crate::Counter;
use crate::scenario::MulticastSettings;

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
    pub fn join(me: &Participant<'_>, settings: &MulticastSettings) -> Result<Self, Failure> {
        let senders = settings.senders.len() as u64;
        let payloads = me.payloads(senders * (1 + me.control.scenario.faults.restarts));
        let place = settings.senders.iter().position(|sender| *sender == me.role.rank);
        let stream = place.map(|place| me.restarts * senders + place as u64);
        Ok(Self {
            member: multicast::Member::join(me.ctx, settings.group.into(), &settings.config)?,
            outbox: stream.map(|stream| Outbox::new(me, payloads.clone(), stream)),
            payloads,
            heard: BTreeMap::new(),
            started: false,
            quiet_since: None,
        })
    }

    fn receive(&mut self, me: &Participant<'_>, message: &[u8]) -> Result<(), Failure> {
        self.quiet_since = None;
        let number = self.payloads.identify(message).map_err(|breach| me.breach(breach))?;
        let messages = me.workload.traffic.messages;
        let counters = match self.payloads.are_distinct() {
            true => self.heard.entry(number / messages).or_default().note(number % messages),
            false => &[Counter::Delivered],
        };
        counters.iter().for_each(|counter| me.count(*counter));
        Ok(())
    }

    fn send(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        let due = match &mut self.outbox {
            Some(outbox) => outbox.flush(me, |_, message| accepted(self.member.send(message)))?,
            None => None,
        };
        if self.outbox.iter().all(|outbox| outbox.is_empty(me)) && self.member.in_flight() == 0 {
            me.reach(Stage::Sent);
        }
        Ok(due)
    }

    /// Nothing says that a datagram is lost, so wait for as long as one can take.
    fn await_stragglers(&mut self, me: &mut Participant<'_>) -> Option<Instant> {
        let now = me.ctx.now();
        self.quiet_since = me.all_reached(Stage::Sent).then(|| self.quiet_since.unwrap_or(now));
        let end = self.quiet_since? + me.clock.longest_flight;
        if now >= end {
            me.reach(Stage::Done);
        }
        (now < end).then_some(end)
    }
}

impl Behaviour for Member {
    type Transport = multicast::Member;

    fn transport(&mut self) -> &mut multicast::Member {
        &mut self.member
    }

    fn handle(&mut self, me: &mut Participant<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Joined => me.reach(me.stage().max(Stage::Ready)),
            Event::Message(message) => self.receive(me, &message)?,
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if self.member.malformed() > 0 {
            let cause = "a datagram arrived that is larger than any that was sent";
            return Err(me.breach(Breach(Counter::Corrupted, cause.into())));
        }
        self.started |= me.all_reached(Stage::Ready);
        match me.stage() {
            Stage::Ready if self.started => {
                Ok(self.send(me)?.or_else(|| self.await_stragglers(me)))
            }
            Stage::Sent => Ok(self.await_stragglers(me)),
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
