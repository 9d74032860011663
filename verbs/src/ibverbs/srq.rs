//! Shared receive queues.
#![allow(unsafe_code)]

use verbsim_abi as c;

use super::device::Ibverbs;
use super::events;
use super::failure::{check, explain_pinning, object};
use super::library::{Ptr, library};
use super::memory::PDS;
use super::qp::REQUEST_BYTES;
use super::table::{Table, user_context};
use crate::raw::{PdHandle, SrqHandle};
use crate::{Element, Errno, Result, SrqAttr};

pub static SRQS: Table<Ptr<c::ibv_srq>> = Table::new("SRQ");

pub fn create_srq(
    device: &Ibverbs,
    pd: PdHandle,
    max_wr: u32,
    max_sge: u32,
) -> Result<(SrqHandle, SrqAttr)> {
    let pd = PDS.get("create_srq", device.owner, pd.0)?;
    let (handle, granted) = SRQS.create_with(device.owner, |handle| {
        let attr = c::ibv_srq_attr { max_wr, max_sge, srq_limit: 0 };
        let mut init = c::ibv_srq_init_attr { srq_context: user_context(handle), attr };
        // SAFETY: the domain is held.
        let srq = unsafe { (library()?.ibv_create_srq)(pd.get(), &mut init) };
        let srq = object(srq).map_err(|errno| {
            let call = format!("create_srq for {max_wr} receives of {max_sge} entries");
            let causes = [(Errno::EINVAL, "that is 0, or above max_srq_wr or max_srq_sge")];
            explain_pinning(errno, call, u64::from(max_wr) * REQUEST_BYTES, &causes)
        })?;
        Ok((srq, SrqAttr { max_wr: init.attr.max_wr, max_sge: init.attr.max_sge, limit: 0 }))
    })?;
    Ok((SrqHandle(handle), granted))
}

pub fn modify_srq(
    device: &Ibverbs,
    srq: SrqHandle,
    max_wr: Option<u32>,
    limit: Option<u32>,
) -> Result<()> {
    let srq = SRQS.get_mut("modify_srq", device.owner, srq.0)?;
    let mask = max_wr.map_or(0, |_| c::IBV_SRQ_MAX_WR) | limit.map_or(0, |_| c::IBV_SRQ_LIMIT);
    let mut attr =
        c::ibv_srq_attr { max_wr: max_wr.unwrap_or(0), max_sge: 0, srq_limit: limit.unwrap_or(0) };
    // SAFETY: the queue is held, by this call alone.
    let code = unsafe { (library()?.ibv_modify_srq)(srq.get(), &mut attr, mask) };
    let cause = "the limit is above the size, or the device cannot give it that size";
    check(code, "modify_srq", &[(Errno::EINVAL, cause)])
}

pub fn query_srq(device: &Ibverbs, srq: SrqHandle) -> Result<SrqAttr> {
    let srq = SRQS.get("query_srq", device.owner, srq.0)?;
    let mut attr = c::ibv_srq_attr::default();
    // SAFETY: the queue is held.
    check(unsafe { (library()?.ibv_query_srq)(srq.get(), &mut attr) }, "query_srq", &[])?;
    Ok(SrqAttr { max_wr: attr.max_wr, max_sge: attr.max_sge, limit: attr.srq_limit })
}

pub fn destroy_srq(device: &Ibverbs, handle: SrqHandle) -> Result<()> {
    SRQS.destroy("destroy_srq", device.owner, handle.0, |srq| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        let code = unsafe { (library()?.ibv_destroy_srq)(srq.get()) };
        check(code, "destroy_srq", &[(Errno::EBUSY, "a QP still uses it")])
    })?;
    events::retire(device, Element::Srq(handle));
    Ok(())
}
