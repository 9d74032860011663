//! When each thread runs.
//!
//! A thread has a clock of its own, which its calls move ahead of the fabric's. It goes on until it
//! leads by a [`QUANTUM`], blocks, or is seen to be polling for nothing.

use std::borrow::Cow;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;
use verbsim_verbs::raw::*;

use super::idle::{IdleLoop, Probe};
use super::{Ackable, Hosts};
use crate::clock::{Alarm, Clock, Ticket, Timer};
use crate::decision::{Draw, SyncPoint};
use crate::env::Env;
use crate::id::{Caller, HostId};
use crate::outbox::{Audience, Event, Wakeup};

/// How far a thread may run ahead of the fabric.
const QUANTUM: Duration = Duration::from_micros(1);
/// Only a loop that cannot end gets this far ahead.
const LONGEST_LEAD: Duration = Duration::from_millis(50);
/// From a completion or event to the thread's waking, so that one wake-up serves a batch.
const WAKE_LATENCY: Duration = Duration::from_nanos(200);

/// The thread of whoever owns the simulation. It runs the others while it blocks.
pub(crate) const DRIVER: ThreadHandle = ThreadHandle(1 << 32);

#[derive(Default)]
pub(crate) struct Thread {
    pub(super) clock: Instant,
    pub blocked: Option<Blocked>,
    pub(super) doomed: bool,
    /// Its place among the threads of its process. The driver has none.
    pub ordinal: Option<u32>,
    /// A fault took the processor from it, and it has not given way yet.
    pub(super) descheduled: bool,
    /// How many synchronisation points of each kind it has passed while a fault could preempt it.
    pub(super) sync_points: Option<Box<[u64; SyncPoint::ALL.len()]>>,
    /// The time of its pending `Timer::Wake`. Any other that comes up is stale.
    wake_at: Option<Instant>,
    deadline: Alarm,
    /// How many random numbers its program has drawn on it.
    draws: u64,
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

impl Thread {
    /// How far its calls have taken it. The fabric may be further.
    pub fn time(&self) -> Instant {
        self.clock
    }

    pub(super) fn wake(&mut self, clock: &mut Clock, handle: ThreadHandle, at: Instant) {
        self.wake_at = Some(at);
        clock.schedule(at, Timer::Wake(handle));
    }

    /// Has it look again soon, if it is blocked and nothing else will wake it.
    fn rouse(&mut self, clock: &mut Clock, handle: ThreadHandle, ticket: &mut Ticket) {
        if self.blocked.is_some() && self.wake_at.is_none() {
            let at = *self.wake_at.insert(self.clock.max(clock.now() + WAKE_LATENCY));
            clock.schedule_with(ticket, at, Timer::Wake(handle));
        }
    }

    #[inline(always)]
    fn is_spinning(&self) -> bool {
        self.idle.as_ref().is_some_and(IdleLoop::is_spinning)
    }
}

impl Hosts {
    /// Starts a thread at the running one's time.
    pub fn add_thread(&mut self, clock: &mut Clock, caller: Caller) -> ThreadHandle {
        let (start, process) = (self.thread_time(clock), &mut self.processes[caller.process]);
        let ordinal = Some(process.number_thread());
        let thread = Thread { blocked: Some(Blocked::Busy), ordinal, ..Thread::default() };
        let handle = self.threads.insert(caller, None, thread);
        process.threads.push(handle);
        self.threads[handle].wake(clock, handle, start);
        handle
    }

    pub fn remove_thread(&mut self, env: &mut Env, handle: ThreadHandle) {
        let process = self.threads.owner(handle).process;
        self.threads.remove(handle);
        self.doomed.retain(|doomed| *doomed != handle);
        self.processes[process].tallies.forget(handle);
        self.processes[process].threads.retain(|thread| *thread != handle);
        env.wake(process, Audience::All);
    }

    /// The thread that calls are charged to.
    #[inline]
    pub fn current(&self) -> ThreadHandle {
        self.current
    }

    #[inline]
    pub fn switch_to(&mut self, thread: ThreadHandle) {
        self.current = thread;
    }

