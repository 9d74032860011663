//! The requester: a queue pair's send queue, from posting to completion.
//!
//! Packets are numbered from 0 at RTS in 64 bits. A PSN is the first PSN plus that number, so only
//! the two conversions need care at the wrap.

mod post;
mod response;
mod send;

use std::collections::VecDeque;

use verbsim_verbs::raw::{SendFlags, SendOp};
use verbsim_verbs::{AsyncEventKind, Instant, Psn, QKey, QpState, Qpn, WcStatus, WorkCompletion};

use super::Qp;
use super::cq::{Cqe, Slots};
use super::dma::SgeList;
use super::ring::Ring;
use crate::check::RequestNotes;
use crate::clock::Alarm;
use crate::net::Path;
use crate::wire::Transport;
use crate::world::Core;

#[derive(Default)]
pub(super) struct Requester {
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

    pub announces_drain: bool,
    /// Requests whose completion, or a later one, has not been polled.
    pub slots_used: u32,
    /// Finished unsignaled requests, whose slots the next completion will free.
    unreported: u32,
    /// The destinations of the datagrams in the queue, kept apart so that requests stay small.
    destinations: VecDeque<Destination>,
}

pub(crate) struct SendWqe {
    wr_id: u64,
    pub op: SendOp,
    flags: SendFlags,
    /// Its memory, or else the bytes that were copied at the post. One of the two is empty.
    pub sges: SgeList,
    inline: Vec<u8>,
    pub notes: RequestNotes,
    /// When it was posted, by its thread's clock, which may lead the fabric's.
    posted_at: Instant,
    /// It cannot go on, and fails with this status once those before it have completed.
    error: Option<WcStatus>,

    /// Its packet numbers, once started. A READ has one for each response, and a bind none.
    first: u64,
    end: u64,
    message: u64,
    /// How often each packet was sent again. It is empty until one is.
    resends: Vec<u32>,
}

impl Default for SendWqe {
    fn default() -> Self {
        Self {
            wr_id: 0,
            op: SendOp::Send { imm: None },
            flags: SendFlags::empty(),
            sges: SgeList::default(),
            inline: Vec::new(),
            notes: RequestNotes::default(),
            posted_at: Instant::ZERO,
            error: None,
            first: 0,
            end: 0,
            message: 0,
            resends: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
struct Destination {
    path: Path,
    qpn: Qpn,
    qkey: QKey,
}

impl SendWqe {
    #[inline]
    pub fn len(&self) -> u64 {
        self.sges.len + self.inline.len() as u64
    }

    /// Whether only a response with data completes it.
    #[inline]
    pub fn is_fetch(&self) -> bool {
        matches!(
            self.op,
            SendOp::Read { .. } | SendOp::CompareSwap { .. } | SendOp::FetchAdd { .. }
        )
    }
}

impl Qp {
    #[inline]
    fn psn(&self, packet: u64) -> Psn {
        self.attr.sq_psn.unwrap_or_default() + packet as u32
    }

    pub fn oldest_unacked_psn(&self) -> Psn {
        self.psn(self.requester.unacked)
    }

    pub(super) fn next_fresh_psn(&self) -> Psn {
        self.psn(self.requester.sent)
    }

    #[inline]
    pub(super) fn refill_retries(&mut self) {
        self.requester.retries_left = self.attr.retry_count.unwrap_or(0);
        self.requester.rnr_retries_left = self.attr.rnr_retry.unwrap_or(0);
    }

    /// Completes the requests at the head of the queue that are finished, in order.
    #[inline(never)]
    fn retire(&mut self, core: &mut Core) {
        while self.requester.started > 0 {
            let head = &self.requester.queue[0];
            match head.error {
                Some(status) => return self.fail_head(core, status),
                None if head.end <= self.requester.unacked => {
                    self.complete_head(core, WcStatus::Success)
                }
                None => return,
            }
        }
        self.announce_if_drained(core);
    }

    #[inline(always)]
    fn complete_head(&mut self, core: &mut Core, status: WcStatus) {
        let Some(wqe) = self.requester.queue.front() else { return };
        match status {
            WcStatus::Success => core.note_sent(self, wqe),
            _ => core.note_failed_send(self, wqe, status),
        }
        let mut unreported = self.requester.unreported + 1;
        if status != WcStatus::Success || wqe.flags.contains(SendFlags::SIGNALED) {
            let mut wc = WorkCompletion::new(status, wqe.op.opcode(), wqe.len() as u32);
            (wc.wr_id, wc.qpn) = (wqe.wr_id, self.qpn);
            let frees = Slots::Send(std::mem::take(&mut unreported));
            let cqe = Cqe { wc, qp: self.handle, frees };
            if let Some(due) = core.complete(self.owner, self.send_cq, cqe, false) {
                core.note_late_completion(self, wqe, status, due);
            }
        }
        let sq = &mut self.requester;
        let Some(wqe) = sq.queue.pop() else { return };
        wqe.notes.release();
        if sq.started > 0 {
            sq.started -= 1;
            sq.cursor = sq.cursor.saturating_sub(1);
            sq.fetches -= u8::from(wqe.is_fetch());
        }
        sq.destinations.pop_front();
        sq.unreported = unreported;
    }

    #[cold]
    fn complete_head_in_error(&mut self, core: &mut Core, status: WcStatus) {
        self.complete_head(core, status);
    }

    /// Fails the oldest request. RC then fails as a whole; UC and UD go on receiving.
    #[cold]
    fn fail_head(&mut self, core: &mut Core, status: WcStatus) {
        self.complete_head_in_error(core, status);
        if self.transport == Transport::Rc {
            self.fail(core);
        } else {
            self.state = QpState::Sqe;
            self.note_change(core);
            self.flush_sends(core);
        }
    }

    #[cold]
    pub(super) fn flush_sends(&mut self, core: &mut Core) {
        while !self.requester.queue.is_empty() {
            self.complete_head_in_error(core, WcStatus::Flushed);
        }
        let sq = &mut self.requester;
        sq.ack_timer.cancel();
        (sq.unacked, sq.next, sq.awaited, sq.numbered) = (sq.sent, sq.sent, sq.sent, sq.sent);
    }

    #[inline]
    pub(super) fn announce_if_drained(&mut self, core: &mut Core) {
        let sq = &mut self.requester;
        if self.state == QpState::Sqd && sq.started == 0 && std::mem::take(&mut sq.announces_drain)
        {
            self.raise(core, AsyncEventKind::SqDrained);
        }
    }

    /// What keeps its send queue from moving, if anything does.
    pub fn describe_stall(&self) -> Option<String> {
        let sq = &self.requester;
        let Some(head) = sq.queue.front() else {
            let choked = sq.unreported > 0 && sq.unreported == self.caps.max_send_wr;
            return choked.then(|| "has a full send queue, in which nothing was signaled".into());
        };
        let peer = self.attr.dest_qpn.unwrap_or_default();
        let why = match sq.started {
            0 if self.state == QpState::Sqd => "it holds them until it is back in RTS".into(),
            0 if head.is_fetch() && self.attr.max_rd_atomic == Some(0) => {
                "the first is a READ or atomic, and max_rd_atomic is 0".into()
            }
            _ if sq.was_not_ready => format!("its peer, QP {peer}, has no receive posted"),
            1.. if self.transport == Transport::Rc && !sq.ack_timer.is_set() && sq.cursor > 0 => {
                format!("QP {peer} has not answered, and a timeout of 0 never retries")
            }
            _ => "they are still under way".into(),
        };
        Some(format!("has {} unfinished send(s): {why}", sq.queue.len()))
    }
}
