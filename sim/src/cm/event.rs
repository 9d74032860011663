//! Raising, fetching and acknowledging events.

use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle};
use verbsim_verbs::{CmEvent, CmEventKind, Errno, Instant, Result};

use super::State;
use crate::Event;
use crate::arena::Handle;
use crate::clock::Timer;
use crate::decision::Subject;
use crate::host::{Caller, DeviceId, Stir};
use crate::world::World;

/// An event whose status is a negative errno.
pub(super) fn failure(id: CmIdHandle, kind: CmEventKind, errno: Errno) -> CmEvent {
    let mut event = CmEvent::new(id, kind);
    event.status = -errno.0;
    event
}

impl World {
    pub(super) fn raise_cm(&mut self, event: CmEvent) {
        if self.cm.ids[event.id].unaccepted && event.kind != CmEventKind::ConnectRequest {
            return;
        }
        if !self.core.faults.has_timing {
            return self.post_cm_event(event);
        }
        let is_earlier = |other: &CmEvent| other.id == event.id || other.listener == Some(event.id);
        // Leaving a group takes its events out of the channel, so they go there at once.
        if event.group.is_some() {
            self.surface_cm_events(|_, other| is_earlier(other));
            return self.post_cm_event(event);
        }
        let core = &mut self.core;
        let own = core.event_due(self.cm.ids.owner(event.id), Subject::CmEvent(event.kind));
        let earlier = core.late.cm_events.iter().filter(|(_, other)| is_earlier(other));
        let Some(due) = earlier.map(|(due, _)| *due).chain(own).max() else {
            return self.post_cm_event(event);
        };
        core.late.cm_events.push((due, event));
        core.clock.schedule(due, Timer::LateEvent);
    }

    /// Puts the late events that `picks` chooses into their channels.
    pub fn surface_cm_events(&mut self, picks: impl Fn(Instant, &CmEvent) -> bool) {
        let late = &mut self.core.late.cm_events;
        let picked: Vec<_> = late.extract_if(.., |(due, event)| picks(*due, event)).collect();
        for (_, event) in picked {
            if self.cm.ids.get(event.id).is_some() {
                self.post_cm_event(event);
            }
        }
    }

    fn post_cm_event(&mut self, event: CmEvent) {
        let (process, host) = (self.cm.ids.owner(event.id).process, self.host_of(event.id));
        let (now, core) = (self.core.clock.now(), &mut self.core);
        core.trace.record(now, [host.0.into(), event.kind.to_raw().into(), event.status as u64]);
        let (host, comm_id) = (&core.hosts[host].name, event.id.serial());
        core.trace.emit(now, || Event::Cm { host, event: &event, comm_id });
        core.stir(process, Stir::Event);
        self.cm.channels[self.cm.ids[event.id].channel].events.push_back(event);
    }

    /// Takes an id's unfetched events out of its channel, with the requests that came to it.
    pub(super) fn take_events(&mut self, id: CmIdHandle) -> Vec<CmEvent> {
        let concerns = |event: &CmEvent| event.id == id || event.listener == Some(id);
        self.surface_cm_events(|_, event| concerns(event));
        let events = &mut self.cm.channels[self.cm.ids[id].channel].events;
        let taken = events.iter().filter(|event| concerns(event)).cloned().collect();
        events.retain(|event| !concerns(event));
        taken
    }

    pub fn cm_write_event(&mut self, caller: Caller, event: CmEvent) -> Result<()> {
        let (call, kind) = ("rdma_write_cm_event", event.kind);
        self.cm.ids.check(caller, event.id, call)?;
        let is_own = matches!(kind, CmEventKind::User | CmEventKind::AddrinfoResolved);
        ensure!(is_own, EINVAL, "{call}: only the connection manager raises {kind}");
        self.surface_cm_events(|_, earlier| earlier.id == event.id);
        self.post_cm_event(event);
        Ok(())
    }

    pub fn cm_has_event(&self, channel: CmChannelHandle) -> bool {
        self.cm.channels.get(channel).is_some_and(|channel| !channel.events.is_empty())
    }

    /// Also does what librdmacm does on seeing the event.
    pub fn cm_get_event(
        &mut self,
        caller: Caller,
        channel: CmChannelHandle,
    ) -> Result<Option<CmEvent>> {
        let channel = self.cm.channels.check(caller, channel, "rdma_get_cm_event")?;
        let Some(mut event) = channel.events.pop_front() else { return Ok(None) };
        match event.kind {
            CmEventKind::ConnectResponse => self.complete_connection(&mut event),
            CmEventKind::Rejected => {
                if let Some(qp) = self.qp_of(event.id) {
                    let why =
                        "the connection was rejected, so rdma_get_cm_event moved the QP to ERR";
                    self.core.note_qp_failure(qp, why);
                }
                self.fail_qp(event.id);
            }
            CmEventKind::MulticastJoin => self.attach_on_join(&mut event),
            _ => {}
        }
        let id = &mut self.cm.ids[event.listener.unwrap_or(event.id)];
        id.backlog += u32::from(event.listener.is_some());
        id.unacked_events += 1;
        id.unacked_groups.extend(event.group);
        Ok(Some(event))
    }

    pub fn cm_ack_event(&mut self, caller: Caller, event: &CmEvent) -> Result<()> {
        let call = "rdma_ack_cm_event";
        let id = self.cm.ids.check(caller, event.listener.unwrap_or(event.id), call)?;
        ensure!(id.unacked_events > 0, EINVAL, "{call}: the id has no unacknowledged event");
        id.unacked_events -= 1;
        if let Some(index) = id.unacked_groups.iter().position(|group| Some(*group) == event.group)
        {
            id.unacked_groups.remove(index);
        }
        self.core.rouse_waiters(caller.process);
        Ok(())
    }

    pub fn cm_migrate_id(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        to: CmChannelHandle,
    ) -> Result<()> {
        self.cm.ids.check(caller, id, "rdma_migrate_id")?;
        self.cm.channels.check(caller, to, "rdma_migrate_id")?;
        self.move_id(id, to);
        self.core.stir(caller.process, Stir::Event);
        Ok(())
    }

    fn move_id(&mut self, id: CmIdHandle, to: CmChannelHandle) {
        let events = self.take_events(id);
        let from = std::mem::replace(&mut self.cm.ids[id].channel, to);
        self.cm.channels[from].users -= 1;
        self.cm.channels[to].users += 1;
        for event in events {
            let request = (event.listener == Some(id)).then_some(event.id);
            self.cm.channels[to].events.push_back(event);
            if let Some(request) = request.filter(|_| from != to) {
                self.move_id(request, to);
            }
        }
    }

    /// Tells the ids of a removed device; and those with no device, if their host now has none.
    pub fn announce_removal(&mut self, device: DeviceId) {
        let (core, host) = (&self.core, self.core.devices[device].host);
        let none_left =
            core.hosts[host].devices.clone().all(|id| core.devices[DeviceId(id)].removed);
        let affected = self.cm.ids.select(|owner, id| match id.port {
            Some(port) => core.ports[port].device == device,
            None => none_left && core.processes[owner.process].host == host,
        });
        for handle in affected {
            self.forget_peer(handle);
            self.leave_fabric_groups(handle);
            self.enter(handle, State::Removed);
            self.raise_cm(CmEvent::new(handle, CmEventKind::DeviceRemoval));
        }
    }
}
