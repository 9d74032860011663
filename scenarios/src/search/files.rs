//! What the files were that a sweep's programs used, so that runs on other files are kept apart.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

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
    /// When each file was written. No two checkouts agree on that, so shards are not compared by it.
    written: BTreeMap<String, SystemTime>,
    /// The names in each folder that was opened.
    listings: BTreeMap<String, BTreeSet<String>>,
    /// What was in one listing of its folder, and not in another.
    came_or_went: BTreeSet<String>,
    /// What the programs themselves make or change. That is no input, nor is anything below it.
    own: BTreeSet<String>,
    /// The digests, after the latest run, of those that one run leaves and the next reads.
    carried: BTreeMap<String, Option<String>>,
    /// Whether there were more than [`MOST_PATHS`].
    pub is_partial: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Absent,
    Present {
        /// Its kind, its owner's permissions, its size and a link's target.
        outline: String,
        /// It has none if it was not read, or cannot be.
        digest: Option<String>,
    },
    /// It was not always the same.
    Varied,
}

impl State {
    fn is_read(&self) -> bool {
        matches!(self, Self::Present { digest: Some(_), .. })
    }

    /// One run may have read what another only looked at.
    fn join(&mut self, other: Self) {
        match (&mut *self, other) {
            (Self::Absent, Self::Absent) => {}
            (Self::Present { outline, digest }, Self::Present { outline: its, digest: read })
                if *outline == its
                    && digest.as_ref().zip(read.as_ref()).is_none_or(|(a, b)| a == b) =>
            {
                *digest = digest.take().or(read);
            }
            _ => *self = Self::Varied,
        }
    }
}

/// Adds runs to [`Files`], and reads each file once for as long as it stays the same.
pub(super) struct Reader {
    here: PathBuf,
    digests: BTreeMap<PathBuf, (Stamp, Option<String>)>,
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
            if THE_MACHINES.iter().any(|it| path.starts_with(it)) {
                continue;
            }
            let was_own = made.is_some_and(|it| path.starts_with(it)) || files.is_own(&name);
            let now = Stamp::of(path);
            let is_changed = used.may_be_changed && (now != used.before || now.is_none());
            let is_carried = (was_own || is_changed) && used.reads_old;
            if is_carried && files.carried.len() < MOST_PATHS || files.carried.contains_key(&name) {
                files.carried.insert(name.clone(), self.digest(path, now));
            }
            if was_own {
                continue;
            } else if is_changed {
                made = Some(path);
                files.own.extend((files.own.len() < MOST_PATHS).then_some(name));
            } else if now != used.before {
                files.see(name, State::Varied);
            } else {
                self.look(files, name, now, used.is_read);
            }
        }
    }

    /// Looks at every file again, as a run that used them all would. Gives one that has changed.
    pub fn find_change(&mut self, files: &mut Files) -> Option<String> {
        for (name, state) in files.seen.clone() {
            let reads = state.is_read() || files.listings.contains_key(&name);
            if !files.is_own(&name) {
                let now = Stamp::of(&self.here.join(&name));
                self.look(files, name, now, reads);
            }
        }
        let has_changed = |(name, digest): &(&String, &Option<String>)| {
            let path = self.here.join(name);
            self.digest(&path, Stamp::of(&path)) != **digest
        };
        files.change().or(files.carried.iter().find(has_changed).map(|it| &**it.0)).map(Into::into)
    }

    /// That of a regular file which can be read.
    fn digest(&mut self, path: &Path, stamp: Option<Stamp>) -> Option<String> {
        let stamp = stamp.filter(|_| path.is_file())?;
        if self.digests.get(path).is_none_or(|(then, _)| *then != stamp) {
            self.digests.insert(path.into(), (stamp, digest_of(path).ok()));
        }
        self.digests[path].1.clone()
    }

    fn look(&mut self, files: &mut Files, name: String, stamp: Option<Stamp>, reads: bool) {
        let path = self.here.join(&name);
        let Some(outline) = outline_of(&path) else { return files.see(name, State::Absent) };
        let digest = self.digest(&path, stamp.filter(|_| reads));
        if reads && let Ok(entries) = fs::read_dir(&path) {
            let names = entries.flatten().map(|it| it.file_name().to_string_lossy().into());
            files.list(name.clone(), names.collect());
        }
        let written = stamp.and_then(Stamp::written).filter(|_| !files.is_partial);
        let is_same =
            written.is_none_or(|now| *files.written.entry(name.clone()).or_insert(now) == now);
        let is_same = is_same && Stamp::of(&path) == stamp;
        files.see(name, if is_same { State::Present { outline, digest } } else { State::Varied });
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
            _ => state.is_read() && self.came_or_went.contains(*name),
        };
        self.seen.iter().filter(differs).map(|it| &**it.0).find(|name| !self.is_own(name))
    }

    /// The same, or else a name that is new to a folder or gone from it, which a run might have used.
    fn change(&self) -> Option<&str> {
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
            Entry::Occupied(mut entry) => entry.get_mut().join(state),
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

/// All that a look at a path shows, and that is the same in every checkout.
fn outline_of(path: &Path) -> Option<String> {
    let link = fs::read_link(path).ok().map(|target| format!("link to {}; ", target.display()));
    let Ok(file) = fs::metadata(path) else { return link };
    // The rest of a mode follows the umask.
    #[cfg(unix)]
    let mode = std::os::unix::fs::MetadataExt::mode(&file) & !0o7077;
    #[cfg(not(unix))]
    let mode = u32::from(file.is_dir());
    Some(format!(
        "{}{mode:o} {}",
        link.unwrap_or_default(),
        if file.is_file() { file.len() } else { 0 }
    ))
}

pub(super) fn digest_of(path: &Path) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_hex()[..32].into())
}
