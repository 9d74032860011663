//! All of a simulation's state, and the loop that advances it. Nothing here blocks or runs a
//! program: the runtime does that, when told whose turn it is.

use std::collections::BTreeMap;

use verbsim_verbs::raw::*;
use verbsim_verbs::{Instant, LinkLayer};

use crate::adapter::{Ah, Changes, Channel, Cq, Keys, Pd, Qp, Srq};
use crate::arena::Arena;
use crate::check::Checker;
use crate::clock::{Clock, Timer};
use crate::cm::Cm;
use crate::config::FabricConfig;
use crate::decision::Draw;
use crate::fault::{Calls, Faults, Late};
use crate::host::{Device, Host, HostId, Process, Threads, WaitSet};
use crate::net::{Groups, IpQueues, Port, PortId};
use crate::trace::Trace;
use crate::wire::PacketPool;
use crate::{PortStats, SimBuilder, SimError, Stats};

pub(crate) struct World {
    pub qps: Arena<QpHandle, Qp>,
    pub cm: Cm,
    pub core: Core,
}

/// All that lies beneath queue pairs and the connection manager, so that one of those can be
/// borrowed together with it.
pub(crate) struct Core {
    pub config: FabricConfig,
    pub clock: Clock,
    pub trace: Trace,
    pub faults: Faults,
    pub calls: Calls,
    pub late: Late,
    pub checker: Checker,
    /// The source of what hardware leaves undefined.
    pub garbage: Draw,

    pub hosts: Vec<Host>,
    pub host_ids: BTreeMap<String, HostId>,
    pub devices: Vec<Device>,
    pub processes: Vec<Process>,
    pub threads: Threads,
    pub wait_sets: Arena<WaitSetHandle, WaitSet>,
    pub leaked_objects: u64,

    pub ports: Vec<Port>,
    pub extra_lids: Vec<PortId>,
    pub groups: Groups,
    pub ip_queues: IpQueues,
    pub pool: PacketPool,
    pub scratch_ports: Vec<PortId>,

    pub pds: Arena<PdHandle, Pd>,
    pub keys: Keys,
    pub channels: Arena<ChannelHandle, Channel>,
    pub cqs: Arena<CqHandle, Cq>,
    pub srqs: Arena<SrqHandle, Srq>,
    pub ahs: Arena<AhHandle, Ah>,
    pub changes: Changes,
}

impl Core {
    #[inline]
    pub fn link_layer(&self) -> LinkLayer {
        self.config.link_layer
    }

    #[inline]
    pub fn time_limit(&self) -> Instant {
        Instant::ZERO + self.config.timeout
    }
}

/// What the runtime must do for the simulation to go on.
pub(crate) enum Step {
    Resume(ThreadHandle),
    /// The thread's process has ended, so its stack must be unwound.
    Kill(ThreadHandle),
    Restart(HostId),
    GuestAlarm,
    /// Nothing, but a fault struck, and whoever runs the simulation may want to stop.
    Struck,
    Deadlock,
    Timeout,
}

impl World {
    pub fn new(builder: SimBuilder) -> Result<Self, SimError> {
        let SimBuilder { fabric: config, hosts, faults, observers, checks } = builder;
        let (mut clock, mut trace) = (Clock::default(), Trace::default());
        trace.observers = observers;
        let mut core = Core {
            faults: Faults::new(faults, config.seed, &mut clock)?,
            calls: Calls::default(),
            late: Late::default(),
            checker: Checker::new(checks),
            garbage: Draw::new(config.seed, "garbage"),
            config,
            clock,
            trace,
            hosts: Vec::new(),
            host_ids: BTreeMap::new(),
            devices: Vec::new(),
            processes: Vec::new(),
            threads: Threads::new(),
            wait_sets: Arena::default(),
            leaked_objects: 0,
            ports: Vec::new(),
            extra_lids: Vec::new(),
            groups: Groups::default(),
            ip_queues: IpQueues::default(),
            pool: PacketPool::default(),
            scratch_ports: Vec::new(),
            pds: Arena::default(),
            keys: Keys::default(),
            channels: Arena::default(),
            cqs: Arena::default(),
            srqs: Arena::default(),
            ahs: Arena::default(),
            changes: Changes::default(),
        };
        hosts.into_iter().try_for_each(|host| core.add_host(host).map(drop))?;
        Ok(Self { qps: Arena::default(), cm: Cm::default(), core })
    }

    /// Runs the fabric until the runtime has something to do.
    pub fn advance(&mut self) -> Step {
        if let Some(thread) = self.core.threads.doomed.pop() {
            return Step::Kill(thread);
        }
        let limit = self.core.time_limit();
        while let Some(timer) = self.core.clock.advance(limit) {
            if let Some(step) = self.fire(timer) {
                return step;
            }
        }
        if self.core.clock.next_due().is_none() {
            return Step::Deadlock;
        }
        self.core.clock.skip_to(limit);
        Step::Timeout
    }

    #[inline(always)]
    fn fire(&mut self, timer: Timer) -> Option<Step> {
        match timer {
            Timer::Arrival(port) => self.on_arrival(port),
            Timer::LinkFree(port) => self.on_link_free(port),
            Timer::Doorbell(qp) => self.on_doorbell(qp),
            Timer::AckTimeout(qp) => self.on_ack_timeout(qp),
            Timer::Overrun(cq) => self.on_overrun(cq),
            Timer::Cm(id) => self.on_cm_timer(id),
            Timer::CmJoin(id) => self.on_joined(id),
            Timer::Wake(thread) => {
                return self.core.on_wake(thread).then_some(Step::Resume(thread));
            }
            Timer::Deadline(thread) => {
                return self.core.on_deadline(thread).then_some(Step::Resume(thread));
            }
            Timer::Strike(fault) => {
                self.strike(fault);
                return Some(self.core.threads.doomed.pop().map_or(Step::Struck, Step::Kill));
            }
            Timer::Heal(fault) => self.end_fault(fault),
            Timer::Restart(host, incarnation) => {
                return self.restart(host, incarnation).then_some(Step::Restart(host));
            }
            Timer::GuestAlarm => return Some(Step::GuestAlarm),
            Timer::LateCompletion(cq) => self.core.surface_completions(cq),
            Timer::LateEvent => {
                let now = self.core.clock.now();
                self.core.surface_async_events();
                self.surface_cm_events(|due, _| due <= now);
            }
        }
        None
    }

    pub fn stats(&self) -> Stats {
        let core = &self.core;
        let ports = core.ports.iter().map(|port| PortStats {
            name: core.port_name(port),
            sent: port.counters.sent,
            received: port.counters.received,
        });
        Stats {
            now: core.clock.now(),
            trace_hash: core.trace.hash(),
            fabric: core.trace.counters,
            ports: ports.collect(),
            faults: core.faults.stats(),
            first_mishap: core.trace.first_mishap,
            live_objects: core.processes.iter().map(|process| process.objects).sum(),
            leaked_objects: core.leaked_objects,
        }
    }
}
