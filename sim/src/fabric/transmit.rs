//! A packet's way from one port to another: time on the links, and the faults that it meets.

use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;

use super::switched::Receiver;
use super::{Fabric, discard};
use crate::clock::After;
use crate::env::Env;
use crate::fault::{Crossing, Verdict};
use crate::id::{LinkId, PortId};
use crate::outbox::{Event, Why};
use crate::topology::{Target, Topology};
use crate::wire::{Discard, Grh, Label, Packet};
use crate::{Fate, PacketKey, observe};

/// When a packet was on its sender's link.
#[derive(Clone, Copy)]
struct Departure {
    start: Instant,
    end: Instant,
    bytes: usize,
}

impl Fabric {
    /// Puts a packet on its port's link, behind whatever is on it.
    #[inline(always)]
    pub fn transmit(&mut self, env: &mut Env, mut packet: Box<Packet>, target: Target) {
        let (now, port) = (env.now(), &env.topology[packet.from]);
        if !self.has_traffic {
            let is_own = |to: PortId| env.topology[to].host == port.host;
            self.has_traffic = !matches!(target, Target::Port(to) if is_own(to));
        }
        if let Some(outage) = port.outage {
            return self.lose_at_dead_port(env, packet, target, outage);
        }
        env.faults.keep_placed(&env.topology);
        packet.route.slid = port.lid;
        let stale =
            |grh: &Grh| grh.sgid_index != port.ip_gid_index && port.gid(grh.sgid_index).is_none();
        if packet.route.grh.as_ref().is_some_and(stale) {
            return self.abandon(env, packet, target, Discard::SourceGidMoved);
        }
        let link = &mut self.links[packet.from];
        let (start, bytes) = (link.free_at.max(now), packet.encoded_len(port.link_layer));
        let departure = Departure { start, end: start.after(port.link.time_for(bytes)), bytes };
        link.free_at = departure.end;
        link.counters.sent += 1;
        link.counters.sent_bytes += bytes as u64;
        let oversized = packet.payload.len() > port.link.mtu.bytes();
        env.trace.counters.packets += 1;
        (packet.number, packet.wire_len) = (env.trace.counters.packets, bytes as u32);
        env.trace.record(start, packet.digest());
        env.show_packet(&packet, target, observe::Event::Transmitted);
        match target {
            _ if oversized => self.abandon(env, packet, target, Discard::AboveOwnMtu),
            Target::Nowhere => self.abandon(env, packet, target, Discard::NoSuchLid),
            Target::Port(to) if env.topology[to].lid != packet.route.dlid => {
                self.abandon(env, packet, target, Discard::LidMoved);
            }
            Target::Port(to) => self.forward(env, packet, to, departure),
            Target::Group => self.replicate(env, packet, departure),
        }
    }

    /// The packets of a dead port vanish, taking no time.
    #[cold]
    fn lose_at_dead_port(&mut self, env: &mut Env, packet: Box<Packet>, to: Target, why: Discard) {
        let port = &env.topology[packet.from];
        env.trace.counters.dropped += u64::from(!port.is_link_up());
        // What the teardown of a crashed host would say, a real one never tries to.
        if !env.topology[port.host].crashed {
            env.emit(undelivered(&packet, to, why));
            let reason = why.text();
            env.show_packet(&packet, to, |packet| observe::Event::Unsent { packet, reason });
        }
        self.pool.give(packet);
    }

    /// Discards a packet before any port has it.
    #[cold]
    fn abandon(&mut self, env: &mut Env, packet: Box<Packet>, target: Target, reason: Discard) {
        env.emit(undelivered(&packet, target, reason));
        discard(env, &packet, target, reason);
        self.pool.give(packet);
    }

    #[inline(never)]
    fn replicate(&mut self, env: &mut Env, mut packet: Box<Packet>, departure: Departure) {
        if let Some(grh) = &packet.route.grh {
            env.emit(Event::Multicast { group: grh.dgid, from: packet.from });
        }
        let ports = self.groups.receivers(&packet.route).filter(|to| *to != packet.from);
        if self.network.is_some() {
            let receivers: Vec<_> =
                ports.filter_map(|to| Some((to, judge(env, &packet, to, None)?))).collect();
            if !receivers.is_empty() {
                let copy = self.pool.copy(&packet);
                self.in_switches(env, |network, io| network.inject(io, copy, &receivers));
            }
        } else {
            for to in ports.collect::<SmallVec<[_; 16]>>() {
                let copy = self.pool.copy(&packet);
                self.forward(env, copy, to, departure);
            }
        }
        packet.looped_back = true;
        self.enqueue(env, packet.from, departure.end, packet);
    }

    #[inline(always)]
    fn forward(&mut self, env: &mut Env, packet: Box<Packet>, to: PortId, departure: Departure) {
        if !env.faults.is_empty() || env.trace.is_observed() || self.network.is_some() {
            return self.forward_past_faults(env, packet, to, departure);
        }
        record_fate(env, packet.from, to, Fate::empty());
        let arrival = self.cross_switch(&env.topology, packet.from, to, departure);
        self.enqueue(env, to, arrival, packet);
    }

    #[inline(never)]
    fn forward_past_faults(
        &mut self,
        env: &mut Env,
        packet: Box<Packet>,
        to: PortId,
        departure: Departure,
    ) {
        let Some(verdict) = judge(env, &packet, to, None) else { return self.pool.give(packet) };
        if self.network.is_some() {
            self.in_switches(env, |network, io| network.inject(io, packet, &[(to, verdict)]));
            return;
        }
        let arrival = self.cross_switch(&env.topology, packet.from, to, departure);
        self.land(env, packet, (to, verdict), arrival);
    }

