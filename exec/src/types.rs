//! What a coordinator takes and gives.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use verbsim_sim::guest::Calls;
use verbsim_sim::{Fault, Stack};
use verbsim_verbs::Instant;

use crate::{ExecError, FileUse};

/// A program and how to start it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// The program, then its arguments.
    pub argv: Vec<OsString>,
    /// Variables to add to this process's own.
    pub env: Vec<(OsString, OsString)>,
    /// Variables of this process that it does not inherit.
    pub unset: Vec<OsString>,
    /// Where it starts, if not here.
    pub cwd: Option<PathBuf>,
    /// Whether it reads this process's standard input, rather than nothing.
    pub stdin: bool,
}

/// How a program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// It exited with this status.
    Exited(i32),
    /// This signal ended it.
    Signalled(i32),
}

/// What programs' time follows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Clock {
    /// The simulation's. One thread runs at once, and runs replay.
    #[default]
    Virtual,
    /// The wall's. Programs run freely, and the fabric keeps pace.
    Real,
}

/// Reads a fault that is written as `TYPE KEY=VALUE...`.
type FaultParser = Box<dyn Fn(&str) -> Result<Fault, String>>;

/// How a [`Coordinator`](crate::Coordinator) works.
pub struct Options {
    /// What programs' time follows.
    pub clock: Clock,
    /// Tells the run from others of the same seed. Its process ids follow from both.
    pub name: String,
    /// For the faults that programs [inject](crate::inside::inject_fault).
    pub parse_fault: FaultParser,
    /// Set when the run is to end at once, as by Ctrl-C.
    pub stop: Arc<AtomicBool>,
    /// How closely to look at the programs.
    pub inspection: Inspection,
}

/// What a run does to find where its programs go wrong. None of it changes the run. Hangs and most
/// crashes have their stacks without it.
#[derive(Debug, Clone, Default)]
pub struct Inspection {
    /// The calls whose stacks to take.
    pub calls: Calls,
    /// Whether to see every signal that a program takes, which is slow.
    pub sees_signals: bool,
    /// Whether to fail the run before a program has any [effect](Summary::effect).
    pub forbids_effects: bool,
    /// Whether to list the [files](Summary::files) that programs use.
    pub lists_files: bool,
    /// What to run under gdb.
    pub debug: Option<Debugging>,
}

/// Tells a process from all others of its run, and is the same in a replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessKey(pub(crate) u64);

/// Which process to run under gdb, and where to stop it.
#[derive(Debug, Clone)]
pub struct Debugging {
    /// Its host.
    pub host: String,
    /// Which of that host's.
    pub process: Debuggee,
    /// How to start gdb.
    pub gdb: GdbOptions,
    /// What to say at each of these [calls](Inspection::calls). With `None`, it stops after each
    /// finding instead.
    pub stops: Option<BTreeMap<u64, String>>,
}

/// How to start gdb.
#[derive(Debug, Clone)]
pub struct GdbOptions {
    /// More arguments for it.
    pub arguments: Vec<String>,
    /// Whether standard output is taken.
    pub prints_to_stderr: bool,
}

/// One of a host's processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Debuggee {
    /// The one that an earlier run knew so.
    Known(ProcessKey),
    /// The first that is linked to the verbs, or calls one.
    FirstWithVerbs,
    /// The first.
    First,
}

/// A process that was killed by a signal of its own making.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Crash {
    /// Its host.
    pub host: String,
    /// Its name.
    pub program: String,
    /// The process.
    pub process: ProcessKey,
    /// When.
    pub at: Instant,
    /// The signal's name.
    pub signal: &'static str,
    /// Where.
    pub stack: Stack,
    /// How many of that name crashed there.
    pub count: u64,
}

/// One of a program's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

type Sink = Box<dyn Fn(Stream, &[u8]) -> ControlFlow<()>>;

/// Where a program's output goes.
pub enum Output {
    /// Where this process's does. That suits a terminal; a slow pipe would look like a hang.
    Inherit,
    /// To a function, in pieces of any length. If that breaks, the stream's pipe is closed, and
    /// the next write to it raises `SIGPIPE`.
    Sink(Sink),
}

/// What a report should say of a run's programs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// Why the same seed may give another run.
    pub not_replayable_because: Option<String>,
    /// Whether a process was, as by `kill` or for lack of memory. That says nothing of the seed.
    pub was_killed_from_outside: bool,
    /// The calls that failed with `EOPNOTSUPP`, each once.
    pub unsupported: Vec<String>,
    /// What this machine would not let verbsim do. The run's result then means nothing.
    pub failure: Option<ExecError>,
    /// The first thing that a program did outside the run, which a replay would do again.
    pub effect: Option<String>,
    /// Whether a program changed or locked a file, other than a temporary one, that another run could use.
    pub shares_files: bool,
    /// The crashes whose places are known.
    pub crashes: Vec<Crash>,
    /// Whether there were others, whose places only a run that [sees](Inspection::sees_signals)
    /// signals can tell.
    pub has_unseen_crash: bool,
    /// The calls that findings, causes and refusals name.
    pub named_calls: BTreeSet<u64>,
    /// Who made those whose stacks were taken.
    pub callers: BTreeMap<u64, ProcessKey>,
    /// The first process of each host to call a verb.
    pub first_callers: BTreeMap<String, ProcessKey>,
    /// The real machine's paths that programs named, if they were [to be listed](Inspection::lists_files).
    /// The real clock shows only programs and their commands' words.
    pub files: BTreeMap<PathBuf, FileUse>,
}
