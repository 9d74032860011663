//! Searching a scenario for failures, and making them small.
//!
//! ```
//! use verbsim_scenarios::Scenario;
//! use verbsim_scenarios::search::Search;
//!
//! let scenario = Scenario::load("boot-link")?;
//! let results = Search::new(&scenario).sweep("1..5".parse()?, None)?;
//! assert!(results.passed, "{results}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cause;
mod environment;
mod explore;
mod files;
mod gate;
mod inputs;
mod layout;
mod merge;
mod met;
mod pool;
mod results;
mod resume;
mod secret;
mod seeds;
mod shrink;
mod summary;
mod sweep;
mod tally;
mod variables;

use std::num::NonZeroUsize;

pub use explore::Scope;
pub use inputs::Inputs;
pub use met::{Meetings, Met};
pub use results::{Coverage, Failure, Results, Shrunk, Swept, Tried, Warning};
pub use resume::Store;
pub use seeds::{Seeds, Shard};
pub use verbsim_sim::search::Probe;

use self::gate::Gate;
use crate::Scenario;

/// How to search one scenario. What is found does not depend on the number of jobs.
#[derive(derive_more::Debug)]
#[must_use]
pub struct Search<'a> {
    scenario: &'a Scenario,
    jobs: NonZeroUsize,
    safety_only: bool,
    shrinks: bool,
    #[debug(skip)]
    watcher: &'a (dyn Fn(Progress) + Sync),
    #[debug(skip)]
    store: Option<&'a dyn Store>,
    gate: Gate,
}

/// How far a search is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// What it is doing.
    pub stage: Stage,
    /// The stage's runs so far; or, when shrinking, failures.
    pub done: u64,
    /// How many there will be.
    pub total: u64,
    /// The runs that failed so far.
    pub failed: u64,
}

/// The parts of a search.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Running seeds.
    Sweeping,
    /// Flipping this many decisions a run.
    Exploring(usize),
    /// Shrinking the failures.
    Shrinking,
}

impl<'a> Search<'a> {
    /// A search on all cores, which shrinks what it finds.
    pub fn new(scenario: &'a Scenario) -> Self {
        let jobs = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Self {
            scenario,
            jobs,
            safety_only: false,
            shrinks: true,
            watcher: &drop,
            store: None,
            gate: Gate::default(),
        }
    }

    verbsim_abi::setters! { self:
        /// Makes this many runs at a time.
        jobs(jobs: NonZeroUsize) => self.jobs = jobs;
        /// Ignores the expectations, and lets a workload fail if it does so cleanly, after a fault
        /// other than timing has fired. Hangs, crashes, findings and damaged, repeated or reordered
        /// messages still count.
        safety_only(safety_only: bool) => self.safety_only = safety_only;
        /// Whether to shrink the first failure of each cause.
        shrinks(shrinks: bool) => self.shrinks = shrinks;
        /// Tells `watcher` of each step.
        watched_by(watcher: &'a (dyn Fn(Progress) + Sync)) => self.watcher = watcher;
        /// Has a sweep store its runs as it goes, and start from those that it finds there.
        stored_in(store: Option<&'a dyn Store>) => self.store = store;
    }

    fn is_stopped(&self) -> bool {
        self.scenario.is_stopped()
    }
}
