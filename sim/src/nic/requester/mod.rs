//! The requester: a queue pair's send queue, from posting to completion.
//!
//! Packets are numbered from 0 at RTS in 64 bits. A PSN is the first PSN plus that number, so only
//! the two conversions need care at the wrap.

mod coalesce;
mod post;
mod response;
mod send;

use std::collections::VecDeque;
use std::time::Duration;

use verbsim_verbs::raw::{SendFlags, SendOp, Sge};
use verbsim_verbs::{
    AsyncEventKind, Instant, Psn, QKey, QpState, Qpn, WcOpcode, WcStatus, WorkCompletion,
};

use super::cq::{Cqe, Late, Slots};
use super::dma::SgeList;
use super::qp::QpContext;
use super::ring::Ring;
use super::{AhUse, Io};
use crate::clock::Alarm;
use crate::id::Site;
use crate::outbox::{Event, Request};
use crate::profile::Habits;
use crate::topology::Path;
use crate::wire::{Lender, Transport};

#[derive(Default)]
pub(crate) struct Requester {
    queue: Ring<SendWqe>,
    /// How many requests at the head of the queue have been given their packet numbers.
    started: usize,
    /// The request that `next` lies in; `started` when all of those are sent.
    cursor: usize,

    /// The oldest packet that is not acknowledged.
    unacked: u64,
    /// The packet to send next. Go-back-N sets it back to `unacked`.
    next: u64,
    /// One past the last packet that asked for an answer, since going back.
    awaited: u64,
    /// One past the last packet ever sent.
    sent: u64,
    /// One past the last packet number given out.
    numbered: u64,

    /// READs and atomics that are started and not complete.
    fetches: u8,
    retries_left: u8,
    rnr_retries_left: u8,
    /// It has gone back and seen no progress since, so responses that skip ahead are old news.
    recovering: bool,
    /// The end of the wait that an RNR NAK asked for.
    paused_until: Instant,
    was_not_ready: bool,
    ack_timer: Alarm,

    /// A request has failed on RC, and the queue pair has yet to follow.
    has_failed: bool,
    pub(super) announces_drain: bool,
    /// Requests whose completion, or a later one, has not been polled.
    slots_used: u32,
    /// Finished unsignaled requests, whose slots the next completion will free.
    unreported: u32,
    /// The destinations of the datagrams or XRC requests, kept apart so that requests stay small.
    destinations: VecDeque<Destination>,
    /// How many datagrams it has been given, and the serial number of the first.
    datagrams: u64,
    first_datagram: Option<u64>,
    /// The serial number of the last READ or atomic that a fence has waited for.
    fenced_fetch: Option<u64>,
}

/// A request, with what a driver would work out as it writes one.
#[derive(Default)]
struct SendWqe {
    wr_id: u64,
    op: Option<SendOp>,
    opcode: WcOpcode,
    flags: SendFlags,
    /// Whether only a response with data completes it.
    is_fetch: bool,
    /// Another request was posted with it, and comes next.
    has_follower: bool,
    len: u64,
    /// How many packet numbers it takes. A READ has one for each response, and a bind none.
    packets: u32,
    /// Its memory, or else the bytes that were copied at the post. One of the two is empty.
    sges: SgeList,
    inline: Vec<u8>,
    lender: Lender,
    serial: u64,
    site: Site,
    /// Of its memory at the post, if the checker watches that.
    checksum: Option<u64>,
    /// When it was posted, by its thread's clock, which may lead the fabric's. A page fault puts
    /// this off.
    posted_at: Instant,
    /// It cannot go on, and fails with this status once those before it have completed.
    error: Option<WcStatus>,

    /// Its packet numbers, once started.
    first: u64,
    end: u64,
    message: u64,
    /// How often each packet was sent again. It is empty until one is.
    resends: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Destination {
    path: Path,
    qpn: Qpn,
    qkey: QKey,
}

impl SendWqe {
    #[cold]
    fn request(&self, qp: &QpContext) -> Box<Request> {
        let Self { op, len, serial, site, .. } = *self;
        Box::new(Request { qp: qp.handle, op, sges: self.sges.entries().into(), len, serial, site })
    }
}

#[inline]
fn psn(qp: &QpContext, packet: u64) -> Psn {
    qp.attr.sq_psn.unwrap_or_default() + packet as u32
}

impl Requester {
    pub(super) fn next_fresh_psn(&self, qp: &QpContext) -> Psn {
        psn(qp, self.sent)
    }

