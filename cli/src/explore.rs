//! `verbsim explore`.

use std::num::{NonZeroU8, NonZeroU64};
use std::path::PathBuf;

use verbsim_scenarios::search::{Probe, Scope};

use crate::exit::Verdict;
use crate::options::{Changes, refuse_all_profiles};
use crate::sweep::{Destination, Searching, watch};
use crate::values::one_of;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file, - for standard input, or the name of a bundled scenario
    #[arg(value_parser = crate::dash::input())]
    scenario: PathBuf,
    /// Flip up to this many decisions in one run: 2 tries each pair
    #[arg(long, value_name = "K", default_value = "1")]
    #[arg(value_parser = crate::values::count::<NonZeroU8>)]
    depth: NonZeroU8,
    /// What to flip: lose packets, fail calls, make timing awkward, or only switch threads [default: all]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = one_of(Probe::ALL, Probe::name))]
    flip: Vec<Probe>,
    /// At each depth, try at most N of each kind of packet, call and timing, spread evenly
    #[arg(long, value_name = "N", value_parser = crate::values::count::<NonZeroU64>)]
    sample: Option<NonZeroU64>,
    /// Use this seed in place of the scenario's
    #[arg(long, value_name = "N", value_parser = crate::values::whole::<u64>)]
    seed: Option<u64>,
    #[command(flatten)]
    searching: Searching,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Write the results as JUnit XML, with a test case for each cause
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    junit: Option<PathBuf>,
    #[command(flatten)]
    changes: Changes,
}

pub fn main(args: Args) -> Verdict {
    let scenario = args.changes.load(&args.scenario)?;
    refuse_all_profiles(&scenario)?;
    let seed = args.seed.unwrap_or(scenario.seed());
    let scenario = scenario.with_seed(seed);
    let probes = if args.flip.is_empty() { Probe::ALL.into() } else { args.flip };
    let scope = Scope { probes, depth: args.depth.get().into(), sample: args.sample };

    let junit = args.junit.as_deref();
    Destination::spares(&args.scenario, junit)?;
    Destination::folder_spares(&args.scenario, args.searching.out.as_deref())?;
    let destination = Destination::new(args.json, args.searching.out.as_deref(), junit)?;
    let mut results = watch(&scenario, |search| args.searching.apply(search).explore(&scope))?;
    for failure in &mut results.failures {
        let mut line = args.changes.replay(&args.scenario, seed);
        line.options("fault", &failure.added_faults).flag("strict", failure.needs_strict);
        failure.replay = line.to_string();
    }
    destination.deliver(&results)
}
