//! The simulation, as its owner sees it.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use verbsim_verbs::{Context, LinkLayer};

use super::{Injector, Shared, SimBuilder, whereabouts};
use crate::id::HostId;
use crate::world::{Plan, World};
use crate::{Cause, Finding, SimError, Stats};

/// A fabric, its hosts, and the programs that run on them.
///
/// Programs are plain functions that block or poll as they would on hardware. They run as
/// coroutines on the OS thread that built the simulation, which has three consequences: they share
/// thread-locals; they must not block on `std` primitives, or hold a lock that another needs across
/// a verbs call; and a call from any other OS thread fails.
///
/// Dropping the simulation unwinds the programs that still run. Handles that outlive it are void.
///
/// ```
/// # use verbsim_sim::*;
/// let mut sim = Sim::builder().build()?;
/// sim.host("a", |ctx| ctx.sleep(std::time::Duration::from_secs(60)));
/// sim.run()?;
/// assert!(sim.stats().now.as_nanos() >= 60_000_000_000);
/// # Ok::<(), SimError>(())
/// ```
pub struct Sim {
    pub(crate) shared: Arc<Shared>,
    /// Whether dropping it ends the simulation.
    is_owner: bool,
    stays_on_its_thread: PhantomData<Rc<()>>,
}

/// What a program returns: `()`, or a `Result` whose error fails the run.
pub trait Exit {
    /// The error's text, if it is one.
    fn into_result(self) -> Result<(), String>;
}

impl Exit for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl<E: std::fmt::Display> Exit for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| error.to_string())
    }
}

impl Sim {
    /// Starts describing a simulation.
    pub fn builder() -> SimBuilder {
        SimBuilder::default()
    }

    pub(super) fn new(plan: Plan) -> Result<Self, SimError> {
        let shared = Shared::new(World::new(plan)?);
        whereabouts::register(&shared);
        Ok(Self { shared, is_owner: true, stays_on_its_thread: PhantomData })
    }

    /// A handle by which its counters and findings can be read, even after it is dropped.
    pub(super) fn view(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), is_owner: false, stays_on_its_thread: PhantomData }
    }

    /// The failure or panic of a program that ended the run, if one did.
    pub(crate) fn program_failure(&self) -> Option<SimError> {
        let failure = self.shared.runtime().failure.borrow().clone();
        failure.filter(|it| matches!(it, SimError::Failed(_) | SimError::Panicked(_)))
    }

    /// A program's panic, or else a failure that no [`run`](Self::run) has given to its caller.
    pub(crate) fn overlooked_failure(&self) -> Option<SimError> {
        let is_told = self.shared.runtime().has_told_failure.get();
        self.program_failure().filter(|it| !is_told || matches!(it, SimError::Panicked(_)))
    }

    fn find_or_add(&self, name: &str) -> Result<HostId, SimError> {
        let mut world = self.shared.runtime().world();
        world.env.topology.host_named(name).map_or_else(|| world.add_host(name.into()), Ok)
    }

    /// As `find_or_add`, but leaves a bad name for `run` to report.
    fn host_for_program(&self, name: &str) -> Option<HostId> {
        self.find_or_add(name).map_err(|error| self.shared.runtime().fail(error)).ok()
    }

    /// Starts a program on a host, which is added if it is new. A host may run many.
    ///
    /// Its return is a process's exit: its threads stop, what it left is destroyed, and its peers
    /// hear of it. A crash of the host ends it for good.
    pub fn host<R: Exit>(
        &mut self,
        name: &str,
        program: impl FnOnce(Context) -> R + 'static,
    ) -> &mut Self {
        if let Some(host) = self.host_for_program(name) {
            self.shared.start(host, Box::new(|context| program(context).into_result()));
        }
        self
    }

    /// As [`host`](Self::host), for a program that starts anew whenever its host
    /// [restarts](crate::Fault::restart_after).
    pub fn restartable_host<R: Exit>(
        &mut self,
        name: &str,
        program: impl Fn(Context) -> R + 'static,
    ) -> &mut Self {
        if let Some(host) = self.host_for_program(name) {
            self.shared
                .start_restartable(host, Rc::new(move |context| program(context).into_result()));
        }
        self
    }

    /// Opens a host's first device for the caller's own use, so that one function can drive both
    /// ends. The simulation runs while that function blocks or polls.
    pub fn context(&self, host: &str) -> Result<Context, SimError> {
        Ok(self.shared.new_process(self.find_or_add(host)?).1)
    }

    /// Runs until every program has ended. A failure, a panic, a deadlock or the timeout ends it
    /// sooner. A finding does not, but it [fails](Self::verdict) the run afterwards.
    pub fn run(&mut self) -> Result<(), SimError> {
        self.run_until(|| false).and_then(|()| self.verdict())
    }

    /// As [`run`](Self::run), but also stops once `done` holds. That is asked whenever a thread gives
    /// way or a fault strikes a host. The run can then be taken up again. It leaves findings to
    /// [`verdict`](Self::verdict).
    pub fn run_until(&mut self, mut done: impl FnMut() -> bool) -> Result<(), SimError> {
        let runtime = self.shared.runtime();
        runtime.place_faults()?;
        let result = self.shared.schedule(&mut || runtime.is_finished() || done());
        result.inspect_err(|_| runtime.has_told_failure.set(true))
    }

    /// Fails if the checker has found an error so far, or a warning in a strict run.
    pub fn verdict(&self) -> Result<(), SimError> {
        self.shared.runtime().world().verdict()
    }

    /// The findings so far that are not allowed, errors first.
    pub fn findings(&self) -> Vec<Finding> {
        self.shared.runtime().world().diagnosis().findings
    }

    /// Why requests have failed and packets were dropped so far, oldest first.
    pub fn causes(&self) -> Vec<Cause> {
        self.shared.runtime().world().diagnosis().causes
    }

    /// The calls that have failed so far, and why, with the latest last.
    pub fn refused_calls(&self) -> Vec<crate::RefusedCall> {
        self.shared.runtime().world().refused_calls()
    }

    /// A handle that changes this simulation's faults.
    pub fn injector(&self) -> Injector {
        Injector::new(&self.shared)
    }

    /// The seed that every random choice follows from.
    pub fn seed(&self) -> u64 {
        self.shared.runtime().world().env.seed()
    }

    /// InfiniBand or RoCEv2.
    pub fn link_layer(&self) -> LinkLayer {
        self.shared.runtime().world().env.topology.link_layer()
    }

    /// The counters so far.
    pub fn stats(&self) -> Stats {
        self.shared.runtime().world().stats()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if self.is_owner {
            self.shared.shut_down();
            whereabouts::forget(&self.shared);
        }
    }
}

verbsim_abi::prints!(Debug for Sim: |it, f| {
    let env = &it.shared.runtime().world().env;
    let hosts = env.topology.host_ids().len();
    write!(f, "Sim({hosts} hosts, seed {}, at {})", env.seed(), env.now())
});
