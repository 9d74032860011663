//! Posting: buffers pass from the caller to the ledger while the device takes the request.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{QueuePair, WorkQueue};
use crate::raw::{RecvWr, SendData, SendFlags, SendOp, SendWr, Sge, UdDest};
use crate::safe::ledger::{KeepAlive, Posted};
use crate::{
    Access, Buffers, Errno, Error, MemoryRegion, MemoryWindow, Payload, Refused, RemoteAddr,
    Result, SendRequest, WcOpcode,
};

impl WorkQueue {
    /// The lock spans the device's call, so that the ledger's order is the queue's order.
    #[inline]
    fn post(
        &self,
        request: Posted,
        post: impl FnOnce(u64, &[Sge]) -> Result<()>,
    ) -> Result<(), Refused> {
        let mut state = self.cq.state();
        let posted = if state.ledger.is_resetting(self.slot) {
            Err(Error::new(Errno::EINVAL, "post: another thread is moving the QP to RESET"))
        } else {
            let (wr_id, receive) =
                (state.ledger.next_id(self.slot), request.opcode == WcOpcode::Recv);
            let listed = request.buffers.list(self.cq.context(), receive, &mut state.sges);
            listed.and_then(|()| post(wr_id, &state.sges))
        };
        match posted {
            Ok(()) => {
                state.ledger.push(self.slot, request);
                Ok(())
            }
            Err(error) => {
                drop(state);
                Err(Refused { error, buffers: request.buffers })
            }
        }
    }
}

impl QueuePair {
    /// Posts to the send queue. A full queue refuses with `ENOMEM`: its slots come back as
    /// completions are polled.
    #[doc(alias = "ibv_post_send")]
    #[inline]
    pub fn post_send(&self, request: SendRequest<'_>) -> Result<(), Refused> {
        let keep_alive =
            request.dest.map_or(KeepAlive::Nothing, |(path, ..)| KeepAlive::Path(path.clone()));
        self.then_yield(self.submit(request, keep_alive))
    }

    /// Posts to the receive queue. `tag` comes back in the completion.
    #[doc(alias = "ibv_post_recv")]
    #[inline]
    pub fn post_recv(&self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Refused> {
        let context = self.context();
        let result = self.0.receives.post(Posted::receive(tag, buffers.into()), |wr_id, sges| {
            let wr = RecvWr { wr_id, sges };
            // SAFETY: the ledger keeps the buffers until the device is done with them.
            Ok(unsafe { context.device().post_recv(self.handle(), &[wr]) }?)
        });
        self.then_yield(result)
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
            let keep_alive = KeepAlive::Window(Box::new((window.clone(), regions)));
            Ok(self.submit(request.tag(tag), keep_alive)?)
        });
        self.then_yield(result)
    }

    fn submit(&self, request: SendRequest<'_>, keep_alive: KeepAlive) -> Result<(), Refused> {
        let SendRequest { op, payload, flags, tag, dest } = request;
        let (buffers, inline) = match payload {
            Payload::Buffers(buffers) => (buffers, None),
            Payload::Inline(bytes) => (Buffers::new(), Some(bytes)),
        };
        let signaled = flags.contains(SendFlags::SIGNALED);
        let posted = Posted { tag, buffers, opcode: op.opcode(), signaled, keep_alive };
        let context = self.context();
        self.0.sends.post(posted, |wr_id, sges| {
            if let Some((path, ..)) = dest {
                context.check_owns(path.context(), "post_send", "address handle")?;
            }
            let data = inline.map_or(SendData::Sges(sges), SendData::Inline);
            let dest = dest.map(|(path, qpn, qkey)| UdDest { ah: path.handle(), qpn, qkey });
            let wr = SendWr { wr_id, op, data, flags, dest };
            // SAFETY: the ledger keeps the buffers until the device is done with them, and a window
            // opens only a `MemoryRegion`, which lends no reference.
            Ok(unsafe { context.device().post_send(self.handle(), &[wr]) }?)
        })
    }

    /// The post's own result stands. If the run is over, the next poll or wait says so.
    #[inline]
    fn then_yield<T>(&self, result: T) -> T {
        let _ = self.context().device().yield_now();
        result
    }
}
