//! The connection manager: rdma_cm's ids, over InfiniBand's CM protocol, as Linux has them.
//!
//! What concerns one id is a method of [`Id`], and what must find one is a method of [`Manager`].

mod address;
mod bind;
mod connect;
mod event;
mod exchange;
mod handshake;
mod id;
mod multicast;
mod qp;
mod resolve;
mod route;

use std::collections::BTreeMap;

pub(crate) use event::CmChannel;
use event::Events;
pub use id::Ece;
pub(crate) use id::Id;
use id::State;
pub use route::CmRoute;
use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle};
use verbsim_verbs::{CmEvent, CmEventKind, Guid, PortSpace, Qpn, Result};

use crate::arena::{Arena, Handle};
use crate::env::Env;
use crate::fabric::Fabric;
use crate::id::{Caller, DeviceId, HostId, PortId, ProcessId, Site};
use crate::nic::Nic;
use crate::outbox::Event;

#[derive(Default)]
pub(crate) struct Cm {
    ids: Arena<CmIdHandle, Id>,
    index: Index,
    events: Events,
}

/// The ways to find an id.
#[derive(Default)]
struct Index {
    /// By their communication IDs, which are their serial numbers.
    by_comm_id: BTreeMap<u32, CmIdHandle>,
    /// The ids that hold each service ID.
    bound: BTreeMap<(HostId, u64), Vec<CmIdHandle>>,
    /// Connections by their peer's communication ID, to recognise a repeated request.
    by_peer: BTreeMap<(PortId, u32), CmIdHandle>,
    /// Connections by their peer's queue pair, to recognise a stale one.
    by_peer_qp: BTreeMap<(PortId, Guid, Qpn), CmIdHandle>,
}

/// All that an id may touch besides itself.
pub(crate) struct Io<'a> {
    index: &'a mut Index,
    events: &'a mut Events,
    nic: &'a mut Nic,
    fabric: &'a mut Fabric,
    env: &'a mut Env,
}

/// The connection manager with the layers beneath it, for one step.
pub(crate) struct Manager<'a> {
    ids: &'a mut Arena<CmIdHandle, Id>,
    io: Io<'a>,
}

impl Cm {
    pub fn over<'a>(
        &'a mut self,
        nic: &'a mut Nic,
        fabric: &'a mut Fabric,
        env: &'a mut Env,
    ) -> Manager<'a> {
        let Self { ids, index, events } = self;
        Manager { ids, io: Io { index, events, nic, fabric, env } }
    }

    pub fn ids(&self) -> &Arena<CmIdHandle, Id> {
        &self.ids
    }

    pub fn channels(&self) -> &Arena<CmChannelHandle, CmChannel> {
        &self.events.channels
    }

    /// How many objects a process has.
    pub fn count(&self, process: ProcessId) -> u64 {
        self.ids.count(process) + self.channels().count(process)
    }
}

