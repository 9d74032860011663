//! Starts programs in a simulation, and runs it with them.

use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use verbsim_sim::guest::Machine;
use verbsim_sim::{Sim, SimError};

use crate::os::{self, Blockage};
use crate::run::{REAL_WAIT, Run};
use crate::{Command, ExecError, Options, Output, Program, Summary};

/// How long the fabric waits, at most, between two looks at programs that run freely.
const TICK: Duration = Duration::from_millis(2);
/// A thread that makes no call for this long after the others went on without it has hung.
const RUNAWAY_LIMIT: Duration = Duration::from_secs(20);

/// Joins real programs to one simulation.
#[derive(Clone)]
pub struct Coordinator(Rc<Run>);

impl Coordinator {
    /// Prepares to start programs in `sim`, whose hosts must all exist.
    pub fn new(sim: &Sim, options: Options) -> Result<Self, ExecError> {
        Run::new(Machine::of(sim), options).map(Self)
    }

    /// Starts a program. Call it from a host program, which a crash of the host then unwinds.
    ///
    /// It begins to run once those before it have first come to rest, so a server listens before
    /// its client connects. `on_exit` is called when it has a [status](Program::status), and must
    /// not block.
    pub fn start(
        &self,
        host: &str,
        command: &Command,
        output: Output,
        on_exit: impl FnOnce() + 'static,
    ) -> Result<Program, ExecError> {
        Program::start(&self.0, host, command, output, Box::new(on_exit))
    }

    /// Takes the place of [`Sim::run_until`].
    pub fn run_until(&self, sim: &mut Sim, mut done: impl FnMut() -> bool) -> Result<(), SimError> {
        let run = &self.0;
        let mut done = || {
            if run.needs_thorough.get() {
                run.settle(true);
            }
            done() || run.summary.borrow().failure.is_some()
        };
        while !done() && !run.machine.is_finished() {
            if self.follows_wall() {
                self.keep_pace(&mut done)?;
                continue;
            }
            match sim.run_until(|| done() || self.follows_wall()) {
                Err(SimError::Deadlock(_)) if self.await_outside(&mut done) => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn follows_wall(&self) -> bool {
        let run = &self.0;
        !run.is_virtual()
            || run.had_runaway.get() && run.watcher.borrow().runaway().is_some()
            || run.awaits_real_timers.get() && run.watcher.borrow().timed_sleeper().is_some()
    }

    /// Runs the simulation no faster than the wall clock, for as long as it must.
    fn keep_pace(&self, done: &mut dyn FnMut() -> bool) -> Result<(), SimError> {
        let (run, machine) = (&self.0, &self.0.machine);
        let (began, origin) = (Instant::now(), machine.fabric_time());
        let mut last_look = began;
        let sleeper = run.watcher.borrow().timed_sleeper();
        if let Some(pid) = sleeper {
            run.cannot_replay(pid, REAL_WAIT);
        }
        while self.follows_wall() && !done() && !machine.is_finished() {
            machine.run_to(origin + began.elapsed(), done).map_err(without_driver)?;
            if began.elapsed() >= RUNAWAY_LIMIT {
                run.awaits_real_timers.set(false);
            }
            let due = machine.next_due().map_or(TICK, |due| due - (origin + began.elapsed()));
            self.nap(due.min(TICK));
            let looks = last_look.elapsed() >= TICK;
            if looks {
                last_look = Instant::now();
            }
            run.settle(looks);
            let runaway = run.watcher.borrow().runaway();
            if let Some(pid) = runaway.filter(|_| began.elapsed() >= RUNAWAY_LIMIT) {
                let mut hang = machine.explain_hang();
                let advice = "if it is at work, run with the real clock";
                let name = run.describe(pid);
                hang.waits.insert(0, format!("{name} runs on and on without a call; {advice}"));
                return Err(SimError::Deadlock(hang));
            }
        }
        Ok(())
    }

    fn nap(&self, most: Duration) {
        let run = &self.0;
        run.synchronise_memory();
        if !most.is_zero() {
            let trees = run.trees.borrow();
            let programs = trees.iter().flat_map(|tree| tree.descriptors());
            os::await_readable(programs.chain([run.library.door().as_raw_fd()]), most);
        }
    }

    /// When nothing inside the run can end any wait, gives the world outside its chance. Says
    /// whether that took it.
    fn await_outside(&self, done: &mut dyn FnMut() -> bool) -> bool {
        let (run, began) = (&self.0, Instant::now());
        loop {
            run.settle(true);
            if run.machine.next_due().is_some() {
                let reason = "a program was woken from outside the run";
                run.summary.borrow_mut().not_replayable_because.get_or_insert(reason.into());
                return true;
            }
            if done() {
                return true;
            }
            if began.elapsed() >= self.grace() {
                return false;
            }
            self.nap(TICK * 5);
        }
    }

    fn grace(&self) -> Duration {
        let (watcher, threads) = (self.0.watcher.borrow(), self.0.threads.borrow());
        let on_fabric = |tid| threads.iter().any(|it| it.tid == tid && it.awaits_fabric.get());
        let sleepers = watcher.sleepers().filter(|(tid, _)| !on_fabric(*tid));
        match sleepers.map(|(_, on)| on).max() {
            Some(Blockage::Input) => RUNAWAY_LIMIT,
            Some(Blockage::Timed | Blockage::Other | Blockage::Read) => Duration::from_secs(1),
            _ => Duration::ZERO,
        }
    }

    /// What there is to report so far.
    pub fn summary(&self) -> Summary {
        self.0.synchronise_memory();
        self.0.summary.borrow().clone()
    }
}

/// The thread that keeps pace is no program's, and has no place in the report of a hang.
fn without_driver(mut error: SimError) -> SimError {
    if let SimError::Timeout(hang) = &mut error {
        hang.waits.retain(|wait| !wait.starts_with("the test's own thread"));
    }
    error
}
