//! `verbsim on` and `verbsim fault`, for scripts that run inside `verbsim exec`.

use std::ffi::OsString;

use verbsim_exec::{Command, inside};

use crate::exit::Verdict;

#[derive(Debug, clap::Args)]
pub struct On {
    /// One of the run's hosts
    host: String,
    /// It keeps this command's process id, input, output and exit status
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

#[derive(Debug, clap::Args)]
pub struct Fault {
    /// The fault, with the keys that it has in a scenario. Values may be JSON
    #[arg(required = true, value_name = "'TYPE KEY=VALUE...'")]
    words: Vec<String>,
}

pub fn on(args: On) -> Verdict {
    let command = Command { argv: args.program, ..Command::default() };
    Err(inside::run_on(&args.host, &command).into())
}

pub fn fault(args: Fault) -> Verdict {
    inside::inject_fault(&args.words.join(" "))?;
    Ok(true)
}
