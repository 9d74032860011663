//! The helper for Rust tests.

use std::borrow::Borrow;

use super::minimise::{Flip, Probes, Recorder, Shrunk, Trial, gist, shrink};
use super::{Probe, panics};
use crate::fault::Source;
use crate::world::{Calls, Legacy};
use crate::{Exit, Fault, Sim, SimBuilder};

/// The environment variable that replaces a test's seeds by one.
const SEED: &str = "VERBSIM_SEED";

/// Runs a test many times, and shrinks the first failure.
///
/// The test gets a [`SimBuilder`] with the seed and the faults, and fails by panicking or by
/// returning an error. Only faults that are given here are shrunk.
///
/// ```
/// # use verbsim_sim::{Fault, SimBuilder, SimError, search::Search};
/// fn test(builder: SimBuilder) -> Result<(), SimError> {
///     let mut sim = builder.build()?;
///     sim.host("a", |ctx| ctx.alloc_pd().map(drop));
///     sim.run()
/// }
///
/// Search::seeds(1..=100).fault(Fault::loss(0.02)).fault(Fault::timing()).run(test);
/// ```
///
/// With `VERBSIM_SEED=N` in the environment, only that seed is run. Its panics print as usual, it
/// takes [stacks](SimBuilder::stacks) as it goes, and nothing is shrunk.
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    seeds: std::ops::RangeInclusive<u64>,
    faults: Vec<Fault>,
    probes: Vec<Probe>,
    depth: usize,
}

/// A failure that a [`Search`] found. It prints with the way to replay it.
#[derive(Clone, PartialEq)]
pub struct Counterexample {
    seed: u64,
    message: String,
    /// `None` if the seed did not fail again, or was only replayed.
    shrunk: Option<Shrunk>,
    is_replay: bool,
}

impl Search {
    /// Runs the test once under each of these seeds.
    pub fn seeds(seeds: std::ops::RangeInclusive<u64>) -> Self {
        Self { seeds, faults: Vec::new(), probes: Vec::new(), depth: 0 }
    }

    verbsim_abi::setters! { self:
        /// Adds a fault to every run.
        fault(fault: Fault) => self.faults.push(fault);
        /// Under each seed, also flips each decision of these kinds in turn: with a `depth` of 2
        /// each pair as well, and so on.
        explore(probes: impl IntoIterator<Item: Borrow<Probe>>, depth: usize) =>
            (self.probes, self.depth) = (probes.into_iter().map(|it| *it.borrow()).collect(), depth);
    }

    /// Runs the search, and panics with the first failure.
    #[track_caller]
    pub fn run<R: Exit>(&self, test: impl FnMut(SimBuilder) -> R) {
        if let Some(failure) = self.find(test) {
            panic!("{failure}");
        }
    }

    /// Runs the search, and gives the first failure.
    ///
    /// # Panics
    ///
    /// If there are no seeds, or `VERBSIM_SEED` is not a number.
    #[track_caller]
    pub fn find<R: Exit>(&self, mut test: impl FnMut(SimBuilder) -> R) -> Option<Counterexample> {
        let (mut seeds, mut is_replay) = (self.seeds.clone(), false);
        if let Some(text) = std::env::var_os(SEED).filter(|text| !text.is_empty()) {
            let Some(seed) = text.to_str().and_then(|text| text.trim().parse().ok()) else {
                panic!("{SEED} is {text:?}; it should be a whole number");
            };
            (seeds, is_replay) = (seed..=seed, true);
        }
        assert!(!seeds.is_empty(), "the seeds {seeds:?} are none, so nothing would be tested");
        let mut test = |builder| test(builder).into_result();
        seeds.find_map(|seed| {
            self.search(&mut Subject { seed, is_replay, test: &mut test }, &mut Vec::new())
        })
    }

    /// Tries these flips, and then each set that starts with them.
    fn search(&self, subject: &mut Subject<'_>, flips: &mut Vec<Flip>) -> Option<Counterexample> {
        let probes = Probes::new(&self.probes, &self.faults);
        // Named now, so that the test's own faults cannot give them other ids than the shrinker does.
        let faults = Fault::named(self.faults.iter().cloned().chain(probes.faults(flips)));
        let recorder = (flips.len() < self.depth).then(|| probes.recorder());
        if let Some(failure) = subject.run(&faults, recorder.clone()) {
            return Some(subject.shrink(&faults, failure));
        }
        probes.next_flips(&recorder?).into_iter().find_map(|flip| {
            flips.push(flip);
            let found = self.search(subject, flips);
            flips.pop();
            found
        })
    }
}

/// A test under one seed.
struct Subject<'a> {
    seed: u64,
    /// Whether the environment named the seed, for someone to watch the run as it is.
    is_replay: bool,
    test: &'a mut dyn FnMut(SimBuilder) -> Result<(), String>,
}

