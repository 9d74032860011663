//! An id's queue pair and shared receive queue, and the completion queues that it makes for them.

use std::mem::replace;
use std::ptr::null_mut;

use super::id::{Id, id_of};
use super::{done, given, require};
use crate::prelude::*;
use crate::protocol::cm::SetQp;
use crate::verbs;

/// Has the simulator drive the queue pair that the id holds now, which the program may have put
/// there itself.
///
/// # Safety
///
/// The id must be live.
pub unsafe fn follow_qp(turn: &mut link::Turn, id: *mut Id) -> Result<(), Errno> {
    // SAFETY: the caller vouches for it.
    unsafe {
        let qp = verbs::handle_of_qp((*id).public.qp);
        // The call itself is to find that an id has been destroyed.
        if qp != (*id).driven_qp && super::id::find((*id).handle).is_some() {
            turn.call(&SetQp { id: (*id).handle, qp })?;
            (*id).driven_qp = qp;
        }
    }
    Ok(())
}

/// The id behind a program's pointer, for a call that acts on its queue pair.
///
/// # Safety
///
/// It must be null or live.
pub unsafe fn id_with_qp(id: *mut c::rdma_cm_id) -> Result<*mut Id, Errno> {
    // SAFETY: the caller vouches for it.
    unsafe { id_of(id).and_then(|id| follow_qp(&mut link::enter()?, id).map(|()| id)) }
}

/// Shows the state to which the connection manager has taken the id's queue pair.
///
/// # Safety
///
/// The id must be live. So must its queue pair if there is a state: a program may have destroyed
/// it without telling the id.
pub unsafe fn show_state(id: *mut Id, state: Option<u32>) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if let (Some(state), Some(qp)) = (state, (*id).public.qp.as_mut()) {
            qp.state = state;
        }
    }
}

/// A completion queue of an id's own, and the channel that goes with it.
#[derive(Clone, Copy)]
struct OwnCq {
    id: *mut c::rdma_cm_id,
    cq: *mut *mut c::ibv_cq,
    channel: *mut *mut c::ibv_comp_channel,
}

impl OwnCq {
    /// Those for receives and for sends.
    ///
    /// # Safety
    ///
    /// The id must outlive them.
    unsafe fn both(id: *mut c::rdma_cm_id) -> [Self; 2] {
        // SAFETY: the caller vouches for it.
        unsafe {
            [
                Self { id, cq: &raw mut (*id).recv_cq, channel: &raw mut (*id).recv_cq_channel },
                Self { id, cq: &raw mut (*id).send_cq, channel: &raw mut (*id).send_cq_channel },
            ]
        }
    }

    /// Whether the program chooses one queue, and has put another in the id.
    fn conflicts_with(self, chosen: *mut c::ibv_cq) -> bool {
        // SAFETY: the id is live.
        !chosen.is_null() && ![null_mut(), chosen].contains(unsafe { &*self.cq })
    }

    /// The program's choice, or else the id's own, which is made for a queue of this size.
    fn or_create(self, chosen: *mut c::ibv_cq, entries: u32) -> Result<*mut c::ibv_cq, Errno> {
        // SAFETY: the id is live, and has a device.
        unsafe {
            let found = given(chosen).unwrap_or(*self.cq);
            if !found.is_null() || entries == 0 {
                return Ok(found);
            }
            let (context, entries) = ((*self.id).verbs, entries as c_int);
            *self.channel = made(verbs::ibv_create_comp_channel(context))?;
            *self.cq =
                made(verbs::ibv_create_cq(context, entries, self.id.cast(), *self.channel, 0))?;
            Ok(*self.cq)
        }
    }

    /// A program may have put one queue, or one channel, in both places.
    fn destroy(both: [Self; 2]) {
        fn distinct<T>([one, other]: [*mut T; 2]) -> impl Iterator<Item = *mut T> {
            [one].into_iter().chain((other != one).then_some(other)).filter(|it| !it.is_null())
        }
        // SAFETY: the id is live, and owns them all.
        unsafe {
            for cq in distinct(both.map(|it| it.cq.replace(null_mut()))) {
                verbs::ibv_destroy_cq(cq);
            }
            for channel in distinct(both.map(|it| it.channel.replace(null_mut()))) {
                verbs::ibv_destroy_comp_channel(channel);
            }
        }
    }
}

/// `pd`, or the id's own if it is null. It must be on the id's device.
///
/// # Safety
///
/// The id must be live, and `pd` null or live.
unsafe fn domain(id: *mut c::rdma_cm_id, pd: *mut c::ibv_pd) -> Result<*mut c::ibv_pd, Errno> {
    // SAFETY: the caller vouches for both.
    unsafe {
        require(
            !(*id).verbs.is_null(),
            sys::EINVAL,
            "the id has no device until it is bound or resolved",
        )?;
        let pd = given(if pd.is_null() { (*id).pd } else { pd })?;
        let why = "the PD is not of the id's own context, id->verbs";
        require((*pd).context == (*id).verbs, sys::EINVAL, why).map(|()| pd)
    }
}

