//! The seam for programs that run outside this process, such as those of `verbsim exec`.
//!
//! A simulated thread stands in for each real one, and makes its calls on the ordinary `Device`.

mod cm;
mod fork;
mod inventory;
mod ip;
mod resources;
mod tell;
pub mod verbs;

use std::borrow::Cow;
use std::cell::RefMut;
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

pub use fork::Inheritable;
pub use inventory::{DeviceFacts, Devices, PortFacts};
pub use ip::{HostNetwork, PortStatus};
pub use resources::{Object, Resource};
pub use tell::CLOSED_CONTEXT;
use verbsim_verbs::raw::{CqHandle, Device, ThreadHandle, WaitSource};
use verbsim_verbs::{Instant, LinkLayer, Result};

pub use crate::cm::{CmRoute, Ece};
use crate::decision::Draw;
pub use crate::decision::SyncPoint;
pub use crate::fabric::{IpPacket, Passage};
use crate::host::{Blocked, Ending, Hosts, Probe};
pub use crate::id::CallSite;
use crate::id::{HostId, PortId};
pub use crate::inbox::{Backlog, Changed};
use crate::nic::AddressSpace;
pub use crate::nic::{Hold, Memory, PageTable, Pages, Span, USER_ADDRESSES};
use crate::outbox::Event;
pub use crate::outbox::Stale;
use crate::runtime::{Shared, SimDevice};
use crate::topology::Topology;
pub use crate::world::{Calls, StackReader};
use crate::world::{World, Worth};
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
    /// Its IPv6 address. Only a RoCE port has one, which is its first GID.
    pub link_local: Option<Ipv6Addr>,
    /// The name that its address resolves to.
    pub known_as: String,
}

impl Interface {
    fn of(topology: &Topology, port: PortId) -> Self {
        let port = &topology[port];
        let (host, name) = (topology[port.host].name.to_string(), port.interface());
        let gid = port.gid(0).filter(|_| port.link_layer == LinkLayer::Roce);
        let link_local = gid.map(|gid| gid.0.into());
        Self { known_as: host.clone(), host, name, ip: port.ip(), link_local }
    }

