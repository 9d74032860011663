//! `verbsim merge`.

use std::path::PathBuf;

use verbsim_scenarios::Report;

use crate::exit::{self, Verdict};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  verbsim merge a.json b.json")]
pub struct Args {
    /// What `run --as HOST --json` printed, for every host of one run
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Verdict {
    let report = Report::merge(&args.reports)?;
    if args.json { exit::print_json(&report) } else { exit::print(&report.to_string()) }?;
    Ok(report.passed())
}
