//! Queues that are too small, full for good, or used too early; and receivers that are not ready.

use std::collections::BTreeMap;

use verbsim_verbs::raw::{CqHandle, QpHandle};
use verbsim_verbs::{GRH_LEN, RnrTimer, WcStatus};

use super::failure::receive_origin;
use super::{Origin, POST_SEND, Rule};
use crate::adapter::{Qp, RecvWqe};
use crate::arena::Handle;
use crate::world::Core;

#[derive(Default)]
pub(crate) struct QpNotes {
    /// The call that accepted its connection with no receive posted.
    pub accepted_empty: Option<Origin>,
    /// The receive slots that its CQ is not yet charged for. One-sided programs never use theirs.
    idle_receives: u32,
}

/// The completions that each CQ's queues could owe it. A queue counts from RTR on, which leaves a
/// program time to resize the CQ.
#[derive(Default)]
pub(super) struct Demands {
    by_cq: BTreeMap<u64, u64>,
    /// For a CQ and an SRQ: the queue pairs that join them, and the size that was counted.
    shared: BTreeMap<(u64, u64), (u32, u32)>,
}

impl Demands {
    pub fn of(&self, cq: CqHandle) -> Option<u64> {
        self.by_cq.get(&cq.0).copied().filter(|slots| *slots > 0)
    }
}

impl Core {
    pub(super) fn add_demand(&mut self, qp: &mut Qp) {
        let demands = &mut self.checker.demands;
        qp.notes.idle_receives = if qp.receives.used == 0 { qp.caps.max_recv_wr } else { 0 };
        let receives = qp.srq.map_or(qp.caps.max_recv_wr - qp.notes.idle_receives, |srq| {
            let entry = demands.shared.entry((qp.recv_cq.0, srq.0));
            let (users, size) = entry.or_insert((0, self.srqs[srq].queue.max_wr));
            *users += 1;
            if *users == 1 { *size } else { 0 }
        });
        for (cq, slots) in [(qp.send_cq, qp.caps.max_send_wr), (qp.recv_cq, receives)] {
            *demands.by_cq.entry(cq.0).or_default() += u64::from(slots);
        }
        self.check_cq_demand(qp.send_cq);
        if qp.recv_cq != qp.send_cq {
            self.check_cq_demand(qp.recv_cq);
        }
    }

    /// A receive is posted.
    #[inline]
    pub fn count_receives(&mut self, qp: &mut Qp) {
        if qp.notes.idle_receives > 0 {
            let slots = std::mem::take(&mut qp.notes.idle_receives);
            *self.checker.demands.by_cq.entry(qp.recv_cq.0).or_default() += u64::from(slots);
            self.check_cq_demand(qp.recv_cq);
        }
    }

    pub(super) fn remove_demand(&mut self, qp: &Qp) {
        let demands = &mut self.checker.demands;
        let receives = qp.srq.map_or(qp.caps.max_recv_wr - qp.notes.idle_receives, |srq| {
            let key = (qp.recv_cq.0, srq.0);
            match demands.shared.remove(&key) {
                Some((users @ 2.., size)) => {
                    demands.shared.insert(key, (users - 1, size));
                    0
                }
                last => last.map_or(0, |(_, size)| size),
            }
        });
        for (cq, slots) in [(qp.send_cq, qp.caps.max_send_wr), (qp.recv_cq, receives)] {
            let left = demands.of(cq).unwrap_or(0) - u64::from(slots);
            if left == 0 {
                demands.by_cq.remove(&cq.0)
            } else {
                demands.by_cq.insert(cq.0, left)
            };
        }
    }

    pub fn check_cq_demand(&mut self, cq: CqHandle) {
        let (size, demand) = (self.cqs[cq].capacity, self.checker.demands.of(cq).unwrap_or(0));
        if demand > size.into() {
            self.report(Rule::CqTooSmall, self.cqs.birth_of(cq, "ibv_create_cq"), "", |_| {
                format!(
                    "CQ {} holds {size} entries, and its queues hold {demand} requests",
                    cq.serial()
                )
            });
        }
    }

