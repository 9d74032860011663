//! How a thread gives way, and how others wake it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::guest::{Machine, Pause, SyncPoint};
use verbsim_verbs::Instant;

use super::Thread;

/// Long enough for a thread that has just been woken to run first.
const HANDOVER: Duration = Duration::from_nanos(500);
/// How often a new program looks whether those before it are at rest, and for how long.
const START_POLL: Duration = Duration::from_micros(20);
const REAL_START_POLL: Duration = Duration::from_millis(10);
const LONGEST_START: Duration = Duration::from_secs(1);

/// What ended a sleep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wake {
    Woken,
    Signalled,
    TimedOut,
}

impl Thread {
    /// Ends its pause, whereupon it looks again at what it waits for.
    pub fn unpark(&self) {
        if let Some(handle) = self.handle.get() {
            self.run.machine.unpark(handle);
        }
    }

    /// Ends its [sleep](Self::sleep).
    pub fn wake(&self) {
        self.is_woken.set(true);
        self.deadline.set(None);
        self.unpark();
    }

    /// Has it take a signal that is pending.
    pub fn interrupt(&self) {
        self.is_signalled.set(true);
        self.unpark();
    }

    pub fn is_signalled(&self) -> bool {
        self.is_signalled.get()
    }

    /// What must hold after giving way, before the real thread is touched.
    pub fn come_back(&self) {
        while self.process.is_stopped.get() || self.is_attached.get() {
            self.process.guest.pause(Pause::Outside("is stopped".into()), Instant::MAX);
        }
        self.run.synchronise_memory();
    }

    /// Lets the fabric and the other threads reach its time, so that its call takes effect then.
    pub fn catch_up(&self) {
        self.run.machine.catch_up();
        self.come_back();
    }

    /// The same for a call that a whole crowd may make at once. The thread may be held meanwhile, so
    /// its call must be answered or reissued, and not merely resumed.
    pub fn catch_up_in_crowd(self: &Rc<Self>) {
        let _joined = self.run.sleepers.join(self);
        self.catch_up();
    }

    /// Lets this much time pass, in which the others act on what it has done.
    pub fn yield_for(&self, time: Duration) {
        self.run.notice_changes();
        self.run.machine.spend_until(self.run.machine.now() + time);
        self.catch_up();
    }

    /// Lets a thread that it has just woken run first.
    pub fn hand_over(&self) {
        self.yield_for(HANDOVER);
    }

    /// Lets a fault switch to another thread here.
    pub fn sync_point(&self, point: SyncPoint) {
        if self.run.machine.varies_schedule() && self.run.is_virtual() {
            self.run.notice_changes();
            self.process.guest.sync_point(point);
            self.come_back();
        }
    }

    /// Sleeps until it is [woken](Self::wake) or [signalled](Self::interrupt), or until `deadline`.
    pub fn sleep(self: &Rc<Self>, why: Pause, deadline: Instant) -> Wake {
        let (run, machine) = (&self.run, &self.run.machine);
        let deadline = run.lull.stretch(machine, deadline);
        self.is_woken.set(false);
        self.deadline.set(Some(deadline));
        self.account_processor_time();
        run.notice_changes();
        // A wait that is only tried again must not rouse a poller, which would have it tried again.
        if self.has_run.take() {
            self.stir_siblings();
        }
        let rest = (self.process.rest(run), run.sleepers.join(self));
        let wake = loop {
            match (self.is_woken.get(), self.is_signalled.get()) {
                (true, _) => break Wake::Woken,
                (_, true) => break Wake::Signalled,
                _ if machine.now() >= deadline => break Wake::TimedOut,
                _ => self.process.guest.pause(why.clone(), deadline),
            }
        };
        drop(rest);
        self.deadline.set(None);
        if wake == Wake::TimedOut {
            run.lull.note_timeout(machine);
        }
        self.accounted_until.set(machine.now());
        self.calls_since_sleep.set(0);
        self.pace.progress();
        self.spinner.note_pause();
        self.come_back();
        wake
    }

    /// Lets the programs that were started before this one first come to rest, so that a server
    /// listens before its client connects.
    pub(super) fn await_elders(&self) {
        let (run, began) = (&self.run, self.run.machine.now());
        let least = if run.is_virtual() { START_POLL } else { REAL_START_POLL };
        while run.machine.now() - began < LONGEST_START && run.has_starter_before(&self.process) {
            self.yield_for(least.max((run.machine.now() - began) / 16));
        }
        self.accounted_until.set(run.machine.now());
    }
}

/// Threads that wait for the same kind of thing, oldest first.
#[derive(Default)]
pub(crate) struct Waiters(RefCell<BTreeMap<u64, Rc<Thread>>>);

/// A thread's place among [`Waiters`], which it leaves when this is dropped.
pub(crate) struct Joined<'a>(&'a Waiters, u64);

impl Waiters {
    #[must_use]
    pub fn join(&self, thread: &Rc<Thread>) -> Joined<'_> {
        self.0.borrow_mut().insert(thread.ordinal, Rc::clone(thread));
        Joined(self, thread.ordinal)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    #[inline]
    pub fn for_each(&self, act: impl FnMut(&Rc<Thread>)) {
        self.0.borrow().values().for_each(act);
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        self.0.0.borrow_mut().remove(&self.1);
    }
}

/// The sleeping threads that still wait in a notification, in the order that they fell asleep.
///
/// The kernel goes through all notifications for each new one. So a thread that has slept for long is
/// held instead, and a turn costs the same beside any number of them.
#[derive(Default)]
pub(crate) struct Sleepers(Waiters, Cell<u64>);

impl Sleepers {
    #[must_use]
    fn join(&self, thread: &Rc<Thread>) -> Joined<'_> {
        const RECENT_SLEEPS: u64 = 96;
        let (place, mut all) = (self.1.replace(self.1.get() + 1), self.0.0.borrow_mut());
        if let Some(oldest) =
            all.first_entry().filter(|oldest| place - oldest.key() > RECENT_SLEEPS)
        {
            // If it has been killed, that shows when it is next to run.
            let _ = oldest.remove().tracee.hold();
        }
        all.insert(place, Rc::clone(thread));
        Joined(&self.0, place)
    }
}

/// A stretch of time in which timeouts end, and nothing crosses the fabric.
///
/// A program that hangs in a loop of very short sleeps would take hours to reach the run's timeout.
/// So in a long lull they last a little longer, as they do on a kernel with a coarse tick.
#[derive(Default)]
pub(crate) struct Lull {
    packets: Cell<u64>,
    timeouts: Cell<u32>,
}

const TIMEOUTS_ON_TIME: u32 = 100_000;
const COARSE_TICK: Duration = Duration::from_micros(250);

impl Lull {
    pub fn note_timeout(&self, machine: &Machine) {
        if self.packets.replace(machine.packets()) != machine.packets() {
            self.timeouts.set(0);
        }
        self.timeouts.set(self.timeouts.get().saturating_add(1));
    }

    /// When a timeout that is due at `deadline` ends.
    pub fn stretch(&self, machine: &Machine, deadline: Instant) -> Instant {
        let is_long =
            self.timeouts.get() > TIMEOUTS_ON_TIME && self.packets.get() == machine.packets();
        if is_long { deadline.max(machine.now() + COARSE_TICK) } else { deadline }
    }
}
