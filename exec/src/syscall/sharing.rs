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
    note_leftover(thread, name, whole);
}

/// A run that was cut short may have left a file that is named by a process id, or at random. This
/// one makes the same names, and now finds what that one did not.
fn note_leftover(thread: &Thread, name: &Name, whole: &Path) {
    let is_old = || {
        fs::symlink_metadata(name.path(thread)).is_ok_and(|it| thread.run.file_times.is_older(&it))
    };
    let numbers = name.text.split(|byte| !byte.is_ascii_digit());
    let mut ids = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    let is_exclusive = is_exclusive(thread);
    let taken = thread.taken_name.replace((is_exclusive && is_old()).then(|| whole.into()));
    let leftover = match taken {
        Some(taken) if is_exclusive && is_redrawn(&taken, whole) => taken,
        _ if ids.any(|id| thread.run.processes.find(id).is_some()) && is_old() => whole.into(),
        _ => return,
    };
    let path = leftover.display();
    thread.cannot_replay(&format!("found {path}, which an earlier run left; remove it"));
}

/// Whether the thread's call makes a file, and fails if there is one.
fn is_exclusive(thread: &Thread) -> bool {
    let call = thread.tracee.call();
    let asks = |at: usize| call.args[at] as c_int & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    match call.number {
        SYS_open => asks(1),
        SYS_openat => asks(2),
        number => number == SYS_mkdir || number == SYS_mkdirat,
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
