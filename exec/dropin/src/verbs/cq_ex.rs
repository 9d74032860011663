//! Polling through `ibv_cq_ex`, one completion at a time.

use super::cq::{Cq, create, poll};
use super::object::only;
use super::pd::Pd;
use crate::prelude::*;

/// A reader of one member of the current completion.
macro_rules! reader {
    ($member:ident: $type:ty) => {{
        unsafe extern "C" fn read(cq: *mut c::ibv_cq_ex) -> $type {
            // SAFETY: the queue is live.
            unsafe { Cq::of(cq) }.own.current.get().$member.into()
        }
        Some(read)
    }};
}

/// It lacks the readers of what [`create_cq_ex`] does not grant.
pub fn table() -> c::ibv_cq_ex {
    c::ibv_cq_ex {
        start_poll: Some(start_poll),
        next_poll: Some(next_poll),
        end_poll: Some(end_poll),
        read_opcode: reader!(opcode: u32),
        read_vendor_err: reader!(vendor_err: u32),
        read_byte_len: reader!(byte_len: u32),
        read_imm_data: reader!(imm_data: u32),
        read_qp_num: reader!(qp_num: u32),
        read_src_qp: reader!(src_qp: u32),
        read_wc_flags: reader!(wc_flags: u32),
        read_slid: reader!(slid: u32),
        read_sl: reader!(sl: u8),
        read_dlid_path_bits: reader!(dlid_path_bits: u8),
        ..Default::default()
    }
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut c::ibv_context,
    attr: *mut c::ibv_cq_init_attr_ex,
) -> *mut c::ibv_cq_ex {
    const KNOWN: u32 = c::IBV_CQ_INIT_ATTR_MASK_FLAGS | c::IBV_CQ_INIT_ATTR_MASK_PD;
    // SAFETY: the attributes are valid.
    let attr = unsafe { &*attr };
    or_null(|| {
        only(attr.comp_mask, KNOWN, "ibv_create_cq_ex with an unknown comp_mask")?;
        let extras = "ibv_create_cq_ex with timestamps, VLANs or tags";
        only(attr.wc_flags, c::IBV_WC_STANDARD_FLAGS, extras)?;
        if attr.comp_mask & c::IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 {
            let overrun = "ibv_create_cq_ex with IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN";
            only(attr.flags, c::IBV_CREATE_CQ_ATTR_SINGLE_THREADED, overrun)?;
        }
        // SAFETY: it asks the same of its caller, and a domain that the mask names is live.
        unsafe {
            let hold = (attr.comp_mask & c::IBV_CQ_INIT_ATTR_MASK_PD != 0).then(|| {
                let domain = attr.parent_domain.cast::<Pd>().as_ref();
                let hold = domain.and_then(|it| it.own.hold_if_parent());
                hold.ok_or_else(|| {
                    refuse("ibv_create_cq_ex", sys::EINVAL, "the domain is no parent domain")
                })
            });
            let hold = hold.transpose()?;
            let cq = made(create(context, attr, true))?;
            Cq::of(cq).own.parent_domain.set(hold);
            Ok(cq)
        }
    })
}

unsafe extern "C" fn start_poll(cq: *mut c::ibv_cq_ex, attr: *mut c::ibv_poll_cq_attr) -> c_int {
    // SAFETY: the queue is live, and the attributes are valid if there are any.
    unsafe {
        if attr.as_ref().is_some_and(|attr| attr.comp_mask != 0) {
            return refuse("ibv_start_poll", sys::EINVAL, "comp_mask is not 0");
        }
        let mut first = None;
        match poll(Cq::of(cq), 1, |wc| first = Some(wc)).map(|_| first) {
            // Only now, so that a thread that is parked on an empty queue holds nobody up.
            Ok(Some(wc)) => {
                Cq::of(cq).own.section.begin();
                show(cq, wc);
                0
            }
            Ok(None) => sys::ENOENT,
            Err(errno) => errno,
        }
    }
}

unsafe extern "C" fn next_poll(cq: *mut c::ibv_cq_ex) -> c_int {
    // SAFETY: the queue is live, and this thread is in its section.
    match unsafe { poll(Cq::of(cq), 1, |wc| show(cq, wc)) } {
        Ok(0) => sys::ENOENT,
        Ok(_) => 0,
        Err(errno) => errno,
    }
}

unsafe extern "C" fn end_poll(cq: *mut c::ibv_cq_ex) {
    // SAFETY: the queue is live.
    unsafe { Cq::of(cq) }.own.section.end();
}

/// # Safety
///
/// The queue must be live, and the thread in its section.
unsafe fn show(cq: *mut c::ibv_cq_ex, wc: c::ibv_wc) {
    // SAFETY: as the caller promises.
    unsafe {
        ((*cq).status, (*cq).wr_id) = (wc.status, wc.wr_id);
        Cq::of(cq).own.current.set(wc);
    }
}
