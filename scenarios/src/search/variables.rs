//! Tells whether two sweeps' programs inherited the same environment, and keeps no value.

use std::collections::BTreeMap;
use std::env;

use serde::{Deserialize, Serialize};

/// How the names start of variables that tell only of a login, a terminal or a batch job.
const OF_THE_SESSION: &str = "ACTIONS_ CI_ DBUS_ GITHUB_ GNOME_ RUNNER_ SBATCH_ SLURM SRUN_ SSH_ \
    SYSTEMD_ TERM_PROGRAM TERM_SESSION TMUX VSCODE_ XDG_SESSION_";
/// The whole names of others.
const OF_THE_SHELL: &str = "_ COLUMNS CUDA_VISIBLE_DEVICES DISPLAY GPU_DEVICE_ORDINAL HOSTNAME \
    INVOCATION_ID JOURNAL_STREAM KRB5CCNAME LINES OLDPWD PWD ROCR_VISIBLE_DEVICES SHLVL STY TERM TMPDIR \
    WINDOWID ZE_AFFINITY_MASK";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Variables {
    /// Of them all, so that it gives away no single one.
    digest: String,
    /// A byte of each one's digest, which is enough to name most that differ.
    hints: BTreeMap<String, u8>,
}

fn counts(name: &str) -> bool {
    !OF_THE_SHELL.split(' ').any(|it| it == name)
        && !OF_THE_SESSION.split(' ').any(|it| name.starts_with(it))
}

impl Variables {
    pub fn inherited() -> Self {
        let all = env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        // A checkout may be anywhere.
        let here = env::current_dir().unwrap_or_default();
        let here = here.parent().map(|_| here.to_string_lossy());
        let (mut whole, mut hints) = (blake3::Hasher::new(), BTreeMap::new());
        for (name, value) in BTreeMap::from_iter(all.filter(|(name, _)| counts(name))) {
            let value = value.to_string_lossy();
            let value =
                here.as_ref().map_or(value.to_string(), |here| value.replace(&**here, "\0"));
            let digest = blake3::hash(format!("{name}={value}").as_bytes());
            whole.update(digest.as_bytes());
            hints.insert(name, digest.as_bytes()[0]);
        }
        Self { digest: whole.finalize().to_hex()[..32].into(), hints }
    }

    /// The words follow "it".
    pub fn difference(&self, other: &Self) -> Option<String> {
        let mut names = self.hints.keys().chain(other.hints.keys());
        let name = names.find(|name| self.hints.get(*name) != other.hints.get(*name));
        let example = name.map(|name| format!(", such as {name}")).unwrap_or_default();
        (self != other).then(|| format!("ran with other environment variables{example}"))
    }
}
