//! The inode numbers that programs are shown. The real ones depend on all else that the machine does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// File systems give the lowest numbers meanings of their own.
const FIRST: u64 = 1000;

/// A real device and inode.
type FileId = (u64, u64);

/// Numbers files in the order that the run first sees them.
#[derive(Default)]
pub(crate) struct Inodes {
    shown: RefCell<BTreeMap<FileId, u64>>,
    /// Those first seen in a folder's listing are counted apart, so that a stray file there moves no
    /// other's number.
    counts: [Cell<u64>; 2],
}

impl Inodes {
    pub fn show(&self, file: FileId) -> u64 {
        self.number(file, 0)
    }

    pub fn show_listed(&self, file: FileId) -> u64 {
        self.number(file, 1)
    }

    fn number(&self, file: FileId, series: u64) -> u64 {
        let count = &self.counts[series as usize];
        let next = || FIRST + 2 * count.replace(count.get() + 1) + series;
        *self.shown.borrow_mut().entry(file).or_insert_with(next)
    }

    /// For a file that has just been made, which by chance may have a removed one's inode.
    pub fn note_new(&self, file: &Metadata) {
        self.shown.borrow_mut().remove(&(file.dev(), file.ino()));
    }

    pub fn note_new_at(&self, path: &Path) {
        fs::symlink_metadata(path).iter().for_each(|file| self.note_new(file));
    }
}
