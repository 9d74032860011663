//! Queue pairs: their making, state and end.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use verbsim_abi as c;

use super::cq::CQS;
use super::device::Ibverbs;
use super::failure::{check, explain, explain_pinning, object, status};
use super::library::{Ptr, library};
use super::memory::PDS;
use super::srq::SRQS;
use super::table::{Table, user_context};
use super::{cm, convert, events};
use crate::raw::{CmIdHandle, PdHandle, QpHandle, QpInfo, QpInitAttr};
use crate::{
    Element, Errno, Error, Gid, Lid, QpAttr, QpAttrMask, QpCaps, QpState, QpType, Qpn, Result,
};

pub static QPS: Table<Qp> = Table::new("QP");

/// About what an adapter keeps for one work request.
pub const REQUEST_BYTES: u64 = 128;

pub struct Qp {
    pub raw: Ptr<c::ibv_qp>,
    pub qp_type: QpType,
    pub qpn: Qpn,
    pub caps: QpCaps,
    pub has_srq: bool,
    cm_id: Option<CmIdHandle>,
    groups: Vec<(Gid, Lid)>,
}

impl Qp {
    /// The state that it was last moved to or found in, by us or by librdmacm.
    #[inline]
    pub fn last_state(&self) -> QpState {
        // SAFETY: the queue pair is live. librdmacm may store this word on another thread.
        let state = unsafe { AtomicU32::from_ptr(&raw mut (*self.raw.get()).state) };
        QpState::from_raw(state.load(Ordering::Relaxed)).unwrap_or(QpState::Error)
    }

    fn query(&mut self) -> Result<QpAttr> {
        use QpAttrMask as M;

        let common = M::STATE | M::PKEY_INDEX | M::PORT | M::SQ_PSN;
        let connected = common | M::ACCESS_FLAGS | M::AV | M::PATH_MTU | M::RQ_PSN | M::DEST_QPN;
        let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MIN_RNR_TIMER;
        let mask = match self.qp_type {
            QpType::Rc => connected | retries | M::MAX_QP_RD_ATOMIC | M::MAX_DEST_RD_ATOMIC,
            QpType::Uc => connected,
            _ => common | M::QKEY,
        };
        let (mut attr, mut init) = Default::default();
        let query = library()?.ibv_query_qp;
        // SAFETY: the queue pair is live, and `&mut self` keeps out calls that read its state.
        let code = unsafe { query(self.raw.get(), &mut attr, mask.bits() as _, &mut init) };
        check(code, format_args!("query_qp on QP {}", self.qpn), &[])?;
        Ok(convert::qp_attr(&attr, mask))
    }

    /// Says why the device refused `attr`.
    fn refused(&mut self, attr: &QpAttr, errno: Errno) -> Error {
        let from = self.query().ok().and_then(|attr| attr.state).unwrap_or(self.last_state());
        let call = format!("modify_qp {from}→{} on QP {}", attr.state.unwrap_or(from), self.qpn);
        if let Err(problem) = attr.check_transition(self.qp_type, from) {
            return Error::new(errno, format!("{call}: {problem}"));
        }
        let causes = [
            (Errno::EINVAL, "the transition is legal, but the device refuses one of the values"),
            (Errno::ENODATA, "the path's source GID is empty"),
            (Errno::ETIMEDOUT, "the path's destination does not answer address resolution"),
            (Errno::EPERM, "only a privileged process may set a Q_Key with bit 31"),
        ];
        explain(errno, call, &causes)
    }
}

