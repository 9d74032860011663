//! A search that shows its progress, and that a signal ends with its results intact.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use verbsim_scenarios::Scenario;
use verbsim_scenarios::search::{Progress, Search};

use super::progress::Meter;
use crate::exit::Stop;
use crate::interrupt;

/// The options that sweeps and explorations share.
#[derive(Debug, Default, PartialEq, clap::Args)]
#[group(skip)]
pub struct Searching {
    /// Make this many runs at a time [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
    /// Write the results, and a shrunk scenario for each cause, to this folder
    #[arg(long, value_name = "DIR", value_parser = crate::dash::folder())]
    pub out: Option<PathBuf>,
    /// Ignore `expect`, and let a workload fail cleanly once a fault other than timing has fired.
    /// Hangs, signals, findings and damaged, repeated or reordered messages still count
    #[arg(long)]
    safety: bool,
    /// Leave failures as they were found
    #[arg(long)]
    no_shrink: bool,
}

impl Searching {
    pub fn apply<'a>(&self, search: Search<'a>) -> Search<'a> {
        let search = self.jobs.into_iter().fold(search, Search::jobs);
        search.safety_only(self.safety).shrinks(!self.no_shrink)
    }
}

fn parse_jobs(text: &str) -> Result<NonZeroUsize, String> {
    const MOST: usize = 4096;
    let jobs = crate::number::count(text).ok().filter(|jobs: &NonZeroUsize| jobs.get() <= MOST);
    jobs.ok_or_else(|| format!("use 1 to {MOST}"))
}

/// The progress bar stays until it is dropped.
pub struct Session {
    scenario: Scenario,
    watcher: Box<dyn Fn(Progress) + Sync>,
}

impl Session {
    pub fn begin(scenario: &Scenario) -> Result<Self, Stop> {
        let (scenario, meter) = (scenario.clone().until(&interrupt::catch()?), Meter::new());
        Ok(Self { scenario, watcher: Box::new(move |progress| meter.show(progress)) })
    }

    pub fn search(&self) -> Search<'_> {
        Search::new(&self.scenario).watched_by(&*self.watcher)
    }
}
