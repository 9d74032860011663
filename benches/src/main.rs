//! Measures verbsim against its targets, and prints the table of `docs/performance.md`.

mod programs;
mod reading;
mod rows;
mod sample;
mod work;

use anyhow::{Context, Result, bail, ensure};

use programs::Programs;
use rows::Row;

const USAGE: &str = "\
Usage: verbsim-benches [--rounds N] [--verbsim PATH] [ROW...]
       verbsim-benches --work NAME COUNT

  --rounds N         Measure each row N times, and print the median [default: 3]
  --verbsim PATH     Measure this binary, and build none
  --work NAME COUNT  Do one piece of work in this process, as for a profiler. Prints the units
                     done, the nanoseconds and the peak bytes";

fn usage() -> String {
    let names: Vec<_> = rows::ALL.iter().map(|row| row.name).collect();
    format!("{USAGE}\n\nRows: {}", names.join(" "))
}

fn main() -> Result<()> {
    let (mut programs, mut rounds, mut chosen) = (Programs::default(), 3, Vec::new());
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        let mut value = || args.next().with_context(|| format!("{arg} needs a value"));
        match arg.as_str() {
            "--work" => return sample::serve(work::ALL, &args.collect::<Vec<_>>()),
            "--rounds" => rounds = value()?.parse().context("--rounds needs a number")?,
            "--verbsim" => programs = Programs::with_verbsim(value()?.into()),
            "-h" | "--help" => {
                println!("{}", usage());
                return Ok(());
            }
            name => match rows::ALL.iter().find(|row| row.name == name) {
                Some(row) => chosen.push(row),
                None => bail!("there is no row or option {name:?}\n\n{}", usage()),
            },
        }
    }
    ensure!(rounds > 0, "--rounds must be at least 1");
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing useful: add --release");
    if chosen.is_empty() {
        chosen.extend(rows::ALL);
    }
    print_table(&chosen, &programs, rounds)
}

/// A missed target is a figure like any other. Only a row that cannot be measured is an error.
fn print_table(rows: &[&Row], programs: &Programs, rounds: usize) -> Result<()> {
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
