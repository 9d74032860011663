//! Messages as packets: sending them, and sending them again until they are answered.

use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{AhAttr, CmEvent, CmEventKind, Errno};

use super::event::failure;
use super::{Id, Io, State};
use crate::arena::Handle;
use crate::clock::Timer;
use crate::id::PortId;
use crate::wire::mad::{self, Mad};
use crate::wire::{CmKind, GSI_QKEY, GSI_QPN, Label, Transport};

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

fn send_mad(io: &mut Io<'_>, from: PortId, av: &AhAttr, mad: &Mad, label: Label) {
    let topology = &io.env.topology;
    let Ok(path) = topology.resolve_path(topology[from].device, av, "") else { return };
    let mut packet = io.fabric.new_packet(&path.route);
    (packet.from, packet.label) = (from, label);
    (packet.transport, packet.src_qpn, packet.dest_qpn) = (Transport::Ud, GSI_QPN, GSI_QPN);
    (packet.ext.qkey, packet.pkey) = (GSI_QKEY, topology.default_pkey(from));
    packet.payload.own().extend_from_slice(mad.bytes());
    io.fabric.transmit(io.env, packet, path.target);
}

impl Arrival {
    /// Answers a message that no id is there for.
    pub fn answer(&self, io: &mut Io<'_>, answer: Mad) {
        let answer = answer.with(mad::TRANSACTION, self.mad.get::<u64>(mad::TRANSACTION));
        // The segment sets it apart from the same message sent by an id.
        send_mad(io, self.port, &self.back, &answer, Label { segment: 1, ..self.label });
    }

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

impl Id {
    pub(super) fn set_timer(&mut self, io: &mut Io<'_>, wait: Duration) {
        let due = io.env.now() + wait;
        self.timer.set(&mut io.env.clock, due, Timer::Cm(self.handle));
    }

    /// A message of its connection, with the two communication IDs.
    pub(super) fn message(&self, kind: CmKind) -> Mad {
        let own = Mad::new(kind).with(mad::LOCAL_COMM_ID, self.handle.serial());
        own.with(mad::REMOTE_COMM_ID, self.link.peer_comm_id)
    }

    pub(super) fn send_once(&mut self, io: &mut Io<'_>, mad: Mad) {
        let (Exchange { ordinal, side, transaction, sent, .. }, Some(port)) =
            (&mut self.exchange, self.port)
        else {
            return;
        };
        let sent = &mut sent[mad.kind.index()];
        let label =
            Label { connection: *ordinal, message: *side, attempt: *sent, ..Label::default() };
        *sent += 1;
        send_mad(io, port, &self.link.av, &mad.with(mad::TRANSACTION, *transaction), label);
    }

    /// Enters `state`, and sends the message until the state changes or the retries run out.
    pub(super) fn send_reliably(&mut self, io: &mut Io<'_>, state: State, mad: Mad) {
        let transit = match state {
            State::ReqSent | State::DreqSent => 2 * coded_time(self.link.lifetime),
            _ => Duration::ZERO,
        };
        self.enter(state);
        self.resend(io, mad, coded_time(RESPONSE_TIMEOUT) + transit, MAX_RETRIES);
    }

    fn resend(&mut self, io: &mut Io<'_>, mad: Mad, wait: Duration, retries: u8) {
        self.send_once(io, mad.clone());
        self.exchange.pending = Some((mad, wait, retries));
        self.set_timer(io, wait);
    }

    pub(super) fn on_timer(&mut self, io: &mut Io<'_>) {
        if !self.timer.rings(&mut io.env.clock, Timer::Cm(self.handle)) {
            return;
        }
        let event = match (self.exchange.pending.take(), self.state, self.peer) {
            (Some((mad, wait, retries @ 1..)), ..) => {
                return self.resend(io, mad, wait, retries - 1);
            }
            (Some(_), State::DreqSent, _) => {
                self.enter_timewait(io);
                return self.tell_of_end(io, Errno::ETIMEDOUT);
            }
            (Some(_), ..) => {
                self.close(io);
                failure(self.handle, CmEventKind::Unreachable, Errno::ETIMEDOUT)
            }
            (None, State::ResolvingAddr, Some(peer)) => {
                self.finish_resolving_addr(&io.env.topology, peer)
            }
            (None, State::ResolvingRoute, _) => self.finish_resolving_route(&io.env.topology),
            (None, ..) => {
                self.enter(State::Closed);
                // Linux tells only an id that was disconnected.
                if !self.link.told_of_end {
                    return;
                }
                CmEvent::new(self.handle, CmEventKind::TimewaitExit)
            }
        };
        self.raise(io, event);
    }

    /// When both ends disconnect at once, each is still told only once.
    pub(super) fn tell_of_end(&mut self, io: &mut Io<'_>, errno: Errno) {
        if !std::mem::replace(&mut self.link.told_of_end, true) {
            self.raise(io, failure(self.handle, CmEventKind::Disconnected, errno));
        }
    }

    pub(super) fn enter_timewait(&mut self, io: &mut Io<'_>) {
        self.forget_peer(io);
        self.enter(State::Timewait);
        self.set_timer(io, coded_time(self.link.lifetime + 1));
    }

    pub(super) fn close(&mut self, io: &mut Io<'_>) {
        self.forget_peer(io);
        self.enter(State::Closed);
    }

    /// From here on, a request from the same peer or queue pair is a new one.
    pub(super) fn forget_peer(&self, io: &mut Io<'_>) {
        let (Some(port), link) = (self.port, &self.link) else { return };
        let (peer, peer_qp) = ((port, link.peer_comm_id), (port, link.peer_guid, link.peer_qpn));
        if io.index.by_peer.get(&peer) == Some(&self.handle) {
            io.index.by_peer.remove(&peer);
        }
        if io.index.by_peer_qp.get(&peer_qp) == Some(&self.handle) {
            io.index.by_peer_qp.remove(&peer_qp);
        }
    }
}
