//! For a process that is itself part of a run.

use std::ffi::CStr;

use crate::{ExecError, os};

/// Makes the program that this process next executes run on `host`.
pub fn move_to_host(host: &str) -> Result<(), ExecError> {
    ask(c"verbsim_move_to_host", host)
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
