//! For a process that is itself part of a run.

use std::ffi::CStr;
use std::os::unix::process::CommandExt;
use std::process;

use crate::{Command, ExecError, os};

/// Replaces this process with the command's program, on `host`. It returns only if that fails.
pub fn run_on(host: &str, command: &Command) -> ExecError {
    let path = match ask(c"verbsim_move_to_host", host).and_then(|()| command.check()) {
        Ok(path) => path,
        Err(error) => return error,
    };
    let why = process::Command::new(&path).arg0(&command.argv[0]).args(&command.argv[1..]).exec();
    ExecError::Usage(format!("cannot run {}: {why}", path.display()))
}

/// Injects a fault, written as `TYPE KEY=VALUE...`.
pub fn inject_fault(text: &str) -> Result<(), ExecError> {
    ask(c"verbsim_inject_fault", text)
}

fn ask(function: &CStr, text: &str) -> Result<(), ExecError> {
    match os::call_preloaded(function, text) {
        Some(problem) if problem.is_empty() => Ok(()),
        Some(problem) => Err(ExecError::Usage(problem)),
        None => Err(ExecError::Usage("this works only inside a run of `verbsim exec`".into())),
    }
}
