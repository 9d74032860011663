//! What the fabric is made of: hosts, their devices and ports, and which of those work.

mod address;
mod build;
mod config;
mod graph;
mod leaves;
mod network;
mod port;
mod switches;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::{Index, Range};
use std::sync::Arc;

pub(crate) use address::{Path, Target};
pub(crate) use config::FabricConfig;
pub use config::{DeviceConfig, HostConfig, MAX_HOSTS, MAX_PORTS_PER_HOST, SWITCH_BUFFER};
pub(crate) use graph::{End, Graph};
pub use network::Network;
pub(crate) use port::{GID_TABLE_LEN, Link, Port};
pub use switches::{Cable, Dcqcn, MAX_LINKS, MAX_SWITCHES, Routing, Switches, Wiring};
use verbsim_verbs::{Guid, LinkLayer, PKey, Result};

use crate::decision::{Decision, Key};
use crate::id::{DeviceId, HostId, LinkId, PortId, SwitchId};
use crate::wire::Discard;

/// Indexing it by an id lends the host, device or port, to be read.
#[derive(Default)]
pub(crate) struct Topology {
    config: FabricConfig,
    hosts: Vec<Host>,
    by_name: BTreeMap<Arc<str>, HostId>,
    devices: Vec<Device>,
    ports: Vec<Port>,
    extra_lids: Vec<PortId>,
    /// Without one, a single ideal switch joins all ports.
    graph: Option<Box<Graph>>,
    /// The addresses that do not follow from a host's number.
    by_address: BTreeMap<Ipv4Addr, PortId>,
}

pub(crate) struct Host {
    pub name: Arc<str>,
    pub devices: Range<u32>,
    pub ports: Range<u32>,
    pub crashed: bool,
    /// The bytes that a process may lock, unless it lowers that.
    pub memlock: Option<u64>,
}

pub(crate) struct Device {
    pub host: HostId,
    pub config: DeviceConfig,
    pub ports: Range<u32>,
    /// It has had a fatal error, as one that is removed has too.
    pub failed: bool,
    pub removed: bool,
}

macro_rules! lends {
    ($($id:ty => $table:ident: $item:ty;)*) => {$(
        impl Index<$id> for Topology {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.$table[id]
            }
        }
    )*};
}

lends! {
    HostId => hosts: Host;
    DeviceId => devices: Device;
    PortId => ports: Port;
}

impl Host {
    pub fn device_ids(&self) -> impl Iterator<Item = DeviceId> + use<> {
        self.devices.clone().map(DeviceId)
    }

    pub fn port_ids(&self) -> impl Iterator<Item = PortId> + use<> {
        self.ports.clone().map(PortId)
    }

    pub fn first_port(&self) -> PortId {
        PortId(self.ports.start)
    }
}

impl Topology {
    #[inline]
    pub fn graph(&self) -> Option<&Graph> {
        self.graph.as_deref()
    }

    pub fn dcqcn(&self) -> Option<&Dcqcn> {
        self.graph()?.config.dcqcn.as_ref()
    }

    pub fn switch_name(&self, switch: SwitchId) -> &str {
        self.graph().map_or("the switch", |graph| &graph.names[switch])
    }

    /// A host's name stands for its port, unless it has several.
    pub fn end_name(&self, end: End) -> String {
        match end {
            End::Switch(switch) => self.switch_name(switch).into(),
            End::Port(port) if self[self[port].host].ports.len() > 1 => self.port_name(port),
            End::Port(port) => self[self[port].host].name.to_string(),
        }
    }

    pub fn link_of(&self, port: PortId) -> LinkId {
        LinkId(self.graph().map_or(0, |graph| graph.trunks.len() as u32) + port.0)
    }

    pub fn set_bandwidth(&mut self, port: PortId, bandwidth: u64) {
        self.ports[port].link = self[port].link.at(bandwidth);
    }

    #[inline]
    pub fn link_layer(&self) -> LinkLayer {
        self.config.link_layer
    }

    pub fn network(&self) -> Network {
        self.config.network
    }

    pub fn host_ids(&self) -> impl ExactSizeIterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(HostId)
    }

    pub fn port_ids(&self) -> impl ExactSizeIterator<Item = PortId> + use<> {
        (0..self.ports.len() as u32).map(PortId)
    }

    pub fn host_named(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub fn device_named(&self, host: HostId, name: &str) -> Option<DeviceId> {
        self[host].device_ids().find(|device| self[*device].config.name == name)
    }

    /// A device's port by its number.
    pub fn port(&self, device: DeviceId, number: u8, call: &str) -> Result<PortId> {
        let device = &self[device];
        let port = number.checked_sub(1).and_then(|n| device.ports.clone().nth(n.into()));
        let (name, ports) = (&device.config.name, device.config.ports);
        port.map(PortId)
            .ok_or_else(|| error!(EINVAL, "{call}: {name} has no port {number}, only 1 to {ports}"))
    }

    /// The name of a device's host.
    pub fn host_name(&self, device: DeviceId) -> &str {
        &self[self[device].host].name
    }

    pub fn port_name(&self, port: PortId) -> String {
        let Port { device, number, .. } = self[port];
        format!("{}/{}:{number}", self.host_name(device), self[device].config.name)
    }

    /// A key with its hosts' names, as users see it.
    pub fn decision(&self, key: &Key) -> Decision {
        let [host, peer] = [key.host, key.peer].map(|id| self[id].name.clone());
        Decision { host, peer, point: key.point }
    }

    pub fn node_guid(&self, device: DeviceId) -> Guid {
        self[PortId(self[device].ports.start)].guid()
    }

    /// The first of the port's table, which is the one that its IP interface uses.
    pub fn default_pkey(&self, port: PortId) -> PKey {
        self[self[port].device].config.pkeys[0]
    }

    pub fn check_present(&self, device: DeviceId, call: &str) -> Result<()> {
        let device = &self[device];
        ensure!(!device.removed, EIO, "{call}: {} was removed", device.config.name);
        ensure!(!device.failed, EIO, "{call}: {} has had a fatal error", device.config.name);
        Ok(())
    }

    /// Counts one fault more, or one less, that holds a link down. Says whether the link changed.
    pub fn hold_link_down(&mut self, id: PortId, is_held: bool) -> bool {
        let port = &mut self.ports[id];
        let was_up = port.is_link_up();
        port.link_faults = if is_held { port.link_faults + 1 } else { port.link_faults - 1 };
        self.find_outages(self[id].host);
        was_up != self[id].is_link_up()
    }

    pub fn set_crashed(&mut self, host: HostId, crashed: bool) {
        self.hosts[host].crashed = crashed;
        self.find_outages(host);
    }

    pub fn fail_device(&mut self, device: DeviceId) {
        self.devices[device].failed = true;
        self.find_outages(self[device].host);
    }

    pub fn remove_device(&mut self, device: DeviceId) {
        self.devices[device].removed = true;
        self.find_outages(self[device].host);
    }

    fn find_outages(&mut self, host: HostId) {
        for id in self[host].port_ids() {
            let device = &self[self[id].device];
            let causes = [
                (!self[id].is_link_up(), Discard::LinkDown),
                (self[host].crashed, Discard::HostCrashed),
                (device.removed, Discard::DeviceRemoved),
                (device.failed, Discard::DeviceFailed),
            ];
            self.ports[id].outage =
                causes.into_iter().find_map(|(holds, why)| holds.then_some(why));
        }
    }
}
