//! What a device says of itself, the limits that it enforces, and protection domains.

use std::collections::VecDeque;

use verbsim_verbs::raw::PdHandle;
use verbsim_verbs::{
    DeviceAttr, DeviceCaps, DeviceInfo, DeviceLimits, GidEntry, GidType, Lid, LinkLayer, Mtu, PKey,
    PortAttr, PortState, Result,
};

use crate::host::{Caller, DeviceId};
use crate::net::PortId;
use crate::world::Core;

pub(crate) const GID_TABLE_LEN: u32 = 8;
pub(super) const MAX_MESSAGE: u64 = 1 << 31;

/// The kinds of object that a device counts.
#[derive(Debug, Clone, Copy)]
pub(super) enum Resource {
    Pd,
    Mr,
    Mw,
    Cq,
    Qp,
    Ah,
    Srq,
}

impl Resource {
    fn limit(self, limits: &DeviceLimits) -> (&'static str, u32) {
        match self {
            Self::Pd => ("max_pd", limits.max_pd),
            Self::Mr => ("max_mr", limits.max_mr),
            Self::Mw => ("max_mw", limits.max_mw),
            Self::Cq => ("max_cq", limits.max_cq),
            Self::Qp => ("max_qp", limits.max_qp),
            Self::Ah => ("max_ah", limits.max_ah),
            Self::Srq => ("max_srq", limits.max_srq),
        }
    }
}

#[derive(Default)]
pub(crate) struct Usage([u32; Resource::Srq as usize + 1]);

pub(crate) struct Pd {
    pub children: u32,
}

/// Refuses a size above a device's limit.
pub(super) fn check_limit(call: &str, what: &str, asked: u32, limit: u32) -> Result<()> {
    ensure!(
        asked <= limit,
        EINVAL,
        "{call}: {what} {asked} is above the device's limit of {limit}"
    );
    Ok(())
}

impl Core {
    pub fn limits(&self, caller: Caller) -> &DeviceLimits {
        &self.devices[caller.device].config.limits
    }

    pub fn check_present(&self, device: DeviceId, call: &str) -> Result<()> {
        let device = &self.devices[device];
        ensure!(!device.removed, EIO, "{call}: {} was removed", device.config.name);
        ensure!(!device.failed, EIO, "{call}: {} has had a fatal error", device.config.name);
        Ok(())
    }

    /// Counts a new object, of `pd` if it has one. It is the last step of a creation that can fail.
    pub(super) fn claim(
        &mut self,
        caller: Caller,
        resource: Resource,
        pd: Option<PdHandle>,
        call: &str,
    ) -> Result<()> {
        self.check_present(caller.device, call)?;
        pd.map(|pd| self.pds.check(caller, pd, call)).transpose()?;
        let device = &mut self.devices[caller.device];
        let (name, limit) = resource.limit(&device.config.limits);
        let used = &mut device.usage.0[resource as usize];
        ensure!(*used < limit, ENOMEM, "{call}: the device's {name} of {limit} is used up");
        *used += 1;
        self.processes[caller.process].objects += 1;
        if let Some(pd) = pd {
            self.pds[pd].children += 1;
        }
        Ok(())
    }

    pub(super) fn release(&mut self, caller: Caller, resource: Resource, pd: Option<PdHandle>) {
        self.devices[caller.device].usage.0[resource as usize] -= 1;
        self.processes[caller.process].objects -= 1;
        if let Some(pd) = pd {
            self.pds[pd].children -= 1;
        }
    }

    /// Moves an object from one protection domain to another.
    pub(super) fn reparent(&mut self, from: PdHandle, to: PdHandle) {
        self.pds[from].children -= 1;
        self.pds[to].children += 1;
    }

    pub fn alloc_pd(&mut self, caller: Caller) -> Result<PdHandle> {
        self.claim(caller, Resource::Pd, None, "alloc_pd")?;
        let handle = self.pds.insert(caller, Pd { children: 0 });
        Ok(self.pds.note_birth(handle, &self.checker))
    }

    pub fn dealloc_pd(&mut self, caller: Caller, pd: PdHandle) -> Result<()> {
        let children = self.pds.check(caller, pd, "dealloc_pd")?.children;
        ensure!(children == 0, EBUSY, "dealloc_pd: the PD still owns {children} object(s)");
        self.pds.remove(pd);
        self.release(caller, Resource::Pd, None);
        Ok(())
    }

