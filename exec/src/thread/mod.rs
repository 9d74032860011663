//! The simulated thread that stands in for a real one: its time, and the ways in which it gives way.

mod idle;
mod wait;

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::fs::Metadata;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::pace::Pace;
use verbsim_verbs::Instant;

use crate::futex::FutexState;
use crate::os::{Memory, Pid, procfs};
use crate::process::Process;
use crate::readiness::WOKEN_FROM_OUTSIDE;
use crate::run::Run;
use crate::task::Task;
use crate::tracee::Tracee;

/// How far a thread may run ahead of the fabric. Catching up takes a hand-off, so it is much more
/// than for threads in this process.
const QUANTUM: Duration = Duration::from_micros(20);
/// Most system calls take no time, as computing takes none. After this many without a sleep each
/// takes some nanoseconds from the range below, so that a loop of them lets the others run, and
/// does not keep step with a timer.
const FREE_CALLS: u32 = 1000;
const CALL_TIME: Range<u64> = 500..1500;
/// After this many, a fault no longer switches threads at its locks: it may be spinning on one.
const MOST_SWITCH_POINTS: u32 = 20_000;

/// Only its own coroutine has it. Others know the thread by its [`Task`].
pub(crate) struct Thread {
    pub run: Rc<Run>,
    pub process: Rc<Process>,
    pub task: Rc<Task>,
    /// Its task's.
    pub tracee: Rc<Tracee>,
    /// Its own copy, which the run's page holds while it runs.
    pub pace: Pace,
    pub futex: Rc<FutexState>,
    /// The path that it last named, if it asked for a new file and an old one was there.
    pub taken_name: Cell<Option<PathBuf>>,
    /// The inode of the stand-in for a file of `/proc` that it has opened and not yet read.
    pub fresh_text: Cell<Option<u64>>,
    accounted_until: Cell<Instant>,
    calls_since_sleep: Cell<u32>,
    /// The start of the idle spell that it was last parked in.
    idle_since: Cell<Option<u64>>,
    /// Whether it has run its own code since it last slept.
    has_run: Cell<bool>,
    has_paused: Cell<bool>,
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.run.processes.remove_task(&self.process, &self.task);
    }
}

impl Thread {
    pub fn new(run: &Rc<Run>, process: &Rc<Process>, tracee: Tracee, own_tid: Pid) -> Self {
        let task = run.processes.add_task(process, tracee, own_tid);
        let pace = Pace::default();
        pace.progress();
        Self {
            run: Rc::clone(run),
            process: Rc::clone(process),
            tracee: Rc::clone(&task.tracee),
            task,
            pace,
            futex: Rc::default(),
            taken_name: Cell::default(),
            fresh_text: Cell::default(),
            accounted_until: Cell::new(run.machine.now()),
            calls_since_sleep: Cell::default(),
            idle_since: Cell::default(),
            has_run: Cell::default(),
            has_paused: Cell::default(),
        }
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.tracee.tid()
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        self.tracee.memory()
    }

    /// That of the system call which it made last.
    pub fn number(&self) -> c_long {
        self.tracee.call().number
    }

    /// What it has open as the descriptor in this argument of a call.
    pub fn descriptor(&self, fd: u64) -> io::Result<Metadata> {
        procfs::descriptor(self.tid(), fd as c_int)
    }

    /// The time to count a timeout from.
    pub fn time(&self) -> Instant {
        self.run.clock.time()
    }

    /// `because` follows its process's name.
    pub fn cannot_replay(&self, because: &str) {
        self.run.report.cannot_replay(&self.process.title, because);
    }

    /// Notes that it is about to run its own code. The trace's hash covers each switch.
    #[inline]
    pub fn begin_turn(&self) {
        if self.run.scheduler.take_stall() {
            self.cannot_replay(WOKEN_FROM_OUTSIDE);
        }
        if self.run.scheduler.begin_turn(self.task.waker.ordinal) {
            self.run.machine.record(self.task.waker.ordinal);
        }
        self.has_run.set(true);
    }

    /// Fills in the page that its program reads during the turn.
    #[inline]
    pub fn publish_pace(&self) {
        let (run, machine) = (&self.run, &self.run.machine);
        let may_switch = self.calls_since_sleep.get() < MOST_SWITCH_POINTS;
        self.pace.now.set(machine.now().as_nanos());
        self.pace.latest.set(run.clock.latest_reading().as_nanos());
        self.pace.horizon.set((machine.fabric_time() + QUANTUM).as_nanos());
        self.pace.varies_schedule.set((may_switch && machine.varies_schedule()).into());
        self.pace.has_lock_waiters.set((!run.scheduler.lock_waiters.is_empty()).into());
        run.agent.data().pace.copy_from(&self.pace);
    }

    /// Whether it has slept or been parked since this was last asked.
    #[inline]
    pub fn take_pause(&self) -> bool {
        self.has_paused.take()
    }

    pub fn account_processor_time(&self) {
        let now = self.run.machine.now();
        let used = now - self.accounted_until.replace(now);
        self.task.charge(used);
        self.process.group.charge(used);
    }

    /// Counts a call that may take no time of its own.
    pub fn count_call(&self) {
        let (calls, machine) = (&self.calls_since_sleep, &self.run.machine);
        calls.set(calls.get().saturating_add(1));
        if calls.get() > FREE_CALLS && self.pace.credit.get() == 0 {
            let drawn = machine.draw("call", machine.now().as_nanos());
            let nanos = CALL_TIME.start + drawn % (CALL_TIME.end - CALL_TIME.start);
            machine.spend_until(machine.now() + Duration::from_nanos(nanos));
        }
        if machine.now() > machine.fabric_time() + QUANTUM {
            self.yield_for(Duration::ZERO);
        }
    }
}
