//! What an address means: its family, its port, and its service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use verbsim_verbs::{CmAddr, Gid, PortSpace};

use crate::id::{HostId, PortId};
use crate::topology::{Port, Topology};

/// The index of a host's first interface after the loopback.
const FIRST_INTERFACE: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    V4,
    V6,
    Native,
}

impl Family {
    pub fn of(addr: CmAddr) -> Self {
        match addr.ip() {
            Some(IpAddr::V4(_)) => Self::V4,
            Some(IpAddr::V6(_)) => Self::V6,
            None => Self::Native,
        }
    }

    pub fn wildcard(self) -> CmAddr {
        match self {
            Self::V4 => (Ipv4Addr::UNSPECIFIED, 0).into(),
            Self::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
            Self::Native => CmAddr::Ib { gid: Gid::default(), service_id: 0 },
        }
    }
}

pub(super) fn service_of(addr: CmAddr, space: PortSpace) -> u64 {
    match addr {
        CmAddr::Ib { service_id, .. } if service_id >> 16 != 0 => service_id,
        _ => space.service_id(addr.port()),
    }
}

pub(super) fn with_service(mut addr: CmAddr, service: u64) -> CmAddr {
    match &mut addr {
        CmAddr::Ip(ip) => ip.set_port(service as u16),
        CmAddr::Ib { service_id, .. } => *service_id = service,
        _ => {}
    }
    addr
}

/// The hosts' own addresses may lie in 127/8, so only its first 65,536 count.
pub(super) fn is_localhost(topology: &Topology, addr: CmAddr) -> bool {
    match addr.ip() {
        Some(IpAddr::V4(ip)) => {
            ip.octets()[..2] == [127, 0] && topology.port_by_ip(ip.into()).is_none()
        }
        ip => ip.is_some_and(|ip| ip.is_loopback()),
    }
}

/// Whether it names no port in particular. Linux takes localhost as it does a wildcard.
pub(super) fn is_any(topology: &Topology, addr: CmAddr) -> bool {
    match addr {
        CmAddr::Ib { gid, .. } => gid == Gid::default(),
        _ => addr.ip().is_some_and(|ip| ip.is_unspecified()) || is_localhost(topology, addr),
    }
}

/// The index of the interface that a link-local address is meant for, which is 0 if it names none.
pub(super) fn scope_of(addr: CmAddr) -> Option<u32> {
    let CmAddr::Ip(SocketAddr::V6(addr)) = addr else { return None };
    addr.ip().is_unicast_link_local().then(|| addr.scope_id())
}

/// The port of a host whose interface has this index.
pub(super) fn port_in_scope(topology: &Topology, host: HostId, scope: u32) -> Option<PortId> {
    topology[host].port_ids().nth(scope.checked_sub(FIRST_INTERFACE)? as usize)
}

/// The port that has this address. `host` is the one that `localhost` means. A port's IPv6 addresses
/// are its GIDs, on RoCE.
pub(super) fn port_at(topology: &Topology, host: HostId, addr: CmAddr) -> Option<PortId> {
    match addr {
        CmAddr::Ib { gid, .. } => topology.port_by_gid(gid),
        _ if is_any(topology, addr) => Some(topology[host].first_port()),
        _ => topology.port_by_ip(addr.ip().filter(|ip| *ip == ip.to_canonical())?),
    }
}

/// The host that has this address on the management network.
pub(super) fn manager_of(topology: &Topology, addr: CmAddr) -> Option<HostId> {
    topology.managed_at(addr.ip().filter(IpAddr::is_ipv4)?)
}

/// The index of the GID that a port uses for addresses like this one.
pub(super) fn gid_index_of(port: &Port, like: Option<CmAddr>) -> u8 {
    match like.filter(|addr| Family::of(*addr) == Family::V6).map(scope_of) {
        Some(Some(_)) => port.gid(0).and_then(|gid| port.gid_index(gid)).unwrap_or_default(),
        Some(None) => port.ipv6_gid_index(),
        None => port.ip_gid_index,
    }
}

/// A port's address of the same kind as `like`.
pub(super) fn address_of(port: &Port, like: CmAddr, service_id: u64) -> CmAddr {
    let (gid, number) = (|index| port.gid(index).unwrap_or_default(), service_id as u16);
    match Family::of(like) {
        Family::V4 => (port.ip(), number).into(),
        Family::V6 => {
            let ip = Ipv6Addr::from(gid(gid_index_of(port, Some(like))).0);
            let interface = FIRST_INTERFACE + u32::from(port.ordinal);
            let scope = if ip.is_unicast_link_local() { interface } else { 0 };
            CmAddr::Ip(SocketAddrV6::new(ip, number, 0, scope).into())
        }
        Family::Native => CmAddr::Ib { gid: gid(0), service_id },
    }
}
