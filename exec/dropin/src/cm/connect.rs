//! Making and ending connections.

use super::id::id_of;
use super::{done, event, given, queues};
use crate::prelude::*;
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
    };
    // SAFETY: as above.
    (Some(param), unsafe { private_data(given.private_data, given.private_data_len) })
}

calls! {
    unsafe fn rdma_connect(id: *mut c::rdma_cm_id, param: *mut c::rdma_conn_param) {
        let (id, (param, private_data)) = (id_of(id)?, read_param(param));
        ask(&Connect { id: (*id).handle, param, private_data })?;
        event::complete(id)
    }

    unsafe fn rdma_accept(id: *mut c::rdma_cm_id, param: *mut c::rdma_conn_param) {
        let (id, (param, private_data)) = (id_of(id)?, read_param(param));
        queues::show_state(id, ask(&Accept { id: (*id).handle, param, private_data })?);
        // No event follows the answer to a lookup.
        if (*id).public.qp_type == c::IBV_QPT_UD {
            event::drop_held(id);
            return Ok(());
        }
        event::complete(id)
    }

    unsafe fn rdma_reject(id: *mut c::rdma_cm_id, data: *const c_void, len: u8) {
        ask(&Reject { id: (*id_of(id)?).handle, private_data: private_data(data, len) })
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
        ask(&Establish { id: (*id_of(id)?).handle })
    }

    unsafe fn rdma_notify(id: *mut c::rdma_cm_id, event: u32) {
        ask(&Notify { id: (*id_of(id)?).handle, event })
    }

    unsafe fn rdma_disconnect(id: *mut c::rdma_cm_id) {
        let id = id_of(id)?;
        queues::show_state(id, ask(&Disconnect { id: (*id).handle })?);
        event::complete(id)
    }

    // Enhanced connection establishment negotiates vendors' options. The simulated adapter has none,
    // so every peer is one that does not take part: it ignores what it is offered, and offers zeros.

    unsafe fn rdma_set_local_ece(id: *mut c::rdma_cm_id, ece: *mut c::ibv_ece) {
        let (qp, ece) = ((*given(id)?).qp, *given(ece)?);
        let is_valid = qp.is_null() && ece.vendor_id != 0 && ece.comp_mask == 0;
        is_valid.then_some(()).ok_or(sys::EINVAL)
    }

    unsafe fn rdma_get_remote_ece(id: *mut c::rdma_cm_id, ece: *mut c::ibv_ece) {
        let (qp, ece) = ((*given(id)?).qp, given(ece)?);
        qp.is_null().then(|| ece.write(c::ibv_ece::default())).ok_or(sys::EINVAL)
    }

    unsafe fn rdma_reject_ece(id: *mut c::rdma_cm_id, data: *const c_void, len: u8) {
        done(rdma_reject(id, data, len))
    }
}
