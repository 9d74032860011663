//! The world owns the layers. It pops timers, and carries what one layer emits to the next.
//!
//! Nothing here blocks or runs a program: the runtime does that, when told whose turn it is.
//!
//! # One SEND
//!
//! Paths are below `sim/src`, except for those in `verbs`.
//!
//! 1. `verbs/src/safe/qp/post.rs` moves the buffer into the CQ's ledger, and calls the device.
//! 2. `runtime/device.rs` charges the call's time, and `world/call.rs` lets a fault fail it. A
//!    drop-in's post joins here.
//! 3. `nic/verbs/post.rs` writes the list of requests into the send ring, and rings one doorbell.
//! 4. `nic/dispatch.rs` gives the queue pair its turn on the link, and `nic/requester/send.rs`
//!    makes a packet.
//! 5. `fabric/transmit.rs` asks the faults for its fate, and sets a timer for its arrival. With
//!    real switches, `fabric/switched` first takes it from queue to queue.
//! 6. `world/mod.rs` pops that timer, and hands the packet to the receiving adapter.
//! 7. `nic/responder` checks it, fills a receive, queues an ACK, and writes an entry through
//!    `nic/cq.rs`.
//! 8. The ACK crosses as in steps 5 and 6, and `nic/requester/response.rs` completes the request.
//! 9. `World::settle` empties the outbox: `host` wakes the pollers, and `check` reads any events.
//! 10. `nic/verbs/cq.rs` empties the CQ's ring into a poll, and `verbs/src/safe/ledger.rs` hands
//!     the buffer back.

pub(crate) mod backtrace;
mod call;
mod stacks;
mod strike;

use std::time::Duration;

pub(crate) use call::Outcome;
pub use stacks::{Calls, StackReader};
pub(crate) use stacks::{Legacy, Stacks, Worth};
use verbsim_verbs::Instant;
use verbsim_verbs::raw::ThreadHandle;

use crate::check::{Actor, Checker, Checks, Layers};
use crate::clock::Timer;
use crate::cm::{Cm, Manager};
use crate::env::Env;
use crate::fabric::{self, Fabric};
use crate::host::{Ending, Hosts};
use crate::id::{Caller, DeviceId, HostId, PortId, ProcessId};
use crate::nic::{AddressSpace, Nic, Verbs};
use crate::observe::Trace;
use crate::outbox::Event;
use crate::topology::{FabricConfig, Target, Topology};
use crate::{
    Diagnosis, Fault, Hang, HostConfig, Observer, PortStats, ProgramFailure, RefusedCall, Rule,
    SimError, Stats, observe,
};

/// The rules for which the adapter must look at the memory of requests.
const OF_BUFFERS: [Rule; 4] =
    [Rule::BufferChanged, Rule::BuffersOverlap, Rule::BufferFreed, Rule::DestinationChanged];

/// What a world is made from.
pub(crate) struct Plan {
    pub seed: u64,
    pub timeout: Duration,
    pub fabric: FabricConfig,
    pub hosts: Vec<HostConfig>,
    pub faults: Vec<Fault>,
    pub checks: Checks,
    pub stacks: Stacks,
    pub observers: Vec<Box<dyn Observer>>,
}

impl Default for Plan {
    fn default() -> Self {
        let (fabric, hosts, faults, checks, stacks, observers) = Default::default();
        Self {
            seed: 1,
            timeout: Duration::from_secs(600),
            fabric,
            hosts,
            faults,
            checks,
            stacks,
            observers,
        }
    }
}

