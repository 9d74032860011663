//! Posting to a send queue: the checks that a driver makes at once.

use verbsim_verbs::raw::{PostError, QpHandle, SendData, SendFlags, SendOp, SendWr, Sge};
use verbsim_verbs::{Instant, QpState, Result, WcStatus};

use super::Destination;
use crate::adapter::{Qp, post_each};
use crate::host::Caller;
use crate::wire::Transport;
use crate::world::{Core, World};

impl World {
    #[inline]
    pub fn post_send(
        &mut self,
        caller: Caller,
        handle: QpHandle,
        wrs: &[SendWr<'_>],
    ) -> Result<(), PostError> {
        let qp = self
            .qps
            .check(caller, handle, "post_send")
            .map_err(|error| PostError { index: 0, error })?;
        let now = self.core.doorbell_time(caller);
        let result = post_each(wrs, |wr| qp.post_send(&mut self.core, wr, now));
        self.core.note_posted();
        if matches!(qp.state, QpState::Error | QpState::Sqe) {
            qp.flush_sends(&mut self.core);
        }
        if let Some(port) = qp.ring_doorbell(&mut self.core) {
            self.serve(port);
        }
        result
    }
}

impl Qp {
    #[inline]
    fn post_send(&mut self, core: &mut Core, wr: &SendWr<'_>, now: Instant) -> Result<()> {
        let (qpn, state, caps) = (self.qpn, self.state, self.caps);
        let ready = !matches!(state, QpState::Reset | QpState::Init | QpState::Rtr);
        if !ready {
            core.note_early_post(self, "ibv_post_send");
        }
        ensure!(ready, EINVAL, "post_send on QP {qpn}: it is in {state}, and not yet in RTS");
        if self.requester.slots_used >= caps.max_send_wr {
            return Err(self.send_queue_full(core));
        }
        let sends_bytes = matches!(
            wr.op,
            SendOp::Send { .. } | SendOp::SendWithInvalidate { .. } | SendOp::Write { .. }
        );
        match wr.data {
            SendData::Sges(sges) => {
                let (count, most) = (sges.len(), caps.max_send_sge as usize);
                ensure!(
                    count <= most,
                    ENOMEM,
                    "post_send on QP {qpn}: {count} gather entries, and room for {most}"
                );
            }
            SendData::Inline(bytes) => {
                let (len, most) = (bytes.len(), caps.max_inline_data as usize);
                ensure!(
                    sends_bytes,
                    EINVAL,
                    "post_send on QP {qpn}: only a SEND or WRITE can be inline"
                );
                ensure!(
                    len <= most,
                    ENOMEM,
                    "post_send on QP {qpn}: {len} inline bytes, and room for {most}"
                );
            }
        }
        if let SendOp::BindMw(bind) = &wr.op {
            core.keys.windows.check(self.owner, bind.mw, "bind_mw")?;
            if bind.len > 0 {
                core.keys.regions.check(self.owner, bind.mr, "bind_mw")?;
            }
        }
        let error =
            if self.transport == Transport::Ud { self.address_datagram(core, wr)? } else { None };

        let notes = core.note_send(self, wr);
        self.notes.accepted_empty = None;
        let sq = &mut self.requester;
        sq.slots_used += 1;
        let wqe = sq.queue.push();
        (wqe.wr_id, wqe.op, wqe.posted_at, wqe.error) = (wr.wr_id, wr.op, now, error);
        wqe.flags = if self.signals_all { wr.flags | SendFlags::SIGNALED } else { wr.flags };
        wqe.notes = notes;
        wqe.inline.clear();
        wqe.resends.clear();
        match wr.data {
            SendData::Sges(sges) => wqe.sges.set(sges),
            SendData::Inline(bytes) => {
                wqe.sges.set(&[Sge::default()]);
                wqe.inline.extend_from_slice(bytes);
            }
        }
        Ok(())
    }

    /// Copies the path out of the address handle. One of another PD fails the request later.
    #[inline(never)]
    fn address_datagram(&mut self, core: &mut Core, wr: &SendWr<'_>) -> Result<Option<WcStatus>> {
        let dest = wr.dest.ok_or_else(|| {
            error!(EINVAL, "post_send on QP {}: a datagram needs an address handle", self.qpn)
        })?;
        let ah = core.ahs.check(self.owner, dest.ah, "post_send")?;
        self.requester.destinations.push_back(Destination {
            path: ah.path,
            qpn: dest.qpn,
            qkey: dest.qkey,
        });
        Ok((ah.pd != self.pd).then_some(WcStatus::LocalQpOperationError))
    }

    #[cold]
    fn send_queue_full(&self, core: &mut Core) -> verbsim_verbs::Error {
        let (sq, slots) = (&self.requester, self.caps.max_send_wr);
        let unsignaled =
            sq.queue.iter().filter(|wqe| !wqe.flags.contains(SendFlags::SIGNALED)).count();
        let until = if slots > 0 && unsignaled as u32 + sq.unreported == slots {
            core.note_nothing_signaled(self);
            "for good, because none of their requests is signaled"
        } else {
            "until completions are polled"
        };
        error!(ENOMEM, "post_send on QP {}: all {slots} slots are in use {until}", self.qpn)
    }
}
