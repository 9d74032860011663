//! The same API on platforms with no drop-in library, so that the rest of verbsim builds there.
#![allow(missing_docs)]

use std::convert::Infallible;
use std::path::PathBuf;

use verbsim_sim::{Sim, SimError};

use crate::{Command, ExecError, Need, Options, Output, Probed, Status, Summary};

fn refusal() -> ExecError {
    ExecError::Environment("unmodified programs run only on x86-64 Linux with glibc".into())
}

pub fn examine() -> Vec<(Need, Probed)> {
    let probed = |need| match need {
        Need::Kernel => Probed::Refused(refusal().to_string()),
        _ => Probed::NotTried,
    };
    Need::ALL.map(|need| (need, probed(need))).into()
}

#[derive(Clone)]
pub struct Coordinator(Infallible);

pub struct Program(Infallible);

impl Command {
    pub fn check(&self) -> Result<PathBuf, ExecError> {
        Err(refusal())
    }
}

impl Coordinator {
    pub fn new(_: &Sim, _: Options) -> Result<Self, ExecError> {
        Err(refusal())
    }

    pub fn start(
        &self,
        _: &str,
        _: &Command,
        _: Output,
        _: impl FnOnce() + 'static,
    ) -> Result<Program, ExecError> {
        match self.0 {}
    }

    pub fn run_until(&self, _: &mut Sim, _: impl FnMut() -> bool) -> Result<(), SimError> {
        match self.0 {}
    }

    pub fn summary(&self) -> Summary {
        match self.0 {}
    }
}

impl Program {
    pub fn status(&self) -> Option<Status> {
        match self.0 {}
    }

    pub fn complaint(&self) -> Option<String> {
        match self.0 {}
    }

    pub fn terminate(&self) {
        match self.0 {}
    }
}

pub mod inside {
    use super::{Command, ExecError, refusal};

    pub fn run_on(_: &str, _: &Command) -> ExecError {
        refusal()
    }

    pub fn inject_fault(_: &str) -> Result<(), ExecError> {
        Err(refusal())
    }
}