    pub fn oldest_serial(&self) -> Option<u64> {
        self.queue.front().map(|wqe| wqe.serial)
    }

    /// Whether the program cannot yet know that a datagram has left. With no completion to wait for,
    /// it may go by the clock, or by a reply.
    pub(super) fn may_need(&self, qp: &QpContext, used: &AhUse, now: Instant) -> bool {
        const AMPLE: Duration = Duration::from_micros(100);
        let is_queued = self.oldest_serial().is_some_and(|oldest| oldest <= used.serial);
        self.first_datagram.is_some_and(|first| first <= used.serial)
            && self.datagrams - used.index <= self.slots_used.into()
            && (used.is_signaled
                || is_queued
                || now < used.at + AMPLE && qp.datagrams == used.received)
    }

    /// Its unfinished READ, if it has one.
    pub fn pending_read(&self, qp: &QpContext) -> Option<Box<Request>> {
        self.queue.iter().find(|wqe| wqe.opcode == WcOpcode::Read).map(|wqe| wqe.request(qp))
    }

    /// Its first unfinished request that sends from an entry which `picks` chooses.
    pub(super) fn sender_of(
        &self,
        qp: &QpContext,
        picks: impl Fn(&Sge) -> bool,
    ) -> Option<Box<Request>> {
        let sends = |wqe: &&SendWqe| !wqe.is_fetch && wqe.sges.entries().iter().any(&picks);
        self.queue.iter().find(sends).map(|wqe| wqe.request(qp))
    }

    pub(super) fn slots_used(&self) -> u32 {
        self.slots_used
    }

    /// Completions have been polled.
    #[inline(always)]
    pub(super) fn free_slots(&mut self, count: u32) {
        self.slots_used -= count;
    }

    /// Says whether the queue pair must now go to ERR.
    #[inline(always)]
    pub(super) fn take_failure(&mut self) -> bool {
        self.has_failed && std::mem::take(&mut self.has_failed)
    }

    #[inline]
    pub(super) fn refill_retries(&mut self, qp: &QpContext) {
        self.retries_left = qp.attr.retry_count.unwrap_or(0);
        self.rnr_retries_left = qp.attr.rnr_retry.unwrap_or(0);
    }

    /// Completes the requests at the head of the queue that are finished, in order.
    #[inline(never)]
    fn retire(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        while self.started > 0 {
            let head = &self.queue[0];
            match head.error {
                Some(status) => return self.fail_head(qp, io, status),
                None if head.end <= self.unacked => self.complete_head(qp, io, WcStatus::Success),
                None => return,
            }
        }
        self.announce_if_drained(qp, io);
    }

    #[inline(always)]
    fn complete_head(&mut self, qp: &mut QpContext, io: &mut Io<'_>, status: WcStatus) {
        let Some(wqe) = self.queue.pop() else { return };
        wqe.lender.recall();
        if self.started > 0 {
            self.started -= 1;
            self.cursor = self.cursor.saturating_sub(1);
            if wqe.is_fetch {
                self.fetches -= 1;
                end_guard(qp, io, wqe);
            }
        }
        if qp.transport != Transport::Rc {
            self.destinations.pop_front();
        }
        self.unreported += 1;
        let failed = status != WcStatus::Success;
        let intact = wqe.checksum.filter(|posted| !failed && check_source(qp, io, wqe, *posted));
        if !failed && !wqe.flags.contains(SendFlags::SIGNALED) {
            return;
        }
        let mut wc = WorkCompletion::new(status, wqe.opcode, wqe.len as u32);
        (wc.wr_id, wc.qpn) = (wqe.wr_id, qp.qpn);
        let cqe =
            Cqe { wc, qp: qp.handle, frees: Slots::Send(std::mem::take(&mut self.unreported)) };
        let Some(due) = qp.completion_due(io.env, true, failed) else {
            return io.complete(qp.owner, qp.send_cq, cqe, false);
        };
        let source = intact.map(|checksum| (wqe.request(qp), qp.pd, checksum));
        io.keep_back(qp.send_cq, Late { due, cqe, solicited: false, source });
    }

