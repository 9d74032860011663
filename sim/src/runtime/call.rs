//! What a call costs in simulated time, and where the caller gives way to other threads.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use verbsim_verbs::raw::{CmIdHandle, PostError, ThreadHandle, WaitSource};
use verbsim_verbs::{Errno, Error, Instant, Result};

use super::{Job, Runtime, Shared, SimDevice};
use crate::cm::{Id, Io};
use crate::host::{Ackable, Blocked, Ending, Probe};
use crate::id::{Caller, ProcessId};
use crate::world::{Outcome, World};
use crate::{Call, SimError};

/// Posting a request, polling, or reading the clock.
const DATA_CALL: Duration = Duration::from_nanos(25);
/// Creating, changing or destroying something, while the adapter goes on.
const CONTROL_CALL: Duration = Duration::from_micros(20);

/// So many calls in a row after the run has ended are a loop that waits for it to go on.
const MOST_STALLS: u32 = 10_000;

impl Runtime {
    /// Switching stacks while unwinding would abort, or show another thread as panicking.
    #[inline]
    fn may_block(&self) -> bool {
        (self.exit.is_open() || !self.scheduling.get()) && !std::thread::panicking()
    }
}

impl Shared {
    /// Gives way until the running thread, which the world has as blocked, is due again.
    #[inline]
    pub fn suspend(self: &Arc<Self>, runtime: &Runtime) -> Result<()> {
        if runtime.exit.is_open() {
            runtime.exit.suspend();
            return Ok(());
        }
        self.schedule(&mut || false).map_err(|error| {
            let errno = match error {
                SimError::Deadlock(_) => Errno::EDEADLK,
                SimError::Timeout(_) => Errno::ETIMEDOUT,
                _ => Errno::ECANCELED,
            };
            Error::new(errno, error.to_string())
        })
    }

    /// Lets a control call's time pass. Where nothing can run, it takes effect at once, so that
    /// teardown always works.
    fn take_control_time(self: &Arc<Self>, runtime: &Runtime) {
        self.take_time(runtime, CONTROL_CALL);
    }

    fn take_time(self: &Arc<Self>, runtime: &Runtime, time: Duration) {
        if !runtime.may_block() {
            return;
        }
        let blocked = {
            let mut world = runtime.world();
            world.hosts.note_probe(Caller::default(), None);
            world.spend(time);
            world.catch_up()
        };
        if blocked {
            let _ = self.suspend(runtime);
        }
    }

    pub fn exit_process(self: &Arc<Self>, process: ProcessId) {
        self.take_control_time(self.runtime());
        self.runtime().world().end_process(process, Ending::Exit);
    }

    pub fn defer(&self, job: Job) {
        let mut deferred = self.deferred();
        let Some(jobs) = &mut *deferred else {
            drop(deferred);
            return job();
        };
        jobs.push(job);
        self.has_deferred.store(true, Ordering::Release);
    }
}

#[cold]
fn wrong_thread() -> Error {
    let advice = "start threads with Context::spawn, not std::thread";
    error!(EXDEV, "a simulation belongs to the OS thread that built it; {advice}")
}

#[cold]
pub(super) fn never_yields() -> Error {
    error!(EDEADLK, "poll_cq: a loop of raw polls must call yield_now, or nothing else can run")
}

impl SimDevice {
    #[inline]
    pub fn runtime(&self) -> Result<&Runtime> {
        self.shared.runtime.get().ok_or_else(wrong_thread)
    }

    /// A quick call, which never gives way. `body` says what it looked at, if it got nowhere.
    #[inline]
    #[track_caller]
    pub fn at_once<T>(
        &self,
        call: impl Into<Option<Call>>,
        body: impl FnOnce(&mut World, Caller) -> Outcome<T>,
    ) -> Result<T> {
        let mut world = self.runtime()?.world();
        world.spend(DATA_CALL);
        let (result, probe) = match world.check_alive(self.caller) {
            Ok(()) => world.perform(self.caller, call.into(), |it, _| body(it, self.acts_as)),
            Err(error) => (Err(error), Some(Probe::Other)),
        };
        world.hosts.note_probe(self.caller, probe);
        result
    }

