//! The way of TCP and UDP from one port to another. Whoever sends them keeps their contents, and
//! is only told when each arrives.
//!
//! They have the links' latency and bandwidth, but queue apart from RDMA and are not counted with it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use verbsim_verbs::Instant;

use super::switched::Network;
use super::transmit::crossing;
use crate::clock::After;
use crate::env::Env;
use crate::id::{HostId, PortId};
use crate::outbox::{Event, Why};
use crate::topology::Topology;
use crate::wire::{Discard, Kind, Label};
use crate::{Fate, PacketKind};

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
enum Lane {
    Fabric,
    /// An Ethernet interface on each host, with no RDMA device behind it. It shares no link or
    /// switch with the fabric, and only what befalls whole hosts reaches it.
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

impl IpQueues {
    pub(super) fn carry(
        &mut self,
        env: &mut Env,
        network: Option<&mut Network>,
        packet: &IpPacket,
    ) -> Option<Passage> {
        env.faults.keep_placed(&env.topology);
        let kind = PacketKind(if packet.is_stream { Kind::Tcp } else { Kind::Udp });
        let (lane, ends) = route(&env.topology, packet)?;
        let passage = match lane {
            Lane::Fabric => self.cross_fabric(env, network, kind, ends, packet),
            Lane::Management => self.cross_management(env, ends, packet.len),
        };
        passage.map_err(|(at, why)| env.emit(Event::IpDropped { kind, ends, at, why })).ok()
    }

    fn cross_fabric(
        &mut self,
        env: &mut Env,
        network: Option<&mut Network>,
        kind: PacketKind,
        [from, to]: [PortId; 2],
        &IpPacket { len, connection, message, segment, attempt, .. }: &IpPacket,
    ) -> Result<Passage, (PortId, Why)> {
        // A fatal error takes only a device's RDMA away, and leaves its network interfaces.
        let check = |topology: &Topology, port: PortId| match topology[port].outage {
            None | Some(Discard::DeviceFailed) => Ok(()),
            Some(reason) => Err((port, Why::Undelivered(reason))),
        };
        check(&env.topology, from)?;
        self.sent += 1;
        let label = Label { connection, message, segment, attempt, ..Label::default() };
        let mut crossing =
            crossing(&env.topology, [from, to], kind, label, FIRST_SERIAL + self.sent);
        let mut verdict =
            env.faults.judge(&mut env.clock, &env.topology, &mut env.trace, &crossing);
        let network = network.filter(|_| verdict.destroyer.is_none());
        let between =
            network.map_or(Ok(0), |it| it.cross(env, &mut crossing, len + HEADERS, &mut verdict));
        let between = between.map_err(|why| (from, why))?;
        let released = verdict.holder.map_or(Instant::ZERO, |fault| env.faults.window(fault).end);
        if let Some(fault) =
            verdict.destroyer.or(verdict.holder.filter(|_| released == Instant::MAX))
        {
            return Err((from, Why::Lost(fault)));
        }
        check(&env.topology, to)?;
        let arrival = self.queue(env, Lane::Fabric, [from, to], len).after(between) + verdict.delay;
        let last = self.last_arrival.entry((from, to)).or_default();
        *last = arrival.max(*last);
        Ok(Passage {
            arrival: (*last + verdict.hold).max(released),
            is_duplicated: verdict.fate.contains(Fate::DUPLICATED),
        })
    }

    fn cross_management(
        &mut self,
        env: &mut Env,
        ends: [PortId; 2],
        len: usize,
    ) -> Result<Passage, (PortId, Why)> {
        let host = |end: PortId| &env.topology[env.topology[end].host];
        if let Some(end) = ends.into_iter().find(|end| host(*end).crashed) {
            return Err((end, Why::Undelivered(Discard::HostCrashed)));
        }
        let ports = ends.map(|end| host(end).ports.clone());
        if let Some(fault) = env.faults.part_hosts(&mut env.trace, env.clock.now(), ports) {
            return Err((ends[0], Why::Lost(fault)));
        }
        Ok(Passage { arrival: self.queue(env, Lane::Management, ends, len), is_duplicated: false })
    }

    /// When no more than so many bytes will wait to leave any of a host's ports.
    pub fn room_at(&self, topology: &Topology, host: HostId, bytes: usize) -> Instant {
        let room_at = |(lane, port): (Lane, PortId)| {
            let sent = self.egress.get(&(lane, port))?.as_nanos();
            Some(Instant::from_nanos(sent.saturating_sub(topology[port].link.time_for(bytes))))
        };
        let ports = topology[host].port_ids();
        let queues = ports.flat_map(|port| [(Lane::Fabric, port), (Lane::Management, port)]);
        queues.filter_map(room_at).max().unwrap_or(Instant::ZERO)
    }

    /// Gives the time at which a payload of this length has crossed both links.
    fn queue(&mut self, env: &Env, lane: Lane, [from, to]: [PortId; 2], len: usize) -> Instant {
        let (up, down, bytes) = (env.topology[from].link, env.topology[to].link, len + HEADERS);
        let sent = self.egress.entry((lane, from)).or_default();
        let start = env.now().max(*sent);
        *sent = start.after(up.time_for(bytes));
        let received = self.ingress.entry((lane, to)).or_default();
        *received = start.max(*received).after(down.time_for(bytes));
        (*received).max(*sent).after(up.latency.midpoint(down.latency))
    }
}

/// As in Linux, the destination alone decides which network a packet takes.
fn route(topology: &Topology, packet: &IpPacket) -> Option<(Lane, [PortId; 2])> {
    let manager = topology.managed_at(packet.from);
    if let Some(to) = topology.managed_at(packet.to) {
        let from = manager.or_else(|| Some(topology[topology.port_by_ip(packet.from)?].host))?;
        // A host's first port stands for it, and lends its latency and bandwidth.
        return Some((Lane::Management, [from, to].map(|host| topology[host].first_port())));
    }
    let to = topology.port_by_ip(packet.to)?;
    let from = match manager {
        Some(host) => {
            let alike = topology.port_by_place(host.number(), topology[to].ordinal);
            alike.unwrap_or(topology[host].first_port())
        }
        None => topology.port_by_ip(packet.from)?,
    };
    Some((Lane::Fabric, [from, to]))
}
