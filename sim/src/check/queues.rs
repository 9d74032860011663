//! Queues that are too small, full for good, or used too early; and receivers that are not ready.

use std::collections::BTreeMap;

use verbsim_verbs::raw::{CqHandle, QpHandle, SrqHandle};
use verbsim_verbs::{GRH_LEN, QpState, RnrTimer, WcStatus};

use super::ends::Ends;
use super::failure::receive_origin;
use super::log::Findings;
use super::view::{BySlot, Origin, View};
use crate::arena::Handle;
use crate::outbox::{Modification, WorkQueue};
use crate::{Call, Rule};

#[derive(Default)]
pub(super) struct Queues {
    qps: BySlot<QpNotes>,
    /// The completions that each CQ's queues could owe it.
    demands: BySlot<u64>,
    /// For a CQ and an SRQ: the queue pairs that join them, and the size that was counted.
    shared: BTreeMap<(CqHandle, SrqHandle), (u32, u32)>,
}

#[derive(Default)]
struct QpNotes {
    /// The call that accepted its connection with no receive posted.
    accepted_empty: Option<Origin>,
    /// The slots that its send CQ and its receive CQ are charged for. A queue counts from RTR on,
    /// which leaves a program time to resize the CQ.
    charges: Option<[(CqHandle, u32); 2]>,
    srq: Option<SrqHandle>,
    /// The receive slots that are not charged for yet. One-sided programs never use theirs.
    idle_receives: u32,
}

impl Queues {
    pub fn demand(&self, cq: CqHandle) -> u64 {
        self.demands.get(cq).copied().unwrap_or(0)
    }

    pub fn on_modified(&mut self, to: &mut Findings<'_>, change: &Modification) {
        let qp = &to.view.nic.qps()[change.qp];
        if change.states != (QpState::Init, QpState::Rtr) || qp.domain.is_some() {
            return;
        }
        let ([sends, receives], notes) = (qp.asked, self.qps.entry(change.qp));
        notes.idle_receives = if qp.receives().used() == 0 { receives } else { 0 };
        let charges = [(qp.send_cq, sends), (qp.recv_cq, receives - notes.idle_receives)];
        (notes.charges, notes.srq) = (Some(charges), qp.srq);
        charges.into_iter().for_each(|(cq, slots)| *self.demands.entry(cq) += u64::from(slots));
        if let Some(srq) = qp.srq {
            let (users, _) = self.shared.entry((qp.recv_cq, srq)).or_insert_with(|| {
                let size = to.view.nic.srqs()[srq].asked;
                *self.demands.entry(qp.recv_cq) += u64::from(size);
                (0, size)
            });
            *users += 1;
        }
        self.check_demand(to, qp.send_cq);
        if qp.recv_cq != qp.send_cq {
            self.check_demand(to, qp.recv_cq);
        }
    }

    pub fn on_reset(&mut self, qp: QpHandle) {
        let notes = self.qps.get_mut(qp).map(std::mem::take);
        let Some(QpNotes { charges: Some(mut charges), srq, .. }) = notes else { return };
        if let Some(key) = srq.map(|srq| (charges[1].0, srq)) {
            match self.shared.remove(&key) {
                Some((users @ 2.., size)) => drop(self.shared.insert(key, (users - 1, size))),
                last => charges[1].1 = last.map_or(0, |(_, size)| size),
            }
        }
        charges.into_iter().for_each(|(cq, slots)| *self.demands.entry(cq) -= u64::from(slots));
    }

    #[inline]
    pub fn on_posted(&mut self, to: &mut Findings<'_>, queue: WorkQueue) {
        let (WorkQueue::Send(qp) | WorkQueue::Receive(qp)) = queue else { return };
        let Some(notes) = self.qps.get_mut(qp) else { return };
        if let WorkQueue::Send(_) = queue {
            return notes.accepted_empty = None;
        }
        let slots = std::mem::take(&mut notes.idle_receives);
        let charge = notes.charges.as_mut().filter(|_| slots > 0).map(|[_, (cq, charged)]| {
            *charged += slots;
            *cq
        });
        self.on_receive_needed(to, qp);
        if let Some(cq) = charge {
            *self.demands.entry(cq) += u64::from(slots);
            self.check_demand(to, cq);
        }
    }

