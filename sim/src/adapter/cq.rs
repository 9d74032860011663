//! Completion queues.

use std::collections::VecDeque;

use verbsim_verbs::raw::{ChannelHandle, CqHandle, QpHandle, SrqHandle};
use verbsim_verbs::{
    AsyncEventKind, Element, Instant, Notify, QpState, Result, WcStatus, WorkCompletion,
};

use super::device::{Resource, check_limit};
use super::garbage::scramble;
use super::watch::{Watch, Watched};
use crate::check::CqNotes;
use crate::clock::Timer;
use crate::host::{Caller, Stir};
use crate::world::{Core, World};
use crate::{Adapter, Call, Event, Quirk};

pub(crate) struct Cq {
    pub entries: VecDeque<Cqe>,
    /// Entries that a timing fault keeps back, by when they are due, and whether each is solicited.
    late: VecDeque<(Instant, Cqe, bool)>,
    pub capacity: u32,
    pub channel: Option<ChannelHandle>,
    pub armed: Option<Notify>,
    pub overrun: bool,
    /// Work queues that complete here.
    pub users: u32,
    pub(super) unacked_events: u32,
    pub(super) unacked_async_events: u32,
    pub notes: CqNotes,
    pub(super) watch: Watch,
    /// Entries have left it unpolled, and its copy has yet to hear of that.
    pub(super) was_purged: bool,
}

impl Cq {
    pub fn unacknowledged(&self) -> u32 {
        self.unacked_events + self.unacked_async_events
    }
}

pub(crate) struct Cqe {
    pub(super) wc: WorkCompletion,
    pub(super) qp: QpHandle,
    pub(super) frees: Slots,
}

/// The queue slots that come back when an entry is polled.
#[derive(Debug, Clone, Copy)]
pub(super) enum Slots {
    /// The request's own, and those of the unsignaled requests before it.
    Send(u32),
    Receive,
    Shared(SrqHandle),
}

impl Core {
    fn check_cq_size(&self, caller: Caller, entries: u32, call: &str) -> Result<()> {
        ensure!(entries > 0, EINVAL, "{call}: a CQ needs at least one entry");
        check_limit(call, "cqe", entries, self.limits(caller).max_cqe)
    }

    /// The queue holds exactly what was asked for, which is all that a program may count on.
    pub fn create_cq(
        &mut self,
        caller: Caller,
        capacity: u32,
        channel: Option<ChannelHandle>,
    ) -> Result<(CqHandle, u32)> {
        self.check_cq_size(caller, capacity, "create_cq")?;
        if let Some(channel) = channel {
            self.channels.check(caller, channel, "create_cq")?;
            let own = self.channels.owner(channel) == caller;
            ensure!(own, EINVAL, "create_cq: the channel belongs to another context");
        }
        self.claim(caller, Resource::Cq, None, "create_cq")?;
        if let Some(channel) = channel {
            self.channels[channel].users += 1;
        }
        let cq = Cq {
            entries: VecDeque::new(),
            late: VecDeque::new(),
            capacity,
            channel,
            armed: None,
            overrun: false,
            users: 0,
            unacked_events: 0,
            unacked_async_events: 0,
            notes: CqNotes::default(),
            watch: Watch::Off,
            was_purged: false,
        };
        let handle = self.cqs.insert(caller, cq);
        Ok((self.cqs.note_birth(handle, &self.checker), capacity))
    }

    pub fn resize_cq(&mut self, caller: Caller, handle: CqHandle, capacity: u32) -> Result<u32> {
        self.check_present(caller.device, "resize_cq")?;
        self.check_cq_size(caller, capacity, "resize_cq")?;
        let cq = self.cqs.check(caller, handle, "resize_cq")?;
        let held = cq.entries.len();
        ensure!(
            held <= capacity as usize,
            EINVAL,
            "resize_cq to {capacity}: it holds {held} entries"
        );
        cq.capacity = capacity;
        self.check_cq_demand(handle);
        Ok(capacity)
    }

    pub fn destroy_cq(&mut self, caller: Caller, handle: CqHandle) -> Result<()> {
        let users = self.cqs.check(caller, handle, "destroy_cq")?.users;
        ensure!(users == 0, EBUSY, "destroy_cq: {users} work queue(s) still complete on it");
        if let Some(channel) = self.cqs.remove(handle).channel {
            let channel = &mut self.channels[channel];
            channel.users -= 1;
            channel.events.retain(|cq| *cq != handle);
        }
        self.forget_events(caller, Element::Cq(handle));
        self.release(caller, Resource::Cq, None);
        Ok(())
    }

