//! Posting: requests become chains on the stack, and their scatter lists are passed as they are.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use smallvec::SmallVec;
use verbsim_abi as c;

use super::convert::count;
use super::device::Ibverbs;
use super::failure::{explain, invalid, status};
use super::library::provided;
use super::memory::{AHS, MRS, MWS};
use super::qp::{QPS, Qp, query_qp};
use super::srq::SRQS;
use crate::raw::{MwBind, PostError, QpHandle, RecvWr, SendData, SendOp, SendWr, Sge, SrqHandle};
use crate::{Errno, Error, QpState, QpType, RKey, RemoteAddr, Result};

/// The most requests in one call to the provider.
const CHAIN: usize = 16;

const _: () = assert!(
    size_of::<Sge>() == size_of::<c::ibv_sge>()
        && offset_of!(Sge, addr) == offset_of!(c::ibv_sge, addr)
        && offset_of!(Sge, len) == offset_of!(c::ibv_sge, length)
        && offset_of!(Sge, lkey) == offset_of!(c::ibv_sge, lkey)
);

/// Providers only read the list.
#[inline]
fn sg_list(sges: &[Sge]) -> (*mut c::ibv_sge, c_int) {
    (sges.as_ptr().cast_mut().cast(), count(sges.len()))
}

fn at(index: usize) -> impl FnOnce(Error) -> PostError {
    move |error| PostError { index, error }
}

/// Links `chain`, which is not empty, and posts it. A refusal gives the index of the culprit.
#[inline]
fn submit<Wr>(
    chain: &mut [Wr],
    next_offset: usize,
    post: impl FnOnce(*mut Wr, *mut *mut Wr) -> c_int,
) -> Result<(), (usize, Errno)> {
    let (first, len) = (chain.as_mut_ptr(), chain.len());
    for index in 1..len {
        // SAFETY: both requests are in the slice, and the offset is that of their `next` field.
        unsafe { *first.add(index - 1).byte_add(next_offset).cast() = first.add(index) };
    }
    let mut bad = ptr::null_mut();
    status(post(first, &mut bad))
        .map_err(|errno| ((0..len).find(|&i| first.wrapping_add(i) == bad).unwrap_or(0), errno))
}

