//! Looking up the hosts, devices and ports that faults name.

use std::collections::BTreeSet;
use std::ops::Range;

use super::spec::{Effect, Start, Strike};
use super::{Fault, Faults, PacketFilter};
use crate::decision::Key;
use crate::id::{LinkId, SwitchId};
use crate::topology::Topology;
use crate::{Decision, PacketKind, Packets, SimError};

/// The ports of a host, a device or one port are consecutive.
type Place = Range<u32>;

/// A fault's names, looked up. A name that no host has yet stands for no port.
#[derive(Default)]
pub(super) struct Places {
    pub filter: Filter,
    pub trigger: Filter,
    /// The ports that a fault of a host, a device or their links strikes.
    pub subject: Place,
    /// What it strikes in their place.
    pub switch: Option<SwitchId>,
    pub link: Option<LinkId>,
    /// Each port's group in a partition.
    pub sides: Vec<Option<usize>>,
    pub only: BTreeSet<Key>,
    pub except: BTreeSet<Key>,
    /// Whether `only` has a decision about TCP or UDP.
    pub lists_ip: bool,
}

#[derive(Default)]
pub(super) struct Filter {
    pub from: Place,
    pub to: Place,
    pub link: Option<LinkId>,
    pub packets: Packets,
}

impl Faults {
    /// A host was added, which a fault may name.
    pub fn unplace(&mut self) {
        self.placed = false;
    }

    /// Hosts may be added until a fault could first apply. From then on, an unknown name fails the run.
    #[inline]
    pub fn keep_placed(&mut self, topology: &Topology) {
        if !self.placed {
            self.misplaced = self.place(topology).err();
        }
    }

    /// The unknown name that [`keep_placed`](Self::keep_placed) has met.
    #[inline]
    pub fn misplaced(&self) -> Option<&SimError> {
        self.misplaced.as_ref()
    }

    /// A call may come before the last host is added, so here an unknown name is no error yet.
    #[inline]
    pub(super) fn place_so_far(&mut self, topology: &Topology) {
        let size = (topology.host_ids().len(), self.list.len());
        if !self.placed && std::mem::replace(&mut self.tried_with, size) != size {
            self.placed = self.place(topology).is_ok();
        }
    }

    /// Looks up the places that faults name, as far as it can, and reports the first that is unknown.
    #[inline(never)]
    pub fn place(&mut self, topology: &Topology) -> Result<(), SimError> {
        let mut result = Ok(());
        for fault in &mut self.list {
            let found;
            (fault.places, found) = Places::of(&fault.spec, topology);
            result = result.and(found);
        }
        let mut filters = self.list.iter().flat_map(|it| [&it.places.filter, &it.places.trigger]);
        (self.watch_links, self.placed) = (filters.any(|filter| filter.link.is_some()), true);
        result
    }

    /// Refuses a fault that names a place which is not there now.
    pub fn check_places(spec: &Fault, topology: &Topology) -> Result<(), SimError> {
        Places::of(spec, topology).1
    }
}

