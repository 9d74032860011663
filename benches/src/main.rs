//! Measures verbsim against its targets, and prints the table of `docs/performance.md`.

mod programs;
mod sample;

mod work;

mod reading;

mod jobs;

mod rows;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use programs::Programs;
use rows::Row;

#[derive(Parser)]
struct Args {
    /// Measure each row N times, and print the median
    #[arg(long, value_name = "N", default_value = "3")]
    rounds: NonZeroUsize,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    verbsim: Option<PathBuf>,
    /// Do one piece of work in this process, as for a profiler. Prints the units done, the
    /// nanoseconds and the peak bytes
    #[arg(long, value_names = ["NAME", "COUNT"])]
    work: Option<Vec<String>>,
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(rows::ALL.iter().map(|row| row.name)))]
    rows: Vec<String>,
}

fn main() -> Result<()> {
    let Args { rounds, verbsim, work, rows } = Args::parse();
    if let Some(args) = work {
        return sample::serve(work::ALL, &args);
    }
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing useful: add --release");
    let is_chosen = |row: &&Row| rows.is_empty() || rows.iter().any(|name| name == row.name);
    let programs = verbsim.map(Programs::with_verbsim).unwrap_or_default();
    print_table(rows::ALL.iter().filter(is_chosen), &programs, rounds.get())
}

/// A missed target is a figure like any other. Only a row that cannot be measured is an error.
fn print_table(
    rows: impl Iterator<Item = &'static Row>,
    programs: &Programs,
    rounds: usize,
) -> Result<()> {
    println!("{}\n", machine());
    println!(
        "| Row | Work | verbsim | Against | Result | Target | Met |\n|---|---|---|---|---|---|---|"
    );
    let mut failed = Vec::new();
    for row in rows {
        match (0..rounds).map(|_| (row.measure)(programs)).collect::<Result<Vec<_>>>() {
            Ok(mut readings) => {
                readings.sort_by(|a, b| a.result.total_cmp(&b.result));
                let cells = readings[rounds / 2].cells(row.target);
                println!("| `{}` | {} | {cells} |", row.name, row.work);
            }
            Err(error) => {
                eprintln!("{}: {error:#}", row.name);
                failed.push(row.name);
            }
        }
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}

fn machine() -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<_> = kernel.split('.').take(2).collect();
    let model = model.map_or("an unknown processor", |(_, model)| model);
    format!("Measured on {cores} cores of {model}, under Linux {}.", version.join("."))
}
