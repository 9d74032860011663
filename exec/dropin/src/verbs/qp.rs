//! Queue pairs: making, changing and destroying them.

use std::cell::UnsafeCell;
use std::mem::{MaybeUninit, offset_of};

use super::cq::Cq;
use super::object::{Object, Section, only};
use super::pd::{Hold, Pd};
use super::qp_ex;
use super::srq::Srq;
use super::xrcd::Xrcd;
use crate::prelude::*;
use crate::protocol::verbs::*;

/// Every queue pair has room for the extended interface.
pub type Qp = Object<c::ibv_qp_ex, Own>;

pub struct Own {
    pub cap: c::ibv_qp_cap,
    pub has_atomics: bool,
    sq_sig_all: c_int,
    /// Whether the program asked for the extended interface.
    extended: bool,
    parent_domain: Option<Hold>,
    pub section: Section,
    pub batch: UnsafeCell<qp_ex::Batch>,
}

/// # Safety
///
/// The attributes must be valid.
pub unsafe fn extend_init_attr(
    attr: *const c::ibv_qp_init_attr,
    pd: *mut c::ibv_pd,
) -> c::ibv_qp_init_attr_ex {
    let mut init = c::ibv_qp_init_attr_ex::default();
    // SAFETY: the extended attributes start as the plain ones do.
    unsafe { (&raw mut init).cast::<c::ibv_qp_init_attr>().copy_from(attr, 1) };
    c::ibv_qp_init_attr_ex { comp_mask: c::IBV_QP_INIT_ATTR_PD, pd, ..init }
}

/// Reads the members that `comp_mask` says are there, and leaves the others zero.
///
/// # Safety
///
/// The attributes must be valid.
unsafe fn read_init(attr: *mut c::ibv_qp_init_attr_ex) -> Result<c::ibv_qp_init_attr_ex, Errno> {
    const KNOWN: u32 = c::IBV_QP_INIT_ATTR_PD
        | c::IBV_QP_INIT_ATTR_XRCD
        | c::IBV_QP_INIT_ATTR_CREATE_FLAGS
        | c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: the extended attributes start as the plain ones do.
    let mut init = unsafe { extend_init_attr(attr.cast(), (*attr).pd) };
    // SAFETY: they have what the mask says.
    unsafe {
        init.comp_mask = (*attr).comp_mask;
        if init.comp_mask & c::IBV_QP_INIT_ATTR_XRCD != 0 {
            init.xrcd = (*attr).xrcd;
        }
        if init.comp_mask & c::IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 {
            init.create_flags = (*attr).create_flags;
        }
        if init.comp_mask & c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0 {
            init.send_ops_flags = (*attr).send_ops_flags;
        }
    }
    only(init.comp_mask, KNOWN, "ibv_create_qp_ex for TSO or RSS")?;
    let flags = "ibv_create_qp_ex with create_flags for raw packets";
    only(init.create_flags, c::IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, flags)?;
    let operations = "ibv_create_qp_ex with operations that its transport lacks";
    only(init.send_ops_flags, qp_ex::operations(init.qp_type), operations)?;
    let has_domain = match init.qp_type {
        c::IBV_QPT_XRC_RECV => {
            let c::ibv_qp_init_attr_ex { qp_context, qp_type, xrcd, .. } = init;
            init = c::ibv_qp_init_attr_ex { qp_context, qp_type, xrcd, ..Default::default() };
            !xrcd.is_null()
        }
        qp_type => {
            init.xrcd = ptr::null_mut();
            if qp_type == c::IBV_QPT_XRC_SEND {
                (init.recv_cq, init.srq) = (ptr::null_mut(), ptr::null_mut());
            }
            init.comp_mask & c::IBV_QP_INIT_ATTR_PD != 0 && !init.pd.is_null()
        }
    };
    has_domain
        .then_some(init)
        .ok_or_else(|| refuse("ibv_create_qp", sys::EINVAL, "it was given no PD, or no XRC domain"))
}