    /// Has a packet that is past the switches arrive, as the faults have decided.
    pub(super) fn land(
        &mut self,
        env: &mut Env,
        mut packet: Box<Packet>,
        (to, verdict): Receiver,
        arrival: Instant,
    ) {
        if env.faults.is_empty() {
            return self.enqueue(env, to, arrival, packet);
        }
        let (from, fate) = (packet.from, verdict.fate);
        let arrival = self.keep_order((from, to), arrival, verdict.delay) + verdict.hold;
        packet.corrupted = fate.contains(Fate::CORRUPTED);
        env.trace.counters.reordered += u64::from(fate.contains(Fate::REORDERED));
        let duplicate = fate.contains(Fate::DUPLICATED).then(|| {
            let mut duplicate = self.pool.copy(&packet);
            duplicate.label.attempt |= Label::OF_DUPLICATE;
            env.trace.counters.duplicated += 1;
            duplicate
        });
        for packet in [packet].into_iter().chain(duplicate) {
            // The fault may have ended while the packet was among the switches.
            match verdict.holder.filter(|fault| env.faults.window(*fault).contains(&env.now())) {
                Some(fault) => self.held.push((fault, to, arrival, packet)),
                None => self.enqueue(env, to, arrival, packet),
            }
        }
    }

    /// Delays an arrival, and keeps it behind the delayed packets before it.
    fn keep_order(&mut self, ports: (PortId, PortId), at: Instant, delay: Duration) -> Instant {
        if delay.is_zero() {
            return self.delayed_until.get(&ports).map_or(at, |last| at.max(*last));
        }
        let last = self.delayed_until.entry(ports).or_default();
        *last = (at + delay).max(*last);
        *last
    }

    /// Queues a packet in the switch, and gives the time of its arrival.
    #[inline(always)]
    fn cross_switch(
        &mut self,
        all: &Topology,
        from: PortId,
        to: PortId,
        sent: Departure,
    ) -> Instant {
        let (down, receiver) = (&all[to].link, &mut self.links[to]);
        let drained = receiver.drained_at.max(sent.start).after(down.time_for(sent.bytes));
        receiver.drained_at = drained;
        let room_at = Instant::from_nanos(drained.as_nanos().saturating_sub(down.buffer_time));
        let sender = &mut self.links[from];
        sender.free_at = sender.free_at.max(room_at);
        drained.max(sent.end).after(all[from].link.latency.midpoint(down.latency))
    }
}

/// One copy of a packet, as the faults know it.
pub(super) fn crossing(
    topology: &Topology,
    [from, to]: [PortId; 2],
    kind: crate::PacketKind,
    Label { connection, message, segment, attempt, slack }: Label,
    serial: u64,
) -> Crossing {
    let ([sender, host], receiver) =
        ([from, to].map(|port| topology[port].host.number()), topology[to].ordinal);
    let key =
        PacketKey { from: sender, to: host, receiver, connection, kind, message, segment, attempt };
    Crossing { from, to, link: None, key, serial, slack }
}

pub(super) fn crossing_of(topology: &Topology, packet: &Packet, to: PortId) -> Crossing {
    crossing(topology, [packet.from, to], packet.kind(), packet.label, packet.number)
}

/// Has one receiver's copy meet the faults, as it leaves its port or crosses a link between
/// switches. There is no verdict if they drop it.
pub(super) fn judge(
    env: &mut Env,
    packet: &Packet,
    to: PortId,
    link: Option<LinkId>,
) -> Option<Verdict> {
    let crossing = Crossing { link, ..crossing_of(&env.topology, packet, to) };
    let verdict = env.faults.judge(&mut env.clock, &env.topology, &mut env.trace, &crossing);
    let (key, fate) = (crossing.key, verdict.fate);
    record_fate(env, packet.from, to, fate);
    let lost_to = || verdict.destroyer.map(|fault| env.faults.id(fault));
    match link {
        None => env.trace.emit(env.clock.now(), || observe::Event::Decided {
            key,
            fate,
            lost_to: lost_to(),
        }),
        Some(_) if fate.contains(Fate::DROPPED) && env.trace.is_observed() => {
            let reason = &format!("it was lost to the fault {}", lost_to().unwrap_or_default());
            env.show_packet(packet, Target::Port(to), |packet| observe::Event::Discarded {
                packet,
                reason,
            });
        }
        Some(_) => {}
    }
    if let Some(why) = verdict.destroyer.map(Why::Lost) {
        env.emit(Event::Dropped { packet: packet.into(), to: Some(to), why });
    }
    env.trace.counters.dropped += u64::from(fate.contains(Fate::DROPPED));
    (!fate.contains(Fate::DROPPED)).then_some(verdict)
}

#[inline(always)]
fn record_fate(env: &mut Env, from: PortId, to: PortId, fate: Fate) {
    env.record([fate_word(from, to, fate)]);
}

#[inline(always)]
pub(super) fn fate_word(from: PortId, to: PortId, fate: Fate) -> u64 {
    u64::from(from.0) << 40 | u64::from(to.0) << 8 | u64::from(fate.bits())
}

fn undelivered(packet: &Packet, target: Target, reason: Discard) -> Event {
    Event::Dropped { packet: packet.into(), to: target.port(), why: Why::Undelivered(reason) }
}
