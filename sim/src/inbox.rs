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

/// An event, which may be withdrawn with an object that it is about.
pub(crate) trait Concerning {
    /// Numbers for those objects. Two objects may have one.
    fn subjects(&self) -> impl Iterator<Item = u64>;
}

pub(crate) struct Inbox<T> {
    /// One that is withdrawn leaves a gap. The first is none.
    events: VecDeque<Option<T>>,
    backlog: Backlog,
    /// The subject and the number of each event before `indexed`. Only withdrawals add to it.
    index: BTreeSet<(u64, u64)>,
    indexed: u64,
    watcher: Cell<Watcher>,
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.note_change();
    }
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (events, backlog, index, indexed, watcher) = Default::default();
        Self { events, backlog, index, indexed, watcher }
    }
}

impl<T: Concerning> Inbox<T> {
    pub fn pop_front(&mut self) -> Option<T> {
        let (number, event) = (self.first(), self.events.pop_front()??);
        if number < self.indexed {
            event.subjects().for_each(|subject| _ = self.index.remove(&(subject, number)));
        }
        self.note_loss(1);
        Some(event)
    }

    /// Takes out those of a subject's events that `picks` chooses, in their order.
    pub fn withdraw(&mut self, subject: u64, picks: impl Fn(&T) -> bool) -> Vec<T> {
        let first = self.first();
        for number in self.indexed.max(first)..self.backlog.raised {
            let subjects = self.events[(number - first) as usize].iter().flat_map(T::subjects);
            self.index.extend(subjects.map(|subject| (subject, number)));
        }
        self.indexed = self.backlog.raised;
        let mut taken = Vec::new();
        for (_, number) in
            Vec::from_iter(self.index.range((subject, 0)..=(subject, u64::MAX)).copied())
        {
            if let Some(event) = self.events[(number - first) as usize].take_if(|it| picks(it)) {
                event.subjects().for_each(|subject| _ = self.index.remove(&(subject, number)));
                taken.push(event);
            }
        }
        self.note_loss(taken.len());
        taken
    }
}

impl<T> Inbox<T> {
    pub fn push_back(&mut self, event: T) {
        self.events.push_back(Some(event));
        self.backlog.raised += 1;
        self.backlog.held += 1;
        self.note_change();
    }

    /// The number of the oldest event.
    fn first(&self) -> u64 {
        self.backlog.raised - self.events.len() as u64
    }

    fn note_loss(&mut self, count: usize) {
        while let Some(None) = self.events.front() {
            self.events.pop_front();
        }
        self.backlog.held -= count;
        self.note_change();
    }

    fn note_change(&self) {
        self.watcher.take().map(|(list, key)| list.borrow_mut().insert(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.events.iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn backlog(&self, watcher: Watcher) -> Backlog {
        if watcher.is_some() {
            self.watcher.set(watcher);
        }
        self.backlog
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Concerning for u64 {
        fn subjects(&self) -> impl Iterator<Item = u64> {
            [self % 5, self % 7].into_iter()
        }
    }

    #[test]
    fn it_is_a_queue_from_which_events_can_be_withdrawn() {
        let (mut inbox, mut model) = (Inbox::default(), Vec::new());
        for step in 0..2000u64 {
            let subject = step % 7;
            let picks = |it: &u64| !it.is_multiple_of(3) && it.subjects().any(|own| own == subject);
            match step.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 61 {
                0 => {
                    let expected = Vec::from_iter(model.extract_if(.., |it| picks(it)));
                    assert_eq!(inbox.withdraw(subject, picks), expected);
                }
                1..=3 => {
                    assert_eq!(inbox.pop_front(), (!model.is_empty()).then(|| model.remove(0)))
                }
                _ => {
                    inbox.push_back(step);
                    model.push(step);
                }
            }
            assert!(inbox.iter().eq(&model) && inbox.is_empty() == model.is_empty());
            assert_eq!(inbox.backlog(None).held, model.len());
        }
    }
}
