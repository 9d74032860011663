//! Starts programs in a simulation, and runs it with them.

use std::cell::RefCell;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use verbsim_sim::guest::Machine;
use verbsim_sim::{Sim, SimError};

use crate::run::Run;
use crate::tree::ProcessTree;
use crate::{Command, ExecError, Options, Output, Program, Summary, image, os, real_clock};

/// The first whose seccomp notifications a signal cannot cut short.
const OLDEST_KERNEL: (u32, u32) = (5, 19);

pub(crate) fn check_kernel() -> Result<(), ExecError> {
    let ((major, minor), (oldest_major, oldest_minor)) = (os::kernel_version(), OLDEST_KERNEL);
    if (major, minor) < OLDEST_KERNEL {
        return Err(ExecError::Environment(format!(
            "unmodified programs need Linux {oldest_major}.{oldest_minor} or later, and this is {major}.{minor}"
        )));
    }
    Ok(())
}

/// Joins real programs to one simulation.
#[derive(Clone)]
pub struct Coordinator {
    run: Rc<Run>,
    /// One for each command that has been started.
    trees: Rc<RefCell<Vec<Weak<ProcessTree>>>>,
}

impl Coordinator {
    /// Prepares to start programs in `sim`, whose hosts must all exist.
    pub fn new(sim: &Sim, options: Options) -> Result<Self, ExecError> {
        if os::is_inside_a_run() {
            let advice = "use `verbsim on` to start a program on another host";
            return Err(ExecError::Usage(format!("this is already inside a run; {advice}")));
        }
        check_kernel()?;
        os::allow_many_files();
        image::read_ahead();
        os::sharpen_timers();
        let run = Rc::new(Run::new(Machine::of(sim), options)?);
        run.offer_stacks();
        Ok(Self { run, trees: Rc::default() })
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
        let place = (self.trees.borrow().len() as u64, host);
        let started = Program::start(&self.run, place, command, output, Box::new(on_exit));
        let tree = started.as_ref().map_or(Weak::new(), |it| Rc::downgrade(&it.tree));
        self.trees.borrow_mut().push(tree);
        started
    }

    /// Takes the place of [`Sim::run_until`].
    pub fn run_until(&self, sim: &mut Sim, mut done: impl FnMut() -> bool) -> Result<(), SimError> {
        let run = &self.run;
        let mut done = || done() || run.report.failure().is_some();
        if !run.is_virtual() {
            let trees = || self.trees.borrow().iter().filter_map(Weak::upgrade).collect();
            return real_clock::keep_pace(run, trees, &mut done);
        }
        let (mut hung_since, _traps) = (None, os::traps::Scope::new());
        loop {
            match sim.run_until(&mut done) {
                Err(SimError::Deadlock(_)) if self.await_outside(&mut hung_since) => {}
                Err(mut error) => {
                    if let SimError::Deadlock(hang) | SimError::Timeout(hang) = &mut error {
                        run.locate_waits(hang);
                    }
                    return Err(error);
                }
                Ok(()) => return Ok(()),
            }
        }
    }

    /// When nothing inside the run can end any wait, gives the world outside its chance. Says
    /// whether to go on. `hung_since` has when that began, and the count of switches then.
    fn await_outside(&self, hung_since: &mut Option<(Instant, u64)>) -> bool {
        const TICK: Duration = Duration::from_millis(20);
        let run = &self.run;
        let turns = run.scheduler.turns();
        hung_since.take_if(|(_, then)| *then != turns);
        let (began, _) = hung_since.get_or_insert((Instant::now(), turns));
        let signalled =
            run.processes.all().iter().fold(false, |any, it| run.route_signals(it, None) | any);
        if signalled || run.readiness.wake_ready(&run.report) {
            run.report.cannot_replay("a program", crate::readiness::WOKEN_FROM_OUTSIDE);
            return true;
        }
        if began.elapsed() >= run.outside.grace_period() {
            return false;
        }
        os::await_readable([run.readiness.as_fd()], TICK);
        run.scheduler.retry_while_stalled();
        true
    }

    /// What there is to report so far. A debugger is told that the run is over, and waited for.
    pub fn summary(&self) -> Summary {
        self.run.synchronise_memory();
        self.run.debugger.as_ref().inspect(|debugger| debugger.finish(&self.run.report));
        Summary { named_calls: self.run.machine.named_calls(), ..self.run.report.summary() }
    }
}
