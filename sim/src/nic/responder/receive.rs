//! Receive queues, and a queue pair's use of the receive that it has claimed.

use std::fmt::Display;

use verbsim_verbs::raw::{PdHandle, RecvWr, Sge, SrqHandle};
use verbsim_verbs::{AsyncEventKind, Element, Psn, Result, WcOpcode, WcStatus, WorkCompletion};

use super::Refusal;
use crate::arena::Arena;
use crate::id::Site;
use crate::nic::cq::{Cqe, Late, Slots};
use crate::nic::dma::{Local, SgeList};
use crate::nic::paging::{Need, Paging};
use crate::nic::qp::QpContext;
use crate::nic::ring::Ring;
use crate::nic::{Io, Room, Srq, Watched};
use crate::outbox::{Event, Request, Trespass, WorkQueue};

#[derive(Default)]
pub(crate) struct RecvWqe {
    wr_id: u64,
    pub sges: SgeList,
    serial: u64,
    pub site: Site,
}

impl RecvWqe {
    fn request(&self, qp: &QpContext) -> Box<Request> {
        let (&Self { serial, site, .. }, sges) = (self, self.sges.entries().into());
        Box::new(Request { qp: qp.handle, op: None, sges, len: self.sges.len, serial, site })
    }

    #[cold]
    fn fill_guarded(
        &self,
        qp: &QpContext,
        io: &mut Io<'_>,
        (pd, offset): (PdHandle, u64),
        bytes: &[u8],
    ) -> Result<(), WcStatus> {
        let into = Local { pd, sges: &self.sges, offset };
        let found = io.tables.keys.before_filling((self.serial, io.env.now()), into, bytes);
        io.tables.keys.scatter(qp.addressee, into, bytes).ok_or(WcStatus::LocalProtectionError)?;
        io.note_trespass(found, || self.request(qp));
        Ok(())
    }

    #[cold]
    fn end_guard(&self, qp: &QpContext, io: &mut Io<'_>) {
        let found = io.tables.keys.after_filling((self.serial, io.env.now()), self.sges.entries());
        io.note_trespass(found, || self.request(qp));
    }
}

#[derive(Default)]
pub(crate) struct RecvQueue {
    waiting: Ring<RecvWqe>,
    /// Receives whose completion has not been polled.
    used: u32,
    pub max_wr: u32,
    pub max_sge: u32,
}

impl RecvQueue {
    pub fn new(max_wr: u32, max_sge: u32) -> Self {
        Self { max_wr, max_sge, ..Self::default() }
    }

    pub fn used(&self) -> u32 {
        self.used
    }

    pub fn room(&self, open: bool) -> Room {
        Room { open, slots: self.max_wr, used: self.used }
    }

    pub fn oldest_serial(&self) -> Option<u64> {
        self.waiting.front().map(|wqe| wqe.serial)
    }

    /// Completions have been polled, or purged.
    #[inline(always)]
    pub fn free_slots(&mut self, count: u32) {
        self.used -= count;
    }

    /// Takes a request that has this serial number. `call` names it in a refusal.
    #[inline(always)]
    pub fn post(
        &mut self,
        wr: &RecvWr<'_>,
        serial: u64,
        site: Site,
        call: impl Display,
    ) -> Result<()> {
        let (sges, max_wr, max_sge) = (wr.sges.len(), self.max_wr, self.max_sge);
        let has_room = self.used < max_wr;
        ensure!(
            has_room,
            ENOMEM,
            "{call}: all {max_wr} slots are in use until completions are polled"
        );
        let fits = sges <= max_sge as usize;
        ensure!(fits, EINVAL, "{call}: it has more scatter entries than the queue's {max_sge}");
        self.used += 1;
        let wqe = self.waiting.push();
        (wqe.wr_id, wqe.serial, wqe.site) = (wr.wr_id, serial, site);
        wqe.sges.set(wr.sges);
        Ok(())
    }

