//! Pseudo-terminals, through which launchers read their children's output.
//!
//! The kernel passes what is written on in the background. It catches up whenever a poll or a read
//! finds nothing, so each write is followed by a poll, and each read goes on until it finds nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::rc::{Rc, Weak};

use libc::*;

use super::{Args, Outcome, transfer};
use crate::os::{self, procfs};
use crate::process::Task;
use crate::thread::{Reply, Thread};

const MASTER: u64 = makedev(5, 2);
const SLAVE_MAJOR: u32 = 136;
/// A write may find no room beyond this much, or may not, as the kernel keeps up.
const SURE_ROOM: u64 = 4096;

/// By their numbers.
#[derive(Default)]
pub(crate) struct Terminals(RefCell<BTreeMap<u32, Terminal>>);

struct Terminal {
    /// Who opened its master, and as which descriptor.
    opener: (Weak<Task>, c_int),
    unread: u64,
}

pub(super) fn is_master(file: &Metadata) -> bool {
    file.file_type().is_char_device() && file.rdev() == MASTER
}

fn takes_real_time(thread: &Thread) {
    thread.process.cannot_replay(&thread.run, "used a terminal in a way that takes real time");
}

pub(super) fn open_master(thread: &Rc<Thread>) -> Outcome {
    let fd = thread.tracee.attempt()? as c_int;
    if let Some(number) = procfs::terminal_number(thread.tid(), fd) {
        let terminal = Terminal { opener: (Rc::downgrade(&thread.process.task), fd), unread: 0 };
        thread.run.terminals.0.borrow_mut().insert(number, terminal);
    }
    Ok(Reply::Resume)
}

/// Follows a write of `len` bytes to a device.
pub(super) fn after_write(thread: &Rc<Thread>, file: &Metadata, len: u64) {
    let mut terminals = thread.run.terminals.0.borrow_mut();
    let number = (major(file.rdev()) == SLAVE_MAJOR).then(|| minor(file.rdev()));
    let settle = |(number, terminal): (u32, &mut Terminal)| {
        let (task, fd) = (terminal.opener.0.upgrade()?, terminal.opener.1);
        procfs::terminal_number(task.pid, fd).filter(|found| *found == number)?;
        os::is_readable(os::copy_descriptor(&task.pidfd, fd).ok()?);
        terminal.unread = terminal.unread.saturating_add(len);
        (terminal.unread <= SURE_ROOM).then_some(())
    };
    let known = number.and_then(|number| Some((number, terminals.get_mut(&number)?)));
    // What is typed into one is echoed, edited and turned into signals in the background too.
    if known.map_or(is_master(file), |known| settle(known).is_none()) {
        takes_real_time(thread);
    }
    drop(terminals);
    thread.run.note_change();
    thread.hand_over();
}

pub(super) fn read_master(thread: &Rc<Thread>, [fd, ..]: Args) -> Outcome {
    let (tracee, buffers) = (&thread.tracee, transfer::buffers(thread)?);
    transfer::transfer(thread, fd, POLLIN, |_| None)?;
    let mut registers = tracee.registers()?;
    while registers.rax as i64 > 0
        && let Some([address, len]) = transfer::rest_of(&buffers, registers.rax)
    {
        tracee.replace_call(SYS_read, [fd, address, len, 0, 0, 0])?;
        let Ok(more @ 1..) = u64::try_from(tracee.attempt()?) else { break };
        registers.rax += more;
    }
    let number = procfs::terminal_number(thread.tid(), fd as c_int);
    let mut terminals = thread.run.terminals.0.borrow_mut();
    if let Some(terminal) = number.and_then(|number| terminals.get_mut(&number)) {
        terminal.unread = terminal.unread.saturating_sub((registers.rax as i64).max(0) as u64);
    }
    tracee.set_registers(&registers).map(|()| Reply::Resume)
}
