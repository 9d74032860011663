//! The network: ports, joined by one lossless switch.

mod group;
mod ip;
mod management;
mod network;
mod transmit;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

pub(crate) use group::Groups;
pub(crate) use ip::IpQueues;
pub use ip::{IpPacket, Passage};
pub use network::Network;
use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{
    AhAttr, AsyncEventKind, Gid, GlobalRoute, Guid, Instant, Lid, LinkLayer, Mtu, Result,
};

use crate::arena::index_type;
use crate::clock::Alarm;
use crate::host::{DeviceId, HostId};
use crate::wire::{Grh, Packet, Route};
use crate::world::Core;
use crate::{MAX_HOSTS, SWITCH_BUFFER};

const LINK_LOCAL_PREFIX: u64 = 0xFE80 << 48;
/// A host's first port has the host's number for a LID. Further ports count from here.
pub(crate) const FIRST_EXTRA_LID: usize = MAX_HOSTS + 1;

index_type!(PortId => Port);

pub(crate) struct Port {
    pub host: HostId,
    pub device: DeviceId,
    /// Its number on the device, from 1.
    pub number: u8,
    /// Its place among all of its host's ports, from 0.
    pub ordinal: u8,
    pub lid: Lid,
    pub address: Ipv4Addr,
    /// The index of the GID that traffic between IP addresses uses.
    pub ip_gid_index: u8,
    pub link: Link,
    /// How many faults hold the link down.
    pub outages: u32,
    pub counters: PortCounters,
    pub egress: Egress,
    pub ingress: Ingress,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    pub mtu: Mtu,
    pub bandwidth: u64,
    /// In nanoseconds, as are the times below.
    latency: u64,
    /// The time of a byte, times 2^24, to spare a division per packet.
    byte_time: u64,
    /// The time of all that the switch can hold for it.
    buffer_time: u64,
}

impl Link {
    pub fn new(mtu: Mtu, latency: Duration, bandwidth: u64) -> Self {
        let latency = latency.as_nanos().try_into().unwrap_or(u64::MAX);
        let byte_time = (8_000_000_000 << 24) / bandwidth;
        let link = Self { mtu, bandwidth, latency, byte_time, buffer_time: 0 };
        Self { buffer_time: link.time_for(SWITCH_BUFFER), ..link }
    }

    /// How long these bytes take to cross it, rounded up to a nanosecond.
    #[inline(always)]
    fn time_for(&self, bytes: usize) -> u64 {
        ((u128::from(self.byte_time) * bytes as u128 + (1 << 24) - 1) >> 24) as u64
    }
}

#[derive(Default)]
pub(crate) struct PortCounters {
    pub sent: u64,
    pub received: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub bad_pkeys: u32,
    pub bad_qkeys: u32,
}

#[derive(Default)]
pub(crate) struct Egress {
    /// Queue pairs with a packet to send, served in turn.
    pub ready: VecDeque<QpHandle>,
    pub free_at: Instant,
    pub alarm: Alarm,
}

#[derive(Default)]
pub(crate) struct Ingress {
    /// Packets on their way, by time of arrival. Only the first has a timer.
    in_flight: VecDeque<(Instant, Box<Packet>)>,
    /// When the switch will have passed on all that it holds for this port.
    drained_at: Instant,
    pub alarm: Alarm,
}

impl Port {
    /// The three bytes that end its GUID, and so its link-local GID.
    fn suffix(&self) -> u32 {
        (u32::from(self.ordinal) + 1) << 16 | u32::from(self.host.number())
    }

    pub fn ip(&self) -> IpAddr {
        self.address.into()
    }

    /// The name of its network interface.
    pub fn interface(&self, link_layer: LinkLayer) -> String {
        let kind = if link_layer == LinkLayer::Roce { "eth" } else { "ib" };
        format!("{kind}{}", self.ordinal)
    }

    pub fn guid(&self) -> Guid {
        Guid(0xFF_FE00_0000 | u64::from(self.suffix()))
    }

    pub fn gid(&self, link_layer: LinkLayer, index: u8) -> Option<Gid> {
        match (link_layer, index) {
            (_, 0) => Some(Gid::new(LINK_LOCAL_PREFIX, self.guid().0)),
            (LinkLayer::Roce, _) if index == self.ip_gid_index => Some(self.ip().into()),
            _ => None,
        }
    }

    pub fn gid_index(&self, link_layer: LinkLayer, gid: Gid) -> Option<u8> {
        [0, self.ip_gid_index].into_iter().find(|index| self.gid(link_layer, *index) == Some(gid))
    }
}

/// Where the switch sends a packet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Target {
    #[default]
    Nowhere,
    Port(PortId),
    Group,
}

