//! Runs Rust programs on the simulated hosts: gives each thread a stack, and switches among them.
//!
//! - A call from another OS thread fails with `EXDEV`, and touching a `MemoryRegion` there panics.
//!   A drop there is carried out later, at a moment that does not replay. Simulations on different
//!   threads are independent.
//! - A crash voids the host's handles, then unwinds its programs, so their destructors send
//!   nothing. Under `panic = "abort"` their stacks leak instead.
//! - While a program unwinds, time stands still: destruction works, and waiting fails.
//!
//! A thread that keeps finding nothing is parked until its next completion, event or incoming
//! WRITE, or for 1/256 of the time that it has been idle. An idle hour thus costs a few thousand
//! polls.

mod builder;
mod call;
mod confined;
mod device;
mod fiber;
mod inject;
mod sim;
mod spans;
mod watchdog;
mod whereabouts;

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use builder::SimBuilder;
use confined::Confined;
pub(crate) use device::SimDevice;
use fiber::{Fiber, Outcome};
pub use inject::Injector;
pub use sim::{Exit, Sim};
use verbsim_verbs::Context;
use verbsim_verbs::raw::ThreadHandle;
use watchdog::Watch;
pub use whereabouts::{current_host, current_time};

use crate::arena::Handle;
use crate::host::{DRIVER, Ending};
use crate::id::{Caller, HostId};
use crate::nic::{AddressSpace, Nic};
use crate::world::{Step, World, backtrace};
use crate::{Hang, SimError};

/// How a thread's function ended: well, or with this error.
type Status = Result<(), String>;
pub(crate) type Program = Box<dyn FnOnce(Context) -> Status>;
pub(crate) type Restartable = Rc<dyn Fn(Context) -> Status>;
type Job = Box<dyn FnOnce() + Send>;

/// What a simulation and all its contexts share.
pub(crate) struct Shared {
    runtime: Confined<Runtime>,
    /// Drops that happened on other OS threads; `None` once the simulation is gone.
    deferred: Mutex<Option<Vec<Job>>>,
    has_deferred: AtomicBool,
}

pub(crate) struct Runtime {
    world: RefCell<World>,
    /// By the slots of their threads. The one that is running is taken out.
    fibers: RefCell<Vec<Option<Fiber<Status>>>>,
    exit: fiber::Exit,
    /// Whether the driver is inside the scheduler, where it cannot block again.
    scheduling: Cell<bool>,
    threads: Cell<usize>,
    /// How often in a row a call that need not wait could not let the simulation run.
    stalls: Cell<u32>,
    restartable: RefCell<Vec<(HostId, Restartable)>>,
    on_alarm: RefCell<Option<Rc<dyn Fn()>>>,
    /// The first failure, which ends the run.
    failure: RefCell<Option<SimError>>,
    /// Whether the simulation's owner has been given it.
    has_told_failure: Cell<bool>,
    scopes: RefCell<BTreeMap<ThreadHandle, spans::Scope>>,
    /// Set when the first program starts, or before that if none is wanted.
    watch: OnceCell<Option<Arc<Watch>>>,
}

impl Shared {
    pub fn new(world: World) -> Arc<Self> {
        let runtime = Confined::new(Runtime {
            world: RefCell::new(world),
            fibers: RefCell::default(),
            exit: fiber::Exit::default(),
            scheduling: Cell::new(false),
            threads: Cell::new(0),
            stalls: Cell::new(0),
            restartable: RefCell::default(),
            on_alarm: RefCell::default(),
            failure: RefCell::default(),
            has_told_failure: Cell::default(),
            scopes: RefCell::default(),
            watch: OnceCell::new(),
        });
        Arc::new(Self {
            runtime,
            deferred: Mutex::new(Some(Vec::new())),
            has_deferred: false.into(),
        })
    }

    /// For callers that cannot have left the simulation's thread.
    #[inline]
    pub fn runtime(&self) -> &Runtime {
        self.runtime.get().expect("a simulation and its programs stay on one OS thread")
    }

    /// Starts a process, and opens its host's first device.
    pub fn new_process(self: &Arc<Self>, host: HostId) -> (Caller, Context) {
        let device = self.open(host, None, AddressSpace::Own);
        (device.caller, Context::new(Box::new(device)))
    }

    /// The same, for a Rust program or an unmodified one of this name.
    pub fn open(
        self: &Arc<Self>,
        host: HostId,
        program: Option<String>,
        memory: AddressSpace,
    ) -> SimDevice {
        let mut world = self.runtime().world();
        let caller = world.add_process(host, program, memory);
        SimDevice::new(self, caller, Nic::device_info(&world.env.topology, caller.device, None))
    }

