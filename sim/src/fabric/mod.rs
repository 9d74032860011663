//! The network: the ports' links, joined by one ideal switch or by those of `switched`. It asks the
//! faults for each packet's fate.

mod coalesced;
mod damage;
mod group;
mod ip;
mod switched;
mod transmit;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use coalesced::Cadence;
pub(crate) use damage::AnyLink;
use damage::Degraded;
use group::Groups;
use ip::IpQueues;
pub use ip::{IpPacket, Passage};
pub(crate) use switched::PortNews;
use switched::{Io, Network};
use verbsim_verbs::{Instant, LinkLayer};

use crate::clock::{After, Alarm, Timer};
use crate::env::Env;
use crate::id::{FaultId, PortId};
use crate::outbox::{Event, Why};
use crate::topology::{Target, Topology};
use crate::wire::{COALESCED, Discard, Packet, PacketPool, Route};
use crate::{LinkStats, SwitchStats, observe};

/// The most nanoseconds from the first packet of a train to its last. That is less than one full
/// packet takes at 100 Gb/s, so a train is no more unfair to other flows than one of those.
pub(crate) const LONGEST_TRAIN: u64 = 256;

#[derive(Default)]
pub(crate) struct Fabric {
    pool: PacketPool,
    groups: Groups,
    ip: IpQueues,
    links: Vec<LinkState>,
    /// For each pair of ports with a delayed packet, when the last one arrives.
    delayed_until: BTreeMap<(PortId, PortId), Instant>,
    /// The packets that faults hold, with their receivers and times of arrival.
    held: Vec<(FaultId, PortId, Instant, Box<Packet>)>,
    has_traffic: bool,
    /// How many packets had left when something other than a packet last moved.
    disturbed_after: u64,
    /// Without it, the switch is ideal: it needs no timers, since it knows at once when a packet
    /// will arrive.
    network: Option<Box<Network>>,
    news: PortNews,
    degraded: Degraded,
}