    /// A completion with this status is the first that finds the CQ full.
    #[cold]
    pub fn note_overrun(&mut self, cq: CqHandle, status: WcStatus) {
        let (number, size) = (cq.serial(), self.cqs[cq].capacity);
        // Flushes that nobody polls are a part of many an ordinary teardown.
        let (rule, what) = match status {
            WcStatus::Flushed => (Rule::CqTooSmall, "a flush"),
            _ => (Rule::CqOverrun, "a completion"),
        };
        self.report(rule, self.cqs.birth_of(cq, "ibv_create_cq"), "overrun", |_| {
            format!("{what} found all {size} entries of CQ {number} in use, and was lost")
        });
    }

    #[cold]
    pub fn note_early_post(&mut self, qp: &Qp, call: &'static str) {
        let origin = self.checker.origin(qp.owner.process, call);
        self.report(Rule::PostBeforeRts, origin, "", |_| {
            format!("QP {} is still in {}", qp.qpn, qp.state)
        });
    }

    #[cold]
    pub fn note_nothing_signaled(&mut self, qp: &Qp) {
        let origin = self.checker.origin(qp.owner.process, POST_SEND);
        self.report(Rule::NothingSignaled, origin, "", |_| {
            let (slots, qpn) = (qp.caps.max_send_wr, qp.qpn);
            format!("all {slots} send slots of QP {qpn} hold unsignaled requests")
        });
    }

    /// A datagram of `len` bytes does not fit the receive that is next.
    #[cold]
    pub fn note_short_receive(&mut self, qp: &Qp, len: usize) {
        let fits_without_grh = |wqe: &&RecvWqe| wqe.sges.len >= len as u64;
        let Some(wqe) = qp.next_receive(self).filter(fits_without_grh) else { return };
        let (origin, room) = (receive_origin(qp, wqe), wqe.sges.len);
        self.report(Rule::NoRoomForGrh, origin, "", |_| {
            let (needed, qpn) = (GRH_LEN + len, qp.qpn);
            format!(
                "a receive on QP {qpn} has {room} bytes, and a datagram of {len} needs {needed}: \
                 the receiver forgot the {GRH_LEN} bytes of the GRH, or the sender sent too much"
            )
        });
    }

    /// Alone, an accept with no receive is no mistake: the peer may never send, or may wait to be
    /// spoken to. So the queue pair keeps the call until it sends, or shows that it expects a message.
    pub fn note_accept(&mut self, qp: &mut Qp) {
        if qp.next_receive(self).is_none() {
            qp.notes.accepted_empty = Some(self.checker.origin(qp.owner.process, "rdma_accept"));
        }
    }

    /// A receive is posted, or a message finds none.
    #[inline]
    pub fn note_receive_needed(&mut self, qp: &mut Qp) {
        if let Some(origin) = qp.notes.accepted_empty.take() {
            self.report(Rule::AcceptWithoutReceive, origin, "", |_| {
                format!("QP {} had no receive posted when its peer became free to send", qp.qpn)
            });
        }
    }

    /// A requester begins the wait that an RNR NAK asked for.
    #[cold]
    pub fn note_rnr_wait(&mut self, requester: QpHandle, timer: RnrTimer) {
        let Some(end) = self.checker.ends.get(requester).filter(|_| timer.0 == 0) else { return };
        let Some(peer) = self.peer_of(end) else { return };
        let (Some(link), qpn, sender) = (&peer.link, peer.qpn, self.name_of(end)) else { return };
        self.report(Rule::RnrStall, link.made, "", |_| {
            format!("QP {qpn} had no receive posted, and its min_rnr_timer of 0 stalled {sender} for 655 ms")
        });
    }
}
