//! Raising, fetching and acknowledging events.

use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle};
use verbsim_verbs::{CmEvent, CmEventKind, Errno, Instant, LinkLayer, Result};

use super::{Id, Manager};
use crate::arena::{Arena, Handle};
use crate::clock::Timer;
use crate::decision::Subject;
use crate::env::Env;
use crate::id::Caller;
use crate::inbox::{Concerning, Inbox};
use crate::observe;
use crate::outbox::{Audience, Event};

#[derive(Default)]
pub(crate) struct CmChannel {
    pub events: Inbox<CmEvent>,
    pub(super) users: u32,
}

#[derive(Default)]
pub(super) struct Events {
    pub channels: Arena<CmChannelHandle, CmChannel>,
    /// Those that a timing fault keeps back, with their times, in the order that they were raised.
    late: Vec<(Instant, CmChannelHandle, CmEvent)>,
    /// Requests that were unfetched when their listener moved. Linux moves such an event but not its
    /// id, so librdmacm cannot query that, and passes the event over.
    stranded: Vec<CmEvent>,
}

/// An event whose status is a negative errno.
pub(super) fn failure(id: CmIdHandle, kind: CmEventKind, errno: Errno) -> CmEvent {
    let mut event = CmEvent::new(id, kind);
    event.status = -errno.0;
    event
}

/// Whether an event is of this id, or is a request that came to it.
fn concerns(event: &CmEvent, id: CmIdHandle) -> bool {
    event.id == id || event.listener == Some(id)
}

impl Concerning for CmEvent {
    fn subjects(&self) -> impl Iterator<Item = u64> {
        self.listener.into_iter().chain([self.id]).map(|id| id.0)
    }
}

fn is_hidden(ids: &Arena<CmIdHandle, Id>, event: &CmEvent) -> bool {
    matches!(event.kind, CmEventKind::Rejected | CmEventKind::Disconnected)
        && ids[event.id].link.has_failed
}

impl Events {
    pub fn raise(&mut self, env: &mut Env, id: &Id, event: CmEvent) {
        use CmEventKind::{AddrError, Disconnected, Rejected, RouteError, Unreachable};
        if matches!(event.kind, AddrError | RouteError | Unreachable | Rejected | Disconnected) {
            env.emit(Event::CmOver(id.handle));
        }
        // Leaving a group takes its events out of the channel, so they go there at once.
        if !env.faults.has_timing() || event.group.is_some() {
            self.surface(env, |_, other| concerns(other, id.handle));
            return self.post(env, id.channel, event);
        }
        let own = env.event_due(id.owner.device, Subject::CmEvent(event.kind));
        let earlier = self.late.iter().filter(|(.., other)| concerns(other, id.handle));
        let Some(due) = earlier.map(|(due, ..)| *due).chain(own).max() else {
            return self.post(env, id.channel, event);
        };
        self.late.push((due, id.channel, event));
        env.clock.schedule(due, Timer::LateEvent);
    }

    /// Has `UNREACHABLE` follow a connection's success, if a fault says so. Linux raises it for an
    /// id that has resolved a route over Ethernet, in any state, when its neighbour entry changes.
    pub fn offer_late_error(&mut self, env: &mut Env, id: &Id) {
        if env.faults.has_timing()
            && env.topology.link_layer() == LinkLayer::Roce
            && let Some(due) = env.event_due(id.owner.device, Subject::CmError)
        {
            // Nothing is wrong with the connection, but a program may take the event at its word.
            env.trace.note_mishap(env.now());
            self.late.push((
                due,
                id.channel,
                failure(id.handle, CmEventKind::Unreachable, Errno::ETIMEDOUT),
            ));
            env.clock.schedule(due, Timer::LateEvent);
        }
    }

    /// Puts the late events that `picks` chooses into their channels.
    fn surface(&mut self, env: &mut Env, picks: impl Fn(Instant, &CmEvent) -> bool) {
        let picked: Vec<_> = self.late.extract_if(.., |(due, _, it)| picks(*due, it)).collect();
        picked.into_iter().for_each(|(_, channel, event)| self.post(env, channel, event));
    }

    fn post(&mut self, env: &mut Env, channel: CmChannelHandle, event: CmEvent) {
        let owner = self.channels.owner(channel);
        let (host, comm_id) = (env.topology[owner.device].host, event.id.serial());
        env.record([host.0.into(), event.kind.to_raw().into(), event.status as u64]);
        env.show(|topology| observe::Event::Cm {
            host: &topology[host].name,
            event: &event,
            comm_id,
        });
        env.wake(owner.process, Audience::All);
        self.channels[channel].events.push_back(event);
    }

