//! Adding a host, with its devices and ports.

use verbsim_verbs::{Lid, LinkLayer};

use super::address::FIRST_EXTRA_LID;
use super::{
    Device, DeviceConfig, Host, HostConfig, Link, MAX_HOSTS, MAX_PORTS_PER_HOST, Port, Topology,
};
use crate::SimError;
use crate::id::{DeviceId, HostId, PortId};

impl Topology {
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
            let ports = start..self.ports.len() as u32;
            self.devices.push(Device { host, config, ports, failed: false, removed: false });
        }
        let ports = (self.ports.len() as u32 - first_port) as u8;
        self.config.management = self.config.management.map(|ordinal| ordinal.max(ports));
        let (devices, ports) =
            (first_device..self.devices.len() as u32, first_port..self.ports.len() as u32);
        self.hosts.push(Host { name: config.name.into(), devices, ports, crashed: false });
        self.by_name.insert(self.hosts[host].name.clone(), host);
        Ok(host)
    }

    fn add_port(&mut self, host: HostId, device: DeviceId, number: u8, ordinal: u8, link: Link) {
        let link_layer = self.link_layer();
        let lid = match (link_layer, ordinal) {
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
            link_layer,
            lid: Lid(lid),
            address: self.config.network.address(host.number(), ordinal),
            ip_gid_index: u8::from(link_layer == LinkLayer::Roce),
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
}
