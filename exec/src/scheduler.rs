//! Counts turns, and holds the threads whose waits only another thread's turn can end.

use std::cell::Cell;
use std::rc::Rc;

use crate::os::Watchpoint;
use crate::task::Task;
use crate::tracee::Tracee;
use crate::wait::{WaitQueue, Waker};

#[derive(Default)]
pub(crate) struct Scheduler {
    /// The threads that spin on a lock of libc's, and on other memory.
    pub lock_waiters: WaitQueue,
    pub spinners: WaitQueue<Rc<Spinner>>,
    /// Those whose waits no descriptor shows, and so are tried again after any thread has run.
    pub unwatched: WaitQueue,
    /// The sleepers that still wait in a notification, by the count of sleeps before theirs.
    notified: WaitQueue<Rc<Tracee>>,
    sleeps: Cell<u64>,
    turns: Cell<u64>,
    /// The thread that ran last, and how often that has changed.
    running: Cell<(u64, u64)>,
    /// Whether anything has happened since the waiters were last told.
    has_changes: Cell<bool>,
    has_preempted: Cell<bool>,
    is_stalled: Cell<bool>,
    has_signalfds: Cell<bool>,
}

/// A thread that is parked until some memory changes.
pub(crate) struct Spinner {
    pub waker: Rc<Waker>,
    /// The ordinal of its address space.
    pub space: u64,
    pub memory: Watchpoint,
    /// How many pauses other threads have made meanwhile.
    pub pauses_of_others: Cell<u64>,
}

impl Scheduler {
    /// Notes that a thread is about to run its own code, and says whether another one ran last.
    #[inline]
    pub fn begin_turn(&self, ordinal: u64) -> bool {
        self.has_changes.set(true);
        self.turns.set(self.turns.get() + 1);
        let (last, switches) = self.running.get();
        self.running.set((ordinal, switches + u64::from(last != ordinal)));
        last != ordinal
    }

    /// How often a thread has been let go.
    pub fn turns(&self) -> u64 {
        self.turns.get()
    }

    #[inline]
    pub fn switches(&self) -> u64 {
        self.running.get().1
    }

    /// Notes that something has changed between turns.
    #[inline]
    pub fn note_change(&self) {
        self.has_changes.set(true);
    }

    /// After a change, has each thread look again whose wait only a look can end.
    #[inline]
    pub fn retry_waits(&self) {
        if self.has_changes.take() {
            self.unwatched.wake_all();
            self.spinners.for_each(|spinner| spinner.waker.unpark());
        }
    }

    /// Retries the unwatched waits of a run in which nothing else can happen.
    pub fn retry_while_stalled(&self) {
        self.is_stalled.set(self.unwatched.wake_all() || self.is_stalled.get());
    }

    /// Whether only the outside can have ended the wait of the thread that is about to run.
    #[inline]
    pub fn take_stall(&self) -> bool {
        self.is_stalled.take()
    }

    /// Notes that time has had to go on while a thread computed.
    pub fn note_preemption(&self) {
        self.has_preempted.set(true);
    }

    pub fn has_preempted(&self) -> bool {
        self.has_preempted.get()
    }

    pub fn note_signalfd(&self) {
        self.has_signalfds.set(true);
    }

    pub fn has_signalfds(&self) -> bool {
        self.has_signalfds.get()
    }

    /// Notes a sleep, until the result is dropped. The kernel goes through all notifications for each
    /// new one. So a thread that has slept for long is held instead, and a turn costs the same beside
    /// any number of them.
    #[must_use]
    pub fn note_sleep<'a>(&'a self, task: &'a Task) -> impl Drop + use<'a> {
        const RECENT_SLEEPS: u64 = 96;
        let place = self.sleeps.replace(self.sleeps.get() + 1);
        // If it has been killed, that shows when it is next to run.
        self.notified.pop_below(place.saturating_sub(RECENT_SLEEPS)).map(|oldest| oldest.hold());
        task.is_asleep.set(true);
        let listed = (self.notified.insert(place, Rc::clone(&task.tracee)), &task.is_asleep);
        scopeguard::guard(listed, |(_, is_asleep)| is_asleep.set(false))
    }
}