impl<'a> Manager<'a> {
    /// Looks up an id that a program gave to `call`, and lets `body` work on it.
    pub fn on_id<T>(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        call: &str,
        body: impl FnOnce(&mut Id, &mut Io<'a>) -> Result<T>,
    ) -> Result<T> {
        body(self.ids.check(caller, id, call)?, &mut self.io)
    }

    pub fn create_channel(&mut self, caller: Caller) -> CmChannelHandle {
        self.io.events.channels.insert(caller, self.io.env.site, CmChannel::default())
    }

    pub fn destroy_channel(&mut self, caller: Caller, channel: CmChannelHandle) -> Result<()> {
        let (call, channels) = ("rdma_destroy_event_channel", &mut self.io.events.channels);
        let users = channels.check(caller, channel, call)?.users;
        ensure!(users == 0, EBUSY, "{call}: {users} id(s) still use it");
        self.io.env.destroy(channels, channel, None);
        Ok(())
    }

    /// Closes a channel's file, and so destroys its ids.
    pub fn close_channel(&mut self, caller: Caller, channel: CmChannelHandle) -> Result<()> {
        if self.io.events.channels.find(caller, channel, "rdma_destroy_event_channel")?.users > 0 {
            self.remove_ids(self.ids.select(|_, id| id.channel == channel));
        }
        self.destroy_channel(caller, channel)
    }

    pub fn create_id(
        &mut self,
        caller: Caller,
        channel: CmChannelHandle,
        space: PortSpace,
    ) -> Result<CmIdHandle> {
        self.io.events.channels.check(caller, channel, "rdma_create_id")?;
        Ok(self.add_id((caller, self.io.env.site), channel, space))
    }

    fn add_id(
        &mut self,
        (owner, site): (Caller, Site),
        channel: CmChannelHandle,
        space: PortSpace,
    ) -> CmIdHandle {
        let handle = self.ids.next_handle();
        self.io.events.channels[channel].users += 1;
        self.io.index.by_comm_id.insert(handle.serial(), handle);
        self.io.env.emit(Event::CmIdCreated(handle));
        self.ids.insert(owner, site, Id::new(self.io.env, handle, owner, channel, space))
    }

    pub fn destroy_id(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        self.ids.check(caller, handle, "rdma_destroy_id")?.note_hanging_up(&mut self.io);
        self.remove_id(handle);
        Ok(())
    }

    fn remove_id(&mut self, handle: CmIdHandle) {
        let (id, io) = (&mut self.ids[handle], &mut self.io);
        id.send_last_message(io);
        id.forget_peer(io);
        id.leave_fabric_groups(io);
        io.index.unbind(id);
        io.index.by_comm_id.remove(&handle.serial());
        io.events.channels[id.channel].users -= 1;
        // Requests that the program never fetched go with their listener.
        for event in io.events.take(io.env, id) {
            if event.listener == Some(handle) {
                self.remove_id(event.id);
            }
        }
        self.io.env.destroy(self.ids, handle, None);
    }

    fn remove_ids(&mut self, mut ids: Vec<CmIdHandle>) {
        // Listeners first, since each takes its unfetched requests with it.
        ids.sort_by_key(|id| self.ids[*id].service.is_none());
        for id in ids {
            if self.ids.get(id).is_some() {
                self.remove_id(id);
            }
        }
    }

    /// Destroys what a process left.
    pub fn close(&mut self, process: ProcessId) {
        self.remove_ids(self.ids.owned_by(process));
        for channel in self.io.events.channels.owned_by(process) {
            self.io.events.channels.remove(channel);
        }
    }

    pub fn on_timer(&mut self, id: CmIdHandle) {
        self.ids.get_mut(id).into_iter().for_each(|id| id.on_timer(&mut self.io));
    }

    pub fn on_joined(&mut self, id: CmIdHandle) {
        self.ids.get_mut(id).into_iter().for_each(|id| id.on_joined(&mut self.io));
    }

    /// The subnet administrator has forgotten these ports' joins. Nothing joins again by itself.
    pub fn void_joins(&mut self, pick: impl Fn(PortId) -> bool) {
        for id in self.ids.select(|_, id| !id.joins.is_empty() && id.port.is_some_and(&pick)) {
            self.ids[id].void_joins(&mut self.io);
        }
    }

    /// Tells the ids of a removed device; and those with no device, if their host now has none.
    pub fn announce_removal(&mut self, device: DeviceId) {
        let topology = &self.io.env.topology;
        let host = topology[device].host;
        let none_left = topology[host].device_ids().all(|id| topology[id].removed);
        let affected = self.ids.select(|_, id| match id.port {
            Some(port) => topology[port].device == device,
            None => none_left && id.host == host,
        });
        for handle in affected {
            let (id, io) = (&mut self.ids[handle], &mut self.io);
            id.forget_peer(io);
            id.leave_fabric_groups(io);
            id.enter(State::Removed);
            id.raise(io, CmEvent::new(handle, CmEventKind::DeviceRemoval));
        }
    }
}