    fn management(topology: &Topology, host: HostId) -> Option<Self> {
        let (ip, host) =
            (topology.management_address(host)?.into(), topology[host].name.to_string());
        Some(Self {
            known_as: format!("{host}{MANAGEMENT_SUFFIX}"),
            host,
            name: "mgmt0".into(),
            ip,
            link_local: None,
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
        sim.shared.runtime().allow_blocking();
        Self(Arc::clone(&sim.shared))
    }

    #[inline]
    fn world(&self) -> RefMut<'_, World> {
        self.0.runtime().world()
    }

    /// Asks about the host of this name, if there is one.
    fn at<T>(&self, host: &str, ask: impl FnOnce(&mut World, HostId) -> T) -> Option<T> {
        let mut world = self.world();
        world.env.topology.host_named(host).map(|host| ask(&mut world, host))
    }

    /// A random number that follows from the seed and the arguments.
    pub fn draw(&self, purpose: &str, ordinal: u64) -> u64 {
        Draw::new(self.world().env.seed(), purpose).and(ordinal).bits()
    }

    /// Adds a word, at the running thread's time, to the hash of all that happens.
    pub fn record(&self, word: u64) {
        let now = self.now();
        self.world().env.trace.record(now, [word]);
    }

    /// How many packets have been sent so far.
    pub fn packets(&self) -> u64 {
        self.world().env.trace.counters.packets
    }

    /// Every host's interfaces, in order: its ports', and then that on the management network.
    pub fn interfaces(&self) -> Vec<Interface> {
        let topology = &self.world().env.topology;
        let of_host = |host: HostId| {
            let ports = topology[host].port_ids().map(|port| Interface::of(topology, port));
            ports.chain(Interface::management(topology, host))
        };
        topology.host_ids().flat_map(of_host).collect()
    }

    /// The prefix length of each [interface's](Self::interfaces) network.
    pub fn prefix_len(&self) -> u8 {
        self.world().env.topology.network().prefix_len
    }

    /// Whether a fault may fail or delay a call, so that none can be answered in advance.
    pub fn faults_touch_calls(&self) -> bool {
        self.world().env.faults.touch_calls()
    }

    /// Has `reader` take the stacks of these calls.
    pub fn take_stacks(&self, calls: Calls, reader: StackReader) {
        let stacks = &mut self.world().stacks;
        stacks.want(calls);
        stacks.reader = Some(reader);
    }

    /// Whether the stack of any of the next so many calls is to be taken.
    #[inline]
    pub fn takes_stack_within(&self, calls: u64) -> bool {
        self.world().stacks.wants_within(calls)
    }

    /// The findings so far.
    pub fn findings(&self) -> Vec<crate::Finding> {
        self.world().diagnosis().findings
    }

    /// The calls that findings, causes and refusals name so far.
    pub fn named_calls(&self) -> BTreeSet<u64> {
        self.world().named_calls()
    }

    /// Whether any fault may preempt a thread at a [`SyncPoint`], now or later. It changes only when
    /// a fault is [injected](Self::inject).
    pub fn varies_schedule(&self) -> bool {
        self.world().env.faults.preempts()
    }

    /// Adds a fault, which starts now.
    pub fn inject(&self, fault: Fault) -> Result<(), SimError> {
        self.world().inject(fault).map(drop)
    }

    /// Starts a process with no thread.
    pub fn start(&self, host: &str, program: &str, memory: Box<dyn Memory>) -> Result<Guest> {
        let id = self
            .at(host, |_, id| id)
            .ok_or_else(|| error!(ENOENT, "there is no host \"{host}\""))?;
        ensure!(self.life_of(host).is_some(), EHOSTUNREACH, "{host} has crashed");
        Ok(Guest(self.0.open(id, Some(program.into()), AddressSpace::Guest(memory))))
    }

    /// The running thread's time.
    pub fn now(&self) -> Instant {
        self.world().thread_time()
    }

    /// The fabric's time, which the running thread may be ahead of.
    pub fn fabric_time(&self) -> Instant {
        self.world().env.clock.now()
    }

    /// Moves the running thread's time on to `time`, without giving way.
    pub fn spend_until(&self, time: Instant) {
        let mut world = self.world();
        let ahead = time - world.thread_time();
        world.spend(ahead);
    }

    /// Gives way until the fabric has reached the running thread's time.
    pub fn catch_up(&self) {
        let runtime = self.0.runtime();
        let blocked = runtime.world().catch_up();
        if blocked {
            // Only the driver is told of errors, and it calls `run_to`.
            let _ = self.0.suspend(runtime);
        }
    }

    /// Ends a thread's [pause](Guest::pause) soon.
    pub fn unpark(&self, thread: ThreadHandle) {
        let world = &mut *self.world();
        world.hosts.rouse(&mut world.env.clock, thread);
    }

    /// When the simulation next has something to do.
    pub fn next_due(&self) -> Option<Instant> {
        self.world().env.clock.next_due()
    }

    /// Who waits for what, as the report of a hang would have it now.
    pub fn explain_hang(&self) -> crate::Hang {
        self.world().explain_hang()
    }

    /// Whether every program has ended.
    pub fn is_finished(&self) -> bool {
        self.0.runtime().is_finished()
    }

    /// For the simulation's owner: runs it until `time`, or until it is finished or `done` holds.
    pub fn run_to(&self, time: Instant, done: &mut dyn FnMut() -> bool) -> Result<(), SimError> {
        let runtime = self.0.runtime();
        runtime.place_faults()?;
        self.spend_until(time);
        let blocked = runtime.world().catch_up();
        // The thread that keeps pace is no program's, and has no place in the report of a hang.
        runtime.world().hosts.mark_serving();
        if blocked { self.0.schedule(&mut || runtime.is_finished() || done()) } else { Ok(()) }
    }
}

/// A process outside this one, through one of its contexts.
pub struct Guest(SimDevice);

impl Guest {
    #[inline]
    fn world(&self) -> RefMut<'_, World> {
        self.0.shared.runtime().world()
    }

