//! What a host's operating system knows of its devices. Asking takes no time, and meets no fault.

use verbsim_verbs::{DeviceAttr, GidEntry, PKey, PortAttr};

use super::{HostNetwork, Machine};
use crate::HwCounters;
use crate::id::{DeviceId, PortId};
use crate::nic::Nic;
use crate::world::World;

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
    /// The nanoseconds for which flow control has kept it from sending.
    pub waited: u64,
    /// What its adapter has counted.
    pub counters: HwCounters,
}

impl Machine {
    /// How often a host has restarted.
    pub fn restarts(&self, host: &str) -> u32 {
        self.at(host, |world, host| world.hosts.host(host).incarnation).unwrap_or(0)
    }

    /// A host's devices, as they are now.
    pub fn devices(&self, host: &str) -> Devices {
        let rdma = self.at(host, |world, host| {
            let ids = world.env.topology[host].device_ids().enumerate();
            ids.filter_map(|(index, id)| device_facts(world, id, index)).collect()
        });
        Devices { rdma: rdma.unwrap_or_default(), network: self.network_of(host) }
    }
}

fn device_facts(world: &World, id: DeviceId, index: usize) -> Option<DeviceFacts> {
    let (topology, device) = (&world.env.topology, &world.env.topology[id]);
    let describe = |port: PortId| {
        let (attr, counters) = (world.nic.port_attr(topology, port), world.fabric.counters(port));
        let gid =
            |index| Nic::query_gid(topology, id, topology[port].number, index as u8).ok().flatten();
        PortFacts {
            gids: (0..attr.gid_table_len).map(gid).collect(),
            attr,
            pkeys: device.config.pkeys.to_vec(),
            interface: topology[port].interface(),
            packets: [counters.sent, counters.received],
            bytes: [counters.sent_bytes, counters.received_bytes],
            waited: world.fabric.network().map_or(0, |it| it.paused_for(world.env.now(), port)),
            counters: world.nic.counters(port),
        }
    };
    let (attr, name) = (Nic::query_device(topology, id).ok()?, device.config.name.clone());
    Some(DeviceFacts {
        name,
        index,
        attr,
        ports: device.ports.clone().map(PortId).map(describe).collect(),
    })
}