/// Whoever has a layer take a step must [`settle`](Self::settle) it.
pub(crate) struct World {
    pub env: Env,
    pub fabric: Fabric,
    pub nic: Nic,
    pub cm: Cm,
    pub hosts: Hosts,
    pub stacks: Stacks,
    checker: Checker,
    leaked_objects: u64,
    /// How many calls have been refused.
    pub refusals: u64,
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

/// Lends the layers to be read, and leaves the checker free to take notes.
macro_rules! view {
    ($it:ident, $actor:expr) => {
        &Layers {
            env: &$it.env,
            fabric: &$it.fabric,
            nic: &$it.nic,
            cm: &$it.cm,
            hosts: &$it.hosts,
            actor: $actor,
        }
    };
}

impl World {
    pub fn new(plan: Plan) -> Result<Self, SimError> {
        let Plan { seed, timeout, mut fabric, hosts, faults, checks, stacks, observers } = plan;
        if faults.iter().any(Fault::needs_queues) {
            fabric.switches.get_or_insert_default();
        }
        let (topology, trace) = (Topology::new(fabric, &hosts)?, Trace::new(observers));
        let mut env = Env::new(seed, Instant::ZERO + timeout, topology, trace);
        for fault in Fault::named(faults) {
            env.add_fault(fault)?;
        }
        let mut world = Self {
            fabric: Fabric::new(&env),
            env,
            nic: Nic::new(OF_BUFFERS.into_iter().any(|rule| checks.wants(rule))),
            cm: Cm::default(),
            hosts: Hosts::new(),
            stacks,
            checker: Checker::new(checks),
            leaked_objects: 0,
            refusals: 0,
        };
        hosts.into_iter().try_for_each(|host| world.add_host(host).map(drop))?;
        world.env.topology.check_cables(|_| false)?;
        Ok(world)
    }

    pub fn add_host(&mut self, config: HostConfig) -> Result<HostId, SimError> {
        let host = self.env.topology.add_host(config)?;
        self.env.faults.unplace();
        self.fabric.grow(&self.env.topology);
        self.nic.add_host(&self.env.topology, host);
        self.hosts.add_host();
        Ok(host)
    }

    /// Starts a process, with its host's first device open.
    pub fn add_process(
        &mut self,
        host: HostId,
        program: Option<String>,
        memory: AddressSpace,
    ) -> Caller {
        let process = self.hosts.add_process(&mut self.env, host, program);
        let caller =
            Caller { process, device: DeviceId(self.env.topology[host].devices.start), context: 0 };
        self.nic.add_process(&self.env.topology, caller, memory);
        caller
    }

    /// Destroys a process's objects, and dooms its threads. Its handles are void from here on.
    pub fn end_process(&mut self, id: ProcessId, ending: Ending) {
        if self.hosts.end_process(&mut self.env, id, ending) && ending != Ending::Shutdown {
            self.nic.hand_on(|owner| owner.process == id);
            let objects = self.count(id);
            if ending == Ending::Exit && objects > 0 {
                self.leaked_objects += objects;
                self.tell(Event::Exiting(id));
            }
            self.manager().close(id);
            self.nic.close(&mut self.env, &mut self.fabric, id);
            self.hosts.close_wait_sets(id);
            self.hosts.sockets.close_all(&mut self.env, id);
        }
        self.settle(Actor::Other);
    }

    /// Destroys the objects of one context, as the kernel does when its file is closed.
    pub fn close_context(&mut self, context: Caller) {
        self.nic.hand_on(|owner| owner == context);
        self.tell(Event::Closing(context));
        let before = self.nic.count(context.process);
        self.nic.close_context(&mut self.env, &mut self.fabric, context);
        self.leaked_objects += before - self.nic.count(context.process);
    }

    fn count(&self, process: ProcessId) -> u64 {
        self.nic.count(process) + self.cm.count(process) + self.hosts.wait_sets().count(process)
    }

    /// The verbs of one context.
    #[inline(always)]
    pub fn verbs(&mut self, caller: Caller) -> Verbs<'_> {
        self.nic.verbs(&mut self.env, &mut self.fabric, caller)
    }

