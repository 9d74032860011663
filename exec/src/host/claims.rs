//! Keeps the runs of a search from meeting in the machine's files.
//!
//! A run that changes a path has it until it ends. Another that names the path meanwhile waits, by
//! the wall clock alone, and so finds what it would if they had run one after the other.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// A thread has one run at a time, and stands for it here.
struct Table {
    holders: BTreeMap<PathBuf, ThreadId>,
    /// Who waits for whom.
    waits: Vec<(ThreadId, ThreadId)>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { holders: BTreeMap::new(), waits: Vec::new() });
static RELEASED: Condvar = Condvar::new();

#[derive(Default)]
pub(crate) struct Claims {
    has_any: Cell<bool>,
    /// What it has made as `mkstemp` and `mkdtemp` do.
    private: RefCell<BTreeSet<PathBuf>>,
}

impl Table {
    /// The run that has the path, or a folder that it is in, unless that is `own`.
    fn holder(&self, path: &Path, own: ThreadId) -> Option<ThreadId> {
        path.ancestors().filter_map(|it| self.holders.get(it).copied()).find(|it| *it != own)
    }

    fn waits_for(&self, first: ThreadId, last: ThreadId) -> bool {
        let next = |run: &ThreadId| self.waits.iter().find(|it| it.0 == *run).map(|it| it.1);
        std::iter::successors(Some(first), next).any(|run| run == last)
    }
}

impl Claims {
    pub fn note_private(&self, path: &Path) {
        self.private.borrow_mut().insert(path.into());
    }

    pub fn is_private(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.private.borrow().contains(it))
    }

    /// Waits until no other run has the path. It is false if that run waits for this one.
    pub fn take_turn(
        &self,
        path: &Path,
        changes: impl Fn() -> bool,
        gives_up: impl Fn() -> bool,
    ) -> bool {
        let own = thread::current().id();
        let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        while let Some(holder) = table.holder(path, own) {
            if table.waits_for(holder, own) || gives_up() {
                return gives_up();
            }
            table.waits.push((own, holder));
            let woken = RELEASED.wait_timeout(table, Duration::from_millis(50));
            table = woken.unwrap_or_else(PoisonError::into_inner).0;
            table.waits.retain(|it| it.0 != own);
        }
        if changes() {
            table.holders.insert(path.into(), own);
            self.has_any.set(true);
        }
        true
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        if self.has_any.get() {
            let own = thread::current().id();
            let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
            table.holders.retain(|_, holder| *holder != own);
            table.waits.retain(|it| it.1 != own);
            RELEASED.notify_all();
        }
    }
}