    /// Reports a request's end, at once unless a timing fault makes that late. Then it says when.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        owner: Caller,
        handle: CqHandle,
        cqe: Cqe,
        solicited: bool,
    ) -> Option<Instant> {
        let (is_send, failed) =
            (matches!(cqe.frees, Slots::Send(_)), cqe.wc.status != WcStatus::Success);
        if self.faults.has_timing
            && let Some(due) = self.completion_due(owner, cqe.qp, is_send, failed)
        {
            self.keep_back(handle, due, cqe, solicited);
            return Some(due);
        }
        self.add_entry(owner, handle, cqe, solicited);
        None
    }

    #[cold]
    fn keep_back(&mut self, handle: CqHandle, due: Instant, cqe: Cqe, solicited: bool) {
        let late = &mut self.cqs[handle].late;
        late.insert(late.partition_point(|(other, ..)| *other <= due), (due, cqe, solicited));
        self.clock.schedule(due, Timer::LateCompletion(handle));
    }

    pub fn surface_completions(&mut self, handle: CqHandle) {
        let now = self.clock.now();
        self.check_late_sources();
        while let Some(cq) = self.cqs.get_mut(handle)
            && cq.late.front().is_some_and(|(due, ..)| *due <= now)
            && let Some((_, cqe, solicited)) = cq.late.pop_front()
        {
            self.add_entry(self.cqs.owner(handle), handle, cqe, solicited);
        }
    }

    /// There is no back-pressure: one entry too many is lost, and fails the queue.
    #[inline(always)]
    fn add_entry(&mut self, owner: Caller, handle: CqHandle, mut cqe: Cqe, solicited: bool) {
        let (now, cq) = (self.clock.now(), &mut self.cqs[handle]);
        if cq.overrun || cq.entries.len() >= cq.capacity as usize {
            return self.overrun(owner, handle, cqe.wc.status);
        }
        let wc = &mut cqe.wc;
        let outcome = wc.status.to_raw() << 24 | wc.opcode.to_raw() << 16 | owner.device.0 & 0xFFFF;
        let (qpn, len) = (u64::from(wc.qpn.get()), u64::from(wc.byte_len));
        self.trace
            .record(now, [u64::from(outcome) << 32 | qpn, len << 32 | u64::from(wc.imm_or_rkey)]);
        scramble(wc, || self.garbage.and(self.trace.hash()));
        if !self.trace.observers.is_empty() {
            // A copy, so that the entry itself can stay in registers.
            let (id, wc) = (self.processes[owner.process].host, &{ *wc });
            let (host, adapter) =
                (&self.hosts[id].name, Adapter::of(&self.hosts, id, owner.device));
            self.trace.emit(now, || Event::Completed { host, adapter, wc });
        }

        let needed = if solicited || wc.status != WcStatus::Success {
            Notify::Solicited
        } else {
            Notify::Any
        };
        cq.entries.push_back(cqe);
        self.changes.note(&mut cq.watch, owner.process, Watched::Cq(handle));
        let fires = cq.armed.take_if(|armed| *armed >= needed).is_some();
        let Some(channel) = cq.channel else { return self.stir(owner.process, Stir::Quiet) };
        if fires {
            self.channels[channel].events.push_back(handle);
        }
        self.note_entry(channel, handle);
        self.stir(owner.process, if fires { Stir::Event } else { Stir::Quiet });
    }

    #[cold]
    fn overrun(&mut self, owner: Caller, handle: CqHandle, status: WcStatus) {
        if !std::mem::replace(&mut self.cqs[handle].overrun, true) {
            self.note_overrun(handle, status);
            self.raise(owner, AsyncEventKind::CqError, Element::Cq(handle));
        }
        self.clock.schedule(self.clock.now(), Timer::Overrun(handle));
    }

    /// Removes a queue pair's unpolled entries, as mlx5 does when it is reset or destroyed.
    pub(super) fn purge(&mut self, cq: CqHandle, qp: QpHandle) {
        let mut keep = |cqe: &Cqe| {
            if let (true, Slots::Shared(srq)) = (cqe.qp == qp, cqe.frees) {
                self.srqs[srq].queue.used -= 1;
            }
            cqe.qp != qp
        };
        let Cq { entries, late, was_purged, .. } = &mut self.cqs[cq];
        let before = entries.len();
        entries.retain(&mut keep);
        late.retain(|(_, cqe, _)| keep(cqe));
        if entries.len() < before {
            *was_purged = true;
            self.note_cq_change(cq);
        }
    }
}

impl World {
    #[inline(always)]
    pub fn poll_cq(
        &mut self,
        caller: Caller,
        cq: CqHandle,
        into: &mut [WorkCompletion],
    ) -> Result<usize> {
        let mut count = self.core.cqs.check(caller, cq, "poll_cq")?.entries.len().min(into.len());
        if count > 1
            && let Some(short) = self.core.call_quirk(caller, Call::PollCq, Quirk::ShortPoll)
        {
            count = 1 + short.draw.and(1).up_to(count as u64 - 2) as usize;
        }
        if count == 0 {
            return Ok(0);
        }
        self.core.note_polled(caller, cq);
        if self.core.cqs[cq].watch != Watch::Off {
            self.note_slots_freed(cq, count);
        }
        let entries = &mut self.core.cqs[cq].entries;
        for wc in &mut into[..count] {
            let Some(cqe) = entries.pop_front() else { break };
            *wc = cqe.wc;
            match cqe.frees {
                Slots::Send(slots) => self.qps[cqe.qp].requester.slots_used -= slots,
                Slots::Receive => self.qps[cqe.qp].receives.used -= 1,
                Slots::Shared(srq) => self.core.srqs[srq].queue.used -= 1,
            }
        }
        Ok(count)
    }

    pub fn on_overrun(&mut self, cq: CqHandle) {
        let working = |state| !matches!(state, QpState::Reset | QpState::Error);
        for handle in
            self.qps.select(|_, qp| (qp.send_cq == cq || qp.recv_cq == cq) && working(qp.state))
        {
            self.core.note_qp_failure(handle, "its CQ overran");
            self.qps[handle].fail_fatally(&mut self.core);
        }
    }
}
