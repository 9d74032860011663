//! `verbsim merge`.

use std::fs;
use std::path::{Path, PathBuf};

use verbsim_scenarios::Report;
use verbsim_scenarios::search::Results;

use crate::exit::{self, Stop, Verdict};
use crate::memory::reading;
use crate::sweep::Destination;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What `sweep --shard` wrote for every shard, or the folders that it wrote to; or what
    /// `run --as HOST --json` printed, for every host of one run
    #[arg(required = true, value_name = "REPORT", value_parser = crate::dash::input())]
    reports: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Write a sweep's results, and a shrunk scenario for each cause, to this folder
    #[arg(long, value_name = "DIR", value_parser = crate::dash::folder())]
    out: Option<PathBuf>,
    /// Write a sweep's results as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = crate::dash::output())]
    junit: Option<PathBuf>,
    /// Join shards even if their programs inherited different environment variables
    #[arg(long)]
    ignore_variables: bool,
}

pub fn main(args: Args) -> Verdict {
    let files = args.reports.iter().map(|path| files_of(path));
    let files = files.collect::<Result<Vec<_>, _>>()?.concat();
    let (out, junit) = (args.out.as_deref(), args.junit.as_deref());
    files.iter().try_for_each(|file| Destination::spares(file, junit))?;
    if let Some(results) = reading(|| Results::merge(&files, !args.ignore_variables))? {
        let merged = out.map(|folder| folder.join(results.file_name()));
        files.iter().try_for_each(|file| Destination::spares(file, merged.as_deref()))?;
        return Destination::new(args.json, out, junit)?.deliver(&results);
    }
    let report = reading(|| Report::merge(&files))?;
    if out.is_some() || junit.is_some() {
        return Err(Stop::Usage("--out and --junit are for the shards of a sweep".into()));
    }
    if args.json { exit::print_json(&report) } else { exit::print(&report.to_string()) }?;
    Ok(report.passed())
}

/// A file stands for itself, and a folder for the shards in it.
fn files_of(path: &Path) -> Result<Vec<PathBuf>, Stop> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let refuse = |why: String| Stop::Usage(format!("{}: {why}", path.display()));
    let entries = fs::read_dir(path).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|why| refuse(why.to_string()))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("shard-") && name.ends_with(".json")
    });
    files.sort();
    if files.is_empty() {
        Err(refuse("the folder has no shard-I-of-N.json, so every shard is missing".into()))
    } else {
        Ok(files)
    }
}
