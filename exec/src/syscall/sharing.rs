//! The machine's files, which a run shares with earlier runs and with those beside it.

use std::fs;
use std::path::Path;

use super::file::Name;
use super::prelude::*;

/// Call it before a call that names a file is made. `whole` is its absolute path.
pub(super) fn prepare(thread: &Thread, name: &Name, whole: &Path, changes: bool) {
    let run = &thread.run;
    if name.is_the_kernels() {
        return;
    }
    // Making sure of a folder, or opening a nameless file in it, changes nothing.
    let is_idle = || {
        matches!(thread.number(), SYS_mkdir | SYS_mkdirat | SYS_open | SYS_openat) && whole.is_dir()
    };
    if changes {
        run.id_lock.acquire(|| run.is_interrupted());
    }
    if !run.claims.take_turn(whole, || changes && !is_idle(), || run.is_interrupted()) {
        let path = whole.display();
        thread.cannot_replay(&format!("used {path} while another run did; use `--jobs 1`"));
    }
    if exclusive_mode(thread).is_some_and(|mode| mode & 0o077 == 0) && !whole.exists() {
        run.claims.note_private(whole);
    } else if changes && !is_idle() && !run.claims.is_private(whole) {
        run.report.note_shared_file();
    }
    note_leftover(thread, name, whole);
}

/// Call it before a descriptor's file is locked.
pub(super) fn note_lock(thread: &Thread, fd: u64) {
    let run = &thread.run;
    let path = fs::read_link(format!("/proc/{}/fd/{}", thread.tid(), fd as c_int));
    if path.is_ok_and(|it| run.hosts.shown_path(&it).is_none() && !run.claims.is_private(&it)) {
        run.report.note_shared_file();
    }
}

/// A run that was cut short may have left a file that is named by a process id, or at random. This
/// one makes the same names, and now finds what that one did not.
fn note_leftover(thread: &Thread, name: &Name, whole: &Path) {
    let is_old = || {
        fs::symlink_metadata(name.path(thread)).is_ok_and(|it| thread.run.file_times.is_older(&it))
    };
    let numbers = name.text.split(|byte| !byte.is_ascii_digit());
    let mut ids = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let is_exclusive = exclusive_mode(thread).is_some();
    let taken = thread.taken_name.replace((is_exclusive && is_old()).then(|| whole.into()));
    let leftover = match taken {
        Some(taken) if is_exclusive && is_redrawn(&taken, whole) => taken,
        _ if ids.any(|id| thread.run.processes.find(id).is_some()) && is_old() => whole.into(),
        _ => return,
    };
    let path = leftover.display();
    thread.cannot_replay(&format!("found {path}, which an earlier run left; remove it"));
}

/// The mode of the file that the thread's call makes, if that fails where there is one.
fn exclusive_mode(thread: &Thread) -> Option<u64> {
    let (number, args) = (thread.number(), thread.tracee.call().args);
    let asks = |at: usize| args[at] as c_int & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    match number {
        SYS_mkdir => Some(args[1]),
        SYS_mkdirat => Some(args[2]),
        SYS_open if asks(1) => Some(args[2]),
        SYS_openat if asks(2) => Some(args[3]),
        _ => None,
    }
}

/// Whether a name looks like the next try of `mkstemp`, or of its like, after one that was taken.
fn is_redrawn(taken: &Path, next: &Path) -> bool {
    const SHORTEST: usize = 6;
    const LEAST_CHANGED: usize = 3;
    let [old, new] = [taken, next].map(|it| it.file_name().unwrap_or_default().as_encoded_bytes());
    // Some draw a number, whose length varies.
    taken.parent() == next.parent()
        && old.len() >= SHORTEST
        && old.len().abs_diff(new.len()) <= 2
        && old.iter().zip(new).filter(|(old, new)| old != new).count() >= LEAST_CHANGED
}
