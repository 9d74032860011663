//! Decides the fate of each packet.

use std::time::Duration;

use smallvec::SmallVec;
use verbsim_verbs::Instant;

use super::spec::{Choice, Effect, Start};
use super::{ActiveFault, Faults, Filter};
use crate::clock::Clock;
use crate::decision::Draw;
use crate::net::PortId;
use crate::{Fate, PacketKey};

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
}

impl Filter {
    fn picks(&self, crossing: &Crossing) -> bool {
        self.from.contains(&crossing.from.0)
            && self.to.contains(&crossing.to.0)
            && self.packets.contains(crossing.key.kind)
    }
}

impl Faults {
    #[inline]
    pub fn judge(&mut self, clock: &mut Clock, crossing: impl FnOnce() -> Crossing) -> Verdict {
        if self.list.is_empty() { Verdict::default() } else { self.judge_all(clock, &crossing()) }
    }

    fn judge_all(&mut self, clock: &mut Clock, crossing: &Crossing) -> Verdict {
        let mut hitting = SmallVec::<[usize; 4]>::new();
        for (index, fault) in self.list.iter_mut().enumerate() {
            let is_trigger = fault.count_towards_start(index, crossing, clock);
            if !is_trigger && fault.window.contains(&clock.now()) && fault.hits(crossing) {
                hitting.push(index);
            }
        }
        // Nothing else can happen to a packet that is lost.
        let drops = |index: usize| {
            matches!(self.list[index].spec.effect, Effect::Loss | Effect::Partition { .. })
        };
        if hitting.iter().copied().any(drops) {
            hitting.retain(|index| drops(*index));
        }
        let mut verdict = Verdict::default();
        for index in hitting {
            self.list[index].apply(&crossing.key, &mut verdict);
        }
        verdict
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
    /// Says whether this is the packet that the fault waits for, or one before it.
    fn count_towards_start(
        &mut self,
        index: usize,
        crossing: &Crossing,
        clock: &mut Clock,
    ) -> bool {
        let Start::After { nth, .. } = self.spec.start else { return false };
        let (count, last) = self.awaited;
        if count < nth && last != crossing.serial && self.places.trigger.picks(crossing) {
            self.awaited = (count + 1, crossing.serial);
            if count + 1 == nth {
                self.start(index, clock.now(), clock);
            }
        }
        self.awaited.1 == crossing.serial
    }

    fn hits(&mut self, crossing: &Crossing) -> bool {
        if let Effect::Partition { .. } = self.spec.effect {
            let side = |port: PortId| self.places.sides.get(port.0 as usize).copied().flatten();
            return match (side(crossing.from), side(crossing.to)) {
                (Some(from), Some(to)) => from < to || from > to && !self.spec.one_way,
                _ => false,
            };
        }
        if !self.spec.effect.is_per_packet() || !self.places.filter.picks(crossing) {
            return false;
        }
        self.matched += 1;
        let draw = self.draw.for_packet(&crossing.key);
        let chosen = match &self.spec.choice {
            Choice::Rate(rate) => {
                draw.chance(self.spec.burst.map_or(*rate, |b| burst_rate(*rate, b)))
            }
            Choice::Nth(ordinals) => ordinals.contains(&self.matched),
            Choice::Keys(keys) => keys.contains(&crossing.key),
        };
        self.in_burst(chosen, draw, crossing) && !self.spec.except.contains(&crossing.key)
    }

    /// A chosen packet starts a burst, and each of its losses is the last with a chance of 1 in the
    /// mean length.
    fn in_burst(&mut self, chosen: bool, draw: Draw, crossing: &Crossing) -> bool {
        let Some(mean) = self.spec.burst else { return chosen };
        let ports = (crossing.from, crossing.to);
        let lost = self.bursts.remove(&ports) || chosen;
        if lost && !draw.and(1).chance(1.0 / mean) {
            self.bursts.insert(ports);
        }
        lost
    }

    fn apply(&mut self, key: &PacketKey, verdict: &mut Verdict) {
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
            _ => Fate::DROPPED,
        };
    }
}

/// The chance that a burst starts, such that bursts of this mean length lose `rate` of all packets.
fn burst_rate(rate: f64, mean: f64) -> f64 {
    rate / (mean * (1.0 - rate) + rate)
}