    pub fn start(self: &Arc<Self>, host: HostId, program: Program) {
        let (runtime, shared) = (self.runtime(), Arc::clone(self));
        if runtime.world().env.topology[host].crashed {
            return;
        }
        if let Some(watch) = runtime.watch.get_or_init(|| Watch::begin(runtime.world().env.seed()))
        {
            watch.name(host, &runtime.world().env.topology[host].name);
        }
        let (caller, context) = self.new_process(host);
        let main = move || {
            program(context)?;
            shared.exit_process(caller.process);
            Ok(())
        };
        if let Err(error) = runtime.spawn(caller, Box::new(main)) {
            runtime.fail(SimError::Config(error.to_string()));
        }
    }

    pub fn start_restartable(self: &Arc<Self>, host: HostId, program: Restartable) {
        self.runtime().restartable.borrow_mut().push((host, Rc::clone(&program)));
        self.start(host, Box::new(move |context| program(context)));
    }

    fn restart_programs(self: &Arc<Self>, host: HostId) {
        let programs = self.runtime().restartable.borrow().clone();
        for (_, program) in programs.into_iter().filter(|(on, _)| *on == host) {
            self.start(host, Box::new(move |context| program(context)));
        }
    }

    /// Runs threads and the fabric until the driver's own turn comes, or `done` holds.
    pub fn schedule(self: &Arc<Self>, done: &mut dyn FnMut() -> bool) -> Result<(), SimError> {
        let runtime = self.runtime();
        let _scheduling = Scheduling::begin(runtime);
        loop {
            if self.has_deferred.load(Ordering::Relaxed)
                && self.has_deferred.swap(false, Ordering::Acquire)
            {
                let jobs = self.deferred().as_mut().map(std::mem::take);
                jobs.into_iter().flatten().for_each(|job| job());
            }
            if runtime.has_failed() {
                return runtime.check_failure();
            }
            // A crash is over only when all of its host's stacks have unwound.
            let settled = !runtime.world().hosts.has_doomed();
            if settled && done() {
                return Ok(());
            }
            let step = runtime.world().advance();
            match step {
                Step::Resume(DRIVER) => {
                    runtime.stalls.set(0);
                    return if runtime.has_failed() { runtime.check_failure() } else { Ok(()) };
                }
                Step::Resume(thread) => runtime.resume(thread),
                Step::Kill(thread) => runtime.kill(thread),
                Step::Restart(host) => self.restart_programs(host),
                Step::GuestAlarm => runtime.ring_alarm(),
                Step::Struck => {}
                Step::Deadlock => return Err(SimError::Deadlock(runtime.explain_hang())),
                Step::Timeout => return Err(SimError::Timeout(runtime.explain_hang())),
            }
        }
    }

    fn deferred(&self) -> MutexGuard<'_, Option<Vec<Job>>> {
        self.deferred.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Voids every handle, then unwinds what still runs and drops all that could hold a context.
    pub fn shut_down(&self) {
        let runtime = self.runtime();
        let _scheduling = Scheduling::begin(runtime);
        runtime.world().leave_legacy();
        // Void handles free their memory at once, so the fabric must never take another step.
        runtime.fail(SimError::Config("the simulation has been dropped".into()));
        let processes = runtime.world().hosts.process_ids();
        for process in processes {
            runtime.world().end_process(process, Ending::Shutdown);
        }
        let doomed: Vec<_> = std::iter::from_fn(|| runtime.world().hosts.take_doomed()).collect();
        doomed.into_iter().rev().for_each(|thread| runtime.kill(thread));
        let observers = runtime.world().env.trace.take_observers();
        let jobs = self.deferred().take();
        jobs.into_iter().flatten().for_each(|job| job());
        drop((observers, runtime.restartable.take()));
        runtime.watch().inspect(|watch| watch.end());
    }
}

/// Marks the scheduler as entered, until it is left by any way, a panic included.
struct Scheduling<'a>(&'a Runtime);

impl<'a> Scheduling<'a> {
    fn begin(runtime: &'a Runtime) -> Self {
        runtime.scheduling.set(true);
        Self(runtime)
    }
}

impl Drop for Scheduling<'_> {
    fn drop(&mut self) {
        self.0.scheduling.set(false);
        self.0.world().hosts.unblock(DRIVER);
    }
}

