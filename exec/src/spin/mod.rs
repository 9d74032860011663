//! Watches a running thread for a loop that waits without making a call.
//!
//! When to look is a matter of the wall clock, so a look leaves no trace unless its finding would be
//! the same at any time. Where that cannot be, the run is not replayable.

mod lap;
mod trace;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::guest::Pause;
use verbsim_verbs::Instant;

use self::trace::Tracer;
use crate::os::ptrace::Stop;
use crate::os::traps::{self, Stopwatch};
use crate::os::{Watchpoint, procfs};
use crate::request::end_turn;
use crate::scheduler::Spinner;
use crate::thread::Thread;
use crate::tracee::{Abort, Result};

/// By the wall clock: when to look first, and when if the thread's last turn ended in a spin.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const FIRST_LOOK_AT_SPINNER: Duration = Duration::from_micros(30);
const LONGEST_GAP: Duration = Duration::from_millis(300);
/// How often a long turn is checked for an interruption of the run.
const TICK: Duration = Duration::from_millis(100);
/// A look may take one step for each of these that the turn has lasted, which is a tenth of its time.
const TIME_PER_STEP: Duration = Duration::from_micros(100);
const STEPS: [usize; 2] = [24, 1 << 18];
/// Only a look that comes twice as late as the last such one takes more than this.
const FEW_STEPS: usize = 2048;

/// A loop that gives up within this many laps is left to do so, since a look might come too late.
const SHORT_LOOP: u64 = 1 << 22;
/// What a lap takes on a real core.
const LAP_TIME: Duration = Duration::from_nanos(1);
/// After this much processor time, any loop with a `pause` instruction is taken for a spin.
const LONG_PAUSING: Duration = Duration::from_millis(250);
/// A computation takes no simulated time, up to the second of these. From the first on, a slower
/// machine could get there.
const LONG_COMPUTATION: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(20)];
/// The same, beside a thread of its own process that it has just woken, or whose timeout is within a
/// slice. That is how a runtime such as Python's or Go's shares a core among its threads.
const LONG_BESIDE_TICKER: [Duration; 2] = [Duration::from_millis(400), Duration::from_secs(1)];
/// After this long in a wait that the scheduler does not know, the others go on.
const LONG_KERNEL_WAIT: Duration = Duration::from_secs(5);
/// From then on, the thread runs for this long at a time, and as much simulated time passes.
const SLICE: Duration = Duration::from_millis(10);

/// What is known of a thread's spinning.
pub(crate) struct SpinDetector<'a> {
    thread: &'a Thread,
    /// The steps that it took to find its last spin, and how many turns ago that was.
    last_spin: Option<(usize, u32)>,
    /// It has waited for all the laps of the loop that it is in.
    is_served: bool,
    is_sliced: bool,
}

impl<'a> SpinDetector<'a> {
    pub fn new(thread: &'a Thread) -> Self {
        Self { thread, last_spin: None, is_served: false, is_sliced: false }
    }

    fn is_recent(&self) -> Option<usize> {
        const RECENT_TURNS: u32 = 16;
        self.last_spin.filter(|(_, turns)| *turns < RECENT_TURNS).map(|(steps, _)| steps)
    }

    /// Says whether it has preempted the thread, for others that spin on a lock of its.
    #[inline]
    pub fn feed_starving(&self, result: &mut Option<i64>) -> Result<bool> {
        Ok(self.thread.take_pause() && step_lock_holder(self.thread, result)?)
    }

    /// Lets the thread go, with this result of its call. Returns when it has made another, or else has
    /// been preempted and is to go on.
    pub fn run(&mut self, mut result: Option<i64>) -> Result<()> {
        let thread = self.thread;
        if self.feed_starving(&mut result)? {
            return Ok(());
        }
        traps::count_turn();
        thread.tracee.release(result)?;
        self.last_spin = self.last_spin.map(|(steps, turns)| (steps, turns.saturating_add(1)));
        let first = if self.is_recent().is_some() { FIRST_LOOK_AT_SPINNER } else { FIRST_LOOK };
        if self.await_call(first)? || self.watch_long_turn(first)? {
            self.is_served = false;
        }
        Ok(())
    }

    /// Waits about this long for a call that ends the turn. An allocator's calls are part of computing.
    #[inline]
    fn await_call(&self, most: Duration) -> Result<bool> {
        let (Thread { tracee, process, .. }, mut began, mut left) = (self.thread, None, most);
        while tracee.await_call(left)? {
            if !process.is_harmless(&tracee.call()) {
                return Ok(true);
            }
            tracee.take_new_call();
            process.memory.hide_moves(tracee)?;
            tracee.resume()?;
            left = most.saturating_sub(began.get_or_insert_with(Stopwatch::start).elapsed());
            if left.is_zero() {
                break;
            }
        }
        Ok(false)
    }

