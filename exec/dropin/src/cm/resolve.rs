//! Binding, listening, and resolving a peer's address and route.

use super::id::{id_of, show_route};
use super::{address, event};
use crate::prelude::*;
use crate::protocol::cm::{Address, BindAddr, Listen, ResolveAddr, ResolveRoute};

fn check_privilege(own: Address) -> Result<(), Errno> {
    const CAP_NET_BIND_SERVICE: u32 = 10;
    let is_allowed = !(1..1024).contains(&own.port()) || sys::is_capable(CAP_NET_BIND_SERVICE);
    super::require(is_allowed, sys::EACCES, "a port below 1024 takes CAP_NET_BIND_SERVICE")
}

calls! {
    unsafe fn rdma_bind_addr(id: *mut c::rdma_cm_id, addr: *mut c::sockaddr) {
        let (id, addr) = (id_of(id)?, address::require(addr)?);
        check_privilege(addr)?;
        show_route(id, &ask(&BindAddr { id: (*id).handle, addr })?)
    }

    unsafe fn rdma_listen(id: *mut c::rdma_cm_id, backlog: c_int) {
        let id = id_of(id)?;
        show_route(id, &ask(&Listen { id: (*id).handle, backlog })?)
    }

    unsafe fn rdma_resolve_addr(
        id: *mut c::rdma_cm_id,
        src: *mut c::sockaddr,
        dst: *mut c::sockaddr,
        timeout_ms: c_int,
    ) {
        let (id, src, dst) = (id_of(id)?, address::read(src)?, address::require(dst)?);
        // An id that is bound ignores the source.
        src.filter(|_| rdma_get_src_port(id.cast()) == 0).map_or(Ok(()), check_privilege)?;
        ask(&ResolveAddr { id: (*id).handle, src, dst, timeout_ms })?;
        (*id).public.route.addr.dst_storage = address::encode(dst).storage;
        event::complete(id)
    }

    unsafe fn rdma_resolve_route(id: *mut c::rdma_cm_id, timeout_ms: c_int) {
        let id = id_of(id)?;
        ask(&ResolveRoute { id: (*id).handle, timeout_ms })?;
        event::complete(id)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_get_src_port(id: *mut c::rdma_cm_id) -> u16 {
    // SAFETY: the program vouches for it.
    unsafe { id.as_ref() }.map_or(0, |id| address::port(&id.route.addr.src_storage))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_get_dst_port(id: *mut c::rdma_cm_id) -> u16 {
    // SAFETY: the program vouches for it.
    unsafe { id.as_ref() }.map_or(0, |id| address::port(&id.route.addr.dst_storage))
}
