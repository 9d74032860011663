//! Lists the real machine's files that programs use, since a run's result depends on those too.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::host::{self, Slot};
use super::prelude::*;
use crate::file_use::Access;

/// Call it before a call that names none of its host's own files is made.
#[inline]
pub(super) fn note(thread: &Thread, args: Args) {
    if thread.run.options.inspection.lists_files {
        note_paths(thread, args);
    }
}

fn note_paths(thread: &Thread, args: Args) {
    let number = thread.number();
    let (slots, changes, follows) = match number {
        SYS_execve => (&[Slot::Plain(0)][..], false, true),
        SYS_execveat => (&[Slot::InFolder(1)][..], false, true),
        _ => host::paths(number, args),
    };
    let flags = match number {
        SYS_open => Some(args[1] as c_int),
        SYS_openat => Some(args[2] as c_int),
        SYS_execve | SYS_execveat => Some(O_RDONLY),
        _ => None,
    };
    let reads = flags.is_some_and(|it| it & (O_WRONLY | O_TRUNC | O_EXCL | O_PATH) == 0);
    let moves = matches!(number, SYS_rename | SYS_renameat | SYS_renameat2);
    let replaces = moves
        || matches!(number, SYS_creat | SYS_unlink | SYS_unlinkat)
        || flags.is_some_and(|it| it & O_TRUNC != 0);
    let names = slots.iter().filter_map(|slot| slot.read(thread, args).ok());
    for (index, name) in names.enumerate().filter(|(_, name)| !name.text.is_empty()) {
        let Ok(start) = name.start(thread).map_or(Ok(PathBuf::new()), fs::read_link) else {
            continue;
        };
        let path = start.join(OsStr::from_bytes(&name.text));
        let changes = changes && (flags.is_none_or(|it| it & O_CREAT != 0) || path.exists());
        // It may be read under its new name.
        let reads = reads || index == 0 && slots.len() == 2;
        let access = Access { reads, changes, replaces };
        thread.run.report.note_file(&path, access);
        // The way there may be a link that the run has made, and that is no input.
        let target =
            (follows && !name.is_the_kernels()).then(|| path.canonicalize().ok()).flatten();
        target.filter(|it| *it != path).inspect(|it| thread.run.report.note_file(it, access));
    }
}
