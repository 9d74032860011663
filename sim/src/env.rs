//! What every layer is lent for a step: the time, the topology, the faults, the trace and the outbox.

use std::ops::Range;

use verbsim_verbs::Instant;

use crate::arena::{Arena, Handle};
use crate::clock::Clock;
use crate::decision::{Draw, Key, Ordinals, Series, Subject};
use crate::fault::{Faults, QuirkDraw};
use crate::id::{DeviceId, FaultId, ProcessId, Site};
use crate::observe::{self, PacketView, Trace};
use crate::outbox::{Audience, Event, Grave, Outbox, Wakeup};
use crate::topology::{Target, Topology};
use crate::wire::Packet;
use crate::{Fault, SimError};

pub(crate) struct Env {
    pub clock: Clock,
    pub topology: Topology,
    pub faults: Faults,
    pub ordinals: Ordinals,
    pub trace: Trace,
    pub outbox: Outbox,
    /// The call in hand.
    pub site: Site,
    seed: u64,
    time_limit: Instant,
    garbage: Draw,
}

impl Env {
    pub fn new(seed: u64, time_limit: Instant, topology: Topology, trace: Trace) -> Self {
        let (clock, faults, ordinals, outbox, site) = Default::default();
        let garbage = Draw::new(seed, "garbage");
        Self { clock, topology, faults, ordinals, trace, outbox, site, seed, time_limit, garbage }
    }

    #[inline(always)]
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// When an unfinished run fails.
    #[inline]
    pub fn time_limit(&self) -> Instant {
        self.time_limit
    }

    /// The source of what hardware leaves undefined.
    #[inline(always)]
    pub fn garbage(&self) -> Draw {
        self.garbage.and(self.trace.hash())
    }

    /// Adds a fault that has its id.
    pub fn add_fault(&mut self, fault: Fault) -> Result<FaultId, SimError> {
        let is_drawn = fault.start_time().is_none() && fault.awaited_packet().is_none();
        let id = self.faults.add(fault, self.seed, self.time_limit, &mut self.clock)?;
        if is_drawn {
            let (fault, start) = (self.faults.id(id), self.faults.window(id).start);
            self.trace.emit(self.clock.now(), || observe::Event::Drawn { fault, start });
        }
        Ok(id)
    }

    /// Adds words, at the present time, to the trace hash.
    #[inline(always)]
    pub fn record<const N: usize>(&mut self, words: [u64; N]) {
        self.trace.record(self.clock.now(), words);
    }

    /// Queues an event for the checker.
    #[inline]
    pub fn emit(&mut self, event: Event) {
        self.outbox.events.push(event);
    }

    /// Takes an object out of its arena, and tells the checker. `number` is its QPN or key.
    pub fn destroy<H: Handle, T>(
        &mut self,
        arena: &mut Arena<H, T>,
        handle: H,
        number: Option<u32>,
    ) -> T {
        let (owner, made) = (arena.owner(handle), arena.site(handle));
        self.emit(Event::Destroyed(Grave {
            noun: H::NOUN,
            handle: handle.bits(),
            number,
            owner,
            made,
        }));
        arena.remove(handle)
    }

    /// Queues a wake-up for the threads of a process.
    #[inline(always)]
    pub fn wake(&mut self, process: ProcessId, audience: Audience) {
        let wakeups = &mut self.outbox.wakeups;
        if wakeups.last().is_none_or(|last| (last.process, last.audience) != (process, audience)) {
            wakeups.push(Wakeup { process, audience, ticket: self.clock.take_ticket() });
        }
    }

    /// Tells the user's observers. With none, this costs one branch.
    #[inline(always)]
    pub fn show<'a>(&'a mut self, event: impl FnOnce(&'a Topology) -> observe::Event<'a>) {
        let topology = &self.topology;
        self.trace.emit(self.clock.now(), || event(topology));
    }

    #[inline(always)]
    pub fn show_packet<'a>(
        &'a mut self,
        packet: &'a Packet,
        target: Target,
        event: impl FnOnce(PacketView<'a>) -> observe::Event<'a>,
    ) {
        self.show(|topology| event(PacketView { packet, target, topology }));
    }

    /// Offers a quirk, on its `nth` occasion, to the faults that cover any of these ports.
    #[inline(always)]
    pub fn offer_quirk(&mut self, ports: Range<u32>, key: &Key, nth: u64) -> Option<QuirkDraw> {
        let Self { faults, clock, topology, trace, .. } = self;
        faults.offer_quirk(clock.now(), topology, trace, ports, key, nth)
    }

    /// When a device's next event of one kind is due, if a timing fault makes it late.
    pub fn event_due(&mut self, device: DeviceId, subject: Subject) -> Option<Instant> {
        let (host, ports) = (self.topology[device].host, self.topology[device].ports.clone());
        let nth = u64::from(self.ordinals.next(host, Series::Events(subject))) + 1;
        let late = self.offer_quirk(ports, &Key::on(host, subject, &[nth]), nth)?;
        Some(self.now() + late.duration())
    }
}
