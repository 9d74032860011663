//! Posting: buffers pass from the caller to the ledger while the device takes the request.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{QueuePair, WorkQueue};
use crate::raw::{PostError, RecvWr, SendData, SendFlags, SendOp, SendWr, Sge, UdDest};
use crate::safe::cq::CqState;
use crate::safe::ledger::{KeepAlive, Posted};
use crate::{
    Access, Buffers, Context, Errno, Error, MemoryRegion, MemoryWindow, Refused, RemoteAddr,
    Result, SendRequest,
};

/// A list of up to so many requests is posted with no allocation.
const SHORT_LIST: usize = 32;

impl QueuePair {
    /// Posts to the send queue. A full queue refuses with `ENOMEM`: its slots come back as
    /// completions are polled.
    #[doc(alias = "ibv_post_send")]
    #[inline]
    #[track_caller]
    pub fn post_send(&self, request: SendRequest<'_>) -> Result<(), Refused> {
        self.then_yield(self.post_one(request, None))
    }

    /// Posts a list of sends in order, with one doorbell, and empties the list. After an error,
    /// the list holds the requests that were not posted.
    #[inline]
    #[track_caller]
    pub fn post_sends(&self, requests: &mut Vec<SendRequest<'_>>) -> Result<()> {
        self.post_list(requests)
    }

    /// Posts to the receive queue. `tag` comes back in the completion.
    #[doc(alias = "ibv_post_recv")]
    #[inline]
    #[track_caller]
    pub fn post_recv(&self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Refused> {
        self.then_yield(self.post_one((buffers.into(), tag), None))
    }

    /// As [`post_sends`](Self::post_sends), for receives, each with its tag.
    #[inline]
    #[track_caller]
    pub fn post_recvs(&self, receives: &mut Vec<(Buffers, u64)>) -> Result<()> {
        self.post_list(receives)
    }

    /// Posts a signaled request that binds `window` to `range` of `region`, which must allow
    /// [`Access::MW_BIND`]. Gives the address that works once the request has executed, and so
    /// may go out in the next SEND. An empty range revokes a window of type 1.
    ///
    /// If the request fails or is flushed, drop the window: a real device may still know it by its
    /// old key, and refuse every later bind.
    #[doc(alias = "ibv_bind_mw")]
    pub fn bind_window(
        &self,
        window: &MemoryWindow,
        region: &MemoryRegion,
        range: Range<usize>,
        access: Access,
        tag: u64,
    ) -> Result<RemoteAddr> {
        let result = window.bind(self.context(), region, range, access, |bind, regions| {
            let request =
                SendRequest { op: SendOp::BindMw(bind), ..SendRequest::send(Buffers::new()) };
            Ok(self.post_one(request.tag(tag), Some(Arc::new((window.clone(), regions))))?)
        });
        self.then_yield(result)
    }

    /// The lock spans the device's call, so that the ledger's order is the queue's order.
    #[inline(always)]
    #[track_caller]
    fn post_one<R: Request>(&self, request: R, keep: KeepAlive) -> Result<(), Refused> {
        let (queue, mut state) = (R::queue(self), R::queue(self).cq.state());
        if let Err(PostError { error, .. }) =
            self.offer::<R, 1>(&mut state, std::slice::from_ref(&request))
        {
            drop(state);
            return Err(Refused { error, buffers: request.into_posted(None).buffers });
        }
        state.ledger.extend(queue.slot, [request.into_posted(keep)]);
        Ok(())
    }

    #[inline(always)]
    #[track_caller]
    fn post_list<R: Request>(&self, requests: &mut Vec<R>) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        let (queue, mut state) = (R::queue(self), R::queue(self).cq.state());
        let result = self.offer::<R, SHORT_LIST>(&mut state, requests);
        let taken = result.as_ref().map_or_else(|refusal| refusal.index, |()| requests.len());
        state.ledger.extend(queue.slot, requests.drain(..taken).map(|it| it.into_posted(None)));
        drop(state);
        Ok(self.then_yield(result)?)
    }