impl Runtime {
    /// Never held across a switch of stacks, or while a program's value is dropped.
    #[inline]
    pub fn world(&self) -> RefMut<'_, World> {
        self.world
            .try_borrow_mut()
            .expect("an observer must not call the simulator that it observes")
    }

    /// Whether no program is running, or waiting to be restarted.
    pub fn is_finished(&self) -> bool {
        let awaits_restart = |(host, _): &(HostId, _)| self.world().hosts.host(*host).will_restart;
        self.threads.get() == 0 && !self.restartable.borrow().iter().any(awaits_restart)
    }

    /// Sets what the guests' alarm calls.
    pub fn on_alarm(&self, ring: Rc<dyn Fn()>) {
        self.on_alarm.replace(Some(ring));
    }

    /// Looks up the places that faults name, before a run.
    pub fn place_faults(&self) -> Result<(), SimError> {
        let env = &mut self.world().env;
        env.faults.place(&env.topology)
    }

    #[cold]
    fn explain_hang(&self) -> Hang {
        let mut world = self.world();
        let mut hang = world.explain_hang();
        if !world.stacks.spares_rust {
            let (hosts, mut fibers) = (&world.hosts, self.fibers.borrow_mut());
            hang.take_stacks(|thread| match thread {
                DRIVER => Some(backtrace::capture()),
                _ if hosts.process(hosts.threads().owner(thread).process).program.is_some() => None,
                _ => fibers[thread.slot()].as_mut()?.inspect(),
            });
        }
        hang
    }

    fn ring_alarm(&self) {
        let ring = self.on_alarm.borrow().clone();
        ring.inspect(|ring| ring());
    }

    pub fn fail(&self, error: SimError) {
        self.failure.borrow_mut().get_or_insert(error);
    }

    #[inline]
    fn has_failed(&self) -> bool {
        self.world().env.faults.misplaced().is_some() || self.failure.borrow().is_some()
    }

    #[cold]
    fn check_failure(&self) -> Result<(), SimError> {
        if let Some(error) = self.world().env.faults.misplaced().cloned() {
            self.fail(error);
        }
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn spawn(
        &self,
        caller: Caller,
        body: Box<dyn FnOnce() -> Status>,
    ) -> verbsim_verbs::Result<ThreadHandle> {
        let fiber = Fiber::new(&self.exit, body).map_err(|cause| {
            error!(ENOMEM, "cannot map a stack for another simulated thread: {cause}")
        })?;
        let thread =
            self.world().apply(|world| world.hosts.add_thread(&mut world.env.clock, caller));
        let mut fibers = self.fibers.borrow_mut();
        if fibers.len() <= thread.slot() {
            fibers.resize_with(thread.slot() + 1, || None);
        }
        fibers[thread.slot()] = Some(fiber);
        self.threads.set(self.threads.get() + 1);
        Ok(thread)
    }

    /// Takes a thread's fiber, and makes it the one that calls are charged to while `run` has it.
    #[inline]
    fn switch_to<T>(
        &self,
        thread: ThreadHandle,
        run: impl FnOnce(Fiber<Status>) -> T,
    ) -> Option<T> {
        let fiber = self.fibers.borrow_mut()[thread.slot()].take()?;
        let host = self.world().hosts.enter(thread);
        self.watch().inspect(|watch| watch.set_running(Some(host)));
        let result = if spans::are_wanted() {
            self.in_scope(thread, host, || run(fiber))
        } else {
            run(fiber)
        };
        self.watch().inspect(|watch| watch.set_running(None));
        self.world().hosts.switch_to(DRIVER);
        Some(result)
    }

    #[cold]
    fn in_scope<T>(&self, thread: ThreadHandle, host: HostId, run: impl FnOnce() -> T) -> T {
        let name = self.world().env.topology[host].name.clone();
        let now = self.world().env.now();
        let mut scope = self.scopes.borrow_mut().remove(&thread).unwrap_or_default();
        let result = scope.run(&name, now, run);
        self.scopes.borrow_mut().insert(thread, scope);
        result
    }

    #[inline]
    fn watch(&self) -> Option<&Watch> {
        self.watch.get()?.as_deref()
    }

    /// Leaves programs free to block their OS thread, as those that serve other processes do.
    pub fn allow_blocking(&self) {
        if self.watch.set(None).is_err() {
            self.watch().inspect(|watch| watch.end());
        }
    }

    #[inline]
    fn resume(&self, thread: ThreadHandle) {
        match self.switch_to(thread, |fiber| fiber.resume(&self.exit)) {
            None => return,
            Some(Outcome::Suspended(fiber)) => {
                return self.fibers.borrow_mut()[thread.slot()] = Some(fiber);
            }
            Some(Outcome::Returned(Ok(()))) => {}
            Some(Outcome::Returned(Err(error))) => {
                self.fail(SimError::Failed(self.world().program_failure(thread, error)))
            }
            Some(Outcome::Panicked(message)) => {
                self.fail(SimError::Panicked(self.world().program_failure(thread, message)))
            }
        }
        self.bury(thread);
    }

    fn kill(&self, thread: ThreadHandle) {
        if self.switch_to(thread, |fiber| fiber.kill(&self.exit)).is_some() {
            self.bury(thread);
        }
    }

    fn bury(&self, thread: ThreadHandle) {
        self.world().apply(|world| world.hosts.remove_thread(&mut world.env, thread));
        self.threads.set(self.threads.get() - 1);
        let scope = self.scopes.borrow_mut().remove(&thread);
        drop(scope);
    }
}
