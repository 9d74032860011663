//! A packet's way from one port to another: time on the links, and the faults that it meets.

use verbsim_verbs::Instant;

use super::{PortId, Target};
use crate::adapter::{Discard, discard};
use crate::clock::{After, Timer};
use crate::fault::Crossing;
use crate::wire::{Grh, Packet};
use crate::world::Core;
use crate::{Event, Fate, PacketKey};

/// When a packet was on its sender's link.
#[derive(Clone, Copy)]
struct Departure {
    start: Instant,
    end: Instant,
    bytes: usize,
}

impl Core {
    /// Puts a packet on its port's link, behind whatever is on it.
    pub fn transmit(&mut self, mut packet: Box<Packet>, target: Target) {
        self.keep_faults_placed();
        let (now, link_layer) = (self.clock.now(), self.link_layer());
        let port = &mut self.ports[packet.from];
        packet.route.slid = port.lid;
        let stale = |grh: &Grh| grh.sgid_index != 0 && grh.sgid_index != port.ip_gid_index;
        if packet.route.grh.as_ref().is_some_and(stale) {
            return self.abandon(packet, target, "its source GID has moved to another index");
        }
        let (start, bytes) = (port.egress.free_at.max(now), packet.wire_len(link_layer));
        let departure = Departure { start, end: start.after(port.link.time_for(bytes)), bytes };
        port.egress.free_at = departure.end;
        port.counters.sent += 1;
        port.counters.sent_bytes += bytes as u64;
        let oversized = packet.payload.len() > port.link.mtu.bytes();
        self.trace.counters.packets += 1;
        packet.number = self.trace.counters.packets;
        self.trace.record(start, packet.digest());
        self.show_packet(&packet, target, Event::Transmitted);
        match target {
            _ if oversized => self.abandon(packet, target, "it is larger than its own port's MTU"),
            Target::Nowhere => self.abandon(packet, target, discard::NO_SUCH_LID),
            Target::Port(to) if self.ports[to].lid != packet.route.dlid => {
                self.abandon(packet, target, "its destination has another LID now");
            }
            Target::Port(to) => self.forward(packet, to, departure),
            Target::Group => self.replicate(packet, departure),
        }
    }

    /// Discards a packet before any port has it.
    #[cold]
    fn abandon(&mut self, packet: Box<Packet>, target: Target, reason: Discard) {
        self.note_undelivered(&packet, target, reason);
        self.discard(packet, target, reason);
    }

    #[inline(never)]
    fn replicate(&mut self, mut packet: Box<Packet>, departure: Departure) {
        self.note_multicast(&packet);
        let mut receivers = std::mem::take(&mut self.scratch_ports);
        receivers.extend(self.groups.receivers(&packet.route).filter(|to| *to != packet.from));
        for to in receivers.drain(..) {
            let copy = self.pool.copy(&packet);
            self.forward(copy, to, departure);
        }
        self.scratch_ports = receivers;
        packet.looped_back = true;
        self.enqueue(packet.from, departure.end, packet);
    }

    #[inline(always)]
    fn forward(&mut self, packet: Box<Packet>, to: PortId, departure: Departure) {
        let from = packet.from;
        if !self.faults.meet_packets() && self.trace.observers.is_empty() {
            self.record_fate(from, to, Fate::empty());
            let arrival = self.cross_switch(from, to, departure);
            return self.enqueue(to, arrival, packet);
        }
        self.forward_past_faults(packet, to, departure);
    }

    #[inline(always)]
    fn record_fate(&mut self, from: PortId, to: PortId, fate: Fate) {
        let word = u64::from(from.0) << 40 | u64::from(to.0) << 8 | u64::from(fate.bits());
        self.trace.record(self.clock.now(), [word]);
    }

