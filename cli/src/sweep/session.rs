//! A search that shows its progress, and that a signal ends with its results intact.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use verbsim_scenarios::search::{Results, Search};
use verbsim_scenarios::{RunError, Scenario};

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
    /// Write the results, and a shrunk scenario for each cause, to this folder. A sweep that was
    /// cut short resumes from there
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
    let jobs = crate::values::count(text).ok().filter(|jobs: &NonZeroUsize| jobs.get() <= MOST);
    jobs.ok_or_else(|| format!("use 1 to {MOST}"))
}

/// Shows the progress of a search of the scenario, for as long as `work` runs it.
pub fn watch(
    scenario: &Scenario,
    work: impl FnOnce(Search<'_>) -> Result<Results, RunError>,
) -> Result<Results, Stop> {
    let (scenario, meter) = (scenario.clone().until(&interrupt::catch()?), Meter::new());
    Ok(work(Search::new(&scenario).watched_by(&|progress| meter.show(progress)))?)
}
