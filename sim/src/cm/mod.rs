//! The connection manager: rdma_cm's ids, over InfiniBand's CM protocol, as Linux has them.

mod address;
mod connect;
mod disconnect;
mod event;
mod exchange;
mod handshake;
mod listing;
mod lookup;
mod multicast;
mod qp;
mod route;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use exchange::Exchange;
use multicast::Join;
pub use route::CmRoute;
use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle, QpHandle};
use verbsim_verbs::{
    AckTimeout, AhAttr, CmAddr, CmEvent, CmIdInfo, CmOption, Guid, Mtu, PortSpace, Psn, Qpn, Result,
};

use crate::arena::{Arena, Handle};
use crate::clock::Alarm;
use crate::decision::Draw;
use crate::host::{Caller, HostId, ProcessId};
use crate::net::PortId;
use crate::world::World;

#[derive(Default)]
pub(crate) struct Cm {
    pub channels: Arena<CmChannelHandle, CmChannel>,
    pub ids: Arena<CmIdHandle, Id>,
    /// By their communication IDs, which are their serial numbers.
    by_comm_id: BTreeMap<u32, CmIdHandle>,
    /// The ids that hold each service ID.
    bound: BTreeMap<(HostId, u64), Vec<CmIdHandle>>,
    /// Connections by their peer's communication ID, to recognise a repeated request.
    by_peer: BTreeMap<(PortId, u32), CmIdHandle>,
    /// Connections by their peer's queue pair, to recognise a stale one.
    by_peer_qp: BTreeMap<(PortId, Guid, Qpn), CmIdHandle>,
}

#[derive(Default)]
pub(crate) struct CmChannel {
    pub events: VecDeque<CmEvent>,
    users: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Bound,
    Listening,
    ResolvingAddr,
    AddrResolved,
    ResolvingRoute,
    RouteResolved,
    ReqSent,
    ReqReceived,
    RepSent,
    RepReceived,
    Established,
    DreqSent,
    DreqReceived,
    Timewait,
    LookupSent,
    LookupReceived,
    /// Its connection or lookup is over, or never came about.
    Closed,
    Removed,
}

impl State {
    fn describe(self) -> &'static str {
        match self {
            Self::Idle => "has no address",
            Self::Bound => "is bound, and no more",
            Self::Listening => "is listening",
            Self::ResolvingAddr => "is resolving its address",
            Self::AddrResolved => "has its address, and no route yet",
            Self::ResolvingRoute => "is resolving its route",
            Self::RouteResolved => "has its route, and has not connected",
            Self::ReqSent | Self::LookupSent => "awaits the answer to its request",
            Self::ReqReceived | Self::LookupReceived => "has a request to accept or reject",
            Self::RepSent => "has accepted, and awaits the peer's RTU",
            Self::RepReceived => "was accepted, and is not yet established",
            Self::Established => "is connected",
            Self::DreqSent => "awaits the peer's disconnect",
            Self::DreqReceived => "was disconnected by its peer",
            Self::Timewait | Self::Closed => "is closed",
            Self::Removed => "has lost its device",
        }
    }
}

pub(crate) struct Id {
    pub channel: CmChannelHandle,
    space: PortSpace,
    state: State,
    /// The port of its device, once it has one.
    port: Option<PortId>,
    local: Option<CmAddr>,
    peer: Option<CmAddr>,
    /// The service ID that it holds in `Cm::bound`.
    service: Option<u64>,
    qp: Option<QpHandle>,
    options: Options,
    /// It came with a request and has not been accepted, so Linux gives it no events.
    unaccepted: bool,
    /// How many more requests a listener takes before its program fetches some.
    backlog: u32,
    link: Connection,
    exchange: Exchange,
    timer: Alarm,
    joins: Vec<Join>,
    unacked_events: u32,
    /// The group of each multicast event that is not acknowledged.
    unacked_groups: Vec<IpAddr>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Options {
    type_of_service: u8,
    reuse_addr: bool,
    ack_timeout: Option<AckTimeout>,
}

/// What the route and the handshake have settled so far.
#[derive(Debug, Clone, Copy, Default)]
struct Connection {
    av: AhAttr,
    peer_port: Option<PortId>,
    mtu: Option<Mtu>,
    /// The path's packet lifetime, coded like an ACK timeout.
    lifetime: u8,
    own_qpn: Qpn,
    own_psn: Psn,
    peer_comm_id: u32,
    peer_guid: Guid,
    peer_qpn: Qpn,
    peer_psn: Psn,
    responder_resources: u8,
    initiator_depth: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    /// Whether the program has been told of the disconnection.
    told_of_end: bool,
}

impl Id {
    fn new(channel: CmChannelHandle, space: PortSpace) -> Self {
        Self {
            channel,
            space,
            state: State::Idle,
            port: None,
            local: None,
            peer: None,
            service: None,
            qp: None,
            options: Options::default(),
            unaccepted: false,
            backlog: 0,
            link: Connection::default(),
            exchange: Exchange::default(),
            timer: Alarm::default(),
            joins: Vec::new(),
            unacked_events: 0,
            unacked_groups: Vec::new(),
        }
    }

    /// Fetched events that are not acknowledged: of one group, or all.
    pub fn unacknowledged(&self, group: Option<IpAddr>) -> u32 {
        let of_group =
            |group| self.unacked_groups.iter().filter(|other| **other == group).count() as u32;
        group.map_or(self.unacked_events, of_group)
    }

