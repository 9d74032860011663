//! Writing requests into a send queue, with the checks that a driver makes at once.

use verbsim_verbs::raw::{AhHandle, SendData, SendFlags, SendOp, SendWr};
use verbsim_verbs::{Errno, Error, Instant, QKey, Result, WcOpcode, WcStatus};

use super::{Destination, Requester};
use crate::arena::Arena;
use crate::nic::device::MAX_MESSAGE;
use crate::nic::guard::Filler;
use crate::nic::qp::QpContext;
use crate::nic::{Ah, AhUse, Io};
use crate::outbox::{Event, WorkQueue};
use crate::profile::{Feature, Habits};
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
        (wr, has_follower): (&SendWr<'_>, bool),
        rung_at: Instant,
        checksum: Option<u64>,
    ) -> Result<()> {
        if self.slots_used >= qp.caps.max_send_wr {
            return Err(self.refuse_as_full(qp, io));
        }
        let opcode = wr.op.opcode();
        let sends_bytes = matches!(opcode, WcOpcode::Send | WcOpcode::Write);
        check_data(qp, wr, sends_bytes)?;
        if !sends_bytes {
            check_operation(qp, io, &wr.op)?;
        }
        let error =
            if qp.transport == Transport::Rc { None } else { self.address(qp, io, ahs, wr)? };

        self.slots_used += 1;
        let (wqe, keys) = (self.queue.push(), &mut io.tables.keys);
        wqe.op = Some(wr.op);
        (wqe.wr_id, wqe.opcode, wqe.posted_at) = (wr.wr_id, opcode, rung_at);
        wqe.flags = if qp.signals_all { wr.flags | SendFlags::SIGNALED } else { wr.flags };
        wqe.is_fetch =
            matches!(opcode, WcOpcode::Read | WcOpcode::CompareSwap | WcOpcode::FetchAdd);
        (wqe.serial, wqe.site, wqe.checksum) = (keys.stamp(), io.env.site, None);
        wqe.has_follower = has_follower;
        wqe.inline.clear();
        wqe.resends.clear();
        let is_watched = match wr.data {
            SendData::Inline(bytes) => {
                wqe.inline.extend_from_slice(bytes);
                false
            }
            SendData::Sges(sges) => keys.is_watched(sges),
        };
        wqe.sges.set(if let SendData::Sges(sges) = wr.data { sges } else { &[] });
        wqe.len = wqe.sges.len + wqe.inline.len() as u64;
        (wqe.packets, wqe.error) =
            match error.map_or_else(|| count_packets(qp, io, &wr.op, wqe.len), Err) {
                Ok(packets) => (packets, None),
                Err(status) => (0, Some(status)),
            };
        if wqe.is_fetch && qp.attr.max_rd_atomic == Some(0) {
            io.env.emit(Event::PostedWithoutDepth(qp.handle, wr.op));
        }
        if is_watched {
            self.watch_last(qp, io, checksum);
        }
        Ok(())
    }

    /// Begins to watch the memory of the request that has just been posted.
    #[inline(never)]
    fn watch_last(&mut self, qp: &QpContext, io: &mut Io<'_>, given: Option<u64>) {
        /// Below this, a second look costs too little to be worth saving.
        const LONG: u64 = 4096;
        let last = self.queue.len() - 1;
        let (wqe, queue) = (&self.queue[last], WorkQueue::Send(qp.handle));
        let (sges, serial) = (wqe.sges.entries(), wqe.serial);
        if wqe.is_fetch {
            if wqe.opcode == WcOpcode::Read {
                io.will_fill(queue, sges, serial);
            }
            return io.tables.keys.guard(
                sges,
                Filler { queue, serial },
                self.queue[0].serial,
                given,
            );
        }
        if wqe.flags.contains(SendFlags::FENCE) {
            self.fenced_fetch =
                self.queue.iter().filter(|it| it.is_fetch).map(|it| it.serial).last();
        }
        // A fence is there to let a READ fill what is then sent.
        if self.fenced_fetch.is_some_and(|fetch| self.queue[0].serial <= fetch) {
            return;
        }
        let checksum = given.or_else(|| io.tables.keys.checksum(qp.owner, qp.pd, sges));
        // The request before it sends the same bytes, unchanged so far. This one's check serves both.
        if last > 0
            && wqe.len > LONG
            && (self.queue[last - 1].checksum, self.queue[last - 1].sges.entries())
                == (checksum, sges)
        {
            self.queue[last - 1].checksum = None;
        }
        self.queue[last].checksum = checksum;
    }

    /// Copies a datagram's path out of its address handle. One of another PD fails it later.
    /// An XRC request names a shared queue where a datagram names a queue pair.
    #[inline(never)]
    fn address(
        &mut self,
        qp: &QpContext,
        io: &Io<'_>,
        ahs: &mut Arena<AhHandle, Ah>,
        wr: &SendWr<'_>,
    ) -> Result<Option<WcStatus>> {
        match qp.transport {
            Transport::Ud => {}
            Transport::Xrc => {
                let (qpn, srq) =
                    (qp.attr.dest_qpn.unwrap_or_default(), wr.dest.map(|it| it.qpn.get()));
                let qkey = QKey(srq.unwrap_or(0));
                self.destinations.push_back(Destination { path: qp.path, qpn, qkey });
                return Ok(None);
            }
            _ => return Ok(None),
        }
        let dest = wr.dest.filter(|it| it.ah != AhHandle(0)).ok_or_else(|| {
            error!(EINVAL, "post_send on QP {}: a datagram needs an address handle", qp.qpn)
        })?;
        let ah = ahs.check(qp.owner, dest.ah, "post_send")?;
        self.destinations.push_back(Destination { path: ah.path, qpn: dest.qpn, qkey: dest.qkey });
        let (serial, index) = (io.tables.keys.posts, self.datagrams);
        let is_signaled = qp.signals_all || wr.flags.contains(SendFlags::SIGNALED);
        let (at, site) = (io.env.now(), io.env.site);
        ah.last_use = Some(AhUse {
            qp: qp.handle,
            serial,
            index,
            received: qp.datagrams,
            is_signaled,
            at,
            site,
        });
        self.first_datagram.get_or_insert(serial);
        self.datagrams += 1;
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
        let qpn = qp.qpn;
        error!(ENOMEM, "post_send: all {slots} slots of QP {qpn}'s send queue are in use {until}")
    }
}

