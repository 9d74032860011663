//! What a run's programs did with one of the real machine's paths.

#![cfg_attr(not(supported), allow(dead_code))]

use std::fs;
use std::path::Path;
use std::time::SystemTime;

/// What programs did with a path. With neither flag, they only looked whether it is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileUse {
    /// What was there when it was first named.
    pub before: Option<Stamp>,
    /// Whether it was run, or opened so that what it had could be read.
    pub is_read: bool,
    /// Whether a call named it that could make, change or remove it.
    pub may_be_changed: bool,
    /// Whether it was read while it could still have something of what it had before.
    pub reads_old: bool,
    is_replaced: bool,
}

/// What one call does with a path.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Access {
    pub reads: bool,
    pub changes: bool,
    /// Nothing of the old content is left there.
    pub replaces: bool,
}

impl Access {
    pub const READ: Self = Self { reads: true, changes: false, replaces: false };
}

impl FileUse {
    pub(crate) fn new(path: &Path) -> Self {
        let (is_read, may_be_changed, reads_old, is_replaced) = Default::default();
        Self { before: Stamp::of(path), is_read, may_be_changed, reads_old, is_replaced }
    }

    pub(crate) fn note(&mut self, access: Access) {
        self.is_read |= access.reads;
        self.may_be_changed |= access.changes;
        self.reads_old |= access.reads && !self.is_replaced && self.before.is_some();
        self.is_replaced |= access.replaces;
    }
}

/// Differs once a file has been changed or replaced. Its mode and a folder's entries are no part
/// of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    /// The size and the time of writing, if it is a regular file.
    content: Option<(u64, Option<SystemTime>)>,
}

impl Stamp {
    /// `None` if nothing is there.
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&file);
        #[cfg(not(unix))]
        let inode = 0;
        let content = file.is_file().then(|| (file.len(), file.modified().ok()));
        Some(Self { inode, content })
    }

    /// That of a regular file.
    pub fn written(self) -> Option<SystemTime> {
        self.content?.1
    }
}
