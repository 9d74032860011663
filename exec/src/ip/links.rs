//! A host's network interfaces, as its kernel would describe them: the loopback, and one for each port.

use std::net::{IpAddr, Ipv4Addr};

use libc::*;
use verbsim_sim::guest::{Machine, PortStatus};
use verbsim_verbs::{LinkLayer, PortState};

const LOOPBACK_PREFIX: u8 = 8;

pub(crate) struct Link {
    pub index: u32,
    pub name: String,
    pub ip: Ipv4Addr,
    pub prefix_len: u8,
    /// `None` for the loopback.
    pub port: Option<PortStatus>,
}

impl Link {
    /// Linux's default length of a queue for sending.
    pub const QUEUE_LEN: u32 = 1000;

    /// Those of a device that has been removed leave a gap in the indices.
    pub fn all(machine: &Machine, host: &str) -> Vec<Self> {
        let (name, ip) = ("lo".into(), Ipv4Addr::LOCALHOST);
        let loopback = Self { index: 1, name, ip, prefix_len: LOOPBACK_PREFIX, port: None };
        let ports = machine.port_statuses(host).into_iter().zip(2..).filter_map(|(port, index)| {
            let (name, prefix_len) = (port.interface.name.clone(), machine.prefix_len());
            let IpAddr::V4(ip) = port.interface.ip else { return None };
            (!port.is_removed).then_some(Self { index, name, ip, prefix_len, port: Some(port) })
        });
        [loopback].into_iter().chain(ports).collect()
    }

    pub fn is_running(&self) -> bool {
        self.port.as_ref().is_none_or(|port| port.attr.state == PortState::Active)
    }

    /// The ports are not loopbacks, whatever their addresses: libfabric would pass them over.
    pub fn flags(&self) -> u32 {
        let kind = if self.port.is_some() { IFF_BROADCAST | IFF_MULTICAST } else { IFF_LOOPBACK };
        (IFF_UP | kind | if self.is_running() { IFF_RUNNING | IFF_LOWER_UP } else { 0 }) as u32
    }

    pub fn netmask(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(!u32::MAX.checked_shr(self.prefix_len.into()).unwrap_or(0))
    }

    pub fn broadcast(&self) -> Option<Ipv4Addr> {
        self.port.as_ref().map(|_| self.ip | !self.netmask())
    }

    pub fn has_neighbour(&self, ip: Ipv4Addr) -> bool {
        ip & self.netmask() == self.ip & self.netmask()
    }

    /// Its `ARPHRD_` type, its hardware address, and the MTU of IP on it.
    pub fn hardware(&self) -> (u16, Vec<u8>, u32) {
        let Some(port) = &self.port else { return (ARPHRD_LOOPBACK, vec![0; 6], 65_536) };
        match port.attr.link_layer {
            // IPoIB's is a queue pair's number and the port's GID.
            LinkLayer::InfiniBand => {
                (ARPHRD_INFINIBAND, [&[0, 0, 0, 2][..], &port.gid.0].concat(), 2044)
            }
            LinkLayer::Roce => (ARPHRD_ETHER, [&[2, 0, 0], &port.gid.0[13..]].concat(), 1500),
        }
    }
}
