//! Offering a decision to a fault.

use std::time::Duration;

use verbsim_verbs::Instant;

use super::spec::{Choice, Effect};
use super::{ActiveFault, Faults, preempt};
use crate::decision::{Draw, Key, Subject};
use crate::host::DeviceId;
use crate::net::PortId;
use crate::trace::Trace;
use crate::world::Core;
use crate::{Decision, Event, Quirk};

/// What is to be decided.
pub(super) struct Offer<'a> {
    pub key: &'a Key,
    pub draw: Draw,
    /// What the fault's rate is multiplied by.
    pub weight: f64,
    /// The ports that a burst of losses would be between, and whether it would be IP's.
    pub ports: Option<(PortId, PortId, bool)>,
}

/// Decisions from a fuzzer. Each byte says how many to pass over before taking one.
pub(super) struct Script(pub std::vec::IntoIter<u8>, pub Option<(u8, bool)>);

impl Script {
    pub fn new(bytes: &[u8]) -> Self {
        Self(Vec::from(bytes).into_iter(), None)
    }

    fn takes_next(&mut self) -> bool {
        loop {
            let fresh = || self.0.next().map(|byte| (byte, byte < u8::MAX));
            match self.1.take().or_else(fresh) {
                None => return false,
                Some((0, true)) => return true,
                Some((0, false)) => {}
                Some((left, then_take)) => {
                    self.1 = Some((left - 1, then_take));
                    return false;
                }
            }
        }
    }
}

impl Faults {
    /// Says whether the fault takes the decision, and tells the observers.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        index: usize,
        offer: &Offer<'_>,
        trace: &mut Trace,
        now: Instant,
    ) -> bool {
        let (fault, key) = (&mut self.list[index], offer.key);
        fault.matched += 1;
        let chosen = match (&fault.spec.choice, &mut self.script) {
            (Choice::Keys(_), _) => fault.places.only.contains(key),
            (Choice::Rate(_), Some(script)) => script.takes_next(),
            (Choice::Rate(rate), None) => {
                let rate = fault.spec.burst.map_or(*rate, |mean| burst_rate(*rate, mean));
                fault.in_burst(offer.draw.chance(rate * offer.weight), offer)
            }
            (Choice::Nth(ordinals), _) => fault.in_burst(ordinals.contains(&fault.matched), offer),
        };
        let taken = chosen && !fault.places.except.contains(key);
        if !trace.observers.is_empty() {
            crate::seldom(|| {
                let (fault, decision) = (self.id(index), &self.decision(key));
                trace.emit(now, || Event::Offered { fault, decision, taken });
            });
        }
        taken
    }

    pub(super) fn decision(&self, key: &Key) -> Decision {
        let [host, peer] = [key.host, key.peer].map(|id| self.hosts[id.0 as usize].clone());
        Decision { host, peer, point: key.point }
    }
}

impl ActiveFault {
    /// A chosen packet starts a burst, and each of its losses is the last with a chance of 1 in the
    /// mean length.
    #[inline(always)]
    fn in_burst(&mut self, chosen: bool, offer: &Offer<'_>) -> bool {
        let (Some(mean), Some(ports)) = (self.spec.burst, offer.ports) else { return chosen };
        let lost = self.bursts.remove(&ports) || chosen;
        if lost && !offer.draw.and(1).chance(1.0 / mean) {
            self.bursts.insert(ports);
        }
        lost
    }

    #[inline(always)]
    fn quirk_chance(&self, subject: Subject, quirk: Quirk, nth: u64) -> f64 {
        match subject {
            Subject::AtSync(point) => preempt::chance(self.draw, point, nth),
            // A Rust program meets no other quirk of this fault, so no seed leaves it out.
            _ if matches!(self.spec.effect, Effect::Schedule) => quirk.usual_chance(nth),
            _ => quirk.chance(self.draw, nth),
        }
    }

    /// Whether it is in force for a device with these ports.
    #[inline(always)]
    pub(super) fn covers(&self, ports: &std::ops::Range<u32>, now: Instant) -> bool {
        let subject = &self.places.subject;
        self.window.contains(&now) && subject.start < ports.end && ports.start < subject.end
    }
}

/// The chance that a burst starts, such that bursts of this mean length lose `rate` of all packets.
fn burst_rate(rate: f64, mean: f64) -> f64 {
    rate / (mean * (1.0 - rate) + rate)
}

/// A quirk that a timing fault has chosen.
#[derive(Clone, Copy)]
pub(crate) struct Awkward {
    pub draw: Draw,
    longest: Duration,
}

impl Awkward {
    /// How long it lasts: from 1/16 of its longest, with each doubling as likely as the next.
    pub fn within(self, most: Duration) -> Duration {
        self.halved(self.longest.min(most), 3)
    }

    /// The same over as many doublings as there are between `brief` and its longest.
    pub fn down_to(self, brief: Duration) -> Duration {
        let doublings = (self.longest.as_nanos() / brief.as_nanos()).checked_ilog2();
        self.halved(self.longest, doublings.unwrap_or(0).into())
    }

    fn halved(self, longest: Duration, most_times: u64) -> Duration {
        let longest = longest.as_nanos().try_into().unwrap_or(u64::MAX);
        let top = longest >> self.draw.and(1).up_to(most_times);
        Duration::from_nanos(top - self.draw.and(2).up_to(top / 2))
    }

    pub fn duration(self) -> Duration {
        self.within(Duration::MAX)
    }
}

impl Core {
    /// Offers a quirk, on its `nth` occasion, to the faults of a device that have it.
    #[inline(always)]
    pub(super) fn offer_quirk(&mut self, device: DeviceId, key: &Key, nth: u64) -> Option<Awkward> {
        self.place_faults_so_far();
        let (quirk, now) = (key.point.subject.quirk()?, self.clock.now());
        let ports = match key.point.subject {
            // A lock has nothing to do with any one device.
            Subject::AtSync(_) => self.hosts[key.host].ports.clone(),
            _ => self.devices[device].ports.clone(),
        };
        let mut awkward = None;
        for index in 0..self.faults.list.len() {
            let fault = &self.faults.list[index];
            if !fault.spec.has_quirk(quirk) || !fault.covers(&ports, now) {
                continue;
            }
            let draw = fault.draw.for_key(key);
            let weight = fault.quirk_chance(key.point.subject, quirk, nth);
            let offer = Offer { key, draw, weight, ports: None };
            if self.faults.offer(index, &offer, &mut self.trace, now) {
                let fault = &mut self.faults.list[index];
                fault.hits += 1;
                awkward.get_or_insert(Awkward { draw, longest: fault.spec.longest(quirk) });
            }
        }
        awkward
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_bytes_are_the_gaps_between_decisions() {
        let mut script = Script::new(&[0, 2, 255, 1]);
        let taken: Vec<_> = (0..1000).filter(|_| script.takes_next()).collect();
        assert_eq!(taken, [0, 3, 4 + 255 + 1]);
    }
}
