//! Carries the packets that an adapter has coalesced, as it would have carried each.

use verbsim_verbs::Instant;

use super::Fabric;
use super::transmit::fate_word;
use crate::Fate;
use crate::clock::After;
use crate::env::Env;
use crate::id::PortId;
use crate::wire::{COALESCED, Packet};

/// The nanoseconds that each of a row of like packets takes on a link, and then to arrive.
#[derive(Clone, Copy)]
pub(crate) struct Cadence {
    pub each: u64,
    pub latency: u64,
}

impl Fabric {
    /// Notes that anything may have changed, so that earlier packets prove nothing about later ones.
    #[inline]
    pub fn note_disturbance(&mut self, env: &Env) {
        self.disturbed_after = env.trace.counters.packets;
    }

    /// Whether nothing but packets has moved since the one with this number left.
    pub fn is_undisturbed_since(&self, packet: u64) -> bool {
        packet > self.disturbed_after
    }

    pub fn in_flight_to(&self, port: PortId) -> impl Iterator<Item = (Instant, &Packet)> {
        self.links[port].in_flight.iter().map(|(arrival, packet)| (*arrival, &**packet))
    }

    /// That of packets like this one, unless they or their answers would have to wait anywhere.
    pub fn cadence(&self, env: &Env, packet: &Packet, to: PortId) -> Option<Cadence> {
        let (from, now) = (packet.from, env.now());
        let (port, down) = (&env.topology[from], &env.topology[to].link);
        let is_clear = |ports: (PortId, PortId)| {
            self.links[ports.0].free_at.max(self.links[ports.1].drained_at) <= now
                && self.delayed_until.get(&ports).is_none_or(|last| *last <= now)
        };
        let is_plain =
            self.network.is_none() && from != to && port.link.bandwidth == down.bandwidth;
        (is_plain && is_clear((from, to)) && is_clear((to, from))).then(|| Cadence {
            each: port.link.time_for(packet.encoded_len(port.link_layer)),
            latency: port.link.latency.midpoint(down.latency),
        })
    }

    /// Sends the first of [`COALESCED`] packets and its followers. `fill` gives it all their bytes.
    pub fn transmit_coalesced(
        &mut self,
        env: &mut Env,
        mut packet: Box<Packet>,
        (to, Cadence { each, latency }): (PortId, Cadence),
        fill: impl FnOnce(&mut Packet),
    ) {
        let (port, count) = (&env.topology[packet.from], u64::from(COALESCED));
        let (start, first) = (env.now(), packet.psn);
        packet.route.slid = port.lid;
        packet.wire_len = COALESCED * packet.encoded_len(port.link_layer) as u32;
        let fate = fate_word(packet.from, to, Fate::empty());
        for index in 0..COALESCED {
            (packet.psn, packet.ack_request) = (first + index, index + 1 == COALESCED);
            env.trace.record_ahead(start.after(each * u64::from(index)), packet.digest(), fate);
        }
        fill(&mut packet);
        env.trace.counters.packets += count;
        (packet.number, packet.is_coalesced) = (env.trace.counters.packets, true);
        packet.label.segment += COALESCED - 1;

        let (link, end) = (&mut self.links[packet.from], start.after(each * count));
        link.free_at = end;
        link.counters.sent += count;
        link.counters.sent_bytes += u64::from(packet.wire_len);
        self.links[to].drained_at = end;
        self.enqueue(env, to, end.after(latency), packet);
    }
}
