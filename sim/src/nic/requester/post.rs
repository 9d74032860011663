//! Writing requests into a send queue, with the checks that a driver makes at once.

use verbsim_verbs::raw::{AhHandle, SendData, SendFlags, SendOp, SendWr, Sge};
use verbsim_verbs::{Error, Instant, Result, WcStatus};

use super::{Destination, Requester};
use crate::arena::Arena;
use crate::nic::qp::QpContext;
use crate::nic::{Ah, Io};
use crate::outbox::{Event, WorkQueue};
use crate::wire::Transport;

impl Requester {
    /// Takes a request, which the adapter learns of at `rung_at`. A library in another process
    /// gives the `checksum` of its memory, since its program has run on since the post.
    #[inline(always)]
    pub(in crate::nic) fn post(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        ahs: &mut Arena<AhHandle, Ah>,
        wr: &SendWr<'_>,
        rung_at: Instant,
        checksum: Option<Option<u64>>,
    ) -> Result<()> {
        if self.slots_used >= qp.caps.max_send_wr {
            return Err(self.refuse_as_full(qp, io));
        }
        check_data(qp, wr)?;
        if let SendOp::BindMw(bind) = &wr.op {
            io.tables.keys.windows.check(qp.owner, bind.mw, "bind_mw")?;
            if bind.len > 0 {
                io.tables.keys.regions.check(qp.owner, bind.mr, "bind_mw")?;
            }
        }
        let error = if qp.transport == Transport::Ud { self.address(qp, ahs, wr)? } else { None };

        self.slots_used += 1;
        let (wqe, keys) = (self.queue.push(), &mut io.tables.keys);
        (wqe.wr_id, wqe.op, wqe.posted_at, wqe.error) = (wr.wr_id, wr.op, rung_at, error);
        wqe.flags = if qp.signals_all { wr.flags | SendFlags::SIGNALED } else { wr.flags };
        (wqe.serial, wqe.site, wqe.checksum) = (keys.stamp(), io.env.site, None);
        wqe.inline.clear();
        wqe.resends.clear();
        let sges = match wr.data {
            SendData::Sges(sges) => sges,
            SendData::Inline(bytes) => {
                wqe.sges.set(&[Sge::default()]);
                wqe.inline.extend_from_slice(bytes);
                return Ok(());
            }
        };
        wqe.sges.set(sges);
        if keys.is_watched(sges) {
            if sends_bytes(&wr.op) {
                wqe.checksum = checksum.unwrap_or_else(|| keys.checksum(qp.owner, qp.pd, sges));
            } else if let SendOp::Read { .. } = wr.op {
                io.will_fill(WorkQueue::Send(qp.handle), sges, wqe.serial);
            }
        }
        if qp.attr.max_rd_atomic == Some(0) && wqe.is_fetch() {
            io.env.emit(Event::PostedWithoutDepth(qp.handle, wr.op));
        }
        Ok(())
    }

    /// Copies a datagram's path out of its address handle. One of another PD fails it later.
    #[inline(never)]
    fn address(
        &mut self,
        qp: &QpContext,
        ahs: &mut Arena<AhHandle, Ah>,
        wr: &SendWr<'_>,
    ) -> Result<Option<WcStatus>> {
        let dest = wr.dest.ok_or_else(|| {
            error!(EINVAL, "post_send on QP {}: a datagram needs an address handle", qp.qpn)
        })?;
        let ah = ahs.check(qp.owner, dest.ah, "post_send")?;
        self.destinations.push_back(Destination { path: ah.path, qpn: dest.qpn, qkey: dest.qkey });
        Ok((ah.pd != qp.pd).then_some(WcStatus::LocalQpOperationError))
    }

    #[cold]
    fn refuse_as_full(&self, qp: &QpContext, io: &mut Io<'_>) -> Error {
        let unsignaled = self.queue.iter().filter(|wqe| !wqe.flags.contains(SendFlags::SIGNALED));
        let slots = qp.caps.max_send_wr;
        let until = if slots > 0 && unsignaled.count() as u32 + self.unreported == slots {
            io.env.emit(Event::NothingSignaled(qp.handle));
            "for good, because none of their requests is signaled"
        } else {
            "until completions are polled"
        };
        error!(ENOMEM, "post_send on QP {}: all {slots} slots are in use {until}", qp.qpn)
    }
}

#[inline(always)]
fn sends_bytes(op: &SendOp) -> bool {
    matches!(op, SendOp::Send { .. } | SendOp::SendWithInvalidate { .. } | SendOp::Write { .. })
}

#[inline(always)]
fn check_data(qp: &QpContext, wr: &SendWr<'_>) -> Result<()> {
    let (what, count, most) = match wr.data {
        SendData::Sges(sges) => ("gather entries", sges.len(), qp.caps.max_send_sge),
        SendData::Inline(bytes) => {
            let is_legal = sends_bytes(&wr.op);
            ensure!(
                is_legal,
                EINVAL,
                "post_send on QP {}: only a SEND or WRITE can be inline",
                qp.qpn
            );
            ("inline bytes", bytes.len(), qp.caps.max_inline_data)
        }
    };
    let fits = count <= most as usize;
    ensure!(fits, ENOMEM, "post_send on QP {}: {count} {what}, and room for {most}", qp.qpn);
    Ok(())
}