    pub fn check_demand(&self, to: &mut Findings<'_>, cq: CqHandle) {
        let (cqs, number, demand) = (to.view.nic.cqs(), cq.serial(), self.demand(cq));
        let size = cqs[cq].capacity;
        if demand > size.into() {
            to.report(Rule::CqTooSmall, Origin::birth(cqs, cq, Call::CreateCq), "", || {
                format!("CQ {number} holds {size} entries, and its queues hold {demand} requests")
            });
        }
    }

    /// Alone, an accept with no receive is no mistake: the peer may never send, or may wait to be
    /// spoken to. So the call is kept until the queue pair sends, or shows that it expects a message.
    pub fn on_accept(&mut self, view: View<'_>, handle: QpHandle) {
        if let (Some(qp), None) = (view.nic.qps().get(handle), view.nic.next_receive(handle)) {
            self.qps.entry(handle).accepted_empty =
                Some(view.origin(qp.owner.process, Call::Accept));
        }
    }

    /// A receive is posted, or a message finds none.
    #[inline]
    pub fn on_receive_needed(&mut self, to: &mut Findings<'_>, qp: QpHandle) {
        if let Some(origin) = self.qps.get_mut(qp).and_then(|notes| notes.accepted_empty.take()) {
            let qpn = to.view.nic.qps()[qp].qpn;
            to.report(Rule::AcceptWithoutReceive, origin, "", || {
                format!("QP {qpn} had no receive posted when its peer became free to send")
            });
        }
    }
}

pub(super) fn on_overrun(to: &mut Findings<'_>, cq: CqHandle, status: WcStatus) {
    let cqs = to.view.nic.cqs();
    let (number, size) = (cq.serial(), cqs[cq].capacity);
    // Flushes that nobody polls are a part of many an ordinary teardown.
    let (rule, what) = match status {
        WcStatus::Flushed => (Rule::CqTooSmall, "a flush"),
        _ => (Rule::CqOverrun, "a completion"),
    };
    to.report(rule, Origin::birth(cqs, cq, Call::CreateCq), "overrun", || {
        format!("{what} found all {size} entries of CQ {number} in use, and was lost")
    });
}

pub(super) fn on_early_post(to: &mut Findings<'_>, qp: QpHandle, call: Call) {
    let qp = &to.view.nic.qps()[qp];
    to.report(Rule::PostBeforeRts, to.view.origin(qp.owner.process, call), "", || {
        format!("QP {} is still in {}", qp.qpn, qp.state)
    });
}

pub(super) fn on_nothing_signaled(to: &mut Findings<'_>, qp: QpHandle) {
    let qp = &to.view.nic.qps()[qp];
    to.suspect(Rule::NothingSignaled, to.view.origin(qp.owner.process, Call::PostSend), "", || {
        format!("all {} send slots of QP {} hold unsignaled requests", qp.caps.max_send_wr, qp.qpn)
    });
}

pub(super) fn on_short_receive(to: &mut Findings<'_>, qp: QpHandle, len: usize) {
    let nic = to.view.nic;
    let Some(wqe) = nic.next_receive(qp).filter(|wqe| wqe.sges.len >= len as u64) else { return };
    let (qp, room) = (&nic.qps()[qp], wqe.sges.len);
    to.report(Rule::NoRoomForGrh, receive_origin(qp, wqe.site), "", || {
        let (needed, qpn) = (GRH_LEN + len, qp.qpn);
        format!(
            "a receive on QP {qpn} has {room} bytes, and a datagram of {len} needs {needed}: \
             the receiver forgot the {GRH_LEN} bytes of the GRH, or the sender sent too much"
        )
    });
}

pub(super) fn on_rnr_wait(to: &mut Findings<'_>, ends: &Ends, qp: QpHandle, timer: RnrTimer) {
    let view = to.view;
    let (Some(end), Some(peer), 0) = (ends.get(qp), ends.peer_of(view, qp), timer.0) else {
        return;
    };
    let Some(link) = &peer.link else { return };
    to.report(Rule::RnrStall, link.made, "", || {
        let (qpn, sender) = (peer.qpn, end.name(view));
        format!(
            "QP {qpn} {}, and its min_rnr_timer of 0 stalled {sender} for 655 ms",
            peer.why_not_ready()
        )
    });
}
