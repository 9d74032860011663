//! The search of Rust tests. The library's own `Search` adds output to it, and has the manual.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::counterexample::{Counterexample, SEED, Sequel};
use super::minimise::{Flip, Probes};
use super::probe::{Probe, sample};
use super::subject::{Run, Subject};
use crate::{Exit, Fault, Observer, Sim, SimBuilder, SimError};

/// Runs a test many times, and shrinks the first failure.
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    seeds: RangeInclusive<u64>,
    faults: Vec<Fault>,
    probes: Vec<Probe>,
    depth: usize,
    sample: usize,
}

/// How far a search is, after a run that passed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The runs so far.
    pub runs: u64,
    /// The seed of the last.
    pub seed: u64,
    /// For each decision that it flipped: which of how many that is, from 1.
    pub flips: Vec<(usize, usize)>,
}

verbsim_abi::prints!(Display for Progress: |it, f| {
    write!(f, "{} runs, at seed {}", it.runs, it.seed)?;
    it.flips.iter().try_for_each(|(nth, count)| write!(f, ", flip {nth} of {count}"))
});

/// What a search that has found no failure says of its faults.
#[derive(Debug, Default)]
pub struct Passed {
    /// A sentence about those that fired in no run, if there are any.
    pub warning: Option<String>,
}

/// One more run of a failure.
#[derive(Debug)]
pub struct Rerun {
    /// Its simulation, to be read.
    pub sim: Sim,
    /// Why it failed.
    pub error: SimError,
}

/// What a search keeps from run to run.
struct Tally<'a> {
    progress: Progress,
    report: &'a mut dyn FnMut(&Progress),
    /// By the faults' ids.
    has_fired: BTreeMap<String, bool>,
    is_strict: bool,
}

impl Search {
    /// Runs the test once under each of these seeds.
    pub fn seeds(seeds: RangeInclusive<u64>) -> Self {
        Self { seeds, faults: Vec::new(), probes: Vec::new(), depth: 0, sample: usize::MAX }
    }

    verbsim_abi::setters! { self:
        /// Adds a fault to every run.
        fault(fault: Fault) => self.faults.push(fault);
        /// Under each seed, also flips each decision of these kinds in turn: with a `depth` of 2
        /// each pair as well, and so on.
        explore(probes: impl IntoIterator<Item: Borrow<Probe>>, depth: usize) =>
            (self.probes, self.depth) = (probes.into_iter().map(|it| *it.borrow()).collect(), depth);
        /// Of the decisions that could be flipped next, tries at most so many of each kind.
        sample(most: usize) => self.sample = most;
    }

    /// Runs the search, and panics with the first failure.
    #[track_caller]
    pub fn run<R: Exit>(&self, test: impl FnMut(SimBuilder) -> R) {
        if let Some(failure) = self.find(test) {
            panic!("{failure}");
        }
    }

    /// Runs the search, and gives the first failure.
    #[track_caller]
    pub fn find<R: Exit>(&self, test: impl FnMut(SimBuilder) -> R) -> Option<Counterexample> {
        self.judge(test, &mut |_| {}).err()
    }

