//! Processes, from their start to their end.

use smallvec::SmallVec;
use verbsim_verbs::raw::ThreadHandle;
use verbsim_verbs::{Error, Result};

use super::Hosts;
use super::tally::Tallies;
use crate::decision::Series;
use crate::env::Env;
use crate::id::{Caller, HostId, ProcessId};
use crate::outbox::Audience;
use crate::topology::Topology;

#[derive(Default)]
pub(crate) struct Process {
    pub host: HostId,
    /// The name of the unmodified program that it runs, if it does.
    pub program: Option<String>,
    /// The id that unmodified programs know it by.
    pub pid: Option<u32>,
    pub ended: Option<Ending>,
    pub threads: SmallVec<[ThreadHandle; 2]>,
    /// Counts what a poller could notice.
    pub(super) changes: u64,
    pub(super) pollers: SmallVec<[ThreadHandle; 2]>,
    pub(super) waiters: SmallVec<[ThreadHandle; 2]>,
    /// In the keys of decisions: its host's incarnation, and its number within that.
    pub(super) place: [u64; 2],
    threads_numbered: u32,
    pub(super) tallies: Tallies,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The kernel closes what is left, and peers hear of it.
    Exit,
    Crash,
    /// The simulation was dropped.
    Shutdown,
}

impl Process {
    /// Gives a thread its place among the process's, from 0.
    pub(super) fn number_thread(&mut self) -> u32 {
        self.threads_numbered = self.threads_numbered.wrapping_add(1);
        self.threads_numbered.wrapping_sub(1)
    }
}

impl Hosts {
    /// Starts a process. On a crashed host it has already ended.
    pub fn add_process(
        &mut self,
        env: &mut Env,
        host: HostId,
        program: Option<String>,
    ) -> ProcessId {
        let (id, incarnation) =
            (ProcessId(self.processes.len() as u32), self.hosts[host].incarnation);
        let place = [incarnation, env.ordinals.next(host, Series::ProcessesOf(incarnation))];
        let (ended, place) =
            (env.topology[host].crashed.then_some(Ending::Crash), place.map(u64::from));
        self.processes.push(Process { host, program, ended, place, ..Process::default() });
        self.hosts[host].processes.extend(ended.is_none().then_some(id));
        id
    }

    pub fn set_pid(&mut self, process: ProcessId, pid: u32) {
        self.processes[process].pid = Some(pid);
    }

    /// Marks a process as ended, and dooms its threads. Says whether it was running.
    pub fn end_process(&mut self, env: &mut Env, id: ProcessId, ending: Ending) -> bool {
        let process = &mut self.processes[id];
        if process.ended.is_some() {
            return false;
        }
        process.ended = Some(ending);
        self.hosts[process.host].processes.retain(|running| *running != id);
        for &handle in process.threads.iter().rev() {
            self.threads[handle].doomed = true;
            self.doomed.push(handle);
        }
        env.wake(id, Audience::All);
        true
    }

    #[inline]
    pub fn check_alive(&self, topology: &Topology, caller: Caller) -> Result<()> {
        let ended = self.processes[caller.process].ended;
        ended.map_or(Ok(()), |ending| Err(void(topology.host_name(caller.device), ending)))
    }
}

/// What a call of a process that has ended gives.
#[cold]
fn void(host: &str, ending: Ending) -> Error {
    match ending {
        Ending::Exit => {
            error!(ECANCELED, "the program on {host} that owned this device has ended")
        }
        Ending::Crash => error!(ECANCELED, "{host} has crashed since this device was opened"),
        Ending::Shutdown => {
            error!(ECANCELED, "the simulation that {host} was in has been dropped")
        }
    }
}