    /// Says whether the turn ended in a call.
    #[cold]
    fn watch_long_turn(&mut self, first: Duration) -> Result<bool> {
        let thread = self.thread;
        let (run, began) = (&thread.run, Stopwatch::start());
        let (mut next_look, mut next_long_look, mut used_before) =
            (Duration::ZERO, Duration::ZERO, None);
        loop {
            if run.is_interrupted() {
                run.kill(&thread.process);
                return Err(Abort::Gone);
            }
            let lasted = began.elapsed();
            if lasted >= next_look {
                thread.process.group.tree.pass_on_new_output(true);
                let used = (lasted > FIRST_LOOK).then(|| procfs::processor_time(thread.tid()));
                let used =
                    used.map_or(Duration::ZERO, |used| used - *used_before.get_or_insert(used));
                let mut steps = (lasted.as_nanos() / TIME_PER_STEP.as_nanos()) as usize;
                if lasted >= next_long_look {
                    next_long_look = lasted * 2;
                } else {
                    steps = steps.min(FEW_STEPS);
                }
                if self.sample(lasted, used, steps)? {
                    return Ok(false);
                }
                let lasted = began.elapsed();
                next_look = lasted + (lasted * 2).clamp(first * 2, LONGEST_GAP.max(lasted / 8));
            }
            if self.await_call(next_look.saturating_sub(began.elapsed()).min(TICK))? {
                return Ok(true);
            }
        }
    }

    /// Looks at a turn that has `lasted`, and `used` so much processor time. Says whether it ended it.
    fn sample(&mut self, lasted: Duration, used: Duration, steps: usize) -> Result<bool> {
        let thread = self.thread;
        let (run, tracee, is_sliced) = (&thread.run, &thread.tracee, self.is_sliced);
        let is_overdue = |used, limit| used >= if is_sliced { SLICE } else { limit };
        match procfs::state(thread.tid()) {
            'R' | 'T' => {}
            'S' if is_overdue(lasted - used.min(lasted), LONG_KERNEL_WAIT) => {
                return self.preempt("waited in the kernel for something outside the run");
            }
            _ => return Ok(false),
        }
        match tracee.hold()? {
            // A terminal has stopped it.
            Stop::Group => {
                run.complete_stop(&thread.process, &thread.task)?;
                return end_turn(thread).map(|_| true);
            }
            Stop::Interrupted if tracee.registers()?.orig_rax == u64::MAX => {
                let steps = steps.max(self.is_recent().unwrap_or(0)).clamp(STEPS[0], STEPS[1]);
                if self.find_spin(steps, used)? {
                    return Ok(true);
                }
            }
            // It is in a system call, or about to take a signal.
            _ => {}
        }
        // With nothing else to come, the others lose nothing by waiting.
        if run.machine.next_due().is_some() {
            const COMPUTES: &str = "computed for so long without a call that time had to go on";
            let has_ticker = used >= LONG_BESIDE_TICKER[0]
                && (run.scheduler.has_preempted() || has_ticker(thread));
            let [doubtful, long] = if has_ticker { LONG_BESIDE_TICKER } else { LONG_COMPUTATION };
            if is_overdue(used, long) {
                return self.preempt(COMPUTES);
            } else if used >= doubtful {
                thread.cannot_replay(COMPUTES);
            }
        }
        tracee.resume().map(|()| false)
    }

    fn preempt(&mut self, because: &str) -> Result<bool> {
        let thread = self.thread;
        thread.tracee.hold()?;
        thread.cannot_replay(because);
        self.is_sliced = true;
        thread.run.scheduler.note_preemption();
        let _ = end_turn(thread)?;
        thread.unpark_pollers();
        thread.yield_for(SLICE);
        Ok(true)
    }

