//! Lists the queues that have changed, so that a copy of them stays exact without a scan.

use verbsim_verbs::raw::{CqHandle, QpHandle, SrqHandle};

use super::Qp;
use super::cq::Slots;
use crate::host::ProcessId;
use crate::world::{Core, World};

/// An object whose room or entries a library in another process keeps a copy of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    /// Both queues of a queue pair.
    Qp(QpHandle),
    /// A shared receive queue.
    Srq(SrqHandle),
    /// A completion queue.
    Cq(CqHandle),
}

/// Whether an object's next change is to be listed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Watch {
    /// Nobody has a copy, as with every object of a Rust program.
    #[default]
    Off,
    Armed,
    Listed,
}

/// For each process, the objects that are [listed](Watch::Listed).
#[derive(Default)]
pub(crate) struct Changes(Vec<Vec<Watched>>);

impl Changes {
    #[inline(always)]
    pub(super) fn note(&mut self, watch: &mut Watch, process: ProcessId, object: Watched) {
        if *watch == Watch::Armed {
            *watch = Watch::Listed;
            self.list(process, object);
        }
    }

    #[cold]
    fn list(&mut self, process: ProcessId, object: Watched) {
        self.0[process.0 as usize].push(object);
    }
}

impl Qp {
    /// Its state, or the slots that it has taken, may have changed.
    #[inline]
    pub(super) fn note_change(&mut self, core: &mut Core) {
        core.changes.note(&mut self.watch, self.owner.process, Watched::Qp(self.handle));
    }
}

impl Core {
    #[inline]
    pub(super) fn note_srq_change(&mut self, srq: SrqHandle) {
        let process = self.srqs.owner(srq).process;
        self.changes.note(&mut self.srqs[srq].watch, process, Watched::Srq(srq));
    }

    pub(super) fn note_cq_change(&mut self, cq: CqHandle) {
        let process = self.cqs.owner(cq).process;
        self.changes.note(&mut self.cqs[cq].watch, process, Watched::Cq(cq));
    }
}

impl World {
    /// Starts to list the changes of one of a process's objects. Its making is the first.
    pub fn watch(&mut self, process: ProcessId, object: Watched) {
        let lists = &mut self.core.changes.0;
        lists.resize_with(lists.len().max(process.0 as usize + 1), Vec::new);
        self.arm(object);
        self.note_change(object);
    }

    /// It need not exist.
    #[inline]
    pub fn note_change(&mut self, object: Watched) {
        let core = &mut self.core;
        match object {
            Watched::Qp(qp) => self.qps.get_mut(qp).into_iter().for_each(|it| it.note_change(core)),
            Watched::Srq(srq) if core.srqs.get(srq).is_some() => core.note_srq_change(srq),
            Watched::Cq(cq) if core.cqs.get(cq).is_some() => core.note_cq_change(cq),
            _ => {}
        }
    }

    /// Gives each object that may have changed since it was last given. Some may be gone.
    #[inline]
    pub fn take_changes(&mut self, process: ProcessId, mut each: impl FnMut(Watched)) {
        while let Some(object) = self.core.changes.0.get_mut(process.0 as usize).and_then(Vec::pop)
        {
            self.arm(object);
            each(object);
        }
    }

    /// Whether entries have left a completion queue unpolled since this was last asked.
    #[inline]
    pub fn take_purge(&mut self, cq: CqHandle) -> bool {
        self.core.cqs.get_mut(cq).is_some_and(|cq| std::mem::take(&mut cq.was_purged))
    }

    /// The oldest `count` entries are about to be polled, which frees slots.
    #[inline(never)]
    pub(super) fn note_slots_freed(&mut self, cq: CqHandle, count: usize) {
        for index in 0..count {
            let cqe = &self.core.cqs[cq].entries[index];
            match cqe.frees {
                Slots::Shared(srq) => self.core.note_srq_change(srq),
                _ => self.qps[cqe.qp].note_change(&mut self.core),
            }
        }
    }

    #[inline]
    fn arm(&mut self, object: Watched) {
        let watch = match object {
            Watched::Qp(qp) => self.qps.get_mut(qp).map(|it| &mut it.watch),
            Watched::Srq(srq) => self.core.srqs.get_mut(srq).map(|it| &mut it.watch),
            Watched::Cq(cq) => self.core.cqs.get_mut(cq).map(|it| &mut it.watch),
        };
        if let Some(watch) = watch {
            *watch = Watch::Armed;
        }
    }
}
