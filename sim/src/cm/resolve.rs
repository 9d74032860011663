//! Finding the address and route of a peer. Those lookups take time, but are not packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use verbsim_verbs::{
    AhAttr, CmAddr, CmEvent, CmEventKind, Errno, Gid, GlobalRoute, LinkLayer, PortSpace, Result,
};

use super::event::failure;
use super::{Id, Io, State};
use crate::id::{HostId, PortId};
use crate::topology::{Port, Topology};

/// How long ARP or the subnet administrator takes to answer.
pub(super) const LOOKUP_TIME: Duration = Duration::from_micros(50);
/// Packet lifetimes: OpenSM's default, and what Linux assumes on RoCE.
const INFINIBAND_LIFETIME: u8 = 18;
const ROCE_LIFETIME: u8 = 16;

/// An address without its port number, in one form for both families.
pub(super) fn place_of(addr: CmAddr) -> Option<Gid> {
    match addr {
        CmAddr::Ib { gid, .. } => Some(gid).filter(|gid| *gid != Gid::default()),
        _ => addr.ip().filter(|ip| !ip.is_unspecified()).map(Gid::from),
    }
}

pub(super) fn service_of(addr: CmAddr, space: PortSpace) -> u64 {
    match addr {
        CmAddr::Ib { service_id, .. } if service_id >> 16 != 0 => service_id,
        _ => space.service_id(addr.port()),
    }
}

pub(super) fn is_localhost(ip: IpAddr) -> bool {
    ip.to_canonical() == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

/// The port that has this address. `host` is the one that `localhost` means.
pub(super) fn port_at(topology: &Topology, host: HostId, addr: CmAddr) -> Option<PortId> {
    match addr.ip() {
        Some(ip) if ip.is_unspecified() || is_localhost(ip) => Some(topology[host].first_port()),
        Some(ip) => topology.port_by_ip(ip),
        None => topology.port_by_gid(place_of(addr)?),
    }
}

/// The host that has this address on the management network.
pub(super) fn manager_of(topology: &Topology, addr: CmAddr) -> Option<HostId> {
    topology.managed_at(addr.ip()?)
}

/// The address of a port, in the family of `like`.
pub(super) fn address_of(port: &Port, like: CmAddr, service_id: u64) -> CmAddr {
    match like {
        CmAddr::Ib { .. } => CmAddr::Ib { gid: port.gid(0).unwrap_or_default(), service_id },
        _ => SocketAddr::new(port.ip(), service_id as u16).into(),
    }
}

/// Of a host's ports that are up, the one on the destination's network, or else the first.
fn route_from(topology: &Topology, host: HostId, to: Option<PortId>) -> Option<PortId> {
    let usable = || topology[host].port_ids().filter(|port| topology[*port].outage.is_none());
    let network = to.map(|port| topology[port].ordinal);
    usable().find(|port| Some(topology[*port].ordinal) == network).or_else(|| usable().next())
}

impl Id {
    /// Starts the lookup of an id that is bound.
    pub(super) fn resolve_addr(&mut self, io: &mut Io<'_>, dst: CmAddr, timeout: Duration) {
        let peer_port = port_at(&io.env.topology, self.host, dst);
        (self.peer, self.link.peer_port) = (Some(dst), peer_port);
        // Nobody answers ARP for an address that no port has.
        let silent = peer_port.is_none() && dst.ip().is_some_and(|ip| !ip.is_multicast());
        let silent = silent && (self.port.is_some() || manager_of(&io.env.topology, dst).is_none());
        self.enter(State::ResolvingAddr);
        self.set_timer(io, if silent { timeout } else { LOOKUP_TIME });
    }

    pub(super) fn finish_resolving_addr(&mut self, topology: &Topology, dst: CmAddr) -> CmEvent {
        let port = self.port.or_else(|| route_from(topology, self.host, self.link.peer_port));
        let answered = self.link.peer_port.is_some() || dst.ip().is_none_or(|ip| ip.is_multicast());
        let errno = match port.filter(|port| topology[*port].outage.is_none()) {
            // The route leads through an interface that belongs to no device.
            _ if self.port.is_none() && manager_of(topology, dst).is_some() => Errno::ENODEV,
            Some(port) if answered => {
                (self.state, self.port) = (State::AddrResolved, Some(port));
                self.local =
                    Some(address_of(&topology[port], dst, self.service.unwrap_or_default()));
                return CmEvent::new(self.handle, CmEventKind::AddrResolved);
            }
            Some(_) => Errno::ETIMEDOUT,
            None => Errno::ENETUNREACH,
        };
        (self.state, self.peer) = (State::Bound, None);
        failure(self.handle, CmEventKind::AddrError, errno)
    }

    pub fn resolve_route(&mut self, io: &mut Io<'_>) -> Result<()> {
        self.expect(&[State::AddrResolved], "rdma_resolve_route")?;
        self.enter(State::ResolvingRoute);
        self.set_timer(io, LOOKUP_TIME);
        Ok(())
    }

    pub(super) fn finish_resolving_route(&mut self, topology: &Topology) -> CmEvent {
        let roce = topology.link_layer() == LinkLayer::Roce;
        // Only InfiniBand has a subnet administrator, which knows of dead links and smaller MTUs.
        let ends =
            self.port.zip(self.link.peer_port).map(|(own, peer)| (&topology[own], &topology[peer]));
        let Some((own, peer)) =
            ends.filter(|(own, peer)| roce || own.is_link_up() && peer.is_link_up())
        else {
            self.state = State::AddrResolved;
            return failure(self.handle, CmEventKind::RouteError, Errno::EHOSTUNREACH);
        };
        let grh = peer.gid(peer.ip_gid_index).filter(|_| roce).map(|dgid| GlobalRoute {
            traffic_class: self.options.type_of_service,
            ..GlobalRoute::new(dgid, own.ip_gid_index)
        });
        self.link.av = AhAttr { port: own.number, dlid: peer.lid, sl: 0, grh };
        self.link.mtu = Some(if roce { own.link.mtu } else { own.link.mtu.min(peer.link.mtu) });
        self.link.lifetime = match self.options.ack_timeout {
            _ if !roce => INFINIBAND_LIFETIME,
            Some(timeout) if timeout.0 > 0 => timeout.0 - 1,
            _ => ROCE_LIFETIME,
        };
        self.state = State::RouteResolved;
        CmEvent::new(self.handle, CmEventKind::RouteResolved)
    }
}
