//! Posting: buffers pass from the caller to the ledger while the device takes the request.
#![allow(unsafe_code)]

use std::ops::Range;

use super::QueuePair;
use crate::raw::{RecvWr, SendData, SendFlags, SendOp, SendWr, UdDest};
use crate::safe::cq::CqState;
use crate::safe::ledger::{KeepAlive, Posted, Slot};
use crate::{
    Access, AddressHandle, Buffers, Errno, Error, MemoryRegion, MemoryWindow, Payload, QKey, Qpn,
    Refused, RemoteAddr, Result, SendRequest,
};

/// The part of a send that its ledger entry does not hold.
struct Sending<'a> {
    op: SendOp,
    inline: Option<&'a [u8]>,
    flags: SendFlags,
    dest: Option<(&'a AddressHandle, Qpn, QKey)>,
}

impl QueuePair {
    /// Posts to the send queue. A full queue refuses with `ENOMEM`: its slots come back as
    /// completions are polled.
    #[doc(alias = "ibv_post_send")]
    #[inline]
    #[track_caller]
    pub fn post_send(&self, request: SendRequest<'_>) -> Result<(), Refused> {
        let keep_alive =
            request.dest.map_or(KeepAlive::Nothing, |(path, ..)| KeepAlive::Path(path.clone()));
        self.then_yield(self.submit(request, keep_alive))
    }

    /// Posts to the receive queue. `tag` comes back in the completion.
    #[doc(alias = "ibv_post_recv")]
    #[inline]
    #[track_caller]
    pub fn post_recv(&self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Refused> {
        self.then_yield(self.post(Posted::receive(tag, buffers.into()), None))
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

    #[inline(always)]
    #[track_caller]
    fn submit(&self, request: SendRequest<'_>, keep_alive: KeepAlive) -> Result<(), Refused> {
        let SendRequest { op, payload, flags, tag, dest } = request;
        let (buffers, inline) = match payload {
            Payload::Buffers(buffers) => (buffers, None),
            Payload::Inline(bytes) => (Buffers::new(), Some(bytes)),
        };
        let signaled = flags.contains(SendFlags::SIGNALED);
        let posted = Posted { tag, buffers, opcode: op.opcode(), signaled, keep_alive };
        self.post(posted, Some(Sending { op, inline, flags, dest }))
    }

    /// The lock spans the device's call, so that the ledger's order is the queue's order.
    #[inline(always)]
    #[track_caller]
    fn post(&self, request: Posted, send: Option<Sending<'_>>) -> Result<(), Refused> {
        let queue = if send.is_some() { &self.0.sends } else { &self.0.receives };
        let mut state = queue.cq.state();
        match self.hand_over(&mut state, queue.slot, &request.buffers, send) {
            Ok(()) => {
                state.ledger.push(queue.slot, request);
                Ok(())
            }
            Err(error) => {
                drop(state);
                Err(Refused { error, buffers: request.buffers })
            }
        }
    }

    /// Gives the device a request, which the caller then puts in the ledger.
    #[inline(always)]
    #[track_caller]
    fn hand_over(
        &self,
        state: &mut CqState,
        slot: Slot,
        buffers: &Buffers,
        send: Option<Sending<'_>>,
    ) -> Result<()> {
        if state.ledger.is_resetting(slot) {
            return Err(Error::new(
                Errno::EINVAL,
                "post: another thread is moving the QP to RESET",
            ));
        }
        let (context, wr_id) = (self.context(), state.ledger.next_id(slot));
        let sges = buffers.list(context, send.is_none(), &mut state.sges)?;
        let Some(Sending { op, inline, flags, dest }) = send else {
            // SAFETY: the ledger keeps the buffers until the device is done with them.
            return Ok(unsafe {
                context.device().post_recv(self.handle(), &[RecvWr { wr_id, sges }])
            }?);
        };
        if let Some((path, ..)) = dest {
            context.check_owns(path.context(), "post_send", "address handle")?;
        }
        let data = inline.map_or(SendData::Sges(sges), SendData::Inline);
        let dest = dest.map(|(path, qpn, qkey)| UdDest { ah: path.handle(), qpn, qkey });
        let wr = SendWr { wr_id, op, data, flags, dest };
        // SAFETY: the ledger keeps the buffers until the device is done with them, and a window
        // opens only a `MemoryRegion`, which lends no reference.
        Ok(unsafe { context.device().post_send(self.handle(), &[wr]) }?)
    }

    /// The post's own result stands. If the run is over, the next poll or wait says so.
    #[inline]
    fn then_yield<T>(&self, result: T) -> T {
        let _ = self.context().device().yield_now();
        result
    }
}
