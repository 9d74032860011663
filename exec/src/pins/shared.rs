//! Finds another way to shared pages, once the mapping that was registered has gone.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use verbsim_sim::guest::USER_ADDRESSES;

use crate::os::maps::{self, Area};
use crate::os::{Memory, Pid};

/// What a shared mapping maps. Anonymous memory and System V's segments are files too.
#[derive(Debug)]
pub(super) struct SharedFile {
    device: u64,
    inode: u64,
    name: PathBuf,
    /// A way to write it, in case the program comes to have only mappings that read.
    kept: OnceCell<File>,
}

/// Some of a shared file's bytes, which are at `position` in `file`.
pub(super) struct Route {
    pub offsets: Range<u64>,
    pub file: File,
    pub position: u64,
}

/// A segment's inode is its id, which another file of the same device may have.
fn is_segment(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b"/SYSV")
}

fn open(path: &Path, writes: bool) -> Option<File> {
    File::options().read(true).write(writes).open(path).ok()
}

impl SharedFile {
    pub fn of(area: &Area) -> Self {
        Self {
            device: area.device,
            inode: area.inode,
            name: area.name.clone(),
            kept: OnceCell::new(),
        }
    }

    pub fn id(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    /// Call it while a thread still has these addresses of it mapped. Without privilege, it takes a
    /// descriptor or a path.
    pub fn keep(&self, tid: Pid, addresses: &Range<u64>) {
        let by_mapping = || {
            let Range { start, end } = maps::overlapping(tid, addresses).first()?.range;
            open(format!("/proc/{tid}/map_files/{start:x}-{end:x}").as_ref(), true)
        };
        let file =
            self.kept.get().is_none().then(|| by_mapping().or_else(|| self.opened(&[tid], true)));
        file.flatten().into_iter().for_each(|file| _ = self.kept.set(file));
    }

    /// A way to the byte at `offset`, if one of these threads could still see it: through a
    /// mapping, a descriptor or a path.
    pub fn find(&self, offset: u64, threads: &[Pid], writes: bool) -> Option<Route> {
        let mapped = threads.iter().find_map(|tid| self.mapped_by(*tid, offset, writes));
        mapped.or_else(|| {
            let file = self.opened(threads, writes)?;
            let offsets = 0..file.metadata().ok()?.len();
            offsets.contains(&offset).then_some(Route { offsets, file, position: 0 })
        })
    }

    fn opened(&self, threads: &[Pid], writes: bool) -> Option<File> {
        let descriptors = |tid| fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten();
        let links = threads.iter().flat_map(descriptors).flatten().map(|entry| entry.path());
        let mut paths = links.chain([self.name.clone()]).filter(|path| self.is_at(path));
        paths.find_map(|path| open(&path, writes))
    }

    fn mapped_by(&self, tid: Pid, offset: u64, writes: bool) -> Option<Route> {
        let areas = maps::overlapping(tid, &(0..USER_ADDRESSES)).into_iter();
        let mut views = areas.filter(|area| {
            area.is_shared
                && (area.device, area.inode) == self.id()
                && is_segment(&area.name) == is_segment(&self.name)
        });
        views.find_map(|area| {
            let offsets = area.offset..area.offset + (area.range.end - area.range.start);
            let (file, position) = match area.is_writable || !writes {
                _ if !offsets.contains(&offset) => return None,
                true => (Memory(tid).by_force().ok()?, area.range.start),
                false => (self.kept.get()?.try_clone().ok()?, area.offset),
            };
            Some(Route { offsets, file, position })
        })
    }

    /// A layered file system gives a mapping and its file different devices.
    fn is_at(&self, path: &Path) -> bool {
        let is_named = || path == self.name || fs::read_link(path).is_ok_and(|it| it == self.name);
        let is_it = |file: fs::Metadata| {
            file.is_file() && file.ino() == self.inode && (file.dev() == self.device || is_named())
        };
        !is_segment(&self.name) && fs::metadata(path).is_ok_and(is_it)
    }
}