    /// Steps a held thread. If it spins, parks it, and says so.
    fn find_spin(&mut self, most_steps: usize, used: Duration) -> Result<bool> {
        let thread = self.thread;
        let trace = |most_steps| -> Result<_> {
            let mut tracer = Tracer::begin(thread)?;
            Ok((tracer.find_cycle(most_steps)?, tracer.end()?))
        };
        let (mut cycle, mut steps) = trace(most_steps)?;
        // A look that began before the loop did may have been too short to see it come round.
        if cycle.is_none() && lap::counted_spin(&steps).is_some_and(|laps| laps.is_none()) {
            (cycle, steps) = trace(4 * most_steps)?;
        }
        let (watch, longest) = match cycle {
            Some(watch) => (watch, Duration::MAX),
            None => {
                let laps = match lap::counted_spin(&steps) {
                    _ if self.is_served || trace::has_library_calls(thread, &steps) => {
                        return Ok(false);
                    }
                    Some(laps) if laps.is_none_or(|laps| laps > SHORT_LOOP) => laps,
                    _ if used >= LONG_PAUSING && lap::pauses(&steps) => None,
                    _ => return Ok(false),
                };
                thread.cannot_replay("spun on memory in a loop that counts its laps");
                let longest = laps.and_then(|laps| LAP_TIME.checked_mul(laps.try_into().ok()?));
                // One that was not followed round may wait for more than was seen.
                let unsure =
                    if lap::counted_spin(&steps).is_some() { Duration::MAX } else { SLICE };
                (trace::watch_constants(thread, &steps), longest.unwrap_or(unsure))
            }
        };
        self.last_spin = Some((steps.len(), 0));
        let _ = end_turn(thread)?;
        let has_changed = park(thread, watch, thread.run.machine.now() + longest);
        self.is_served = !has_changed && longest != SLICE;
        Ok(true)
    }
}

fn has_ticker(thread: &Thread) -> bool {
    let (call, soon) = (thread.tracee.call(), thread.run.machine.now() + SLICE);
    let has_just_woken = call.number == libc::SYS_futex
        && call.args[1] as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE;
    let mut others = thread.process.tasks().filter(|other| !Rc::ptr_eq(other, &thread.task));
    others.any(|other| other.waker.deadline().map_or(has_just_woken, |due| due <= soon))
}

/// Waits until the memory changes, a signal comes or the deadline does. Says whether it was not that.
fn park(thread: &Thread, memory: Watchpoint, deadline: Instant) -> bool {
    const LEAST_BACK_OFF: Duration = Duration::from_micros(5);
    let (run, waker, began) =
        (&thread.run, Rc::clone(&thread.task.waker), thread.run.machine.now());
    let (key, space) = (waker.ordinal, thread.process.space.ordinal);
    let spinner = Rc::new(Spinner { waker, space, memory, pauses_of_others: Cell::new(0) });
    thread.unpark_pollers();
    run.notice_changes();
    let _joined = run.scheduler.spinners.insert(key, Rc::clone(&spinner));
    let _waiting = run.processes.note_wait(&thread.process);
    loop {
        // An adapter may write the memory for another process, of which this one is not told.
        let now = run.machine.now();
        let next_look = now + LEAST_BACK_OFF.max((now - began) / 32);
        thread.process.guest.pause(Pause::PollsMemory, next_look.min(deadline));
        thread.after_pause();
        let has_changed = thread.is_signalled() || spinner.memory.has_changed();
        if has_changed || run.machine.now() >= deadline {
            break has_changed;
        }
    }
}

/// A thread that holds a lock of its own making through each of its pauses would starve those that
/// spin on it. So now and then it is stepped after one, and preempted once their memory changes.
/// Says whether it was. Otherwise it is to go on, with whatever is left of `result`.
fn step_lock_holder(thread: &Thread, result: &mut Option<i64>) -> Result<bool> {
    const MOST_STEPS: usize = 3000;
    let mut starving = Vec::new();
    thread.run.scheduler.spinners.for_each(|other| {
        let pauses = &other.pauses_of_others;
        pauses.set(pauses.get() + 1);
        let is_due =
            pauses.get() > 1 && pauses.get().is_power_of_two() && pauses.get().ilog2() % 2 == 0;
        if is_due && other.memory.may_be_lock(other.space == thread.process.space.ordinal) {
            starving.push(Rc::clone(other));
        }
    });
    if starving.is_empty() {
        return Ok(false);
    }
    let is_free = || starving.iter().any(|other| other.memory.has_changed());
    thread.tracee.hold()?;
    result.take().map_or(Ok(()), |result| thread.tracee.set_result(result))?;
    // With a result that has its call made again, it is not yet at its own next instruction.
    if crate::tracee::was_interrupted(thread.tracee.registers()?.rax as i64) {
        return Ok(false);
    }
    let mut tracer = Tracer::begin(thread)?;
    let is_preempted = tracer.run_until(MOST_STEPS, is_free)?;
    tracer.end()?;
    if is_preempted {
        let _ = end_turn(thread)?;
        thread.hand_over();
    }
    Ok(is_preempted)
}
