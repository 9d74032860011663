//! When each thread runs.
//!
//! A thread has a clock of its own, which its calls move ahead of the fabric's. It goes on until it
//! leads by a [`QUANTUM`], blocks, or is seen to be polling for nothing.

use std::borrow::Cow;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;
use verbsim_verbs::raw::*;

use super::{Ackable, Caller, ProcessId};
use crate::arena::Arena;
use crate::clock::{Alarm, Timer};
use crate::decision::SyncPoint;
use crate::world::Core;

/// How far a thread may run ahead of the fabric.
const QUANTUM: Duration = Duration::from_micros(1);
/// From a completion or event to the thread's waking, so that one wake-up serves a batch.
const WAKE_LATENCY: Duration = Duration::from_nanos(200);
/// How often a thread may find the same thing empty before it is parked.
const FREE_LAPS: u32 = 2;
/// A parked poller is woken by its next event, or after this share of the time that it has been
/// idle. So a loop that watches the clock overshoots by 0.4%, and an idle hour is 4,000 laps.
const BACK_OFF_DIVISOR: u32 = 256;
const LEAST_BACK_OFF: Duration = Duration::from_micros(5);
const LEAST_BACK_OFF_WATCHING_CLOCK: Duration = Duration::from_nanos(250);

/// The thread of whoever owns the simulation. It runs the others while it blocks.
pub(crate) const DRIVER: ThreadHandle = ThreadHandle(1 << 32);

pub(crate) struct Threads {
    pub all: Arena<ThreadHandle, Thread>,
    pub current: ThreadHandle,
    /// Threads whose process has ended, and whose stacks are not yet unwound.
    pub doomed: Vec<ThreadHandle>,
    /// How many faults pause a host.
    pub(super) pauses: u32,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub clock: Instant,
    pub blocked: Option<Blocked>,
    pub doomed: bool,
    /// Its place among the threads of its process. The driver has none.
    pub ordinal: Option<u32>,
    /// A fault took the processor from it, and it has not given way yet.
    pub descheduled: bool,
    /// How many synchronisation points of each kind it has passed while a fault could preempt it.
    pub sync_points: Option<Box<[u64; SyncPoint::ALL.len()]>>,
    /// The time of its pending `Timer::Wake`. Any other that comes up is stale.
    wake_at: Option<Instant>,
    deadline: Alarm,
    idle: Option<IdleLoop>,
}

/// Why a thread is not running.
#[derive(Debug, Clone)]
pub(crate) enum Blocked {
    /// Its calls are taking their time.
    Busy,
    Polling(Probe),
    Waiting(SmallVec<[WaitSource; 4]>),
    Joining(ThreadHandle),
    Destroying(Ackable),
    /// On a lock of its own process.
    Locking,
    /// On something that the simulator knows nothing of, for the reason given.
    Outside(Cow<'static, str>),
    /// It serves its process, and waits for nothing of its own.
    Serving,
}

/// A call that changed nothing and found nothing new, by what it looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Probe {
    Cq(CqHandle),
    Events(WaitSource),
    FullQueue,
    Memory(usize),
    Clock,
    Other,
}

/// Finds the loop in a run of probes, by Brent's method: it holds on to one probe until that comes
/// round again, moving on to a newer one after twice as many each time. So a program that polls
/// many queues in turn is parked once a lap, and not once a queue.
struct IdleLoop {
    since: Instant,
    anchor: Probe,
    steps: u32,
    patience: u32,
    laps: u32,
    lap_ended: bool,
    stirs_seen: u64,
    watches_clock: bool,
    /// The last probe that tells a reader what the thread is after.
    telling: Probe,
}

/// What happened in a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stir {
    /// Something that only polling shows: a completion, or a change of memory.
    Quiet,
    /// Something that ends a wait too.
    Event,
}

impl Threads {
    pub fn new() -> Self {
        let mut all = Arena::default();
        let current = all.insert(Caller::default(), Thread::default());
        debug_assert_eq!(current, DRIVER);
        Self { all, current, doomed: Vec::new(), pauses: 0 }
    }

    #[inline(always)]
    pub fn running(&mut self) -> &mut Thread {
        &mut self.all[self.current]
    }

