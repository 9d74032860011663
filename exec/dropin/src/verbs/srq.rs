//! Shared receive queues.

use super::object::{Object, only};
use super::pd::Pd;
use crate::prelude::*;
use crate::protocol::verbs::{CreateSrq, DestroySrq, ModifySrq, QuerySrq};

pub type Srq = Object<c::ibv_srq, MaxSge>;

pub struct MaxSge(pub u32);

pub unsafe extern "C" fn create_srq_ex(
    _context: *mut c::ibv_context,
    attr: *mut c::ibv_srq_init_attr_ex,
) -> *mut c::ibv_srq {
    const WHAT: &str = "ibv_create_srq_ex for XRC or tag matching";
    // SAFETY: the attributes are valid.
    let c::ibv_srq_init_attr_ex { comp_mask, srq_type, pd, .. } = unsafe { *attr };
    or_null(|| {
        only(comp_mask, c::IBV_SRQ_INIT_ATTR_TYPE | c::IBV_SRQ_INIT_ATTR_PD, WHAT)?;
        if comp_mask & c::IBV_SRQ_INIT_ATTR_TYPE != 0 {
            only(srq_type, c::IBV_SRQT_BASIC, WHAT)?;
        }
        if comp_mask & c::IBV_SRQ_INIT_ATTR_PD == 0 {
            return Err(sys::EINVAL);
        }
        // SAFETY: the extended attributes start as the plain ones do.
        Ok(unsafe { ibv_create_srq(pd, attr.cast()) })
    })
}

exports! {
    pub unsafe extern "C" fn ibv_create_srq(
        pd: *mut c::ibv_pd,
        init: *mut c::ibv_srq_init_attr,
    ) -> *mut c::ibv_srq {
        // SAFETY: the domain is live, and the attributes are valid.
        let (domain, init) = unsafe { (Pd::of(pd), &mut *init) };
        or_null(|| {
            let c::ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
            let (handle, granted) = ask(&CreateSrq { pd: domain.id, max_wr, max_sge })?;
            mirror::with(|mirror| mirror.srqs.admit(handle));
            (init.attr.max_wr, init.attr.max_sge) = (granted.max_wr, granted.max_sge);
            let (context, srq_context, low) = (domain.c.context, init.srq_context, handle as u32);
            let srq = c::ibv_srq { context, srq_context, pd, handle: low, ..Default::default() };
            let srq = Srq::give(srq, domain.id.sibling(handle), MaxSge(granted.max_sge));
            mirror::with(|mirror| mirror.srqs.entry(handle).object = srq.cast());
            Ok(srq)
        })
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
