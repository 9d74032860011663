//! The search of Rust tests, with what it tells the person who runs them.

use std::borrow::Borrow;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use verbsim_sim::search::{self, Counterexample, Probe, Progress};
use verbsim_sim::{Exit, Fault, SimBuilder};

/// How often a long search says how far it is.
const QUIET: Duration = Duration::from_secs(30);

type Report = Arc<dyn Fn(&Progress) + Send + Sync + std::panic::RefUnwindSafe>;

/// Runs a test many times, and shrinks the first failure.
///
/// The test gets a [`SimBuilder`] with the seed and the faults. It fails if it panics or returns
/// an error, or if the checker has found an error. In a [strict](SimBuilder::strict) test a warning
/// fails too, as does a fault that fires in no run. Only faults that are given here are shrunk.
///
/// ```
/// use std::time::Duration;
/// use verbsim::{Fault, Search, SimBuilder, SimError};
///
/// const MS: Duration = Duration::from_millis(1);
///
/// fn test(fabric: SimBuilder) -> Result<(), SimError> {
///     let mut sim = fabric.strict().build()?;
///     sim.restartable_host("a", |ctx| ctx.sleep(10 * MS));
///     sim.run()
/// }
///
/// // Each seed draws the time of the crash.
/// let crash = Fault::crash("a").between(MS, 9 * MS).restart_after(MS);
/// Search::seeds(1..=100).fault(crash).run(test);
/// ```
///
/// With `VERBSIM_SEED=N` in the environment, only that seed is run. Its panics print as usual, it
/// takes [stacks](SimBuilder::stacks) as it goes, and nothing is shrunk.
#[derive(Clone)]
#[must_use]
pub struct Search {
    search: search::Search,
    report: Option<Report>,
}

impl Search {
    /// Runs the test once under each of these seeds.
    pub fn seeds(seeds: RangeInclusive<u64>) -> Self {
        Self { search: search::Search::seeds(seeds), report: None }
    }

    /// Adds a fault to every run.
    pub fn fault(self, fault: Fault) -> Self {
        Self { search: self.search.fault(fault), ..self }
    }

    /// Under each seed, also flips each decision of these kinds in turn: with a `depth` of 2 each
    /// pair as well, and so on.
    pub fn explore(self, probes: impl IntoIterator<Item: Borrow<Probe>>, depth: usize) -> Self {
        Self { search: self.search.explore(probes, depth), ..self }
    }

    /// Of the decisions that [`explore`](Self::explore) could flip next, tries at most so many of
    /// each kind of packet, call and timing, spread evenly from the first to the last.
    pub fn sample(self, most: usize) -> Self {
        Self { search: self.search.sample(most), ..self }
    }

    /// Calls `report` after each run that passes. Without it, a long search writes a line to
    /// standard error every 30 seconds.
    pub fn progress(
        self,
        report: impl Fn(&Progress) + Send + Sync + std::panic::RefUnwindSafe + 'static,
    ) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Runs the search, and panics with the first failure.
    ///
    /// With the feature `view`, the message has the ladder of the smallest run that failed, and the
    /// paths of its page and capture, which are written below `target/verbsim`.
    #[track_caller]
    pub fn run<R: Exit>(&self, mut test: impl FnMut(SimBuilder) -> R) {
        let Some(found) = self.find(&mut test) else { return };
        if found.faults().is_none() {
            panic!("{found}");
        }
        #[cfg(feature = "view")]
        let views = crate::evidence::show(&found, test);
        #[cfg(not(feature = "view"))]
        let views = "With verbsim's feature `view`, you also get its ladder, page and capture.";
        panic!("{found}\n\n{views}");
    }

    /// Runs the search, and gives the first failure.
    ///
    /// # Panics
    ///
    /// If there are no seeds or the sample is empty, or `VERBSIM_SEED` is not a number.
    #[track_caller]
    pub fn find<R: Exit>(&self, test: impl FnMut(SimBuilder) -> R) -> Option<Counterexample> {
        let mut last_line = Instant::now();
        let mut report = |progress: &Progress| match &self.report {
            Some(report) => report(progress),
            None if last_line.elapsed() < QUIET => {}
            None => {
                last_line = Instant::now();
                let thread = std::thread::current();
                // `eprintln!` would be captured until the test ends.
                let _ = writeln!(std::io::stderr(), "{}: {progress}", thread.name().unwrap_or(""));
            }
        };
        let warn = |passed: search::Passed| passed.warning.inspect(|it| eprintln!("warning: {it}"));
        self.search.judge(test, &mut report).map(warn).err()
    }
}

impl std::fmt::Debug for Search {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.search.fmt(f)
    }
}