    /// The connection manager's calls.
    pub fn manager(&mut self) -> Manager<'_> {
        self.cm.over(&mut self.nic, &mut self.fabric, &mut self.env)
    }

    /// Runs the fabric until the runtime has something to do.
    pub fn advance(&mut self) -> Step {
        if let Some(thread) = self.hosts.take_doomed() {
            return Step::Kill(thread);
        }
        let limit = self.env.time_limit();
        self.fabric.note_disturbance(&self.env);
        while let Some(timer) = self.env.clock.advance(limit) {
            if let Some(step) = self.fire(timer) {
                return step;
            }
            self.settle(Actor::Other);
        }
        if self.env.clock.next_due().is_none() {
            return Step::Deadlock;
        }
        self.env.clock.skip_to(limit);
        Step::Timeout
    }

    #[inline(always)]
    fn fire(&mut self, timer: Timer) -> Option<Step> {
        let Self { env, fabric, nic, hosts, .. } = self;
        match timer {
            Timer::Arrival(port) => self.deliver(port),
            Timer::LinkFree(port) => {
                if fabric.is_freed(env, port) {
                    nic.on_link_free(env, fabric, port);
                }
            }
            Timer::Switches => self.run_switches(),
            Timer::Doorbell(qp) => nic.on_doorbell(env, fabric, qp),
            Timer::AckTimeout(qp) => nic.on_ack_timeout(env, fabric, qp),
            Timer::Overrun(cq) => nic.on_overrun(env, fabric, cq),
            Timer::LateCompletion(cq) => nic.on_late_completion(env, fabric, cq),
            Timer::Landing(qp) => nic.on_landing(env, fabric, qp),
            Timer::LateEvent => {
                nic.on_late_event(env);
                self.manager().on_late_event();
            }
            Timer::Cm(id) => self.manager().on_timer(id),
            Timer::CmJoin(id) => self.manager().on_joined(id),
            Timer::Wake(it) => return hosts.on_wake(env.now(), it).then_some(Step::Resume(it)),
            Timer::Deadline(it) => {
                return hosts.on_deadline(&mut env.clock, it).then_some(Step::Resume(it));
            }
            Timer::Strike(fault) => {
                self.strike(fault);
                return Some(self.hosts.take_doomed().map_or(Step::Struck, Step::Kill));
            }
            Timer::Heal(fault) => {
                fabric.note_disturbance(env);
                self.heal(fault);
            }
            Timer::Restart(host, life) => {
                return self.restart(host, life).then_some(Step::Restart(host));
            }
            Timer::Socket(socket) => hosts.sockets.on_timer(env, fabric, socket),
            Timer::GuestAlarm => return Some(Step::GuestAlarm),
        }
        None
    }

    #[inline(never)]
    fn run_switches(&mut self) {
        let Self { env, fabric, nic, .. } = self;
        let news = fabric.on_switch_timer(env);
        nic.prefetch(env, news);
        fabric.land_all(env);
        while let Some(port) = fabric.news().resumed.pop() {
            nic.on_resumed(env, fabric, port);
        }
        let mut freed = std::mem::take(&mut fabric.news().freed);
        freed.drain(..).for_each(|port| nic.on_link_free(env, fabric, port));
        fabric.news().freed = freed;
    }

    /// Carries the packets that have reached a port to the layer that each is for.
    #[inline(always)]
    fn deliver(&mut self, port: PortId) {
        if !self.fabric.has_arrivals(&mut self.env, port) {
            return;
        }
        while let Some(packet) = self.fabric.next_arrival(&mut self.env, port) {
            let Self { env, fabric, nic, .. } = self;
            let taken = match fabric.admit(env, port, &packet) {
                Ok(Target::Group) => nic.receive_multicast(env, fabric, port, &packet),
                Ok(_) if packet.is_management() => self.manager().receive(port, &packet),
                Ok(_) => nic.receive(env, fabric, port, &packet),
                Err(reason) => Err(reason),
            };
            if let Err(reason) = taken {
                fabric::refuse(&mut self.env, port, &packet, reason);
            }
            if !self.env.outbox.events.is_empty() {
                self.check(if packet.forged { Actor::Forgery } else { Actor::Other });
            }
            self.fabric.recycle(packet);
        }
        self.nic.end_train(&mut self.env, &mut self.fabric);
    }

    /// Ends a step: wakes the threads that it concerns, and has the checker read what happened.
    #[inline(always)]
    pub fn settle(&mut self, actor: Actor) {
        let Env { outbox, clock, .. } = &mut self.env;
        if !outbox.wakeups.is_empty() {
            self.hosts.on_wakeups(clock, &mut outbox.wakeups);
        }
        if !outbox.events.is_empty() {
            self.check(actor);
        }
    }

    #[inline(never)]
    fn check(&mut self, actor: Actor) {
        let mut events = std::mem::take(&mut self.env.outbox.events);
        if self.checker.is_on() {
            let view = view!(self, actor);
            events.drain(..).for_each(|event| self.checker.read(view, event));
            self.show_findings();
        }
        events.clear();
        self.env.outbox.events = events;
    }

    fn show_findings(&mut self) {
        self.checker
            .take_new()
            .for_each(|finding| self.env.show(|_| observe::Event::Found(finding)));
    }

    /// Tells the checker of something that no layer knows.
    pub fn tell(&mut self, event: Event) {
        self.env.emit(event);
        self.settle(Actor::Other);
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let mut diagnosis = self.checker.diagnosis(view!(self, Actor::Other));
        self.stacks.fill(diagnosis.stacks_mut());
        diagnosis
    }

    pub fn refused_calls(&self) -> Vec<RefusedCall> {
        let mut refused = self.checker.refused_calls();
        self.stacks.fill(refused.iter_mut().map(|refused| &mut refused.stack));
        refused
    }

    /// Fails if the checker has found an error so far, or a warning in a strict run.
    pub fn verdict(&self) -> Result<(), SimError> {
        let (seed, diagnosis) = (self.env.seed(), self.diagnosis());
        let fails = diagnosis.findings.iter().any(|found| self.checker.is_failed_by(found.rule));
        if fails { Err(SimError::Found { seed, diagnosis }) } else { Ok(()) }
    }

    /// Whether warnings fail the run.
    pub fn is_strict(&self) -> bool {
        self.checker.is_strict()
    }

    pub fn explain_hang(&mut self) -> Hang {
        let mut hang = self.checker.explain_hang(view!(self, Actor::Other));
        self.stacks.fill(hang.diagnosis.stacks_mut());
        self.show_findings();
        hang
    }

    /// The failure, now, of a thread's program.
    pub fn program_failure(&mut self, thread: ThreadHandle, message: String) -> ProgramFailure {
        self.tell(Event::Failed(self.hosts.threads().owner(thread).process));
        let host = self.env.topology.host_name(self.hosts.threads().owner(thread).device).into();
        let (seed, at) = (self.env.seed(), self.env.now());
        ProgramFailure { seed, at, host, message, diagnosis: self.diagnosis() }
    }

    pub fn stats(&self) -> Stats {
        let Env { topology, trace, faults, .. } = &self.env;
        let ports = topology.port_ids().map(|port| {
            let fabric::PortCounters { sent, received, .. } = self.fabric.counters(port);
            let (name, counters) = (topology.port_name(port), self.nic.counters(port));
            PortStats { name, sent, received, counters }
        });
        let (switches, links) = self.fabric.stats(&self.env);
        Stats {
            now: self.env.now(),
            trace_hash: trace.hash(),
            fabric: trace.counters,
            ports: ports.collect(),
            switches,
            links,
            faults: faults.stats(),
            first_mishap: trace.first_mishap(),
            met: trace.met,
            live_objects: self.hosts.process_ids().map(|process| self.count(process)).sum(),
            leaked_objects: self.leaked_objects,
        }
    }
}