/// As `ibv_create_qp_ex`. The id, if one is given, will drive the queue pair's state.
pub unsafe fn create_qp(attr: *mut c::ibv_qp_init_attr_ex, cm_id: Option<u64>) -> *mut c::ibv_qp {
    or_null(|| {
        // SAFETY: the attributes are valid.
        let init = unsafe { read_init(attr) }?;
        let c::ibv_qp_init_attr_ex { send_cq, recv_cq, srq, qp_type, pd, xrcd, .. } = init;
        // SAFETY: those of the domains and queues that are given are live, and one domain is.
        let ((context, domain), xrcd, queues) = unsafe {
            let domain = match xrcd.is_null() {
                true => (Pd::of(pd).c.context, Pd::of(pd).id),
                false => (Xrcd::of(xrcd).c.context, Xrcd::of(xrcd).id),
            };
            (
                domain,
                Xrcd::handle(xrcd),
                (Cq::handle(send_cq), Cq::handle(recv_cq), Srq::handle(srq)),
            )
        };
        let is_extended = init.comp_mask & c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
        let (handle, qp_num, cap, has_atomics) = ask(&CreateQp {
            pd: domain,
            qp_type,
            send_cq: queues.0.unwrap_or(0),
            recv_cq: queues.1.unwrap_or(0),
            srq: queues.2,
            cap: init.cap,
            signal_all: init.sq_sig_all != 0,
            block_self_multicast: init.create_flags != 0,
            cm_id,
            send_ops_flags: is_extended.then_some(init.send_ops_flags),
            xrcd,
        })?;
        // SAFETY: the attributes are valid.
        unsafe { (*attr).cap = cap };
        let init = c::ibv_qp_init_attr_ex { cap, ..init };
        // SAFETY: the domain is live, if there is one.
        let hold = unsafe { pd.cast::<Pd>().as_ref() }.and_then(|pd| pd.own.hold_if_parent());
        Ok(give(context, domain.sibling(handle), qp_num, &init, has_atomics, hold))
    })
}

/// Makes the program's object for a queue pair that the simulator has.
fn give(
    context: *mut c::ibv_context,
    id: Id,
    qp_num: u32,
    init: &c::ibv_qp_init_attr_ex,
    has_atomics: bool,
    parent_domain: Option<Hold>,
) -> *mut c::ibv_qp {
    mirror::with(|mirror| mirror.qps.admit(id.handle));
    let c::ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, qp_type, pd, .. } = *init;
    let qp_base = c::ibv_qp {
        context,
        qp_context,
        pd,
        send_cq,
        recv_cq,
        srq,
        handle: id.handle as u32,
        qp_num,
        state: c::IBV_QPS_RESET,
        qp_type,
        ..Default::default()
    };
    let own = Own {
        cap: init.cap,
        has_atomics,
        sq_sig_all: init.sq_sig_all,
        extended: init.comp_mask & c::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0,
        parent_domain,
        section: Section::default(),
        batch: UnsafeCell::default(),
    };
    let qp = Qp::give(c::ibv_qp_ex { qp_base, ..qp_ex::table() }, id, own);
    mirror::with(|mirror| mirror.qps.entry(id.handle).object = qp.cast());
    qp.cast()
}

pub unsafe extern "C" fn open_qp(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_qp_open_attr,
) -> *mut c::ibv_qp {
    const NEEDED: u32 =
        c::IBV_QP_OPEN_ATTR_NUM | c::IBV_QP_OPEN_ATTR_XRCD | c::IBV_QP_OPEN_ATTR_TYPE;
    // SAFETY: the attributes are valid.
    let c::ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type } = unsafe { *attr };
    or_null(|| {
        if comp_mask & !c::IBV_QP_OPEN_ATTR_CONTEXT != NEEDED || qp_type != c::IBV_QPT_XRC_RECV {
            let why =
                "it needs the type XRC_RECV, and a mask with the number, the domain and the type";
            return Err(refuse("ibv_open_qp", sys::EINVAL, why));
        }
        // SAFETY: the domain is live, if there is one.
        let xrcd = unsafe { xrcd.cast::<Xrcd>().as_ref() };
        let xrcd =
            xrcd.ok_or_else(|| refuse("ibv_open_qp", sys::EINVAL, "the XRC domain is null"))?.id;
        let handle = ask(&OpenQp { xrcd, qpn: qp_num })?;
        let init = c::ibv_qp_init_attr_ex { qp_context, qp_type, ..Default::default() };
        Ok(give(context, xrcd.sibling(handle), qp_num, &init, false, None))
    })
}

/// The handle of the queue pair at `qp`, unless that is null or the program has destroyed it.
pub fn handle_of_qp(qp: *mut c::ibv_qp) -> Option<u64> {
    let mut room = [MaybeUninit::uninit(); 8];
    let at = qp.cast::<u8>().wrapping_add(offset_of!(Qp, id.handle));
    let bytes = (!qp.is_null()).then(|| sys::try_copy(at, &mut room))??;
    let handle = u64::from_ne_bytes(bytes.try_into().ok()?);
    mirror::with(|mirror| {
        mirror.qps.get(handle).filter(|it| it.object == qp.cast()).map(|_| handle)
    })
}

