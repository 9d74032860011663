//! The `ring` workload: every member sends, and all must deliver everything in one order.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_transports::ring::{self, Config, Event};
use verbsim_verbs::Instant;

use super::failure::accepted;
use super::payload::{Breach, Payloads, digest};
use super::stream::Outbox;
use super::{DATAGRAM_BUFFER_BYTES, Failure, Note, Part, Seat, Stage, Traffic};
use crate::report::Counter;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub group: Ipv4Addr,
    pub config: Config,
}

impl Settings {
    pub fn bytes_per_member(&self, traffic: Traffic) -> u64 {
        // Its receives, its sends, and the log, which holds up to two windows.
        let buffers = u64::from(self.config.send_depth + 6 * self.config.window);
        buffers * DATAGRAM_BUFFER_BYTES + traffic.messages * size_of::<u64>() as u64
    }
}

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
    pub fn join(seat: &mut Seat<'_>, settings: &Settings) -> Result<Self, Failure> {
        seat.publish(seat.ctx.ip()?.to_string().into_bytes());
        seat.await_all(Stage::Addressed)?;
        let count = seat.workload.hosts.len();
        let members = (0..count).map(|member| seat.parse_address_of(member));
        let members = members.collect::<Result<Vec<IpAddr>, _>>()?;
        let payloads = seat.payloads(count as u64);
        Ok(Self {
            member: ring::Member::join(
                seat.ctx,
                settings.group.into(),
                &members,
                &settings.config,
            )?,
            outbox: Outbox::new(seat, payloads.clone(), seat.role.seat as u64),
            payloads,
            received: vec![0; count],
            total: 0,
            order: 0,
            ready: false,
        })
    }

    fn receive(
        &mut self,
        seat: &mut Seat<'_>,
        sender: usize,
        message: &[u8],
    ) -> Result<(), Breach> {
        let messages = seat.workload.traffic.messages;
        let Some(received) = self.received.get_mut(sender).filter(|count| **count < messages)
        else {
            let cause = format!("member {sender} had no more messages to send, yet one arrived");
            return Err(Breach(Counter::Duplicates, cause));
        };
        let number = sender as u64 * messages + *received;
        self.payloads.check(number, message)?;
        let agreed = seat.board.agree(seat.role.workload, self.total as usize, number);
        if agreed != number {
            let cause = format!("message {number} arrived where another member had {agreed}");
            return Err(Breach(Counter::OutOfOrder, cause));
        }
        *received += 1;
        self.total += 1;
        self.order = digest(self.order, number);
        seat.count(Counter::Delivered);
        if self.total == messages * self.received.len() as u64 {
            // Members in other processes share no log with this one.
            seat.post(Note::Order(self.order));
            seat.reach(Stage::Done);
        }
        Ok(())
    }
}

impl Part for Member {
    type Transport = ring::Member;

    fn transport(&mut self) -> &mut ring::Member {
        &mut self.member
    }

    fn handle(&mut self, seat: &mut Seat<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Ready => self.ready = true,
            Event::Message { sender, message, .. } => {
                self.receive(seat, sender, &message).map_err(|breach| seat.breach(breach))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, seat: &mut Seat<'_>) -> Result<Option<Instant>, Failure> {
        if !self.ready {
            return Ok(None);
        }
        self.outbox.flush(seat, |_, message| accepted(self.member.send(message)))
    }
}
