//! Posting through `ibv_qp_ex`: requests are built call by call, and posted all or none.

use std::ops::Range;

use super::post::{Send, gather, sge_bytes};
use super::qp::Qp;
use crate::prelude::*;
use crate::protocol::verbs::Work;

type Ex = *mut c::ibv_qp_ex;

/// The requests since `ibv_wr_start`, each with its part of `data`.
#[derive(Default)]
pub struct Batch {
    sends: Vec<(Send, Range<usize>)>,
    data: Vec<u8>,
}

impl Batch {
    fn post(&self, qp: &Qp) -> Result<(), Errno> {
        let mut turn = link::enter()?;
        let mut sends = self.sends.iter().map(|(send, part)| (send, &self.data[part.clone()]));
        // One that will be refused goes first, so that none is taken.
        if let Some((send, data)) = sends.clone().find(|(send, data)| send.is_malformed(qp, data)) {
            return send.post(&mut turn, qp, data, 0);
        }
        while let Some((send, data)) = sends.next() {
            send.post(&mut turn, qp, data, sends.len() as u32)?;
        }
        Ok(())
    }
}

/// The operations that a transport has, as `send_ops_flags`.
pub fn operations(qp_type: u32) -> u64 {
    const UD: u64 = c::IBV_QP_EX_WITH_SEND | c::IBV_QP_EX_WITH_SEND_WITH_IMM;
    const UC: u64 = UD
        | c::IBV_QP_EX_WITH_RDMA_WRITE
        | c::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | c::IBV_QP_EX_WITH_LOCAL_INV
        | c::IBV_QP_EX_WITH_BIND_MW
        | c::IBV_QP_EX_WITH_SEND_WITH_INV;
    const RC: u64 = UC
        | c::IBV_QP_EX_WITH_RDMA_READ
        | c::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | c::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    match qp_type {
        c::IBV_QPT_UD => UD,
        c::IBV_QPT_UC => UC,
        _ => RC,
    }
}

/// # Safety
///
/// The queue pair must be live, and the thread in its section.
#[inline]
unsafe fn parts<'a>(ex: Ex) -> (&'a Qp, &'a mut Batch) {
    // SAFETY: as the caller promises.
    unsafe { (Qp::of(ex), &mut *Qp::of(ex).own.batch.get()) }
}

/// Starts a request, with the id and flags that the program has left in the queue pair.
///
/// # Safety
///
/// As for [`parts`].
#[inline]
unsafe fn begin(ex: Ex, opcode: u32, work: Work) {
    // SAFETY: as the caller promises.
    let (qp, batch) = unsafe { parts(ex) };
    let (wr_id, send_flags) = (qp.c.wr_id, qp.c.wr_flags & !c::IBV_SEND_INLINE);
    batch.sends.push((Send::new(Work { wr_id, opcode, send_flags, ..work }), 0..0));
}

/// Adds to the last request. Any bytes that `set` appends become its data.
///
/// # Safety
///
/// As for [`parts`].
#[inline]
unsafe fn set(ex: Ex, set: impl FnOnce(&Qp, &mut Send, &mut Vec<u8>)) {
    // SAFETY: as the caller promises.
    let (qp, Batch { sends, data }) = unsafe { parts(ex) };
    let Some((send, part)) = sends.last_mut() else { return };
    let start = data.len();
    set(qp, send, data);
    if data.len() > start {
        *part = start..data.len();
    }
}

/// A function that starts a request from members of [`Work`].
macro_rules! starter {
    ($opcode:ident($($member:ident: $type:ty),*) $(and $($ignored:ty),*)?) => {{
        unsafe extern "C" fn start(ex: Ex $(, $member: $type)* $($(, _: $ignored)*)?) {
            // SAFETY: the program calls it between `ibv_wr_start` and the end of the batch.
            unsafe { begin(ex, c::$opcode, Work { $($member,)* ..Work::default() }) }
        }
        Some(start)
    }};
}

