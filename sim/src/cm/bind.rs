//! Binding and listening: which id holds which port number.

use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmAddr, LinkLayer, PortSpace, Result};

use super::address::*;
use super::id::Options;
use super::{Id, Index, Manager, State};
use crate::arena::Handle;
use crate::id::{Caller, HostId, PortId};
use crate::topology::Topology;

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

/// The port that an id on `host` gets by binding to `addr`, if it gets one.
fn port_for(topology: &Topology, host: HostId, addr: CmAddr) -> Result<Option<PortId>> {
    let (call, name) = ("rdma_bind_addr", &topology[host].name);
    let usable = addr.ip().is_some() || topology.link_layer() == LinkLayer::InfiniBand;
    ensure!(usable, ENODEV, "{call}: a native address needs an InfiniBand port, and this is RoCE");
    ensure!(
        manager_of(topology, addr) != Some(host),
        ENODEV,
        "{call}: {addr} is on the management network, which has no RDMA device"
    );
    if is_any(topology, addr) {
        return Ok(None);
    }
    let is_own =
        |port: &PortId| topology[*port].host == host && !topology[topology[*port].device].removed;
    let port = port_at(topology, host, addr).filter(is_own);
    if let Some(scope) = scope_of(addr) {
        ensure!(scope != 0, EINVAL, "{call}: the link-local address {addr} needs a scope");
        let is_there = port.is_some() && port == port_in_scope(topology, host, scope);
        ensure!(is_there, ENODEV, "{call}: {addr} is not an address of that interface of {name}");
    }
    ensure!(port.is_some(), EADDRNOTAVAIL, "{call}: {addr} is not an address of {name}");
    Ok(port)
}

impl Manager<'_> {
    pub fn bind_addr(&mut self, caller: Caller, handle: CmIdHandle, addr: CmAddr) -> Result<()> {
        let (call, topology) = ("rdma_bind_addr", &self.io.env.topology);
        let id = self.ids.check(caller, handle, call)?;
        id.expect(&[State::Idle], call)?;
        let (space, host) = (id.space, id.host);
        let port = port_for(topology, host, addr)?;
        let af_only = id.options.af_only.or(Some(Family::of(addr) == Family::V4));
        let options = Options { af_only, ..id.options };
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
            self.check_free(handle, with_service(addr, wanted), options, call)?;
            wanted
        };
        self.io.index.bound.entry((host, service)).or_default().push(handle);
        let id = &mut self.ids[handle];
        (id.state, id.port, id.service) = (State::Bound, port, Some(service));
        (id.local, id.options) = (Some(with_service(addr, service)), options);
        Ok(())
    }

    /// Whether an id with these options may have `addr` beside those that hold its port number.
    fn check_free(&self, id: CmIdHandle, addr: CmAddr, own: Options, call: &str) -> Result<()> {
        let (topology, Id { host, space, .. }) = (&self.io.env.topology, &self.ids[id]);
        let holders = self.io.index.bound.get(&(*host, service_of(addr, *space)));
        let rivals = holders.into_iter().flatten().filter(|other| **other != id);
        for rival in rivals.map(|other| &self.ids[*other]) {
            let (Some(held), theirs) = (rival.local, rival.options) else { continue };
            let are_apart = [own.af_only, theirs.af_only] == [Some(true); 2]
                && Family::of(addr) != Family::of(held);
            if are_apart || own.reuse_addr && theirs.reuse_addr {
                continue;
            }
            let taken = || format!("{call}: the port is taken: {}", rival.describe());
            ensure!(
                !is_any(topology, addr) && !is_any(topology, held),
                EADDRNOTAVAIL,
                "{}",
                taken()
            );
            ensure!(with_service(addr, 0) != with_service(held, 0), EADDRINUSE, "{}", taken());
        }
        Ok(())
    }

    fn bind_if_idle(&mut self, caller: Caller, id: CmIdHandle, addr: CmAddr) -> Result<()> {
        match self.ids[id].state {
            State::Idle => self.bind_addr(caller, id, addr),
            _ => Ok(()),
        }
    }

    pub fn listen(&mut self, caller: Caller, handle: CmIdHandle, backlog: u32) -> Result<()> {
        let call = "rdma_listen";
        self.ids.check(caller, handle, call)?.expect(&[State::Idle, State::Bound], call)?;
        self.bind_if_idle(caller, handle, Family::V4.wildcard())?;
        // A listener shares its port with nobody.
        let (local, options) = (self.ids[handle].local, self.ids[handle].options);
        let alone = Options { reuse_addr: false, ..options };
        if let Some(local) = local.filter(|_| options.reuse_addr) {
            self.check_free(handle, local, alone, call)?;
        }
        let id = &mut self.ids[handle];
        (id.state, id.options) = (State::Listening, alone);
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
        self.bind_if_idle(caller, handle, src.unwrap_or(Family::of(dst).wildcard()))?;
        let id = &mut self.ids[handle];
        let one_family = id.family() == Family::of(dst);
        ensure!(one_family, EINVAL, "{call}: {dst} and the id's own address are not of one family");
        id.resolve_addr(&mut self.io, dst, timeout)
    }
}