/// How many packet numbers a request takes, if this queue pair can carry it out.
#[inline(always)]
fn count_packets(qp: &QpContext, io: &Io<'_>, op: &SendOp, len: u64) -> Result<u32, WcStatus> {
    use Transport::{Rc, Uc, Ud, Xrc};
    let (fits, packets) = match (qp.transport, op) {
        (Rc | Uc | Xrc, SendOp::Send { .. } | SendOp::Write { .. })
        | (Rc | Xrc, SendOp::SendWithInvalidate { .. } | SendOp::Read { .. }) => {
            (len <= MAX_MESSAGE, (len.saturating_sub(1) >> qp.mtu.trailing_zeros()) as u32 + 1)
        }
        (Ud, SendOp::Send { .. }) => (len <= io.env.topology[qp.port].link.mtu.bytes() as u64, 1),
        (Rc | Xrc, SendOp::CompareSwap { .. } | SendOp::FetchAdd { .. }) => (len == 8, 1),
        (Rc | Uc | Xrc, SendOp::BindMw(_) | SendOp::LocalInvalidate { .. }) => (true, 0),
        _ => return Err(WcStatus::LocalQpOperationError),
    };
    if fits { Ok(packets) } else { Err(WcStatus::LocalLengthError) }
}

#[inline(always)]
fn check_data(qp: &QpContext, wr: &SendWr<'_>, sends_bytes: bool) -> Result<()> {
    let (what, count, most) = match wr.data {
        SendData::Sges(sges) => ("gather entries", sges.len(), qp.caps.max_send_sge),
        SendData::Inline(bytes) => {
            ensure!(
                sends_bytes,
                EINVAL,
                "post_send on QP {}: only a SEND or WRITE can be inline",
                qp.qpn
            );
            ("inline bytes", bytes.len(), qp.caps.max_inline_data)
        }
    };
    let fits = count <= most as usize;
    if fits { Ok(()) } else { Err(refuse_excess(qp, what, most)) }
}

#[cold]
fn refuse_excess(qp: &QpContext, what: &str, most: u32) -> Error {
    let errno =
        if qp.model.does(Habits::EXCESS_IS_INVALID) { Errno::EINVAL } else { Errno::ENOMEM };
    Error::new(errno, format!("post_send: it has more {what} than the {most} of QP {}", qp.qpn))
}

/// Checks what is neither a SEND nor a WRITE.
#[inline(always)]
fn check_operation(qp: &QpContext, io: &mut Io<'_>, op: &SendOp) -> Result<()> {
    match op {
        SendOp::BindMw(bind) => {
            io.tables.keys.windows.check(qp.owner, bind.mw, "bind_mw")?;
            if bind.len > 0 {
                io.tables.keys.regions.check(qp.owner, bind.mr, "bind_mw")?;
            }
            Ok(())
        }
        SendOp::CompareSwap { remote, .. } | SendOp::FetchAdd { remote, .. } => {
            check_atomic(qp, remote.addr)
        }
        _ => Ok(()),
    }
}

#[inline(never)]
fn check_atomic(qp: &QpContext, addr: u64) -> Result<()> {
    let passes = addr.is_multiple_of(8) || !qp.model.does(Habits::CHECKS_ALIGNMENT);
    ensure!(passes, EINVAL, "post_send on QP {}: the atomic's address is not aligned", qp.qpn);
    qp.model.require(Feature::Atomics, "post_send")
}
