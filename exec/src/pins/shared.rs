//! Other ways to shared pages, for when the mapping that was registered has gone or cannot write.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use rustix::fs::SealFlags;
use verbsim_sim::guest::USER_ADDRESSES;

use super::spare::Spares;
use crate::os::maps::{self, Area};
use crate::os::{Attached, Detour, Memory, PAGE, Pid, Segment, procfs};

/// A segment's inode is its id, which another file of the same device may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
    is_segment: bool,
}

/// All that the regions of a run have pages of.
#[derive(Default)]
pub(super) struct SharedFiles {
    files: RefCell<BTreeMap<FileId, Weak<SharedFile>>>,
    pub spares: Spares,
}

/// What a shared mapping maps. Anonymous memory and System V's segments are files too.
pub(super) struct SharedFile {
    pub id: FileId,
    name: RefCell<PathBuf>,
    /// It outlasts the program's descriptors and paths. The flag says whether it can write.
    kept: RefCell<Option<(Rc<File>, bool)>>,
    segment: Option<Segment>,
}

/// Some of a shared file's bytes, which are at `position` in `file`.
pub(super) struct Route {
    pub offsets: Range<u64>,
    file: Rc<File>,
    position: u64,
    _attached: Option<Attached>,
}

/// What has become of a shared page.
pub(super) enum Reach {
    By(Rc<Route>),
    /// A program may still see it, and this process cannot get at it.
    Barred,
    Lost,
}

impl FileId {
    pub fn of(area: &Area) -> Self {
        let is_segment = area.name.as_os_str().as_encoded_bytes().starts_with(b"/SYSV");
        Self { device: area.device, inode: area.inode, is_segment }
    }
}

impl Route {
    pub fn new(offsets: Range<u64>, file: Rc<File>, position: u64) -> Self {
        Self { offsets, file, position, _attached: None }
    }

    /// A file may end within its last page, and must not grow.
    fn place(&self, offset: u64, len: usize) -> (u64, usize) {
        let room = self.offsets.end.saturating_sub(offset);
        (self.position + (offset - self.offsets.start), len.min(room as usize))
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        let (position, len) = self.place(offset, into.len());
        let _ = self.file.read_exact_at(&mut into[..len], position);
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (position, len) = self.place(offset, bytes.len());
        self.file.write_all_at(&bytes[..len], position)
    }
}

/// Why bytes cannot be delivered.
pub(super) fn barred() -> io::Error {
    io::Error::other("it has registered shared pages that only root could still write")
}

impl SharedFiles {
    pub fn all(&self) -> Vec<Rc<SharedFile>> {
        self.files.borrow_mut().retain(|_, file| file.strong_count() > 0);
        self.files.borrow().values().filter_map(Weak::upgrade).collect()
    }

    pub fn get(&self, area: &Area) -> Option<Rc<SharedFile>> {
        self.files.borrow().get(&FileId::of(area)).filter(|_| area.is_shared)?.upgrade()
    }

    /// Takes hold of what a thread has mapped, while it may still have a descriptor or a path.
    pub fn hold(&self, tid: Pid, area: &Area) -> Rc<SharedFile> {
        self.get(area).unwrap_or_else(|| {
            let (id, name) = (FileId::of(area), area.name.clone().into());
            let segment = id.is_segment.then(|| Segment::of(tid, id.inode as i32).ok()).flatten();
            let file = Rc::new(SharedFile { id, name, kept: RefCell::default(), segment });
            file.keep(tid, area.range.start, &[tid]);
            self.files.borrow_mut().retain(|_, file| file.strong_count() > 0);
            self.files.borrow_mut().insert(id, Rc::downgrade(&file));
            file
        })
    }

    /// The mappings that a program has made of any of these bytes.
    pub fn views(&self, file: &SharedFile, tid: Pid, offsets: &Range<u64>) -> Vec<Area> {
        let mut areas = maps::overlapping(tid, &(0..USER_ADDRESSES));
        areas.retain(|area| {
            let shown = area.offsets();
            area.is_shared
                && FileId::of(area) == file.id
                && shown.start < offsets.end
                && offsets.start < shown.end
                && !self.spares.has(area)
        });
        areas
    }

    /// Whether one of these threads could still see the page at `offset`, and the way to it.
    pub fn find(&self, file: &SharedFile, offset: u64, threads: &[Pid], writes: bool) -> Reach {
        let mut is_mapped = false;
        for &tid in threads {
            for area in self.views(file, tid, &(offset..offset + 1)) {
                is_mapped = true;
                if (area.is_writable || !writes)
                    && let Ok(all) = Memory(tid).by_force()
                {
                    return Reach::By(
                        Route::new(area.offsets(), all.into(), area.range.start).into(),
                    );
                }
            }
        }
        if !is_mapped && !file.can_be_mapped(threads) {
            return Reach::Lost;
        }
        file.keep_any(file.descriptors(threads));
        match self.own_way(file, offset, writes) {
            Reach::Lost if is_mapped => Reach::Barred,
            reach => reach,
        }
    }

    /// A way that needs nothing of a program's.
    fn own_way(&self, file: &SharedFile, offset: u64, writes: bool) -> Reach {
        if let Some(route) = self.spares.route(file.id, offset) {
            return Reach::By(route);
        }
        let route = match (&file.segment, &*file.kept.borrow()) {
            (Some(segment), _) => through_segment(segment),
            (_, Some((kept, can_write))) if *can_write || !writes => {
                kept.metadata().map(|it| Some(Route::new(0..it.len(), Rc::clone(kept), 0)))
            }
            _ => return Reach::Barred,
        };
        match route {
            Ok(Some(route)) if offset - offset % PAGE < route.offsets.end => {
                Reach::By(route.into())
            }
            Ok(_) => Reach::Lost,
            Err(_) => Reach::Barred,
        }
    }
}

