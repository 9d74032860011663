//! An id: its state, its options, and what it says of itself.

use std::net::IpAddr;

use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle, QpHandle};
use verbsim_verbs::{
    AckTimeout, AhAttr, CmAddr, CmEvent, CmEventKind, CmIdInfo, CmOption, ConnParam, Guid, Mtu,
    PortSpace, Psn, Qpn, Result,
};

use super::Io;
use super::exchange::Exchange;
use super::multicast::Join;
use crate::arena::Handle;
use crate::clock::Alarm;
use crate::decision::Draw;
use crate::env::Env;
use crate::id::{Caller, HostId, PortId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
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
    pub(super) handle: CmIdHandle,
    pub(super) owner: Caller,
    pub host: HostId,
    pub channel: CmChannelHandle,
    pub space: PortSpace,
    pub(super) state: State,
    /// The port of its device, once it has one.
    pub port: Option<PortId>,
    pub local: Option<CmAddr>,
    pub peer: Option<CmAddr>,
    /// The service ID that it holds in the index.
    pub(super) service: Option<u64>,
    pub(super) qp: Option<QpHandle>,
    pub(super) options: Options,
    /// It came with a request and has not been accepted, so Linux gives it no events.
    pub(super) unaccepted: bool,
    /// How many more requests a listener takes before its program fetches some.
    pub(super) backlog: u32,
    pub(super) link: Connection,
    pub(super) exchange: Exchange,
    pub(super) timer: Alarm,
    pub(super) joins: Vec<Join>,
    pub own_ece: Ece,
    pub peer_ece: Ece,
    pub(super) unacked_events: u32,
    /// The group of each multicast event that is not acknowledged.
    pub(super) unacked_groups: Vec<IpAddr>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) type_of_service: u8,
    pub(super) reuse_addr: bool,
    pub(super) ack_timeout: Option<AckTimeout>,
    /// Binding settles it, if the program has not.
    pub(super) af_only: Option<bool>,
}

/// What an end offers in enhanced connection establishment. The connection manager only carries it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ece {
    /// The IEEE number of the adapter's maker, or 0 for no offer.
    pub vendor_id: u32,
    /// Their meaning is that maker's.
    pub options: u32,
}

/// What the route and the handshake have settled so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Connection {
    pub(super) av: AhAttr,
    pub(super) peer_port: Option<PortId>,
    pub(super) mtu: Option<Mtu>,
    /// The path's packet lifetime, coded like an ACK timeout.
    pub(super) lifetime: u8,
    pub(super) own_qpn: Qpn,
    pub(super) own_psn: Psn,
    pub(super) peer_comm_id: u32,
    pub(super) peer_guid: Guid,
    pub(super) peer_qpn: Qpn,
    pub(super) peer_psn: Psn,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
    pub(super) retry_count: u8,
    pub(super) rnr_retry_count: u8,
    /// Whether the program has been told of the disconnection.
    pub(super) told_of_end: bool,
    /// Whether it has been given CONNECT_ERROR, after which librdmacm hides how the connection ends.
    pub(super) has_failed: bool,
}

impl Connection {
    pub fn as_param(&self) -> ConnParam {
        let Self { responder_resources, initiator_depth, retry_count, rnr_retry_count, .. } = *self;
        let rest = ConnParam { qpn: self.peer_qpn, ..ConnParam::default() };
        ConnParam { responder_resources, initiator_depth, retry_count, rnr_retry_count, ..rest }
    }
}

impl Id {
    pub(super) fn new(
        env: &Env,
        handle: CmIdHandle,
        owner: Caller,
        channel: CmChannelHandle,
        space: PortSpace,
    ) -> Self {
        // Fixed from the start: an acceptor may take its own queue pair to RTR before it accepts.
        let psn = Draw::new(env.seed(), "starting PSN").and(handle.serial().into());
        Self {
            handle,
            owner,
            host: env.topology[owner.device].host,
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
            link: Connection { own_psn: Psn::new(psn.bits() as u32), ..Connection::default() },
            exchange: Exchange::default(),
            timer: Alarm::default(),
            joins: Vec::new(),
            own_ece: Ece::default(),
            peer_ece: Ece::default(),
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

    pub(super) fn expect(&self, states: &[State], call: &str) -> Result<()> {
        ensure!(states.contains(&self.state), EINVAL, "{call}: {}", self.describe());
        Ok(())
    }

    /// Changes state, which ends any wait for an answer.
    pub(super) fn enter(&mut self, state: State) {
        (self.state, self.exchange.pending) = (state, None);
        self.timer.cancel();
    }

    pub(super) fn raise(&self, io: &mut Io<'_>, event: CmEvent) {
        if !self.unaccepted || event.kind == CmEventKind::ConnectRequest {
            io.events.raise(io.env, self, event);
        }
    }

    /// Whether it has listened, connected or come with a request, so that the IB CM knows of it.
    pub(super) fn is_in_use(&self) -> bool {
        self.is_listening() || matches!(self.state_in_linux(), 5 | 6)
    }

    /// Whether it is connected, or has been until a disconnect.
    pub fn was_established(&self) -> bool {
        use State::{DreqReceived, DreqSent, Established, Timewait};
        matches!(self.state, Established | DreqSent | DreqReceived | Timewait)
    }

    pub fn is_listening(&self) -> bool {
        self.state == State::Listening
    }

    /// Its number in `enum rdma_cm_state`, which has one state for all of a handshake.
    pub fn state_in_linux(&self) -> u8 {
        use State::*;
        match self.state {
            Idle => 0,
            ResolvingAddr => 1,
            AddrResolved => 2,
            ResolvingRoute => 3,
            RouteResolved => 4,
            ReqSent | ReqReceived | RepSent | RepReceived | Established | DreqSent => 5,
            LookupSent | LookupReceived => 5,
            DreqReceived | Timewait | Closed => 6,
            Bound => 7,
            Listening => 8,
            Removed => 9,
        }
    }

    pub fn set_option(&mut self, option: CmOption) -> Result<()> {
        let call = "rdma_set_option";
        match option {
            CmOption::TypeOfService(tos) => self.options.type_of_service = tos,
            CmOption::ReuseAddr(reuse) => {
                let in_time = self.state == State::Idle || reuse && self.state != State::Listening;
                ensure!(in_time, EINVAL, "{call}: {}", self.describe());
                self.options.reuse_addr = reuse;
            }
            CmOption::AfOnly(only) => {
                self.expect(&[State::Idle, State::Bound], call)?;
                self.options.af_only = Some(only);
            }
            CmOption::AckTimeout(timeout) => {
                ensure!(!self.space.is_datagram(), EINVAL, "{call}: a UD id has no ACK timeout");
                ensure!(
                    timeout.0 <= 31,
                    EINVAL,
                    "{call}: the ACK timeout {} is above 31",
                    timeout.0
                );
                self.options.ack_timeout = Some(timeout);
            }
            _ => return Err(error!(ENOSYS, "{call}: the simulator has no {option:?}")),
        }
        Ok(())
    }

    pub fn info(&self, io: &Io<'_>) -> CmIdInfo {
        let (topology, mut info) = (&io.env.topology, CmIdInfo::default());
        let port = self.port.map(|port| &topology[port]);
        info.device = port.map(|port| (topology[port.device].config.name.clone(), port.number));
        (info.local, info.peer, info.path_mtu) = (self.local, self.peer, self.link.mtu);
        info
    }
}