    /// As [`find`](Self::find), and tells `report` of each run that passes.
    ///
    /// # Panics
    ///
    /// If there are no seeds or the sample is empty, or `VERBSIM_SEED` is not a number.
    #[track_caller]
    #[allow(clippy::result_large_err)]
    pub fn judge<R: Exit>(
        &self,
        mut test: impl FnMut(SimBuilder) -> R,
        report: &mut dyn FnMut(&Progress),
    ) -> Result<Passed, Counterexample> {
        let (mut seeds, mut is_replay) = (self.seeds.clone(), false);
        if let Some(text) = std::env::var_os(SEED).filter(|text| !text.is_empty()) {
            let Some(seed) = text.to_str().and_then(|text| text.trim().parse().ok()) else {
                panic!("{SEED} is {text:?}; it should be a whole number");
            };
            (seeds, is_replay) = (seed..=seed, true);
        }
        assert!(!seeds.is_empty(), "the seeds {seeds:?} are none, so nothing would be tested");
        assert!(self.sample > 0, "the sample is 0, so nothing would be explored");
        let mut test = |builder| test(builder).into_result();
        let (progress, has_fired) = Default::default();
        let mut tally = Tally { progress, report, has_fired, is_strict: false };
        let found = seeds.find_map(|seed| {
            let subject = &mut Subject { seed, is_replay, test: &mut test };
            self.search(subject, &mut Vec::new(), &mut tally)
        });
        match (found, tally.never_fired().filter(|_| !is_replay)) {
            (Some(found), _) => Err(found),
            (None, Some(message)) if tally.is_strict => Err(Counterexample {
                seed: *self.seeds.start(),
                message,
                sequel: Sequel::NeverFired,
            }),
            (None, warning) => Ok(Passed { warning }),
        }
    }

    /// Tries these flips, and then each set that starts with them.
    fn search(
        &self,
        subject: &mut Subject<'_>,
        flips: &mut Vec<Flip>,
        tally: &mut Tally<'_>,
    ) -> Option<Counterexample> {
        let probes = Probes::new(&self.probes, &self.faults);
        // Named now, so that the test's own faults cannot give them other ids than the shrinker does.
        let faults = Fault::named(self.faults.iter().cloned().chain(probes.faults(flips)));
        let recorder = (flips.len() < self.depth).then(|| probes.recorder());
        match subject.run(&faults, recorder.clone()) {
            Run { failure: Some(failure), .. } => return Some(subject.shrink(&faults, failure)),
            Run { sim, .. } => tally.count(subject.seed, sim, &probes),
        }
        let next = sample(probes.next_flips(&recorder?), self.sample);
        let count = next.len();
        next.into_iter().zip(1..).find_map(|(flip, nth)| {
            flips.push(flip);
            tally.progress.flips.push((nth, count));
            let found = self.search(subject, flips, tally);
            tally.progress.flips.pop();
            flips.pop();
            found
        })
    }
}

impl Tally<'_> {
    fn count(&mut self, seed: u64, sim: Option<Sim>, probes: &Probes) {
        if let Some(world) = sim.as_ref().map(|sim| sim.shared.runtime().world()) {
            self.is_strict |= world.is_strict();
            for fault in world.env.faults.stats().into_iter().filter(|it| !probes.has(&it.id)) {
                *self.has_fired.entry(fault.id).or_default() |= fault.hits > 0;
            }
        }
        (self.progress.runs, self.progress.seed) = (self.progress.runs + 1, seed);
        (self.report)(&self.progress);
    }

    fn never_fired(&self) -> Option<String> {
        let idle = Vec::from_iter(self.has_fired.iter().filter(|it| !it.1).map(|it| &**it.0));
        let (faults, runs) = (if idle.len() == 1 { "fault" } else { "faults" }, self.progress.runs);
        (!idle.is_empty()).then(|| {
            format!(
                "fault_never_fired: the {faults} {} hit nothing in {runs} run(s), so the search \
                 showed nothing about that. Change the time, place or packets, or leave it out.",
                idle.join(", ")
            )
        })
    }
}

/// Runs a failure that was shrunk once more, with an observer. Gives `None` unless it fails.
pub fn rerun<R: Exit>(
    found: &Counterexample,
    mut test: impl FnMut(SimBuilder) -> R,
    observer: Option<impl Observer + 'static>,
) -> Option<Rerun> {
    let test = &mut |builder| test(builder).into_result();
    let run = Subject { seed: found.seed, is_replay: false, test }.run(found.faults()?, observer);
    let (sim, message) = (run.sim?, run.failure?.message);
    let found = sim.verdict().err().filter(|found| found.to_string() == message);
    Some(Rerun { error: sim.program_failure().or(found).unwrap_or(SimError::Config(message)), sim })
}
