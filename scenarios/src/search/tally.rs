//! Adding runs up. The order does not matter, so jobs and shards cannot change the results.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use verbsim_sim::{Profile, Rule};

use super::cause::Judged;
use super::{Failure, Met, Tried, Warning};
use crate::Outcome;
use crate::scenario::NEVER_FIRED;

/// The most causes that are told apart. A program could print a new last word in every run.
const CAUSES: usize = 64;
/// The most seeds that are listed for a cause.
const SEEDS: usize = 10;
/// The most programs whose output is kept for a cause: the first to fail.
const PROGRAMS: usize = 4;

/// What one run, or many, add to the results.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub runs: u64,
    pub failed: u64,
    pub excused: u64,
    pub not_replayable: u64,
    pub failures: BTreeMap<String, Failure>,
    pub warnings: BTreeMap<String, Warning>,
    pub fault_hits: BTreeMap<String, u64>,
    pub profiles: BTreeMap<String, Tried>,
    pub met: Met,
}

impl Tally {
    pub fn of(run: &Judged, seed: u64) -> Self {
        let passed = run.cause.is_none();
        let findings = run.findings().iter().filter(|it| passed && it.rule != NEVER_FIRED);
        // Reversed, so that the first of each rule is the one to stay.
        let first = |message| Warning { runs: 1, seed, message };
        let warnings = findings.rev().map(|it| (it.rule.clone(), first(it.message.clone())));
        Self {
            runs: 1,
            failed: (!passed).into(),
            excused: (passed && !run.excused.is_empty()).into(),
            not_replayable: run.report.not_replayable_because.is_some().into(),
            failures: Failure::of(run, seed).map(|it| (it.cause.clone(), it)).into_iter().collect(),
            warnings: warnings.collect(),
            fault_hits: run.report.fault_stats.iter().map(|it| (it.id.clone(), it.hits)).collect(),
            profiles: BTreeMap::new(),
            met: Met::of(run.report.met, seed),
        }
    }

    /// Says that its runs were on one of several profiles, which keeps their causes apart.
    pub fn on(mut self, profile: Profile) -> Self {
        let named = |mut failure: Failure| {
            failure.cause = format!("on {profile}: {}", failure.cause);
            failure.profile = Some(profile.to_string());
            (failure.cause.clone(), failure)
        };
        self.profiles.insert(profile.to_string(), Tried { runs: self.runs, failed: self.failed });
        Self { failures: self.failures.into_values().map(named).collect(), ..self }
    }

    pub fn add(&mut self, other: Self) {
        let add = |sum: &mut u64, more| *sum = sum.saturating_add(more);
        add(&mut self.runs, other.runs);
        add(&mut self.failed, other.failed);
        add(&mut self.excused, other.excused);
        add(&mut self.not_replayable, other.not_replayable);
        self.met.add(other.met);
        join(&mut self.fault_hits, other.fault_hits, add);
        join(&mut self.profiles, other.profiles, |ours, theirs| {
            add(&mut ours.runs, theirs.runs);
            add(&mut ours.failed, theirs.failed);
        });
        join(&mut self.warnings, other.warnings, |ours, mut theirs| {
            if (theirs.seed, &theirs.message) < (ours.seed, &ours.message) {
                std::mem::swap(ours, &mut theirs);
            }
            add(&mut ours.runs, theirs.runs);
        });
        join(&mut self.failures, other.failures, |ours, mut theirs| {
            if (theirs.seed, theirs.order) < (ours.seed, ours.order) {
                std::mem::swap(ours, &mut theirs);
            }
            add(&mut ours.runs, theirs.runs);
            ours.seeds.extend(theirs.seeds);
            ours.seeds.sort_unstable();
            ours.seeds.dedup();
            ours.seeds.truncate(SEEDS);
        });
        // A cause that is dropped by its name can never come back, so the others' counts are exact.
        while self.failures.len() > CAUSES {
            self.failures.pop_last();
        }
    }
}

pub(super) fn join<T>(
    ours: &mut BTreeMap<String, T>,
    theirs: BTreeMap<String, T>,
    add: impl Fn(&mut T, T),
) {
    for (key, value) in theirs {
        match ours.entry(key) {
            Entry::Occupied(entry) => add(entry.into_mut(), value),
            Entry::Vacant(entry) => drop(entry.insert(value)),
        }
    }
}

impl Failure {
    fn of(run: &Judged, seed: u64) -> Option<Self> {
        let cause = run.cause.as_ref()?.name.clone();
        let mut programs: Vec<_> =
            run.report.workloads.iter().filter(|(_, it)| !it.tail.is_empty()).collect();
        programs.sort_by_key(|(_, it)| (it.outcome == Outcome::Ok, it.finished_ns));
        let programs = programs.into_iter().take(PROGRAMS);
        let warnings = run.findings().iter().filter(|it| !it.is_error() && it.rule != NEVER_FIRED);
        // A program that fails seldom tidies up.
        let warnings = warnings.filter(|it| it.rule != Rule::Leak.name()).map(ToString::to_string);
        Some(Self {
            cause,
            runs: 1,
            seed,
            seeds: vec![seed],
            needs_strict: run.needs_strict(),
            failures: run.sentences.clone(),
            explanations: run.report.cause_rows(),
            warnings: warnings.filter(|text| !run.sentences.contains(text)).collect(),
            unsupported_calls: run.report.unsupported_calls.clone().unwrap_or_default(),
            mixes: run.report.mixes().collect(),
            output: programs.map(|(id, it)| (id.clone(), it.tail.clone())).collect(),
            not_replayable_because: run.report.not_replayable_because.clone(),
            report: (run.report.programs != Default::default()).then(|| run.report.clone().into()),
            ..Self::default()
        })
    }
}
