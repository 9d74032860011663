//! Completion queues, and the events that armed ones raise on their channels.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use verbsim_verbs::raw::{ChannelHandle, CqHandle, PdHandle, QpHandle, SrqHandle};
use verbsim_verbs::{AsyncEventKind, Element, Instant, Notify, Qpn, WcStatus, WorkCompletion};

use super::Io;
use super::entries::Entries;
use super::garbage::scramble;
use super::watch::{Watch, Watched};
use crate::arena::Arena;
use crate::clock::Timer;
use crate::id::Caller;
use crate::inbox::{Concerning, Inbox};
use crate::outbox::{Audience, Event, Request};
use crate::{Adapter, observe};

#[derive(Default)]
pub(super) struct Cqs {
    pub queues: Arena<CqHandle, Cq>,
    pub channels: Arena<ChannelHandle, Channel>,
}

#[derive(Default)]
pub(crate) struct Cq {
    pub(super) entries: Entries,
    /// Entries that a timing fault keeps back, by when they are due.
    pub(super) late: VecDeque<Late>,
    pub capacity: u32,
    pub channel: Option<ChannelHandle>,
    pub armed: Option<Notify>,
    pub overrun: bool,
    /// If it has timestamps: what its adapter's clock read when the run started.
    pub(super) clock_start: Option<NonZeroU64>,
    /// Work queues that complete here.
    pub users: u32,
    /// Events that were fetched, less acknowledgements, of which there may be too many.
    pub(super) unacked_events: i64,
    pub(super) unacked_async_events: i64,
    pub(super) watch: Watch,
    /// Entries have left it unpolled, and its copy has yet to hear of that.
    pub(super) was_purged: bool,
    /// A queue pair has been destroyed with entries here since it was last polled.
    pub(super) has_orphans: bool,
}

#[derive(Default)]
pub(crate) struct Channel {
    pub events: Inbox<CqHandle>,
    pub(super) users: u32,
}

