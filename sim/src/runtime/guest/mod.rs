//! The seam for programs that run outside this process, which `verbsim-exec` alone uses. It is no
//! part of the public API.
//!
//! A simulated thread stands in for each real one, and makes its calls on the ordinary `Device`.

pub mod cm;
mod inventory;
mod ip;
mod resources;
mod schedule;
pub mod verbs;

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use inventory::{DeviceFacts, Devices, PortFacts};
pub use ip::{HostNetwork, IpPacket, Passage, PortStatus};
pub use resources::{Object, Resource};
pub use schedule::SyncPoint;
use verbsim_verbs::raw::{CqHandle, Device, ThreadHandle, WaitSource};
use verbsim_verbs::{Instant, Result};

use super::{Shared, SimDevice};
use crate::decision::Draw;
use crate::host::{AddressSpace, Blocked, Ending, HostId, Probe};
pub use crate::host::{Memory, Span};
use crate::net::PortId;
use crate::world::Core;
use crate::{Call, Fault, Sim, SimError};

/// What a host's name ends in on the management network.
pub const MANAGEMENT_SUFFIX: &str = "-mgmt";

/// A simulation, for those who start guests in it.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

/// One of a host's network interfaces, other than the loopback.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    /// The host's name.
    pub host: String,
    /// The network interface's name.
    pub name: String,
    /// Its address.
    pub ip: IpAddr,
    /// The name that its address resolves to.
    pub known_as: String,
}

impl Interface {
    fn of(core: &Core, port: PortId) -> Self {
        let port = &core.ports[port];
        let (host, name) = (core.hosts[port.host].name.clone(), port.interface(core.link_layer()));
        Self { known_as: host.clone(), host, name, ip: port.ip() }
    }

    fn management(core: &Core, host: HostId) -> Option<Self> {
        let (ip, host) = (core.management_address(host)?.into(), core.hosts[host].name.clone());
        Some(Self {
            known_as: format!("{host}{MANAGEMENT_SUFFIX}"),
            host,
            name: "mgmt0".into(),
            ip,
        })
    }
}

/// Why a guest's thread gives way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pause {
    /// It polls an empty CQ.
    PollsCq(CqHandle),
    /// It polls for events.
    PollsEvents(WaitSource),
    /// It keeps posting to a full queue.
    PollsFullQueue,
    /// It spins on memory.
    PollsMemory,
    /// It spins on something else.
    Polls,
    /// It sleeps until one of these is ready, or something else wakes it.
    Waits(Vec<WaitSource>),
    /// It waits for a lock that another thread holds.
    Locks,
    /// It waits for something that the simulator knows nothing of. The text completes a sentence that begins with its name.
    Outside(Cow<'static, str>),
    /// It only serves its process, and has no place in the report of a hang.
    Serves,
}

impl Machine {
    /// The seam of this simulation.
    pub fn of(sim: &Sim) -> Self {
        Self(Arc::clone(&sim.shared))
    }

    /// A random number that follows from the seed and the arguments.
    pub fn draw(&self, purpose: &str, ordinal: u64) -> u64 {
        Draw::new(self.0.runtime().world().core.config.seed, purpose).and(ordinal).bits()
    }

    /// Adds a word, at the running thread's time, to the hash of all that happens.
    pub fn record(&self, word: u64) {
        let core = &mut self.0.runtime().world().core;
        let now = core.thread_time();
        core.trace.record(now, [word]);
    }

    /// How many packets have been sent so far.
    pub fn packets(&self) -> u64 {
        self.0.runtime().world().core.trace.counters.packets
    }

    /// Every host's interfaces, in order: its ports', and then that on the management network.
    pub fn interfaces(&self) -> Vec<Interface> {
        let core = &self.0.runtime().world().core;
        let of_host = |host: HostId| {
            let ports =
                core.hosts[host].ports.clone().map(|port| Interface::of(core, PortId(port)));
            ports.chain(Interface::management(core, host))
        };
        (0..core.hosts.len() as u32).map(HostId).flat_map(of_host).collect()
    }

    /// The prefix length of each [interface's](Self::interfaces) network.
    pub fn prefix_len(&self) -> u8 {
        self.0.runtime().world().core.config.network.prefix_len
    }

    /// Whether a host has crashed, and is not back yet.
    pub fn is_down(&self, host: &str) -> bool {
        let core = &self.0.runtime().world().core;
        core.host_named(host).is_some_and(|host| core.hosts[host].crashed)
    }

    /// Whether a fault may fail or delay a call, so that none can be answered in advance.
    pub fn faults_touch_calls(&self) -> bool {
        self.0.runtime().world().core.faults.touch_calls()
    }

    /// Adds a fault, which starts now.
    pub fn inject(&self, fault: Fault) -> Result<(), SimError> {
        self.0.runtime().world().inject(fault).map(drop)
    }

    /// Starts a process with no thread.
    pub fn start(&self, host: &str, program: &str, memory: Box<dyn Memory>) -> Result<Guest> {
        let core = &mut self.0.runtime().world().core;
        let id = core.host_named(host);
        let id = id.ok_or_else(|| error!(ENOENT, "there is no host \"{host}\""))?;
        ensure!(!core.hosts[id].crashed, EHOSTUNREACH, "{host} has crashed");
        let caller = core.add_process(id, AddressSpace::Guest(memory));
        core.processes[caller.process].program = Some(program.into());
        Ok(Guest(SimDevice::new(&self.0, caller, core.device_info(caller.device, None))))
    }

