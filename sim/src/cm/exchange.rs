//! Messages as packets: sending them, sending them again, and sorting those that arrive.

use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{AhAttr, CmEvent, CmEventKind, Errno, GlobalRoute, PKey};

use super::State;
use super::event::failure;
use crate::adapter::Discard;
use crate::arena::Handle;
use crate::clock::Timer;
use crate::decision::Label;
use crate::net::PortId;
use crate::wire::mad::{self, Mad};
use crate::wire::{CmKind, GSI_QKEY, GSI_QPN, Packet, Transport};
use crate::world::{Core, World};

pub(super) const RESPONSE_TIMEOUT: u8 = 20;
pub(super) const MAX_RETRIES: u8 = 15;

/// The time that a code stands for, rounded to whole milliseconds as Linux does it.
pub(super) fn coded_time(code: u8) -> Duration {
    Duration::from_millis(1 << code.saturating_sub(8))
}

/// An id's side of the conversation.
#[derive(Default)]
pub(super) struct Exchange {
    /// Its number in the keys of decisions, which the acceptor takes from the connector.
    pub ordinal: u32,
    /// Its message number in those keys: 0 at the connector, and from 1 for the ids that the copies
    /// of its request make, each of which must have fates of its own.
    pub side: u64,
    /// How many ids a connector's request has made.
    pub ids_made: u64,
    pub transaction: u64,
    /// The message that awaits an answer, the wait, and the resends that are left.
    pub pending: Option<(Mad, Duration, u8)>,
    sent: [u32; CmKind::COUNT],
}

/// A message that has arrived.
pub(super) struct Arrival {
    pub mad: Mad,
    pub port: PortId,
    pub from: PortId,
    /// The path back to its sender.
    pub back: AhAttr,
    pub label: Label,
}

impl Core {
    fn send_mad(&mut self, from: PortId, av: &AhAttr, mad: &Mad, label: Label) {
        let Ok(path) = self.resolve_path(self.ports[from].device, av, "") else { return };
        let mut packet = self.pool.take();
        (packet.from, packet.route, packet.label) = (from, path.route, label);
        (packet.transport, packet.src_qpn, packet.dest_qpn) = (Transport::Ud, GSI_QPN, GSI_QPN);
        (packet.ext.qkey, packet.pkey) = (GSI_QKEY, self.default_pkey(from));
        packet.payload.extend_from_slice(mad.bytes());
        self.send(packet, path.target);
    }

    /// The first of the port's table, which is the one that its IP interface uses.
    pub(super) fn default_pkey(&self, port: PortId) -> PKey {
        self.devices[self.ports[port].device].config.pkeys[0]
    }

    /// Answers a message that no id is there for.
    pub(super) fn answer(&mut self, arrival: &Arrival, answer: Mad) {
        let answer = answer.with(mad::TRANSACTION, arrival.mad.get::<u64>(mad::TRANSACTION));
        // The segment sets it apart from the same message sent by an id.
        self.send_mad(arrival.port, &arrival.back, &answer, Label { segment: 1, ..arrival.label });
    }
}

impl Arrival {
    /// A message back to its sender, from whoever it was meant for.
    pub fn response(&self, kind: CmKind) -> Mad {
        let own: u32 =
            if self.mad.kind == CmKind::Req { 0 } else { self.mad.get(mad::REMOTE_COMM_ID) };
        Mad::new(kind).with(mad::LOCAL_COMM_ID, own).with(mad::REMOTE_COMM_ID, self.peer_comm_id())
    }

    pub fn peer_comm_id(&self) -> u32 {
        self.mad.get(mad::LOCAL_COMM_ID)
    }

    pub fn event(&self, id: CmIdHandle, kind: CmEventKind) -> CmEvent {
        let mut event = CmEvent::new(id, kind);
        event.private_data = self.mad.private_data().to_vec();
        event
    }
}

impl World {
    /// Changes state, which ends any wait for an answer.
    pub(super) fn enter(&mut self, id: CmIdHandle, state: State) {
        let id = &mut self.cm.ids[id];
        (id.state, id.exchange.pending) = (state, None);
        id.timer.cancel();
    }

    pub(super) fn set_timer(&mut self, id: CmIdHandle, wait: Duration) {
        let due = self.core.clock.now() + wait;
        self.cm.ids[id].timer.set(&mut self.core.clock, due, Timer::Cm(id));
    }

    /// A message of the id's connection, with the two communication IDs.
    pub(super) fn message(&self, id: CmIdHandle, kind: CmKind) -> Mad {
        let peer = self.cm.ids[id].link.peer_comm_id;
        Mad::new(kind).with(mad::LOCAL_COMM_ID, id.serial()).with(mad::REMOTE_COMM_ID, peer)
    }

