//! `verbsim shrink`.

use std::path::PathBuf;

use verbsim_scenarios::search::Seeds;

use crate::exit::{self, Stop, Verdict};
use crate::options::{Changes, refuse_all_profiles};
use crate::output::{self, Claims};
use crate::replay::Line;
use crate::sweep::{Destination, watch};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file, - for standard input, or the name of a bundled scenario
    #[arg(value_parser = crate::dash::input())]
    scenario: PathBuf,
    /// The seed that fails [default: the scenario's]
    #[arg(long, value_name = "N", value_parser = crate::values::whole::<u64>)]
    seed: Option<u64>,
    /// Write the shrunk scenario here
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    out: PathBuf,
    /// Judge the run as `sweep --safety` does
    #[arg(long)]
    safety: bool,
    /// Print the result as JSON, as a sweep of the one seed would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: Changes,
}

pub fn main(args: Args) -> Verdict {
    let scenario = args.changes.load(&args.scenario)?;
    refuse_all_profiles(&scenario)?;
    let seed = args.seed.unwrap_or(scenario.seed());
    Destination::spares(&args.scenario, Some(&args.out))?;
    Claims::new(args.json, [("--out", Some(&*args.out))])?;
    output::check_writable(&args.out)?;
    let mut results =
        watch(&scenario, |search| search.safety_only(args.safety).sweep(Seeds::only(seed), None))?;

    let Some(failure) = results.failures.first_mut() else {
        if args.json && results.interrupted {
            exit::print_json(&results)?;
        }
        return Err(match results.interrupted {
            true => Stop::Failed("interrupted before the first run had ended".into()),
            false => Stop::Usage(format!("seed {seed} passes, so there is nothing to shrink")),
        });
    };
    failure.replay = args.changes.replay(&args.scenario, seed).to_string();
    let mut summary = failure.to_string();
    if let Some(shrunk) = &failure.shrunk {
        output::write(&args.out, &shrunk.file())?;
        summary += &format!("\n\nThe shrunk scenario:\n  {}", Line::new("run").path(&args.out));
    }
    let is_shrunk = failure.shrunk.is_some();
    if args.json { exit::print_json(&results) } else { exit::print(&summary) }?;
    match results.interrupted {
        true => Err(Stop::Failed("interrupted before the shrinking had ended".into())),
        false => Ok(is_shrunk),
    }
}
