//! What a coordinator takes and gives.

use std::ffi::OsString;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use verbsim_sim::Fault;

use crate::ExecError;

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
    /// The calls that failed with `EOPNOTSUPP`, each once.
    pub unsupported: Vec<String>,
    /// What this machine would not let verbsim do. The run's result then means nothing.
    pub failure: Option<ExecError>,
}