    #[cold]
    fn complete_head_in_error(&mut self, qp: &mut QpContext, io: &mut Io<'_>, status: WcStatus) {
        let Some(wqe) = self.queue.front() else { return };
        io.env.emit(match status {
            WcStatus::Flushed => Event::Flushed(qp.handle),
            _ => Event::RequestFailed(wqe.request(qp), status, psn(qp, self.unacked)),
        });
        if wqe.is_fetch && self.started == 0 {
            end_guard(qp, io, wqe);
        }
        self.complete_head(qp, io, status);
    }

    /// Fails the oldest request. RC then fails as a whole; UC and UD go on receiving.
    #[cold]
    fn fail_head(&mut self, qp: &mut QpContext, io: &mut Io<'_>, status: WcStatus) {
        self.complete_head_in_error(qp, io, status);
        self.has_failed = qp.transport.is_reliable() || qp.model.does(Habits::NO_SQE);
        if !self.has_failed {
            qp.state = QpState::Sqe;
            qp.note_change(io);
            self.flush(qp, io);
        }
    }

    #[cold]
    pub(super) fn flush(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        while !self.queue.is_empty() {
            self.complete_head_in_error(qp, io, WcStatus::Flushed);
        }
        self.ack_timer.cancel();
        let sent = self.sent;
        (self.unacked, self.next, self.awaited, self.numbered) = (sent, sent, sent, sent);
    }

    /// Drops all work. Its memory is the program's again.
    pub(super) fn reset(&mut self) {
        while let Some(wqe) = self.queue.pop() {
            wqe.lender.recall();
        }
        *self = Self::default();
    }

    #[inline]
    pub(super) fn announce_if_drained(&mut self, qp: &QpContext, io: &mut Io<'_>) {
        if qp.state == QpState::Sqd
            && self.started == 0
            && std::mem::take(&mut self.announces_drain)
        {
            qp.raise(io, AsyncEventKind::SqDrained);
        }
    }

    /// What keeps its send queue from moving, if anything does.
    pub fn describe_stall(&self, qp: &QpContext) -> Option<String> {
        let Some(head) = self.queue.front() else {
            let choked = self.unreported > 0 && self.unreported == qp.caps.max_send_wr;
            return choked.then(|| "has a full send queue, in which nothing was signaled".into());
        };
        let peer = qp.attr.dest_qpn.unwrap_or_default();
        let why = match self.started {
            0 if qp.state == QpState::Sqd => "it holds them until it is back in RTS".into(),
            0 if head.is_fetch && qp.attr.max_rd_atomic == Some(0) => {
                "the first is a READ or atomic, and max_rd_atomic is 0".into()
            }
            _ if self.was_not_ready => format!("its peer, QP {peer}, has no receive posted"),
            1.. if qp.transport.is_reliable() && !self.ack_timer.is_set() && self.cursor > 0 => {
                format!("QP {peer} has not answered, and a timeout of 0 never retries")
            }
            _ => "they are still under way".into(),
        };
        Some(format!("has {} unfinished send(s): {why}", self.queue.len()))
    }
}

/// A READ or atomic has ended.
#[inline(never)]
fn end_guard(qp: &QpContext, io: &mut Io<'_>, wqe: &SendWqe) {
    if io.tables.keys.guards.are_active() {
        let found = io.tables.keys.after_filling((wqe.serial, io.env.now()), wqe.sges.entries());
        io.note_trespass(found, || wqe.request(qp));
    }
}

/// Says whether the memory of a request that has been sent is as it was at the post.
#[inline(never)]
fn check_source(qp: &QpContext, io: &mut Io<'_>, wqe: &SendWqe, posted: u64) -> bool {
    let now = io.tables.keys.checksum(qp.owner, qp.pd, wqe.sges.entries());
    if now.is_some_and(|now| now != posted) {
        io.env.emit(Event::SourceChanged { request: wqe.request(qp), is_late: false });
    }
    now == Some(posted)
}
