//! Joining and leaving multicast groups.

use std::net::IpAddr;

use super::id::{Id, id_of};
use super::{address, event, given, queues};
use crate::lock::Shared;
use crate::prelude::*;
use crate::protocol::cm::{Address, Join, Leave};

/// # Safety
///
/// `addr` must be null or valid.
unsafe fn group_at(addr: *const c::sockaddr) -> Result<IpAddr, Errno> {
    // SAFETY: the caller vouches for it.
    match unsafe { address::require(addr) }? {
        Address::Ip(addr) => Ok(addr.ip()),
        Address::Ib(_) => Err(link::unsupported("rdma_join_multicast with AF_IB")),
    }
}

/// # Safety
///
/// The id must be live.
unsafe fn join(id: *mut Id, group: IpAddr, flags: u32, context: *mut c_void) -> Result<(), Errno> {
    // SAFETY: the caller vouches for it.
    unsafe {
        // First, since another thread may fetch the event before the call returns.
        (*id).joins.with(|joins| joins.push((group, Shared(context))));
        ask(&Join { id: (*id).handle, group, flags }).inspect_err(|_| forget(id, group))?;
        event::complete(id)
    }
}

/// # Safety
///
/// The id must be live.
unsafe fn forget(id: *mut Id, group: IpAddr) {
    // SAFETY: the caller vouches for it.
    unsafe { &(*id).joins }.with(|joins| {
        joins.iter().rposition(|join| join.0 == group).map(|index| joins.remove(index))
    });
}

calls! {
    unsafe fn rdma_join_multicast(
        id: *mut c::rdma_cm_id,
        addr: *mut c::sockaddr,
        context: *mut c_void,
    ) {
        join(id_of(id)?, group_at(addr)?, c::RDMA_MC_JOIN_FLAG_FULLMEMBER, context)
    }

    unsafe fn rdma_join_multicast_ex(
        id: *mut c::rdma_cm_id,
        attr: *mut c::rdma_cm_join_mc_attr_ex,
        context: *mut c_void,
    ) {
        const REQUIRED: u32 = c::RDMA_CM_JOIN_MC_ATTR_ADDRESS | c::RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
        let attr = *given(attr)?;
        match attr.comp_mask {
            REQUIRED => join(id_of(id)?, group_at(attr.addr)?, attr.join_flags, context),
            ..REQUIRED => Err(link::because(sys::EINVAL, "comp_mask needs the address and the flags")),
            _ => Err(link::because(sys::EOPNOTSUPP, "comp_mask has unknown bits")),
        }
    }

    unsafe fn rdma_leave_multicast(id: *mut c::rdma_cm_id, addr: *mut c::sockaddr) {
        let (id, group) = (queues::id_with_qp(id)?, group_at(addr)?);
        // Leaving waits for the join's event to be acknowledged, which a synchronous id may hold.
        event::drop_held(id);
        ask(&Leave { id: (*id).handle, group })?;
        forget(id, group);
        Ok(())
    }
}