fn through_segment(segment: &Segment) -> io::Result<Option<Route>> {
    let Some(attached) = segment.attach()? else { return Ok(None) };
    let Range { start, end } = attached.addresses;
    let file = Memory(std::process::id() as Pid).by_force()?.into();
    Ok(Some(Route { offsets: 0..end - start, file, position: start, _attached: Some(attached) }))
}

impl Detour for SharedFiles {
    fn write(&self, area: &Area, mut bytes: &[u8]) -> io::Result<()> {
        let file = self.get(area).ok_or_else(barred)?;
        let mut offset = area.offset;
        while !bytes.is_empty() {
            let Reach::By(route) = self.own_way(&file, offset, true) else { return Err(barred()) };
            let room = route.offsets.end.next_multiple_of(PAGE) - offset;
            let (part, rest) = bytes.split_at(bytes.len().min(room as usize));
            route.write(offset, part)?;
            (offset, bytes) = (offset + room, rest);
        }
        Ok(())
    }
}

/// Huge pages and sealed files can be written only through a mapping.
fn takes_writes(file: &File) -> bool {
    let seals = rustix::fs::fcntl_get_seals(file).unwrap_or(SealFlags::empty());
    !seals.intersects(SealFlags::WRITE | SealFlags::FUTURE_WRITE)
        && rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type != libc::HUGETLBFS_MAGIC)
}

impl SharedFile {
    /// Whether this process can write it without a program's mapping, now and later.
    pub fn is_in_hand(&self) -> bool {
        let can_be_sealed = |file: &File| {
            rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| !seals.contains(SealFlags::SEAL))
        };
        let kept = self.kept.borrow();
        self.segment.is_some() || kept.as_ref().is_some_and(|it| it.1 && !can_be_sealed(&it.0))
    }

    /// Opens it while `tid` has it mapped at an address. Without privilege, that takes a path, or a
    /// descriptor of one of `threads`.
    pub fn keep(&self, tid: Pid, address: u64, threads: &[Pid]) {
        let Some(area) = maps::overlapping(tid, &(address..address + 1)).pop() else { return };
        let Range { start, end } = area.range;
        self.name.replace(area.name.clone());
        let by_mapping = PathBuf::from(format!("/proc/{tid}/map_files/{start:x}-{end:x}"));
        let by_mapping =
            fs::metadata(&by_mapping).is_ok_and(|it| it.is_file()).then_some(by_mapping);
        let by_name = Some(area.name).filter(|name| self.is_at(name));
        self.keep_any(by_mapping.into_iter().chain(by_name).chain(self.descriptors(threads)));
    }

    fn keep_any(&self, mut paths: impl Iterator<Item = PathBuf>) {
        let is_settled =
            || self.id.is_segment || self.kept.borrow().as_ref().is_some_and(|it| it.1);
        while !is_settled()
            && let Some(path) = paths.next()
        {
            let writer = File::options().read(true).write(true).open(&path);
            let can_write = writer.as_ref().is_ok_and(takes_writes);
            if let Ok(file) = writer.or_else(|_| File::open(&path)) {
                self.kept.replace(Some((file.into(), can_write)));
            }
        }
    }

    /// Whether a program may yet map it: by a path, an id, or a descriptor, even one that is on its way
    /// through a socket. In doubt it may.
    fn can_be_mapped(&self, threads: &[Pid]) -> bool {
        if self.id.is_segment {
            return true;
        }
        let name = self.name.borrow().as_os_str().as_encoded_bytes().to_vec();
        let has_path = match &*self.kept.borrow() {
            Some((file, _)) => !file.metadata().is_ok_and(|it| it.nlink() == 0),
            None => !name.ends_with(b" (deleted)"),
        };
        has_path
            || self.descriptors(threads).next().is_some()
            || !self.is_anonymous() && threads.iter().any(|tid| procfs::awaits_descriptors(*tid))
    }

    /// Whether it has never had a descriptor.
    fn is_anonymous(&self) -> bool {
        self.name.borrow().as_os_str() == "/dev/zero (deleted)"
    }

    fn descriptors(&self, threads: &[Pid]) -> impl Iterator<Item = PathBuf> {
        let of = |tid| fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten();
        let links = threads.iter().filter(|_| !self.is_anonymous()).flat_map(of).flatten();
        links.map(|entry| entry.path()).filter(|path| self.is_at(path))
    }

    pub fn is(&self, file: &Metadata) -> bool {
        let is_kept =
            |(kept, _): &(Rc<File>, bool)| kept.metadata().is_ok_and(|it| it.dev() == file.dev());
        self.has_inode_of(file)
            && (file.dev() == self.id.device || self.kept.borrow().as_ref().is_some_and(is_kept))
    }

    fn has_inode_of(&self, file: &Metadata) -> bool {
        !self.id.is_segment && file.is_file() && file.ino() == self.id.inode
    }

    /// A layered file system gives a mapping and its file different devices.
    fn is_at(&self, path: &Path) -> bool {
        let name = self.name.borrow();
        let is_named = || path == *name || fs::read_link(path).is_ok_and(|it| it == *name);
        fs::metadata(path).is_ok_and(|it| self.is(&it) || self.has_inode_of(&it) && is_named())
    }
}