    /// The driver may poll the devices of many processes in one loop, so any of them wakes it.
    #[inline(always)]
    fn driver_polls(&self) -> bool {
        matches!(self.all[DRIVER].blocked, Some(Blocked::Polling(_)))
    }
}

impl Core {
    pub fn add_thread(&mut self, caller: Caller) -> ThreadHandle {
        let start = self.thread_time();
        let ordinal = Some(self.number_thread(caller.process));
        let thread = Thread { blocked: Some(Blocked::Busy), ordinal, ..Thread::default() };
        let handle = self.threads.all.insert(caller, thread);
        self.processes[caller.process].threads.push(handle);
        self.wake(handle, start);
        handle
    }

    pub fn remove_thread(&mut self, handle: ThreadHandle) {
        let process = self.threads.all.owner(handle).process;
        self.threads.all.remove(handle);
        self.forget_calls(process, handle);
        self.threads.doomed.retain(|doomed| *doomed != handle);
        self.processes[process].threads.retain(|thread| *thread != handle);
        self.stir(process, Stir::Event);
    }

    pub(super) fn doom_threads(&mut self, process: ProcessId) {
        for handle in self.processes[process].threads.iter().rev() {
            self.threads.all[*handle].doomed = true;
            self.threads.doomed.push(*handle);
        }
    }

    /// The running thread's own time.
    #[inline]
    pub fn thread_time(&mut self) -> Instant {
        self.spend(Duration::ZERO)
    }

    /// Charges the running thread for a call, and gives its time after it.
    #[inline(always)]
    pub fn spend(&mut self, cost: Duration) -> Instant {
        let thread = self.threads.running();
        thread.clock = thread.clock.max(self.clock.now()) + cost;
        thread.clock
    }

    /// Notes that the running thread got something done.
    #[inline]
    pub fn progress(&mut self) {
        self.threads.running().idle = None;
    }

    /// Notes that it did not.
    pub fn probe(&mut self, caller: Caller, probe: Probe) {
        let stirs = self.processes[caller.process].stirs;
        let thread = self.threads.running();
        let Some(idle) = &mut thread.idle else {
            thread.idle = Some(IdleLoop {
                since: thread.clock,
                anchor: probe,
                steps: 0,
                patience: 1,
                laps: 0,
                lap_ended: false,
                stirs_seen: stirs,
                watches_clock: probe == Probe::Clock,
                telling: probe,
            });
            return;
        };
        idle.watches_clock |= probe == Probe::Clock;
        if !matches!(probe, Probe::Clock | Probe::Other) {
            idle.telling = probe;
        }
        idle.steps += 1;
        if probe == idle.anchor {
            // A lap during which something happened may have missed it.
            idle.laps = if stirs == idle.stirs_seen { idle.laps.saturating_add(1) } else { 0 };
            (idle.steps, idle.stirs_seen, idle.lap_ended) = (0, stirs, true);
        } else if idle.steps >= idle.patience {
            (idle.anchor, idle.steps, idle.laps, idle.stirs_seen) = (probe, 0, 0, stirs);
            idle.patience = idle.patience.saturating_mul(2);
        }
    }

    /// Whether the running thread has gone round its idle loop often enough to be parked.
    #[inline(always)]
    pub fn is_spinning(&mut self) -> bool {
        self.threads
            .running()
            .idle
            .as_ref()
            .is_some_and(|idle| idle.lap_ended && idle.laps >= FREE_LAPS)
    }

    #[inline(always)]
    pub fn is_due_to_block(&mut self) -> bool {
        let thread = self.threads.running();
        thread.doomed || thread.clock > self.clock.now() + QUANTUM || self.is_spinning()
    }

    /// Parks the running thread if it is spinning, or else has it wait for the fabric. Says whether
    /// it blocked.
    pub fn block_as_due(&mut self, caller: Caller) -> bool {
        let spinning = self.is_spinning();
        let thread = self.threads.running();
        let Some(idle) = thread.idle.as_mut().filter(|_| spinning) else {
            return self.block_until_caught_up();
        };
        idle.lap_ended = false;
        let least = if idle.watches_clock { LEAST_BACK_OFF_WATCHING_CLOCK } else { LEAST_BACK_OFF };
        let until = thread.clock + least.max((thread.clock - idle.since) / BACK_OFF_DIVISOR);
        let why = Blocked::Polling(idle.telling);
        self.block(caller, why, until);
        true
    }

