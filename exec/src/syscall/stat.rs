//! Calls that show a file's times and inode number, or change them.

use std::fs;

use super::file::{HERE, Name};
use super::prelude::*;
use super::{host, memory};
use crate::tracee::was_interrupted;

/// A `struct stat`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stat {
    device: u64,
    inode: u64,
    others: [u64; 7],
    times: [[i64; 2]; 3],
}

impl Stat {
    /// As the thread would be given it.
    fn of(file: &Metadata, thread: &Thread) -> Self {
        let (identity, namespace) = ((file.dev(), file.ino()), &thread.run.namespace);
        let owners = [file.uid(), file.gid()];
        let [user, group] =
            namespace.as_ref().map_or(owners, |it| it.show_owners(owners)).map(u64::from);
        let real = [
            [file.atime(), file.atime_nsec()],
            [file.mtime(), file.mtime_nsec()],
            [file.ctime(), file.ctime_nsec()],
        ];
        let (mode, size) = (u64::from(file.mode()) | user << 32, file.size());
        let others = [file.nlink(), mode, group, file.rdev(), size, file.blksize(), file.blocks()];
        let times = thread.run.file_times.show(identity, real);
        Self { device: file.dev(), inode: thread.run.inodes.show(identity), others, times }
    }
}

/// The start of a `struct statx`. Its times are of reading, birth, change and writing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Statx {
    before: [u64; 4],
    inode: u64,
    between: [u64; 3],
    times: [[i64; 2]; 4],
    devices: [u32; 4],
}

pub(super) fn stat(thread: &Thread, mut args @ [a, b, ..]: Args) -> Outcome {
    let number = thread.number();
    let path = if number == SYS_newfstatat || number == SYS_statx { b } else { a };
    let path = (number != SYS_fstat).then(|| thread.memory().read_text(path, PATH_MAX as usize));
    let open_file = || thread.descriptor(a).ok();
    let (into, file) = match path {
        None => (b, open_file()),
        Some(Ok(path)) if !path.is_empty() => {
            thread.note_poll(&path);
            (0, None)
        }
        Some(Ok(_)) if number == SYS_newfstatat && args[3] as c_int == AT_EMPTY_PATH => {
            (args[2], open_file())
        }
        Some(_) => (0, None),
    };
    // That is the commonest, and takes no ptrace.
    if let Some(file) = file {
        thread.memory().write(into, &Stat::of(&file, thread))?;
        return DONE;
    }
    // What is shown depends on times that may not have been asked for.
    let needed = u64::from(STATX_MTIME | STATX_CTIME);
    let result = if number == SYS_statx && args[3] & needed != needed {
        args[3] |= needed;
        thread.tracee.attempt_with(args)?
    } else {
        thread.tracee.attempt()?
    };
    match result {
        0 => make_steady(thread)?,
        // A file system that heeds signals gets the call as it is.
        result if was_interrupted(result) => drop(thread.tracee.reissue()?),
        _ => {}
    }
    RESUME
}

pub(super) fn statfs(thread: &Thread, _: Args) -> Outcome {
    if thread.tracee.attempt_quick()? == Some(0) {
        make_steady(thread)?;
    }
    RESUME
}

/// Changes the times and the inode number, or the free space, that the thread's call has just given, if it gives any.
pub(super) fn make_steady(thread: &Thread) -> Result<()> {
    let (call, memory, times) = (thread.tracee.call(), thread.memory(), &thread.run.file_times);
    match call.number {
        SYS_statx => {
            let mut file: Statx = memory.read(call.args[4])?;
            let [read, _, changed, written] =
                file.times.map(|[seconds, nanos]| [seconds, nanos as u32 as i64]);
            let identity = (makedev(file.devices[2], file.devices[3]), file.inode);
            let [read, written, changed] = times.show(identity, [read, written, changed]);
            file.times = [read, written.min(changed), changed, written];
            file.inode = thread.run.inodes.show(identity);
            Ok(memory.write(call.args[4], &file)?)
        }
        SYS_stat | SYS_lstat | SYS_fstat | SYS_newfstatat => {
            let into = call.args[if call.number == SYS_newfstatat { 2 } else { 1 }];
            let mut file: Stat = memory.read(into)?;
            file.times = times.show((file.device, file.inode), file.times);
            file.inode = thread.run.inodes.show((file.device, file.inode));
            Ok(memory.write(into, &file)?)
        }
        // Every disk is half full.
        SYS_statfs | SYS_fstatfs => {
            let [kind, size, blocks, _, _, files, _]: [u64; 7] = memory.read(call.args[1])?;
            let shown = [kind, size, blocks, blocks / 2, blocks / 2, files, files / 2];
            Ok(memory.write(call.args[1], &shown)?)
        }
        _ => Ok(()),
    }
}

/// Calls that add a name to a folder, or take one away.
pub(super) fn change_folder(thread: &Thread, args: Args) -> Outcome {
    let (number, times) = (thread.number(), &thread.run.file_times);
    // What a link is made to stays as it is.
    let slots =
        host::paths(number, args).0.iter().skip(matches!(number, SYS_link | SYS_linkat).into());
    let names = slots.map(|slot| slot.read(thread, args));
    let paths: Vec<_> = names.map(|name| Ok(name?.path(thread))).collect::<Result<_>>()?;
    let is_new = matches!(
        number,
        SYS_mkdir | SYS_mkdirat | SYS_mknod | SYS_mknodat | SYS_symlink | SYS_symlinkat
    );
    match thread.tracee.attempt_quick()? {
        Some(0) => {
            paths.iter().for_each(|path| times.touch_folder_of(path));
            for made in paths.iter().filter(|_| is_new).flat_map(fs::symlink_metadata) {
                times.touch(&made);
                thread.run.inodes.note_new(&made);
            }
            thread.pace.progress();
        }
        // That is how scripts wait for a lock.
        Some(_) => thread.note_poll(&paths),
        None => {}
    }
    RESUME
}

pub(super) fn change_file(thread: &Thread, [target, ..]: Args) -> Outcome {
    let file = match thread.number() == SYS_truncate {
        true => fs::metadata(Name::read(thread, HERE, target)?.path(thread)),
        false => thread.descriptor(target),
    };
    file.iter().for_each(|file| thread.run.file_times.touch(file));
    thread.pace.progress();
    memory::cut(thread, file.ok())?;
    RESUME
}

pub(super) fn set_times(thread: &Thread, [a, b, c, flags, ..]: Args) -> Outcome {
    let number = thread.number();
    let (folder, address, given) =
        if matches!(number, SYS_utime | SYS_utimes) { (HERE, a, b) } else { (a, b, c) };
    let is_precise = number == SYS_utimensat;
    let file = match address {
        0 => thread.descriptor(folder),
        _ if is_precise && flags as c_int & AT_SYMLINK_NOFOLLOW != 0 => {
            fs::symlink_metadata(Name::read(thread, folder, address)?.path(thread))
        }
        _ => fs::metadata(Name::read(thread, folder, address)?.path(thread)),
    };
    let written = thread.memory().read_optional::<[i64; 4]>(if is_precise { given } else { 0 })?;
    let set_times = match written {
        Some([.., UTIME_OMIT]) => return RESUME,
        Some([.., nanos]) => nanos != UTIME_NOW,
        None => given != 0,
    };
    file.iter().for_each(|file| thread.run.file_times.note(file, set_times));
    RESUME
}
