//! What a sweep's runs depend on besides its scenario and its options.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{Files, digest_of};
use super::variables::Variables;
use crate::{RunError, Scenario};

/// Digests of verbsim, of a sweep's programs, and of the variables and files that those had.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    build: String,
    /// By workload, wherever the `PATH` led.
    programs: BTreeMap<String, String>,
    pub(super) variables: Variables,
    pub(super) files: Files,
}

impl Inputs {
    /// Those of a sweep that has made no run.
    pub(super) fn new(scenario: &Scenario) -> Result<Self, RunError> {
        // The first is still this program after its file has been replaced.
        let build = digest_of(Path::new("/proc/self/exe"))
            .or_else(|_| digest_of(&env::current_exe()?))
            .map_err(|why| RunError::Environment(format!("verbsim cannot read itself: {why}")))?;
        // One that waits for another may be that other's to build.
        let workloads = scenario.workloads.iter().filter(|it| it.after.is_none());
        let paths =
            workloads.filter_map(|it| Some((it.id.clone(), it.exec()?.command().check().ok()?)));
        let digest = |(id, path): (String, PathBuf)| Some((id, digest_of(&path).ok()?));
        let variables =
            if scenario.has_programs() { Variables::inherited() } else { Variables::default() };
        Ok(Self {
            build,
            programs: paths.filter_map(digest).collect(),
            variables,
            files: Files::default(),
        })
    }

    /// How it differs from another in all but their variables and files. The words follow "it".
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let mut ids = self.programs.keys().chain(other.programs.keys());
        match ids.find(|id| self.programs.get(*id) != other.programs.get(*id)) {
            _ if self.build != other.build => Some(ANOTHER_BUILD.into()),
            id => id.map(|id| format!("ran another program as workload {id}")),
        }
    }
}

pub(super) const ANOTHER_BUILD: &str = "comes from another build of verbsim";