    /// The receive that the next message would fill, if there is one.
    #[inline]
    pub fn next<'a>(
        &'a self,
        qp: &QpContext,
        srqs: &'a Arena<SrqHandle, Srq>,
    ) -> Option<&'a RecvWqe> {
        self.waiting.front().or_else(|| srqs[qp.srq?].queue.waiting.front())
    }

    /// Says whether there is a receive for the message that is arriving. That is the first of this
    /// queue, to which it moves one of a shared queue's.
    #[inline(always)]
    pub(super) fn claim(&mut self, qp: &QpContext, io: &mut Io<'_>) -> bool {
        !self.waiting.is_empty() || qp.srq.is_some_and(|srq| self.claim_shared(srq, io))
    }

    fn claim_shared(&mut self, handle: SrqHandle, io: &mut Io<'_>) -> bool {
        let (owner, srq) = (io.tables.srqs.owner(handle), &mut io.tables.srqs[handle]);
        let Some(wqe) = srq.queue.waiting.pop() else { return false };
        srq.claimed.push(wqe.serial);
        std::mem::swap(wqe, self.waiting.push());
        if srq.queue.waiting.len() < srq.limit as usize {
            srq.limit = 0;
            let (kind, element) = (AsyncEventKind::SrqLimitReached, Element::Srq(handle));
            io.tables.events.raise(io.env, owner, kind, element);
        }
        true
    }

    /// The queue pair is being reset, so a shared queue gets back the slot of what it has claimed.
    pub(in crate::nic) fn drop_claim(&self, qp: &QpContext, io: &mut Io<'_>) {
        let Some(handle) = qp.srq else { return };
        let srq = &mut io.tables.srqs[handle];
        if let Some(serial) = self.oldest_serial() {
            srq.queue.free_slots(1);
            srq.claimed.retain(|claimed| *claimed != serial);
        }
        io.tables.changes.note(&mut srq.watch, qp.addressee.process, Watched::Srq(handle));
    }

    /// Faults in a part of the claimed receive.
    #[cold]
    pub(super) fn page_in(
        &self,
        qp: &QpContext,
        io: &Io<'_>,
        offset: u64,
        len: usize,
    ) -> Result<(), Refusal> {
        let pd = qp.srq.map_or(qp.pd, |srq| io.tables.srqs[srq].pd);
        let need = Need { len: len as u64, writes: true, now: io.env.now() };
        match io.tables.keys.page_in_local(Local { pd, sges: &self.waiting[0].sges, offset }, need)
        {
            Paging::Present => Ok(()),
            Paging::Until(_) => Err(Refusal::PageFault),
            Paging::Unmapped => Err(Refusal::Receive(WcStatus::LocalProtectionError)),
        }
    }

    /// Stores bytes in the claimed receive.
    #[inline(always)]
    pub(super) fn fill(
        &self,
        qp: &QpContext,
        io: &mut Io<'_>,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), WcStatus> {
        let wqe @ RecvWqe { sges, .. } = &self.waiting[0];
        if offset + bytes.len() as u64 > sges.len {
            return Err(WcStatus::LocalLengthError);
        }
        let into = Local { pd: qp.srq.map_or(qp.pd, |srq| io.tables.srqs[srq].pd), sges, offset };
        if io.tables.keys.guards.are_active() {
            return wqe.fill_guarded(qp, io, (into.pd, offset), bytes);
        }
        io.tables.keys.scatter(qp.addressee, into, bytes).ok_or(WcStatus::LocalProtectionError)
    }

    /// Whether the claimed receive has so many bytes, all in one entry.
    pub(super) fn has_room(&self, len: u64) -> bool {
        self.waiting.get(0).is_some_and(|it| it.sges.entries().len() == 1 && len <= it.sges.len)
    }

    /// Completes the claimed receive.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        mut wc: WorkCompletion,
        solicited: bool,
    ) {
        let Some(wqe) = self.waiting.pop() else { return };
        if io.tables.keys.guards.are_active() {
            wqe.end_guard(qp, io);
        }
        (wc.wr_id, wc.qpn) = (wqe.wr_id, qp.qpn);
        let mut frees = Slots::Receive;
        if let Some(srq) = qp.srq {
            io.tables.srqs[srq].claimed.retain(|claimed| *claimed != wqe.serial);
            frees = Slots::Shared(srq);
        }
        let cqe = Cqe { wc, qp: qp.handle, frees };
        match qp.completion_due(io.env, false, wc.status != WcStatus::Success) {
            None => io.complete(qp.addressee, qp.recv_cq, cqe, solicited),
            Some(due) => io.keep_back(qp.recv_cq, Late { due, cqe, solicited, source: None }),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, qp: &mut QpContext, io: &mut Io<'_>, status: WcStatus) {
        let Some(wqe) = self.waiting.front() else { return };
        io.env.emit(if status == WcStatus::Flushed {
            Event::Flushed(qp.handle)
        } else {
            Event::RequestFailed(wqe.request(qp), status, Psn::default())
        });
        self.complete(qp, io, WorkCompletion::new(status, WcOpcode::default(), 0), false);
    }

    /// Unclaimed receives of a shared queue stay where they are.
    #[cold]
    pub(in crate::nic) fn flush(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        while !self.waiting.is_empty() {
            self.fail(qp, io, WcStatus::Flushed);
        }
    }
}

impl Io<'_> {
    /// Tells the checker of memory that a request will fill. Only the longest entry counts, since
    /// many programs send every GRH or header to one place.
    #[inline]
    pub(in crate::nic) fn will_fill(&mut self, queue: WorkQueue, sges: &[Sge], serial: u64) {
        if let Some(&buffer) = sges.iter().max_by_key(|sge| sge.len).filter(|sge| sge.len > 0) {
            self.env.emit(Event::WillFill { queue, buffer, serial });
        }
    }

    pub(in crate::nic) fn note_trespass(
        &mut self,
        found: Option<(Sge, Trespass)>,
        request: impl FnOnce() -> Box<Request>,
    ) {
        if let Some((buffer, trespass)) = found {
            let mut request = request();
            request.sges = [buffer][..].into();
            self.env.emit(Event::Trespassed(request, trespass));
        }
    }
}
