//! What devices and ports say of themselves.

use verbsim_verbs::{
    DeviceAttr, DeviceCaps, DeviceInfo, GidEntry, Lid, LinkLayer, Mtu, PKey, PortAttr, PortState,
    Result,
};

use super::Nic;
use super::device::MAX_MESSAGE;
use super::locked::DEVICE_MEMORY;
use crate::id::{DeviceId, PortId};
use crate::profile::{Feature, Habits};
use crate::topology::{GID_TABLE_LEN, Topology};

/// What only an unmodified program's library needs to know of a device.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    /// Whether it writes a message's bytes in order, unless their region is relaxed.
    pub places_in_order: bool,
    /// Whether it has atomics.
    pub has_atomics: bool,
    /// Whether it has XRC.
    pub has_xrc: bool,
    /// Whether it has on-demand paging.
    pub pages_on_demand: bool,
    /// The bytes of its own memory that programs can have.
    pub device_memory: u64,
    /// Whether binding a type 2 window is to store the new key in `mw->rkey`.
    pub bind_updates_rkey: bool,
}

impl Nic {
    /// The devices that are present on the host of `own`.
    pub fn device_names(topology: &Topology, own: DeviceId) -> Vec<String> {
        let all = topology[topology[own].host].device_ids().map(|id| &topology[id]);
        all.filter(|device| !device.removed).map(|device| device.config.name.clone()).collect()
    }

    /// Unless told, the default port is the first that is up.
    pub fn device_info(topology: &Topology, device: DeviceId, port: Option<u8>) -> DeviceInfo {
        let device = &topology[device];
        let mut ports = device.ports.clone().map(|port| &topology[PortId(port)]);
        let mut info = DeviceInfo::default();
        info.name = device.config.name.clone();
        info.port =
            port.or_else(|| Some(ports.find(|port| port.is_link_up())?.number)).unwrap_or(1);
        info.gid_index =
            topology[PortId(device.ports.start + u32::from(info.port) - 1)].ip_gid_index;
        info
    }

    pub fn query_device(topology: &Topology, id: DeviceId) -> Result<DeviceAttr> {
        topology.check_present(id, "query_device")?;
        let device = &topology[id];
        let mut attr = DeviceAttr::default();
        attr.firmware = env!("CARGO_PKG_VERSION").into();
        attr.guid = topology.node_guid(id);
        // A locally administered OUI. Programs take 0 for a broken device.
        attr.vendor_id = 0x02_5653;
        attr.ports = device.config.ports;
        attr.caps = DeviceCaps::BAD_PKEY_CNTR
            | DeviceCaps::BAD_QKEY_CNTR
            | DeviceCaps::PORT_ACTIVE_EVENT
            | DeviceCaps::RC_RNR_NAK_GEN
            | DeviceCaps::SRQ_RESIZE
            | DeviceCaps::MEM_WINDOW
            | DeviceCaps::MEM_MGT_EXTENSIONS
            | DeviceCaps::MEM_WINDOW_TYPE_2B;
        let model = device.config.model();
        if !model.has(Feature::SrqResize) || !model.has(Feature::Srq) {
            attr.caps -= DeviceCaps::SRQ_RESIZE;
        }
        attr.atomics = model.has(Feature::Atomics);
        attr.limits = device.config.limits;
        Ok(attr)
    }

    pub fn abilities(topology: &Topology, id: DeviceId) -> Abilities {
        let model = topology[id].config.model();
        Abilities {
            has_atomics: model.has(Feature::Atomics),
            has_xrc: model.has(Feature::Xrc),
            pages_on_demand: model.has(Feature::OnDemand),
            device_memory: if model.has(Feature::DeviceMemory) { DEVICE_MEMORY } else { 0 },
            places_in_order: !model.does(Habits::PLACES_IN_ANY_ORDER),
            bind_updates_rkey: model.does(Habits::BIND_UPDATES_RKEY),
        }
    }

    pub fn port_attr(&self, topology: &Topology, id: PortId) -> PortAttr {
        let (port, mut attr) = (&topology[id], PortAttr::default());
        attr.state = if port.is_link_up() { PortState::Active } else { PortState::Down };
        attr.link_layer = port.link_layer;
        attr.grh_required = port.link_layer == LinkLayer::Roce;
        (attr.max_mtu, attr.active_mtu) = (Mtu::Mtu4096, port.link.mtu);
        (attr.lid, attr.sm_lid) = (port.lid, Lid(port.lid.0.min(1)));
        attr.gid_table_len = GID_TABLE_LEN.into();
        attr.pkey_table_len = topology[port.device].config.pkeys.len() as u16;
        attr.max_message = MAX_MESSAGE as u32;
        attr.bandwidth = port.link.bandwidth;
        (attr.bad_pkeys, attr.bad_qkeys) = (self.ports[id].bad_pkeys, self.ports[id].bad_qkeys);
        attr
    }

    pub fn query_gid(
        topology: &Topology,
        device: DeviceId,
        port: u8,
        index: u8,
    ) -> Result<Option<GidEntry>> {
        topology.check_present(device, "query_gid")?;
        let port = &topology[topology.port(device, port, "query_gid")?];
        ensure!(index < GID_TABLE_LEN, EINVAL, "query_gid: index {index} is beyond the table");
        Ok(port.gid(index).map(|gid| GidEntry::new(gid, port.gid_type(index))))
    }

    pub fn pkey(topology: &Topology, device: DeviceId, index: u16, call: &str) -> Result<PKey> {
        let pkeys = &topology[device].config.pkeys;
        pkeys.get(usize::from(index)).copied().ok_or_else(|| {
            error!(EINVAL, "{call}: P_Key index {index} is beyond the table of {}", pkeys.len())
        })
    }
}
