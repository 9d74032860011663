//! The events that wait behind one descriptor.

use std::collections::VecDeque;

/// How many events a source has been given, and how many of those it still holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    /// It never goes down.
    pub raised: u64,
    /// Those that are neither fetched nor withdrawn.
    pub held: usize,
}

pub(crate) struct Inbox<T> {
    events: VecDeque<T>,
    raised: u64,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { events: VecDeque::new(), raised: 0 }
    }
}

impl<T> Inbox<T> {
    pub fn push_back(&mut self, event: T) {
        self.events.push_back(event);
        self.raised += 1;
    }

    pub fn pop_front(&mut self) -> Option<T> {
        self.events.pop_front()
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.events.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.events.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn backlog(&self) -> Backlog {
        Backlog { raised: self.raised, held: self.events.len() }
    }
}
