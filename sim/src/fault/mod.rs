//! Faults: what users ask for, and where and when it applies.

mod calls;
mod choose;
mod filter;
mod inject;
mod judge;
mod late;
mod place;
mod preempt;
mod quirk;
mod settings;
mod spec;
mod strike;
mod validate;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use calls::Calls;
use choose::Script;
pub use filter::PacketFilter;
pub use inject::Injector;
pub(crate) use judge::Crossing;
pub(crate) use late::Late;
use place::Places;
pub use quirk::Quirk;
pub use spec::Fault;
pub(crate) use spec::{Choice, Effect, Start};
use verbsim_verbs::Instant;

use crate::clock::{Clock, Timer};
use crate::decision::Draw;
use crate::net::PortId;
use crate::wire::Packet;
use crate::{FaultStats, SimError};

#[derive(Default)]
pub(crate) struct Faults {
    list: Vec<ActiveFault>,
    /// For each pair of ports with a delayed packet, when the last one arrives.
    delayed_until: BTreeMap<(PortId, PortId), Instant>,
    /// Whether the places were looked up after the last host was added.
    pub placed: bool,
    /// How many hosts and faults there were when a call last had the places looked up.
    tried_with: (usize, usize),
    pub misplaced: Option<SimError>,
    /// Their names, for the decisions that observers see.
    hosts: Vec<Arc<str>>,
    script: Option<Script>,
    /// Whether any is a timing fault, in force or not.
    pub has_timing: bool,
    /// Whether any is offered a `preempt`, in force or not.
    pub preempts: bool,
    touch_calls: bool,
    /// Whether any has struck a host, a device or a link. Until then, every port works.
    pub has_struck: bool,
}

struct ActiveFault {
    id: String,
    spec: Fault,
    draw: Draw,
    places: Places,
    /// When it is in force; empty until a fault that waits for a packet has seen it.
    window: Range<Instant>,
    /// Packets counted towards its start, and the serial number of the last.
    awaited: (u64, u64),
    matched: u64,
    hits: u64,
    /// The pairs of ports that are in a burst of losses, and whether that is IP's.
    bursts: BTreeSet<(PortId, PortId, bool)>,
    /// The packets that it holds, with their receivers and times of arrival.
    held: Vec<(PortId, Instant, Box<Packet>)>,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Struck,
    Healed,
}

impl Faults {
    pub fn new(specs: Vec<Fault>, seed: u64, clock: &mut Clock) -> Result<Self, SimError> {
        let mut faults = Self::default();
        for spec in Fault::named(specs) {
            faults.add(spec, seed, clock)?;
        }
        Ok(faults)
    }

    /// Adds a fault that has its id, and gives its index.
    fn add(&mut self, spec: Fault, seed: u64, clock: &mut Clock) -> Result<usize, SimError> {
        let (id, index) = (spec.id.clone().unwrap_or_default(), self.list.len());
        spec.check().map_err(|problem| SimError::Config(format!("fault {id}: {problem}")))?;
        if self.list.iter().any(|other| other.id == id) {
            return Err(SimError::Config(format!("two faults have the id \"{id}\"")));
        }
        self.has_timing |= spec.effect == Effect::Timing;
        self.preempts |= spec.has_quirk(Quirk::Preempt);
        self.touch_calls |= spec.effect.touches_calls();
        let mut fault = ActiveFault {
            draw: Draw::new(seed, &id),
            id,
            spec,
            places: Places::default(),
            window: Instant::MAX..Instant::MAX,
            awaited: (0, 0),
            matched: 0,
            hits: 0,
            bursts: BTreeSet::new(),
            held: Vec::new(),
            stage: Stage::Waiting,
        };
        if let Start::At(time) = fault.spec.start {
            fault.start(index, (Instant::ZERO + time).max(clock.now()), clock);
        }
        self.list.push(fault);
        self.placed = false;
        Ok(index)
    }

    /// Whether a fault may fail or delay a call, now or later.
    #[inline]
    pub fn touch_calls(&self) -> bool {
        self.touch_calls
    }

    pub fn id(&self, index: usize) -> &str {
        &self.list[index].id
    }

    pub fn stats(&self) -> Vec<FaultStats> {
        self.list.iter().map(ActiveFault::stats).collect()
    }
}

impl ActiveFault {
    fn stats(&self) -> FaultStats {
        use Effect::{LinkDown, Partition, Pause};
        let (effect, Range { start, end }) = (&self.spec.effect, self.window.clone());
        let lasts = self.spec.decides()
            || matches!(effect, Partition { .. } | LinkDown { .. } | Pause { .. });
        let window =
            (start < Instant::MAX).then(|| start..if lasts { end.max(start) } else { start });
        FaultStats { id: self.id.clone(), kind: effect.name(), window, hits: self.hits }
    }

    fn start(&mut self, index: usize, at: Instant, clock: &mut Clock) {
        self.window = at..self.spec.lasting.map_or(Instant::MAX, |duration| at + duration);
        let effect = &self.spec.effect;
        if !self.spec.decides() && !matches!(effect, Effect::Partition { .. }) {
            clock.schedule(at, Timer::Strike(index));
        } else if *effect == Effect::Hold && self.window.end < Instant::MAX {
            clock.schedule(self.window.end, Timer::Heal(index));
        }
    }
}