pub fn create_qp(device: &Ibverbs, pd: PdHandle, init: &QpInitAttr) -> Result<QpInfo> {
    const CALL: &str = "create_qp";
    if !matches!(init.qp_type, QpType::Rc | QpType::Uc | QpType::Ud) {
        let message = format!("{CALL}: the type {} is not supported", init.qp_type);
        return Err(Error::new(Errno::EOPNOTSUPP, message));
    }
    let pd = PDS.get(CALL, device.owner, pd.0)?;
    // Each CQ once, and in one order on all threads, or a waiting destruction could deadlock us.
    let (low, high) = (init.send_cq.min(init.recv_cq), init.send_cq.max(init.recv_cq));
    let low_cq = CQS.get(CALL, device.owner, low.0)?;
    let high_cq = (high != low).then(|| CQS.get(CALL, device.owner, high.0)).transpose()?;
    let cq = |handle| high_cq.as_ref().filter(|_| handle == high).unwrap_or(&low_cq).get();
    let srq = init.srq.map(|srq| SRQS.get(CALL, device.owner, srq.0)).transpose()?;
    let mut attr = c::ibv_qp_init_attr_ex {
        send_cq: cq(init.send_cq),
        recv_cq: cq(init.recv_cq),
        srq: srq.as_ref().map_or(ptr::null_mut(), |srq| srq.get()),
        cap: convert::caps_to_c(&init.caps),
        qp_type: init.qp_type.to_raw(),
        sq_sig_all: init.signal_all.into(),
        comp_mask: c::IBV_QP_INIT_ATTR_PD,
        pd: pd.get(),
        ..Default::default()
    };
    if init.block_self_multicast {
        attr.comp_mask |= c::IBV_QP_INIT_ATTR_CREATE_FLAGS;
        attr.create_flags = c::IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    }
    let (handle, (qpn, caps)) = QPS.create_with(device.owner, |handle| {
        attr.qp_context = user_context(handle);
        // SAFETY: all that `attr` points to is held.
        let made = unsafe {
            match init.cm_id {
                Some(id) => cm::create_qp(id, &device.adapter, &mut attr)?,
                None => create_alone(device.adapter.context.get(), &mut attr)?,
            }
        };
        let raw = made.map_err(|errno| refused_creation(errno, init))?;
        // SAFETY: the queue pair is new, and its number never changes.
        let (qpn, caps) = (Qpn::new(unsafe { (*raw.get()).qp_num }), convert::caps(&attr.cap));
        let QpInitAttr { qp_type, cm_id, .. } = *init;
        let qp = Qp { raw, qp_type, qpn, caps, has_srq: srq.is_some(), cm_id, groups: Vec::new() };
        Ok((qp, (qpn, caps)))
    })?;
    Ok(QpInfo { handle: QpHandle(handle), qpn, caps })
}

/// The device's answer to a request for a queue pair.
pub type Made = Result<Ptr<c::ibv_qp>, Errno>;

/// What the inline function `ibv_create_qp_ex` does.
///
/// # Safety
///
/// The context, and all that `attr` points to, must be live.
unsafe fn create_alone(
    context: *mut c::ibv_context,
    attr: &mut c::ibv_qp_init_attr_ex,
) -> Result<Made> {
    const NEEDED: usize =
        size_of::<c::verbs_context>() - offset_of!(c::verbs_context, create_qp_ex);
    // SAFETY: the plain attributes are the start of the extended ones. An extended context is the
    // end of a `verbs_context`, of which `sz` bytes exist.
    unsafe {
        if attr.comp_mask == c::IBV_QP_INIT_ATTR_PD {
            return Ok(object((library()?.ibv_create_qp)(attr.pd, ptr::from_mut(attr).cast())));
        }
        let outer: *mut c::verbs_context =
            context.wrapping_byte_sub(offset_of!(c::verbs_context, context)).cast();
        let extended = (*context).abi_compat.addr() == usize::MAX && (*outer).sz >= NEEDED;
        let create = if extended { (*outer).create_qp_ex } else { None };
        Ok(create.map_or(Err(Errno::EOPNOTSUPP), |create| object(create(context, attr))))
    }
}

