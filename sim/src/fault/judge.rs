//! Decides the fate of each packet.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;

use super::choose::Offer;
use super::place::Filter;
use super::{ActiveFault, Choice, Effect, Faults, Stage, Start};
use crate::clock::Clock;
use crate::net::PortId;
use crate::trace::Trace;
use crate::wire::Packet;
use crate::world::Core;
use crate::{Fate, PacketKey, Packets};

/// One copy of a packet, between two ports.
pub(crate) struct Crossing {
    pub from: PortId,
    pub to: PortId,
    pub key: PacketKey,
    /// The same for all the copies of a multicast.
    pub serial: u64,
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub fate: Fate,
    /// Lateness that later packets share.
    pub delay: Duration,
    /// Lateness that they do not.
    pub hold: Duration,
    /// The fault that keeps it until it is released.
    pub holder: Option<usize>,
    /// The first fault that drops or corrupts it.
    pub destroyer: Option<usize>,
}

impl Filter {
    fn picks(&self, crossing: &Crossing) -> bool {
        self.from.contains(&crossing.from.0)
            && self.to.contains(&crossing.to.0)
            && self.packets.contains(crossing.key.kind)
    }

    /// Whether a packet is among those that it numbers. TCP and UDP are only if they are asked for,
    /// so that a program's setup shifts no RDMA packet's number.
    fn counts(&self, crossing: &Crossing) -> bool {
        self.picks(crossing) && !(crossing.key.kind.is_ip() && self.packets == Packets::All)
    }
}

impl Faults {
    /// Whether there is any, so that packets must be judged.
    #[inline]
    pub fn meet_packets(&self) -> bool {
        !self.list.is_empty()
    }

    pub fn judge(&mut self, clock: &mut Clock, trace: &mut Trace, crossing: &Crossing) -> Verdict {
        let mut hitting = SmallVec::<[usize; 4]>::new();
        for index in 0..self.list.len() {
            let (fault, now) = (&mut self.list[index], clock.now());
            let is_trigger = fault.count_towards_start(index, crossing, clock);
            if !is_trigger && fault.window.contains(&now) && self.hits(index, crossing, trace, now)
            {
                hitting.push(index);
            }
        }
        if hitting.is_empty() {
            return Verdict::default();
        }
        trace.note_mishap(clock.now());
        // Nothing else can happen to a packet that is lost.
        let drops = |index: usize| {
            matches!(self.list[index].spec.effect, Effect::Loss | Effect::Partition { .. })
        };
        if hitting.iter().copied().any(drops) {
            hitting.retain(|index| drops(*index));
        }
        let mut verdict = Verdict::default();
        for index in hitting {
            self.list[index].apply(index, &crossing.key, &mut verdict);
        }
        verdict
    }

    /// Has a packet meet the first partition that stands between all the ports of two hosts.
    pub fn part_hosts(
        &mut self,
        trace: &mut Trace,
        now: Instant,
        [from, to]: [Range<u32>; 2],
    ) -> Option<usize> {
        let index = self.list.iter().position(|fault| {
            let is_cut_off = |from| to.clone().all(|to| fault.parts(PortId(from), PortId(to)));
            fault.window.contains(&now) && from.clone().all(is_cut_off)
        })?;
        trace.note_mishap(now);
        self.list[index].hits += 1;
        Some(index)
    }

    fn hits(&mut self, index: usize, crossing: &Crossing, trace: &mut Trace, now: Instant) -> bool {
        let fault = &self.list[index];
        if let Effect::Partition { .. } = fault.spec.effect {
            return fault.parts(crossing.from, crossing.to);
        }
        if !fault.spec.effect.is_per_packet() || !fault.considers(crossing) {
            return false;
        }
        let key = &crossing.key;
        let ports = Some((crossing.from, crossing.to, key.kind.is_ip()));
        let offer =
            Offer { key: &key.into(), draw: fault.draw.for_packet(key), weight: 1.0, ports };
        self.offer(index, &offer, trace, now)
    }

