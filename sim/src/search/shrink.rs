//! The minimiser: the fewest faults and decisions that still fail in the same way.
//!
//! It removes whole faults, replaces each rate by the decisions that it led to, and then removes
//! those in ever smaller runs. Decisions are keyed, so removing some leaves the rest in place.

use std::collections::BTreeSet;

use verbsim_verbs::Instant;

use super::record::{Recorder, Start};
use crate::{Decision, Fault, PacketFilter, Switch};

/// The most runs that one failure is given.
const BUDGET: u32 = 2000;

/// What a run with fewer faults came to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    /// It failed as the first did.
    Same,
    /// It passed, or failed in another way.
    Other,
    /// The caller wants no more runs.
    Abandoned,
}

/// The smallest failure that was found.
#[derive(Debug, Clone, PartialEq)]
pub struct Shrunk {
    /// The faults that are left. Each has its id. One with no decisions only keeps its id from a
    /// fault that the run adds by itself.
    pub faults: Vec<Fault>,
    /// How many decisions they take, where a fault that takes none counts as one.
    pub size: usize,
    /// The same for the run that it started from.
    pub original_size: usize,
    /// How many runs it took.
    pub runs: u32,
    /// Whether each decision and fault that is left was shown to be needed.
    pub is_minimal: bool,
    /// Where the faults that are left take the processor from a thread, in order.
    pub switches: Vec<Switch>,
}

/// Minimises `faults`. `run` runs the failing seed with other faults and with an observer.
///
/// Gives `None` if the run does not fail again with all of them.
pub fn shrink(faults: &[Fault], run: impl FnMut(&[Fault], Recorder) -> Trial) -> Option<Shrunk> {
    let faults = Fault::named(faults.to_vec());
    let whole = (0..faults.len()).map(|fault| Piece { fault, decision: None }).collect();
    let (best, taken, switches, starts, reserved) = Default::default();
    let mut shrinker =
        Shrinker { faults, run, best, taken, switches, starts, reserved, runs: 0, gave_up: false };
    if !shrinker.improves(whole) {
        return None;
    }
    let original_size = shrinker.size();
    shrinker.remove_pieces();
    shrinker.pin_faults();
    shrinker.remove_pieces();
    if shrinker.single_out_a_packet() {
        shrinker.remove_pieces();
    }
    if shrinker.release_ids() {
        shrinker.remove_pieces();
    }
    shrinker.pin_starts();
    Some(Shrunk {
        faults: shrinker.faults_of(&shrinker.best),
        size: shrinker.size(),
        original_size,
        runs: shrinker.runs,
        is_minimal: !shrinker.gave_up,
        switches: shrinker.switches,
    })
}

/// What can be removed: one decision of a fault, or a fault as it was given.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Piece {
    fault: usize,
    decision: Option<Decision>,
}

impl Piece {
    /// How often its packet was sent before, if it is about a packet.
    fn attempt(&self) -> Option<u64> {
        Some(self.decision.as_ref()?.point.numbers[self.attempt_field()?])
    }

    /// The same for another attempt of its packet.
    fn on_attempt(&self, attempt: u64) -> Option<Self> {
        let mut decision = self.decision.clone()?;
        decision.point.numbers[self.attempt_field()?] = attempt;
        Some(Self { fault: self.fault, decision: Some(decision) })
    }

    fn attempt_field(&self) -> Option<usize> {
        self.decision.as_ref()?.point.subject.fields().iter().position(|name| *name == "attempt")
    }
}

struct Shrinker<F> {
    faults: Vec<Fault>,
    run: F,
    /// The smallest failure yet: whole faults, then decisions in the order that they were taken.
    best: Vec<Piece>,
    /// Every decision taken in its run.
    taken: Vec<Piece>,
    switches: Vec<Switch>,
    starts: Vec<Start>,
    /// The faults that stay, with no decisions, when they are dropped. A fault that the run adds by
    /// itself would otherwise get another default id, and so other draws.
    reserved: BTreeSet<usize>,
    runs: u32,
    gave_up: bool,
}

impl<F: FnMut(&[Fault], Recorder) -> Trial> Shrinker<F> {
    /// Tries a candidate, and keeps it if it fails in the same way.
    fn improves(&mut self, mut candidate: Vec<Piece>) -> bool {
        self.gave_up |= self.runs == BUDGET;
        if self.gave_up {
            return false;
        }
        self.runs += 1;
        let ids = self.faults.iter().map(|fault| fault.name().unwrap_or_default().into());
        let (faults, recorder) = (self.faults_of(&candidate), Recorder::of_taken(ids.collect()));
        let trial = (self.run)(&faults, recorder.clone());
        self.gave_up = trial == Trial::Abandoned;
        if trial != Trial::Same {
            return false;
        }
        if self.runs == 1 {
            let has_namesake = |index: &usize| recorder.saw_another(self.faults[*index].kind());
            self.reserved = (0..self.faults.len()).filter(has_namesake).collect();
        }
        // A fault that the run adds by itself may have got the id of one that was dropped.
        let present: BTreeSet<_> = candidate.iter().map(|piece| piece.fault).collect();
        let offers = recorder.offers().into_iter().filter(|offer| present.contains(&offer.fault));
        // Decisions that no longer came up go at no cost.
        self.taken =
            offers.map(|it| Piece { fault: it.fault, decision: Some(it.decision) }).collect();
        (self.switches, self.starts) = (recorder.switches(), recorder.starts());
        candidate.retain(|piece| piece.decision.is_none());
        let whole: BTreeSet<_> = candidate.iter().map(|piece| piece.fault).collect();
        candidate.extend(self.taken.iter().filter(|piece| !whole.contains(&piece.fault)).cloned());
        self.best = candidate;
        true
    }

