//! The simulated thread that stands in for a real one: it lets the thread run, and serves its calls.

mod idle;
mod requests;
mod wait;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::pace::Pace;
use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::raw::ThreadHandle;
use verbsim_verbs::{Instant, Result};

use self::requests::Requests;
pub(crate) use self::wait::{Lull, Sleepers, Waiters, Wake};
use crate::os::{Memory, Pid};
use crate::process::Process;
use crate::run::Run;
use crate::signals::Accepts;
use crate::spin::{self, Spinner};
use crate::syscall::{self, FutexPlace};
use crate::tracee::{Abort, Tracee};
use crate::{ExecError, log};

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

pub(crate) struct Thread {
    pub run: Rc<Run>,
    pub process: Rc<Process>,
    pub tracee: Tracee,
    /// Its place among all the threads that the run has had.
    pub ordinal: u64,
    /// Its id as its program sees it.
    pub own_tid: Pid,
    /// Its own copy, which the run's page holds while it runs.
    pub pace: Pace,
    pub requests: Requests,
    pub futex: FutexPlace,
    pub spinner: Spinner,
    /// The word that the kernel clears when it ends.
    pub clear_tid: Cell<u64>,
    /// Which signals end its present wait.
    pub accepts: Cell<Accepts>,
    /// Whether a program believes that it has stopped it with ptrace.
    pub is_attached: Cell<bool>,
    /// The simulated time for which it has been awake.
    pub processor_time: Cell<Duration>,
    /// When its sleep ends at the latest, unless it is awake.
    pub deadline: Cell<Option<Instant>>,
    accounted_until: Cell<Instant>,
    calls_since_sleep: Cell<u32>,
    /// The start of the idle spell that it was last parked in.
    idle_since: Cell<Option<u64>>,
    /// Whether it has run its own code since it last slept.
    has_run: Cell<bool>,
    is_woken: Cell<bool>,
    is_signalled: Cell<bool>,
    handle: Cell<Option<ThreadHandle>>,
}

/// How a call ends.
pub(crate) enum Reply {
    /// With this result.
    Value(i64),
    /// As the kernel has it: the thread makes the call, or has made it.
    Resume,
    /// With the answer to the last request in its mailbox.
    Answer(Result<()>),
    /// It does not: the thread is no more.
    Ended,
}

/// How a thread comes to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Birth {
    /// It is the first of a new program.
    Exec,
    Clone,
    /// On the real clock, a thread is not known until it makes a call.
    Call,
}

/// Takes a thread off the lists, however it ends.
struct Listed(Rc<Thread>);

impl Listed {
    fn live(self, birth: Birth) {
        self.0.live(birth);
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let thread = &self.0;
        thread.run.remove_thread(thread);
        thread.process.remove_thread(thread);
    }
}

impl Thread {
    pub fn start(
        run: &Rc<Run>,
        process: &Rc<Process>,
        tracee: Tracee,
        own_tid: Pid,
        birth: Birth,
    ) -> Option<Rc<Self>> {
        let thread = Rc::new(Self {
            run: Rc::clone(run),
            process: Rc::clone(process),
            tracee,
            ordinal: run.next_ordinal(),
            own_tid,
            pace: Pace::default(),
            requests: Requests::default(),
            futex: FutexPlace::default(),
            spinner: Spinner::default(),
            clear_tid: Cell::default(),
            accepts: Cell::default(),
            is_attached: Cell::default(),
            processor_time: Cell::default(),
            deadline: Cell::default(),
            accounted_until: Cell::new(run.machine.now()),
            calls_since_sleep: Cell::default(),
            idle_since: Cell::default(),
            has_run: Cell::default(),
            is_woken: Cell::default(),
            is_signalled: Cell::default(),
            handle: Cell::default(),
        });
        thread.pace.progress();
        run.add_thread(&thread);
        process.add_thread(&thread);
        let listed = Listed(Rc::clone(&thread));
        thread.handle.set(Some(process.guest.spawn(move || listed.live(birth)).ok()?));
        Some(thread)
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.tracee.tid()
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        self.tracee.memory()
    }

    /// The time to count a timeout from. No thread has read a later one.
    pub fn time(&self) -> Instant {
        self.run.machine.now().max(self.run.latest_reading.get())
    }

    /// A time that is later than any that has been read, in nanoseconds.
    pub fn stamp(&self) -> u64 {
        let stamp = self.time() + Duration::from_nanos(1);
        self.run.latest_reading.set(stamp);
        stamp.as_nanos()
    }

