//! What the files were that a sweep's programs used, so that runs on other files are kept apart.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use verbsim_exec::{FileUse, Stamp};

/// The most paths of each kind that are kept.
pub(super) const MOST_PATHS: usize = 100_000;

/// These differ between like machines, or from boot to boot. The libraries that the loader's cache
/// leads to are compared themselves.
const THE_MACHINES: [&str; 15] = [
    "/dev",
    "/proc",
    "/run/nscd",
    "/run/systemd",
    "/sys",
    "/var/run/nscd",
    "/etc/group",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/machine-id",
    "/etc/mtab",
    "/etc/passwd",
    "/etc/resolv.conf",
];

/// Paths within the working folder are relative, so that a checkout may be anywhere.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Files {
    seen: BTreeMap<String, State>,
    /// The names in each folder that was opened.
    listings: BTreeMap<String, BTreeSet<String>>,
    /// What was in one listing of its folder, and not in another.
    came_or_went: BTreeSet<String>,
    /// What the programs themselves make or change. That is no input, nor is anything below it.
    own: BTreeSet<String>,
    /// Whether there were more than [`MOST_PATHS`].
    pub is_partial: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Absent,
    /// It was not read, or cannot be.
    Present,
    Digest(String),
    /// It was not always the same.
    Varied,
}

/// Adds runs to [`Files`], and reads each file once for as long as it stays the same.
pub(super) struct Reader {
    here: PathBuf,
    digests: BTreeMap<PathBuf, (Stamp, State)>,
}

impl Reader {
    pub fn new() -> Self {
        Self { here: std::env::current_dir().unwrap_or_default(), digests: BTreeMap::new() }
    }

    /// Call it once the run is over.
    pub fn add(&mut self, files: &mut Files, run: &BTreeMap<PathBuf, FileUse>) {
        // A folder comes before what is in it.
        let mut made: Option<&Path> = None;
        for (path, used) in run {
            let name = self.name(path);
            if THE_MACHINES.iter().any(|it| path.starts_with(it))
                || made.is_some_and(|it| path.starts_with(it))
                || files.is_own(&name)
            {
                continue;
            }
            let now = Stamp::of(path);
            if used.may_be_changed && (now != used.before || now.is_none()) {
                made = Some(path);
                files.own.extend((files.own.len() < MOST_PATHS).then_some(name));
            } else if now != used.before {
                files.see(name, State::Varied);
            } else {
                self.look(files, name, now, used.is_read);
            }
        }
    }

    /// Looks at every file again, as a run that used them all would.
    pub fn refresh(&mut self, files: &mut Files) {
        for (name, state) in files.seen.clone() {
            let reads = matches!(state, State::Digest(_)) || files.listings.contains_key(&name);
            if !files.is_own(&name) {
                let now = Stamp::of(&self.here.join(&name));
                self.look(files, name, now, reads);
            }
        }
    }

    fn look(&mut self, files: &mut Files, name: String, stamp: Option<Stamp>, reads: bool) {
        let path = self.here.join(&name);
        let state = match (stamp, self.digests.get(&path)) {
            (None, _) => State::Absent,
            _ if !reads => State::Present,
            (Some(stamp), Some((then, state))) if stamp == *then => state.clone(),
            (Some(stamp), _) if path.is_file() => {
                let state = digest_of(&path).map_or(State::Present, State::Digest);
                let state = if Stamp::of(&path) == Some(stamp) { state } else { State::Varied };
                self.digests.insert(path, (stamp, state.clone()));
                state
            }
            _ => {
                if let Ok(entries) = fs::read_dir(&path) {
                    let names = entries.flatten().map(|it| it.file_name().to_string_lossy().into());
                    files.list(name.clone(), names.collect());
                }
                State::Present
            }
        };
        files.see(name, state);
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.here).unwrap_or(path).to_string_lossy().into()
    }
}

impl Files {
    pub fn join(&mut self, other: Self) {
        other.seen.into_iter().for_each(|(name, state)| self.see(name, state));
        other.listings.into_iter().for_each(|(folder, names)| self.list(folder, names));
        self.came_or_went.extend(other.came_or_went);
        self.own.extend(other.own);
        self.is_partial |= other.is_partial;
    }

    /// A file that was not the same for all runs: some used another, or did not find it.
    pub fn conflict(&self) -> Option<&str> {
        let differs = |(name, state): &(&String, &State)| match state {
            State::Varied => true,
            State::Digest(_) => self.came_or_went.contains(*name),
            State::Absent | State::Present => false,
        };
        self.seen.iter().filter(differs).map(|it| &**it.0).find(|name| !self.is_own(name))
    }

    /// The same, or else a name that is new to a folder or gone from it, which a run might have used.
    pub fn change(&self) -> Option<&str> {
        let mut names = self.came_or_went.iter().map(String::as_str);
        self.conflict().or_else(|| names.find(|name| !self.is_own(name) && !self.is_litter(name)))
    }

    /// Whether it lies beside the programs' temporary files, as those of a run that was killed do.
    fn is_litter(&self, name: &str) -> bool {
        let folder = Path::new(name).parent();
        Path::new(name).starts_with(std::env::temp_dir())
            && self.own.iter().any(|own| Path::new(own).parent() == folder)
    }

    fn is_own(&self, name: &str) -> bool {
        Path::new(name).ancestors().filter_map(Path::to_str).any(|it| self.own.contains(it))
    }

    fn see(&mut self, name: String, state: State) {
        let is_full = self.seen.len() >= MOST_PATHS;
        match self.seen.entry(name) {
            Entry::Vacant(_) if is_full => self.is_partial = true,
            Entry::Vacant(entry) => drop(entry.insert(state)),
            Entry::Occupied(mut entry) => match (entry.get(), &state) {
                (State::Digest(_), State::Present) => {}
                (State::Present, State::Digest(_)) => drop(entry.insert(state)),
                (old, new) if old == new => {}
                _ => drop(entry.insert(State::Varied)),
            },
        }
    }

    fn list(&mut self, folder: String, names: BTreeSet<String>) {
        let Some(first) = self.listings.get(&folder) else {
            return drop(self.listings.insert(folder, names));
        };
        let room = MOST_PATHS.saturating_sub(self.came_or_went.len());
        let paths = first.symmetric_difference(&names).map(|it| Path::new(&folder).join(it));
        self.came_or_went.extend(paths.take(room).map(|it| it.to_string_lossy().into()));
        self.is_partial |= self.came_or_went.len() >= MOST_PATHS;
    }
}

pub(super) fn digest_of(path: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_hex()[..32].into())
}