    /// Blocks the running thread until the fabric reaches its time, unless the fabric has nothing
    /// to do before then. Says whether it blocked.
    pub fn block_until_caught_up(&mut self) -> bool {
        let (time, limit) = (self.thread_time(), self.time_limit());
        self.threads.running().descheduled = false;
        let may_skip = time <= limit
            && self.threads.pauses == 0
            && self.threads.doomed.is_empty()
            && !self.threads.running().doomed;
        if may_skip && self.clock.skip_to(time) {
            return false;
        }
        self.threads.running().blocked = Some(Blocked::Busy);
        self.wake(self.threads.current, time);
        true
    }

    /// Blocks the running thread until the caller's process is stirred, or the deadline.
    pub fn block(&mut self, caller: Caller, why: Blocked, deadline: Instant) {
        self.note_block(&why, deadline);
        let (handle, process) = (self.threads.current, &mut self.processes[caller.process]);
        let polls = matches!(why, Blocked::Polling(_));
        let sleepers = if polls { &mut process.pollers } else { &mut process.waiters };
        // A process may have thousands of threads that nothing in the simulation concerns.
        if !matches!(why, Blocked::Locking | Blocked::Outside(_)) && !sleepers.contains(&handle) {
            sleepers.push(handle);
        }
        let thread = self.threads.running();
        thread.blocked = Some(why);
        thread.deadline.set(&mut self.clock, deadline.max(thread.clock), Timer::Deadline(handle));
        if !polls {
            thread.idle = None;
        }
    }

    /// Wakes the threads that may be looking for what has happened in a process.
    #[inline(always)]
    pub fn stir(&mut self, id: ProcessId, stir: Stir) {
        let process = &mut self.processes[id];
        process.stirs += 1;
        if !process.pollers.is_empty() || self.threads.driver_polls() {
            self.rouse_pollers(id);
        }
        if stir == Stir::Event {
            self.rouse_waiters(id);
        }
    }

    #[inline(never)]
    fn rouse_pollers(&mut self, id: ProcessId) {
        while let Some(poller) = self.processes[id].pollers.pop() {
            self.rouse(poller);
        }
        if self.threads.driver_polls() {
            self.rouse(DRIVER);
        }
    }

    /// Has the threads that block on a process's sources look at them again.
    pub fn rouse_waiters(&mut self, id: ProcessId) {
        for handle in std::mem::take(&mut self.processes[id].waiters) {
            self.rouse(handle);
        }
    }

    pub fn rouse(&mut self, handle: ThreadHandle) {
        if let Some(thread) = self.threads.all.get(handle)
            && thread.blocked.is_some()
            && thread.wake_at.is_none()
        {
            self.wake(handle, thread.clock.max(self.clock.now() + WAKE_LATENCY));
        }
    }

    pub(super) fn wake(&mut self, handle: ThreadHandle, at: Instant) {
        self.threads.all[handle].wake_at = Some(at);
        self.clock.schedule(at, Timer::Wake(handle));
    }

    /// Says whether the thread runs now.
    pub fn on_wake(&mut self, handle: ThreadHandle) -> bool {
        let now = self.clock.now();
        let due = self.threads.all.get(handle).is_some_and(|thread| thread.wake_at == Some(now));
        due && self.let_run(handle)
    }

    /// Says whether the thread runs now.
    pub fn on_deadline(&mut self, handle: ThreadHandle) -> bool {
        let thread = self.threads.all.get_mut(handle);
        let due =
            thread.is_some_and(|t| t.deadline.rings(&mut self.clock, Timer::Deadline(handle)));
        due && self.let_run(handle)
    }

    pub fn unblock(&mut self, handle: ThreadHandle) {
        let thread = &mut self.threads.all[handle];
        (thread.blocked, thread.wake_at) = (None, None);
        thread.deadline.cancel();
    }
}