/// An address vector, checked and looked up.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Path {
    pub route: Route,
    pub target: Target,
}

impl Core {
    fn port_by_suffix(&self, suffix: u32) -> Option<PortId> {
        self.port_by_place(suffix as u16, ((suffix >> 16) as u8).checked_sub(1)?)
    }

    fn port_by_place(&self, host: u16, ordinal: u8) -> Option<PortId> {
        let host = self.hosts.get(usize::from(host.checked_sub(1)?))?;
        host.ports.clone().nth(ordinal.into()).map(PortId)
    }

    pub fn port_by_ip(&self, ip: IpAddr) -> Option<PortId> {
        let (host, ordinal) = self.config.network.place_of(Gid::from(ip).to_ipv4()?)?;
        self.port_by_place(host, ordinal)
    }

    pub fn port_by_gid(&self, gid: Gid) -> Option<PortId> {
        let port = match gid.to_ipv4() {
            Some(ip) => self.port_by_ip(ip.into()),
            None => self.port_by_suffix(gid.interface_id() as u32),
        }?;
        self.ports[port].gid_index(self.link_layer(), gid).map(|_| port)
    }

    pub fn port_by_lid(&self, lid: Lid) -> Option<PortId> {
        let port = match usize::from(lid.0).checked_sub(FIRST_EXTRA_LID) {
            Some(extra) => self.extra_lids.get(extra).copied(),
            None => self.port_by_suffix(1 << 16 | u32::from(lid.0)),
        };
        port.filter(|port| self.ports[*port].lid == lid)
    }

    /// Gives a port a LID that was never used, or moves its IP GID to the next index. Gives the
    /// event that tells of it, unless the subnet has run out of LIDs.
    pub fn change_address(&mut self, id: PortId) -> Option<AsyncEventKind> {
        let (link_layer, port) = (self.link_layer(), &mut self.ports[id]);
        if link_layer == LinkLayer::Roce {
            port.ip_gid_index = port.ip_gid_index % (crate::adapter::GID_TABLE_LEN as u8 - 1) + 1;
            return Some(AsyncEventKind::GidChange);
        }
        let lid = Lid((FIRST_EXTRA_LID + self.extra_lids.len()) as u16);
        if lid.is_multicast() {
            return None;
        }
        port.lid = lid;
        self.extra_lids.push(id);
        Some(AsyncEventKind::LidChange)
    }

    /// Checks an address vector as the kernel does. A LID that nobody has passes, and its packets
    /// vanish; on RoCE, resolving the Ethernet address fails first.
    pub fn resolve_path(&self, device: DeviceId, attr: &AhAttr, call: &str) -> Result<Path> {
        let (port, link_layer) =
            (&self.ports[self.port(device, attr.port, call)?], self.link_layer());
        ensure!(attr.sl < 16, EINVAL, "{call}: service level {} is above 15", attr.sl);
        let mut route = Route { slid: port.lid, dlid: attr.dlid, sl: attr.sl, grh: None };
        if let Some(GlobalRoute { dgid, sgid_index, hop_limit, traffic_class, flow_label }) =
            attr.grh
        {
            ensure!(
                u32::from(sgid_index) < crate::adapter::GID_TABLE_LEN,
                EINVAL,
                "{call}: sgid_index {sgid_index} is beyond the GID table"
            );
            let sgid = port.gid(link_layer, sgid_index);
            let sgid = sgid.ok_or_else(|| error!(ENODATA, "{call}: GID {sgid_index} is empty"))?;
            route.grh = Some(Grh { sgid, sgid_index, dgid, flow_label, hop_limit, traffic_class });
        }
        let target = match (link_layer, route.grh) {
            (LinkLayer::InfiniBand, Some(_)) if attr.dlid.is_multicast() => Target::Group,
            (LinkLayer::InfiniBand, _) => {
                self.port_by_lid(attr.dlid).map_or(Target::Nowhere, Target::Port)
            }
            (LinkLayer::Roce, None) => {
                return Err(error!(
                    EINVAL,
                    "{call}: RoCE addresses by GID, so the path needs a GRH"
                ));
            }
            (LinkLayer::Roce, Some(Grh { sgid, dgid, .. })) => {
                route.dlid = Lid(0);
                let one_family = sgid.to_ipv4().is_some() == dgid.to_ipv4().is_some();
                ensure!(one_family, EINVAL, "{call}: {sgid} and {dgid} are not of one IP version");
                match self.port_by_gid(dgid) {
                    Some(port) => Target::Port(port),
                    None if dgid.is_multicast() => Target::Group,
                    None => return Err(error!(ETIMEDOUT, "{call}: no port answers for {dgid}")),
                }
            }
        };
        Ok(Path { route, target })
    }
}