impl Places {
    /// A fault's places, and the first thing that is wrong with them.
    fn of(spec: &Fault, topology: &Topology) -> (Self, Result<(), SimError>) {
        let (mut places, mut problems) = (Self::default(), Vec::new());
        let mut filter = |PacketFilter { from, to, link, packets }: &PacketFilter| {
            let link = link.as_ref().map(|name| link_named(topology, name)).transpose();
            let [from, to] = [from, to].map(|name| find(topology, name.as_deref(), &mut problems));
            let filter = link.map(|link| Filter { from, to, link, packets: *packets });
            filter.map_err(|unknown| problems.push(unknown)).unwrap_or_default()
        };
        if let Effect::Packets { filter: own, .. } = &spec.effect {
            places.filter = filter(own);
        }
        if let Start::After { filter: trigger, .. } = &spec.start {
            places.trigger = filter(trigger);
        }
        match (&spec.effect, spec.effect.place()) {
            (effect, Some(name)) if effect.takes_a_host() && name.contains('/') => {
                problems.push(format!("a {} takes a whole host, not \"{name}\"", spec.kind()));
            }
            (Effect::Partition { groups, .. }, _) => {
                places.sides = vec![None; topology.port_ids().len()];
                let mut twice = None;
                for (side, group) in groups.iter().enumerate() {
                    for name in group {
                        for port in find(topology, Some(name), &mut problems) {
                            if *places.sides[port as usize].get_or_insert(side) != side {
                                twice = Some(format!("\"{name}\" is in two groups"));
                            }
                        }
                    }
                }
                problems.extend(twice);
            }
            (Effect::Strike { strike: Strike::SwitchDown, .. }, Some(name)) => {
                places.switch = topology.graph().and_then(|graph| graph.switch_named(name));
                if places.switch.is_none() {
                    problems.push(unknown_part(topology, "switch", name));
                }
            }
            (
                Effect::Strike { strike: Strike::LinkDown | Strike::Degrade { .. }, .. },
                Some(name),
            ) if ports_of(topology, name).is_err() && link_named(topology, name).is_ok() => {
                places.link = link_named(topology, name).ok();
            }
            _ if spec.needs_queues() && topology.graph().is_none() => {
                problems.push(
                    "the ideal switch cannot be paused; give the fabric a topology or a buffer"
                        .into(),
                );
            }
            (_, name) => places.subject = find(topology, name, &mut problems),
        }
        let mut key = |Decision { host, peer, point }: &Decision| {
            let [host, peer] = [host, peer].map(|name| {
                let id = topology.host_named(name);
                id.ok_or_else(|| problems.push(format!("there is no host \"{name}\""))).ok()
            });
            Some(Key { host: host?, peer: peer?, point: *point })
        };
        let only = || spec.decisions().into_iter().flatten();
        let except = spec.effect.choice().into_iter().flat_map(|choice| &choice.except);
        places.only = only().filter_map(&mut key).collect();
        places.except = except.filter_map(&mut key).collect();
        places.lists_ip = only().filter_map(Decision::packet).any(PacketKind::is_ip);
        let id = spec.name().unwrap_or_default();
        let problem = problems.first().map(|first| format!("fault {id}: {first}"));
        (places, problem.map(SimError::Config).map_or(Ok(()), Err))
    }
}

/// With no name, it gives all ports.
fn find(topology: &Topology, name: Option<&str>, problems: &mut Vec<String>) -> Place {
    let found = name.map_or(Ok(0..u32::MAX), |name| ports_of(topology, name));
    found.map_err(|unknown| problems.push(unknown)).unwrap_or(0..0)
}

fn link_named(topology: &Topology, name: &str) -> Result<LinkId, String> {
    let found = topology.graph().and_then(|graph| graph.link_named(name));
    found.ok_or_else(|| unknown_part(topology, "link", name))
}

fn unknown_part(topology: &Topology, what: &str, name: &str) -> String {
    let why = if topology.graph().is_none() { ": the fabric has no topology" } else { "" };
    format!("there is no {what} \"{name}\"{why}")
}

/// The ports of `host`, `host/device` or `host/device:port`.
pub(crate) fn ports_of(topology: &Topology, name: &str) -> Result<Place, String> {
    let (host, device) = name.split_once('/').map_or((name, None), |(h, d)| (h, Some(d)));
    let id = topology.host_named(host).ok_or_else(|| format!("there is no host \"{host}\""))?;
    let Some(device) = device else { return Ok(topology[id].ports.clone()) };
    let (device, port) = device.split_once(':').map_or((device, None), |(d, p)| (d, Some(p)));
    let found = topology.device_named(id, device);
    let ports = &topology[found.ok_or_else(|| format!("{host} has no device \"{device}\""))?].ports;
    let Some(port) = port else { return Ok(ports.clone()) };
    let found = port.parse::<usize>().ok().and_then(|n| ports.clone().nth(n.checked_sub(1)?));
    found.map(|id| id..id + 1).ok_or_else(|| format!("{host}/{device} has no port \"{port}\""))
}