/// # Safety
///
/// As for [`Device::post_send`](crate::raw::Device::post_send).
#[inline]
pub unsafe fn post_send(
    device: &Ibverbs,
    qp: QpHandle,
    wrs: &[SendWr<'_>],
) -> Result<(), PostError> {
    let held = || QPS.get("post_send", device.owner, qp.0).map_err(at(0));
    let mut held_qp = held()?;
    // On iWARP the kernel takes a queue pair to RTS, and only a query tells the library.
    if is_early(&held_qp) && device.info.is_iwarp {
        drop(held_qp);
        query_qp(device, qp).map_err(at(0))?;
        held_qp = held()?;
    }
    let qp = held_qp;
    // Soft-RoCE refuses an early send but keeps it queued, and later uses its memory. Other
    // providers take it without a word. So the device is not asked.
    if is_early(&qp) {
        let state = qp.last_state();
        return Err(at(0)(refuse(&qp, format_args!("it is in {state}, not yet in RTS"))));
    }
    let mut done = 0;
    while let Some(first) = wrs.get(done) {
        // SAFETY: the caller vouches for the memory.
        done += unsafe {
            match first.op {
                SendOp::BindMw(bind) => {
                    post_bind(device, &qp, first, &bind).map(|()| 1).map_err(at(0))
                }
                _ => post_chain(device, &qp, &wrs[done..]),
            }
        }
        .map_err(|refusal| at(done + refusal.index)(refusal.error))?;
    }
    Ok(())
}

#[inline]
fn is_early(qp: &Qp) -> bool {
    matches!(qp.last_state(), QpState::Reset | QpState::Init | QpState::Rtr)
}

#[cold]
fn refuse(qp: &Qp, cause: impl std::fmt::Display) -> Error {
    invalid(format_args!("post_send on QP {}", qp.qpn), cause)
}

/// Posts the first requests that share one path, and gives their number.
///
/// # Safety
///
/// As for [`post_send`].
#[inline]
unsafe fn post_chain(device: &Ibverbs, qp: &Qp, wrs: &[SendWr<'_>]) -> Result<usize, PostError> {
    let post = provided(device.adapter.ops().post_send).map_err(at(0))?;
    let dest = |wr: &SendWr<'_>| wr.dest.filter(|_| qp.qp_type == QpType::Ud);
    let path = dest(&wrs[0]).map(|dest| dest.ah);
    if qp.qp_type == QpType::Ud && path.is_none() {
        return Err(at(0)(refuse(qp, "a datagram needs a destination")));
    }
    let ah = path.map(|ah| AHS.get("post_send", device.owner, ah.0)).transpose().map_err(at(0))?;

    let mut chain = SmallVec::<[c::ibv_send_wr; CHAIN]>::new();
    let mut inline = SmallVec::<[c::ibv_sge; CHAIN]>::new();
    for wr in wrs.iter().take(CHAIN) {
        if matches!(wr.op, SendOp::BindMw(_)) || dest(wr).map(|dest| dest.ah) != path {
            break;
        }
        let mut raw = request(wr);
        if let SendData::Inline(bytes) = wr.data {
            let length = count(bytes.len()) as u32;
            inline.push(c::ibv_sge { addr: bytes.as_ptr() as u64, length, lkey: 0 });
            raw.num_sge = (length > 0).into();
            raw.send_flags |= c::IBV_SEND_INLINE;
        }
        // Last, and whatever the operation: providers follow this member's pointer on every UD QP.
        if let (Some(ah), Some(dest)) = (&ah, wr.dest) {
            let (remote_qpn, remote_qkey) = (dest.qpn.get(), dest.qkey.0);
            raw.wr.ud = c::ibv_wr_ud { ah: ah.get(), remote_qpn, remote_qkey };
        }
        chain.push(raw);
    }
    let inlined = chain.iter_mut().filter(|raw| raw.send_flags & c::IBV_SEND_INLINE != 0);
    inlined.zip(&mut inline).for_each(|(raw, sge)| raw.sg_list = sge);

    // SAFETY: the queue pair and the path are held, and the caller vouches for the memory.
    submit(&mut chain, offset_of!(c::ibv_send_wr, next), |first, bad| unsafe {
        post(qp.raw.get(), first, bad)
    })
    .map_err(|(index, errno)| at(index)(refused_send(qp, &wrs[index], errno)))?;
    Ok(chain.len())
}

/// All of a request but its inline data, its destination and its window.
#[inline]
fn request(wr: &SendWr<'_>) -> c::ibv_send_wr {
    let rdma = |to: RemoteAddr| c::ibv_wr_rdma { remote_addr: to.addr, rkey: to.rkey.0 };
    let atomic = |to: RemoteAddr, compare_add, swap| c::ibv_wr_atomic {
        remote_addr: to.addr,
        compare_add,
        swap,
        rkey: to.rkey.0,
    };
    let mut raw = c::ibv_send_wr::default();
    (raw.wr_id, raw.send_flags) = (wr.wr_id, wr.flags.bits().into());
    if let SendData::Sges(sges) = wr.data {
        (raw.sg_list, raw.num_sge) = sg_list(sges);
    }
    match wr.op {
        SendOp::Write { remote, .. } | SendOp::Read { remote } => raw.wr.rdma = rdma(remote),
        SendOp::CompareSwap { remote, compare, swap } => {
            raw.wr.atomic = atomic(remote, compare, swap);
        }
        SendOp::FetchAdd { remote, add } => raw.wr.atomic = atomic(remote, add, 0),
        _ => {}
    }
    (raw.opcode, raw.imm_data) = match wr.op {
        SendOp::Send { imm: None } => (c::IBV_WR_SEND, 0),
        SendOp::Send { imm: Some(imm) } => (c::IBV_WR_SEND_WITH_IMM, imm.to_be()),
        SendOp::SendWithInvalidate { rkey } => (c::IBV_WR_SEND_WITH_INV, rkey.0),
        SendOp::Write { imm: None, .. } => (c::IBV_WR_RDMA_WRITE, 0),
        SendOp::Write { imm: Some(imm), .. } => (c::IBV_WR_RDMA_WRITE_WITH_IMM, imm.to_be()),
        SendOp::Read { .. } => (c::IBV_WR_RDMA_READ, 0),
        SendOp::CompareSwap { .. } => (c::IBV_WR_ATOMIC_CMP_AND_SWP, 0),
        SendOp::FetchAdd { .. } => (c::IBV_WR_ATOMIC_FETCH_AND_ADD, 0),
        SendOp::LocalInvalidate { rkey } => (c::IBV_WR_LOCAL_INV, rkey.0),
        SendOp::BindMw(_) => (c::IBV_WR_BIND_MW, 0),
    };
    raw
}

/// # Safety
///
/// As for [`post_send`].
unsafe fn post_bind(device: &Ibverbs, qp: &Qp, wr: &SendWr<'_>, bind: &MwBind) -> Result<()> {
    let dest = wr.dest.filter(|_| qp.qp_type == QpType::Ud);
    let ah = dest.map(|dest| AHS.get("bind_mw", device.owner, dest.ah.0)).transpose()?;
    let window = MWS.get_mut("bind_mw", device.owner, bind.mw.0)?;
    let region = MRS.get("bind_mw", device.owner, bind.mr.0)?;
    let (ops, mw, mr) = (device.adapter.ops(), window.get(), region.usable("bind_mw")?);
    let mw_access_flags = bind.access.bits();
    let bind_info = c::ibv_mw_bind_info { mr, addr: bind.addr, length: bind.len, mw_access_flags };
    let c::ibv_send_wr { wr_id, send_flags, opcode, .. } = request(wr);
    // SAFETY: the queue pair, the region and the path are held, and the window by this call alone.
    unsafe {
        let last_key = RKey((*mw).rkey);
        let is_posted = (*mw).r#type == c::IBV_MW_TYPE_2;
        // Providers follow the path's pointer on every UD QP, and a type 1 bind has no place for one.
        if qp.qp_type == QpType::Ud && !(is_posted && ah.is_some()) {
            return Err(refuse(qp, "a UD queue pair cannot bind a window"));
        }
        let code = if is_posted {
            let bind_mw = c::ibv_wr_bind { mw, rkey: bind.rkey.0, bind_info };
            let mut raw =
                c::ibv_send_wr { wr_id, send_flags, opcode, bind_mw, ..Default::default() };
            if let (Some(ah), Some(dest)) = (&ah, dest) {
                let (remote_qpn, remote_qkey) = (dest.qpn.get(), dest.qkey.0);
                raw.wr.ud = c::ibv_wr_ud { ah: ah.get(), remote_qpn, remote_qkey };
            }
            provided(ops.post_send)?(qp.raw.get(), &mut raw, &mut ptr::null_mut())
        } else if bind.rkey != last_key.next() {
            return Err(refuse(qp, format_args!("the window's next key is {}", last_key.next())));
        } else if (*mw).pd != (*mr).pd {
            let message = "bind_mw: the window and the region are in different protection domains";
            return Err(Error::new(Errno::EPERM, message));
        } else {
            let mut raw = c::ibv_mw_bind { wr_id, send_flags, bind_info };
            provided(ops.bind_mw)?(qp.raw.get(), mw, &mut raw)
        };
        status(code).map_err(|errno| refused_send(qp, wr, errno))?;
        // The next bind names the window by this key, which only type 1 keeps up by itself.
        (*mw).rkey = last_key.with_tag(bind.rkey.0 as u8).0;
    }
    Ok(())
}

#[cold]
fn refused_send(qp: &Qp, wr: &SendWr<'_>, errno: Errno) -> Error {
    let call = format!("post_send of {} on {} QP {}", wr.op.opcode(), qp.qp_type, qp.qpn);
    let (amount, most, unit) = match wr.data {
        SendData::Sges(sges) => (sges.len(), qp.caps.max_send_sge, "gather entries"),
        SendData::Inline(bytes) => (bytes.len(), qp.caps.max_inline_data, "inline bytes"),
    };
    if amount > most as usize {
        return Error::new(errno, format!("{call}: {amount} {unit}, and it takes {most}"));
    }
    let causes = [
        (Errno::ENOMEM, "the send queue is full; poll for a signaled request's completion"),
        (Errno::EINVAL, "the device refuses its opcode, length, alignment or flags"),
    ];
    explain(errno, call, &causes)
}

/// Posts receives in chains. A refusal gives the index of the culprit.
#[inline]
fn post_receives(
    wrs: &[RecvWr<'_>],
    post: impl Fn(*mut c::ibv_recv_wr, *mut *mut c::ibv_recv_wr) -> c_int,
) -> Result<(), (usize, Errno)> {
    for (number, wrs) in wrs.chunks(CHAIN).enumerate() {
        let mut chain = SmallVec::<[c::ibv_recv_wr; CHAIN]>::new();
        for wr in wrs {
            let (sg_list, num_sge) = sg_list(wr.sges);
            chain.push(c::ibv_recv_wr { wr_id: wr.wr_id, next: ptr::null_mut(), sg_list, num_sge });
        }
        submit(&mut chain, offset_of!(c::ibv_recv_wr, next), &post)
            .map_err(|(index, errno)| (number * CHAIN + index, errno))?;
    }
    Ok(())
}

const RECEIVES_FULL: (Errno, &str) = (Errno::ENOMEM, "the receive queue is full");
const TOO_SCATTERED: (Errno, &str) = (Errno::EINVAL, "it has too many scatter entries");

/// # Safety
///
/// As for [`Device::post_recv`](crate::raw::Device::post_recv).
#[inline]
pub unsafe fn post_recv(
    device: &Ibverbs,
    qp: QpHandle,
    wrs: &[RecvWr<'_>],
) -> Result<(), PostError> {
    let qp = QPS.get("post_recv", device.owner, qp.0).map_err(at(0))?;
    let post = provided(device.adapter.ops().post_recv).map_err(at(0))?;
    let call = || format!("post_recv on QP {}", qp.qpn);
    // Such a queue pair has no receive ring, and not every provider checks.
    if qp.has_srq {
        return Err(at(0)(invalid(call(), "it takes its receives from an SRQ")));
    }
    // SAFETY: the queue pair is held, and the caller vouches for the memory.
    post_receives(wrs, |first, bad| unsafe { post(qp.raw.get(), first, bad) }).map_err(
        |(index, errno)| {
            let reset = qp.last_state() == QpState::Reset;
            let refused = if reset { (Errno::EINVAL, "it is in RESET") } else { TOO_SCATTERED };
            at(index)(explain(errno, call(), &[RECEIVES_FULL, refused]))
        },
    )
}

/// # Safety
///
/// As for [`post_recv`].
#[inline]
pub unsafe fn post_srq_recv(
    device: &Ibverbs,
    srq: SrqHandle,
    wrs: &[RecvWr<'_>],
) -> Result<(), PostError> {
    let srq = SRQS.get("post_srq_recv", device.owner, srq.0).map_err(at(0))?;
    let post = provided(device.adapter.ops().post_srq_recv).map_err(at(0))?;
    // SAFETY: the queue is held, and the caller vouches for the memory.
    post_receives(wrs, |first, bad| unsafe { post(srq.get(), first, bad) }).map_err(
        |(index, errno)| {
            at(index)(explain(errno, "post_srq_recv", &[RECEIVES_FULL, TOO_SCATTERED]))
        },
    )
}