impl Concerning for CqHandle {
    fn subjects(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cqe {
    pub wc: WorkCompletion,
    pub qp: QpHandle,
    pub frees: Slots,
}

impl Default for Cqe {
    fn default() -> Self {
        Self { wc: WorkCompletion::default(), qp: QpHandle(0), frees: Slots::Receive }
    }
}

/// The queue slots that come back when an entry is polled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Slots {
    /// The request's own, and those of the unsignaled requests before it.
    Send(u32),
    Receive,
    Shared(SrqHandle),
}

pub(super) struct Late {
    pub due: Instant,
    pub cqe: Cqe,
    pub solicited: bool,
    /// Its request, whose memory is not yet the program's again, with that's PD and checksum.
    pub source: Option<(Box<Request>, PdHandle, u64)>,
}

impl Cq {
    /// How many entries a poll would find.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Each of its two counts must come out even.
    pub fn unacknowledged(&self) -> i64 {
        match (self.unacked_events, self.unacked_async_events) {
            (surplus @ ..0, _) | (_, surplus @ ..0) => surplus,
            (events, async_events) => events + async_events,
        }
    }
}

impl Io<'_> {
    /// There is no back-pressure: one entry too many is lost, and fails the queue.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        owner: Caller,
        handle: CqHandle,
        mut cqe: Cqe,
        solicited: bool,
    ) {
        let (env, tables) = (&mut *self.env, &mut *self.tables);
        let cq = &mut tables.cqs.queues[handle];
        if cq.overrun || cq.len() >= cq.capacity as usize {
            return self.overrun(owner, handle, cqe.wc.status);
        }
        let wc = &mut cqe.wc;
        let outcome = wc.status.to_raw() << 24 | wc.opcode.to_raw() << 16 | owner.device.0 & 0xFFFF;
        let (qpn, len) = (u64::from(wc.qpn.get()), u64::from(wc.byte_len));
        env.record([u64::from(outcome) << 32 | qpn, len << 32 | u64::from(wc.imm_or_rkey)]);
        scramble(wc, env);
        if let Some(start) = cq.clock_start.filter(|_| wc.status == WcStatus::Success) {
            wc.timestamp = start.checked_add(env.now().as_nanos());
        }
        let is_urgent = solicited || wc.status != WcStatus::Success;
        let entry = cq.entries.push();
        *entry = cqe;
        env.show(|topology| {
            let (host, adapter) =
                (topology.host_name(owner.device), Adapter::of(topology, owner.device));
            observe::Event::Completed { host, adapter, wc: &entry.wc }
        });
        tables.changes.note(&mut cq.watch, owner.process, Watched::Cq(handle));
        if cq.armed.is_some() || cq.channel.is_some() {
            return self.notify(owner, handle, is_urgent);
        }
        env.wake(owner.process, Audience::Pollers);
    }

    /// Raises the event for a new entry, if the queue is armed for it.
    #[inline(never)]
    fn notify(&mut self, owner: Caller, handle: CqHandle, is_urgent: bool) {
        let Cqs { queues, channels } = &mut self.tables.cqs;
        let (cq, needed) =
            (&mut queues[handle], if is_urgent { Notify::Solicited } else { Notify::Any });
        let (fires, mut audience) =
            (cq.armed.take_if(|it| *it >= needed).is_some(), Audience::Pollers);
        if let Some(channel) = cq.channel.map(|channel| &mut channels[channel]) {
            if fires {
                channel.events.push_back(handle);
                audience = Audience::All;
            }
            let has_event = !channel.events.is_empty();
            self.env.emit(Event::CqFilled { cq: handle, armed: cq.armed, has_event });
        }
        self.env.wake(owner.process, audience);
    }

    #[cold]
    fn overrun(&mut self, owner: Caller, handle: CqHandle, status: WcStatus) {
        if !std::mem::replace(&mut self.tables.cqs.queues[handle].overrun, true) {
            self.env.emit(Event::CqOverrun(handle, status));
            self.tables.events.raise(self.env, owner, AsyncEventKind::CqError, Element::Cq(handle));
        }
        self.env.clock.schedule(self.env.now(), Timer::Overrun(handle));
    }

    #[cold]
    pub(super) fn keep_back(&mut self, cq: CqHandle, entry: Late) {
        self.env.clock.schedule(entry.due, Timer::LateCompletion(cq));
        let late = &mut self.tables.cqs.queues[cq].late;
        late.insert(late.partition_point(|other| other.due <= entry.due), entry);
    }

    /// Adds the late entries that are due.
    pub(super) fn surface_completions(&mut self, handle: CqHandle) {
        while let Some(cq) = self.tables.cqs.queues.get_mut(handle)
            && cq.late.front().is_some_and(|next| next.due <= self.env.now())
            && let Some(Late { cqe, solicited, source, .. }) = cq.late.pop_front()
        {
            let owner = self.tables.cqs.queues.owner(handle);
            if let Some((request, pd, posted)) = source
                && self
                    .tables
                    .keys
                    .checksum(owner, pd, &request.sges)
                    .is_some_and(|it| it != posted)
            {
                self.env.emit(Event::SourceChanged { request, is_late: true });
            }
            self.complete(owner, handle, cqe, solicited);
        }
    }

    pub(super) fn note_orphans(&mut self, handle: CqHandle, qp: QpHandle, qpn: Qpn) {
        let cq = &mut self.tables.cqs.queues[handle];
        let late = cq.late.iter().filter(|late| late.cqe.qp == qp).count();
        if let count @ 1.. = cq.entries.count_of(qp) + late {
            cq.has_orphans = true;
            self.env.emit(Event::Orphaned(handle, qpn, count));
        }
    }

    /// Removes a queue pair's unpolled entries, as mlx5 does when it is reset or destroyed.
    pub(super) fn purge(&mut self, owner: Caller, handle: CqHandle, qp: QpHandle) {
        self.purge_where(owner, handle, Some(qp), |cqe| cqe.qp == qp);
    }

    /// The same for a shared queue of XRC.
    pub(super) fn purge_shared(&mut self, owner: Caller, handle: CqHandle, srq: SrqHandle) {
        self.purge_where(owner, handle, None, |cqe| cqe.frees == Slots::Shared(srq));
    }

    /// `qp` is given if it is all of that one's entries that go.
    fn purge_where(
        &mut self,
        owner: Caller,
        handle: CqHandle,
        qp: Option<QpHandle>,
        goes: impl Fn(&Cqe) -> bool,
    ) {
        let tables = &mut *self.tables;
        let mut keep = |cqe: &Cqe| {
            if let (true, Slots::Shared(srq)) = (goes(cqe), cqe.frees) {
                tables.srqs[srq].queue.free_slots(1);
            }
            !goes(cqe)
        };
        let cq = &mut tables.cqs.queues[handle];
        let before = cq.len();
        match qp {
            Some(qp) => cq.entries.remove(qp, |cqe| _ = keep(cqe)),
            None => cq.entries.without_gaps().retain(&mut keep),
        }
        cq.late.retain(|late| keep(&late.cqe));
        if cq.len() < before {
            cq.was_purged = true;
            tables.changes.note(&mut cq.watch, owner.process, Watched::Cq(handle));
        }
    }
}