pub unsafe extern "C" fn create_qp_ex(
    _context: *mut c::ibv_context,
    attr: *mut c::ibv_qp_init_attr_ex,
) -> *mut c::ibv_qp {
    // SAFETY: it asks the same of its caller.
    unsafe { create_qp(attr, None) }
}

exports! {
    pub unsafe extern "C" fn ibv_create_qp(
        pd: *mut c::ibv_pd,
        attr: *mut c::ibv_qp_init_attr,
    ) -> *mut c::ibv_qp {
        // SAFETY: the domain is live, and the attributes are valid.
        unsafe {
            let mut init = extend_init_attr(attr, pd);
            let qp = create_qp(&mut init, None);
            (*attr).cap = init.cap;
            qp
        }
    }

    pub unsafe extern "C" fn ibv_qp_to_qp_ex(qp: *mut c::ibv_qp) -> *mut c::ibv_qp_ex {
        // SAFETY: the queue pair is live.
        if unsafe { Qp::of(qp) }.own.extended { qp.cast() } else { ptr::null_mut() }
    }

    pub unsafe extern "C" fn ibv_modify_qp(
        qp: *mut c::ibv_qp,
        attr: *mut c::ibv_qp_attr,
        mask: c_int,
    ) -> c_int {
        // SAFETY: the queue pair is live, and the attributes are valid.
        let request = unsafe { ModifyQp { qp: Qp::of(qp).id, attr: *attr, mask: mask as u32 } };
        or_errno(ask(&request).map(|()| {
            if request.mask & c::IBV_QP_STATE != 0 {
                // SAFETY: the queue pair is live.
                unsafe { (*qp).state = request.attr.qp_state }
            }
        }))
    }

    /// It gives every attribute, as devices may.
    pub unsafe extern "C" fn ibv_query_qp(
        qp: *mut c::ibv_qp,
        attr: *mut c::ibv_qp_attr,
        mask: c_int,
        init_attr: *mut c::ibv_qp_init_attr,
    ) -> c_int {
        // SAFETY: the queue pair is live.
        let (id, base, &Own { cap, sq_sig_all, .. }) =
            unsafe { (Qp::of(qp).id, *qp, &Qp::of(qp).own) };
        let c::ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = base;
        let init = c::ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        // SAFETY: the queue pair is live, and there is room for both results.
        or_errno(ask(&QueryQp { qp: id }).map(|found| unsafe {
            attr.write(c::ibv_qp_attr { cap, ..found });
            init_attr.write(init);
            if mask as u32 & c::IBV_QP_STATE != 0 {
                (*qp).state = found.qp_state;
            }
        }))
    }

    pub unsafe extern "C" fn ibv_query_qp_data_in_order(qp: *mut c::ibv_qp, op: u32, flags: u32) -> c_int {
        const RETURN_CAPS: u32 = 1;
        const WHOLE_MESSAGE_AND_128_BYTES: c_int = 3;
        // SAFETY: the queue pair is live.
        let request = PlacesInOrder { context: unsafe { Qp::of(qp) }.id.context };
        let moves_data = matches!(op, c::IBV_WR_RDMA_WRITE | c::IBV_WR_RDMA_READ | c::IBV_WR_SEND);
        match (moves_data && ask(&request) == Ok(true), flags) {
            (true, 0) => 1,
            (true, RETURN_CAPS) => WHOLE_MESSAGE_AND_128_BYTES,
            _ => 0,
        }
    }

    pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut c::ibv_qp) -> c_int {
        // SAFETY: the queue pair is live.
        let gone = unsafe { Qp::destroy(qp, |qp| DestroyQp { qp }) };
        or_errno(gone.map(|mut qp| {
            qp.own.parent_domain = None;
            mirror::with(|mirror| mirror.qps.remove(qp.id.handle))
        }))
    }

    pub unsafe extern "C" fn ibv_attach_mcast(qp: *mut c::ibv_qp, gid: *const [u8; 16], lid: u16) -> c_int {
        // SAFETY: the queue pair is live, and the GID is valid.
        or_errno(ask(&unsafe { AttachMcast { qp: Qp::of(qp).id, gid: *gid, lid } }))
    }

    pub unsafe extern "C" fn ibv_detach_mcast(qp: *mut c::ibv_qp, gid: *const [u8; 16], lid: u16) -> c_int {
        // SAFETY: the queue pair is live, and the GID is valid.
        or_errno(ask(&unsafe { DetachMcast { qp: Qp::of(qp).id, gid: *gid, lid } }))
    }
}
