//! Making and ending connections.

use super::id::{Id, id_of};
use super::queues::{id_with_qp, show_state};
use super::{event, given, require};
use crate::prelude::*;
use crate::protocol::Request;
use crate::protocol::cm::*;

/// # Safety
///
/// `data` must be null, or point to `len` bytes.
unsafe fn private_data<'a>(data: *const c_void, len: u8) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if data.is_null() { &[] } else { unsafe { slice::from_raw_parts(data.cast(), len.into()) } }
}

/// # Safety
///
/// `param` must be null or valid.
unsafe fn read_param<'a>(param: *const c::rdma_conn_param) -> (Option<Param>, &'a [u8]) {
    // SAFETY: the caller vouches for it.
    let Some(given) = (unsafe { param.as_ref() }) else { return (None, &[]) };
    let param = Param {
        responder_resources: given.responder_resources,
        initiator_depth: given.initiator_depth,
        retry_count: given.retry_count,
        rnr_retry_count: given.rnr_retry_count,
        qpn: given.qp_num,
        srq: given.srq != 0,
        flow_control: given.flow_control & 1 != 0,
    };
    // SAFETY: as above.
    (Some(param), unsafe { private_data(given.private_data, given.private_data_len) })
}

/// A connection needs a queue pair's number from somewhere.
///
/// # Safety
///
/// The id must be live.
unsafe fn check_has_qp(id: *mut Id, param: &Option<Param>) -> Result<(), Errno> {
    // SAFETY: the caller vouches for it.
    let c::rdma_cm_id { ps, qp, .. } = unsafe { (*id).public };
    let has_one = ps != c::RDMA_PS_TCP || !qp.is_null() || param.is_some();
    require(has_one, sys::EINVAL, "the id has no QP, and no parameters name one")
}

/// Makes a request that may move the id's queue pair, even if it fails.
///
/// # Safety
///
/// The id must be live.
unsafe fn ask_moving(id: *mut Id, request: &impl Request<Reply = ()>) -> Result<(), Errno> {
    let result = ask(request);
    // SAFETY: the caller vouches for it.
    unsafe { show_state(id, ask(&QpStateOf { id: (*id).handle })?) };
    result
}

calls! {
    unsafe fn rdma_connect(id: *mut c::rdma_cm_id, param: *mut c::rdma_conn_param) {
        let (id, (param, private_data)) = (id_with_qp(id)?, read_param(param));
        check_has_qp(id, &param)?;
        ask(&Connect { id: (*id).handle, param, ece: (*id).own_ece, private_data })?;
        event::complete(id)
    }

    unsafe fn rdma_accept(id: *mut c::rdma_cm_id, param: *mut c::rdma_conn_param) {
        let (id, (param, private_data)) = (id_with_qp(id)?, read_param(param));
        check_has_qp(id, &param)?;
        ask_moving(id, &Accept { id: (*id).handle, param, ece: (*id).own_ece, private_data })?;
        // No event follows the answer to a lookup.
        if (*id).public.qp_type == c::IBV_QPT_UD {
            event::drop_held(id);
            return Ok(());
        }
        event::complete(id)
    }

    unsafe fn rdma_reject(id: *mut c::rdma_cm_id, data: *const c_void, len: u8) {
        let (id, private_data) = ((*id_of(id)?).handle, private_data(data, len));
        ask(&Reject { id, for_ece: false, private_data })
    }

    unsafe fn rdma_init_qp_attr(
        id: *mut c::rdma_cm_id,
        attr: *mut c::ibv_qp_attr,
        mask: *mut c_int,
    ) {
        let (id, attr, mask) = (id_of(id)?, given(attr)?, given(mask)?);
        let found = ask(&InitQpAttr { id: (*id).handle, state: (*attr).qp_state })?;
        (*attr, *mask) = (found.0, found.1 as c_int);
        Ok(())
    }

    unsafe fn rdma_establish(id: *mut c::rdma_cm_id) {
        ask(&Establish { id: (*id_with_qp(id)?).handle })
    }

    unsafe fn rdma_notify(id: *mut c::rdma_cm_id, event: u32) {
        ask(&Notify { id: (*id_of(id)?).handle, event })
    }

    unsafe fn rdma_disconnect(id: *mut c::rdma_cm_id) {
        let id = id_with_qp(id)?;
        ask_moving(id, &Disconnect { id: (*id).handle })?;
        event::complete(id)
    }

    // Enhanced connection establishment carries vendors' options. The simulated adapter has none,
    // so only a program that drives its own queue pair offers any.

    unsafe fn rdma_set_local_ece(id: *mut c::rdma_cm_id, ece: *mut c::ibv_ece) {
        let (id, ece) = (given(id.cast::<Id>())?, *given(ece)?);
        let is_valid = (*id).public.qp.is_null() && ece.vendor_id != 0 && ece.comp_mask == 0;
        require(is_valid, sys::EINVAL, "it needs a vendor, no comp_mask, and an id without a QP")?;
        (*id).own_ece = (ece.vendor_id, ece.options);
        Ok(())
    }

    unsafe fn rdma_get_remote_ece(id: *mut c::rdma_cm_id, ece: *mut c::ibv_ece) {
        let (id, ece) = (given(id.cast::<Id>())?, given(ece)?);
        let (vendor_id, options) = (*id).peer_ece;
        let offered = c::ibv_ece { vendor_id, options, comp_mask: 0 };
        require((*id).public.qp.is_null(), sys::EINVAL, "the id has a QP").map(|()| ece.write(offered))
    }

    unsafe fn rdma_reject_ece(id: *mut c::rdma_cm_id, data: *const c_void, len: u8) {
        let (id, private_data) = ((*id_of(id)?).handle, private_data(data, len));
        ask(&Reject { id, for_ece: true, private_data })
    }
}
