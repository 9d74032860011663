//! Binding and listening: which id holds which port number.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmAddr, Gid, LinkLayer, PortSpace, Result};

use super::resolve::{is_localhost, manager_of, place_of, port_at, service_of};
use super::{Id, Index, Manager, State};
use crate::arena::Handle;
use crate::id::{Caller, PortId};

const EPHEMERAL_PORTS: std::ops::Range<u16> = 32_768..61_000;
const MAX_BACKLOG: u32 = 1024;

impl Index {
    pub(super) fn unbind(&mut self, id: &Id) {
        let Some(key) = id.service.map(|service| (id.host, service)) else { return };
        let holders = self.bound.entry(key).or_default();
        holders.retain(|other| *other != id.handle);
        if holders.is_empty() {
            self.bound.remove(&key);
        }
    }
}

impl Manager<'_> {
    pub fn bind_addr(&mut self, caller: Caller, handle: CmIdHandle, addr: CmAddr) -> Result<()> {
        let (call, topology) = ("rdma_bind_addr", &self.io.env.topology);
        let id = self.ids.check(caller, handle, call)?;
        id.expect(&[State::Idle], call)?;
        let usable = addr.ip().is_some() || topology.link_layer() == LinkLayer::InfiniBand;
        ensure!(
            usable,
            ENODEV,
            "{call}: a native address needs an InfiniBand port, and this is RoCE"
        );
        let (space, host) = (id.space, id.host);
        ensure!(
            manager_of(topology, addr) != Some(host),
            ENODEV,
            "{call}: {addr} is on the management network, which has no RDMA device"
        );
        // Linux binds localhost as it does a wildcard: to no device.
        let place = place_of(addr).filter(|_| !addr.ip().is_some_and(is_localhost));
        let port = place.map(|_| {
            let own = |port: &PortId| topology[*port].host == host;
            let port = port_at(topology, host, addr).filter(own);
            let present = |port: &PortId| !topology[topology[*port].device].removed;
            let name = topology.host_name(caller.device);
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
                .find(|s| !self.io.index.bound.contains_key(&(host, *s)));
            free.ok_or_else(|| error!(EADDRNOTAVAIL, "{call}: no port number is free"))?
        } else {
            self.check_free(handle, wanted, port, self.ids[handle].options.reuse_addr, call)?;
            wanted
        };
        self.io.index.bound.entry((host, service)).or_default().push(handle);
        let id = &mut self.ids[handle];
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
        let holders = self.io.index.bound.get(&(self.ids[id].host, service)).into_iter().flatten();
        let mut rivals = holders.filter(|other| **other != id).map(|other| &self.ids[*other]);
        let rival = rivals.find(|other| {
            let overlaps = port.is_none() || other.port.is_none() || other.port == port;
            overlaps && !(reuse && other.options.reuse_addr && other.state != State::Listening)
        });
        rival.map_or(Ok(()), |rival| {
            Err(error!(EADDRINUSE, "{call}: the port is taken: {}", rival.describe()))
        })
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
        match self.ids[id].state {
            State::Idle => self.bind_addr(caller, id, addr.unwrap_or(wildcard)),
            _ => Ok(()),
        }
    }

    pub fn listen(&mut self, caller: Caller, handle: CmIdHandle, backlog: u32) -> Result<()> {
        let call = "rdma_listen";
        self.ids.check(caller, handle, call)?.expect(&[State::Idle, State::Bound], call)?;
        self.bind_if_idle(caller, handle, None, None)?;
        let id = &self.ids[handle];
        self.check_free(handle, id.service.unwrap_or_default(), id.port, false, call)?;
        let id = &mut self.ids[handle];
        id.state = State::Listening;
        id.backlog = if backlog == 0 { MAX_BACKLOG } else { backlog.min(MAX_BACKLOG) };
        Ok(())
    }

    pub fn resolve_addr(
        &mut self,
        caller: Caller,
        handle: CmIdHandle,
        src: Option<CmAddr>,
        dst: CmAddr,
        timeout: Duration,
    ) -> Result<()> {
        let call = "rdma_resolve_addr";
        self.ids.check(caller, handle, call)?.expect(&[State::Idle, State::Bound], call)?;
        let topology = &self.io.env.topology;
        let any_device =
            topology[self.ids[handle].host].device_ids().any(|it| !topology[it].removed);
        ensure!(
            any_device,
            ENODEV,
            "{call}: {} has no device left",
            topology.host_name(caller.device)
        );
        let local = self.ids[handle].local.or(src);
        let one_family = local.is_none_or(|local| local.ip().is_some() == dst.ip().is_some());
        ensure!(one_family, EINVAL, "{call}: {dst} and the id's own address are not of one family");
        self.bind_if_idle(caller, handle, src, Some(dst))?;
        self.ids[handle].resolve_addr(&mut self.io, dst, timeout);
        Ok(())
    }
}