struct Failure {
    message: String,
    panicked_at: Option<String>,
}

impl Subject<'_> {
    fn run(&mut self, faults: &[Fault], recorder: Option<Recorder>) -> Option<Failure> {
        let builder = Sim::builder();
        self.run_from(if self.is_replay { builder.stacks(true) } else { builder }, faults, recorder)
    }

    /// Runs a failure once to learn which calls it names, and again to take their stacks.
    fn run_with_stacks(&mut self, faults: &[Fault]) -> Option<Failure> {
        let mut run = |calls| {
            let (mut builder, legacy) = (Sim::builder(), Legacy::default());
            builder.0.stacks.want(calls);
            builder.0.stacks.legacy = Some(legacy.clone());
            self.run_from(builder, faults, None).zip(legacy.take())
        };
        let (_, first) = run(Calls::None).filter(|(_, (_, calls))| !calls.is_empty())?;
        let (failure, second) = run(Calls::These(first.1.clone()))?;
        (first == second).then_some(failure)
    }

    fn run_from(
        &mut self,
        builder: SimBuilder,
        faults: &[Fault],
        recorder: Option<Recorder>,
    ) -> Option<Failure> {
        let builder = builder.seed(self.seed);
        let builder = faults.iter().cloned().fold(builder, SimBuilder::fault);
        let builder = recorder.into_iter().fold(builder, SimBuilder::observer);
        let (result, panicked_at) = match self.is_replay {
            true => (panics::catch_aloud(|| (self.test)(builder)), None),
            false => panics::catch(|| (self.test)(builder)),
        };
        result.err().map(|message| Failure { message, panicked_at })
    }

    fn shrink(&mut self, faults: &[Fault], mut failure: Failure) -> Counterexample {
        let Self { seed, is_replay, .. } = *self;
        if is_replay {
            return Counterexample { seed, message: failure.message, shrunk: None, is_replay };
        }
        let shrunk = shrink(faults, |faults, recorder| match self.run(faults, Some(recorder)) {
            Some(again)
                if again.panicked_at == failure.panicked_at
                    && gist(&again.message) == gist(&failure.message) =>
            {
                failure = again;
                Trial::Same
            }
            _ => Trial::Other,
        });
        if let Some(again) = shrunk.as_ref().and_then(|it| self.run_with_stacks(&it.faults))
            && gist(&again.message) == gist(&failure.message)
        {
            failure = again;
        }
        let place = failure.panicked_at.map(|place| format!("at {place}: ")).unwrap_or_default();
        Counterexample { seed, message: place + &failure.message, shrunk, is_replay }
    }
}

impl Counterexample {
    /// The seed that failed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The error or panic of the smallest run that failed.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The fewest faults that fail in the same way under that seed. `None` if the seed did not fail
    /// a second time, or `VERBSIM_SEED` named it.
    pub fn faults(&self) -> Option<&[Fault]> {
        self.shrunk.as_ref().map(|shrunk| &*shrunk.faults)
    }
}

verbsim_abi::prints!(Display for Counterexample: |it, f| {
    let Self { seed, message, shrunk, is_replay } = it;
    // A `SimError` names the seed too.
    let message = message.replacen(&format!(" (seed {seed})"), "", 1);
    writeln!(f, "seed {seed} failed: {message}\n")?;
    if *is_replay {
        return write!(f, "Run it without {SEED} to have it shrunk.");
    }
    let Some(Shrunk { faults, size, original_size, is_minimal, switches, .. }) = shrunk else {
        return f.write_str(
            "It did not fail in the same way again, so the test depends on more than its \
             seed: a real clock, a HashMap's order, or state that outlives a run.",
        );
    };
    writeln!(f, "{SEED}={seed} replays it.")?;
    match size {
        0 => writeln!(f, "It fails with none of the search's faults:\n")?,
        1 if *original_size == 1 && *is_minimal => writeln!(f, "It needs its one fault:\n")?,
        _ => {
            let doubt = if *is_minimal { "" } else { " (or fewer)" };
            writeln!(
                f,
                "It needs {size}{doubt} of its {original_size} faults and decisions:\n"
            )?
        }
    }
    write!(f, "    Sim::builder()\n        .seed({seed})")?;
    faults.iter().try_for_each(|fault| write!(f, "\n        .fault({})", Source(fault)))?;
    if !switches.is_empty() {
        f.write_str("\n\nThe switches that matter:\n")?;
    }
    switches.iter().try_for_each(|switch| write!(f, "\n    {switch}"))
});

// `unwrap` and `assert_eq!` print this form, so it is the explanation too.
verbsim_abi::prints!(Debug for Counterexample as Display);

impl std::error::Error for Counterexample {}
