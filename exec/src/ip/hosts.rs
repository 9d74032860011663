//! The hosts' addresses, and which of them leads where.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use verbsim_sim::guest::Interface;

/// A host's place among all.
pub(crate) type Host = usize;

pub(super) struct Hosts {
    /// Each one's interfaces, of which it has at least one.
    interfaces: Vec<Vec<Interface>>,
    by_name: BTreeMap<String, Host>,
    /// The host of each address, and the place of the interface there.
    by_address: BTreeMap<IpAddr, (Host, usize)>,
    prefix_len: u8,
}

/// The way to an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub host: Host,
    /// The address, or for a wildcard the one that it means.
    pub to: IpAddr,
    /// The address to send from, for a socket that has none.
    pub source: IpAddr,
}

impl Hosts {
    pub fn new(all: Vec<Interface>, prefix_len: u8) -> Self {
        let (mut by_name, mut by_address) = (BTreeMap::new(), BTreeMap::new());
        let mut interfaces: Vec<Vec<Interface>> = Vec::new();
        for interface in all {
            let host = *by_name.entry(interface.host.clone()).or_insert(interfaces.len());
            interfaces.resize_with(interfaces.len().max(host + 1), Vec::new);
            for ip in [interface.ip].into_iter().chain(interface.link_local.map(IpAddr::V6)) {
                by_address.insert(ip, (host, interfaces[host].len()));
            }
            interfaces[host].push(interface);
        }
        Self { interfaces, by_name, by_address, prefix_len }
    }

    pub fn count(&self) -> usize {
        self.interfaces.len()
    }

    pub fn named(&self, name: &str) -> Option<Host> {
        self.by_name.get(name).copied()
    }

    pub fn name(&self, host: Host) -> &str {
        &self.interfaces[host][0].host
    }

    /// Whether every host has this address for itself.
    pub fn is_local(&self, ip: IpAddr) -> bool {
        ip.is_loopback() && !self.by_address.contains_key(&ip)
    }

    /// Whether it is on one of the hosts' networks, though no host has it.
    pub fn is_vacant(&self, ip: IpAddr) -> bool {
        let v4 = match ip {
            IpAddr::V4(v4) => v4,
            IpAddr::V6(v6) => return v6.is_unicast_link_local() && self.route(0, ip).is_none(),
        };
        let places = u32::MAX.checked_shr(self.prefix_len.into()).unwrap_or(0);
        let [first, last] = [v4.to_bits() & !places, v4.to_bits() | places]
            .map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits)));
        self.route(0, ip).is_none() && self.by_address.range(first..=last).next().is_some()
    }

    pub fn may_bind(&self, host: Host, ip: IpAddr) -> bool {
        ip.is_unspecified() || self.route(host, ip).is_some_and(|route| route.host == host)
    }

    /// `None` for an address outside the run. Another host is reached from the port on the same
    /// network, or else from the first.
    pub fn route(&self, from: Host, to: IpAddr) -> Option<Route> {
        if to.is_unspecified() || self.is_local(to) {
            let source =
                if to.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            return Some(Route {
                host: from,
                to: if to.is_loopback() { to } else { source },
                source,
            });
        }
        let (&(host, place), own) = (self.by_address.get(&to)?, &self.interfaces[from]);
        let network = &self.interfaces[host][place].name;
        let own = own.iter().find(|interface| interface.name == *network).unwrap_or(&own[0]);
        let source = if to.is_ipv4() { own.ip } else { own.link_local?.into() };
        Some(Route { host, to, source })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_reaches_a_port_from_the_same_network_if_it_can() {
        let port = |host: &str, name: &str, ip: [u8; 4]| Interface {
            host: host.into(),
            name: name.into(),
            ip: ip.into(),
            link_local: None,
            known_as: host.into(),
        };
        let a = [port("a", "ib0", [10, 1, 0, 1]), port("a", "ib1", [127, 2, 0, 1])];
        let b = [port("b", "ib0", [10, 1, 0, 2]), port("b", "ib1", [127, 2, 0, 2])];
        let hosts = Hosts::new([&a[..], &b, &[port("c", "ib0", [10, 1, 0, 3])]].concat(), 16);
        let way = |from, to: [u8; 4]| {
            hosts.route(from, to.into()).map(|route| (route.host, route.source.to_string()))
        };
        assert_eq!(way(0, [127, 2, 0, 2]), Some((1, "127.2.0.1".into())));
        assert_eq!(way(2, [127, 2, 0, 2]), Some((1, "10.1.0.3".into())));
        assert_eq!(way(2, [127, 2, 0, 9]), Some((2, "127.0.0.1".into())));
        assert_eq!(way(0, [10, 1, 0, 9]), None);
        let is_vacant = |ip: [u8; 4]| hosts.is_vacant(ip.into());
        assert_eq!(
            [[10, 1, 0, 9], [10, 1, 0, 1], [10, 2, 0, 9]].map(is_vacant),
            [true, false, false]
        );
    }
}