fn refused_creation(errno: Errno, init: &QpInitAttr) -> Error {
    let QpCaps { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
        init.caps;
    let call = format!(
        "create_qp ({}, {max_send_wr} sends of {max_send_sge} entries or {max_inline_data} inline \
         bytes, {max_recv_wr} receives of {max_recv_sge} entries)",
        init.qp_type
    );
    let unsupported = match init.block_self_multicast {
        true => "the device lacks that type, or cannot block a QP's own multicast",
        false => "the device lacks that type",
    };
    let causes = [(Errno::EINVAL, "that is beyond the device"), (Errno::EOPNOTSUPP, unsupported)];
    let bytes = (u64::from(max_send_wr) + u64::from(max_recv_wr)) * REQUEST_BYTES;
    explain_pinning(errno, call, bytes, &causes)
}

pub fn modify_qp(device: &Ibverbs, qp: QpHandle, attr: &QpAttr) -> Result<()> {
    // Alone, since a reset rewinds the queues under anyone who is posting.
    let mut qp = QPS.get_mut("modify_qp", device.owner, qp.0)?;
    let (mut raw_attr, mask) = (convert::qp_attr_to_c(attr), attr.mask().bits() as _);
    // SAFETY: the queue pair is held.
    let code = unsafe { (library()?.ibv_modify_qp)(qp.raw.get(), &mut raw_attr, mask) };
    status(code).map_err(|errno| qp.refused(attr, errno))
}

pub fn query_qp(device: &Ibverbs, qp: QpHandle) -> Result<QpAttr> {
    QPS.get_mut("query_qp", device.owner, qp.0)?.query()
}

pub fn destroy_qp(device: &Ibverbs, handle: QpHandle) -> Result<()> {
    QPS.destroy("destroy_qp", device.owner, handle.0, |qp| {
        let destroy = || {
            // SAFETY: no other call is using it, and the table and its id forget it on success.
            let code = unsafe { (library()?.ibv_destroy_qp)(qp.raw.get()) };
            let attached = (Errno::EBUSY, "it is attached to a multicast group");
            check(code, format_args!("destroy_qp on QP {}", qp.qpn), &[attached])
        };
        match qp.cm_id {
            Some(id) => cm::destroy_qp(id, destroy),
            None => destroy(),
        }
    })?;
    events::retire(device, Element::Qp(handle));
    Ok(())
}

/// Destroys a queue pair that its context left behind.
pub fn abandon(device: &Ibverbs, qp: QpHandle) -> Result<()> {
    let (groups, cm_id) =
        QPS.get("close", device.owner, qp.0).map(|it| (it.groups.clone(), it.cm_id))?;
    if let Some(id) = cm_id {
        cm::leave_all(id);
    }
    for (group, lid) in groups {
        detach_mcast(device, qp, group, lid)?;
    }
    destroy_qp(device, qp)
}

pub fn attach_mcast(device: &Ibverbs, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
    let mut qp = QPS.get_mut("attach_mcast", device.owner, qp.0)?;
    let gid = c::ibv_gid { raw: group.0 };
    // SAFETY: the queue pair is held.
    let code = unsafe { (library()?.ibv_attach_mcast)(qp.raw.get(), &gid, lid.0) };
    let cause = (Errno::EINVAL, "it needs a UD QP, and a multicast GID and LID");
    check(code, format_args!("attach_mcast of QP {} to {group}", qp.qpn), &[cause])?;
    if !qp.groups.contains(&(group, lid)) {
        qp.groups.push((group, lid));
    }
    Ok(())
}

pub fn detach_mcast(device: &Ibverbs, qp: QpHandle, group: Gid, lid: Lid) -> Result<()> {
    let mut qp = QPS.get_mut("detach_mcast", device.owner, qp.0)?;
    let gid = c::ibv_gid { raw: group.0 };
    // SAFETY: the queue pair is held.
    let code = unsafe { (library()?.ibv_detach_mcast)(qp.raw.get(), &gid, lid.0) };
    let cause = (Errno::EINVAL, "it is not attached");
    check(code, format_args!("detach_mcast of QP {} from {group}", qp.qpn), &[cause])?;
    qp.groups.retain(|attached| *attached != (group, lid));
    Ok(())
}
