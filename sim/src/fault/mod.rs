//! Faults: what users ask for, and where and when it applies.

mod judge;
mod spec;
mod strike;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) use judge::Crossing;
use spec::{Effect, Start};
pub use spec::{Fault, PacketFilter};
use verbsim_verbs::Instant;

use crate::clock::{Clock, Timer};
use crate::decision::Draw;
use crate::net::PortId;
use crate::world::Core;
use crate::{FaultStats, Packets, SimError};

/// The ports of a host, a device or one port are consecutive.
type Place = Range<u32>;

#[derive(Default)]
pub(crate) struct Faults {
    list: Vec<ActiveFault>,
    /// For each pair of ports with a delayed packet, when the last one arrives.
    delayed_until: BTreeMap<(PortId, PortId), Instant>,
    /// Whether the places were looked up after the last host was added.
    pub placed: bool,
    pub misplaced: Option<SimError>,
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
    /// The pairs of ports that are in a burst of losses.
    bursts: BTreeSet<(PortId, PortId)>,
}

/// A fault's names, looked up. A name that no host has yet stands for no port.
#[derive(Default)]
struct Places {
    filter: Filter,
    trigger: Filter,
    /// What a fault of a host, device or link strikes.
    subject: Place,
    /// Each port's group in a partition.
    sides: Vec<Option<usize>>,
}

#[derive(Default)]
struct Filter {
    from: Place,
    to: Place,
    packets: Packets,
}

impl Faults {
    pub fn new(specs: Vec<Fault>, seed: u64, clock: &mut Clock) -> Result<Self, SimError> {
        let (mut faults, mut ids, mut of_kind) =
            (Self::default(), BTreeSet::new(), BTreeMap::new());
        for (index, spec) in specs.into_iter().enumerate() {
            let ordinal = of_kind.entry(spec.effect.name()).and_modify(|n| *n += 1).or_insert(1);
            let id = spec.id.clone().unwrap_or_else(|| format!("{}{ordinal}", spec.effect.name()));
            spec.check().map_err(|problem| SimError::Config(format!("fault {id}: {problem}")))?;
            if !ids.insert(id.clone()) {
                return Err(SimError::Config(format!("two faults have the id \"{id}\"")));
            }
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
            };
            if let Start::At(time) = fault.spec.start {
                fault.start(index, Instant::ZERO + time, clock);
            }
            faults.list.push(fault);
        }
        Ok(faults)
    }

    pub fn stats(&self) -> Vec<FaultStats> {
        self.list
            .iter()
            .map(|fault| FaultStats { id: fault.id.clone(), hits: fault.hits })
            .collect()
    }
}

impl ActiveFault {
    fn start(&mut self, index: usize, at: Instant, clock: &mut Clock) {
        self.window = at..self.spec.lasting.map_or(Instant::MAX, |duration| at + duration);
        let effect = &self.spec.effect;
        if !effect.is_per_packet() && !matches!(effect, Effect::Partition { .. }) {
            clock.schedule(at, Timer::Strike(index));
        }
    }
}

impl Core {
    /// Hosts may be added until a fault could first apply. From then on, an unknown name fails the run.
    #[inline]
    pub fn keep_faults_placed(&mut self) {
        if !self.faults.placed {
            self.faults.misplaced = self.place_faults().err();
        }
    }

    /// Looks up the places that faults name, as far as it can, and reports the first that is unknown.
    pub fn place_faults(&mut self) -> Result<(), SimError> {
        let mut result = Ok(());
        for index in 0..self.faults.list.len() {
            let fault = &self.faults.list[index];
            let mut problem = None;
            let places = self.places_of(&fault.spec, &mut problem);
            if let (Ok(()), Some(problem)) = (&result, problem) {
                result = Err(SimError::Config(format!("fault {}: {problem}", fault.id)));
            }
            self.faults.list[index].places = places;
        }
        self.faults.placed = true;
        result
    }

    fn places_of(&self, spec: &Fault, problem: &mut Option<String>) -> Places {
        let mut find = |name: &str| {
            self.place(name).unwrap_or_else(|unknown| {
                problem.get_or_insert(unknown);
                0..0
            })
        };
        let mut filter = |filter: &PacketFilter| Filter {
            from: filter.from.as_deref().map_or(0..u32::MAX, &mut find),
            to: filter.to.as_deref().map_or(0..u32::MAX, &mut find),
            packets: filter.packets,
        };
        let mut places = Places { filter: filter(&spec.filter), ..Places::default() };
        if let Start::After { filter: trigger, .. } = &spec.start {
            places.trigger = filter(trigger);
        }
        match &spec.effect {
            Effect::Crash { host } if host.contains('/') => {
                problem.get_or_insert(format!("a crash takes a whole host, not \"{host}\""));
            }
            Effect::Crash { host: place }
            | Effect::LinkDown { place }
            | Effect::DeviceRemove { place } => {
                places.subject = find(place);
            }
            Effect::Partition { groups } => {
                places.sides = vec![None; self.ports.len()];
                let mut twice = None;
                for (side, group) in groups.iter().enumerate() {
                    for name in group {
                        for port in find(name) {
                            if *places.sides[port as usize].get_or_insert(side) != side {
                                twice = Some(format!("\"{name}\" is in two groups"));
                            }
                        }
                    }
                }
                *problem = problem.take().or(twice);
            }
            _ => {}
        }
        places
    }

    fn place(&self, name: &str) -> Result<Place, String> {
        let (host, device) = name.split_once('/').map_or((name, None), |(h, d)| (h, Some(d)));
        let id = self.host_named(host).ok_or_else(|| format!("there is no host \"{host}\""))?;
        let Some(device) = device else { return Ok(self.hosts[id].ports.clone()) };
        let (device, port) = device.split_once(':').map_or((device, None), |(d, p)| (d, Some(p)));
        let found = self.device_named(id, device);
        let ports =
            &self.devices[found.ok_or_else(|| format!("{host} has no device \"{device}\""))?].ports;
        let Some(port) = port else { return Ok(ports.clone()) };
        let found = port.parse::<usize>().ok().and_then(|n| ports.clone().nth(n.checked_sub(1)?));
        found.map(|id| id..id + 1).ok_or_else(|| format!("{host}/{device} has no port \"{port}\""))
    }
}
