//! Shared receive queues.

use super::cq::Cq;
use super::object::{Object, only};
use super::pd::Pd;
use super::xrcd::Xrcd;
use crate::prelude::*;
use crate::protocol::verbs::{CreateSrq, DestroySrq, ModifySrq, QuerySrq};

pub type Srq = Object<c::ibv_srq, Own>;

pub struct Own {
    pub max_sge: u32,
    /// By which XRC requests name it. Only one of XRC has one.
    number: Option<u32>,
}

/// `xrc` has the handles of the domain and the completion queue, for a queue of XRC.
///
/// # Safety
///
/// The domain must be live, and the attributes valid.
unsafe fn create(
    pd: *mut c::ibv_pd,
    init: *mut c::ibv_srq_init_attr,
    xrc: Option<(u64, u64)>,
) -> *mut c::ibv_srq {
    // SAFETY: as the caller promises.
    let (domain, init) = unsafe { (Pd::of(pd), &mut *init) };
    or_null(|| {
        let c::ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
        let (handle, granted, number) = ask(&CreateSrq { pd: domain.id, max_wr, max_sge, xrc })?;
        mirror::with(|mirror| mirror.srqs.admit(handle));
        (init.attr.max_wr, init.attr.max_sge) = (granted.max_wr, granted.max_sge);
        let (context, srq_context, low) = (domain.c.context, init.srq_context, handle as u32);
        let srq = c::ibv_srq { context, srq_context, pd, handle: low, ..Default::default() };
        let own = Own { max_sge: granted.max_sge, number: xrc.map(|_| number) };
        let srq = Srq::give(srq, domain.id.sibling(handle), own);
        mirror::with(|mirror| mirror.srqs.entry(handle).object = srq.cast());
        Ok(srq)
    })
}

pub unsafe extern "C" fn create_srq_ex(
    _context: *mut c::ibv_context,
    attr: *mut c::ibv_srq_init_attr_ex,
) -> *mut c::ibv_srq {
    const WHAT: &str = "ibv_create_srq_ex for tag matching";
    const OF_XRC: u32 = c::IBV_SRQ_INIT_ATTR_XRCD | c::IBV_SRQ_INIT_ATTR_CQ;
    // SAFETY: the attributes are valid.
    let c::ibv_srq_init_attr_ex { comp_mask, srq_type, pd, xrcd, cq, .. } = unsafe { *attr };
    let srq_type =
        if comp_mask & c::IBV_SRQ_INIT_ATTR_TYPE != 0 { srq_type } else { c::IBV_SRQT_BASIC };
    or_null(|| {
        only(comp_mask, c::IBV_SRQ_INIT_ATTR_TYPE | c::IBV_SRQ_INIT_ATTR_PD | OF_XRC, WHAT)?;
        only(srq_type, c::IBV_SRQT_XRC, WHAT)?;
        let is_xrc = srq_type == c::IBV_SRQT_XRC;
        if comp_mask & c::IBV_SRQ_INIT_ATTR_PD == 0 || is_xrc && comp_mask & OF_XRC != OF_XRC {
            let why = "comp_mask needs the PD, and for XRC the domain and the CQ";
            return Err(refuse("ibv_create_srq_ex", sys::EINVAL, why));
        }
        // SAFETY: what the mask names is live, and the extended attributes start as the plain ones do.
        Ok(unsafe {
            let xrc =
                is_xrc.then(|| (Xrcd::handle(xrcd).unwrap_or(0), Cq::handle(cq).unwrap_or(0)));
            create(pd, attr.cast(), xrc)
        })
    })
}

pub unsafe extern "C" fn get_srq_num(srq: *mut c::ibv_srq, number: *mut u32) -> c_int {
    let lacking = || refuse("ibv_get_srq_num", sys::EOPNOTSUPP, "only an SRQ of XRC has a number");
    // SAFETY: the queue is live, and there is room for the number.
    or_errno(unsafe { Srq::of(srq).own.number.ok_or_else(lacking).map(|it| number.write(it)) })
}

exports! {
    pub unsafe extern "C" fn ibv_create_srq(
        pd: *mut c::ibv_pd,
        init: *mut c::ibv_srq_init_attr,
    ) -> *mut c::ibv_srq {
        // SAFETY: the domain is live, and the attributes are valid.
        unsafe { create(pd, init, None) }
    }

    pub unsafe extern "C" fn ibv_modify_srq(
        srq: *mut c::ibv_srq,
        attr: *mut c::ibv_srq_attr,
        mask: c_int,
    ) -> c_int {
        // SAFETY: the queue is live, and the attributes are valid.
        let (srq, attr) = unsafe { (Srq::of(srq).id, *attr) };
        let max_wr = (mask & c::IBV_SRQ_MAX_WR != 0).then_some(attr.max_wr);
        let limit = (mask & c::IBV_SRQ_LIMIT != 0).then_some(attr.srq_limit);
        or_errno(ask(&ModifySrq { srq, max_wr, limit }))
    }

    pub unsafe extern "C" fn ibv_query_srq(srq: *mut c::ibv_srq, attr: *mut c::ibv_srq_attr) -> c_int {
        // SAFETY: the queue is live, and there is room for the attributes.
        or_errno(unsafe { ask(&QuerySrq { srq: Srq::of(srq).id }).map(|it| attr.write(it)) })
    }

    pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut c::ibv_srq) -> c_int {
        // SAFETY: the queue is live.
        let gone = unsafe { Srq::destroy(srq, |srq| DestroySrq { srq }) };
        or_errno(gone.map(|srq| mirror::with(|mirror| mirror.srqs.remove(srq.id.handle))))
    }
}
