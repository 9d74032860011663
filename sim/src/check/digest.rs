//! What is noted when a request is posted, and whether its source has changed since.

use std::collections::VecDeque;

use smallvec::SmallVec;
use verbsim_abi::digest;
use verbsim_verbs::raw::{PdHandle, QpHandle, SendData, SendOp, SendWr, Sge, ThreadHandle};
use verbsim_verbs::{Access, Instant, Qpn, WcStatus};

use super::failure::operation_name;
use super::{Origin, POST_SEND, RequestNotes, Rule, Site};
use crate::adapter::{Qp, SendWqe};
use crate::host::{Caller, Span};
use crate::world::Core;

#[derive(Default)]
pub(super) struct Digests {
    /// For the next requests of one thread, taken by a library in another process.
    given: VecDeque<Option<u64>>,
    giver: Option<ThreadHandle>,
    scratch: Vec<u8>,
    /// Finished requests whose completions are late: when each is due, and its digest.
    late: VecDeque<(Instant, u64, Source)>,
}

/// The memory that a SEND or WRITE reads.
struct Source {
    owner: Caller,
    qp: QpHandle,
    qpn: Qpn,
    pd: PdHandle,
    site: Site,
    what: &'static str,
    sges: SmallVec<[Sge; 2]>,
}

impl Source {
    fn of(qp: &Qp, wqe: &SendWqe) -> Self {
        let (site, what, sges) =
            (wqe.notes.site, operation_name(&wqe.op), wqe.sges.entries().into());
        Self { owner: qp.owner, qp: qp.handle, qpn: qp.qpn, pd: qp.pd, site, what, sges }
    }
}

impl Core {
    /// Gives a digest for each request of the running thread's next `post_send`. Its program has run
    /// on since the post, so its memory is no guide.
    pub fn digests_at_post(&mut self, digests: impl IntoIterator<Item = Option<u64>>) {
        let state = &mut self.checker.digests;
        state.given.clear();
        state.given.extend(digests);
        state.giver = Some(self.threads.current);
    }

    /// A call has posted all that it will.
    #[inline]
    pub fn note_posted(&mut self) {
        self.checker.digests.giver = None;
    }

    #[inline(always)]
    pub fn note_send(&mut self, qp: &Qp, wr: &SendWr<'_>) -> RequestNotes {
        let (checker, mut notes) = (&mut self.checker, RequestNotes::default());
        (notes.site, notes.epoch) = (checker.site, checker.retired.epoch);
        let digests = &mut checker.digests;
        let given = (digests.giver == Some(self.threads.current))
            .then(|| digests.given.pop_front().flatten());
        let SendData::Sges(sges) = wr.data else { return notes };
        match wr.op {
            SendOp::Send { .. } | SendOp::SendWithInvalidate { .. } | SendOp::Write { .. }
                if checker.checks.wants(Rule::BufferChanged) =>
            {
                notes.digest = given.unwrap_or_else(|| self.digest(qp.owner, qp.pd, sges));
            }
            SendOp::Read { .. } => notes.claim = self.claim_destination(qp.owner, POST_SEND, sges),
            _ => {}
        }
        if qp.attr.max_rd_atomic == Some(0) {
            self.check_fetch_depth(qp, &wr.op);
        }
        notes
    }

    #[inline(always)]
    pub fn note_receive(
        &mut self,
        caller: Caller,
        call: &'static str,
        sges: &[Sge],
        notes: &mut RequestNotes,
    ) {
        (notes.site, notes.epoch) = (self.checker.site, self.checker.retired.epoch);
        notes.claim = self.claim_destination(caller, call, sges);
    }

    /// The oldest request of a send queue is about to complete with success.
    #[inline(always)]
    pub fn note_sent(&mut self, qp: &Qp, wqe: &SendWqe) {
        let Some(posted) = wqe.notes.digest else { return };
        if self.digest(qp.owner, qp.pd, wqe.sges.entries()).is_some_and(|now| now != posted) {
            crate::seldom(|| self.report_change(&Source::of(qp, wqe)));
        }
    }

    /// A timing fault keeps a request's completion back, and its source is not yet the program's.
    #[cold]
    pub fn note_late_completion(&mut self, qp: &Qp, wqe: &SendWqe, status: WcStatus, due: Instant) {
        if let (Some(posted), WcStatus::Success) = (wqe.notes.digest, status)
            && self.digest(qp.owner, qp.pd, wqe.sges.entries()) == Some(posted)
        {
            let late = &mut self.checker.digests.late;
            let place = late.partition_point(|(other, ..)| *other <= due);
            late.insert(place, (due, posted, Source::of(qp, wqe)));
        }
    }

    /// Late completions are about to surface.
    pub fn check_late_sources(&mut self) {
        let now = self.clock.now();
        while self.checker.digests.late.front().is_some_and(|(due, ..)| *due <= now)
            && let Some((_, posted, source)) = self.checker.digests.late.pop_front()
        {
            // Resetting or destroying the queue pair has given the buffer back.
            let end = self.checker.ends.get(source.qp);
            if end.is_some_and(|end| end.link.is_some() && end.failure.is_none())
                && self
                    .digest(source.owner, source.pd, &source.sges)
                    .is_some_and(|now| now != posted)
            {
                self.report_change(&source);
            }
        }
    }

    #[cold]
    fn report_change(&mut self, source: &Source) {
        let Source { owner, site, what, qpn, sges, .. } = source;
        let origin = Origin { process: owner.process, call: POST_SEND, site: *site };
        self.report(Rule::BufferChanged, origin, what, |_| {
            let len: u64 = sges.iter().map(|sge| u64::from(sge.len)).sum();
            let addr = sges.first().map_or(0, |sge| sge.addr);
            format!(
                "the {len} bytes at {addr:#x} changed before their {what} on QP {qpn} completed"
            )
        });
    }

    /// There is none if the memory cannot be read.
    #[inline(always)]
    fn digest(&mut self, owner: Caller, pd: PdHandle, sges: &[Sge]) -> Option<u64> {
        match sges {
            [only] if (1..=digest::MOST_SAMPLED).contains(&(only.len as usize)) => {
                let addr = self.keys.locate(pd, only, Access::empty())?;
                let (memory, whole) =
                    (&self.processes[owner.process].memory, Span { addr, len: only.len as usize });
                Some(digest::add(0, memory.peek(whole, &mut self.checker.digests.scratch)?))
            }
            _ => self.digest_samples(owner, pd, sges),
        }
    }

    #[inline(never)]
    fn digest_samples(&mut self, owner: Caller, pd: PdHandle, sges: &[Sge]) -> Option<u64> {
        let memory = &self.processes[owner.process].memory;
        let (scratch, mut sum) = (&mut self.checker.digests.scratch, 0);
        for sge in sges.iter().filter(|sge| sge.len > 0) {
            let start = self.keys.locate(pd, sge, Access::empty())?;
            for (offset, len) in digest::samples(sge.len as usize) {
                let sample = Span { addr: start + offset as u64, len };
                sum = digest::add(sum, memory.peek(sample, scratch)?);
            }
        }
        Some(sum)
    }
}
