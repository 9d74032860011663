//! The `ring` workload: every member sends, and all must deliver everything in one order.

use std::net::IpAddr;

use verbsim_transports::ring::{self, Event};
use verbsim_verbs::Instant;

use super::failure::accepted;
use super::payload::{Breach, Payloads, digest};
use super::stream::Outbox;
use super::{Behaviour, Failure, Participant, Stage, Update};
use crate::Counter;
use crate::scenario::RingSettings;

pub(super) struct Member {
    member: ring::Member,
    outbox: Outbox,
    payloads: Payloads,
    /// How many messages it has had from each member, and from all.
    received: Vec<u64>,
    total: u64,
    order: u64,
    ready: bool,
}

impl Member {
    pub fn join(me: &mut Participant<'_>, settings: &RingSettings) -> Result<Self, Failure> {
        me.publish(me.ctx.ip()?.to_string().into_bytes());
        me.await_all(Stage::Addressed)?;
        let count = me.workload.hosts.len();
        let members = (0..count).map(|member| me.parse_address_of(member));
        let members = members.collect::<Result<Vec<IpAddr>, _>>()?;
        let payloads = me.payloads(count as u64);
        let member = ring::Member::join(me.ctx, settings.group.into(), &members, &settings.config)?;
        let outbox = Outbox::new(me, payloads.clone(), me.role.rank as u64);
        let received = vec![0; count];
        Ok(Self { member, outbox, payloads, received, total: 0, order: 0, ready: false })
    }

    fn receive(
        &mut self,
        me: &mut Participant<'_>,
        sender: usize,
        message: &[u8],
    ) -> Result<(), Breach> {
        let messages = me.workload.traffic.messages;
        let Some(received) = self.received.get_mut(sender).filter(|count| **count < messages)
        else {
            let cause = format!("member {sender} had no more messages to send, yet one arrived");
            return Err(Breach(Counter::Duplicates, cause));
        };
        let number = sender as u64 * messages + *received;
        self.payloads.check(number, message)?;
        let agreed = me.control.agree(me.role.workload, self.total as usize, number);
        if agreed != number {
            let cause = format!("message {number} arrived where another member had {agreed}");
            return Err(Breach(Counter::OutOfOrder, cause));
        }
        *received += 1;
        self.total += 1;
        self.order = digest(self.order, number);
        me.count(Counter::Delivered);
        if self.total == messages * self.received.len() as u64 {
            // Members in other processes share no log with this one.
            me.post(Update::Order(self.order));
            me.reach(Stage::Done);
        }
        Ok(())
    }
}

impl Behaviour for Member {
    type Transport = ring::Member;

    fn transport(&mut self) -> &mut ring::Member {
        &mut self.member
    }

    fn handle(&mut self, me: &mut Participant<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Ready => self.ready = true,
            Event::Message { sender, message, .. } if !me.is_outdated() => {
                self.receive(me, sender, &message).map_err(|breach| me.breach(breach))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if !self.ready {
            return Ok(None);
        }
        self.outbox.flush(me, |_, message| accepted(self.member.send(message)))
    }
}
