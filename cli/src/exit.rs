//! How a command prints its result and ends.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

pub const HELP: &str = "Exit status: 0 passed; 1 failed; 2 bad usage or input; \
                        3 this machine cannot do it (no device, library or memory).";

/// Whether an output goes to standard output, so that all else must go to standard error.
pub static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether the command passed, or why it could not say.
pub type Verdict = Result<bool, Stop>;

/// Why a command stopped early.
#[derive(Debug)]
pub enum Stop {
    Failed(String),
    Usage(String),
    Environment(String),
    /// The program that it ran failed with this status, which the report has explained.
    Program(u8),
}

impl Stop {
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Failed(text) | Self::Usage(text) | Self::Environment(text) => Some(text),
            Self::Program(_) => None,
        }
    }
}

impl From<verbsim_verbs::Error> for Stop {
    fn from(error: verbsim_verbs::Error) -> Self {
        let stop = if error.is_environment() { Self::Environment } else { Self::Failed };
        stop(error.to_string())
    }
}

impl From<verbsim_sim::SimError> for Stop {
    fn from(error: verbsim_sim::SimError) -> Self {
        let usage = matches!(error, verbsim_sim::SimError::Config(_));
        (if usage { Self::Usage } else { Self::Failed })(error.to_string())
    }
}

pub fn code(verdict: Verdict) -> ExitCode {
    let (code, message) = match verdict {
        Ok(passed) => return ExitCode::from(u8::from(!passed)),
        Err(Stop::Program(status)) => return ExitCode::from(status),
        Err(Stop::Failed(message)) => (1, message),
        Err(Stop::Usage(message)) => (2, message),
        Err(Stop::Environment(message)) => (3, message),
    };
    note(&format!("error: {}", verbsim_view::printable_lines(&message)));
    ExitCode::from(code)
}

pub fn stdout_is_taken() -> bool {
    STDOUT_IS_TAKEN.load(Ordering::Relaxed)
}

/// Prints a line of the result. A reader that has gone, as `head` does, is no error. Nor is any
/// failure after a signal: a terminal that has hung up must not cost the files that follow.
pub fn print(line: &str) -> Result<(), Stop> {
    tell(line, false)
}

/// Prints a line for people, but to standard error if standard output is for JSON.
pub fn tell(line: &str, is_json: bool) -> Result<(), Stop> {
    if is_json || stdout_is_taken() {
        note(line);
        return Ok(());
    }
    match writeln!(io::stdout(), "{line}") {
        Err(error)
            if error.kind() != io::ErrorKind::BrokenPipe && !crate::interrupt::has_come() =>
        {
            Err(Stop::Environment(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints the result as one JSON document.
pub fn print_json(value: &impl serde::Serialize) -> Result<(), Stop> {
    print(&serde_json::to_string_pretty(value).map_err(|error| Stop::Failed(error.to_string()))?)
}

/// Prints a line of progress, or a warning.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
