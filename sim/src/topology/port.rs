//! A port: its addresses, and its link.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use verbsim_verbs::{Gid, GidType, Guid, Lid, LinkLayer, Mtu};

use super::SWITCH_BUFFER;
use crate::id::{DeviceId, HostId, SwitchId};
use crate::wire::Discard;

pub(crate) const GID_TABLE_LEN: u8 = 8;
const LINK_LOCAL_PREFIX: u64 = 0xFE80 << 48;
/// Of unique local addresses. The port's place on its host and its subnet follow.
const IPV6_PREFIX: u64 = 0xFD00 << 48;
/// Where a full table has its RoCE v2 entries. Each follows its twin of RoCE v1.
const LINK_LOCAL_INDEX: u8 = 1;
const IPV6_INDEX: u8 = 5;

pub(crate) struct Port {
    pub host: HostId,
    pub device: DeviceId,
    /// Its number on the device, from 1.
    pub number: u8,
    /// Its place among all of its host's ports, from 0.
    pub ordinal: u8,
    pub link_layer: LinkLayer,
    pub lid: Lid,
    pub(super) address: Ipv4Addr,
    /// The index of the GID that traffic between IP addresses uses.
    pub ip_gid_index: u8,
    /// Whether its GID table has RoCE v1 and IPv6 too, as Linux fills it for most adapters.
    pub(super) has_full_table: bool,
    pub leaf: SwitchId,
    /// Only a router takes packets from one to another.
    pub subnet: u16,
    pub link: Link,
    /// How many faults hold the link down.
    pub(super) link_faults: u32,
    /// Why it can neither send nor receive, if it cannot.
    pub outage: Option<Discard>,
}

impl Port {
    pub fn is_link_up(&self) -> bool {
        self.link_faults == 0
    }

    pub fn ip(&self) -> IpAddr {
        self.address.into()
    }

    /// The name of its network interface.
    pub fn interface(&self) -> String {
        let kind = if self.link_layer == LinkLayer::Roce { "eth" } else { "ib" };
        format!("{kind}{}", self.ordinal)
    }

    /// Its last three bytes are the port's place on its host, from 1, and the host's number.
    pub fn guid(&self) -> Guid {
        Guid(0xFF_FE00_0000 | (u64::from(self.ordinal) + 1) << 16 | u64::from(self.host.number()))
    }

    pub fn gid(&self, index: u8) -> Option<Gid> {
        let with_prefix = |prefix| Some(Gid::new(prefix, self.guid().0));
        match (self.has_full_table, index | u8::from(self.has_full_table)) {
            (false, 0) | (true, LINK_LOCAL_INDEX) => with_prefix(LINK_LOCAL_PREFIX),
            (_, index) if index == self.ip_gid_index => Some(self.ip().into()),
            (true, IPV6_INDEX) => {
                with_prefix(IPV6_PREFIX | u64::from(self.ordinal) << 16 | u64::from(self.subnet))
            }
            _ => None,
        }
    }

    pub fn gid_type(&self, index: u8) -> GidType {
        match self.link_layer {
            LinkLayer::InfiniBand => GidType::InfiniBand,
            LinkLayer::Roce if self.has_full_table && index.is_multiple_of(2) => GidType::RoceV1,
            _ => GidType::RoceV2,
        }
    }

    /// Where it has this GID, as RoCE v2 if it has both.
    pub fn gid_index(&self, gid: Gid) -> Option<u8> {
        let indices = [self.ip_gid_index, self.has_full_table.into(), IPV6_INDEX];
        indices.into_iter().find(|index| self.gid(*index) == Some(gid))
    }

    /// The index of the GID that it uses for an IPv6 group or peer.
    pub fn ipv6_gid_index(&self) -> u8 {
        if self.has_full_table { IPV6_INDEX } else { 0 }
    }

    /// Moves the GIDs of its IPv4 address to the next free place in the table.
    pub(super) fn move_ip_gid(&mut self) {
        self.ip_gid_index = match self.has_full_table {
            true => self.ip_gid_index ^ 4,
            false => self.ip_gid_index % (GID_TABLE_LEN - 1) + 1,
        };
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Link {
    pub mtu: Mtu,
    pub bandwidth: u64,
    /// In nanoseconds, as are the times below.
    pub latency: u64,
    /// The time of a byte, times 2^24, to spare a division per packet.
    byte_time: u64,
    /// The time of all that the switch can hold for it.
    pub buffer_time: u64,
}

impl Link {
    pub fn new(mtu: Mtu, latency: Duration, bandwidth: u64) -> Self {
        let latency = latency.as_nanos().try_into().unwrap_or(u64::MAX);
        let byte_time = (8_000_000_000 << 24) / bandwidth;
        let link = Self { mtu, bandwidth, latency, byte_time, buffer_time: 0 };
        Self { buffer_time: link.time_for(SWITCH_BUFFER), ..link }
    }

    /// The same link at another rate.
    pub fn at(self, bandwidth: u64) -> Self {
        Self::new(self.mtu, Duration::from_nanos(self.latency), bandwidth)
    }

    /// How long these bytes take to cross it, rounded up to a nanosecond.
    #[inline(always)]
    pub fn time_for(&self, bytes: usize) -> u64 {
        ((u128::from(self.byte_time) * bytes as u128 + (1 << 24) - 1) >> 24) as u64
    }
}
