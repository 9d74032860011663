//! Binding, listening, and finding the address and route of a peer. Those lookups take time, but
//! are not packets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    AhAttr, CmAddr, CmEvent, CmEventKind, Errno, Gid, GlobalRoute, LinkLayer, PortSpace, Result,
};

use super::State;
use super::event::failure;
use crate::arena::Handle;
use crate::host::{Caller, DeviceId, HostId};
use crate::net::PortId;
use crate::world::{Core, World};

/// How long ARP or the subnet administrator takes to answer.
pub(super) const LOOKUP_TIME: Duration = Duration::from_micros(50);
const EPHEMERAL_PORTS: std::ops::Range<u16> = 32_768..61_000;
const MAX_BACKLOG: u32 = 1024;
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

fn is_localhost(ip: IpAddr) -> bool {
    ip.to_canonical() == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

impl Core {
    /// The port that has this address. `host` is the one that `localhost` means.
    pub(super) fn port_at(&self, host: HostId, addr: CmAddr) -> Option<PortId> {
        match addr.ip() {
            Some(ip) if ip.is_unspecified() || is_localhost(ip) => {
                Some(PortId(self.hosts[host].ports.start))
            }
            Some(ip) => self.port_by_ip(ip),
            None => self.port_by_gid(place_of(addr)?),
        }
    }

    /// The host that has this address on the management network.
    fn manager_of(&self, addr: CmAddr) -> Option<HostId> {
        self.managed_at(addr.ip()?)
    }

    /// The address of a port, in the family of `like`.
    pub(super) fn address_of(&self, port: PortId, like: CmAddr, service_id: u64) -> CmAddr {
        let port = &self.ports[port];
        match like {
            CmAddr::Ib { .. } => {
                CmAddr::Ib { gid: port.gid(self.link_layer(), 0).unwrap_or_default(), service_id }
            }
            _ => SocketAddr::new(port.ip(), service_id as u16).into(),
        }
    }

    /// Of a host's ports that are up, the one on the destination's network, or else the first.
    fn route_from(&self, host: HostId, to: Option<PortId>) -> Option<PortId> {
        let usable = || {
            self.hosts[host].ports.clone().map(PortId).filter(|port| self.outage(*port).is_none())
        };
        let network = to.map(|port| self.ports[port].ordinal);
        usable().find(|port| Some(self.ports[*port].ordinal) == network).or_else(|| usable().next())
    }
}

impl World {
    pub fn cm_bind_addr(&mut self, caller: Caller, handle: CmIdHandle, addr: CmAddr) -> Result<()> {
        let call = "rdma_bind_addr";
        let id = self.cm.ids.check(caller, handle, call)?;
        id.expect(&[State::Idle], call)?;
        let usable = addr.ip().is_some() || self.core.link_layer() == LinkLayer::InfiniBand;
        ensure!(
            usable,
            ENODEV,
            "{call}: a native address needs an InfiniBand port, and this is RoCE"
        );
        let (space, host) = (id.space, self.host_of(handle));
        ensure!(
            self.core.manager_of(addr) != Some(host),
            ENODEV,
            "{call}: {addr} is on the management network, which has no RDMA device"
        );
        // Linux binds localhost as it does a wildcard: to no device.
        let place = place_of(addr).filter(|_| !addr.ip().is_some_and(is_localhost));
        let port = place.map(|_| {
            let own = |port: &PortId| self.core.ports[*port].host == host;
            let port = self.core.port_at(host, addr).filter(own);
            let present = |port: &PortId| !self.core.devices[self.core.ports[*port].device].removed;
            let name = self.core.host_name(caller);
            port.filter(present)
                .ok_or_else(|| error!(EADDRNOTAVAIL, "{call}: {addr} is not an address of {name}"))
        });
        let port = port.transpose()?;
        let wanted = service_of(addr, space);
        let base = wanted & !0xFFFF;
        let in_space = base == space.service_id(0)
            || space == PortSpace::Ib && base == PortSpace::Tcp.service_id(0);
        let first = space.service_id(0);
        ensure!(
            in_space,
            EINVAL,
            "{call}: the service ID {wanted:#x} is not {first:#x} plus a port number"
        );

        let service = if wanted == base {
            let (count, start) = (EPHEMERAL_PORTS.len(), handle.serial() as usize);
            let ports = EPHEMERAL_PORTS.cycle().skip(start % count).take(count);
            let free = ports
                .map(|port| base | u64::from(port))
                .find(|s| !self.cm.bound.contains_key(&(host, *s)));
            free.ok_or_else(|| error!(EADDRNOTAVAIL, "{call}: no port number is free"))?
        } else {
            self.check_free(handle, wanted, port, self.cm.ids[handle].options.reuse_addr, call)?;
            wanted
        };
        self.cm.bound.entry((host, service)).or_default().push(handle);
        let id = &mut self.cm.ids[handle];
        (id.state, id.port, id.service) = (State::Bound, port, Some(service));
        id.local = Some(match addr {
            CmAddr::Ib { gid, .. } => CmAddr::Ib { gid, service_id: service },
            _ => SocketAddr::new(addr.ip().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), service as u16)
                .into(),
        });
        Ok(())
    }

    fn check_free(
        &self,
        id: CmIdHandle,
        service: u64,
        port: Option<PortId>,
        reuse: bool,
        call: &str,
    ) -> Result<()> {
        let holders = self.cm.bound.get(&(self.host_of(id), service)).into_iter().flatten();
        let mut rivals = holders.filter(|other| **other != id).map(|other| &self.cm.ids[*other]);
        let rival = rivals.find(|other| {
            let overlaps = port.is_none() || other.port.is_none() || other.port == port;
            overlaps && !(reuse && other.options.reuse_addr && other.state != State::Listening)
        });
        rival.map_or(Ok(()), |rival| {
            Err(error!(EADDRINUSE, "{call}: the port is taken: {}", rival.describe()))
        })
    }

    pub(super) fn unbind(&mut self, handle: CmIdHandle) {
        let Some(service) = self.cm.ids[handle].service.take() else { return };
        let key = (self.host_of(handle), service);
        let holders = self.cm.bound.entry(key).or_default();
        holders.retain(|other| *other != handle);
        if holders.is_empty() {
            self.cm.bound.remove(&key);
        }
    }

    /// Binds an id that has no address yet to `addr`, or to a wildcard of the family of `like`.
    fn bind_if_idle(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        addr: Option<CmAddr>,
        like: Option<CmAddr>,
    ) -> Result<()> {
        let wildcard = match like {
            Some(CmAddr::Ib { .. }) => CmAddr::Ib { gid: Gid::default(), service_id: 0 },
            _ => (IpAddr::from(Ipv4Addr::UNSPECIFIED), 0).into(),
        };
        match self.cm.ids[id].state {
            State::Idle => self.cm_bind_addr(caller, id, addr.unwrap_or(wildcard)),
            _ => Ok(()),
        }
    }

    pub fn cm_listen(&mut self, caller: Caller, handle: CmIdHandle, backlog: u32) -> Result<()> {
        let call = "rdma_listen";
        self.cm.ids.check(caller, handle, call)?.expect(&[State::Idle, State::Bound], call)?;
        self.bind_if_idle(caller, handle, None, None)?;
        let id = &self.cm.ids[handle];
        self.check_free(handle, id.service.unwrap_or_default(), id.port, false, call)?;
        let id = &mut self.cm.ids[handle];
        id.state = State::Listening;
        id.backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        Ok(())
    }

    pub fn cm_resolve_addr(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        src: Option<CmAddr>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()> {
        let call = "rdma_resolve_addr";
        self.cm.ids.check(caller, handle, call)?.expect(&[State::Idle, State::Bound], call)?;
        let host = self.host_of(handle);
        let any_device =
            self.core.hosts[host].devices.clone().any(|d| !self.core.devices[DeviceId(d)].removed);
        ensure!(any_device, ENODEV, "{call}: {} has no device left", self.core.host_name(caller));
        let local = self.cm.ids[handle].local.or(src);
        let one_family = local.is_none_or(|local| local.ip().is_some() == dst.ip().is_some());
        ensure!(one_family, EINVAL, "{call}: {dst} and the id's own address are not of one family");
        self.bind_if_idle(caller, handle, src, Some(dst))?;

        let peer_port = self.core.port_at(host, dst);
        let id = &mut self.cm.ids[handle];
        (id.peer, id.link.peer_port) = (Some(dst), peer_port);
        // Nobody answers ARP for an address that no port has.
        let silent = peer_port.is_none() && dst.ip().is_some_and(|ip| !ip.is_multicast());
        let silent = silent && (id.port.is_some() || self.core.manager_of(dst).is_none());
        self.enter(handle, State::ResolvingAddr);
        self.set_timer(handle, if silent { timeout } else { LOOKUP_TIME });
        Ok(())
    }

    pub(super) fn finish_resolving_addr(&mut self, handle: CmIdHandle) {
        let (host, id) = (self.host_of(handle), &mut self.cm.ids[handle]);
        let Some(dst) = id.peer else { return };
        // The route leads through an interface that belongs to no device.
        if id.port.is_none() && self.core.manager_of(dst).is_some() {
            (id.state, id.peer) = (State::Bound, None);
            return self.raise_cm(failure(handle, CmEventKind::AddrError, Errno::ENODEV));
        }
        let port = id.port.or_else(|| self.core.route_from(host, id.link.peer_port));
        let answered = id.link.peer_port.is_some() || dst.ip().is_none_or(|ip| ip.is_multicast());
        let event = match port.filter(|port| self.core.outage(*port).is_none()) {
            Some(port) if answered => {
                (id.state, id.port) = (State::AddrResolved, Some(port));
                id.local = Some(self.core.address_of(port, dst, id.service.unwrap_or_default()));
                CmEvent::new(handle, CmEventKind::AddrResolved)
            }
            port => {
                (id.state, id.peer) = (State::Bound, None);
                let errno = if port.is_some() { Errno::ETIMEDOUT } else { Errno::ENETUNREACH };
                failure(handle, CmEventKind::AddrError, errno)
            }
        };
        self.raise_cm(event);
    }

    pub fn cm_resolve_route(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        let call = "rdma_resolve_route";
        self.cm.ids.check(caller, handle, call)?.expect(&[State::AddrResolved], call)?;
        self.enter(handle, State::ResolvingRoute);
        self.set_timer(handle, LOOKUP_TIME);
        Ok(())
    }

    pub(super) fn finish_resolving_route(&mut self, handle: CmIdHandle) {
        let (core, id) = (&self.core, &mut self.cm.ids[handle]);
        let roce = core.link_layer() == LinkLayer::Roce;
        // Only InfiniBand has a subnet administrator, which knows of dead links and smaller MTUs.
        let ends =
            id.port.zip(id.link.peer_port).map(|(own, peer)| (&core.ports[own], &core.ports[peer]));
        let Some((own, peer)) = ends.filter(|(own, peer)| roce || own.outages + peer.outages == 0)
        else {
            id.state = State::AddrResolved;
            return self.raise_cm(failure(handle, CmEventKind::RouteError, Errno::EHOSTUNREACH));
        };
        let grh = peer.gid(core.link_layer(), peer.ip_gid_index).filter(|_| roce).map(|dgid| {
            GlobalRoute {
                traffic_class: id.options.type_of_service,
                ..GlobalRoute::new(dgid, own.ip_gid_index)
            }
        });
        id.link.av = AhAttr { port: own.number, dlid: peer.lid, sl: 0, grh };
        id.link.mtu = Some(if roce { own.link.mtu } else { own.link.mtu.min(peer.link.mtu) });
        id.link.lifetime = match id.options.ack_timeout {
            _ if !roce => INFINIBAND_LIFETIME,
            Some(timeout) if timeout.0 > 0 => timeout.0 - 1,
            _ => ROCE_LIFETIME,
        };
        id.state = State::RouteResolved;
        self.raise_cm(CmEvent::new(handle, CmEventKind::RouteResolved));
    }
}