    pub fn describe(&self) -> String {
        let state = self.state.describe();
        match (self.peer, self.local) {
            (Some(peer), _) => format!("the id for {peer} {state}"),
            (None, Some(local)) => format!("the id on {local} {state}"),
            (None, None) => format!("an id {state}"),
        }
    }

    fn expect(&self, states: &[State], call: &str) -> Result<()> {
        ensure!(states.contains(&self.state), EINVAL, "{call}: {}", self.describe());
        Ok(())
    }
}

impl World {
    pub fn cm_create_channel(&mut self, caller: Caller) -> CmChannelHandle {
        self.core.processes[caller.process].objects += 1;
        let handle = self.cm.channels.insert(caller, CmChannel::default());
        self.cm.channels.note_birth(handle, &self.core.checker)
    }

    pub fn cm_destroy_channel(&mut self, caller: Caller, channel: CmChannelHandle) -> Result<()> {
        let users = self.cm.channels.check(caller, channel, "rdma_destroy_event_channel")?.users;
        ensure!(users == 0, EBUSY, "rdma_destroy_event_channel: {users} id(s) still use it");
        self.cm.channels.remove(channel);
        self.core.processes[caller.process].objects -= 1;
        Ok(())
    }

    pub fn cm_create_id(
        &mut self,
        caller: Caller,
        channel: CmChannelHandle,
        space: PortSpace,
    ) -> Result<CmIdHandle> {
        self.cm.channels.check(caller, channel, "rdma_create_id")?;
        let handle = self.add_id(caller, Id::new(channel, space));
        Ok(self.cm.ids.note_birth(handle, &self.core.checker))
    }

    fn add_id(&mut self, owner: Caller, id: Id) -> CmIdHandle {
        self.cm.channels[id.channel].users += 1;
        self.core.processes[owner.process].objects += 1;
        let handle = self.cm.ids.insert(owner, id);
        self.cm.by_comm_id.insert(handle.serial(), handle);
        // Fixed from the start: an acceptor may take its own queue pair to RTR before it accepts.
        let psn = Draw::new(self.core.config.seed, "starting PSN").and(handle.serial().into());
        self.cm.ids[handle].link.own_psn = Psn::new(psn.bits() as u32);
        handle
    }

    fn host_of(&self, id: CmIdHandle) -> HostId {
        self.core.processes[self.cm.ids.owner(id).process].host
    }

    pub fn cm_destroy_id(&mut self, caller: Caller, handle: CmIdHandle) -> Result<()> {
        self.cm.ids.check(caller, handle, "rdma_destroy_id")?;
        self.destroy_id(handle);
        Ok(())
    }

    fn destroy_id(&mut self, handle: CmIdHandle) {
        self.say_farewell(handle);
        self.forget_peer(handle);
        self.leave_fabric_groups(handle);
        self.unbind(handle);
        // Requests that the program never fetched go with their listener.
        for event in self.take_events(handle) {
            if event.listener == Some(handle) {
                self.destroy_id(event.id);
            }
        }
        self.core.processes[self.cm.ids.owner(handle).process].objects -= 1;
        self.cm.by_comm_id.remove(&handle.serial());
        let channel = self.cm.ids.remove(handle).channel;
        self.cm.channels[channel].users -= 1;
    }

    pub fn close_cm_objects(&mut self, process: ProcessId) {
        // Listeners first, since each takes its unfetched requests with it.
        let listeners =
            self.cm.ids.select(|owner, id| owner.process == process && id.service.is_some());
        listeners.into_iter().for_each(|id| self.destroy_id(id));
        self.cm.ids.owned_by(process).into_iter().for_each(|id| self.destroy_id(id));
        for channel in self.cm.channels.owned_by(process) {
            self.cm.channels.remove(channel);
        }
    }

    pub fn cm_set_option(
        &mut self,
        caller: Caller,
        id: CmIdHandle,
        option: CmOption,
    ) -> Result<()> {
        let call = "rdma_set_option";
        let id = self.cm.ids.check(caller, id, call)?;
        match option {
            CmOption::TypeOfService(tos) => id.options.type_of_service = tos,
            CmOption::ReuseAddr(reuse) => {
                let in_time = id.state == State::Idle || reuse && id.state != State::Listening;
                ensure!(in_time, EINVAL, "{call}: {}", id.describe());
                id.options.reuse_addr = reuse;
            }
            CmOption::AckTimeout(timeout) => {
                ensure!(!id.space.is_datagram(), EINVAL, "{call}: a UD id has no ACK timeout");
                ensure!(
                    timeout.0 <= 31,
                    EINVAL,
                    "{call}: the ACK timeout {} is above 31",
                    timeout.0
                );
                id.options.ack_timeout = Some(timeout);
            }
            _ => return Err(error!(ENOSYS, "{call}: the simulator has no {option:?}")),
        }
        Ok(())
    }

    pub fn cm_query_id(&mut self, caller: Caller, id: CmIdHandle) -> Result<CmIdInfo> {
        let id = self.cm.ids.check(caller, id, "rdma_query_id")?;
        let port = id.port.map(|port| &self.core.ports[port]);
        let mut info = CmIdInfo::default();
        info.device =
            port.map(|port| (self.core.devices[port.device].config.name.clone(), port.number));
        (info.local, info.peer, info.path_mtu) = (id.local, id.peer, id.link.mtu);
        Ok(info)
    }
}
