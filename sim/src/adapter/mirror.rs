//! What a library in another process must know to post and poll without asking.

use verbsim_verbs::raw::{CqHandle, MrHandle, QpHandle, SrqHandle};
use verbsim_verbs::{Access, QpAttr, QpState, WorkCompletion};

use super::cq::Slots;
use super::receive::RecvQueue;
use crate::host::Caller;
use crate::world::World;

/// One of the queues that requests are posted to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkQueue {
    /// A queue pair's send queue.
    Send(QpHandle),
    /// A queue pair's own receive queue.
    Receive(QpHandle),
    /// A shared receive queue.
    Shared(SrqHandle),
}

/// How full a work queue is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    /// Whether a post does no more than take a slot. If not, it is refused or flushed at once.
    pub open: bool,
    /// The slots that it has.
    pub slots: u32,
    /// The slots that are taken.
    pub used: u32,
}

/// An entry of a completion queue that has not been polled.
#[derive(Debug, Clone, Copy)]
pub struct Unpolled {
    /// What polling gives.
    pub wc: WorkCompletion,
    /// Where polling it frees slots.
    pub queue: WorkQueue,
    /// How many.
    pub slots: u32,
}

impl RecvQueue {
    fn room(&self, open: bool) -> Room {
        Room { open, slots: self.max_wr, used: self.used }
    }
}

impl World {
    /// `None` if the queue is gone.
    pub fn room(&self, queue: WorkQueue) -> Option<Room> {
        Some(match queue {
            WorkQueue::Send(qp) => {
                let qp = self.qps.get(qp)?;
                let open = matches!(qp.state, QpState::Rts | QpState::Sqd);
                Room { open, slots: qp.caps.max_send_wr, used: qp.requester.slots_used }
            }
            WorkQueue::Receive(qp) => {
                let qp = self.qps.get(qp)?;
                qp.receives.room(!matches!(qp.state, QpState::Reset | QpState::Error))
            }
            WorkQueue::Shared(srq) => self.core.srqs.get(srq)?.queue.room(true),
        })
    }

    /// The entries of a completion queue, less the oldest `skip`.
    pub fn unpolled(&self, cq: CqHandle, skip: usize) -> impl Iterator<Item = Unpolled> {
        let entries = self.core.cqs.get(cq).map(|cq| &cq.entries);
        entries.into_iter().flat_map(move |all| all.range(skip.min(all.len())..)).map(|cqe| {
            let (queue, slots) = match cqe.frees {
                Slots::Send(slots) => (WorkQueue::Send(cqe.qp), slots),
                Slots::Receive => (WorkQueue::Receive(cqe.qp), 1),
                Slots::Shared(srq) => (WorkQueue::Shared(srq), 1),
            };
            Unpolled { wc: cqe.wc, queue, slots }
        })
    }

    /// Gives a region the address that its program chose, in place of a made-up one.
    pub fn set_iova(&mut self, mr: MrHandle, iova: u64) -> u64 {
        let extent = &mut self.core.keys.regions[mr].extent;
        extent.iova = if extent.access.contains(Access::ZERO_BASED) { 0 } else { iova };
        extent.iova
    }

    /// Stops the queue pairs of a context that is being closed, so that no DMA outlasts it. What
    /// the context leaves behind goes with its process.
    pub fn stop_context(&mut self, caller: Caller) {
        for qp in self.qps.select(|owner, _| owner == caller) {
            // Only a device that is gone refuses, and that has stopped already.
            let _ = self.modify_qp(caller, qp, &QpAttr::new().state(QpState::Reset));
        }
    }
}