    pub(super) fn send_once(&mut self, id: CmIdHandle, mad: Mad) {
        let id = &mut self.cm.ids[id];
        let (exchange, Some(port)) = (&mut id.exchange, id.port) else { return };
        let sent = &mut exchange.sent[mad.kind.index()];
        let label = Label {
            connection: exchange.ordinal,
            message: exchange.side,
            segment: 0,
            attempt: *sent,
        };
        *sent += 1;
        self.core.send_mad(
            port,
            &id.link.av,
            &mad.with(mad::TRANSACTION, exchange.transaction),
            label,
        );
    }

    /// Enters `state`, and sends the message until the state changes or the retries run out.
    pub(super) fn send_reliably(&mut self, id: CmIdHandle, state: State, mad: Mad) {
        let transit = match state {
            State::ReqSent | State::DreqSent => 2 * coded_time(self.cm.ids[id].link.lifetime),
            _ => Duration::ZERO,
        };
        self.enter(id, state);
        self.resend(id, mad, coded_time(RESPONSE_TIMEOUT) + transit, MAX_RETRIES);
    }

    fn resend(&mut self, id: CmIdHandle, mad: Mad, wait: Duration, retries: u8) {
        self.send_once(id, mad.clone());
        self.cm.ids[id].exchange.pending = Some((mad, wait, retries));
        self.set_timer(id, wait);
    }

    pub fn on_cm_timer(&mut self, handle: CmIdHandle) {
        let Some(id) = self.cm.ids.get_mut(handle) else { return };
        if !id.timer.rings(&mut self.core.clock, Timer::Cm(handle)) {
            return;
        }
        match (id.exchange.pending.take(), id.state) {
            (Some((mad, wait, retries @ 1..)), _) => self.resend(handle, mad, wait, retries - 1),
            (Some(_), State::DreqSent) => {
                self.enter_timewait(handle);
                self.tell_of_end(failure(handle, CmEventKind::Disconnected, Errno::ETIMEDOUT));
            }
            (Some(_), _) => {
                self.close(handle);
                self.raise_cm(failure(handle, CmEventKind::Unreachable, Errno::ETIMEDOUT));
            }
            (None, State::ResolvingAddr) => self.finish_resolving_addr(handle),
            (None, State::ResolvingRoute) => self.finish_resolving_route(handle),
            (None, _) => {
                self.enter(handle, State::Closed);
                self.raise_cm(CmEvent::new(handle, CmEventKind::TimewaitExit));
            }
        }
    }

    pub fn on_mad(&mut self, port: PortId, packet: &Packet) -> Result<(), Discard> {
        let mad = Mad::parse(&packet.payload).filter(|_| packet.ext.qkey == GSI_QKEY);
        let mad = mad.ok_or("it went to QP 1, and is not a CM message")?;
        let (own, route) = (&self.core.ports[port], &packet.route);
        if !self.core.devices[own.device].config.pkeys.iter().any(|pkey| pkey.admits(packet.pkey)) {
            return Err("its P_Key is not in the port's table");
        }
        let grh = route.grh.map(|grh| GlobalRoute {
            traffic_class: grh.traffic_class,
            ..GlobalRoute::new(
                grh.sgid,
                own.gid_index(self.core.link_layer(), grh.dgid).unwrap_or(0),
            )
        });
        let back = AhAttr { port: own.number, dlid: route.slid, sl: route.sl, grh };
        let arrival = Arrival { mad, port, from: packet.from, back, label: packet.label };
        match arrival.mad.kind {
            CmKind::Req => self.on_req(&arrival),
            CmKind::Mra => self.on_mra(&arrival),
            CmKind::Rej => self.on_rej(&arrival),
            CmKind::Rep => self.on_rep(&arrival),
            CmKind::Rtu => self.on_rtu(&arrival),
            CmKind::Dreq => self.on_dreq(&arrival),
            CmKind::Drep => self.on_drep(&arrival),
            CmKind::SidrReq => self.on_sidr_req(&arrival),
            CmKind::SidrRep => self.on_sidr_rep(&arrival),
        }
    }

    /// The id that a message names in `field`, and its state.
    pub(super) fn addressee(
        &self,
        arrival: &Arrival,
        field: mad::Field,
    ) -> Result<(CmIdHandle, State), Discard> {
        let handle = self.cm.by_comm_id.get(&arrival.mad.get(field));
        let found = handle.map(|handle| (*handle, &self.cm.ids[*handle]));
        let (handle, id) = found
            .filter(|(_, id)| id.port == Some(arrival.port))
            .ok_or("its connection is gone")?;
        Ok((handle, id.state))
    }
}

/// Why a message that its id has no use for was discarded.
pub(super) const OUT_OF_TURN: Discard = "its connection is past that step";
