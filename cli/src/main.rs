//! The `verbsim` command: parse, call, print.

mod dash;
mod heap;
mod interrupt;
mod replay;
mod values;

mod exit;

mod backend;
mod help;
mod memory;

mod folder;
mod junit;
mod options;
mod output;

mod reporter;

mod conformance;
mod doctor;
mod exec;
mod explore;
mod info;
mod init;
mod inside;
mod merge;
mod perf;
mod reference;
mod rsh;
mod run;
mod shrink;
mod sweep;

#[cfg(test)]
mod manual;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

/// Test RDMA software on a deterministic InfiniBand and RoCE simulator, or on real devices.
#[derive(Debug, Parser)]
#[command(name = "verbsim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run scenarios, and check what they expect
    Run(run::Args),
    /// Run unmodified RDMA programs on the simulator
    // A test's options can then follow its module's.
    #[command(args_override_self = true)]
    Exec(Box<exec::Args>),
    /// Inside `exec`: run a program on another host
    On(inside::On),
    /// Inside `exec`: run a shell command on another host, as ssh would
    Rsh(rsh::Args),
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
    /// Say what this machine allows unmodified programs, and how to mend what it refuses
    Doctor(doctor::Args),
    /// Write a commented scenario to start from
    Init(init::Args),
    /// List the scenarios that are built in, or print one
    Bundled(reference::Bundled),
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Print a shell's completion script
    Completions(reference::Completions),
    /// Write a man page for each command
    Man(reference::Man),
}

/// The file that the command's `--junit` names, if it has one.
fn junit_file(matches: &ArgMatches) -> Option<&PathBuf> {
    matches.subcommand()?.1.try_get_one("junit").ok()?
}

/// The command line, whose keywords may be in any letter case, as a scenario's may.
fn command() -> clap::Command {
    help::add_to(Cli::command()).mut_subcommands(in_any_case)
}

fn in_any_case(command: clap::Command) -> clap::Command {
    command.mut_args(|arg: Arg| {
        let takes_values = arg.get_action().takes_values();
        arg.ignore_case(takes_values)
    })
}

/// Reads the command line. Test suites start `exec` thousands of times, and building every other
/// subcommand's parser is a tenth of its start. So only help and errors pay for that.
fn parse() -> ArgMatches {
    let exec_alone = || {
        let exec = in_any_case(exec::Args::augment_args(clap::Command::new("exec")));
        clap::Command::new("verbsim").subcommand(exec).try_get_matches().ok()
    };
    let is_exec = std::env::args_os().nth(1).is_some_and(|word| word == "exec");
    is_exec.then(exec_alone).flatten().unwrap_or_else(|| command().get_matches())
}

fn main() -> ExitCode {
    heap::keep_freed_memory();
    memory::exit_when_exhausted();
    output::survive_size_limit();
    if let Some(args) = rsh::Args::of_link() {
        return exit::code(rsh::main(args));
    }
    let matches = parse();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Some(path) = junit_file(&matches) {
        junit::retire(path);
    }
    exit::code(match cli.command {
        Command::Run(args) => run::main(args),
        Command::Exec(args) => exec::main(*args),
        Command::On(args) => inside::on(args),
        Command::Rsh(args) => rsh::main(args),
        Command::Fault(args) => inside::fault(args),
        Command::Sweep(args) => sweep::main(args),
        Command::Explore(args) => explore::main(args),
        Command::Shrink(args) => shrink::main(args),
        Command::Merge(args) => merge::main(args),
        Command::Info(args) => info::main(args),
        Command::Perf(args) => perf::main(args),
        Command::Conformance(args) => conformance::main(args),
        Command::Doctor(args) => doctor::main(args),
        Command::Init(args) => init::main(args),
        Command::Bundled(args) => reference::bundled(args),
        Command::Schema => reference::schema(),
        Command::Completions(args) => reference::completions(args, command()),
        Command::Man(args) => reference::man(args, command()),
    })
}