    /// The running thread's time.
    pub fn now(&self) -> Instant {
        self.0.runtime().world().core.thread_time()
    }

    /// The fabric's time, which the running thread may be ahead of.
    pub fn fabric_time(&self) -> Instant {
        self.0.runtime().world().core.clock.now()
    }

    /// Moves the running thread's time on to `time`, without giving way.
    pub fn spend_until(&self, time: Instant) {
        let core = &mut self.0.runtime().world().core;
        let ahead = time - core.thread_time();
        core.spend(ahead);
    }

    /// Gives way until the fabric has reached the running thread's time.
    pub fn catch_up(&self) {
        let runtime = self.0.runtime();
        let blocked = runtime.world().core.block_until_caught_up();
        if blocked {
            // Only the driver is told of errors, and it calls `run_to`.
            let _ = self.0.suspend(runtime);
        }
    }

    /// Ends a thread's [pause](Guest::pause) soon.
    pub fn unpark(&self, thread: ThreadHandle) {
        self.0.runtime().world().core.rouse(thread);
    }

    /// When the simulation next has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        self.0.runtime().world().core.clock.next_due()
    }

    /// Who waits for what, as the report of a hang would have it now.
    pub fn explain_hang(&self) -> crate::Hang {
        self.0.runtime().world().explain_hang()
    }

    /// Whether every program has ended.
    pub fn is_finished(&self) -> bool {
        self.0.runtime().is_finished()
    }

    /// For the simulation's owner: runs it until `time`, or until it is finished or `done` holds.
    pub fn run_to(&self, time: Instant, done: &mut dyn FnMut() -> bool) -> Result<(), SimError> {
        let runtime = self.0.runtime();
        runtime.world().core.place_faults()?;
        self.spend_until(time);
        let blocked = runtime.world().core.block_until_caught_up();
        if blocked { self.0.schedule(&mut || runtime.is_finished() || done()) } else { Ok(()) }
    }
}

/// A process outside this one, through one of its contexts.
pub struct Guest(SimDevice);

impl Guest {
    /// Its calls. They must come from threads that it [spawned](Self::spawn).
    pub fn device(&self) -> &dyn Device {
        &self.0
    }

    /// Opens another context of the same process, in no time.
    pub fn open(&self, device: &str) -> Result<Self> {
        let (caller, info) = self.0.runtime()?.world().core.open(self.0.caller, device, None)?;
        Ok(Self(SimDevice::new(&self.0.shared, caller, info)))
    }

    /// The same as the program's own call, which takes time and may meet a fault.
    pub fn open_device(&self, device: &str) -> Result<Self> {
        let (caller, info) =
            self.0.control(Call::OpenDevice, |w, caller| w.core.open(caller, device, None))?;
        Ok(Self(SimDevice::new(&self.0.shared, caller, info)))
    }

    /// Tells the checker that the program itself has opened a device, as one that means to use it.
    pub fn note_opened(&self) {
        if let Ok(runtime) = self.0.runtime() {
            runtime.world().core.note_opened(self.0.caller.process);
        }
    }

    /// Starts a thread at the running thread's time.
    pub fn spawn(&self, body: impl FnOnce() + 'static) -> Result<ThreadHandle> {
        let body = || {
            body();
            Ok(())
        };
        self.0.runtime()?.spawn(self.0.caller, Box::new(body))
    }

    /// Gives way until `deadline`, until the thread is [unparked](Machine::unpark), or until
    /// something happens in the process that it may be looking for.
    pub fn pause(&self, why: Pause, deadline: Instant) {
        let why = match why {
            Pause::PollsCq(cq) => Blocked::Polling(Probe::Cq(cq)),
            Pause::PollsEvents(source) => Blocked::Polling(Probe::Events(source)),
            Pause::PollsFullQueue => Blocked::Polling(Probe::FullQueue),
            Pause::PollsMemory => Blocked::Polling(Probe::Memory(0)),
            Pause::Polls => Blocked::Polling(Probe::Other),
            Pause::Waits(sources) => Blocked::Waiting(sources.into()),
            Pause::Locks => Blocked::Locking,
            Pause::Outside(reason) => Blocked::Outside(reason),
            Pause::Serves => Blocked::Serving,
        };
        let runtime = self.0.shared.runtime();
        runtime.world().core.block(self.0.caller, why, deadline);
        let _ = self.0.shared.suspend(runtime);
    }

    /// Whether a source holds an event. It takes no time.
    pub fn is_ready(&self, source: WaitSource) -> Result<bool> {
        Ok(self.0.runtime()?.world().ready_at(self.0.caller, source)? == Instant::ZERO)
    }

    /// Tells the checker that the adapter used registered memory which the process has unmapped.
    pub fn report_unmapped(&self, span: Span) {
        self.0.shared.runtime().world().core.dma_hit_unmapped(self.0.caller.process, span);
    }

    /// Ends the process. Its threads unwind, and its peers hear of it. What it leaves behind is a
    /// leak only if it ended `willingly`.
    pub fn end(&self, willingly: bool) {
        let mut world = self.0.shared.runtime().world();
        if !willingly {
            world.core.checker.excuse_leaks(self.0.caller.process);
        }
        world.end_process(self.0.caller.process, Ending::Exit);
    }

    /// Whether the process has ended, by any cause.
    pub fn has_ended(&self) -> bool {
        self.0.shared.runtime().world().core.processes[self.0.caller.process].ended.is_some()
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}

impl fmt::Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guest").field(&self.0.caller).finish()
    }
}