    /// Its calls. They must come from threads that it [spawned](Self::spawn).
    pub fn device(&self) -> &dyn Device {
        &self.0
    }

    /// Opens another context of the same process, in no time.
    pub fn open(&self, device: &str) -> Result<Self> {
        let (caller, info) = self.0.runtime()?.world().verbs(self.0.caller).open(device, None)?;
        Ok(Self(SimDevice::new(&self.0.shared, caller, info)))
    }

    /// The same as the program's own call, which takes time and may meet a fault.
    pub fn open_device(&self, device: &str) -> Result<Self> {
        let (caller, info) =
            self.0.control(Call::OpenDevice, |w, caller| w.verbs(caller).open(device, None))?;
        Ok(Self(SimDevice::new(&self.0.shared, caller, info)))
    }

    /// Tells the checker that the program itself has opened a device, as one that means to use it.
    pub fn note_opened(&self) {
        let now = self.world().thread_time();
        self.world().tell(Event::Opened(self.0.caller.process, now));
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
        /// A poller is parked for this long only when it has found nothing for far longer.
        const LONG: Duration = Duration::from_micros(200);
        let why = match why {
            Pause::PollsCq(cq) => {
                let env = &mut self.world().env;
                if deadline > env.now() + LONG {
                    env.emit(Event::Starved(cq, deadline));
                }
                Blocked::Polling(Probe::Cq(cq))
            }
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
        runtime.world().block(self.0.caller, why, deadline);
        let _ = self.0.shared.suspend(runtime);
    }

    /// Says that the running thread, which this guest [spawned](Self::spawn), has come to `point`.
    /// If a fault preempts it there, it gives way until that is over; nothing
    /// [unparks](Machine::unpark) it sooner. Otherwise this takes no time.
    #[inline]
    pub fn sync_point(&self, point: SyncPoint) {
        let offer = |it: &mut World| {
            it.env.faults.preempts() && it.hosts.offer_preemption(&mut it.env, self.0.caller, point)
        };
        let is_preempted = offer(&mut self.world());
        if is_preempted {
            self.0.sit_out(self.0.shared.runtime());
        }
    }

    /// The events of a source. It takes no time.
    /// Its next change, or its end, puts the `watcher`'s key on its list.
    pub fn backlog(&self, source: WaitSource, watcher: Option<(Changed, u64)>) -> Result<Backlog> {
        let world = self.0.runtime()?.world();
        Hosts::backlog(&world.nic, &world.cm, self.0.caller, source, watcher)
    }

    /// Counts a call of the running thread that is not the device's, so that a finding can name it.
    pub fn note_call(&self) -> Option<CallSite> {
        let mut world = self.world();
        world.begin_call();
        world.note_stack(self.0.caller, || Worth::Lasting);
        world.env.site.take()
    }

    /// Tells the checker that the adapter used registered memory which the process can no longer
    /// see, and how that came about if it is known.
    pub fn report_unmapped(&self, span: Span, stale: Option<Stale>) {
        let (process, stale) = (self.0.caller.process, stale.map(Box::new));
        self.world().tell(Event::Unmapped { process, addr: span.addr, len: span.len, stale });
    }

    /// Ends the process. Its threads unwind, and its peers hear of it. What it leaves behind is a
    /// leak only if it ended `willingly`.
    pub fn end(&self, willingly: bool) {
        let mut world = self.world();
        if !willingly {
            world.tell(Event::LeaksExcused(self.0.caller.process));
        }
        world.end_process(self.0.caller.process, Ending::Exit);
    }

    /// Tells the checker that the program has given up, or has crashed of itself.
    pub fn note_failure(&self) {
        self.world().tell(Event::Failed(self.0.caller.process));
    }

    /// Whether the process has ended, by any cause.
    pub fn has_ended(&self) -> bool {
        self.world().hosts.process(self.0.caller.process).ended.is_some()
    }
}

verbsim_abi::prints!(Debug for Machine: |_, f| f.debug_struct("Machine").finish_non_exhaustive());
verbsim_abi::prints!(Debug for Guest: |it, f| f.debug_tuple("Guest").field(&it.0.caller).finish());
