//! Folders' entries in the order of their names. Each real file system has an order of its own.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use indexmap::IndexSet;
use rustix::fs::RawDir;

pub(crate) struct Entry {
    pub name: Vec<u8>,
    /// Its real device and inode.
    pub file: (u64, u64),
    /// As `d_type` has it.
    pub kind: u8,
}

#[derive(Default)]
pub(crate) struct Listings {
    /// A position in a folder is the number of the name before it, so it outlasts any change there.
    names: RefCell<IndexSet<Vec<u8>>>,
    /// The folder that was read last, since that takes several calls.
    last: RefCell<Option<Listing>>,
}

type Listing = ((u64, u64), Rc<[Entry]>);

/// The dots come first, and then numbers by their value, as in `/proc`.
fn rank(name: &[u8]) -> (usize, &[u8]) {
    match name {
        b"." | b".." => (0, name),
        _ if name.iter().all(u8::is_ascii_digit) => (name.len(), name),
        _ => (usize::MAX, name),
    }
}

fn read(folder: &File, device: u64) -> io::Result<Rc<[Entry]>> {
    let (mut room, mut entries) = (Vec::with_capacity(32 << 10), Vec::new());
    let mut real = RawDir::new(folder, room.spare_capacity_mut());
    while let Some(entry) = real.next().transpose()? {
        let kind = match entry.file_type() {
            rustix::fs::FileType::Unknown => libc::DT_UNKNOWN,
            known => (known.as_raw_mode() >> 12) as u8,
        };
        let (name, file) = (entry.file_name().to_bytes().into(), (device, entry.ino()));
        entries.push(Entry { name, file, kind });
    }
    entries.sort_by(|a, b| rank(&a.name).cmp(&rank(&b.name)));
    Ok(entries.into())
}

impl Listings {
    /// All of a folder's entries, and how many of them lie before a position.
    pub fn list(&self, path: &Path, position: u64) -> io::Result<(Rc<[Entry]>, usize)> {
        let status = path.metadata()?;
        let (folder, mut last) = ((status.dev(), status.ino()), self.last.borrow_mut());
        let entries = match &*last {
            Some((known, entries)) if position != 0 && *known == folder => Rc::clone(entries),
            _ => Rc::clone(&last.insert((folder, read(&File::open(path)?, folder.0)?)).1),
        };
        let passed = match position.checked_sub(1) {
            None => 0,
            Some(index) => {
                self.names.borrow().get_index(index as usize).map_or(entries.len(), |name| {
                    entries.partition_point(|entry| rank(&entry.name) <= rank(name))
                })
            }
        };
        Ok((entries, passed))
    }

    pub fn position_after(&self, entry: &Entry) -> u64 {
        self.names.borrow_mut().insert_full(entry.name.clone()).0 as u64 + 1
    }
}
