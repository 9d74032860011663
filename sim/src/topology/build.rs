//! Making the switches, and adding a host with its devices and ports.

use std::net::Ipv4Addr;
use std::time::Duration;

use verbsim_verbs::{Lid, LinkLayer};

use super::address::FIRST_EXTRA_LID;
use super::leaves::Socket;
use super::{
    Device, DeviceConfig, FabricConfig, Graph, Host, HostConfig, Link, MAX_HOSTS,
    MAX_PORTS_PER_HOST, Port, Topology,
};
use crate::SimError;
use crate::id::{DeviceId, HostId, PortId};
use crate::profile::{Feature, Profile};

/// A port's place on its leaf, with its address there if that is a subnet.
type Plug = (Socket, Option<Ipv4Addr>);

impl Topology {
    /// Lays out the switches for these hosts, which are still to be added.
    pub fn new(mut config: FabricConfig, hosts: &[HostConfig]) -> Result<Self, SimError> {
        if config.full_gid_tables == Some(true) && config.link_layer != LinkLayer::Roce {
            return Err(SimError::Config("full GID tables need the link layer roce".into()));
        }
        let graph = config.switches.take().map(|it| Graph::new(&config, it, hosts).map(Box::new));
        let graph = graph.transpose().map_err(SimError::Config)?;
        let topology = Self { config, graph, ..Self::default() };
        // A misspelt end is a better thing to be told of than the host that it leaves unlinked.
        topology.check_cables(|place| {
            let host = place.split('/').next();
            hosts.iter().any(|known| Some(&*known.name) == host)
        })?;
        Ok(topology)
    }

    /// Refuses a listed link whose end is no port so far, and is not `expected` to become one.
    pub fn check_cables(&self, expected: impl Fn(&str) -> bool) -> Result<(), SimError> {
        self.graph().map_or(Ok(()), |it| it.leaves.check_found(expected)).map_err(SimError::Config)
    }

    pub fn add_host(&mut self, mut config: HostConfig) -> Result<HostId, SimError> {
        if self.link_layer() == LinkLayer::Iwarp {
            return Err(SimError::Config(
                "iWARP is not simulated; choose InfiniBand or RoCE".into(),
            ));
        }
        if config.devices.is_empty() {
            config.devices.push(DeviceConfig::new(&self.config.device_name));
        }
        let bandwidth = config.bandwidth.unwrap_or(self.config.bandwidth);
        let plugs = self.check_host(&config, bandwidth).and_then(|()| self.plug(&config));
        let plugs = plugs
            .map_err(|problem| SimError::Config(format!("host \"{}\": {problem}", config.name)))?;
        let mtu = config.mtu.unwrap_or(self.config.mtu);
        let link = Link::new(mtu, config.latency.unwrap_or(self.config.latency), bandwidth);

        let host = HostId(self.hosts.len() as u32);
        let (first_device, first_port) = (self.devices.len() as u32, self.ports.len() as u32);
        for config in config.devices {
            let (device, start) = (DeviceId(self.devices.len() as u32), self.ports.len() as u32);
            for number in 1..=config.ports {
                let ordinal = (self.ports.len() as u32 - first_port) as u8;
                self.add_port((host, device), config.profile, number, ordinal, link);
            }
            let ports = start..self.ports.len() as u32;
            self.devices.push(Device { host, config, ports, failed: false, removed: false });
        }
        for (port, plug) in (first_port..).map(PortId).zip(plugs) {
            self.move_to_leaf(port, plug);
        }
        let ports = (self.ports.len() as u32 - first_port) as u8;
        self.config.management = self.config.management.map(|ordinal| ordinal.max(ports));
        let (devices, ports) =
            (first_device..self.devices.len() as u32, first_port..self.ports.len() as u32);
        let (name, memlock) = (config.name.into(), config.memlock);
        self.hosts.push(Host { name, devices, ports, crashed: false, memlock });
        self.by_name.insert(self.hosts[host].name.clone(), host);
        Ok(host)
    }

    fn plug(
        &mut self,
        HostConfig { name: host, devices, .. }: &HostConfig,
    ) -> Result<Vec<Plug>, String> {
        let (Some(graph), network) = (&mut self.graph, self.config.network) else {
            return Ok(Vec::new());
        };
        if graph.switch_named(host).is_some() {
            return Err("a switch has this name".into());
        }
        let names = devices.iter().flat_map(|DeviceConfig { name, ports, .. }| {
            let device = format!("{host}/{name}");
            (1..=*ports).map(move |port| [host.clone(), device.clone(), format!("{device}:{port}")])
        });
        let sockets = graph.leaves.plug(&names.collect::<Vec<_>>())?;
        let address = |(socket, ordinal): (Socket, u8)| {
            graph.leaves.next_address(network, socket.leaf, ordinal).map(|it| (socket, it))
        };
        sockets.into_iter().zip(0..).map(address).collect()
    }

    fn move_to_leaf(&mut self, id: PortId, (Socket { leaf, cable }, address): Plug) {
        let port = &mut self.ports[id];
        port.leaf = leaf;
        if let Some(cable) = cable {
            let own = Duration::from_nanos(port.link.latency);
            let latency = cable.latency.map_or(own, |latency| latency.saturating_mul(2));
            let bandwidth = cable.bandwidth.unwrap_or(port.link.bandwidth);
            port.link = Link::new(port.link.mtu, latency, bandwidth);
        }
        if let Some(address) = address {
            (port.address, port.subnet) = (address, leaf.0 as u16);
            self.by_address.insert(address, id);
        }
    }

    fn add_port(
        &mut self,
        (host, device): (HostId, DeviceId),
        profile: Option<Profile>,
        number: u8,
        ordinal: u8,
        link: Link,
    ) {
        let link_layer = self.link_layer();
        let lid = match (link_layer, ordinal) {
            (LinkLayer::Roce | LinkLayer::Iwarp, _) => 0,
            (LinkLayer::InfiniBand, 0) => host.number(),
            (LinkLayer::InfiniBand, _) => {
                self.extra_lids.push(PortId(self.ports.len() as u32));
                (FIRST_EXTRA_LID + self.extra_lids.len() - 1) as u16
            }
        };
        let own =
            profile.map(|it| link_layer == LinkLayer::Roce && it.model().has(Feature::RoceV1));
        let has_full_table = self.config.full_gid_tables.or(own).unwrap_or(self.is_routed());
        self.ports.push(Port {
            host,
            device,
            number,
            ordinal,
            link_layer,
            lid: Lid(lid),
            address: self.config.network.address(host.number(), ordinal),
            ip_gid_index: if has_full_table { 3 } else { (link_layer == LinkLayer::Roce).into() },
            has_full_table,
            leaf: Default::default(),
            subnet: 0,
            link,
            link_faults: 0,
            outage: None,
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
        let mut profiles = host.devices.iter().filter_map(|device| device.profile);
        if let Some(profile) = profiles.find(|profile| !profile.has(self.link_layer())) {
            return Err(format!("{profile} has no InfiniBand; choose RoCE"));
        }
        let ports = host.port_count();
        require(ports <= MAX_PORTS_PER_HOST, &|| {
            format!("a host has at most {MAX_PORTS_PER_HOST} ports")
        })?;
        let network = self.config.network;
        let room = network.check(self.hosts.len() + 1, ports, self.config.management.is_some());
        room.map_err(|problem| format!("the network {network} {problem}"))?;
        let lids = FIRST_EXTRA_LID + self.extra_lids.len() + ports - 1;
        require(lids <= 0xC000, &|| "the subnet has no LIDs left for its further ports".into())
    }
}
