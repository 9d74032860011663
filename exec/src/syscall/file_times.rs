//! Files' times. The disk keeps real ones, and a program is shown the simulated time at which the run
//! changed each file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use libc::*;
use rustix::time::{ClockId, clock_gettime};
use verbsim_dropin::protocol::pace::{EPOCH, SECOND};

use super::file::{HERE, Name};
use super::{Args, DONE, Outcome, label};
use crate::os::procfs;
use crate::thread::{Reply, Thread};
use crate::tracee::{Abort, was_interrupted};

/// Nanoseconds since 1970.
type Stamp = i128;

/// Files from before the run must look older than it. Those from after this, by the real calendar,
/// are squeezed into the day that follows it, in their order.
const EVE: Stamp = (EPOCH - 86_400 * SECOND) as Stamp;
const SQUEEZE: Stamp = 1 << 14;

pub(crate) struct FileTimes {
    /// When the run really began.
    began: Stamp,
    /// By device and inode.
    changes: RefCell<BTreeMap<(u64, u64), Change>>,
}

#[derive(Clone, Copy)]
struct Change {
    at: Stamp,
    /// Whether it set the file's times, which are then shown as they are.
    set_times: bool,
}

/// When a file was last read, written and changed.
type Times = [Stamp; 3];

fn stamp(seconds: i64, nanos: i64) -> Stamp {
    Stamp::from(seconds) * Stamp::from(SECOND) + Stamp::from(nanos)
}

fn split(stamp: Stamp) -> [i64; 2] {
    [stamp.div_euclid(SECOND.into()) as i64, stamp.rem_euclid(SECOND.into()) as i64]
}

fn real_now() -> Stamp {
    let now = clock_gettime(ClockId::Realtime);
    stamp(now.tv_sec, now.tv_nsec)
}

impl FileTimes {
    pub fn new() -> Self {
        // Files are stamped by this clock, or a finer one.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Self { began: stamp(now.tv_sec, now.tv_nsec), changes: RefCell::default() }
    }

    fn note(&self, file: &Metadata, thread: &Thread, set_times: bool) {
        // Each change is later than the one before it, as programs that compare times expect.
        let at = Stamp::from(EPOCH + thread.stamp());
        self.changes.borrow_mut().insert((file.dev(), file.ino()), Change { at, set_times });
    }

    pub(super) fn touch(&self, file: &Metadata, thread: &Thread) {
        self.note(file, thread, false);
    }

    pub(super) fn touch_folder_of(&self, path: &Path, thread: &Thread) {
        path.parent()
            .and_then(|it| fs::metadata(it).ok())
            .inspect(|folder| self.touch(folder, thread));
    }

    /// Whether a file has not changed since before the run.
    pub(super) fn is_older(&self, file: &Metadata) -> bool {
        stamp(file.ctime(), file.ctime_nsec()) < self.began
    }

    /// For a call that has made, changed or removed what is at `path`.
    pub(super) fn touch_path(&self, path: &Path, thread: &Thread) {
        let sets_times = matches!(
            thread.tracee.call().number,
            libc::SYS_utime | libc::SYS_utimes | libc::SYS_futimesat | libc::SYS_utimensat
        );
        fs::symlink_metadata(path).iter().for_each(|file| self.note(file, thread, sets_times));
        self.touch_folder_of(path, thread);
    }

    /// What to show for a file's real times. Reading a file does not change them.
    fn show(&self, file: (u64, u64), [read, written, changed]: Times, thread: &Thread) -> Times {
        let aged = |real: Stamp| real.min(EVE + (real - EVE) / SQUEEZE);
        if changed < self.began {
            return [written, written, changed].map(aged);
        }
        // Something that makes no call that is caught may have changed it, or something outside.
        let unseen = || Change { at: (EPOCH + thread.time().as_nanos()).into(), set_times: false };
        match *self.changes.borrow_mut().entry(file).or_insert_with(unseen) {
            Change { at, set_times: true } => {
                let has_been_read = (self.began..=real_now()).contains(&read);
                [if has_been_read { at } else { read }, written, at]
            }
            Change { at, .. } if written < self.began => [aged(written), aged(written), at],
            Change { at, .. } => [at; 3],
        }
    }
}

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
            stamp(file.atime(), file.atime_nsec()),
            stamp(file.mtime(), file.mtime_nsec()),
            stamp(file.ctime(), file.ctime_nsec()),
        ];
        let mode_and_user = u64::from(file.mode()) | user << 32;
        Self {
            device: file.dev(),
            inode: file.ino(),
            others: [
                file.nlink(),
                mode_and_user,
                group,
                file.rdev(),
                file.size(),
                file.blksize(),
                file.blocks(),
            ],
            times: thread.run.file_times.show(identity, real, thread).map(split),
        }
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

