//! Tracks what is unread in the pseudo-terminals through which launchers read their children's output.
//!
//! The kernel passes what is written on in the background. It catches up whenever a poll or a read
//! finds nothing, so each write is followed by a poll, and each read goes on until it finds nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::rc::{Rc, Weak};

use crate::os::{self, procfs};
use crate::process::ThreadGroup;

const MASTER: u64 = libc::makedev(5, 2);
const SLAVE_MAJOR: u32 = 136;
/// A write may find no room beyond this much, or may not, as the kernel keeps up.
const SURE_ROOM: u64 = 4096;

/// By their numbers.
#[derive(Default)]
pub(crate) struct Terminals(RefCell<BTreeMap<u32, Terminal>>);

struct Terminal {
    /// Who opened its master, and as which descriptor.
    opener: (Weak<ThreadGroup>, c_int),
    unread: u64,
}

pub(crate) fn is_master(file: &Metadata) -> bool {
    file.file_type().is_char_device() && file.rdev() == MASTER
}

impl Terminals {
    pub fn note_open(&self, number: u32, opener: &Rc<ThreadGroup>, fd: c_int) {
        let opener = (Rc::downgrade(opener), fd);
        self.0.borrow_mut().insert(number, Terminal { opener, unread: 0 });
    }

    pub fn note_read(&self, number: u32, len: u64) {
        let mut terminals = self.0.borrow_mut();
        terminals.entry(number).and_modify(|it| it.unread = it.unread.saturating_sub(len));
    }

    /// Follows a write of `len` bytes to a device, and says whether its effect depends on real time.
    pub fn note_write(&self, file: &Metadata, len: u64) -> bool {
        let mut terminals = self.0.borrow_mut();
        let number = (libc::major(file.rdev()) == SLAVE_MAJOR).then(|| libc::minor(file.rdev()));
        let settle = |(number, terminal): (u32, &mut Terminal)| {
            let (group, fd) = (terminal.opener.0.upgrade()?, terminal.opener.1);
            procfs::terminal_number(group.pid, fd).filter(|found| *found == number)?;
            os::is_readable(os::copy_descriptor(&group.pidfd, fd).ok()?);
            terminal.unread = terminal.unread.saturating_add(len);
            (terminal.unread <= SURE_ROOM).then_some(())
        };
        let known = number.and_then(|number| Some((number, terminals.get_mut(&number)?)));
        // What is typed into one is echoed, edited and turned into signals in the background too.
        known.map_or(is_master(file), |known| settle(known).is_none())
    }
}
