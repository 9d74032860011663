//! The queues of all futexes. Waiters are woken oldest first.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::task::Task;

pub(crate) const EVERY_BIT: u32 = u32::MAX;

/// Which word is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// By the ordinal of its address space, and its address.
    Private(u64, u64),
    /// By its device, inode and offset.
    Shared((u64, u64, u64)),
}

/// A word, and a place in its queue.
type Ticket = (Key, u64);

#[derive(Default)]
pub(crate) struct Futexes {
    waiters: RefCell<BTreeMap<Ticket, Waiter>>,
    /// Those of locks that name their owner, whose death may end the wait.
    robust: RefCell<BTreeSet<Ticket>>,
    tickets: Cell<u64>,
}

/// A thread's wait on a word.
pub(crate) struct Waiter {
    pub task: Rc<Task>,
    pub state: Rc<FutexState>,
    pub address: u64,
    pub bits: u32,
}

/// A thread's own part in futexes.
#[derive(Default)]
pub(crate) struct FutexState {
    ticket: Cell<Option<Ticket>>,
    /// The word that it was last woken from, unless it has woken another since.
    woken_from: Cell<Option<Key>>,
    /// Whether it was woken in vain, because the waker took the lock again first.
    was_passed_over: Cell<bool>,
}

impl FutexState {
    pub fn note_waking_another(&self) {
        self.woken_from.set(None);
    }
}

impl Futexes {
    /// Has a thread wait in a word's queue while it sleeps. Gives what `sleep` did, unless a wake took
    /// the thread out: that may come after a timeout or a signal, while the thread could not run.
    pub fn wait<T>(
        &self,
        key: Key,
        waiter: Waiter,
        is_robust: bool,
        sleep: impl FnOnce() -> T,
    ) -> Option<T> {
        let state = Rc::clone(&waiter.state);
        state.was_passed_over.set(state.woken_from.take() == Some(key));
        let ticket = self.add(key, waiter);
        self.robust.borrow_mut().extend(is_robust.then_some(ticket));
        scopeguard::defer!(state.ticket.get().map(|ticket| self.remove(ticket)););
        let slept = Some(sleep()).filter(|_| state.ticket.get().is_some());
        state.woken_from.set(slept.is_none().then_some(key));
        slept
    }

    fn add(&self, key: Key, waiter: Waiter) -> Ticket {
        let ticket = (key, self.tickets.replace(self.tickets.get() + 1));
        waiter.state.ticket.set(Some(ticket));
        self.waiters.borrow_mut().insert(ticket, waiter);
        ticket
    }

    fn remove(&self, ticket: Ticket) -> Option<Waiter> {
        self.robust.borrow_mut().remove(&ticket);
        self.waiters.borrow_mut().remove(&ticket).inspect(|waiter| waiter.state.ticket.set(None))
    }

    /// Takes out a word's oldest waiters that have any of these bits.
    pub fn take(&self, key: Key, bits: u32, most: usize) -> Vec<Waiter> {
        let tickets: Vec<_> = (self.waiters.borrow().range((key, 0)..=(key, u64::MAX)))
            .filter(|(_, waiter)| waiter.bits & bits != 0)
            .map(|(ticket, _)| *ticket)
            .take(most)
            .collect();
        tickets.into_iter().filter_map(|ticket| self.remove(ticket)).collect()
    }

    /// Wakes those. Gives their number, and whether any was passed over before.
    pub fn wake(&self, key: Key, bits: u32, most: usize) -> (usize, bool) {
        let woken = self.take(key, bits, most);
        woken.iter().for_each(|waiter| waiter.task.waker.wake());
        (woken.len(), woken.iter().any(|waiter| waiter.state.was_passed_over.get()))
    }

    /// Moves a word's oldest waiters to another's queue, and gives their number.
    pub fn requeue(&self, from: Key, to: Key, most: usize) -> usize {
        let moved = self.take(from, EVERY_BIT, most);
        let count = moved.len();
        moved.into_iter().for_each(|waiter| _ = self.add(to, waiter));
        count
    }

    /// Call it when a thread has ended. The kernel has marked the robust locks that it held.
    pub fn wake_robust(&self) {
        let mut tickets: Vec<_> = self.robust.borrow().iter().copied().collect();
        tickets.sort_by_key(|(_, place)| *place);
        for ticket in tickets {
            let is_orphaned = self.waiters.borrow().get(&ticket).is_some_and(|waiter| {
                let word = waiter.task.tracee.memory().read::<u32>(waiter.address);
                word.is_ok_and(|word| word & libc::FUTEX_OWNER_DIED != 0)
            });
            is_orphaned.then(|| self.remove(ticket)).flatten().inspect(|it| it.task.waker.wake());
        }
    }
}
