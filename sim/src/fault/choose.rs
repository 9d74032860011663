//! Offering a decision to a fault.

use verbsim_verbs::Instant;

use super::ActiveFault;
use super::spec::{Effect, Harm, Picks};
use crate::Event;
use crate::decision::{Draw, Key};
use crate::id::PortId;
use crate::observe::Trace;
use crate::topology::Topology;

/// What is to be decided.
pub(super) struct Offer<'a> {
    pub now: Instant,
    pub topology: &'a Topology,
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

impl ActiveFault {
    /// Says whether it takes the decision, and tells the observers.
    #[inline(always)]
    pub(super) fn takes(
        &mut self,
        offer: &Offer<'_>,
        script: &mut Option<Script>,
        trace: &mut Trace,
    ) -> bool {
        let (Some(choice), key) = (self.spec.effect.choice(), offer.key) else { return false };
        let burst = match self.spec.effect {
            Effect::Packets { harm: Harm::Loss { burst }, .. } => burst,
            _ => None,
        };
        self.matched += 1;
        let chosen = match (&choice.picks, script) {
            (Picks::Keys(_), _) => self.places.only.contains(key),
            (Picks::Rate(_), Some(script)) => script.takes_next(),
            (Picks::Rate(rate), None) => {
                let rate = burst.map_or(*rate, |mean| burst_rate(*rate, mean));
                self.in_burst(burst, offer.draw.chance(rate * offer.weight), offer)
            }
            (Picks::Nth(ordinals), _) => {
                self.in_burst(burst, ordinals.contains(&self.matched), offer)
            }
        };
        let taken = chosen && !self.places.except.contains(key);
        if trace.is_observed() {
            crate::seldom(|| {
                let (fault, decision) = (&*self.id, &offer.topology.decision(key));
                trace.emit(offer.now, || Event::Offered { fault, decision, taken });
            });
        }
        taken
    }

    /// A chosen packet starts a burst, and each of its losses is the last with a chance of 1 in the
    /// mean length.
    #[inline(always)]
    fn in_burst(&mut self, mean: Option<f64>, chosen: bool, offer: &Offer<'_>) -> bool {
        let (Some(mean), Some(ports)) = (mean, offer.ports) else { return chosen };
        let lost = self.bursts.remove(&ports) || chosen;
        if lost && !offer.draw.and(1).chance(1.0 / mean) {
            self.bursts.insert(ports);
        }
        lost
    }
}

/// The chance that a burst starts, such that bursts of this mean length lose `rate` of all packets.
fn burst_rate(rate: f64, mean: f64) -> f64 {
    rate / (mean * (1.0 - rate) + rate)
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