    #[inline]
    #[track_caller]
    pub fn post(
        &self,
        call: Call,
        body: impl FnOnce(&mut World, Caller) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        let posted = self.at_once(call, |world, caller| {
            let result = body(world, caller);
            let probe = result.is_err().then_some(Probe::FullQueue);
            if let Err(refused) = &result {
                world.note_refusal(caller, call, &refused.error);
            }
            (Ok(result), probe)
        });
        posted.unwrap_or_else(|error| Err(PostError { index: 0, error }))
    }

    /// Gives way if the running thread is idle or too far ahead.
    #[inline(always)]
    pub fn give_way(&self) -> Result<()> {
        let runtime = self.runtime()?;
        let due = runtime.world().is_due_to_block();
        if due { self.block_as_due(runtime) } else { Ok(()) }
    }

    #[inline(never)]
    fn block_as_due(&self, runtime: &Runtime) -> Result<()> {
        if !runtime.may_block() {
            // A loop that polls could never end, so it must fail.
            ensure!(!runtime.world().hosts.is_spinning(), ECANCELED, "{CANNOT_WAIT}");
            return Ok(());
        }
        let blocked = runtime.world().apply(|it| it.hosts.block_as_due(&mut it.env, self.caller));
        if blocked { self.shared.suspend(runtime) } else { Ok(()) }
    }

    /// A quick call that gets the program no further, so that a loop of them counts as waiting.
    pub fn light<T>(
        &self,
        call: impl Into<Option<Call>>,
        body: impl FnOnce(&mut World, Caller) -> Result<T>,
    ) -> Result<T> {
        let result = self.at_once(call, |world, caller| (body(world, caller), Some(Probe::Other)));
        self.give_way_lightly(self.runtime()?).and(result)
    }

    /// As [`light`](Self::light), for a call that has no error to give.
    ///
    /// # Panics
    ///
    /// If the caller spins on it after the run has ended, which would otherwise be a silent hang.
    pub fn probe(&self, probe: Probe) {
        let Ok(runtime) = self.runtime() else { return };
        let _ = self.at_once(None, |_, _| (Ok(()), Some(probe)));
        if let Err(error) = self.give_way_lightly(runtime)
            && !std::thread::panicking()
        {
            panic!("this loop can never end: {error}");
        }
    }

    /// If the run is over, the next poll or wait says so. This does only if a loop has neither.
    fn give_way_lightly(&self, runtime: &Runtime) -> Result<()> {
        self.give_way().or_else(|error| {
            runtime.stalls.set((runtime.stalls.get() + 1) % MOST_STALLS);
            if runtime.stalls.get() == 0 { Err(error) } else { Ok(()) }
        })
    }

    /// Fetches an event.
    pub fn fetch<T>(
        &self,
        call: impl Into<Option<Call>>,
        source: WaitSource,
        body: impl FnOnce(&mut World, Caller) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let event = self.at_once(call, |world, caller| {
            let event = body(world, caller);
            let probe = (!matches!(event, Ok(Some(_)))).then_some(Probe::Events(source));
            (event, probe)
        });
        match event {
            Ok(Some(_)) => self.sit_out(self.runtime()?),
            _ => self.give_way()?,
        }
        event
    }

    /// A call that goes through the kernel. It takes effect when its time has passed.
    #[track_caller]
    pub fn control<T>(
        &self,
        call: impl Into<Option<Call>>,
        body: impl FnOnce(&mut World, Caller) -> Result<T>,
    ) -> Result<T> {
        let runtime = self.runtime()?;
        self.shared.take_control_time(runtime);
        runtime.world().check_alive(self.caller)?;
        self.take_effect(runtime, call.into(), body)
    }

    #[track_caller]
    fn take_effect<T>(
        &self,
        runtime: &Runtime,
        call: Option<Call>,
        body: impl FnOnce(&mut World, Caller) -> Result<T>,
    ) -> Result<T> {
        let body = |world: &mut World, _| (body(world, self.acts_as), None);
        let (result, _) = runtime.world().perform(self.caller, call, body);
        self.sit_out(runtime);
        result
    }

    /// Gives way for as long as a fault has descheduled the running thread.
    pub fn sit_out(&self, runtime: &Runtime) {
        let descheduled = runtime.world().hosts.is_descheduled();
        if descheduled && runtime.may_block() && runtime.world().catch_up() {
            // If the run is over, the next poll or wait says so.
            let _ = self.shared.suspend(runtime);
        }
    }

