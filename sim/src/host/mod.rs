//! Hosts, their devices, and the processes and threads that run on them.

mod alike;
mod explain;
mod memory;
mod pause;
mod process;
mod thread;
mod wait;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

pub(crate) use memory::AddressSpace;
pub use memory::{Memory, Span};
pub(crate) use process::{Caller, Ending, Process, ProcessId};
use smallvec::SmallVec;
pub(crate) use thread::{Blocked, DRIVER, Probe, Stir, Threads};
use verbsim_verbs::raw::{QpHandle, ThreadHandle};
use verbsim_verbs::{Gid, Instant, Lid, LinkLayer, Result};
pub(crate) use wait::{Ackable, WaitSet};

use crate::adapter::{QpnTable, Usage};
use crate::arena::index_type;
use crate::decision::Subject;
use crate::net::{FIRST_EXTRA_LID, Link, Port, PortId};
use crate::world::Core;
use crate::{DeviceConfig, HostConfig, MAX_HOSTS, MAX_PORTS_PER_HOST, SimError};

index_type!(HostId => Host);
index_type!(DeviceId => Device);

impl HostId {
    /// Its number, from 1.
    #[inline]
    pub fn number(self) -> u16 {
        self.0 as u16 + 1
    }
}

#[derive(Default)]
pub(crate) struct Host {
    pub name: String,
    pub devices: Range<u32>,
    pub ports: Range<u32>,
    pub processes: Vec<ProcessId>,
    pub crashed: bool,
    pub will_restart: bool,
    /// How often it has restarted.
    pub incarnation: u32,
    /// How many faults stop its programs, and the threads that came due meanwhile.
    pub pauses: u32,
    paused: Vec<ThreadHandle>,
    /// The end of the latest time for which a fault kept one of its threads from running.
    pub stalled_until: Instant,
    /// Counts for the keys of decisions, which run on through a crash. Sorted.
    ordinals: SmallVec<[(Series, u32); 4]>,
}

/// What a host numbers things within. A series for each peer keeps one peer's numbers
/// from depending on when another connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Series {
    DatagramQps,
    ConnectionsTo(Option<HostId>),
    HandshakesWith(HostId),
    ProcessesOf(u32),
    Qps,
    Events(Subject),
}

impl Host {
    pub fn next_ordinal(&mut self, series: Series) -> u32 {
        match self.ordinals.binary_search_by_key(&series, |(series, _)| *series) {
            Ok(known) => {
                let (_, last) = &mut self.ordinals[known];
                *last = last.wrapping_add(1);
                *last
            }
            Err(place) => {
                self.ordinals.insert(place, (series, 0));
                0
            }
        }
    }
}

pub(crate) struct Device {
    pub host: HostId,
    pub config: DeviceConfig,
    pub ports: Range<u32>,
    /// It has had a fatal error, as one that is removed has too.
    pub failed: bool,
    pub removed: bool,
    pub usage: Usage,
    pub contexts: Contexts,
    pub qpns: QpnTable,
    /// The queue pairs attached to each multicast group.
    pub attached: BTreeMap<Gid, Vec<QpHandle>>,
}

/// The contexts that unmodified programs have opened on a device.
#[derive(Default)]
pub(crate) struct Contexts {
    pub opened: u32,
    /// Those not closed, each with its number. Their processes may have ended.
    pub unclosed: Vec<(Caller, u32)>,
}

impl Core {
    pub fn add_host(&mut self, mut config: HostConfig) -> Result<HostId, SimError> {
        if config.devices.is_empty() {
            config.devices.push(DeviceConfig::new(&self.config.device_name));
        }
        let bandwidth = config.bandwidth.unwrap_or(self.config.bandwidth);
        self.check_host(&config, bandwidth)
            .map_err(|problem| SimError::Config(format!("host \"{}\": {problem}", config.name)))?;
        let mtu = config.mtu.unwrap_or(self.config.mtu);
        let link = Link::new(mtu, config.latency.unwrap_or(self.config.latency), bandwidth);

        let host = HostId(self.hosts.len() as u32);
        let (first_device, first_port) = (self.devices.len() as u32, self.ports.len() as u32);
        for config in config.devices {
            let (device, start) = (DeviceId(self.devices.len() as u32), self.ports.len() as u32);
            for number in 1..=config.ports {
                let ordinal = (self.ports.len() as u32 - first_port) as u8;
                self.add_port(host, device, number, ordinal, link);
            }
            self.devices.push(Device {
                host,
                config,
                ports: start..self.ports.len() as u32,
                failed: false,
                removed: false,
                usage: Usage::default(),
                contexts: Contexts::default(),
                qpns: QpnTable::new(host),
                attached: BTreeMap::new(),
            });
        }
        let ports = (self.ports.len() as u32 - first_port) as u8;
        self.config.management = self.config.management.map(|ordinal| ordinal.max(ports));
        self.host_ids.insert(config.name.clone(), host);
        self.hosts.push(Host {
            name: config.name,
            devices: first_device..self.devices.len() as u32,
            ports: first_port..self.ports.len() as u32,
            ..Host::default()
        });
        self.faults.placed = false;
        Ok(host)
    }

