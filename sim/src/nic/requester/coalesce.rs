//! The requester's part in [coalescing](crate::nic::coalesce) packets.

use verbsim_verbs::Instant;

use super::send::MOST_IN_FLIGHT;
use super::{Requester, SendWqe};
use crate::clock::After;
use crate::fabric::{Cadence, LONGEST_TRAIN};
use crate::id::PortId;
use crate::nic::dma::Local;
use crate::nic::qp::QpContext;
use crate::nic::{Io, Keys};
use crate::wire::{COALESCED, Packet, Transport};

const COUNT: u64 = COALESCED as u64;

impl SendWqe {
    /// Gives a packet the bytes of so many, from the one with this number on, if those cannot change.
    fn lend(
        &mut self,
        (qp, keys): (&QpContext, &Keys),
        packets: [u64; 2],
        to: &mut Packet,
    ) -> bool {
        let [offset, len] = [packets[0] - self.first, packets[1]].map(|it| it * u64::from(qp.mtu));
        let from = Local { pd: qp.pd, sges: &self.sges, offset };
        keys.lend(qp.owner, from, len as usize, &mut self.lender, &mut to.payload)
    }
}

impl Requester {
    /// Whether the oldest request has just asked for an ACK, and has many packets to come.
    #[inline(always)]
    pub(in crate::nic) fn is_amid_long_message(&self) -> bool {
        self.cursor == 0
            && self.started > 0
            && self.next + COUNT < self.queue[0].end
            && (self.next - self.queue[0].first).is_multiple_of(COUNT)
    }

    /// The next packet, unless something sets it or its followers apart from the one before.
    pub(in crate::nic) fn first_to_coalesce(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
    ) -> Option<Box<Packet>> {
        let is_steady = qp.transport == Transport::Rc
            && !io.tables.keys.may_fault
            && self.next == self.sent
            && self.next + COUNT - self.unacked < MOST_IN_FLIGHT
            && self.ready_at(qp) <= io.env.now();
        let wqe = &mut self.queue[0];
        if !is_steady || wqe.is_fetch || !wqe.inline.is_empty() || self.next == wqe.first {
            return None;
        }
        let mut packet = qp.new_packet(io);
        wqe.fill_headers(&mut packet, (self.next - wqe.first) * u64::from(qp.mtu), false);
        wqe.label(&mut packet, qp, self.next, self.retries_left);
        if wqe.lend((qp, &io.tables.keys), [self.next, 1], &mut packet) {
            return Some(packet);
        }
        io.fabric.recycle(packet);
        None
    }

    /// Whether, at `each` nanoseconds a packet, it only goes on with middle packets until `end`.
    pub(in crate::nic) fn lasts_until(
        &self,
        end: Instant,
        each: u64,
        (qp, now): (&QpContext, Instant),
    ) -> bool {
        let (wqe, timeout) = (&self.queue[0], qp.attr.timeout.and_then(|code| code.duration()));
        // A list's packets may leave together, and arrive so.
        (!wqe.has_follower || each > LONGEST_TRAIN)
            && now.after((wqe.end - 1 - self.next) * each) > end
            && timeout.is_none_or(|wait| self.ack_timer.is_queued() && now + wait > end)
    }

    pub(in crate::nic) fn send_coalesced(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        first: Box<Packet>,
        way: (PortId, Cadence),
    ) {
        let (wqe, number) = (&mut self.queue[0], self.next);
        io.fabric.transmit_coalesced(io.env, first, way, |packet| {
            let is_lent = wqe.lend((qp, &io.tables.keys), [number, COUNT], packet);
            assert!(is_lent, "a request's one entry is lent as a whole");
        });
        (self.next, self.sent, self.awaited) = (number + COUNT, number + COUNT, number + COUNT);
        if !self.ack_timer.is_set() {
            self.restart_ack_timer(qp, io.env);
        }
    }
}