pub(super) fn stat(thread: &Rc<Thread>, mut args @ [a, b, ..]: Args) -> Outcome {
    let number = thread.tracee.call().number;
    let path = if number == SYS_newfstatat || number == SYS_statx { b } else { a };
    let path = (number != SYS_fstat).then(|| thread.memory().read_text(path, PATH_MAX as usize));
    let open_file = || procfs::descriptor(thread.tid(), a as c_int).ok();
    let (into, file) = match path {
        None => (b, open_file()),
        Some(Ok(path)) if !path.is_empty() => {
            thread.look(label(thread, &path), || None);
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
        0 => show_times(thread)?,
        // A file system that heeds signals gets the call as it is.
        result if was_interrupted(result) => drop(thread.tracee.reissue()?),
        _ => {}
    }
    Ok(Reply::Resume)
}

/// Changes the times that the thread's call has just given, if it gives any.
#[allow(non_upper_case_globals)]
pub(super) fn show_times(thread: &Thread) -> Result<(), Abort> {
    let (call, memory, times) = (thread.tracee.call(), thread.memory(), &thread.run.file_times);
    match call.number {
        SYS_statx => {
            let mut file: Statx = memory.read(call.args[4])?;
            let [read, _, changed, written] =
                file.times.map(|[seconds, nanos]| stamp(seconds, nanos as u32 as i64));
            let identity = (makedev(file.devices[2], file.devices[3]), file.inode);
            let [read, written, changed] = times.show(identity, [read, written, changed], thread);
            file.times = [read, written.min(changed), changed, written].map(split);
            Ok(memory.write(call.args[4], &file)?)
        }
        SYS_stat | SYS_lstat | SYS_fstat | SYS_newfstatat => {
            let into = call.args[if call.number == SYS_newfstatat { 2 } else { 1 }];
            let mut file: Stat = memory.read(into)?;
            let real = file.times.map(|[seconds, nanos]| stamp(seconds, nanos));
            file.times = times.show((file.device, file.inode), real, thread).map(split);
            Ok(memory.write(into, &file)?)
        }
        _ => Ok(()),
    }
}

/// Calls that add a name to a folder, or take one away.
#[allow(non_upper_case_globals)]
pub(super) fn change_folder(thread: &Rc<Thread>, [a, b, c, d, ..]: Args) -> Outcome {
    let (number, times) = (thread.tracee.call().number, &thread.run.file_times);
    let names: &[_] = match number {
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat => &[(a, b)],
        SYS_rename => &[(HERE, a), (HERE, b)],
        SYS_renameat | SYS_renameat2 => &[(a, b), (c, d)],
        SYS_link | SYS_symlink => &[(HERE, b)],
        SYS_linkat => &[(c, d)],
        SYS_symlinkat => &[(b, c)],
        _ => &[(HERE, a)],
    };
    let names = names.iter().map(|(folder, address)| Name::read(thread, *folder, *address));
    let paths: Vec<_> = names.map(|name| Ok(name?.path(thread))).collect::<Result<_, Abort>>()?;
    thread.run.prepare_to_name_file();
    let is_new = matches!(
        number,
        SYS_mkdir | SYS_mkdirat | SYS_mknod | SYS_mknodat | SYS_symlink | SYS_symlinkat
    );
    match thread.tracee.attempt()? {
        0 => {
            paths.iter().for_each(|path| times.touch_folder_of(path, thread));
            let made = paths.iter().filter(|_| is_new).flat_map(fs::symlink_metadata);
            made.for_each(|file| times.touch(&file, thread));
            thread.pace.progress();
        }
        result if was_interrupted(result) => drop(thread.tracee.reissue()?),
        // That is how scripts wait for a lock.
        _ => thread.look(label(thread, &paths), || None),
    }
    Ok(Reply::Resume)
}

pub(super) fn change_file(thread: &Rc<Thread>, [target, ..]: Args) -> Outcome {
    let file = match thread.tracee.call().number == SYS_truncate {
        true => fs::metadata(Name::read(thread, HERE, target)?.path(thread)),
        false => procfs::descriptor(thread.tid(), target as c_int),
    };
    file.iter().for_each(|file| thread.run.file_times.touch(file, thread));
    thread.pace.progress();
    Ok(Reply::Resume)
}

#[allow(non_upper_case_globals)]
pub(super) fn set_times(thread: &Rc<Thread>, [a, b, c, flags, ..]: Args) -> Outcome {
    let number = thread.tracee.call().number;
    let (folder, address, given) =
        if matches!(number, SYS_utime | SYS_utimes) { (HERE, a, b) } else { (a, b, c) };
    let is_precise = number == SYS_utimensat;
    let file = match address {
        0 => procfs::descriptor(thread.tid(), folder as c_int),
        _ if is_precise && flags as c_int & AT_SYMLINK_NOFOLLOW != 0 => {
            fs::symlink_metadata(Name::read(thread, folder, address)?.path(thread))
        }
        _ => fs::metadata(Name::read(thread, folder, address)?.path(thread)),
    };
    let written = thread.memory().read_optional::<[i64; 4]>(if is_precise { given } else { 0 })?;
    let set_times = match written {
        Some([.., UTIME_OMIT]) => return Ok(Reply::Resume),
        Some([.., nanos]) => nanos != UTIME_NOW,
        None => given != 0,
    };
    file.iter().for_each(|file| thread.run.file_times.note(file, thread, set_times));
    Ok(Reply::Resume)
}