    fn add_port(&mut self, host: HostId, device: DeviceId, number: u8, ordinal: u8, link: Link) {
        let lid = match (self.link_layer(), ordinal) {
            (LinkLayer::Roce, _) => 0,
            (LinkLayer::InfiniBand, 0) => host.number(),
            (LinkLayer::InfiniBand, _) => {
                self.extra_lids.push(PortId(self.ports.len() as u32));
                (FIRST_EXTRA_LID + self.extra_lids.len() - 1) as u16
            }
        };
        self.ports.push(Port {
            host,
            device,
            number,
            ordinal,
            lid: Lid(lid),
            address: self.config.network.address(host.number(), ordinal),
            ip_gid_index: u8::from(self.config.link_layer == LinkLayer::Roce),
            link,
            outages: 0,
            counters: Default::default(),
            egress: Default::default(),
            ingress: Default::default(),
        });
    }

    fn check_host(&self, host: &HostConfig, bandwidth: u64) -> Result<(), String> {
        let require =
            |holds: bool, problem: &dyn Fn() -> String| if holds { Ok(()) } else { Err(problem()) };
        let name = &host.name;
        require(!name.is_empty() && !name.contains('/'), &|| {
            "a name is not empty, and has no /".into()
        })?;
        require(self.host_named(name).is_none(), &|| "two hosts have this name".into())?;
        require(self.hosts.len() < MAX_HOSTS, &|| {
            format!("a fabric has at most {MAX_HOSTS} hosts")
        })?;
        require(bandwidth > 0, &|| "the bandwidth is 0".into())?;
        for (index, DeviceConfig { name, ports, pkeys, .. }) in host.devices.iter().enumerate() {
            let plain = !name.is_empty() && !name.contains(['/', ':']);
            require(plain, &|| {
                format!("device \"{name}\": a name is not empty, and has no / or :")
            })?;
            let unique = host.devices[..index].iter().all(|other| other.name != *name);
            require(unique, &|| format!("two devices are called \"{name}\""))?;
            require(*ports > 0, &|| format!("device \"{name}\" has no port"))?;
            let fits = (1..=usize::from(u16::MAX)).contains(&pkeys.len());
            require(fits, &|| format!("device \"{name}\" needs from 1 to 65,535 P_Keys"))?;
        }
        let ports: usize = host.devices.iter().map(|device| usize::from(device.ports)).sum();
        require(ports <= MAX_PORTS_PER_HOST, &|| {
            format!("a host has at most {MAX_PORTS_PER_HOST} ports")
        })?;
        let network = self.config.network;
        let room = network.check(self.hosts.len() + 1, ports, self.config.management.is_some());
        room.map_err(|problem| format!("the network {network} {problem}"))?;
        let lids = FIRST_EXTRA_LID + self.extra_lids.len() + ports - 1;
        require(lids <= 0xC000, &|| "the subnet has no LIDs left for its further ports".into())
    }

    pub fn host_named(&self, name: &str) -> Option<HostId> {
        self.host_ids.get(name).copied()
    }

    pub fn device_named(&self, host: HostId, name: &str) -> Option<DeviceId> {
        let mut devices = self.hosts[host].devices.clone().map(DeviceId);
        devices.find(|device| self.devices[*device].config.name == name)
    }

    pub fn lookup_host(&self, own: HostId, name: &str) -> Result<IpAddr> {
        let host = self.host_named(name).or((name == "localhost").then_some(own));
        let ip = host.map(|host| self.ports[PortId(self.hosts[host].ports.start)].ip());
        ip.or_else(|| name.parse().ok())
            .ok_or_else(|| error!(ENOENT, "there is no host \"{name}\""))
    }

    /// A device's port by its number.
    pub fn port(&self, device: DeviceId, number: u8, call: &str) -> Result<PortId> {
        let device = &self.devices[device];
        let port = number.checked_sub(1).and_then(|n| device.ports.clone().nth(n.into()));
        let (name, ports) = (&device.config.name, device.config.ports);
        port.map(PortId)
            .ok_or_else(|| error!(EINVAL, "{call}: {name} has no port {number}, only 1 to {ports}"))
    }

    pub fn port_name(&self, port: &Port) -> String {
        let (host, device) = (&self.hosts[port.host], &self.devices[port.device]);
        format!("{}/{}:{}", host.name, device.config.name, port.number)
    }

    /// Why a port can neither send nor receive, if it cannot.
    #[inline]
    pub fn outage(&self, port: PortId) -> Option<&'static str> {
        if self.faults.has_struck { self.find_outage(port) } else { None }
    }

    fn find_outage(&self, port: PortId) -> Option<&'static str> {
        let port = &self.ports[port];
        if port.outages > 0 {
            Some("the link is down")
        } else if self.hosts[port.host].crashed {
            Some("the host has crashed")
        } else if self.devices[port.device].removed {
            Some("the device was removed")
        } else if self.devices[port.device].failed {
            Some("the device has failed")
        } else {
            None
        }
    }
}