    #[inline(never)]
    fn forward_past_faults(&mut self, mut packet: Box<Packet>, to: PortId, departure: Departure) {
        let (from, now) = (packet.from, self.clock.now());
        let (sender, receiver) = (&self.ports[from], &self.ports[to]);
        let key = PacketKey {
            from: sender.host.number(),
            to: receiver.host.number(),
            receiver: receiver.ordinal,
            connection: packet.label.connection,
            kind: packet.kind(),
            message: packet.label.message,
            segment: packet.label.segment,
            attempt: packet.label.attempt,
        };
        let crossing = Crossing { from, to, key, serial: self.trace.counters.packets };
        let verdict = self.faults.judge(&mut self.clock, &mut self.trace, &crossing);
        let fate = verdict.fate;
        self.record_fate(from, to, fate);
        let lost_to = || verdict.destroyer.map(|fault| self.faults.id(fault));
        self.trace.emit(now, || Event::Decided { key, fate, lost_to: lost_to() });
        if let Some(fault) = verdict.destroyer {
            self.note_loss(&packet, to, fault);
        }
        if fate.contains(Fate::DROPPED) {
            self.trace.counters.dropped += 1;
            return self.pool.give(packet);
        }

        let arrival = self.cross_switch(from, to, departure);
        let arrival = self.faults.keep_order(from, to, arrival, verdict.delay);
        packet.corrupted = fate.contains(Fate::CORRUPTED);
        self.trace.counters.reordered += u64::from(fate.contains(Fate::REORDERED));
        let duplicate = fate.contains(Fate::DUPLICATED).then(|| self.pool.copy(&packet));
        let send_on = |core: &mut Self, packet| match verdict.holder {
            Some(fault) => core.faults.hold(fault, to, arrival + verdict.hold, packet),
            None => core.enqueue(to, arrival + verdict.hold, packet),
        };
        send_on(self, packet);
        if let Some(mut duplicate) = duplicate {
            self.trace.counters.duplicated += 1;
            duplicate.label = duplicate.label.of_duplicate();
            send_on(self, duplicate);
        }
    }

    /// Queues a packet in the switch, and gives the time of its arrival.
    #[inline(always)]
    fn cross_switch(&mut self, from: PortId, to: PortId, departure: Departure) -> Instant {
        let receiver = &mut self.ports[to];
        let link = receiver.link;
        let queued_at = receiver.ingress.drained_at.max(departure.start);
        let drained = queued_at.after(link.time_for(departure.bytes));
        receiver.ingress.drained_at = drained;
        let sender = &mut self.ports[from];
        let room_at = Instant::from_nanos(drained.as_nanos().saturating_sub(link.buffer_time));
        sender.egress.free_at = sender.egress.free_at.max(room_at);
        drained.max(departure.end).after(sender.link.latency.midpoint(link.latency))
    }

    #[inline(always)]
    pub fn enqueue(&mut self, to: PortId, arrival: Instant, packet: Box<Packet>) {
        let ingress = &mut self.ports[to].ingress;
        let queue = &mut ingress.in_flight;
        if queue.back().is_none_or(|(last, _)| *last <= arrival) {
            queue.push_back((arrival, packet));
        } else {
            let place = queue.partition_point(|(other, _)| *other <= arrival);
            crate::seldom(|| queue.insert(place, (arrival, packet)));
        }
        ingress.alarm.set(&mut self.clock, queue[0].0, Timer::Arrival(to));
    }

    /// Takes a packet that has reached the port, or else sets the timer for the next.
    #[inline(always)]
    pub fn next_arrival(&mut self, port: PortId) -> Option<Box<Packet>> {
        let ingress = &mut self.ports[port].ingress;
        let (arrival, _) = ingress.in_flight.front()?;
        if *arrival > self.clock.now() {
            ingress.alarm.set(&mut self.clock, *arrival, Timer::Arrival(port));
            return None;
        }
        ingress.in_flight.pop_front().map(|(_, packet)| packet)
    }

    #[cold]
    pub fn discard(&mut self, packet: Box<Packet>, target: Target, reason: &str) {
        self.note_discard(&packet, target, reason);
        self.pool.give(packet);
    }

    #[cold]
    pub fn note_discard(&mut self, packet: &Packet, target: Target, reason: &str) {
        self.trace.counters.discarded += 1;
        self.trace.record(self.clock.now(), packet.digest());
        self.show_packet(packet, target, |packet| Event::Discarded { packet, reason });
    }
}
