//! The hosts' operating systems: processes, threads, who waits for what, and who runs next.

mod idle;
mod preempt;
mod process;
mod tally;
mod tcp;
mod thread;
mod wait;

pub(crate) use idle::Probe;
pub(crate) use process::{Ending, Process};
pub(crate) use thread::{Blocked, DRIVER, Thread};
use verbsim_verbs::Instant;
use verbsim_verbs::raw::{ThreadHandle, WaitSetHandle};
pub(crate) use wait::{Ackable, WaitSet};

use crate::arena::Arena;
use crate::clock::{Clock, Timer};
use crate::id::{Caller, HostId, ProcessId};

pub(crate) struct Hosts {
    hosts: Vec<Host>,
    processes: Vec<Process>,
    threads: Arena<ThreadHandle, Thread>,
    current: ThreadHandle,
    /// Threads whose process has ended, and whose stacks are not yet unwound.
    doomed: Vec<ThreadHandle>,
    /// How many faults pause a host.
    pauses: u32,
    wait_sets: Arena<WaitSetHandle, WaitSet>,
    pub sockets: tcp::Sockets,
}

#[derive(Default)]
pub(crate) struct Host {
    /// Those that have not ended.
    pub processes: Vec<ProcessId>,
    pub will_restart: bool,
    /// How often it has restarted.
    pub incarnation: u32,
    /// How many faults stop its programs, and the threads that came due meanwhile.
    pub pauses: u32,
    paused: Vec<ThreadHandle>,
    /// The end of the latest time for which a fault kept one of its threads from running.
    pub stalled_until: Instant,
}

impl Hosts {
    pub fn new() -> Self {
        let mut threads = Arena::default();
        let current = threads.insert(Caller::default(), None, Thread::default());
        debug_assert_eq!(current, DRIVER);
        let (hosts, processes, doomed, pauses, wait_sets, sockets) = Default::default();
        Self { hosts, processes, threads, current, doomed, pauses, wait_sets, sockets }
    }

    pub fn add_host(&mut self) {
        self.hosts.push(Host::default());
    }

    pub fn host(&self, host: HostId) -> &Host {
        &self.hosts[host]
    }

    #[inline]
    pub fn process(&self, process: ProcessId) -> &Process {
        &self.processes[process]
    }

    pub fn process_ids(&self) -> impl Iterator<Item = ProcessId> + use<> {
        (0..self.processes.len() as u32).map(ProcessId)
    }

    pub fn threads(&self) -> &Arena<ThreadHandle, Thread> {
        &self.threads
    }

    pub fn wait_sets(&self) -> &Arena<WaitSetHandle, WaitSet> {
        &self.wait_sets
    }

    pub fn pause(&mut self, host: HostId) {
        self.hosts[host].pauses += 1;
        self.pauses += 1;
    }

    pub fn resume(&mut self, clock: &mut Clock, id: HostId) {
        let host = &mut self.hosts[id];
        host.pauses -= 1;
        self.pauses -= 1;
        host.stalled_until = host.stalled_until.max(clock.now());
        for handle in std::mem::take(&mut host.paused) {
            if let Some(thread) = self.threads.get_mut(handle) {
                thread.wake(clock, handle, thread.clock.max(clock.now()));
            }
        }
    }

    pub fn schedule_restart(&mut self, clock: &mut Clock, host: HostId, at: Instant) {
        self.hosts[host].will_restart = true;
        clock.schedule(at, Timer::Restart(host, self.hosts[host].incarnation));
    }

    /// Says whether the host was still down from the crash that ended this incarnation.
    pub fn restart(&mut self, host: HostId, incarnation: u32) -> bool {
        let host = &mut self.hosts[host];
        let is_down = host.incarnation == incarnation;
        if is_down {
            (host.incarnation, host.will_restart) = (incarnation + 1, false);
        }
        is_down
    }
}
