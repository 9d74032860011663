//! The `verbsim` command: parse, call, print.

mod backend;
mod conformance;
mod exec;
mod exit;
mod explore;
mod info;
mod inside;
mod merge;
mod options;
mod output;
mod perf;
mod replay;
mod run;
mod shrink;
mod size;
mod sweep;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Test RDMA software on a deterministic InfiniBand and RoCE simulator, or on real devices.
#[derive(Debug, Parser)]
#[command(name = "verbsim", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run scenarios, and check what they expect
    Run(run::Args),
    /// Run unmodified RDMA programs on the simulator
    Exec(Box<exec::Args>),
    /// Inside `exec`: run a program on another host
    On(inside::On),
    /// Inside `exec`: inject a fault now
    Fault(inside::Fault),
    /// Run a scenario under many seeds, and shrink what fails
    Sweep(sweep::Args),
    /// Try each lost packet, failed call and awkward timing in turn
    Explore(explore::Args),
    /// Reduce a failing run to the fewest faults that fail in the same way
    Shrink(shrink::Args),
    /// Join the shards of a sweep, or the reports of one run's hosts
    Merge(merge::Args),
    /// List devices and ports, and the endpoints that they offer
    Info(info::Args),
    /// Measure bandwidth, message rate and latency
    Perf(perf::Args),
    /// Show where a device differs from what RDMA hardware does
    Conformance(conformance::Args),
}

fn main() -> ExitCode {
    exit::code(match Cli::parse().command {
        Command::Run(args) => run::main(args),
        Command::Exec(args) => exec::main(*args),
        Command::On(args) => inside::on(args),
        Command::Fault(args) => inside::fault(args),
        Command::Sweep(args) => sweep::main(args),
        Command::Explore(args) => explore::main(args),
        Command::Shrink(args) => shrink::main(args),
        Command::Merge(args) => merge::main(args),
        Command::Info(args) => info::main(args),
        Command::Perf(args) => perf::main(args),
        Command::Conformance(args) => conformance::main(args),
    })
}
