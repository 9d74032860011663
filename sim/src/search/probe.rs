//! Faults that do nothing until told to, by which a run's decisions are flipped in turn.

use super::record::Recorder;
use crate::{Decision, Fault};

verbsim_abi::named! {
    /// The kinds of decision that a systematic search flips.
    #[non_exhaustive]
    pub enum Probe {
        /// Losing a packet.
        Packets = "packets",
        /// Failing a call.
        Calls = "calls",
        /// Making a timing awkward.
        Timing = "timing",
        /// Letting other threads run first. [`Timing`](Self::Timing) includes it.
        Schedule = "schedule",
    }
}

impl Probe {
    fn fault(self) -> Fault {
        match self {
            Self::Packets => Fault::loss(1.0),
            Self::Calls => Fault::fail_call(1.0),
            Self::Timing => Fault::timing(),
            Self::Schedule => Fault::schedule(),
        }
    }
}

/// A decision, and the probe that takes it.
pub type Flip = (Probe, Decision);

/// The probes of one search, each with the id of its fault.
#[derive(Debug, Clone)]
pub struct Probes(Vec<(Probe, String)>);

impl Probes {
    /// Gives the `wanted` probes ids that none of the run's `other` faults has.
    pub fn new(wanted: &[Probe], other: &[Fault]) -> Self {
        let with_id = |probe: Probe| {
            let mut id = format!("explore_{}", probe.name());
            while other.iter().any(|fault| fault.name() == Some(&id)) {
                id.push('_');
            }
            (probe, id)
        };
        // With both, each switch would be tried twice.
        let is_included = |probe| probe == Probe::Schedule && wanted.contains(&Probe::Timing);
        let is_needed = |probe: &Probe| wanted.contains(probe) && !is_included(*probe);
        Self(Probe::ALL.iter().copied().filter(is_needed).map(with_id).collect())
    }

    /// A fault for each probe, which takes its own among `flips` and no other decision.
    pub fn faults(&self, flips: &[Flip]) -> impl Iterator<Item = Fault> {
        self.0.iter().map(move |(probe, id)| {
            let own = flips.iter().filter(|(taker, _)| taker == probe);
            probe.fault().id(id).only(own.map(|(_, decision)| decision.clone()))
        })
    }

    /// An observer for [`next_flips`](Self::next_flips).
    pub fn recorder(&self) -> Recorder {
        Recorder::of_offered(self.0.iter().map(|(_, id)| id.clone()).collect())
    }

    /// What could be flipped after the last flip of a run. Until then the run is the same with or
    /// without it, so adding only these reaches every set of flips exactly once.
    pub fn next_flips(&self, recorder: &Recorder) -> Vec<Flip> {
        let mut offers = recorder.offers();
        let start = offers.iter().rposition(|offer| offer.taken).map_or(0, |last| last + 1);
        offers.drain(start..).map(|offer| (self.0[offer.fault].0, offer.decision)).collect()
    }
}
