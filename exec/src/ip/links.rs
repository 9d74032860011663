//! A host's network interfaces, as its kernel would describe them: the loopback, one for each port,
//! and perhaps one on the management network. Netlink, the `ioctl`s, `/proc` and `/sys` all tell this.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use libc::*;
use verbsim_sim::Network;
use verbsim_sim::guest::{HostNetwork, Machine, PortStatus};
use verbsim_verbs::{LinkLayer, PortState};

const LOOPBACK_INDEX: u32 = 1;
const LOOPBACK_PREFIX: u8 = 8;
/// The multicast queue pair, and the broadcast group of the default partition (RFC 4391).
const IPOIB_BROADCAST: [u8; 20] = [
    0, 0xFF, 0xFF, 0xFF, 0xFF, 0x12, 0x40, 0x1B, 0xFF, 0xFF, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 0xFF,
    0xFF,
];

pub(crate) struct Link {
    pub index: u32,
    pub name: String,
    pub ip: Ipv4Addr,
    pub prefix_len: u8,
    /// On a routed fabric: the whole network, and the router that leads to the rest of it.
    pub gateway: Option<(Network, Ipv4Addr)>,
    /// `None` for the loopback, and on the management network.
    pub port: Option<PortStatus>,
}

impl Link {
    /// Linux's default length of a queue for sending.
    pub const QUEUE_LEN: u32 = 1000;

    pub fn all(machine: &Machine, host: &str) -> Vec<Self> {
        Self::of(&machine.network_of(host))
    }

    /// Those of a device that has been removed leave a gap in the indices.
    pub fn of(network: &HostNetwork) -> Vec<Self> {
        let (index, name, ip) = (LOOPBACK_INDEX, "lo".into(), Ipv4Addr::LOCALHOST);
        let loopback =
            Self { index, name, ip, prefix_len: LOOPBACK_PREFIX, gateway: None, port: None };
        let ports = network.ports.iter().map(|port| (&port.interface, Some(port)));
        let all = ports.chain(network.management.iter().map(|interface| (interface, None)));
        let others = all.zip(LOOPBACK_INDEX + 1..).filter_map(|((interface, port), index)| {
            let IpAddr::V4(ip) = interface.ip else { return None };
            let (name, subnet) = (interface.name.clone(), port.and_then(|port| port.subnet));
            let prefix_len = subnet.map_or(network.prefix_len, |(prefix_len, _)| prefix_len);
            let gateway =
                subnet.map(|(_, router)| (Network::around(ip, network.prefix_len), router));
            let is_present = port.is_none_or(|port| !port.is_removed);
            is_present.then(|| Self { index, name, ip, prefix_len, gateway, port: port.cloned() })
        });
        [loopback].into_iter().chain(others).collect()
    }

    pub fn is_loopback(&self) -> bool {
        self.index == LOOPBACK_INDEX
    }

    pub fn is_running(&self) -> bool {
        self.port.as_ref().is_none_or(|port| port.attr.state == PortState::Active)
    }

    /// The ports are not loopbacks, whatever their addresses: libfabric would pass them over.
    pub fn flags(&self) -> u32 {
        let kind = if self.is_loopback() { IFF_LOOPBACK } else { IFF_BROADCAST | IFF_MULTICAST };
        (IFF_UP | kind | if self.is_running() { IFF_RUNNING | IFF_LOWER_UP } else { 0 }) as u32
    }

    /// Its IPv6 address, with the length of the prefix.
    pub fn ipv6(&self) -> Option<(Ipv6Addr, u8)> {
        let link_local = self.port.as_ref().and_then(|port| Some((port.interface.link_local?, 64)));
        link_local.or(self.is_loopback().then_some((Ipv6Addr::LOCALHOST, 128)))
    }

    pub fn netmask(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(!u32::MAX.checked_shr(self.prefix_len.into()).unwrap_or(0))
    }

    pub fn broadcast(&self) -> Option<Ipv4Addr> {
        (!self.is_loopback()).then(|| self.ip | !self.netmask())
    }

    /// The networks that it leads to, each with its router unless it needs none.
    pub fn routes(&self) -> impl Iterator<Item = (Network, Option<Ipv4Addr>)> + use<> {
        let own = (Network::around(self.ip, self.prefix_len), None);
        self.gateway.map(|(network, router)| (network, Some(router))).into_iter().chain([own])
    }

    /// Its `ARPHRD_` type, its hardware address, and the MTU of IP on it.
    pub fn hardware(&self) -> (u16, Vec<u8>, u32) {
        if self.is_loopback() {
            return (ARPHRD_LOOPBACK, vec![0; 6], 65_536);
        }
        let Some(port) = &self.port else {
            return (ARPHRD_ETHER, [&[2, 1][..], &self.ip.octets()].concat(), 1500);
        };
        match port.attr.link_layer {
            // IPoIB's is a queue pair's number and the port's GID.
            LinkLayer::InfiniBand => {
                (ARPHRD_INFINIBAND, [&[0, 0, 0, 2][..], &port.gid.0].concat(), 2044)
            }
            LinkLayer::Roce | LinkLayer::Iwarp => {
                (ARPHRD_ETHER, [&[2, 0, 0], &port.gid.0[13..]].concat(), 1500)
            }
        }
    }

    /// The hardware address that reaches all its neighbours.
    pub fn hardware_broadcast(&self) -> &'static [u8] {
        match self.hardware().0 {
            ARPHRD_LOOPBACK => &[0; 6],
            ARPHRD_INFINIBAND => &IPOIB_BROADCAST,
            _ => &[0xFF; 6],
        }
    }

    /// Its operational state (RFC 2863): Linux's number for that, and its name.
    pub fn state(&self) -> (u8, &'static str) {
        match (self.is_loopback(), self.is_running()) {
            (true, _) => (0, "unknown"),
            (_, true) => (6, "up"),
            (_, false) => (2, "down"),
        }
    }
}
