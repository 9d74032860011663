//! Posting: a list of requests goes into a queue's ring, and one doorbell follows.

use verbsim_verbs::raw::{PostError, QpHandle, RecvWr, SendWr, SrqHandle};
use verbsim_verbs::{Errno, Error, Instant, QpState, Qpn, Result};

use super::Verbs;
use crate::Call;
use crate::nic::guard::Filler;
use crate::nic::{Io, Nic, Qp, Watched};
use crate::outbox::{Event, WorkQueue};
use crate::profile::Habits;

impl Verbs<'_> {
    /// The adapter learns of the requests at `rung_at`. A library in another process gives the
    /// `checksums` of their memory.
    #[inline]
    pub fn post_send(
        &mut self,
        handle: QpHandle,
        wrs: &[SendWr<'_>],
        rung_at: Instant,
        checksums: &[Option<u64>],
    ) -> Result<(), PostError> {
        let Nic { qps, ahs, tables, .. } = self.nic;
        let io = &mut Io { tables, fabric: self.fabric, env: self.env };
        let qp = qps.check(self.caller, handle, "post_send").map_err(refuse_all)?;
        let state = qp.state;
        if state != QpState::Rts && !wrs.is_empty() {
            check_sends_outside_rts(qp, io).map_err(refuse_all)?;
        }
        let result = post_each(io, WorkQueue::Send(handle), wrs, |io, index, wr| {
            qp.requester.post(
                &qp.context,
                io,
                ahs,
                (wr, index + 1 < wrs.len()),
                rung_at,
                checksums.get(index).copied().flatten(),
            )
        });
        qp.context.note_change(io);
        if matches!(state, QpState::Error | QpState::Sqe) {
            note_post_in_error(io, WorkQueue::Send(handle), &result, wrs.len());
            qp.requester.flush(&mut qp.context, io);
        }
        self.arbiter().ring_doorbell(handle);
        result
    }

    /// A library in another process posts one at a time, and gives the `checksum` of its memory.
    #[inline]
    pub fn post_recv(
        &mut self,
        handle: QpHandle,
        wrs: &[RecvWr<'_>],
        checksum: Option<u64>,
    ) -> Result<(), PostError> {
        let Nic { qps, tables, .. } = self.nic;
        let io = &mut Io { tables, fabric: self.fabric, env: self.env };
        let qp = qps.check(self.caller, handle, "post_recv").map_err(refuse_all)?;
        let (queue, call) = (WorkQueue::Receive(handle), PostRecvOn(qp.qpn));
        if (qp.srq.is_some() || qp.state == QpState::Reset) && !wrs.is_empty() {
            return Err(refuse_all(if qp.srq.is_some() {
                error!(EINVAL, "{call}: it takes its receives from an SRQ")
            } else {
                io.env.emit(Event::PostedEarly(handle, Call::PostRecv));
                error!(EINVAL, "{call}: it is still in RESET")
            }));
        }
        let result = post_each(io, queue, wrs, |io, _, wr| {
            let serial = io.tables.keys.stamp();
            qp.responder.receives.post(wr, serial, io.env.site, call)?;
            if io.tables.keys.is_watched(wr.sges) {
                let oldest = qp.receives().oldest_serial();
                watch_receive(io, wr, Filler { queue, serial }, oldest, checksum);
            }
            Ok(())
        });
        qp.context.note_change(io);
        if qp.state == QpState::Error && !qp.model.does(Habits::KEEPS_LATE_RECEIVES) {
            note_post_in_error(io, queue, &result, wrs.len());
            qp.responder.receives.flush(&mut qp.context, io);
        }
        result
    }

    pub fn post_srq_recv(
        &mut self,
        handle: SrqHandle,
        wrs: &[RecvWr<'_>],
        checksum: Option<u64>,
    ) -> Result<(), PostError> {
        let (call, queue, caller) = ("post_srq_recv", WorkQueue::Shared(handle), self.caller);
        let io = &mut self.arbiter().io;
        let srq = io.tables.srqs.check(caller, handle, call).map_err(refuse_all)?;
        io.tables.changes.note(&mut srq.watch, caller.process, Watched::Srq(handle));
        post_each(io, queue, wrs, |io, _, wr| {
            let serial = io.tables.keys.stamp();
            io.tables.srqs[handle].queue.post(wr, serial, io.env.site, call)?;
            if io.tables.keys.is_watched(wr.sges) {
                let oldest = io.tables.srqs[handle].queue.oldest_serial();
                watch_receive(io, wr, Filler { queue, serial }, oldest, checksum);
            }
            Ok(())
        })
    }
}

#[inline(never)]
fn watch_receive(
    io: &mut Io<'_>,
    wr: &RecvWr<'_>,
    request: Filler,
    oldest: Option<u64>,
    checksum: Option<u64>,
) {
    io.will_fill(request.queue, wr.sges, request.serial);
    io.tables.keys.guard(wr.sges, request, oldest.unwrap_or(request.serial), checksum);
}

#[cold]
fn note_post_in_error(
    io: &mut Io<'_>,
    queue: WorkQueue,
    result: &Result<(), PostError>,
    offered: usize,
) {
    if let taken @ 1.. = result.as_ref().map_or_else(|refused| refused.index, |()| offered) {
        io.env.emit(Event::PostedInError(queue, taken as u32));
    }
}

#[cold]
fn check_sends_outside_rts(qp: &Qp, io: &mut Io<'_>) -> Result<()> {
    let (state, qpn, has_no_room) = (qp.state, qp.qpn, qp.model.does(Habits::NO_ROOM_BEFORE_RTS));
    if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
        io.env.emit(Event::PostedEarly(qp.handle, Call::PostSend));
        let errno = if has_no_room { Errno::ENOMEM } else { Errno::EINVAL };
        let cause = format!("post_send on QP {qpn}: it is in {state}, and not yet in RTS");
        return Err(Error::new(errno, cause));
    }
    if has_no_room && qp.attr.sq_psn.is_none() {
        let name = qp.model.name;
        return Err(error!(
            ENOMEM,
            "post_send on QP {qpn}: {name} takes none before it has been in RTS"
        ));
    }
    Ok(())
}

/// Posts requests in order, up to the first that is refused.
#[inline(always)]
fn post_each<'a, T>(
    io: &mut Io<'a>,
    queue: WorkQueue,
    wrs: &[T],
    mut post: impl FnMut(&mut Io<'a>, usize, &T) -> Result<()>,
) -> Result<(), PostError> {
    for (index, wr) in wrs.iter().enumerate() {
        post(io, index, wr).map_err(|error| PostError { index, error })?;
        if index == 0 {
            io.env.emit(Event::Posted(queue));
        }
    }
    Ok(())
}

#[cold]
fn refuse_all(error: Error) -> PostError {
    PostError { index: 0, error }
}

/// Names the call in a refusal, at no cost to a post that succeeds.
#[derive(Clone, Copy)]
struct PostRecvOn(Qpn);

verbsim_abi::prints!(Display for PostRecvOn: |it, f| write!(f, "post_recv on QP {}", it.0));
