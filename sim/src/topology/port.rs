//! A port: its addresses, and its link.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use verbsim_verbs::{Gid, Guid, Lid, LinkLayer, Mtu};

use super::SWITCH_BUFFER;
use crate::id::{DeviceId, HostId};
use crate::wire::Discard;

pub(crate) const GID_TABLE_LEN: u8 = 8;
const LINK_LOCAL_PREFIX: u64 = 0xFE80 << 48;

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
        match (self.link_layer, index) {
            (_, 0) => Some(Gid::new(LINK_LOCAL_PREFIX, self.guid().0)),
            (LinkLayer::Roce, _) if index == self.ip_gid_index => Some(self.ip().into()),
            _ => None,
        }
    }

    pub fn gid_index(&self, gid: Gid) -> Option<u8> {
        [0, self.ip_gid_index].into_iter().find(|index| self.gid(*index) == Some(gid))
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

    /// How long these bytes take to cross it, rounded up to a nanosecond.
    #[inline(always)]
    pub fn time_for(&self, bytes: usize) -> u64 {
        ((u128::from(self.byte_time) * bytes as u128 + (1 << 24) - 1) >> 24) as u64
    }
}
