//! Finding the address and route of a peer. Those lookups take time, but are not packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use verbsim_verbs::{AhAttr, CmAddr, CmEvent, CmEventKind, Errno, GlobalRoute, LinkLayer, Result};

use super::address::*;
use super::event::failure;
use super::{Id, Io, State};
use crate::id::{HostId, PortId};
use crate::topology::Topology;

/// How long ARP or the subnet administrator takes to answer.
pub(super) const LOOKUP_TIME: Duration = Duration::from_micros(50);
/// Packet lifetimes: OpenSM's default, and what Linux assumes on RoCE.
const INFINIBAND_LIFETIME: u8 = 18;
const ROCE_LIFETIME: u8 = 16;

/// Of a host's ports that are up, the one on the destination's network, or else the first.
fn route_from(topology: &Topology, host: HostId, to: Option<PortId>) -> Option<PortId> {
    let usable = || topology[host].port_ids().filter(|port| topology[*port].outage.is_none());
    let network = to.map(|port| topology[port].ordinal);
    usable().find(|port| Some(topology[*port].ordinal) == network).or_else(|| usable().next())
}

impl Id {
    /// Refuses a destination that the host's routing table has no way to.
    fn check_routable(&self, topology: &Topology, dst: CmAddr) -> Result<()> {
        let (call, is_near) = ("rdma_resolve_addr", is_any(topology, dst));
        let on_link = scope_of(dst).is_some_and(|scope| {
            topology.link_layer() == LinkLayer::Roce
                && (scope == 0 || port_in_scope(topology, self.host, scope).is_some())
        });
        let own = &topology[topology[self.host].first_port()];
        let is_in_prefix = matches!(dst.ip(), Some(IpAddr::V6(ip))
            if own.gid(own.ipv6_gid_index()).is_some_and(|gid| gid.0[..2] == ip.octets()[..2])
                && !ip.is_unicast_link_local());
        let is_group = dst.ip().is_some_and(|ip| ip.is_multicast());
        let has_route =
            Family::of(dst) != Family::V6 || is_near || on_link || is_group || is_in_prefix;
        ensure!(has_route, ENETUNREACH, "{call}: no interface leads to {dst}");
        let is_own =
            port_at(topology, self.host, dst).is_some_and(|it| topology[it].host == self.host);
        let leaves = Family::of(dst) == Family::V4 && !is_own && self.is_on_localhost(topology);
        ensure!(!leaves, EINVAL, "{call}: {dst} cannot be reached from localhost");
        Ok(())
    }

    fn is_on_localhost(&self, topology: &Topology) -> bool {
        self.local.is_some_and(|local| is_localhost(topology, local))
    }

    /// Starts the lookup of an id that is bound.
    pub(super) fn resolve_addr(
        &mut self,
        io: &mut Io<'_>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()> {
        self.check_routable(&io.env.topology, dst)?;
        let peer_port = port_at(&io.env.topology, self.host, dst);
        (self.peer, self.link.peer_port) = (Some(dst), peer_port);
        // Nobody answers ARP for an address that no port has.
        let silent = peer_port.is_none() && dst.ip().is_some_and(|ip| !ip.is_multicast());
        let silent = silent && (self.port.is_some() || manager_of(&io.env.topology, dst).is_none());
        self.enter(State::ResolvingAddr);
        self.set_timer(io, if silent { timeout } else { LOOKUP_TIME });
        Ok(())
    }

    pub(super) fn finish_resolving_addr(&mut self, topology: &Topology, dst: CmAddr) -> CmEvent {
        let scoped = scope_of(dst).and_then(|scope| port_in_scope(topology, self.host, scope));
        let routed = || route_from(topology, self.host, self.link.peer_port);
        let (port, is_near) = (self.port.or(scoped).or_else(routed), is_any(topology, dst));
        let answered = self.link.peer_port.is_some() || dst.ip().is_none_or(|ip| ip.is_multicast());
        let errno = match port.filter(|port| topology[*port].outage.is_none()) {
            // The route leads through an interface that belongs to no device.
            _ if self.port.is_none() && manager_of(topology, dst).is_some() => Errno::ENODEV,
            _ if self.is_on_localhost(topology) && !is_near => Errno::ENODEV,
            Some(port) if answered => {
                let service = self.service.unwrap_or_default();
                self.local = Some(match (Family::of(dst), is_near && self.port.is_none()) {
                    (Family::V4, true) => (Ipv4Addr::LOCALHOST, service as u16).into(),
                    (Family::V6, true) => (Ipv6Addr::LOCALHOST, service as u16).into(),
                    _ => address_of(&topology[port], dst, service),
                });
                (self.state, self.port) = (State::AddrResolved, Some(port));
                return CmEvent::new(self.handle, CmEventKind::AddrResolved);
            }
            Some(_) => Errno::ETIMEDOUT,
            None => Errno::ENETUNREACH,
        };
        (self.state, self.peer) = (State::Bound, None);
        failure(self.handle, CmEventKind::AddrError, errno)
    }

    /// The family of its addresses.
    pub(super) fn family(&self) -> Family {
        self.local.map_or(Family::V4, Family::of)
    }

    pub fn resolve_route(&mut self, io: &mut Io<'_>, timeout: Duration) -> Result<()> {
        let (call, topology) = ("rdma_resolve_route", &io.env.topology);
        ensure!(!timeout.is_zero(), EINVAL, "{call}: the timeout is 0");
        self.expect(&[State::AddrResolved], call)?;
        ensure!(
            topology.link_layer() != LinkLayer::Roce || !self.is_on_localhost(topology),
            ENODEV,
            "{call}: RoCE has no route over the loopback interface; use the port's own address"
        );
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
        let [own_index, peer_index] = [own, peer].map(|port| gid_index_of(port, self.peer));
        let grh = peer.gid(peer_index).filter(|_| roce).map(|dgid| GlobalRoute {
            traffic_class: self.options.type_of_service,
            ..GlobalRoute::new(dgid, own_index)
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
