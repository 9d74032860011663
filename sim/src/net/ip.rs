//! The way of TCP and UDP from one port to another. Whoever sends them keeps their contents, and
//! is only told when each arrives.
//!
//! They have the links' latency and bandwidth, but queue apart from RDMA and are not counted with it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use verbsim_verbs::Instant;

use super::PortId;
use crate::clock::After;
use crate::fault::Crossing;
use crate::host::HostId;
use crate::wire::Kind;
use crate::world::Core;
use crate::{Fate, PacketKey, PacketKind};

/// About what the link's, IP's and the transport's headers take.
const HEADERS: usize = 66;
/// Sets the serial numbers of these packets apart from RDMA's.
const FIRST_SERIAL: u64 = 1 << 63;

/// A datagram, or a piece of a stream. The last four fields name it in a [`Decision`](crate::Decision).
#[derive(Debug, Clone, Copy)]
pub struct IpPacket {
    /// The sending port's address.
    pub from: IpAddr,
    /// The receiving port's.
    pub to: IpAddr,
    /// Whether it is TCP's.
    pub is_stream: bool,
    /// The size of its payload.
    pub len: usize,
    /// Which of the connections between the two hosts it belongs to.
    pub connection: u32,
    /// Its place in that.
    pub message: u64,
    /// Tells apart series of messages.
    pub segment: u32,
    /// How often it was sent before.
    pub attempt: u32,
}

/// How a packet gets through.
#[derive(Debug, Clone, Copy)]
pub struct Passage {
    /// When.
    pub arrival: Instant,
    /// Whether it arrives twice.
    pub is_duplicated: bool,
}

/// Which of the networks a packet is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Fabric,
    Management,
}

#[derive(Default)]
pub(crate) struct IpQueues {
    sent: u64,
    /// When each port will have sent, and received, all that it has been given.
    egress: BTreeMap<(Lane, PortId), Instant>,
    ingress: BTreeMap<(Lane, PortId), Instant>,
    /// When the last packet between two ports arrives, unless it was reordered.
    last_arrival: BTreeMap<(PortId, PortId), Instant>,
}

impl Core {
    /// Sends a packet now. `None` if it never arrives.
    pub fn carry_ip(&mut self, packet: &IpPacket) -> Option<Passage> {
        self.keep_faults_placed();
        let kind = PacketKind(if packet.is_stream { Kind::Tcp } else { Kind::Udp });
        // As in Linux, the destination alone decides which network a packet takes.
        let manager = self.managed_at(packet.from);
        if let Some(to) = self.managed_at(packet.to) {
            let from = manager.or_else(|| Some(self.ports[self.port_by_ip(packet.from)?].host))?;
            return self.carry_management(kind, [from, to], packet.len + HEADERS);
        }
        let to = self.port_by_ip(packet.to)?;
        let from = match manager.map(|host| host.number()) {
            Some(host) => {
                self.port_by_place(host, self.ports[to].ordinal).or(self.port_by_place(host, 0))?
            }
            None => self.port_by_ip(packet.from)?,
        };
        if let Some(reason) = self.ip_outage(from) {
            self.note_ip_outage(kind, [from, to], from, reason);
            return None;
        }
        let key = PacketKey {
            from: self.ports[from].host.number(),
            to: self.ports[to].host.number(),
            receiver: self.ports[to].ordinal,
            connection: packet.connection,
            kind,
            message: packet.message,
            segment: packet.segment,
            attempt: packet.attempt,
        };
        self.ip_queues.sent += 1;
        let crossing = Crossing { from, to, key, serial: FIRST_SERIAL + self.ip_queues.sent };
        let verdict = self.faults.judge(&mut self.clock, &mut self.trace, &crossing);
        let released = verdict.holder.map_or(Instant::ZERO, |fault| self.faults.end_of(fault));
        if let Some(fault) =
            verdict.destroyer.or(verdict.holder.filter(|_| released == Instant::MAX))
        {
            self.note_ip_loss(kind, [from, to], fault);
            return None;
        }
        if let Some(reason) = self.ip_outage(to) {
            self.note_ip_outage(kind, [from, to], to, reason);
            return None;
        }
        let arrival = self.queue_ip(Lane::Fabric, [from, to], packet.len + HEADERS) + verdict.delay;
        let last = self.ip_queues.last_arrival.entry((from, to)).or_default();
        *last = arrival.max(*last);
        Some(Passage {
            arrival: (*last + verdict.hold).max(released),
            is_duplicated: verdict.fate.contains(Fate::DUPLICATED),
        })
    }

    /// When no more than so many bytes will wait to leave any of a host's ports.
    pub fn ip_room_at(&self, host: HostId, bytes: usize) -> Instant {
        let room_at = |(lane, port): (Lane, PortId)| {
            let sent = self.ip_queues.egress.get(&(lane, port))?.as_nanos();
            Some(Instant::from_nanos(sent.saturating_sub(self.ports[port].link.time_for(bytes))))
        };
        let ports = self.hosts[host].ports.clone().map(PortId);
        let queues = ports.flat_map(|port| [(Lane::Fabric, port), (Lane::Management, port)]);
        queues.filter_map(room_at).max().unwrap_or(Instant::ZERO)
    }

    /// Gives the time at which so many bytes have crossed both links.
    pub(super) fn queue_ip(
        &mut self,
        lane: Lane,
        [from, to]: [PortId; 2],
        bytes: usize,
    ) -> Instant {
        let (up, down, queues) = (self.ports[from].link, self.ports[to].link, &mut self.ip_queues);
        let sent = queues.egress.entry((lane, from)).or_default();
        let start = self.clock.now().max(*sent);
        *sent = start.after(up.time_for(bytes));
        let received = queues.ingress.entry((lane, to)).or_default();
        *received = start.max(*received).after(down.time_for(bytes));
        (*received).max(*sent).after(up.latency.midpoint(down.latency))
    }

    /// A fatal error takes only a device's RDMA away, and leaves its network interfaces.
    fn ip_outage(&self, port: PortId) -> Option<&'static str> {
        let (state, reason) = (&self.ports[port], self.outage(port)?);
        let is_out = state.outages > 0
            || self.hosts[state.host].crashed
            || self.devices[state.device].removed;
        is_out.then_some(reason)
    }
}
