//! Starts programs in a simulation, and runs it with them.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use verbsim_sim::guest::Machine;
use verbsim_sim::{Sim, SimError};

use crate::run::Run;
use crate::{Command, ExecError, Options, Output, Program, Summary, os, real_clock};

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
        let mut done = || done() || run.summary.borrow().failure.is_some();
        if !run.is_virtual() {
            return real_clock::keep_pace(run, &mut done);
        }
        let mut hung_since = None;
        loop {
            match sim.run_until(&mut done) {
                Err(SimError::Deadlock(_)) if self.await_outside(&mut hung_since) => {}
                result => return result,
            }
        }
    }

    /// When nothing inside the run can end any wait, gives the world outside its chance. Says
    /// whether to go on. `hung_since` has when that began, and the count of switches then.
    fn await_outside(&self, hung_since: &mut Option<(Instant, u64)>) -> bool {
        const TICK: Duration = Duration::from_millis(20);
        let run = &self.0;
        hung_since.take_if(|(_, turns)| *turns != run.turns());
        let (began, _) = hung_since.get_or_insert((Instant::now(), run.turns()));
        let signalled =
            run.processes().iter().fold(false, |any, it| it.route_signals(run, None) | any);
        if signalled || run.readiness.wake_ready(run) {
            run.cannot_replay(|| "a program was woken from outside the run".into());
            return true;
        }
        if began.elapsed() >= run.readiness.patience() {
            return false;
        }
        os::await_readable([run.readiness.as_fd()], TICK);
        if run.readiness.wake_unwatched() {
            run.readiness.is_hoping.set(true);
        }
        true
    }

    /// What there is to report so far.
    pub fn summary(&self) -> Summary {
        self.0.synchronise_memory();
        self.0.summary.borrow().clone()
    }
}
