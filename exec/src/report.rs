//! Collects what a run's report should say of its programs.

use std::cell::RefCell;
use std::io;

use crate::{ExecError, Summary};

#[derive(Default)]
pub(crate) struct Report(RefCell<Summary>);

impl Report {
    pub fn summary(&self) -> Summary {
        self.0.borrow().clone()
    }

    pub fn failure(&self) -> Option<ExecError> {
        self.0.borrow().failure.clone()
    }

    /// Says why the same seed may give another run. The first reason stands.
    pub fn cannot_replay(&self, who: &str, because: &str) {
        let reason = &mut self.0.borrow_mut().not_replayable_because;
        reason.get_or_insert_with(|| format!("{who} {because}"));
    }

    pub fn name_unsupported(&self, call: &str) {
        const MOST: usize = 1024;
        let named = &mut self.0.borrow_mut().unsupported;
        if named.len() < MOST && !named.iter().any(|name| name == call) {
            named.push(call.into());
        }
    }

    pub fn fail(&self, failure: ExecError) {
        self.0.borrow_mut().failure.get_or_insert(failure);
    }

    /// Fails the run because this machine would not let verbsim do `what`.
    pub fn cannot(&self, what: &str, cause: &io::Error) {
        self.fail(ExecError::cannot(what, cause));
    }
}