    pub fn device_names(&self, caller: Caller) -> Vec<String> {
        let all = self.hosts[self.processes[caller.process].host].devices.clone();
        let present = all.map(|id| &self.devices[DeviceId(id)]).filter(|device| !device.removed);
        present.map(|device| device.config.name.clone()).collect()
    }

    /// Opens a device for the caller's process.
    pub fn open(
        &mut self,
        caller: Caller,
        name: &str,
        port: Option<u8>,
    ) -> Result<(Caller, DeviceInfo)> {
        let found = self.device_named(self.processes[caller.process].host, name);
        let device = found.filter(|device| !self.devices[*device].removed).ok_or_else(|| {
            let (host, names) = (self.host_name(caller), self.device_names(caller).join(", "));
            error!(ENODEV, "open: {host} has no device \"{name}\"; it has: {names}")
        })?;
        port.map(|port| self.port(device, port, "open")).transpose()?;
        let contexts = &mut self.processes[caller.process].async_events;
        let opened = Caller { device, context: contexts.len() as u32, ..caller };
        contexts.push((device, VecDeque::new()));
        Ok((opened, self.device_info(device, port)))
    }

    /// Unless told, the default port is the first that is up.
    pub fn device_info(&self, device: DeviceId, port: Option<u8>) -> DeviceInfo {
        let device = &self.devices[device];
        let mut ports = device.ports.clone().map(|port| &self.ports[PortId(port)]);
        let mut info = DeviceInfo::default();
        info.name = device.config.name.clone();
        info.port =
            port.or_else(|| Some(ports.find(|port| port.outages == 0)?.number)).unwrap_or(1);
        info.gid_index =
            self.ports[PortId(device.ports.start + u32::from(info.port) - 1)].ip_gid_index;
        info
    }

    pub fn query_device(&self, id: DeviceId) -> Result<DeviceAttr> {
        self.check_present(id, "query_device")?;
        let device = &self.devices[id];
        let mut attr = DeviceAttr::default();
        attr.firmware = env!("CARGO_PKG_VERSION").into();
        attr.guid = self.ports[PortId(device.ports.start)].guid();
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
        attr.atomics = true;
        attr.limits = device.config.limits;
        Ok(attr)
    }

    pub fn query_port(&self, device: DeviceId, number: u8) -> Result<PortAttr> {
        self.check_present(device, "query_port")?;
        Ok(self.port_attr(self.port(device, number, "query_port")?))
    }

    pub fn port_attr(&self, port: PortId) -> PortAttr {
        let port = &self.ports[port];
        let mut attr = PortAttr::default();
        attr.state = if port.outages == 0 { PortState::Active } else { PortState::Down };
        attr.link_layer = self.link_layer();
        (attr.max_mtu, attr.active_mtu) = (Mtu::Mtu4096, port.link.mtu);
        (attr.lid, attr.sm_lid) = (port.lid, Lid(port.lid.0.min(1)));
        attr.gid_table_len = GID_TABLE_LEN;
        attr.pkey_table_len = self.devices[port.device].config.pkeys.len() as u16;
        attr.max_message = MAX_MESSAGE as u32;
        attr.bandwidth = port.link.bandwidth;
        (attr.bad_pkeys, attr.bad_qkeys) = (port.counters.bad_pkeys, port.counters.bad_qkeys);
        attr
    }

    pub fn query_gid(&self, device: DeviceId, port: u8, index: u8) -> Result<Option<GidEntry>> {
        self.check_present(device, "query_gid")?;
        let port = &self.ports[self.port(device, port, "query_gid")?];
        ensure!(
            u32::from(index) < GID_TABLE_LEN,
            EINVAL,
            "query_gid: index {index} is beyond the table"
        );
        let gid_type = match self.link_layer() {
            LinkLayer::InfiniBand => GidType::InfiniBand,
            LinkLayer::Roce => GidType::RoceV2,
        };
        Ok(port.gid(self.link_layer(), index).map(|gid| GidEntry::new(gid, gid_type)))
    }

    pub fn pkey(&self, device: DeviceId, index: u16, call: &str) -> Result<PKey> {
        let pkeys = &self.devices[device].config.pkeys;
        pkeys.get(usize::from(index)).copied().ok_or_else(|| {
            error!(EINVAL, "{call}: P_Key index {index} is beyond the table of {}", pkeys.len())
        })
    }
}