    fn live(self: &Rc<Self>, birth: Birth) {
        if birth == Birth::Exec {
            self.await_elders();
        }
        if birth != Birth::Call {
            self.sync_point(SyncPoint::Start);
        }
        let mut reply = Reply::Resume;
        loop {
            let served = self.run_to_call(reply).and_then(|()| syscall::serve(self));
            reply = match served {
                Ok(Reply::Ended) => return,
                Ok(reply) => reply,
                Err(Abort::Errno(errno)) => Reply::Value(-i64::from(errno)),
                Err(Abort::Diverted) => Reply::Resume,
                Err(Abort::Gone) => return self.process.bury(&self.run),
                Err(Abort::Untraceable) => {
                    self.run.fail(ExecError::untraceable(&self.process.name));
                    return self.process.kill(&self.run);
                }
            };
        }
    }

    /// Lets it run until it makes a call.
    fn run_to_call(self: &Rc<Self>, mut reply: Reply) -> Result<(), Abort> {
        while !self.tracee.take_new_call() {
            let result = self.prepare_turn(std::mem::replace(&mut reply, Reply::Resume))?;
            if !self.run.is_virtual() {
                self.release(result)?;
                while !self.tracee.take_new_call() {
                    let why = "runs, or waits for something other than the fabric";
                    self.process.guest.pause(Pause::Outside(why.into()), Instant::MAX);
                }
                return Ok(());
            }
            spin::run(self, result)?;
        }
        Ok(())
    }

    /// Sets out all that the thread will see. Gives the result of its call, if that is to be set.
    fn prepare_turn(self: &Rc<Self>, reply: Reply) -> Result<Option<i64>, Abort> {
        let (run, machine) = (&self.run, &self.run.machine);
        self.process.announce_events(run);
        self.come_back();
        if self.process.guest.has_ended() {
            return Err(Abort::Gone);
        }
        run.begin_turn(self);
        self.has_run.set(true);
        let result = match reply {
            Reply::Value(result) => Some(result),
            Reply::Answer(outcome) => {
                self.requests.answer(self, outcome);
                Some(0)
            }
            Reply::Resume | Reply::Ended => None,
        };
        self.requests.outdate_if_stale(run);
        let may_switch = self.calls_since_sleep.get() < MOST_SWITCH_POINTS;
        self.pace.now.set(machine.now().as_nanos());
        self.pace.latest.set(run.latest_reading.get().as_nanos());
        self.pace.horizon.set((machine.fabric_time() + QUANTUM).as_nanos());
        self.pace.varies_schedule.set((may_switch && machine.varies_schedule()).into());
        self.pace.has_lock_waiters.set((!run.lock_waiters.is_empty()).into());
        run.agent.data().pace.copy_from(&self.pace);
        // A thread that the kernel did not choose for a signal looks for one only if it is stopped.
        if self.is_signalled.take() {
            self.tracee.hold()?;
        }
        Ok(result)
    }

    pub fn release(&self, result: Option<i64>) -> Result<(), Abort> {
        result.map_or_else(|| self.tracee.resume(), |result| self.tracee.finish(result))
    }

    /// Takes in what it has done since it was let go. Gives the outcome of its last request.
    pub fn take_stock(self: &Rc<Self>) -> Result<Result<()>, Abort> {
        let run = &self.run;
        if run.is_virtual() {
            self.pace.copy_from(&run.agent.data().pace);
            self.process.tree.pass_on_new_output(false);
            run.relay();
            run.readiness.wake_ready(run);
        }
        let (now, reading) = (self.pace.now.get(), Instant::from_nanos(self.pace.latest.get()));
        let is_sane = log::is_plausible(&run.machine, reading);
        if is_sane {
            run.latest_reading.set(run.latest_reading.get().max(reading));
        }
        let outcome = is_sane.then(|| self.requests.replay(self)).flatten();
        let outcome = outcome.filter(|_| log::spend_until(&run.machine, now).is_some());
        self.account_processor_time();
        outcome.ok_or_else(|| {
            self.process.complain("overwrote the memory that it shares with verbsim");
            self.process.kill(run);
            Abort::Gone
        })
    }

    pub fn account_processor_time(&self) {
        let now = self.run.machine.now();
        let used = now - self.accounted_until.replace(now);
        self.processor_time.set(self.processor_time.get() + used);
        self.process.task.processor_time.set(self.process.task.processor_time.get() + used);
    }

    /// Counts a call that may take no time of its own.
    pub fn count_call(self: &Rc<Self>) {
        let (calls, machine) = (&self.calls_since_sleep, &self.run.machine);
        calls.set(calls.get().saturating_add(1));
        if calls.get() > FREE_CALLS && self.pace.credit.get() == 0 {
            let spread = machine.draw("call", self.run.turns()) % (CALL_TIME.end - CALL_TIME.start);
            machine.spend_until(machine.now() + Duration::from_nanos(CALL_TIME.start + spread));
        }
        if machine.now() > machine.fabric_time() + QUANTUM {
            self.yield_for(Duration::ZERO);
        }
    }
}
