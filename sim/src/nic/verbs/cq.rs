//! The verbs of completion queues and their channels.

use std::num::NonZeroU64;

use verbsim_verbs::raw::{ChannelHandle, CqHandle};
use verbsim_verbs::{Element, Notify, Result, WorkCompletion};

use super::Verbs;
use crate::decision::Draw;
use crate::nic::cq::{Channel, Cq, Cqe, Cqs, Slots};
use crate::nic::device::{Resource, check_limit};
use crate::nic::watch::{Watch, Watched};
use crate::nic::{Nic, Tables};
use crate::outbox::{Audience, Event};
use crate::profile::Feature;

impl Verbs<'_> {
    pub fn create_channel(&mut self) -> Result<ChannelHandle> {
        self.check_present("create_comp_channel")?;
        Ok(self.nic.tables.cqs.channels.insert(self.caller, self.env.site, Channel::default()))
    }

    pub fn destroy_channel(&mut self, channel: ChannelHandle) -> Result<()> {
        let channels = &mut self.nic.tables.cqs.channels;
        let users = channels.check(self.caller, channel, "destroy_comp_channel")?.users;
        ensure!(users == 0, EBUSY, "destroy_comp_channel: {users} CQ(s) still use it");
        self.env.destroy(channels, channel, None);
        Ok(())
    }

    /// What a queue will hold.
    fn check_cq_size(&self, entries: u32, call: &str) -> Result<u32> {
        ensure!(entries > 0, EINVAL, "{call}: a CQ needs at least one entry");
        check_limit(call, "cqe", entries, self.limits().max_cqe)?;
        Ok((self.model().size_queue)(entries))
    }

    pub fn create_cq(
        &mut self,
        capacity: u32,
        channel: Option<ChannelHandle>,
    ) -> Result<(CqHandle, u32)> {
        let capacity = self.check_cq_size(capacity, "create_cq")?;
        if let Some(channel) = channel {
            self.nic.tables.cqs.channels.check(self.caller, channel, "create_cq")?;
            if self.nic.channels().owner(channel) != self.caller {
                return Err(verbsim_verbs::Error::foreign_object("create_cq", "channel"));
            }
        }
        self.claim(Resource::Cq, None, "create_cq")?;
        let Cqs { queues, channels } = &mut self.nic.tables.cqs;
        channel.into_iter().for_each(|channel| channels[channel].users += 1);
        let cq = Cq { capacity, channel, ..Cq::default() };
        Ok((queues.insert(self.caller, self.env.site, cq), capacity))
    }

    pub fn create_timestamped_cq(
        &mut self,
        capacity: u32,
        channel: Option<ChannelHandle>,
    ) -> Result<(CqHandle, u32)> {
        self.model().require(Feature::Timestamps, "create_cq_ex")?;
        let (cq, capacity) = self.create_cq(capacity, channel)?;
        // Adapters' clocks do not agree, so a program that compares two fails here too.
        let start = Draw::new(self.env.seed(), "clock").and(self.caller.device.0.into());
        self.nic.tables.cqs.queues[cq].clock_start = NonZeroU64::new(1 + start.up_to(1 << 46));
        Ok((cq, capacity))
    }

    pub fn resize_cq(&mut self, handle: CqHandle, capacity: u32) -> Result<u32> {
        self.check_present("resize_cq")?;
        let capacity = self.check_cq_size(capacity, "resize_cq")?;
        let cq = self.nic.tables.cqs.queues.check(self.caller, handle, "resize_cq")?;
        let held = cq.len() as u32;
        ensure!(held <= capacity, EINVAL, "resize_cq to {capacity}: it holds {held} entries");
        cq.capacity = capacity;
        self.env.emit(Event::CqResized(handle));
        Ok(capacity)
    }

    pub fn destroy_cq(&mut self, handle: CqHandle) -> Result<()> {
        let users = self.nic.tables.cqs.queues.check(self.caller, handle, "destroy_cq")?.users;
        ensure!(users == 0, EBUSY, "destroy_cq: {users} work queue(s) still complete on it");
        if let Some(channel) =
            self.env.destroy(&mut self.nic.tables.cqs.queues, handle, None).channel
        {
            let channel = &mut self.nic.tables.cqs.channels[channel];
            channel.users -= 1;
            channel.events.withdraw(handle.0, |_| true);
        }
        self.nic.tables.events.forget(self.caller, Element::Cq(handle));
        self.release(Resource::Cq, None);
        Ok(())
    }

    /// Moves entries to the start of `into`, and frees the slots of their requests.
    #[inline(always)]
    pub fn poll_cq(&mut self, handle: CqHandle, into: &mut [WorkCompletion]) -> Result<usize> {
        let Nic { qps, tables: Tables { cqs, srqs, changes, .. }, .. } = self.nic;
        let (process, cq) =
            (self.caller.process, cqs.queues.check(self.caller, handle, "poll_cq")?);
        let (count, is_mirrored) = (cq.len().min(into.len()), cq.watch != Watch::Off);
        if count > 0 && cq.channel.is_some() {
            self.env.emit(Event::CqPolled(handle));
        }
        if cq.has_orphans {
            cq.has_orphans = false;
            self.env.emit(Event::PolledAfterOrphans { cq: handle, is_empty: cq.len() == 0 });
        }
        let (mut room, ring) = (&mut into[..count], cq.entries.without_gaps());
        while let run @ [_, ..] = ring.pop_run(room.len()) {
            let filled;
            (filled, room) = room.split_at_mut(run.len());
            filled.iter_mut().zip(run).for_each(|(wc, cqe)| *wc = cqe.wc);
            for alike in run.chunk_by(|one, next| (one.qp, one.frees) == (next.qp, next.frees)) {
                let (&Cqe { qp, frees, .. }, entries) = (&alike[0], alike.len() as u32);
                let (watch, object) = if let Slots::Shared(handle) = frees {
                    srqs[handle].queue.free_slots(entries);
                    (&mut srqs[handle].watch, Watched::Srq(handle))
                } else {
                    let own = &mut qps[qp];
                    match frees {
                        Slots::Send(slots) => own.requester.free_slots(slots * entries),
                        _ => own.responder.receives.free_slots(entries),
                    }
                    (&mut own.context.watch, Watched::Qp(qp))
                };
                if is_mirrored {
                    changes.note(watch, process, object);
                }
            }
        }
        Ok(count)
    }

    /// Arms a queue. Says whether it holds entries that an event could be raised for.
    pub fn req_notify_cq(&mut self, handle: CqHandle, notify: Notify) -> Result<bool> {
        let cq = self.nic.tables.cqs.queues.check(self.caller, handle, "req_notify_cq")?;
        cq.armed = cq.armed.max(Some(notify));
        self.env.emit(Event::CqArmed(handle));
        Ok(cq.channel.is_some() && notify == Notify::Any && cq.len() > 0)
    }

    /// Raises a queue's event for the entries that it held when it was armed, as an adapter may
    /// that knows how far the program has polled.
    pub fn raise_cq_event(&mut self, handle: CqHandle) {
        let Cqs { queues, channels } = &mut self.nic.tables.cqs;
        queues[handle].armed = None;
        queues[handle].channel.into_iter().for_each(|it| channels[it].events.push_back(handle));
        self.env.wake(self.caller.process, Audience::All);
    }

    pub fn get_cq_event(&mut self, channel: ChannelHandle) -> Result<Option<CqHandle>> {
        let Cqs { queues, channels } = &mut self.nic.tables.cqs;
        let event = channels.check(self.caller, channel, "get_cq_event")?.events.pop_front();
        Ok(event.inspect(|cq| queues[*cq].unacked_events += 1))
    }

    pub fn ack_cq_events(&mut self, cq: CqHandle, count: u32) -> Result<()> {
        let unacked = self.nic.cqs().find(self.caller, cq, "ack_cq_events")?.unacked_events;
        let is_due = i64::from(count) <= unacked;
        ensure!(is_due, EINVAL, "ack_cq_events of {count}: only {unacked} were fetched");
        self.count_cq_acks(cq, count)
    }

    /// libibverbs only counts, so a C program's acknowledgements may be early, or too many.
    pub fn count_cq_acks(&mut self, cq: CqHandle, count: u32) -> Result<()> {
        let cq = self.nic.tables.cqs.queues.check(self.caller, cq, "ack_cq_events")?;
        // Its counter has 32 bits.
        cq.unacked_events = (cq.unacked_events as i32).wrapping_sub_unsigned(count).into();
        self.env.wake(self.caller.process, Audience::Waiters);
        Ok(())
    }
}