    /// When a fault ends, as far as is known.
    pub fn end_of(&self, index: usize) -> Instant {
        self.list[index].window.end
    }

    pub fn hold(&mut self, holder: usize, to: PortId, arrival: Instant, packet: Box<Packet>) {
        self.list[holder].held.push((to, arrival, packet));
    }

    /// Delays an arrival, and keeps it behind the delayed packets before it.
    #[inline]
    pub fn keep_order(
        &mut self,
        from: PortId,
        to: PortId,
        at: Instant,
        delay: Duration,
    ) -> Instant {
        if delay.is_zero() {
            return self.delayed_until.get(&(from, to)).map_or(at, |last| at.max(*last));
        }
        let last = self.delayed_until.entry((from, to)).or_default();
        *last = (at + delay).max(*last);
        *last
    }
}

impl ActiveFault {
    /// Whether it is a partition that stops what one port sends to another.
    fn parts(&self, from: PortId, to: PortId) -> bool {
        let side = |port: PortId| self.places.sides.get(port.0 as usize).copied().flatten();
        side(from)
            .zip(side(to))
            .is_some_and(|(from, to)| from < to || from > to && !self.spec.one_way)
    }

    /// Whether it is offered the decision about a packet.
    fn considers(&self, crossing: &Crossing) -> bool {
        let filter = &self.places.filter;
        match self.spec.choice {
            Choice::Rate(_) => filter.picks(crossing),
            Choice::Keys(_) if self.places.lists_ip => filter.picks(crossing),
            Choice::Keys(_) | Choice::Nth(_) => filter.counts(crossing),
        }
    }

    /// Says whether this is the packet that the fault waits for, or one before it.
    fn count_towards_start(
        &mut self,
        index: usize,
        crossing: &Crossing,
        clock: &mut Clock,
    ) -> bool {
        let Start::After { nth, .. } = self.spec.start else { return false };
        let (count, last) = self.awaited;
        if count < nth && last != crossing.serial && self.places.trigger.counts(crossing) {
            self.awaited = (count + 1, crossing.serial);
            if count + 1 == nth && self.stage == Stage::Waiting {
                self.start(index, clock.now(), clock);
            }
        }
        self.awaited.1 == crossing.serial
    }

    fn apply(&mut self, index: usize, key: &PacketKey, verdict: &mut Verdict) {
        self.hits += 1;
        let up_to = |most: Duration| {
            let most = most.as_nanos().try_into().unwrap_or(u64::MAX);
            Duration::from_nanos(self.draw.for_packet(key).and(2).up_to(most))
        };
        verdict.fate |= match self.spec.effect {
            Effect::Duplicate => Fate::DUPLICATED,
            Effect::Corrupt => Fate::CORRUPTED,
            Effect::Reorder { by } => {
                verdict.hold = verdict.hold.saturating_add(up_to(by));
                Fate::REORDERED
            }
            Effect::Delay { by, jitter } => {
                verdict.delay = verdict.delay.saturating_add(by).saturating_add(up_to(jitter));
                Fate::DELAYED
            }
            Effect::Hold => {
                verdict.holder.get_or_insert(index);
                Fate::DELAYED
            }
            _ => Fate::DROPPED,
        };
        if verdict.fate.intersects(Fate::DROPPED | Fate::CORRUPTED) {
            verdict.destroyer.get_or_insert(index);
        }
    }
}

impl Core {
    /// Sends on the packets that a fault holds, and says how many.
    pub(super) fn release_packets(&mut self, index: usize) -> usize {
        let (held, now) = (std::mem::take(&mut self.faults.list[index].held), self.clock.now());
        let count = held.len();
        held.into_iter()
            .for_each(|(to, arrival, packet)| self.enqueue(to, arrival.max(now), packet));
        count
    }
}
