//! Receive queues, and a queue pair's use of the receive that it has claimed.

use std::fmt::{self, Display};

use verbsim_verbs::raw::{PostError, QpHandle, RecvWr};
use verbsim_verbs::{QpState, Qpn, Result, WcOpcode, WcStatus, WorkCompletion};

use super::cq::{Cqe, Slots};
use super::dma::{Local, SgeList};
use super::ring::Ring;
use super::{Qp, post_each};
use crate::check::RequestNotes;
use crate::host::Caller;
use crate::world::{Core, World};

#[derive(Default)]
pub(crate) struct RecvWqe {
    wr_id: u64,
    pub sges: SgeList,
    pub notes: RequestNotes,
}

pub(crate) struct RecvQueue {
    pub waiting: Ring<RecvWqe>,
    /// Receives whose completion has not been polled.
    pub used: u32,
    pub max_wr: u32,
    pub max_sge: u32,
}

impl RecvQueue {
    pub fn new(max_wr: u32, max_sge: u32) -> Self {
        Self { waiting: Ring::default(), used: 0, max_wr, max_sge }
    }

    #[inline(always)]
    pub fn admit(&self, wr: &RecvWr<'_>, call: impl Display) -> Result<()> {
        let (sges, max_wr, max_sge) = (wr.sges.len(), self.max_wr, self.max_sge);
        ensure!(
            self.used < max_wr,
            ENOMEM,
            "{call}: all {max_wr} slots are in use until completions are polled"
        );
        ensure!(
            sges <= max_sge as usize,
            EINVAL,
            "{call}: {sges} scatter entries, and room for {max_sge}"
        );
        Ok(())
    }

    #[inline(always)]
    pub fn push(&mut self, wr: &RecvWr<'_>) -> &mut RequestNotes {
        self.used += 1;
        let wqe = self.waiting.push();
        wqe.wr_id = wr.wr_id;
        wqe.sges.set(wr.sges);
        &mut wqe.notes
    }
}

/// Names the call in a refusal, at no cost to a post that succeeds.
#[derive(Clone, Copy)]
struct PostRecvOn(Qpn);

impl Display for PostRecvOn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "post_recv on QP {}", self.0)
    }
}

impl World {
    #[inline]
    pub fn post_recv(
        &mut self,
        caller: Caller,
        qp: QpHandle,
        wrs: &[RecvWr<'_>],
    ) -> Result<(), PostError> {
        post_each(wrs, |wr| self.qps.check(caller, qp, "post_recv")?.post_recv(&mut self.core, wr))
    }
}

impl Qp {
    #[inline(always)]
    fn post_recv(&mut self, core: &mut Core, wr: &RecvWr<'_>) -> Result<()> {
        let (call, ready) = (PostRecvOn(self.qpn), self.state != QpState::Reset);
        ensure!(self.srq.is_none(), EINVAL, "{call}: it takes its receives from an SRQ");
        if !ready {
            core.note_early_post(self, "ibv_post_recv");
        }
        ensure!(ready, EINVAL, "{call}: it is still in RESET");
        self.receives.admit(wr, call)?;
        core.note_receive_needed(self);
        core.count_receives(self);
        core.note_receive(self.owner, "ibv_post_recv", wr.sges, self.receives.push(wr));
        if self.state == QpState::Error {
            self.flush_receives(core);
        }
        Ok(())
    }

    /// The receive that the next message would fill, if there is one.
    #[inline]
    pub fn next_receive<'a>(&'a self, core: &'a Core) -> Option<&'a RecvWqe> {
        self.receives.waiting.front().or_else(|| core.srqs[self.srq?].queue.waiting.front())
    }

    /// Says whether it has a receive for the message that is arriving. That is the first in its own
    /// queue, to which it moves one of a shared queue's.
    #[inline(always)]
    pub(super) fn claim_receive(&mut self, core: &mut Core) -> bool {
        !self.receives.waiting.is_empty()
            || self.srq.is_some_and(|srq| core.take_shared_receive(srq, &mut self.receives.waiting))
    }

    /// Stores bytes in the claimed receive.
    #[inline(always)]
    pub(super) fn fill_receive(
        &self,
        core: &mut Core,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), WcStatus> {
        let sges = &self.receives.waiting[0].sges;
        if offset + bytes.len() as u64 > sges.len {
            return Err(WcStatus::LocalLengthError);
        }
        let pd = self.srq.map_or(self.pd, |srq| core.srqs[srq].pd);
        core.scatter(self.owner, Local { pd, sges, offset }, bytes)
            .ok_or(WcStatus::LocalProtectionError)
    }

    /// Completes the claimed receive.
    #[inline(always)]
    pub(super) fn complete_receive(
        &mut self,
        core: &mut Core,
        mut wc: WorkCompletion,
        solicited: bool,
    ) {
        let Some(wqe) = self.receives.waiting.pop() else { return };
        wqe.notes.release();
        (wc.wr_id, wc.qpn) = (wqe.wr_id, self.qpn);
        let frees = self.srq.map_or(Slots::Receive, Slots::Shared);
        core.complete(self.owner, self.recv_cq, Cqe { wc, qp: self.handle, frees }, solicited);
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, core: &mut Core, status: WcStatus) {
        if let Some(wqe) = self.receives.waiting.front() {
            core.note_failed_receive(self, wqe, status);
        }
        self.complete_receive(core, WorkCompletion::new(status, WcOpcode::default(), 0), false);
    }

    /// Unclaimed receives of a shared queue stay where they are.
    #[cold]
    pub(super) fn flush_receives(&mut self, core: &mut Core) {
        while !self.receives.waiting.is_empty() {
            self.fail_receive(core, WcStatus::Flushed);
        }
    }
}
