//! Wait queues, and the handle by which any layer wakes a thread without knowing more of it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use verbsim_sim::guest::{Guest, Machine, Pause};
use verbsim_verbs::Instant;
use verbsim_verbs::raw::ThreadHandle;

/// What ended a sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wake {
    Woken,
    Signalled,
    TimedOut,
}

pub(crate) struct Waker {
    /// Its thread's place among all that the run has had.
    pub ordinal: u64,
    /// Its process, as a report names that.
    pub owner: Rc<str>,
    machine: Machine,
    handle: OnceCell<ThreadHandle>,
    is_signalled: Cell<bool>,
    /// When its sleep ends at the latest. It is `None` once the thread has been woken.
    deadline: Cell<Option<Instant>>,
}

impl Waker {
    pub fn new(machine: Machine, ordinal: u64, owner: Rc<str>) -> Self {
        let (handle, is_signalled, deadline) = Default::default();
        Self { ordinal, owner, machine, handle, is_signalled, deadline }
    }

    /// Names the simulated thread, once that has been spawned.
    pub fn bind(&self, handle: ThreadHandle) {
        self.handle.get_or_init(|| handle);
    }

    pub fn handle(&self) -> Option<ThreadHandle> {
        self.handle.get().copied()
    }

    /// Ends the thread's pause, whereupon it looks again at what it waits for.
    pub fn unpark(&self) {
        self.handle.get().inspect(|handle| self.machine.unpark(**handle));
    }

    /// Ends the thread's [sleep](Self::sleep).
    pub fn wake(&self) {
        self.deadline.set(None);
        self.unpark();
    }

    /// Has the thread take a signal that is pending.
    pub fn interrupt(&self) {
        self.is_signalled.set(true);
        self.unpark();
    }

    pub fn is_signalled(&self) -> bool {
        self.is_signalled.get()
    }

    #[inline]
    pub fn take_signal(&self) -> bool {
        self.is_signalled.take()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.get()
    }

    /// From now on a wake counts, though the thread has yet to sleep.
    pub fn prepare_to_sleep(&self, deadline: Instant) {
        self.deadline.set(Some(deadline));
    }

    /// Only the thread itself may call it.
    pub fn sleep(&self, process: &Guest, why: &Pause) -> Wake {
        let wake = loop {
            match self.deadline.get() {
                None => break Wake::Woken,
                Some(_) if self.is_signalled() => break Wake::Signalled,
                Some(deadline) if self.machine.now() >= deadline => break Wake::TimedOut,
                Some(deadline) => process.pause(why.clone(), deadline),
            }
        };
        self.deadline.set(None);
        wake
    }
}

/// What is kept for each thread that waits for one kind of thing, in the order of their keys.
pub(crate) struct WaitQueue<T = Rc<Waker>>(RefCell<BTreeMap<u64, T>>);

impl<T> Default for WaitQueue<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T> WaitQueue<T> {
    /// The entry stays until the result is dropped.
    #[must_use]
    pub fn insert(&self, key: u64, entry: T) -> impl Drop + use<'_, T> {
        self.0.borrow_mut().insert(key, entry);
        scopeguard::guard((), move |()| _ = self.0.borrow_mut().remove(&key))
    }

    /// Takes the first entry out, if its key is below `limit`.
    pub fn pop_below(&self, limit: u64) -> Option<T> {
        self.0.borrow_mut().first_entry().filter(|it| *it.key() < limit).map(|it| it.remove())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    #[inline]
    pub fn for_each(&self, act: impl FnMut(&T)) {
        self.0.borrow().values().for_each(act);
    }
}

impl WaitQueue {
    pub fn get(&self, key: u64) -> Option<Rc<Waker>> {
        self.0.borrow().get(&key).cloned()
    }

    #[must_use]
    pub fn join(&self, waker: &Rc<Waker>) -> impl Drop + use<'_> {
        self.insert(waker.ordinal, Rc::clone(waker))
    }

    /// Says whether there were any.
    #[inline]
    pub fn wake_all(&self) -> bool {
        self.for_each(|waker| waker.wake());
        !self.is_empty()
    }

    #[inline]
    pub fn unpark_all(&self) {
        self.for_each(|waker| waker.unpark());
    }
}
