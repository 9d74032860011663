//! Posting, polling and arming. A logged request is served as one that waits for its answer is.

use verbsim_abi as c;
use verbsim_dropin::protocol::Reader;
use verbsim_dropin::protocol::verbs::*;
use verbsim_sim::guest::verbs::{Room, WorkQueue};
use verbsim_verbs::raw::*;
use verbsim_verbs::{
    Access, Errno, Error, LKey, Notify, QKey, Qpn, RKey, RemoteAddr, Result, WorkCompletion,
};

use super::convert::completion_to_c;
use super::{Verbs, invalid};

/// Buffers that last from call to call. No post or poll lets another thread run.
#[derive(Default)]
pub struct Scratch {
    sges: Vec<Sge>,
    completions: Vec<WorkCompletion>,
}

handlers! { |verbs|
    PostSend { qp, work, bind, data, digest, followers } => {
        let (context, qp) = (verbs.context(qp.context)?, QpHandle(qp.handle));
        if followers > 0 {
            check_batch(context.room(WorkQueue::Send(qp)), followers)?;
        }
        let sges = &mut verbs.state.scratch.borrow_mut().sges;
        let data = match work.send_flags & c::IBV_SEND_INLINE {
            0 => SendData::Sges(decode(data, sges)),
            _ => SendData::Inline(data),
        };
        let (qpn, qkey) = (Qpn::new(work.remote_qpn), QKey(work.remote_qkey));
        let dest = (work.ah != 0 || work.remote_qpn != 0).then_some(UdDest { ah: AhHandle(work.ah), qpn, qkey });
        let flags = SendFlags::from_bits_truncate(work.send_flags as u8);
        let op = operation(&work, bind)?;
        context.post_send(qp, SendWr { wr_id: work.wr_id, op, data, flags, dest }, digest)
    },
    PostRecv { context, queue, wr_id, sges, digest } => {
        let (context, mut scratch) = (verbs.context(context)?, verbs.state.scratch.borrow_mut());
        let wr = RecvWr { wr_id, sges: decode(sges, &mut scratch.sges) };
        let queue = match queue {
            Queue::Receive(qp) => WorkQueue::Receive(QpHandle(qp)),
            Queue::Shared(srq) => WorkQueue::Shared(SrqHandle(srq)),
            Queue::Send(qp) => WorkQueue::Send(QpHandle(qp)),
        };
        let before = verbs.state.replenished.get().map_or(0, |(_, count)| count);
        verbs.state.replenished.set(Some((queue, before.saturating_add(1))));
        match queue {
            WorkQueue::Receive(qp) => context.post_recv(qp, wr, digest),
            WorkQueue::Shared(srq) => context.post_srq_recv(srq, wr, digest),
            WorkQueue::Send(_) => Err(invalid("post_recv: that is a send queue")),
        }
    },
    ReqNotifyCq { cq, solicited_only } => {
        let notify = if solicited_only { Notify::Solicited } else { Notify::Any };
        verbs.context(cq.context)?.req_notify_cq(CqHandle(cq.handle), notify)
    },
    AckCqEvents { cq, count } => verbs.context(cq.context)?.ack_cq_events(CqHandle(cq.handle), count),
    Polled { cq, count } => {
        let taken = poll(verbs, cq, count, <[_]>::len)?;
        verbs.mirror().polled(CqHandle(cq.handle), taken);
        Ok(())
    },
    PollCq { cq, most } => {
        verbs.mirror().polled_without_it(CqHandle(cq.handle));
        poll(verbs, cq, most, |taken| {
            let all = std::array::from_fn(|at| taken.get(at).map(completion_to_c).unwrap_or_default());
            (taken.len() as u32, all)
        })
    },
}

#[inline]
fn poll<T>(
    verbs: Verbs<'_>,
    cq: Id,
    most: u32,
    then: impl FnOnce(&[WorkCompletion]) -> T,
) -> Result<T> {
    let (most, all) =
        (most.min(MOST_POLLED) as usize, &mut verbs.state.scratch.borrow_mut().completions);
    all.resize(all.len().max(most), WorkCompletion::default());
    let count = verbs.on_own(cq, CqHandle, |device, cq| device.poll_cq(cq, &mut all[..most]))?;
    Ok(then(&all[..count]))
}

/// A full queue is left for the post itself to find, and so is one that takes nothing.
fn check_batch(room: Option<Room>, followers: u32) -> Result<()> {
    match room.map(|room| (room.open, room.slots.saturating_sub(room.used))) {
        Some((true, free @ 1..)) if free <= followers => {
            let cause = format!(
                "post_send: the batch of ibv_wr_complete is larger than the {free} free slot(s) of the send queue"
            );
            Err(Error::new(Errno::ENOMEM, cause))
        }
        _ => Ok(()),
    }
}

#[inline]
pub(super) fn decode<'a>(bytes: &[u8], sges: &'a mut Vec<Sge>) -> &'a [Sge] {
    let mut reader = Reader(bytes);
    sges.clear();
    while let Some((addr, len, lkey)) = reader.get() {
        sges.push(Sge { addr, len, lkey: LKey(lkey) });
    }
    sges
}

#[inline]
fn operation(work: &Work, bind: Option<Bind>) -> Result<SendOp> {
    let remote = RemoteAddr { addr: work.remote_addr, rkey: RKey(work.rkey) };
    let (imm, rkey) = (Some(u32::from_be(work.imm_data)), RKey(work.imm_data));
    Ok(match (work.opcode, bind) {
        (c::IBV_WR_SEND, _) => SendOp::Send { imm: None },
        (c::IBV_WR_SEND_WITH_IMM, _) => SendOp::Send { imm },
        (c::IBV_WR_SEND_WITH_INV, _) => SendOp::SendWithInvalidate { rkey },
        (c::IBV_WR_RDMA_WRITE, _) => SendOp::Write { remote, imm: None },
        (c::IBV_WR_RDMA_WRITE_WITH_IMM, _) => SendOp::Write { remote, imm },
        (c::IBV_WR_RDMA_READ, _) => SendOp::Read { remote },
        (c::IBV_WR_ATOMIC_CMP_AND_SWP, _) => {
            SendOp::CompareSwap { remote, compare: work.compare_add, swap: work.swap }
        }
        (c::IBV_WR_ATOMIC_FETCH_AND_ADD, _) => SendOp::FetchAdd { remote, add: work.compare_add },
        (c::IBV_WR_LOCAL_INV, _) => SendOp::LocalInvalidate { rkey },
        (c::IBV_WR_BIND_MW, Some(Bind { mw, mr, addr, length, access })) => {
            SendOp::BindMw(MwBind {
                mw: MwHandle(mw),
                rkey: remote.rkey,
                mr: MrHandle(mr),
                addr,
                len: length,
                access: Access::from_bits_truncate(access),
            })
        }
        (opcode, _) => {
            return Err(invalid(format!("post_send: the device has no opcode {opcode}")));
        }
    })
}
