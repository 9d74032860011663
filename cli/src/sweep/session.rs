//! A search that shows its progress, and that Ctrl-C ends with its results intact.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use verbsim_scenarios::Scenario;
use verbsim_scenarios::search::{Progress, Search};

use super::progress::Meter;
use crate::exit::Stop;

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
    stop: Arc<AtomicBool>,
    watcher: Box<dyn Fn(Progress) + Sync>,
}

impl Session {
    pub fn begin() -> Result<Self, Stop> {
        let (stop, pressed) = (Arc::default(), Arc::<AtomicBool>::default());
        // A second Ctrl-C ends the process at once. SIGTERM never does: a batch system or `timeout`
        // may send it twice, and follows it with SIGKILL.
        let caught = flag::register_conditional_default(SIGINT, Arc::clone(&pressed))
            .and_then(|_| flag::register(SIGINT, pressed))
            .and_then(|_| flag::register(SIGINT, Arc::clone(&stop)))
            .and_then(|_| flag::register(SIGTERM, Arc::clone(&stop)));
        caught.map_err(|why| Stop::Environment(format!("cannot catch Ctrl-C: {why}")))?;
        let meter = Meter::new();
        Ok(Self { stop, watcher: Box::new(move |progress| meter.show(progress)) })
    }

    pub fn search<'a>(&'a self, scenario: &'a Scenario) -> Search<'a> {
        Search::new(scenario).until(&self.stop).watched_by(&*self.watcher)
    }
}
