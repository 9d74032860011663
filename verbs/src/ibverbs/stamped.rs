//! Completion queues with timestamps, which only the extended interface has.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::num::NonZeroU64;
use std::ptr;

use verbsim_abi as c;

use super::adapter::Adapter;
use super::convert;
use super::failure::{explain, object};
use super::library::{Ptr, provided};
use crate::{Errno, Error, Result, WcFlags, WcStatus, WorkCompletion};

/// How many times an adapter's clock ticks in a millisecond.
#[derive(Clone, Copy)]
pub struct Clock(NonZeroU64);

/// Makes a queue from the attributes of a plain one.
///
/// # Safety
///
/// The channel in `attr` must be null, or live.
pub unsafe fn create(
    adapter: &Adapter,
    mut attr: c::ibv_cq_init_attr_ex,
) -> Result<(Result<Ptr<c::ibv_cq>, Errno>, Clock)> {
    const NEEDED: usize =
        size_of::<c::verbs_context>() - offset_of!(c::verbs_context, create_cq_ex);
    let lacking =
        || Error::new(Errno::EOPNOTSUPP, format!("{} has no completion timestamps", adapter.name));
    let context = adapter.context.get();
    let outer: *mut c::verbs_context =
        context.wrapping_byte_sub(offset_of!(c::verbs_context, context)).cast();
    // SAFETY: the context is open. An extended one is the end of a `verbs_context`, of which `sz`
    // bytes exist. An extended queue starts as a plain one does.
    unsafe {
        if (*context).abi_compat.addr() != usize::MAX || (*outer).sz < NEEDED {
            return Err(lacking());
        }
        let (query, create) =
            (*outer).query_device_ex.zip((*outer).create_cq_ex).ok_or_else(lacking)?;
        let mut device = c::ibv_device_attr_ex::default();
        let code = query(context, ptr::null(), &mut device, size_of_val(&device));
        let has_clock = code == 0 && device.completion_timestamp_mask != 0;
        let rate =
            NonZeroU64::new(device.hca_core_clock).filter(|_| has_clock).ok_or_else(lacking)?;
        attr.wc_flags = c::IBV_WC_STANDARD_FLAGS | c::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
        Ok((object(create(context, &mut attr).cast()), Clock(rate)))
    }
}

/// # Safety
///
/// `cq` must have come from [`create`], and no other call may be using it.
pub unsafe fn poll(cq: *mut c::ibv_cq, clock: Clock, into: &mut [WorkCompletion]) -> Result<usize> {
    let cq: *mut c::ibv_cq_ex = cq.cast();
    // SAFETY: each entry is read between the start of a poll and its end.
    unsafe {
        let (start, next) = (provided((*cq).start_poll)?, provided((*cq).next_poll)?);
        let end = provided((*cq).end_poll)?;
        if into.is_empty() {
            return Ok(0);
        }
        match Errno(start(cq, &mut Default::default())) {
            Errno(0) => {}
            Errno::ENOENT => return Ok(0),
            errno => return Err(explain(errno, "poll_cq", &[])),
        }
        let mut count = 0;
        // What was taken must not be lost. The next poll meets a failure again.
        while count == 0 || count < into.len() && next(cq) == 0 {
            into[count] = current(cq, clock);
            count += 1;
        }
        end(cq);
        Ok(count)
    }
}

/// # Safety
///
/// A poll of `cq` must be at an entry.
unsafe fn current(cq: *mut c::ibv_cq_ex, Clock(rate): Clock) -> WorkCompletion {
    macro_rules! read {
        ($field:ident) => {
            (*cq).$field.map_or(0, |read| read(cq))
        };
    }
    // SAFETY: as the caller promises. Of a failure, only these first fields may be read.
    unsafe {
        let (wr_id, status) = ((*cq).wr_id, (*cq).status);
        let (vendor_err, qp_num) = (read!(read_vendor_err), read!(read_qp_num));
        let mut wc = c::ibv_wc { wr_id, status, vendor_err, qp_num, ..Default::default() };
        if status != WcStatus::Success.to_raw() {
            return convert::completion(&wc);
        }
        (wc.opcode, wc.wc_flags) = (read!(read_opcode), read!(read_wc_flags));
        (wc.byte_len, wc.src_qp) = (read!(read_byte_len), read!(read_src_qp));
        (wc.slid, wc.sl) = (read!(read_slid) as u16, read!(read_sl));
        if wc.wc_flags & u32::from((WcFlags::WITH_IMM | WcFlags::WITH_INV).bits()) != 0 {
            wc.imm_data = read!(read_imm_data);
        }
        let nanos = u128::from(read!(read_completion_ts)) * 1_000_000 / u128::from(rate.get());
        WorkCompletion { timestamp: NonZeroU64::new(nanos as u64), ..convert::completion(&wc) }
    }
}
