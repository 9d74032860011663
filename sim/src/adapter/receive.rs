//! Receive queues, and a queue pair's use of the receive that it has claimed.

use std::collections::VecDeque;
use std::fmt::{self, Display};

use smallvec::SmallVec;
use verbsim_verbs::raw::{PostError, QpHandle, RecvWr, Sge};
use verbsim_verbs::{QpState, Qpn, Result, WcStatus, WorkCompletion};

use super::cq::{Cqe, Slots};
use super::dma::Local;
use super::{Qp, post_each};
use crate::check::RequestNotes;
use crate::host::Caller;
use crate::world::{Core, World};

/// A request's scatter/gather list.
#[derive(Debug, Default)]
pub(crate) struct SgeList {
    pub entries: SmallVec<[Sge; 2]>,
    pub len: u64,
}

impl SgeList {
    #[inline(always)]
    pub fn new(sges: &[Sge]) -> Self {
        match sges {
            [only] => {
                let entries = SmallVec::from_buf_and_len([*only, Sge::default()], 1);
                Self { entries, len: only.len.into() }
            }
            _ => Self::of_many(sges),
        }
    }

    #[inline(never)]
    fn of_many(sges: &[Sge]) -> Self {
        let len = sges.iter().map(|sge| u64::from(sge.len)).sum();
        Self { entries: SmallVec::from_slice(sges), len }
    }
}

pub(crate) struct RecvWqe {
    wr_id: u64,
    pub sges: SgeList,
    pub notes: RequestNotes,
}

pub(crate) struct RecvQueue {
    pub waiting: VecDeque<RecvWqe>,
    /// Receives whose completion has not been polled.
    pub used: u32,
    pub max_wr: u32,
    pub max_sge: u32,
}

impl RecvQueue {
    pub fn new(max_wr: u32, max_sge: u32) -> Self {
        Self { waiting: VecDeque::new(), used: 0, max_wr, max_sge }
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
    pub fn push(&mut self, wr: &RecvWr<'_>, notes: RequestNotes) {
        self.used += 1;
        self.waiting.push_back(RecvWqe { wr_id: wr.wr_id, sges: SgeList::new(wr.sges), notes });
    }
}

/// Names the call in a refusal, at no cost to a post that succeeds.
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
        post_each(wrs, |wr| {
            let qp = self.qps.check(caller, qp, "post_recv")?;
            let qpn = qp.qpn;
            ensure!(
                qp.srq.is_none(),
                EINVAL,
                "post_recv on QP {qpn}: it takes its receives from an SRQ"
            );
            if qp.state == QpState::Reset {
                self.core.note_early_post(qp, "ibv_post_recv");
                return Err(crate::seldom(move || {
                    error!(EINVAL, "post_recv on QP {qpn}: it is still in RESET")
                }));
            }
            qp.receives.admit(wr, PostRecvOn(qpn))?;
            self.core.note_receive_needed(qp);
            self.core.count_receives(qp);
            qp.receives.push(wr, self.core.note_receive(caller, "ibv_post_recv", wr.sges));
            if qp.state == QpState::Error {
                qp.flush_receives(&mut self.core);
            }
            Ok(())
        })
    }
}

impl Qp {
    /// The receive that the next message would fill, if there is one.
    #[inline]
    pub fn next_receive<'a>(&'a self, core: &'a Core) -> Option<&'a RecvWqe> {
        let queue = self.srq.map_or(&self.receives, |srq| &core.srqs[srq].queue);
        self.claimed.as_ref().or(queue.waiting.front())
    }

    /// Takes a receive for the message that is arriving, unless it holds one already.
    #[inline(always)]
    pub(super) fn claim_receive(&mut self, core: &mut Core) -> bool {
        if self.claimed.is_none() {
            self.claimed = match self.srq {
                Some(srq) => core.take_shared_receive(srq),
                None => self.receives.waiting.pop_front(),
            };
        }
        self.claimed.is_some()
    }

    /// Stores bytes in the claimed receive.
    #[inline(always)]
    pub(super) fn fill_receive(
        &self,
        core: &mut Core,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), WcStatus> {
        let wqe = self.claimed.as_ref().filter(|wqe| offset + bytes.len() as u64 <= wqe.sges.len);
        let sges = &wqe.ok_or(WcStatus::LocalLengthError)?.sges.entries;
        let pd = self.srq.map_or(self.pd, |srq| core.srqs[srq].pd);
        core.scatter(self.owner, Local { pd, sges, offset }, bytes)
            .ok_or(WcStatus::LocalProtectionError)
    }

    /// Completes the claimed receive.
    #[inline(always)]
    pub(super) fn complete_receive(
        &mut self,
        core: &mut Core,
        wc: WorkCompletion,
        solicited: bool,
    ) {
        let Some(RecvWqe { wr_id, .. }) = self.claimed.take() else { return };
        let wc = WorkCompletion { wr_id, qpn: self.qpn, ..wc };
        let frees = self.srq.map_or(Slots::Receive, Slots::Shared);
        core.complete(self.owner, self.recv_cq, Cqe { wc, qp: self.handle, frees }, solicited);
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, core: &mut Core, status: WcStatus) {
        if let Some(wqe) = &self.claimed {
            core.note_failed_receive(self, wqe, status);
        }
        self.complete_receive(core, WorkCompletion { status, ..Default::default() }, false);
    }

    /// Unclaimed receives of a shared queue stay where they are.
    #[cold]
    pub(super) fn flush_receives(&mut self, core: &mut Core) {
        self.fail_receive(core, WcStatus::Flushed);
        while self.srq.is_none() && self.claim_receive(core) {
            self.fail_receive(core, WcStatus::Flushed);
        }
    }
}
