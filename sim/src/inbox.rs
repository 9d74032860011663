//! The events that wait behind one descriptor.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

/// How many events a source has been given, and how many of those it still holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    /// It never goes down.
    pub raised: u64,
    /// Those that are neither fetched nor withdrawn.
    pub held: usize,
}

/// The keys of the sources whose backlogs may have changed.
pub type Changed = Rc<RefCell<BTreeSet<u64>>>;

/// A list, and the key to put there at a source's next change or its end.
pub(crate) type Watcher = Option<(Changed, u64)>;

pub(crate) struct Inbox<T> {
    events: VecDeque<T>,
    raised: u64,
    watcher: Cell<Watcher>,
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.note_change();
    }
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { events: VecDeque::new(), raised: 0, watcher: Cell::new(None) }
    }
}

impl<T> Inbox<T> {
    pub fn push_back(&mut self, event: T) {
        self.events.push_back(event);
        self.raised += 1;
        self.note_change();
    }

    pub fn pop_front(&mut self) -> Option<T> {
        self.events.pop_front().inspect(|_| self.note_change())
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.events.retain(keep);
        self.note_change();
    }

    fn note_change(&self) {
        self.watcher.take().map(|(list, key)| list.borrow_mut().insert(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.events.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn backlog(&self, watcher: Watcher) -> Backlog {
        if watcher.is_some() {
            self.watcher.set(watcher);
        }
        Backlog { raised: self.raised, held: self.events.len() }
    }
}
