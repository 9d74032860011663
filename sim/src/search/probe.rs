//! Faults that do nothing until told to, by which a run's decisions are flipped in turn.

use std::collections::BTreeMap;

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

/// The kind of packet, the call or the kind of timing that a flip is about.
pub fn kind((probe, decision): &Flip) -> (Probe, String) {
    let packet = || decision.packet().map(|it| it.to_string());
    let call = || decision.call().map(|it| it.to_string());
    // Each kind of point is a kind of its own, so that a sample has starts among many locks.
    let point = decision.sync_point().map(|point| format!(" {point}")).unwrap_or_default();
    let name = decision.quirk().map(|it| format!("{it}{point}")).or_else(packet).or_else(call);
    (*probe, name.unwrap_or_default())
}

/// Keeps at most so many of each kind, spread evenly from the first to the last.
pub(super) fn sample(flips: Vec<Flip>, most: usize) -> Vec<Flip> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    flips.iter().enumerate().for_each(|(at, flip)| kinds.entry(kind(flip)).or_default().push(at));
    let mut is_kept = vec![false; flips.len()];
    for places in kinds.values() {
        let (size, last) = (most.min(places.len()), places.len() - 1);
        (0..size).for_each(|pick| is_kept[places[pick * last / (size - 1).max(1)]] = true);
    }
    flips.into_iter().zip(is_kept).filter_map(|(flip, is_kept)| is_kept.then_some(flip)).collect()
}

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

    pub(super) fn has(&self, id: &str) -> bool {
        self.0.iter().any(|(_, own)| own == id)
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
