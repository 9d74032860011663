//! What a library in another process must know to post and poll without asking.

use verbsim_verbs::WorkCompletion;
use verbsim_verbs::raw::CqHandle;

use super::Nic;
use super::cq::Slots;
use super::watch::{Watch, Watched};
use crate::id::ProcessId;
use crate::outbox::WorkQueue;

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

impl Nic {
    /// `None` if the queue is gone.
    pub fn room(&self, queue: WorkQueue) -> Option<Room> {
        Some(match queue {
            WorkQueue::Send(qp) => self.qps.get(qp)?.send_room(),
            WorkQueue::Receive(qp) => self.qps.get(qp)?.receive_room(),
            WorkQueue::Shared(srq) => self.srqs().get(srq)?.queue.room(true),
        })
    }

    /// The entries of a completion queue, less the oldest `skip`.
    pub fn unpolled(&self, cq: CqHandle, skip: usize) -> impl Iterator<Item = Unpolled> {
        let cq = self.cqs().get(cq).into_iter();
        cq.flat_map(move |cq| cq.entries.after(skip)).map(|cqe| {
            let (queue, slots) = match cqe.frees {
                Slots::Send(slots) => (WorkQueue::Send(cqe.qp), slots),
                Slots::Receive => (WorkQueue::Receive(cqe.qp), 1),
                Slots::Shared(srq) => (WorkQueue::Shared(srq), 1),
            };
            Unpolled { wc: cqe.wc, queue, slots }
        })
    }

    /// Starts to list the changes of one of a process's objects. Its making is the first.
    pub fn watch(&mut self, process: ProcessId, object: Watched) {
        self.tables.changes.note(&mut Watch::Armed, process, object);
        self.set_watch(object, Watch::Listed);
    }

    /// Gives each object that may have changed since it was last given. Some may be gone.
    #[inline]
    pub fn take_changes(&mut self, process: ProcessId, mut each: impl FnMut(Watched)) {
        while let Some(object) = self.tables.changes.pop(process) {
            self.set_watch(object, Watch::Armed);
            each(object);
        }
    }

    /// Whether entries have left a completion queue unpolled since this was last asked.
    #[inline]
    pub fn take_purge(&mut self, cq: CqHandle) -> bool {
        self.tables.cqs.queues.get_mut(cq).is_some_and(|cq| std::mem::take(&mut cq.was_purged))
    }

    #[inline]
    fn set_watch(&mut self, object: Watched, to: Watch) {
        let watch = match object {
            Watched::Qp(qp) => self.qps.get_mut(qp).map(|it| &mut it.context.watch),
            Watched::Srq(srq) => self.tables.srqs.get_mut(srq).map(|it| &mut it.watch),
            Watched::Cq(cq) => self.tables.cqs.queues.get_mut(cq).map(|it| &mut it.watch),
        };
        if let Some(watch) = watch {
            *watch = to;
        }
    }
}