/// Both directions of one port's link.
#[derive(Default)]
struct LinkState {
    /// When the port can next transmit.
    free_at: Instant,
    /// Tells the adapter of that.
    free: Alarm,
    /// The last such time that the switches were to tell it of, in that alarm's place.
    announced: Instant,
    /// When the switch will have passed on all that it holds for the port.
    drained_at: Instant,
    /// Packets on their way to it, by time of arrival. Only the first has a timer.
    in_flight: VecDeque<(Instant, Box<Packet>)>,
    arrival: Alarm,
    /// That alarm is set for the end of a train.
    awaits_train: bool,
    counters: PortCounters,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PortCounters {
    pub sent: u64,
    pub received: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

impl Fabric {
    pub fn new(env: &Env) -> Self {
        let network = env.topology.graph().map(|graph| Box::new(Network::new(env, graph)));
        Self { network, ..Self::default() }
    }

    /// Links the ports that the topology has gained.
    pub fn grow(&mut self, topology: &Topology) {
        self.links.resize_with(topology.port_ids().len(), LinkState::default);
        self.network.iter_mut().for_each(|network| network.grow(topology));
    }

    #[inline(always)]
    pub fn network(&self) -> Option<&Network> {
        self.network.as_deref()
    }

    /// Has the switches take a step, if there are any.
    #[inline(always)]
    fn in_switches<T>(
        &mut self,
        env: &mut Env,
        step: impl FnOnce(&mut Network, &mut Io<'_>) -> T,
    ) -> Option<T> {
        let Self { pool, news, .. } = self;
        Some(step(self.network.as_mut()?, &mut Io { env, pool, news }))
    }

    #[inline(never)]
    pub fn on_switch_timer(&mut self, env: &mut Env) -> &PortNews {
        self.in_switches(env, Network::on_timer);
        &self.news
    }

    /// Has the packets that the switches have brought arrive at their ports.
    #[inline(never)]
    pub fn land_all(&mut self, env: &mut Env) {
        let mut landings = std::mem::take(&mut self.news.landings);
        for frame in landings.drain(..) {
            let verdict = frame.verdict();
            self.land(env, frame.packet, (frame.to, verdict), env.now());
        }
        self.news.landings = landings;
    }

    pub fn news(&mut self) -> &mut PortNews {
        &mut self.news
    }

    /// Arranges for a port to be told when its link, which is busy, is free.
    #[inline(always)]
    pub fn await_free(&mut self, env: &mut Env, port: PortId) {
        let link = &mut self.links[port];
        match &mut self.network {
            None => link.free.set(&mut env.clock, link.free_at, Timer::LinkFree(port)),
            // Their calendar is quicker than the clock, with many ports.
            Some(network) if link.announced != link.free_at => {
                link.announced = link.free_at;
                network.announce_free(env, port, link.free_at);
            }
            Some(_) => {}
        }
    }

    /// Call when a port's `LinkFree` comes up. Says whether that is still meant.
    #[inline(always)]
    pub fn is_freed(&mut self, env: &mut Env, port: PortId) -> bool {
        self.links[port].free.rings(&mut env.clock, Timer::LinkFree(port))
    }

    pub fn stats(&self, env: &Env) -> (Vec<SwitchStats>, Vec<LinkStats>) {
        let full_rate = |link| self.degraded.get(&link).map(|(rate, _)| *rate);
        let both = self.network().zip(env.topology.graph());
        both.map(|(it, graph)| (it.switch_stats(graph), it.link_stats(env, full_rate)))
            .unwrap_or_default()
    }

    /// A blank packet, to be transmitted or recycled.
    #[inline(always)]
    pub fn new_packet(&mut self, route: &Route) -> Box<Packet> {
        self.pool.take(route)
    }

    #[inline(always)]
    pub fn recycle(&mut self, packet: Box<Packet>) {
        self.pool.give(packet);
    }

    pub fn groups(&mut self) -> &mut Groups {
        &mut self.groups
    }

    pub fn ip(&self) -> &IpQueues {
        &self.ip
    }

    /// Sends TCP or UDP now. `None` if it never arrives.
    pub fn carry(&mut self, env: &mut Env, packet: &IpPacket) -> Option<Passage> {
        self.ip.carry(env, self.network.as_deref_mut(), packet)
    }

    #[inline(always)]
    pub fn free_at(&self, port: PortId) -> Instant {
        self.links[port].free_at
    }

    pub fn counters(&self, port: PortId) -> PortCounters {
        self.links[port].counters
    }

    /// Whether any host has sent to another, even in vain.
    pub fn has_traffic(&self) -> bool {
        self.has_traffic
    }

    #[inline(always)]
    fn enqueue(&mut self, env: &mut Env, to: PortId, arrival: Instant, packet: Box<Packet>) {
        let link = &mut self.links[to];
        let queue = &mut link.in_flight;
        let place = match queue.back() {
            Some((last, _)) if *last <= arrival => return queue.push_back((arrival, packet)),
            _ => queue.partition_point(|(other, _)| *other <= arrival),
        };
        queue.insert(place, (arrival, packet));
        if place == 0 {
            link.arrival.set(&mut env.clock, arrival, Timer::Arrival(to));
        }
    }

    /// Sends on the packets that a fault holds, and says how many.
    pub fn release(&mut self, env: &mut Env, holder: FaultId) -> usize {
        let held: Vec<_> = self.held.extract_if(.., |(fault, ..)| *fault == holder).collect();
        let count = held.len();
        for (_, to, arrival, packet) in held {
            self.enqueue(env, to, arrival.max(env.now()), packet);
        }
        count
    }

    /// Has a fuzzer's bytes arrive now, past all faults. The error ends a sentence about them.
    pub fn inject(&mut self, env: &mut Env, to: PortId, bytes: &[u8]) -> Result<(), &'static str> {
        let topology = &env.topology;
        let mut packet = Packet::decode(topology.link_layer(), bytes)?;
        let from = match topology.link_layer() {
            LinkLayer::InfiniBand => topology.port_by_lid(packet.route.slid),
            LinkLayer::Roce | LinkLayer::Iwarp => {
                packet.route.grh.and_then(|grh| topology.port_by_gid(grh.sgid))
            }
        };
        (packet.from, packet.forged) = (from.ok_or("no port has its source address")?, true);
        packet.wire_len = packet.encoded_len(topology.link_layer()) as u32;
        env.record(packet.digest());
        self.enqueue(env, to, env.now(), Box::new(packet));
        Ok(())
    }

    /// Call when a port's timer comes up. Says whether packets are really due there. A train is
    /// handed over whole, when its last packet has come.
    #[inline(always)]
    pub fn has_arrivals(&mut self, env: &mut Env, port: PortId) -> bool {
        let (link, now) = (&mut self.links[port], env.now());
        if !link.arrival.rings(&mut env.clock, Timer::Arrival(port)) {
            return false;
        }
        let (mut packets, mut end) = (link.in_flight.iter(), now);
        if !std::mem::take(&mut link.awaits_train)
            && packets.next().is_some_and(|(_, it)| it.has_follower)
        {
            for (arrival, packet) in packets.take_while(|(at, _)| *at <= now.after(LONGEST_TRAIN)) {
                end = *arrival;
                if !packet.has_follower {
                    break;
                }
            }
        }
        link.awaits_train = end > now;
        if link.awaits_train {
            link.arrival.set(&mut env.clock, end, Timer::Arrival(port));
        }
        !link.awaits_train
    }

    /// Takes a packet that has reached the port, or else sets the timer for the next.
    #[inline(always)]
    pub fn next_arrival(&mut self, env: &mut Env, port: PortId) -> Option<Box<Packet>> {
        let link = &mut self.links[port];
        let (arrival, packet) = link.in_flight.pop_front()?;
        if arrival > env.now() {
            link.in_flight.push_front((arrival, packet));
            link.arrival.set(&mut env.clock, arrival, Timer::Arrival(port));
            return None;
        }
        env.show_packet(&packet, Target::Port(port), observe::Event::Arrived);
        Some(packet)
    }

    /// Makes a port's own checks of a packet that has arrived, and says whether it is addressed to
    /// the port itself or to a group.
    #[inline(always)]
    pub fn admit(&mut self, env: &Env, id: PortId, packet: &Packet) -> Result<Target, Discard> {
        let (port, counters) = (&env.topology[id], &mut self.links[id].counters);
        port.outage.map_or(Ok(()), Err)?;
        if !packet.looped_back {
            counters.received += 1;
            counters.received_bytes += u64::from(packet.wire_len);
        }
        match &packet.route.grh {
            _ if packet.corrupted => Err(Discard::BadIcrc),
            _ if packet.payload.len() > port.link.mtu.bytes() => {
                counters.received += u64::from(packet.is_coalesced) * u64::from(COALESCED - 1);
                packet.is_coalesced.then_some(Target::Port(id)).ok_or(Discard::AbovePortMtu)
            }
            Some(grh) if grh.dgid.is_multicast() => Ok(Target::Group),
            Some(grh) if port.gid_index(grh.dgid).is_none() => Err(Discard::OtherGid),
            _ => Ok(Target::Port(id)),
        }
    }
}

/// Records that a port, or a layer above it, refused a packet.
#[cold]
pub(crate) fn refuse(env: &mut Env, port: PortId, packet: &Packet, reason: Discard) {
    // The fault that corrupted a packet has already been named.
    if !packet.corrupted {
        env.emit(Event::Dropped {
            packet: packet.into(),
            to: Some(port),
            why: Why::Refused(reason),
        });
    }
    discard(env, packet, Target::Port(port), reason);
}

fn discard(env: &mut Env, packet: &Packet, target: Target, reason: Discard) {
    env.trace.counters.discarded += 1;
    env.record(packet.digest());
    let reason = reason.text();
    env.show_packet(packet, target, |packet| observe::Event::Discarded { packet, reason });
}
