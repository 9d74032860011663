//! Looking up the hosts, devices and ports that faults name.

use std::collections::BTreeSet;
use std::ops::Range;

use super::spec::{Effect, Start};
use crate::decision::Key;
use crate::world::Core;
use crate::{Decision, Fault, PacketFilter, PacketKind, Packets, SimError};

/// The ports of a host, a device or one port are consecutive.
type Place = Range<u32>;

/// A fault's names, looked up. A name that no host has yet stands for no port.
#[derive(Default)]
pub(super) struct Places {
    pub filter: Filter,
    pub trigger: Filter,
    /// What a fault of a host, device or link strikes.
    pub subject: Place,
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
    pub packets: Packets,
}

impl Core {
    /// Hosts may be added until a fault could first apply. From then on, an unknown name fails the run.
    #[inline]
    pub fn keep_faults_placed(&mut self) {
        if !self.faults.placed {
            self.faults.misplaced = self.place_faults().err();
        }
    }

    /// A call may come before the last host is added, so here an unknown name is no error yet.
    #[inline]
    pub(super) fn place_faults_so_far(&mut self) {
        let size = (self.hosts.len(), self.faults.list.len());
        if !self.faults.placed && std::mem::replace(&mut self.faults.tried_with, size) != size {
            self.faults.placed = self.place_faults().is_ok();
        }
    }

    /// Looks up the places that faults name, as far as it can, and reports the first that is unknown.
    pub fn place_faults(&mut self) -> Result<(), SimError> {
        let mut result = Ok(());
        for index in 0..self.faults.list.len() {
            let fault = &self.faults.list[index];
            let (places, problem) = self.places_of(&fault.spec);
            if let (Ok(()), Some(problem)) = (&result, problem) {
                result = Err(SimError::Config(format!("fault {}: {problem}", fault.id)));
            }
            self.faults.list[index].places = places;
        }
        if !self.faults.list.is_empty() {
            let unnamed = &self.hosts[self.faults.hosts.len()..];
            self.faults.hosts.extend(unnamed.iter().map(|host| host.name.as_str().into()));
        }
        self.faults.placed = true;
        result
    }

    /// A fault's places, and the first thing that is wrong with them.
    pub(super) fn places_of(&self, spec: &Fault) -> (Places, Option<String>) {
        let mut problem = None;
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
            Effect::Crash { host } | Effect::Pause { host } if host.contains('/') => {
                problem
                    .get_or_insert(format!("a {} takes a whole host, not \"{host}\"", spec.kind()));
            }
            Effect::Crash { host: place }
            | Effect::Pause { host: place }
            | Effect::QpError { place }
            | Effect::AddressChange { place }
            | Effect::DeviceFatal { place }
            | Effect::LinkDown { place }
            | Effect::DeviceRemove { place } => {
                places.subject = find(place);
            }
            Effect::FailCall | Effect::Timing | Effect::Schedule => {
                places.subject = spec.on.as_deref().map_or(0..u32::MAX, find);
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
                problem = problem.or(twice);
            }
            _ => {}
        }
        let mut key = |Decision { host, peer, point }: &Decision| {
            let [host, peer] = [host, peer].map(|name| {
                self.host_named(name).or_else(|| {
                    problem.get_or_insert(format!("there is no host \"{name}\""));
                    None
                })
            });
            Some(Key { host: host?, peer: peer?, point: *point })
        };
        places.only = spec.decisions().into_iter().flatten().filter_map(&mut key).collect();
        places.except = spec.except.iter().filter_map(&mut key).collect();
        let mut listed = spec.decisions().into_iter().flatten().filter_map(Decision::packet);
        places.lists_ip = listed.any(PacketKind::is_ip);
        (places, problem)
    }

    pub(super) fn place(&self, name: &str) -> Result<Place, String> {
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