    /// Switches to a program's thread, and gives its host.
    #[inline]
    pub fn enter(&mut self, thread: ThreadHandle) -> HostId {
        self.switch_to(thread);
        self.processes[self.threads.owner(thread).process].host
    }

    #[inline(always)]
    pub(super) fn running(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    /// Whether a thread has ended with its process, and its stack has yet to be unwound.
    #[inline]
    pub fn has_doomed(&self) -> bool {
        !self.doomed.is_empty()
    }

    #[inline]
    pub fn take_doomed(&mut self) -> Option<ThreadHandle> {
        self.doomed.pop()
    }

    /// The running thread's next random number. No other thread's draws move it.
    pub fn random(&mut self, seed: u64, caller: Caller) -> u64 {
        let (process, thread) = (&self.processes[caller.process], &mut self.threads[self.current]);
        thread.draws += 1;
        let ([life, number], ordinal) = (process.place, thread.ordinal.map_or(u64::MAX, u64::from));
        let key = [process.host.0.into(), life, number, ordinal, thread.draws];
        key.into_iter().fold(Draw::new(seed, "random"), Draw::and).bits()
    }

    /// The running thread's own time.
    #[inline]
    pub fn thread_time(&mut self, clock: &Clock) -> Instant {
        self.spend(clock, Duration::ZERO)
    }

    /// Charges the running thread for a call, and gives its time after it.
    #[inline(always)]
    pub fn spend(&mut self, clock: &Clock, cost: Duration) -> Instant {
        let thread = self.running();
        thread.clock = thread.clock.max(clock.now()) + cost;
        thread.clock
    }

    /// Notes what the running thread looked at in vain, or else that it got something done.
    #[inline(always)]
    pub fn note_probe(&mut self, caller: Caller, probe: Option<Probe>) {
        let thread = &mut self.threads[self.current];
        match (probe, &mut thread.idle, || self.processes[caller.process].changes) {
            (None, idle, _) => *idle = None,
            (Some(probe), Some(idle), changes) => idle.step(probe, changes()),
            (Some(probe), idle, changes) => {
                *idle = Some(IdleLoop::new(thread.clock, probe, changes()))
            }
        }
    }

    /// Whether the running thread has gone round its idle loop often enough to be parked.
    pub fn is_spinning(&self) -> bool {
        self.threads[self.current].is_spinning()
    }

    #[inline(always)]
    pub fn is_due_to_block(&self, clock: &Clock) -> bool {
        let thread = &self.threads[self.current];
        thread.doomed || thread.clock > clock.now() + QUANTUM || thread.is_spinning()
    }

    /// Whether the running thread has made millions of calls and never given way.
    #[inline]
    pub fn has_stopped_the_clock(&self, clock: &Clock) -> bool {
        let thread = &self.threads[self.current];
        thread.clock > clock.now() + LONGEST_LEAD
            && thread.idle.as_ref().is_some_and(IdleLoop::is_endless)
    }

    /// Parks the running thread if it is spinning, or else has it wait for the fabric. Says whether
    /// it blocked.
    pub fn block_as_due(&mut self, env: &mut Env, caller: Caller) -> bool {
        let thread = self.running();
        let Some(idle) = thread.idle.as_mut().filter(|idle| idle.is_spinning()) else {
            return self.block_until_caught_up(env);
        };
        let (probe, until) = idle.park(thread.clock);
        self.block(env, caller, Blocked::Polling(probe), until);
        true
    }

    /// Blocks the running thread until the fabric reaches its time, unless the fabric has nothing
    /// to do before then. Says whether it blocked.
    pub fn block_until_caught_up(&mut self, env: &mut Env) -> bool {
        let (time, handle) = (self.thread_time(&env.clock), self.current);
        let may_skip = time <= env.time_limit() && self.pauses == 0 && self.doomed.is_empty();
        let thread = self.running();
        thread.descheduled = false;
        if may_skip && !thread.doomed && env.clock.skip_to(time) {
            return false;
        }
        thread.blocked = Some(Blocked::Busy);
        thread.wake(&mut env.clock, handle, time);
        true
    }

    /// Blocks the running thread until a wake-up for the caller's process, or the deadline.
    pub fn block(&mut self, env: &mut Env, caller: Caller, why: Blocked, deadline: Instant) {
        let (handle, process) = (self.current, &mut self.processes[caller.process]);
        let polls = matches!(why, Blocked::Polling(_));
        let sleepers = if polls { &mut process.pollers } else { &mut process.waiters };
        // A process may have thousands of threads that nothing in the simulation concerns.
        if !matches!(why, Blocked::Locking | Blocked::Outside(_)) && !sleepers.contains(&handle) {
            sleepers.push(handle);
        }
        let thread = self.running();
        thread.blocked = Some(why);
        thread.deadline.set(&mut env.clock, deadline.max(thread.clock), Timer::Deadline(handle));
        if !polls {
            thread.idle = None;
            env.emit(Event::Blocked { thread: handle, has_deadline: deadline < Instant::MAX });
        }
    }

    /// Wakes the threads that may be looking for what has happened in these processes.
    #[inline(never)]
    pub fn on_wakeups(&mut self, clock: &mut Clock, wakeups: &mut Vec<Wakeup>) {
        for &Wakeup { process, audience, mut ticket } in &*wakeups {
            // The driver may poll the devices of many processes in one loop, so any of them wakes it.
            let driver_polls = matches!(self.threads[DRIVER].blocked, Some(Blocked::Polling(_)));
            let mut rouse = |handle| {
                self.threads
                    .get_mut(handle)
                    .into_iter()
                    .for_each(|it| it.rouse(clock, handle, &mut ticket));
            };
            let process = &mut self.processes[process];
            if audience != Audience::Waiters {
                process.changes += 1;
                std::iter::from_fn(|| process.pollers.pop()).for_each(&mut rouse);
                driver_polls.then(|| rouse(DRIVER));
            }
            if audience != Audience::Pollers {
                process.waiters.drain(..).for_each(rouse);
            }
        }
        wakeups.clear();
    }

    /// Ends one thread's wait soon.
    pub fn rouse(&mut self, clock: &mut Clock, handle: ThreadHandle) {
        let ticket = &mut clock.take_ticket();
        self.threads.get_mut(handle).into_iter().for_each(|it| it.rouse(clock, handle, ticket));
    }

    /// Says whether the thread runs now.
    pub fn on_wake(&mut self, now: Instant, handle: ThreadHandle) -> bool {
        self.threads.get(handle).is_some_and(|it| it.wake_at == Some(now)) && self.let_run(handle)
    }

    /// Says whether the thread runs now.
    pub fn on_deadline(&mut self, clock: &mut Clock, handle: ThreadHandle) -> bool {
        let thread = self.threads.get_mut(handle);
        thread.is_some_and(|it| it.deadline.rings(clock, Timer::Deadline(handle)))
            && self.let_run(handle)
    }

    /// If the running thread has blocked, it is for no reason that a hang should name.
    pub fn mark_serving(&mut self) {
        self.running().blocked.iter_mut().for_each(|why| *why = Blocked::Serving);
    }

    pub fn unblock(&mut self, handle: ThreadHandle) {
        let thread = &mut self.threads[handle];
        (thread.blocked, thread.wake_at) = (None, None);
        thread.deadline.cancel();
    }

    /// Unblocks a thread that is due, and says whether it runs: not if its host is paused.
    #[inline]
    fn let_run(&mut self, thread: ThreadHandle) -> bool {
        self.unblock(thread);
        if self.pauses == 0 || thread == DRIVER {
            return true;
        }
        let host = &mut self.hosts[self.processes[self.threads.owner(thread).process].host];
        if host.pauses > 0 {
            self.threads[thread].blocked = Some(Blocked::Outside("is paused by a fault".into()));
            if !host.paused.contains(&thread) {
                host.paused.push(thread);
            }
        }
        host.pauses == 0
    }
}