pub fn table() -> c::ibv_qp_ex {
    c::ibv_qp_ex {
        wr_start: Some(start),
        wr_complete: Some(complete),
        wr_abort: Some(abort),
        wr_send: starter!(IBV_WR_SEND()),
        wr_send_imm: starter!(IBV_WR_SEND_WITH_IMM(imm_data: u32)),
        wr_send_inv: starter!(IBV_WR_SEND_WITH_INV(imm_data: u32)),
        wr_local_inv: starter!(IBV_WR_LOCAL_INV(imm_data: u32)),
        wr_rdma_read: starter!(IBV_WR_RDMA_READ(rkey: u32, remote_addr: u64)),
        wr_rdma_write: starter!(IBV_WR_RDMA_WRITE(rkey: u32, remote_addr: u64)),
        wr_rdma_write_imm: starter!(
            IBV_WR_RDMA_WRITE_WITH_IMM(rkey: u32, remote_addr: u64, imm_data: u32)
        ),
        wr_atomic_fetch_add: starter!(
            IBV_WR_ATOMIC_FETCH_AND_ADD(rkey: u32, remote_addr: u64, compare_add: u64)
        ),
        wr_atomic_cmp_swp: starter!(
            IBV_WR_ATOMIC_CMP_AND_SWP(rkey: u32, remote_addr: u64, compare_add: u64, swap: u64)
        ),
        // The simulator refuses these two.
        wr_send_tso: starter!(IBV_WR_TSO() and *mut c_void, u16, u16),
        wr_atomic_write: starter!(IBV_WR_ATOMIC_WRITE() and u32, u64, *const c_void),
        wr_bind_mw: Some(bind_mw),
        wr_set_ud_addr: Some(set_ud_addr),
        wr_set_xrc_srqn: Some(set_xrc_srqn),
        wr_set_sge: Some(set_sge),
        wr_set_sge_list: Some(set_sge_list),
        wr_set_inline_data: Some(set_inline_data),
        wr_set_inline_data_list: Some(set_inline_data_list),
        ..Default::default()
    }
}

unsafe extern "C" fn start(ex: Ex) {
    // SAFETY: the queue pair is live.
    unsafe { Qp::of(ex) }.own.section.begin();
}

unsafe extern "C" fn complete(ex: Ex) -> c_int {
    // SAFETY: the batch has been started.
    unsafe {
        let (qp, batch) = parts(ex);
        let posted = batch.post(qp);
        abort(ex);
        or_errno(posted)
    }
}

unsafe extern "C" fn abort(ex: Ex) {
    // SAFETY: the batch has been started.
    let (qp, batch) = unsafe { parts(ex) };
    batch.sends.clear();
    batch.data.clear();
    qp.own.section.end();
}

unsafe extern "C" fn bind_mw(
    ex: Ex,
    mw: *mut c::ibv_mw,
    rkey: u32,
    info: *const c::ibv_mw_bind_info,
) {
    // SAFETY: the batch has been started, and the window and what it is bound to are live.
    unsafe {
        begin(ex, c::IBV_WR_BIND_MW, Work::default());
        set(ex, |_, send, _| send.bind(c::ibv_wr_bind { mw, rkey, bind_info: *info }));
    }
}

unsafe extern "C" fn set_ud_addr(ex: Ex, ah: *mut c::ibv_ah, remote_qpn: u32, remote_qkey: u32) {
    // SAFETY: the batch has been started, and the address handle is live.
    unsafe { set(ex, |qp, send, _| send.address(qp, c::ibv_wr_ud { ah, remote_qpn, remote_qkey })) }
}

unsafe extern "C" fn set_xrc_srqn(ex: Ex, number: u32) {
    // SAFETY: the batch has been started.
    unsafe { set(ex, |_, send, _| send.work.remote_qpn = number) }
}

unsafe extern "C" fn set_sge(ex: Ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: the batch has been started.
    unsafe { set_sge_list(ex, 1, &c::ibv_sge { addr, length, lkey }) }
}

unsafe extern "C" fn set_sge_list(ex: Ex, count: usize, list: *const c::ibv_sge) {
    // SAFETY: the batch has been started, and the list has that many entries.
    unsafe {
        set(ex, |qp, _, data| {
            data.extend_from_slice(&sge_bytes(list, count, qp.own.cap.max_send_sge))
        });
    }
}

unsafe extern "C" fn set_inline_data(ex: Ex, addr: *mut c_void, length: usize) {
    // SAFETY: the batch has been started, and the data is readable.
    unsafe { set_inline_data_list(ex, 1, &c::ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn set_inline_data_list(ex: Ex, count: usize, list: *const c::ibv_data_buf) {
    // SAFETY: the batch has been started, and the list has that many readable buffers.
    unsafe {
        let buffers = (0..count).map(|index| *list.add(index));
        set(ex, |qp, send, data| {
            send.work.send_flags |= c::IBV_SEND_INLINE;
            let parts = buffers.map(|buffer| (buffer.addr.expose_provenance(), buffer.length));
            gather(parts, qp.own.cap.max_inline_data, data);
        });
    }
}
