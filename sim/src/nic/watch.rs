//! Lists the queues that have changed, so that a copy of them stays exact without a scan.

use verbsim_verbs::raw::{CqHandle, QpHandle, SrqHandle};

use crate::id::ProcessId;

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
pub(super) struct Changes(Vec<Vec<Watched>>);

impl Changes {
    #[inline(always)]
    pub fn note(&mut self, watch: &mut Watch, process: ProcessId, object: Watched) {
        if *watch == Watch::Armed {
            *watch = Watch::Listed;
            self.list(process, object);
        }
    }

    #[cold]
    fn list(&mut self, process: ProcessId, object: Watched) {
        self.0.resize_with(self.0.len().max(process.0 as usize + 1), Vec::new);
        self.0[process].push(object);
    }

    #[inline]
    pub fn pop(&mut self, process: ProcessId) -> Option<Watched> {
        self.0.get_mut(process.0 as usize)?.pop()
    }
}
