//! `verbsim sweep`, and what the other commands that search share with it.

mod destination;
mod progress;
mod session;
mod store;

use std::path::{Path, PathBuf};

use verbsim_scenarios::Scenario;
use verbsim_scenarios::search::{Failure, Seeds, Shard, Store};

pub use self::destination::Destination;
pub use self::session::{Searching, watch};
use self::store::ProgressFile;
use crate::exit::{Stop, Verdict};
use crate::options::Changes;

#[derive(Debug, clap::Args)]
#[command(mut_arg("seeds", |seeds| seeds.required_unless_present("profile")))]
pub struct Args {
    /// A file, - for standard input, or the name of a bundled scenario
    #[arg(value_parser = crate::dash::input())]
    scenario: PathBuf,
    #[command(flatten)]
    options: Options,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Write the results as JUnit XML, with a test case for each cause
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    junit: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
}

/// What makes a run into a sweep.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Run under the seeds 1 to N, or A to B
    #[arg(long, value_name = "N|A..B")]
    seeds: Option<Seeds>,
    /// Run only the Ith of N equal parts of the seeds. `merge` joins the parts' results
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    searching: Searching,
}

impl Options {
    /// Where the results go.
    pub fn folder(&self) -> Option<&Path> {
        self.searching.out.as_deref()
    }

    /// Whether any of them was given.
    pub fn is_wanted(&self) -> bool {
        self.seeds.is_some() || self.shard.is_some() || self.searching != Searching::default()
    }
}

pub fn main(args: Args) -> Verdict {
    let scenario = args.changes.load(&args.scenario)?;
    let junit = args.junit.as_deref();
    Destination::spares(&args.scenario, junit)?;
    Destination::folder_spares(&args.scenario, args.options.searching.out.as_deref())?;
    let replay = |it: &Failure| {
        args.changes.on(it.profile.as_deref()).replay(&args.scenario, it.seed).to_string()
    };
    run(&scenario, &args.options, args.json, junit, &replay)
}

/// Sweeps a scenario. `replay` gives the command that runs a failure again.
pub fn run(
    scenario: &Scenario,
    Options { seeds, shard, searching }: &Options,
    json: bool,
    junit: Option<&Path>,
    replay: &dyn Fn(&Failure) -> String,
) -> Verdict {
    let own = scenario.profiles().map(|_| Seeds::only(scenario.seed()));
    let seeds =
        seeds.or(own).ok_or_else(|| Stop::Usage("the options of a sweep need --seeds".into()))?;
    let destination = Destination::new(json, searching.out.as_deref(), junit)?;
    let progress = searching.out.as_deref().map(|folder| ProgressFile::new(folder, *shard));
    let store = progress.as_ref().map(|it| it as &dyn Store);
    let mut results =
        watch(scenario, |search| searching.apply(search).stored_in(store).sweep(seeds, *shard))?;
    results.failures.iter_mut().for_each(|failure| failure.replay = replay(failure));
    let passed = destination.deliver(&results)?;
    progress.iter().filter(|_| !results.interrupted).for_each(ProgressFile::remove);
    Ok(passed)
}
