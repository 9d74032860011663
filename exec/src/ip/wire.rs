//! What is on its way from one socket to another.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use verbsim_sim::guest::{IpPacket, Machine, Passage};
use verbsim_verbs::Instant;

use super::{Host, Transport};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub host: Host,
    pub address: SocketAddr,
}

/// One direction of a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub from: End,
    pub to: End,
    /// Tells a connection from all others between its hosts.
    pub connection: u32,
}

/// A kind's place in this list enters the trace hash.
#[derive(Debug, Clone, strum::EnumDiscriminants)]
pub(super) enum Body {
    /// Asks for a connection.
    Syn,
    SynAck,
    /// Completes the handshake. Later, it only finds out whether the peer has forgotten it.
    Ack,
    Data(Vec<u8>),
    /// So many more bytes may be sent.
    Credit(usize),
    Fin,
    Reset,
    /// A keepalive, and its answer.
    Probe,
    Alive,
    Datagram(Vec<u8>),
    /// No socket took a datagram.
    Unreachable,
}

pub(super) struct Wire {
    machine: Machine,
    /// By their time of arrival, and then in the order that they were sent.
    in_flight: BTreeMap<(Instant, u64), (Flow, Body)>,
    sent: u64,
    /// How many packets each host has sent to each other that were no part of a stream's order.
    loose: BTreeMap<(Host, Host, Transport), u64>,
    calls: BTreeMap<(Host, Host), u32>,
}

impl Flow {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl Body {
    pub fn len(&self) -> usize {
        match self {
            Self::Data(bytes) | Self::Datagram(bytes) => bytes.len(),
            _ => 0,
        }
    }

    pub fn transport(&self) -> Transport {
        match self {
            Self::Datagram(_) | Self::Unreachable => Transport::Datagram,
            _ => Transport::Stream,
        }
    }
}

impl Wire {
    pub fn new(machine: Machine) -> Self {
        let (in_flight, loose, calls) = Default::default();
        Self { machine, in_flight, sent: 0, loose, calls }
    }

    pub fn now(&self) -> Instant {
        self.machine.fabric_time()
    }

    /// The flow of a new connection. Its number does not depend on what other hosts do, so neither
    /// do the decisions about its packets.
    pub fn open(&mut self, from: End, to: End) -> Flow {
        let calls = self.calls.entry((from.host, to.host)).or_default();
        let connection = calls.wrapping_mul(2) + u32::from(from.host < to.host);
        *calls = calls.wrapping_add(1);
        Flow { from, to, connection }
    }

    /// Sends a packet that nothing will send again, and says whether it will arrive.
    pub fn send(&mut self, flow: Flow, body: Body) -> bool {
        self.send_after(flow, body, Instant::ZERO)
    }

    /// The same, for one that must not pass what arrives at `earliest`.
    pub fn send_after(&mut self, flow: Flow, body: Body, earliest: Instant) -> bool {
        let count = self.loose.entry((flow.from.host, flow.to.host, body.transport())).or_default();
        let message = std::mem::replace(count, *count + 1);
        let segment = u32::from(body.transport() == Transport::Stream);
        let Some(passage) = self.cross(flow, &body, (message, segment, 0)) else { return false };
        if passage.is_duplicated && matches!(body, Body::Datagram(_)) {
            self.expect(passage.arrival, flow, body.clone());
        }
        self.expect(passage.arrival.max(earliest), flow, body);
        true
    }

    /// Makes an attempt at a stream's `message`. Gives the time of its arrival, or else gives it back.
    pub fn send_in_order(
        &mut self,
        flow: Flow,
        body: Body,
        (message, attempt): (u64, u32),
        earliest: Instant,
    ) -> Result<Instant, Body> {
        let Some(passage) = self.cross(flow, &body, (message, 0, attempt)) else {
            return Err(body);
        };
        let arrival = passage.arrival.max(earliest);
        self.expect(arrival, flow, body);
        Ok(arrival)
    }

    fn cross(&self, flow: Flow, body: &Body, label: (u64, u32, u32)) -> Option<Passage> {
        let (Flow { from, to, connection }, (message, segment, attempt)) = (flow, label);
        let passage = match from.host == to.host {
            true => Some(Passage { arrival: self.now(), is_duplicated: false }),
            false => self.machine.carry(&IpPacket {
                from: from.address.ip(),
                to: to.address.ip(),
                is_stream: body.transport() == Transport::Stream,
                len: body.len(),
                connection,
                message,
                segment,
                attempt,
            }),
        };
        let [from, to] =
            [from, to].map(|end| (end.host as u64) << 16 | u64::from(end.address.port()));
        let kind = BodyDiscriminants::from(body) as u64;
        let what = (body.len() as u64) << 8 | kind << 1 | u64::from(passage.is_some());
        self.machine.record_traffic([from << 32 | to, what]);
        passage
    }

    fn expect(&mut self, arrival: Instant, flow: Flow, body: Body) {
        self.sent += 1;
        self.in_flight.insert((arrival, self.sent), (flow, body));
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.first_key_value().map(|((arrival, _), _)| *arrival)
    }

    /// Takes a packet that has arrived.
    pub fn receive(&mut self) -> Option<(Flow, Body)> {
        let now = self.now();
        self.in_flight.first_entry().filter(|first| first.key().0 <= now).map(|it| it.remove())
    }
}