    /// Gives way if a fault takes the processor from a thread that is about to arm a CQ.
    pub fn await_arming(&self) -> Result<()> {
        let runtime = self.runtime()?;
        let is_late = runtime.world().delay_arming(self.caller);
        if is_late {
            self.sit_out(runtime);
        }
        Ok(())
    }

    /// A control call on an id.
    #[track_caller]
    pub fn on_id<T>(
        &self,
        call: Call,
        id: CmIdHandle,
        body: impl FnOnce(&mut Id, &mut Io<'_>) -> Result<T>,
    ) -> Result<T> {
        self.control(call, |world, caller| world.manager().on_id(caller, id, call.name(), body))
    }

    /// A control call that succeeds if the object went with its process, so that its memory is freed.
    #[track_caller]
    pub fn destroy(
        &self,
        call: impl Into<Option<Call>>,
        object: Option<Ackable>,
        body: impl FnOnce(&mut World, Caller) -> Result<()>,
    ) -> Result<()> {
        let runtime = match self.runtime() {
            Err(_) if self.shared.deferred().is_none() => return Ok(()),
            runtime => runtime?,
        };
        let gone = || runtime.world().hosts.process(self.caller.process).ended.is_some();
        if gone() {
            return Ok(());
        }
        let call = call.into();
        let is_early =
            call == Some(Call::DeregMr) && runtime.world().hastens_deregistration(self.caller);
        self.shared.take_time(runtime, if is_early { Duration::ZERO } else { CONTROL_CALL });
        let acknowledged = self.await_acknowledgements(object);
        if gone() {
            return Ok(());
        }
        acknowledged?;
        let result = self.take_effect(runtime, call, body);
        if is_early {
            self.shared.take_control_time(runtime);
        }
        result
    }

    #[track_caller]
    pub fn await_acknowledgements(&self, object: Option<Ackable>) -> Result<()> {
        self.block_until(|world| {
            let waiting = object.filter(|object| object.unacknowledged(&world.nic, &world.cm) != 0);
            Ok(waiting.map_or(Ok(()), |object| Err((Blocked::Destroying(object), Instant::MAX))))
        })
    }

    /// Blocks for as long as `attempt` says why, and until when at most.
    #[track_caller]
    fn block_until<T>(
        &self,
        mut attempt: impl FnMut(&mut World) -> Result<Result<T, (Blocked, Instant)>>,
    ) -> Result<T> {
        let runtime = self.runtime()?;
        loop {
            let mut world = runtime.world();
            world.check_alive(self.caller)?;
            let (why, deadline) = match attempt(&mut world)? {
                Ok(value) => return Ok(value),
                Err(blocked) => blocked,
            };
            ensure!(runtime.may_block(), ECANCELED, "{CANNOT_WAIT}");
            world.block(self.caller, why, deadline);
            drop(world);
            self.shared.suspend(runtime)?;
        }
    }

    #[track_caller]
    pub fn wait_for(&self, sources: &[WaitSource], deadline: Instant) -> Result<Option<usize>> {
        let ready = self.block_until(|world| {
            let (now, mut wake_at) = (world.thread_time(), deadline);
            for (index, source) in sources.iter().enumerate() {
                let ready_at = world.ready_at(self.caller, *source)?;
                if ready_at <= now && ready_at < Instant::MAX {
                    return Ok(Ok(Some(index)));
                }
                wake_at = wake_at.min(ready_at);
            }
            Ok(if deadline <= now {
                Ok(None)
            } else {
                Err((Blocked::Waiting(sources.into()), wake_at))
            })
        });
        // A loop of waits that all end at once is a loop of polls.
        let _ = self.at_once(None, |_, _| (Ok(()), Some(Probe::Other)));
        let gave_way = self.give_way();
        ready.and_then(|ready| gave_way.map(|()| ready))
    }

    pub fn wait_for_thread(&self, thread: ThreadHandle) -> Result<()> {
        self.block_until(|world| {
            ensure!(
                thread != world.hosts.current(),
                EDEADLK,
                "join: a thread cannot wait for itself"
            );
            let running = world.hosts.threads().get(thread).is_some();
            Ok(if running { Err((Blocked::Joining(thread), Instant::MAX)) } else { Ok(()) })
        })
    }
}

const CANNOT_WAIT: &str = "the simulation cannot run while this thread unwinds or is inside it, so nothing can be waited for";
