//! What a host's operating system knows of its devices. Asking takes no time, and meets no fault.

use verbsim_verbs::{DeviceAttr, GidEntry, PKey, PortAttr};

use super::{HostNetwork, Machine};
use crate::host::DeviceId;
use crate::net::PortId;
use crate::world::Core;

/// All of a host's devices.
#[derive(Debug, Clone)]
pub struct Devices {
    /// The RDMA devices that work, in order.
    pub rdma: Vec<DeviceFacts>,
    /// The network devices.
    pub network: HostNetwork,
}

/// A device that is present.
#[derive(Debug, Clone)]
pub struct DeviceFacts {
    /// Its name.
    pub name: String,
    /// Its place among all the devices that its host started with.
    pub index: usize,
    /// What it says of itself.
    pub attr: DeviceAttr,
    /// Its ports, from number 1.
    pub ports: Vec<PortFacts>,
}

/// One of a device's ports.
#[derive(Debug, Clone)]
pub struct PortFacts {
    /// What it says of itself.
    pub attr: PortAttr,
    /// Its whole GID table.
    pub gids: Vec<Option<GidEntry>>,
    /// Its P_Key table.
    pub pkeys: Vec<PKey>,
    /// The name of its network interface.
    pub interface: String,
    /// The RDMA packets that it has sent and received.
    pub packets: [u64; 2],
    /// Their bytes on the wire.
    pub bytes: [u64; 2],
}

impl Machine {
    /// How often a host has restarted.
    pub fn restarts(&self, host: &str) -> u32 {
        let core = &self.0.runtime().world().core;
        core.host_named(host).map_or(0, |host| core.hosts[host].incarnation)
    }

    /// A host's devices, as they are now.
    pub fn devices(&self, host: &str) -> Devices {
        let network = self.network_of(host);
        let core = &self.0.runtime().world().core;
        let ids = core.host_named(host).into_iter().flat_map(|it| core.hosts[it].devices.clone());
        let rdma = ids.enumerate().filter_map(|(index, id)| core.device_facts(DeviceId(id), index));
        Devices { rdma: rdma.collect(), network }
    }
}

impl Core {
    fn device_facts(&self, id: DeviceId, index: usize) -> Option<DeviceFacts> {
        let device = &self.devices[id];
        let describe = |port| {
            let port = &self.ports[PortId(port)];
            let (attr, counters) = (self.query_port(id, port.number).ok()?, &port.counters);
            let gid = |index| self.query_gid(id, port.number, index as u8).ok().flatten();
            Some(PortFacts {
                gids: (0..attr.gid_table_len).map(gid).collect(),
                attr,
                pkeys: device.config.pkeys.to_vec(),
                interface: port.interface(self.link_layer()),
                packets: [counters.sent, counters.received],
                bytes: [counters.sent_bytes, counters.received_bytes],
            })
        };
        let (attr, ports) = (self.query_device(id).ok()?, device.ports.clone().map(describe));
        let name = device.config.name.clone();
        Some(DeviceFacts { name, index, attr, ports: ports.collect::<Option<_>>()? })
    }
}
