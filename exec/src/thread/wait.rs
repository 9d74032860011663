//! How a thread gives way.

use std::time::Duration;

use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::Instant;

use super::Thread;
use crate::wait::Wake;

/// Long enough for a thread that has just been woken to run first.
const HANDOVER: Duration = Duration::from_nanos(500);
/// A thread that a fault holds up for longer may lose its signal to another.
const LONGEST_TAKING: Duration = Duration::from_millis(100);
/// How often a new program looks whether those before it are at rest, and for how long.
const START_POLL: Duration = Duration::from_micros(20);
const REAL_START_POLL: Duration = Duration::from_millis(10);
const LONGEST_START: Duration = Duration::from_secs(1);

impl Thread {
    pub fn is_signalled(&self) -> bool {
        self.task.waker.is_signalled()
    }

    /// Call it after giving way, before the real thread is touched.
    pub fn after_pause(&self) {
        if self.process.has_taker() {
            self.await_takers();
        }
        while self.process.is_stopped() || self.task.is_attached() {
            self.process.guest.pause(Pause::Outside("is stopped".into()), Instant::MAX);
        }
        self.run.synchronise_memory();
    }

    /// Lets the thread that was chosen for a signal take it. This one would get it instead if it were
    /// stopped for a look, which depends on the wall clock.
    #[cold]
    fn await_takers(&self) {
        let (machine, mut wait) = (&self.run.machine, HANDOVER);
        while self.process.has_taker() && !self.is_signalled() {
            if wait > LONGEST_TAKING {
                return self.process.forget_takers();
            }
            machine.spend_until(machine.now() + wait);
            machine.catch_up();
            wait *= 2;
        }
    }

    /// Lets the fabric and the other threads reach its time, so that its call takes effect then.
    pub fn catch_up(&self) {
        self.run.machine.catch_up();
        self.after_pause();
    }

    /// The same for a call that a whole crowd may make at once. The thread may be held meanwhile, so
    /// its call must be answered or reissued, and not merely resumed.
    pub fn catch_up_in_crowd(&self) {
        let _sleep = self.run.scheduler.note_sleep(&self.task);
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
            self.after_pause();
        }
    }

    /// Sleeps until it is woken or signalled, or until `deadline`.
    pub fn sleep(&self, why: Pause, deadline: Instant) -> Wake {
        let (run, machine) = (&self.run, &self.run.machine);
        self.task.waker.prepare_to_sleep(run.clock.add_slack(deadline));
        self.account_processor_time();
        run.notice_changes();
        // A wait that is only tried again must not rouse a poller, which would have it tried again.
        if self.has_run.take() {
            self.unpark_pollers();
        }
        let waiting =
            (run.processes.note_wait(&self.process), run.scheduler.note_sleep(&self.task));
        let wake = self.task.waker.sleep(&self.process.guest, &why);
        drop(waiting);
        if wake == Wake::TimedOut {
            run.clock.note_timeout();
        }
        self.accounted_until.set(machine.now());
        self.calls_since_sleep.set(0);
        self.pace.progress();
        self.has_paused.set(true);
        self.after_pause();
        wake
    }

    /// Lets the programs that were started before this one first come to rest, so that a server
    /// listens before its client connects.
    pub fn await_earlier_programs(&self) {
        let (run, began) = (&self.run, self.run.machine.now());
        let least = if run.is_virtual() { START_POLL } else { REAL_START_POLL };
        let must_wait = || {
            if !run.is_virtual() {
                run.processes.find_started_before(&self.process);
            }
            run.processes.has_starter_before(&self.process)
        };
        while run.machine.now() - began < LONGEST_START && must_wait() {
            self.yield_for(least.max((run.machine.now() - began) / 16));
        }
        self.accounted_until.set(run.machine.now());
    }
}
