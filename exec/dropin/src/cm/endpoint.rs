//! Endpoints: synchronous ids that are set up in one call.

use std::ptr::null_mut;

use super::id::{Id, id_of, qp_type_of, rdma_create_id, rdma_destroy_id};
use super::queues::{rdma_create_qp, rdma_destroy_qp, rdma_destroy_srq};
use super::resolve::{rdma_bind_addr, rdma_resolve_addr, rdma_resolve_route};
use super::{done, event, given};
use crate::prelude::*;

const RESOLVE_TIMEOUT_MS: c_int = 2000;

/// # Safety
///
/// As for `rdma_create_ep`, and the id must be new.
unsafe fn set_up(
    id: *mut c::rdma_cm_id,
    info: &c::rdma_addrinfo,
    pd: *mut c::ibv_pd,
    attr: *mut c::ibv_qp_init_attr,
) -> Result<(), Errno> {
    // SAFETY: the caller vouches for them all.
    unsafe {
        let qp_type = (*id).qp_type;
        if info.ai_flags & c::RAI_PASSIVE != 0 {
            done(rdma_bind_addr(id, info.ai_src_addr))?;
            (*id).pd = given(pd).unwrap_or((*id).pd);
            (*id.cast::<Id>()).template =
                attr.as_ref().map(|attr| c::ibv_qp_init_attr { qp_type, ..*attr });
            return Ok(());
        }
        done(rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, RESOLVE_TIMEOUT_MS))?;
        done(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))?;
        if attr.is_null() {
            return Ok(());
        }
        (*attr).qp_type = qp_type;
        done(rdma_create_qp(id, pd, attr))
    }
}

calls! {
    unsafe fn rdma_create_ep(
        created: *mut *mut c::rdma_cm_id,
        info: *mut c::rdma_addrinfo,
        pd: *mut c::ibv_pd,
        attr: *mut c::ibv_qp_init_attr,
    ) {
        let (created, info) = (given(created)?, *given(info)?);
        if ![0, qp_type_of(info.ai_port_space)].contains(&info.ai_qp_type) {
            return Err(link::unsupported(
                "rdma_create_ep with another QP type than its port space's",
            ));
        }
        let mut id = null_mut();
        done(rdma_create_id(null_mut(), &mut id, null_mut(), info.ai_port_space))?;
        set_up(id, &info, pd, attr).inspect_err(|_| rdma_destroy_ep(id))?;
        *created = id;
        Ok(())
    }

    unsafe fn rdma_get_request(listener: *mut c::rdma_cm_id, request: *mut *mut c::rdma_cm_id) {
        let (listener, request) = (id_of(listener)?, given(request)?);
        if !(*listener).is_synchronous {
            return Err(link::because(sys::EINVAL, "the listener has an event channel"));
        }
        event::await_next(listener)?;
        let c::rdma_cm_event { id, event: kind, .. } = *(*listener).public.event;
        if kind != c::RDMA_CM_EVENT_CONNECT_REQUEST {
            return Err(link::because(sys::EINVAL, "the listener's next event is no request"));
        }
        if let Some(mut attr) = (*listener).template {
            done(rdma_create_qp(id, (*listener).public.pd, &mut attr))?;
        }
        // The new id keeps the event, in which the program finds the peer's private data.
        (*id).event = std::mem::replace(&mut (*listener).public.event, null_mut());
        *request = id;
        Ok(())
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_destroy_ep(id: *mut c::rdma_cm_id) {
    // SAFETY: the program vouches for it.
    unsafe {
        rdma_destroy_qp(id);
        rdma_destroy_srq(id);
        rdma_destroy_id(id);
    }
}