    /// Takes an id's unfetched events out of its channel, with the requests that came to it.
    pub fn take(&mut self, env: &mut Env, id: &Id) -> Vec<CmEvent> {
        self.surface(env, |_, event| concerns(event, id.handle));
        let events = &mut self.channels[id.channel].events;
        let stranded = self.stranded.extract_if(.., |event| concerns(event, id.handle));
        stranded.chain(events.withdraw(id.handle.0, |_| true)).collect()
    }
}

impl Manager<'_> {
    pub fn on_late_event(&mut self) {
        let now = self.io.env.now();
        self.io.events.surface(self.io.env, |due, _| due <= now);
    }

    /// Queues an event of the program's own making, behind those that its id has.
    pub fn write_event(&mut self, caller: Caller, event: CmEvent) -> Result<()> {
        let (call, kind) = ("rdma_write_cm_event", event.kind);
        let channel = self.ids.check(caller, event.id, call)?.channel;
        let is_own = matches!(kind, CmEventKind::User | CmEventKind::AddrinfoResolved);
        ensure!(is_own, EINVAL, "{call}: only the connection manager raises {kind}");
        self.io.events.surface(self.io.env, |_, earlier| earlier.id == event.id);
        self.io.events.post(self.io.env, channel, event);
        Ok(())
    }

    /// The id whose queue pair the channel's next event will act on, if that is such an event.
    pub fn next_to_act_on(&self, channel: CmChannelHandle) -> Option<CmIdHandle> {
        use CmEventKind::{ConnectResponse, MulticastJoin, Rejected};
        let mut events = self.io.events.channels.get(channel)?.events.iter();
        let next = events.find(|event| !is_hidden(self.ids, event))?;
        matches!(next.kind, ConnectResponse | Rejected | MulticastJoin).then_some(next.id)
    }

    /// Also does what librdmacm does on seeing the event.
    pub fn get_event(
        &mut self,
        caller: Caller,
        channel: CmChannelHandle,
    ) -> Result<Option<CmEvent>> {
        let channel = self.io.events.channels.check(caller, channel, "rdma_get_cm_event")?;
        let mut events = std::iter::from_fn(|| channel.events.pop_front());
        let Some(mut event) = events.find(|event| !is_hidden(self.ids, event)) else {
            return Ok(None);
        };
        let (id, io) = (&mut self.ids[event.listener.unwrap_or(event.id)], &mut self.io);
        match event.kind {
            CmEventKind::ConnectResponse => id.complete_connection(io, &mut event),
            CmEventKind::Rejected => id.fail_qp(io, Some(crate::outbox::Failure::Rejected)),
            CmEventKind::MulticastJoin => id.attach_on_join(io, &mut event),
            _ => {}
        }
        io.env.emit(Event::CmFetched(event.id, event.kind));
        id.backlog += u32::from(event.listener.is_some());
        io.env.trace.met.note_cm_event(event.kind);
        id.unacked_events += 1;
        id.unacked_groups.extend(event.group);
        Ok(Some(event))
    }

    pub fn ack_event(&mut self, caller: Caller, event: &CmEvent) -> Result<()> {
        let call = "rdma_ack_cm_event";
        let id = self.ids.check(caller, event.listener.unwrap_or(event.id), call)?;
        ensure!(id.unacked_events > 0, EINVAL, "{call}: the id has no unacknowledged event");
        id.unacked_events -= 1;
        if let Some(index) = id.unacked_groups.iter().position(|group| Some(*group) == event.group)
        {
            id.unacked_groups.remove(index);
        }
        self.io.env.wake(caller.process, Audience::Waiters);
        Ok(())
    }

    pub fn migrate_id(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        to: CmChannelHandle,
    ) -> Result<()> {
        self.ids.check(caller, id, "rdma_migrate_id")?;
        self.io.events.channels.check(caller, to, "rdma_migrate_id")?;
        if self.ids[id].channel != to {
            self.move_id(id, to);
        }
        self.io.env.wake(caller.process, Audience::All);
        Ok(())
    }

    fn move_id(&mut self, id: CmIdHandle, to: CmChannelHandle) {
        let events = self.io.events.take(self.io.env, &self.ids[id]);
        let from = std::mem::replace(&mut self.ids[id].channel, to);
        self.io.events.channels[from].users -= 1;
        self.io.events.channels[to].users += 1;
        for event in events {
            if event.listener == Some(id) {
                self.move_id(event.id, to);
                self.io.events.stranded.push(event);
            } else {
                self.io.events.channels[to].events.push_back(event);
            }
        }
    }
}
