//! Collects what a run's report should say of its programs.

use std::cell::RefCell;
use std::ffi::c_int;
use std::io;
use std::path::Path;

use crate::file_use::Access;
use crate::{Crash, ExecError, FileUse, ProcessKey, Summary};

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

    pub fn note_kill_from_outside(&self, who: &str, signal: c_int) {
        self.0.borrow_mut().was_killed_from_outside = true;
        self.cannot_replay(who, &format!("was killed by signal {signal} from outside the run"));
    }

    pub fn name_unsupported(&self, call: &str) {
        const MOST: usize = 1024;
        let named = &mut self.0.borrow_mut().unsupported;
        if named.len() < MOST && !named.iter().any(|name| name == call) {
            named.push(call.into());
        }
    }

    pub fn has_effect(&self) -> bool {
        self.0.borrow().effect.is_some()
    }

    pub fn note_effect(&self, effect: String) {
        self.0.borrow_mut().effect.get_or_insert(effect);
    }

    /// Call it before the use. The path is absolute.
    pub fn note_file(&self, path: &Path, access: Access) {
        let files = &mut self.0.borrow_mut().files;
        files.entry(path.components().collect()).or_insert_with(|| FileUse::new(path)).note(access);
    }

    pub fn note_shared_file(&self) {
        self.0.borrow_mut().shares_files = true;
    }

    pub fn note_crash(&self, crash: Crash) {
        const MOST: usize = 16;
        let crashes = &mut self.0.borrow_mut().crashes;
        let has_room = crashes.len() < MOST;
        let is_same = |it: &&mut Crash| {
            (&it.host, &it.program, it.signal) == (&crash.host, &crash.program, crash.signal)
                && *it.stack == *crash.stack
        };
        match crashes.iter_mut().find(is_same) {
            Some(first) => first.count += 1,
            None => crashes.extend(has_room.then_some(crash)),
        }
    }

    pub fn note_unseen_crash(&self) {
        self.0.borrow_mut().has_unseen_crash = true;
    }

    pub fn note_caller(&self, call: u64, process: ProcessKey) {
        self.0.borrow_mut().callers.insert(call, process);
    }

    pub fn note_use_of_verbs(&self, host: &str, process: ProcessKey) {
        self.0.borrow_mut().first_callers.entry(host.into()).or_insert(process);
    }

    pub fn fail(&self, failure: ExecError) {
        self.0.borrow_mut().failure.get_or_insert(failure);
    }

    /// Fails the run because this machine would not let verbsim do `what`.
    pub fn cannot(&self, what: &str, cause: &io::Error) {
        self.fail(ExecError::cannot(what, cause));
    }
}
