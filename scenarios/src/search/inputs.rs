//! What a sweep's runs depend on besides its scenario and its options.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{Files, digest_of};
use crate::{RunError, Scenario};

/// How the names start of variables that tell only of a login, a terminal or a batch job.
const OF_THE_SESSION: &str = "CI_ DBUS_ GITHUB_ GNOME_ RUNNER_ SBATCH_ SLURM SRUN_ SSH_ TERM_PROGRAM \
    TERM_SESSION TMUX VSCODE_ XDG_SESSION_";
/// The whole names of others.
const OF_THE_SHELL: &str = "_ COLUMNS DISPLAY HOSTNAME INVOCATION_ID JOURNAL_STREAM LINES OLDPWD PWD \
    SHLVL STY TERM TMPDIR WINDOWID";

/// Digests of verbsim, of a sweep's programs, and of the files that those used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    build: String,
    /// By workload, wherever the `PATH` led.
    programs: BTreeMap<String, String>,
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
        Ok(Self { build, programs: paths.filter_map(digest).collect(), files: Files::default() })
    }

    /// How it differs from another in all but their files. The words follow "it".
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let mut ids = self.programs.keys().chain(other.programs.keys());
        match ids.find(|id| self.programs.get(*id) != other.programs.get(*id)) {
            _ if self.build != other.build => Some(ANOTHER_BUILD.into()),
            id => id.map(|id| format!("ran another program as workload {id}")),
        }
    }
}

pub(super) const ANOTHER_BUILD: &str = "comes from another build of verbsim";

/// One digest of all that programs inherit, so that it gives away no single value.
pub(super) fn variables(scenario: &Scenario) -> String {
    let counts = |name: &str| {
        !OF_THE_SHELL.split(' ').any(|it| it == name)
            && !OF_THE_SESSION.split(' ').any(|it| name.starts_with(it))
    };
    let all =
        env::vars_os().filter(|it| scenario.has_programs() && counts(&it.0.to_string_lossy()));
    let mut hasher = blake3::Hasher::new();
    for word in BTreeMap::from_iter(all).into_iter().flat_map(<[_; 2]>::from) {
        hasher.update(word.as_encoded_bytes()).update(&[0]);
    }
    hasher.finalize().to_hex()[..32].into()
}