calls! {
    unsafe fn rdma_create_qp_ex(public: *mut c::rdma_cm_id, attr: *mut c::ibv_qp_init_attr_ex) {
        let (id, attr) = (id_with_qp(public)?, &mut *given(attr)?);
        require((*public).qp.is_null(), sys::EINVAL, "the id already has a QP")?;
        let has_pd = attr.comp_mask & c::IBV_QP_INIT_ATTR_PD != 0;
        attr.pd = domain(public, if has_pd { attr.pd } else { null_mut() })?;
        attr.comp_mask |= c::IBV_QP_INIT_ATTR_PD;
        attr.srq = given(attr.srq).unwrap_or((*public).srq);
        let (chosen, [recv, send]) = ((attr.recv_cq, attr.send_cq), OwnCq::both(public));
        if recv.conflicts_with(attr.recv_cq) || send.conflicts_with(attr.send_cq) {
            return Err(link::because(sys::EINVAL, "the id already has another CQ"));
        }
        let mut create = || {
            attr.recv_cq = recv.or_create(attr.recv_cq, attr.cap.max_recv_wr)?;
            attr.send_cq = send.or_create(attr.send_cq, attr.cap.max_send_wr)?;
            made(verbs::create_qp(attr, Some((*id).handle)))
        };
        let qp = create().inspect_err(|_| {
            (attr.recv_cq, attr.send_cq) = chosen;
            OwnCq::destroy([recv, send]);
        })?;
        ((*public).qp, (*public).pd) = (qp, attr.pd);
        // The adapter has no options to offer.
        ((*id).driven_qp, (*id).own_ece) = (verbs::handle_of_qp(qp), (0, 0));
        (*qp).state = if attr.qp_type == c::IBV_QPT_UD { c::IBV_QPS_RTS } else { c::IBV_QPS_INIT };
        Ok(())
    }

    unsafe fn rdma_create_qp(
        id: *mut c::rdma_cm_id,
        pd: *mut c::ibv_pd,
        attr: *mut c::ibv_qp_init_attr,
    ) {
        let mut extended = verbs::extend_init_attr(given(attr)?, pd);
        let result = done(rdma_create_qp_ex(id, &mut extended));
        let c::ibv_qp_init_attr_ex { send_cq, recv_cq, srq, cap, .. } = extended;
        *attr = c::ibv_qp_init_attr { send_cq, recv_cq, srq, cap, ..*attr };
        result
    }

    unsafe fn rdma_create_srq(
        id: *mut c::rdma_cm_id,
        pd: *mut c::ibv_pd,
        attr: *mut c::ibv_srq_init_attr,
    ) {
        let pd = domain(given(id)?, pd)?;
        let srq = made(verbs::ibv_create_srq(pd, given(attr)?))?;
        ((*id).srq, (*id).pd) = (srq, pd);
        Ok(())
    }

    unsafe fn rdma_create_srq_ex(id: *mut c::rdma_cm_id, attr: *mut c::ibv_srq_init_attr_ex) {
        let attr = &mut *given(attr)?;
        let has = |member| attr.comp_mask & member != 0;
        if has(c::IBV_SRQ_INIT_ATTR_TYPE) && attr.srq_type != c::IBV_SRQT_BASIC {
            return Err(link::unsupported("rdma_create_srq_ex for XRC or tag matching"));
        }
        let pd = if has(c::IBV_SRQ_INIT_ATTR_PD) { attr.pd } else { null_mut() };
        let mut basic = c::ibv_srq_init_attr { srq_context: attr.srq_context, attr: attr.attr };
        let result = done(rdma_create_srq(id, pd, &mut basic));
        attr.attr = basic.attr;
        result
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_qp(id: *mut c::rdma_cm_id) {
    if id.is_null() {
        return;
    }
    // SAFETY: the program vouches for it.
    unsafe {
        let handle = (*id.cast::<Id>()).handle;
        if super::id::find(handle).is_none() {
            let _ = ask(&crate::protocol::cm::DestroyQpOf { id: handle });
        }
        if let Ok(qp) = given(replace(&mut (*id).qp, null_mut())) {
            verbs::ibv_destroy_qp(qp);
        }
        OwnCq::destroy(OwnCq::both(id));
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_destroy_srq(id: *mut c::rdma_cm_id) {
    // SAFETY: the program vouches for it.
    unsafe {
        if let Ok(srq) = given(id).and_then(|id| given(replace(&mut (*id).srq, null_mut()))) {
            verbs::ibv_destroy_srq(srq);
        }
    }
}