    /// Gives the device some requests. The caller must put those that it takes in the ledger.
    #[inline(always)]
    #[track_caller]
    fn offer<R: Request, const N: usize>(
        &self,
        state: &mut CqState,
        requests: &[R],
    ) -> Result<(), PostError> {
        let (slot, refuse_all) = (R::queue(self).slot, |error| PostError { index: 0, error });
        if state.ledger.is_resetting(slot) {
            let why = "post: another thread is moving the QP to RESET";
            return Err(refuse_all(Error::new(Errno::EINVAL, why)));
        }
        let room = &mut state
            .sges
            .with_room_for(requests.iter().map(|it| it.buffers().most_entries()).sum());
        let (context, mut wrs) = (self.context(), SmallVec::<[_; N]>::new());
        wrs.reserve_exact(requests.len());
        for (request, wr_id) in requests.iter().zip(state.ledger.next_ids(slot)) {
            wrs.push(request.to_wr(context, wr_id, room).map_err(refuse_all)?);
        }
        // SAFETY: the ledger keeps the buffers until the device is done with them, and a window
        // opens only a `MemoryRegion`, which lends no reference.
        unsafe { R::post(self, &wrs) }
    }

    /// The post's own result stands. If the run is over, the next poll or wait says so.
    #[inline]
    fn then_yield<T>(&self, result: T) -> T {
        let _ = self.context().device().yield_now();
        result
    }
}

/// A send or a receive that owns its buffers.
trait Request: Sized {
    /// The form in which a device takes it.
    type Wr<'a>
    where
        Self: 'a;

    fn queue(qp: &QueuePair) -> &WorkQueue;
    fn buffers(&self) -> &Buffers;
    fn to_wr<'a>(
        &'a self,
        context: &Context,
        wr_id: u64,
        room: &mut &'a mut [Sge],
    ) -> Result<Self::Wr<'a>>;
    /// # Safety
    ///
    /// As for the device's own call.
    #[track_caller]
    unsafe fn post(qp: &QueuePair, wrs: &[Self::Wr<'_>]) -> Result<(), PostError>;
    /// Its entry in the ledger, which holds `keep_alive` unless it has an address handle to hold.
    fn into_posted(self, keep_alive: KeepAlive) -> Posted;
}

impl Request for SendRequest<'_> {
    type Wr<'a>
        = SendWr<'a>
    where
        Self: 'a;

    #[inline(always)]
    fn queue(qp: &QueuePair) -> &WorkQueue {
        &qp.0.sends
    }

    #[inline(always)]
    fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    #[inline(always)]
    fn to_wr<'a>(
        &'a self,
        context: &Context,
        wr_id: u64,
        room: &mut &'a mut [Sge],
    ) -> Result<SendWr<'a>> {
        let sges = self.buffers.list(context, false, room)?;
        if let Some((path, ..)) = self.dest {
            context.check_owns(path.context(), "post_send", "address handle")?;
        }
        let data = self.inline.map_or(SendData::Sges(sges), SendData::Inline);
        let dest = self.dest.map(|(path, qpn, qkey)| UdDest { ah: path.handle(), qpn, qkey });
        Ok(SendWr { wr_id, op: self.op, data, flags: self.flags, dest })
    }

    #[inline(always)]
    unsafe fn post(qp: &QueuePair, wrs: &[SendWr<'_>]) -> Result<(), PostError> {
        // SAFETY: as the caller promises.
        unsafe { qp.context().device().post_send(qp.handle(), wrs) }
    }

    #[inline(always)]
    fn into_posted(self, keep_alive: KeepAlive) -> Posted {
        let Self { op, buffers, flags, tag, dest, .. } = self;
        let keep_alive = if let Some((path, ..)) = dest { path.keep_alive() } else { keep_alive };
        let (opcode, signaled) = (op.opcode(), flags.contains(SendFlags::SIGNALED));
        Posted { tag, buffers, opcode, signaled, keep_alive }
    }
}

impl Request for (Buffers, u64) {
    type Wr<'a> = RecvWr<'a>;

    #[inline(always)]
    fn queue(qp: &QueuePair) -> &WorkQueue {
        &qp.0.receives
    }

    #[inline(always)]
    fn buffers(&self) -> &Buffers {
        &self.0
    }

    #[inline(always)]
    fn to_wr<'a>(
        &'a self,
        context: &Context,
        wr_id: u64,
        room: &mut &'a mut [Sge],
    ) -> Result<RecvWr<'a>> {
        Ok(RecvWr { wr_id, sges: self.0.list(context, true, room)? })
    }

    #[inline(always)]
    unsafe fn post(qp: &QueuePair, wrs: &[RecvWr<'_>]) -> Result<(), PostError> {
        // SAFETY: as the caller promises.
        unsafe { qp.context().device().post_recv(qp.handle(), wrs) }
    }

    #[inline(always)]
    fn into_posted(self, _: KeepAlive) -> Posted {
        Posted::receive(self.1, self.0)
    }
}
