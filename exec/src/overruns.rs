//! The expiries of timerfds that come while an earlier one is unread. They are added at the read,
//! since Linux makes no new edge of them for `EPOLLET`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};

use crate::os;

/// The pipe that stands in for each, and the count that it lacks, by its inode.
#[derive(Default)]
pub(crate) struct Overruns(RefCell<BTreeMap<u64, (Weak<File>, u64)>>);

fn inode(pipe: &File) -> u64 {
    pipe.metadata().map_or(0, |it| it.ino())
}

impl Overruns {
    pub fn add(&self, pipe: &Rc<File>, count: u64) {
        if rustix::io::ioctl_fionread(&**pipe) == Ok(0) {
            let _ = (&**pipe).write(&count.to_ne_bytes());
        } else {
            let mut all = self.0.borrow_mut();
            let (_, owed) = all.entry(inode(pipe)).or_insert((Rc::downgrade(pipe), 0));
            *owed = owed.saturating_add(count);
        }
    }

    /// Call it before the pipe with this inode is read.
    pub fn settle(&self, inode: impl FnOnce() -> Option<u64>) {
        let mut all = self.0.borrow_mut();
        let inode = (!all.is_empty()).then(inode).flatten();
        let Some((pipe, owed)) = inode.and_then(|inode| all.remove(&inode)) else { return };
        if let Some(pipe) = pipe.upgrade() {
            let unread = os::trim_pipe(&pipe, 0).try_into().map_or(0, u64::from_ne_bytes);
            let _ = (&*pipe).write(&unread.saturating_add(owed).to_ne_bytes());
        }
    }

    pub fn reset(&self, pipe: &File) {
        self.0.borrow_mut().remove(&inode(pipe));
        os::trim_pipe(pipe, 0);
    }
}