    fn faults_of(&self, pieces: &[Piece]) -> Vec<Fault> {
        let kept = self.faults.iter().enumerate().filter_map(|(index, fault)| {
            let mut own = pieces.iter().filter(|piece| piece.fault == index).peekable();
            match own.peek() {
                None if !self.reserved.contains(&index) => None,
                Some(Piece { decision: None, .. }) => Some(fault.clone()),
                _ => Some(fault.clone().only(own.filter_map(|piece| piece.decision.clone()))),
            }
        });
        kept.collect()
    }

    /// Leaves out the faults that only hold an id, if the failure does without them.
    fn release_ids(&mut self) -> bool {
        let reserved = std::mem::take(&mut self.reserved);
        let is_dropped = |fault: &usize| self.best.iter().all(|piece| piece.fault != *fault);
        let released = reserved.iter().any(is_dropped) && self.improves(self.best.clone());
        if !released {
            self.reserved = reserved;
        }
        released
    }

    fn size(&self) -> usize {
        self.taken.len() + self.best.iter().filter(|it| !self.faults[it.fault].decides()).count()
    }

    /// Replaces each fault that takes decisions by those that it took.
    fn pin_faults(&mut self) {
        for fault in 0..self.faults.len() {
            let whole = Piece { fault, decision: None };
            if self.faults[fault].decides() && self.best.contains(&whole) {
                let others = self.best.iter().filter(|piece| piece.fault != fault);
                let own = self.taken.iter().filter(|piece| piece.fault == fault);
                self.improves(others.chain(own).cloned().collect());
            }
        }
    }

    /// Has each fault whose start was drawn follow the packet before it, or else start at that time.
    fn pin_starts(&mut self) {
        for Start { fault, at, packets } in self.starts.clone() {
            let timed = self.faults[fault].clone().at(at - Instant::ZERO);
            self.faults[fault] = timed.clone().after(PacketFilter::default(), packets);
            if packets == 0 || !self.improves(self.best.clone()) {
                self.faults[fault] = timed;
            } else {
                self.try_alone(fault, &timed, packets);
            }
        }
    }

    /// The other pieces may only have moved the run under a fault's start. So this tries it without
    /// them, after the packets nearby.
    fn try_alone(&mut self, fault: usize, timed: &Fault, packets: u64) {
        const NEARBY: u64 = 16;
        let (pinned, alone) = (self.faults[fault].clone(), vec![Piece { fault, decision: None }]);
        if self.best.len() > 1 && self.best.contains(&alone[0]) {
            for nth in
                (1..=packets).rev().take(NEARBY as usize).chain(packets + 1..packets + NEARBY)
            {
                self.faults[fault] = timed.clone().after(PacketFilter::default(), nth);
                if self.improves(alone.clone()) {
                    return;
                }
            }
            self.faults[fault] = pinned;
        }
    }

    /// Removes halves, then quarters and so on, and then single pieces until none can go.
    fn remove_pieces(&mut self) {
        let mut length = self.best.len();
        while !self.best.is_empty() && !self.gave_up {
            let removed = self.remove_runs_of(length);
            if length == 1 && !removed {
                return;
            }
            length = length.min(self.best.len()).div_ceil(2).max(1);
        }
    }

    /// Go-back-N ties a late loss to a chain of earlier ones, none of which can go by itself. So in
    /// place of all the packets' decisions, this tries one of the last packets on each of the
    /// attempts that it had.
    fn single_out_a_packet(&mut self) -> bool {
        const TRIED: usize = 8;
        let (packets, others): (Vec<_>, Vec<_>) =
            self.best.iter().cloned().partition(|piece| piece.attempt().is_some());
        let resent = packets.iter().rev().filter(|piece| piece.attempt() > Some(0));
        packets.len() > 2
            && resent.take(TRIED).any(|piece| {
                let attempts = (0..=piece.attempt().unwrap_or(0)).take(packets.len() - 1);
                let repeats = attempts.filter_map(|attempt| piece.on_attempt(attempt));
                self.improves(others.iter().cloned().chain(repeats).collect())
            })
    }

    /// Works from the end, since a later decision may exist only because of an earlier one.
    fn remove_runs_of(&mut self, length: usize) -> bool {
        let (before, mut end) = (self.best.len(), self.best.len());
        while end > 0 && !self.gave_up {
            let start = end.saturating_sub(length);
            let candidate = [&self.best[..start], &self.best[end..]].concat();
            let renumbered = as_first_attempts(&candidate);
            if !self.improves(candidate)
                && let Some(candidate) = renumbered
            {
                self.improves(candidate);
            }
            end = start.min(self.best.len());
        }
        self.best.len() < before
    }
}

/// A packet may be on its fifth attempt only because earlier losses had it sent again, and then
/// those cannot go unless its attempts are counted anew. Gives `None` if that changes nothing.
fn as_first_attempts(pieces: &[Piece]) -> Option<Vec<Piece>> {
    /// With more, the extra runs cost more than they gain.
    const FEW: usize = 64;
    if pieces.len() > FEW {
        return None;
    }
    let mut used = BTreeSet::new();
    let renumbered = pieces.iter().map(|piece| {
        let mut attempts = (0..).map_while(|attempt| piece.on_attempt(attempt));
        attempts.find(|free| used.insert(free.clone())).unwrap_or_else(|| piece.clone())
    });
    Some(renumbered.collect::<Vec<_>>()).filter(|renumbered| renumbered != pieces)
}
