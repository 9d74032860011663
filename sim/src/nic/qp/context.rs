//! A queue pair's context: what its requester and its responder both go by.

use std::time::Duration;

use verbsim_verbs::raw::{CqHandle, PdHandle, QpHandle, QpInfo, QpInitAttr, SrqHandle};
use verbsim_verbs::{
    AsyncEvent, AsyncEventKind, Element, Instant, Mtu, PKey, QpAttr, QpCaps, QpState, QpType, Qpn,
};

use crate::Quirk;
use crate::decision::{Key, Series, Subject};
use crate::env::Env;
use crate::fault::QuirkDraw;
use crate::id::{Caller, PortId, XrcdHandle};
use crate::nic::Io;
use crate::nic::event::Raised;
use crate::nic::watch::{Watch, Watched};
use crate::profile::Model;
use crate::topology::Path;
use crate::wire::{Packet, Transport};

/// Less than a control call takes, so a message that the peer saw acknowledged before it
/// disconnected has completed here by the time that this end hears of that.
const LATEST_FOR_A_MESSAGE: Duration = Duration::from_micros(10);

pub(crate) struct QpContext {
    pub handle: QpHandle,
    pub owner: Caller,
    pub qpn: Qpn,
    pub qp_type: QpType,
    pub transport: Transport,
    pub model: &'static Model,
    /// Only the receiving half of XRC has one. For each request it takes `addressee`, `pd`,
    /// `recv_cq` and `srq` from the shared queue that the request names.
    pub domain: Option<XrcdHandle>,
    /// Whose memory and receives the requests that arrive are for.
    pub addressee: Caller,
    pub pd: PdHandle,
    pub send_cq: CqHandle,
    pub recv_cq: CqHandle,
    pub srq: Option<SrqHandle>,
    pub caps: QpCaps,
    /// The sends and receives that the program asked room for.
    pub asked: [u32; 2],
    pub signals_all: bool,
    pub blocks_own_multicast: bool,

    /// What the program has set, and what follows from it.
    pub state: QpState,
    pub attr: QpAttr,
    pub port: PortId,
    pub pkey: PKey,
    pub path: Path,
    /// The path MTU in bytes.
    pub mtu: u32,

    /// In the keys of decisions: its place among its host's queue pairs from 1, its connection's
    /// number, and its count of messages.
    pub ordinal: u64,
    pub connection: u32,
    pub messages: u64,
    /// The WRITEs and READs that it has served under a timing fault.
    pub writes: u64,
    pub reads: u64,
    /// The datagrams that it has received.
    pub datagrams: u64,
    /// For the send and the receive queue: their completions, and when the last late one is due.
    lateness: [(u64, Option<Instant>); 2],
    pub(in crate::nic) watch: Watch,
}

impl QpContext {
    pub fn new(
        env: &mut Env,
        (owner, pd): (Caller, PdHandle),
        transport: Transport,
        init: &QpInitAttr,
        QpInfo { handle, qpn, caps }: QpInfo,
    ) -> Self {
        let device = &env.topology[owner.device];
        let mut next = |series| env.ordinals.next(device.host, series);
        Self {
            handle,
            owner,
            qpn,
            qp_type: init.qp_type,
            transport,
            model: device.config.model(),
            domain: None,
            addressee: owner,
            pd,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            caps,
            asked: [init.caps.max_send_wr, init.caps.max_recv_wr.min(caps.max_recv_wr)],
            signals_all: init.signal_all,
            blocks_own_multicast: init.block_self_multicast,
            state: QpState::Reset,
            attr: QpAttr::new(),
            port: PortId(device.ports.start),
            pkey: PKey::DEFAULT,
            path: Path::default(),
            mtu: Mtu::Mtu4096.bytes() as u32,
            ordinal: u64::from(next(Series::Qps)) + 1,
            connection: if transport == Transport::Ud { next(Series::DatagramQps) } else { 0 },
            messages: 0,
            writes: 0,
            reads: 0,
            datagrams: 0,
            lateness: Default::default(),
            watch: Watch::Off,
        }
    }

    /// A packet to its peer.
    #[inline(always)]
    pub(in crate::nic) fn new_packet(&self, io: &mut Io<'_>) -> Box<Packet> {
        let mut packet = io.fabric.new_packet(&self.path.route);
        packet.from = self.port;
        (packet.transport, packet.pkey) = (self.transport, self.pkey);
        (packet.src_qpn, packet.dest_qpn) = (self.qpn, self.attr.dest_qpn.unwrap_or_default());
        packet
    }

    /// An event that says a queue is finished follows that queue's completions.
    pub(in crate::nic) fn raise(&self, io: &mut Io<'_>, kind: AsyncEventKind) {
        let event = AsyncEvent { kind, element: Element::Qp(self.handle) };
        let follows = matches!(kind, AsyncEventKind::QpLastWqeReached | AsyncEventKind::SqDrained);
        let after = self.lateness[0].1.max(self.lateness[1].1).filter(|_| follows);
        let raised = Raised { owner: self.owner, event, qpn: Some(self.qpn) };
        io.tables.events.raise_after(io.env, raised, after);
    }

    /// Its state, or the slots that it has taken, may have changed.
    #[inline]
    pub(in crate::nic) fn note_change(&mut self, io: &mut Io<'_>) {
        io.tables.changes.note(&mut self.watch, self.owner.process, Watched::Qp(self.handle));
    }

    pub(in crate::nic) fn offer_quirk(
        &self,
        env: &mut Env,
        quirk: Quirk,
        nth: u64,
    ) -> Option<QuirkDraw> {
        let device = &env.topology[self.owner.device];
        let key = Key::on(device.host, Subject::AtQp(quirk), &[self.ordinal, nth]);
        env.offer_quirk(device.ports.clone(), &key, nth)
    }

    /// The most that a quirk may delay an answer by. The requester's timer must not run out, and
    /// its own is the best guide to that.
    pub(in crate::nic) fn longest_hold_up(&self) -> Duration {
        self.attr.timeout.and_then(|code| code.duration()).unwrap_or(Duration::MAX) / 8
    }

    /// When a completion surfaces, if a timing fault makes it late. Each work queue keeps its order.
    #[inline(always)]
    pub(in crate::nic) fn completion_due(
        &mut self,
        env: &mut Env,
        is_send: bool,
        failed: bool,
    ) -> Option<Instant> {
        if !env.faults.has_timing() {
            return None;
        }
        crate::seldom(|| {
            let (now, side) = (env.now(), usize::from(!is_send));
            self.lateness[side].0 += 1;
            let (nth, last) = self.lateness[side];
            let quirk = if is_send { Quirk::LateSendCompletion } else { Quirk::LateRecvCompletion };
            let most = if is_send || failed { Duration::MAX } else { LATEST_FOR_A_MESSAGE };
            let own = self.offer_quirk(env, quirk, nth).map(|late| now + late.within(most));
            self.lateness[side].1 = last.filter(|due| *due >= now).max(own);
            self.lateness[side].1
        })
    }
}
