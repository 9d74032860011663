//! Processes: what owns objects, and what happens to those when it ends.

use std::collections::VecDeque;

use smallvec::SmallVec;
use verbsim_verbs::raw::ThreadHandle;
use verbsim_verbs::{AsyncEvent, Result};

use super::{AddressSpace, DeviceId, HostId, Stir};
use crate::arena::index_type;
use crate::world::{Core, World};

index_type!(ProcessId => Process);

/// Who makes a call, and through which of its contexts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Caller {
    pub process: ProcessId,
    pub device: DeviceId,
    /// Counts the process's openings of any device, from 0.
    pub context: u32,
}

pub(crate) struct Process {
    pub host: HostId,
    /// The name of the unmodified program that it runs, if it does.
    pub program: Option<String>,
    /// The id that unmodified programs know it by.
    pub pid: Option<u32>,
    pub memory: AddressSpace,
    pub ended: Option<Ending>,
    pub objects: u64,
    /// Each context's device, and its asynchronous events.
    pub async_events: SmallVec<[(DeviceId, VecDeque<AsyncEvent>); 1]>,
    /// Where the next region starts, in the addresses that requests use.
    pub next_iova: u64,
    /// Counts what a poller could notice.
    pub stirs: u64,
    pub pollers: SmallVec<[ThreadHandle; 2]>,
    pub waiters: SmallVec<[ThreadHandle; 2]>,
    pub threads: SmallVec<[ThreadHandle; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The kernel closes what is left, and peers hear of it.
    Exit,
    Crash,
    /// The simulation was dropped.
    Shutdown,
}

impl Core {
    /// Starts a process with the host's first device open. On a crashed host it has already ended.
    pub fn add_process(&mut self, host: HostId, memory: AddressSpace) -> Caller {
        let process = ProcessId(self.processes.len() as u32);
        let device = DeviceId(self.hosts[host].devices.start);
        self.processes.push(Process {
            host,
            program: None,
            pid: None,
            memory,
            ended: self.hosts[host].crashed.then_some(Ending::Crash),
            objects: 0,
            async_events: [(device, VecDeque::new())].into(),
            // Hosts differ, so that an address of one's own never works at a peer by luck.
            next_iova: u64::from(host.number()) << 48,
            stirs: 0,
            pollers: SmallVec::new(),
            waiters: SmallVec::new(),
            threads: SmallVec::new(),
        });
        self.hosts[host].processes.push(process);
        Caller { process, device, context: 0 }
    }

    #[inline]
    pub fn check_alive(&self, caller: Caller) -> Result<()> {
        match self.processes[caller.process].ended {
            None => Ok(()),
            Some(ending) => Err(self.ended(caller, ending)),
        }
    }

    #[cold]
    fn ended(&self, caller: Caller, ending: Ending) -> verbsim_verbs::Error {
        let host = self.host_name(caller);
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

    pub fn host_name(&self, caller: Caller) -> &str {
        &self.hosts[self.processes[caller.process].host].name
    }
}

impl World {
    /// Destroys a process's objects, and dooms its threads. Its handles are void from here on.
    pub fn end_process(&mut self, id: ProcessId, ending: Ending) {
        let process = &mut self.core.processes[id];
        if process.ended.is_some() {
            return;
        }
        process.ended = Some(ending);
        let (host, objects) = (process.host, process.objects);
        self.core.hosts[host].processes.retain(|running| *running != id);
        self.core.doom_threads(id);
        self.core.stir(id, Stir::Event);
        // Most programs have dropped everything, and finding what is left means a search.
        if objects == 0 || ending == Ending::Shutdown {
            return;
        }
        if ending == Ending::Exit {
            self.core.leaked_objects += objects;
            self.note_leaks(id);
        }
        self.close_cm_objects(id);
        self.close_verbs_objects(id);
        for set in self.core.wait_sets.owned_by(id) {
            self.core.wait_sets.remove(set);
        }
        self.core.processes[id].objects = 0;
    }
}
