//! Calls that name something of which each host has its own: a path, a key, or the host itself.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use verbsim_dropin::protocol::pace::{EPOCH, SECOND};

use super::file::{self, Name};
use super::prelude::*;
use super::{memory, proc, sharing, stat};
use crate::host::Place;
use crate::os::agent;

/// Where a call has a path among its arguments.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Plain(usize),
    /// The descriptor of the folder that it starts from comes just before it.
    InFolder(usize),
}

impl Slot {
    fn index(self) -> usize {
        let (Self::Plain(index) | Self::InFolder(index)) = self;
        index
    }

    pub fn read(self, thread: &Thread, args: Args) -> Result<Name> {
        let folder = if let Self::InFolder(index) = self { args[index - 1] } else { file::HERE };
        Name::read(thread, folder, args[self.index()])
    }
}

/// A call's paths, whether it changes what they name, and whether it follows a link at their end.
pub(super) fn paths(number: c_long, args: Args) -> (&'static [Slot], bool, bool) {
    use Slot::*;
    let writes = |at: usize| args[at] as c_int & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY;
    let lacks = |at: usize, flags: c_int| args[at] as c_int & flags == 0;
    match number {
        SYS_open => (&[Plain(0)], writes(1), lacks(1, O_NOFOLLOW | O_EXCL)),
        SYS_openat => (&[InFolder(1)], writes(2), lacks(2, O_NOFOLLOW | O_EXCL)),
        SYS_stat | SYS_access | SYS_chdir | SYS_statfs | SYS_getxattr | SYS_listxattr => {
            (&[Plain(0)], false, true)
        }
        SYS_lstat | SYS_readlink | SYS_lgetxattr | SYS_llistxattr => (&[Plain(0)], false, false),
        SYS_inotify_add_watch => (&[Plain(1)], false, true),
        SYS_newfstatat | SYS_faccessat2 => (&[InFolder(1)], false, lacks(3, AT_SYMLINK_NOFOLLOW)),
        SYS_statx => (&[InFolder(1)], false, lacks(2, AT_SYMLINK_NOFOLLOW)),
        SYS_faccessat | SYS_readlinkat => (&[InFolder(1)], false, number == SYS_faccessat),
        SYS_creat | SYS_truncate | SYS_chmod | SYS_chown | SYS_utime | SYS_utimes
        | SYS_setxattr | SYS_removexattr => (&[Plain(0)], true, true),
        SYS_mkdir | SYS_mknod | SYS_rmdir | SYS_unlink | SYS_lchown | SYS_lsetxattr
        | SYS_lremovexattr => (&[Plain(0)], true, false),
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat => (&[InFolder(1)], true, false),
        SYS_fchmodat | SYS_futimesat => (&[InFolder(1)], true, true),
        SYS_fchownat => (&[InFolder(1)], true, lacks(4, AT_SYMLINK_NOFOLLOW)),
        SYS_utimensat => (&[InFolder(1)], true, lacks(3, AT_SYMLINK_NOFOLLOW)),
        SYS_symlink => (&[Plain(1)], true, false),
        SYS_symlinkat => (&[InFolder(2)], true, false),
        SYS_rename | SYS_link => (&[Plain(0), Plain(1)], true, false),
        SYS_renameat | SYS_renameat2 | SYS_linkat => (&[InFolder(1), InFolder(3)], true, false),
        _ => (&[], false, false),
    }
}

/// Where a path that a thread gave really is, if that is its host's own. Any other is prepared for.
fn locate(thread: &Thread, name: &Name, changes: bool, follows: bool) -> Result<Option<Place>> {
    let (run, given) = (&thread.run, Path::new(OsStr::from_bytes(&name.text)));
    let whole = match name.start(thread) {
        _ if name.text.is_empty() => return Ok(None),
        None => given.into(),
        Some(link) => {
            let Ok(start) = fs::read_link(link) else { return Ok(None) };
            run.hosts.shown_path(&start).unwrap_or(start).join(given)
        }
    };
    let follows = follows || name.text.ends_with(b"/") || name.text.ends_with(b"/.");
    let place = run.hosts.locate(&thread.process.host, &whole, follows).map_err(|error| {
        run.report.cannot("make a host's own files in the temporary folder", &error);
        Abort::Errno(EIO)
    })?;
    if place.is_none() {
        sharing::prepare(thread, name, &whole, changes);
    }
    Ok(place)
}

/// Serves a call if it has a path that is its host's own.
pub(super) fn redirect(thread: &Thread, args: Args) -> Result<Option<Reply>> {
    let number = thread.number();
    if number == SYS_bind || number == SYS_connect {
        return redirect_socket(thread, args);
    }
    let ((slots, changes, follows), mut found) = (paths(number, args), Vec::new());
    for slot in slots {
        let Ok(name) = slot.read(thread, args) else { continue };
        let place = locate(thread, &name, changes, follows)?;
        found.extend(place.map(|place| (slot.index(), name.text, place)));
    }
    let Some((index, name, Place { real, is_writable })) = found.first() else { return Ok(None) };
    let opens = number == SYS_open || number == SYS_openat;
    if changes && !found.iter().all(|it| it.2.is_writable) {
        return Err(Abort::Errno(EACCES));
    }
    let flags = args[index + 1] as c_int;
    if opens
        && *is_writable
        && fs::metadata(real).is_ok_and(|it| file::waits_for_other_end(&it, flags))
    {
        return file::open_pipe(thread, real, flags).map(Some);
    }
    thread.catch_up();
    thread.note_poll(name);
    // Nothing gives way from here on, so the room is this call's alone.
    let (mut new, mut room) = (args, thread.process.space.agent + agent::PATHS);
    for (index, name, place) in &found {
        let ending: &[u8] = if name.ends_with(b"/") { b"/\0" } else { b"\0" };
        let text = [place.real.as_os_str().as_bytes(), ending].concat();
        if text.len() > PATH_MAX as usize {
            return Err(Abort::Errno(ENAMETOOLONG));
        }
        thread.memory().write_bytes(room, &text)?;
        (new[*index], room) = (room, room + PATH_MAX as u64);
    }
    let cut = memory::prepare_cut(thread, || fs::metadata(real).ok());
    let is_new = changes && slots.len() == 1 && fs::symlink_metadata(real).is_err();
    if let result @ 0.. = thread.tracee.attempt_with(new)? {
        match opens && flags & O_TMPFILE == O_TMPFILE {
            true => thread
                .descriptor(result as u64)
                .iter()
                .for_each(|it| thread.run.inodes.note_new(it)),
            false if is_new => thread.run.inodes.note_new_at(real),
            false => {}
        }
        cut.into_iter().for_each(|cut| thread.process.memory.follow_cut(cut));
        if changes {
            let sets_times =
                matches!(number, SYS_utime | SYS_utimes | SYS_futimesat | SYS_utimensat);
            thread.run.file_times.touch_path(real, sets_times);
            thread.pace.progress();
        }
        stat::make_steady(thread)?;
    }
    Ok(Some(Reply::Resume))
}

/// The same for the path in a Unix socket's address.
fn redirect_socket(thread: &Thread, mut args: Args) -> Result<Option<Reply>> {
    const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();
    let len = (args[2] as u32 as usize).min(size_of::<sockaddr_un>());
    let address: Vec<u8> = thread.memory().read_list(args[1], len as u64).unwrap_or_default();
    let path = address.strip_prefix(&FAMILY).and_then(|it| it.split(|byte| *byte == 0).next());
    let name = Name::here(path.unwrap_or_default().into());
    let binds = thread.number() == SYS_bind;
    let Some(place) = locate(thread, &name, binds, !binds)? else { return Ok(None) };
    let address = [&FAMILY, place.real.as_os_str().as_bytes()].concat();
    if !place.is_writable || address.len() > size_of::<sockaddr_un>() {
        return Err(Abort::Errno(if place.is_writable { ENAMETOOLONG } else { EACCES }));
    }
    thread.catch_up();
    // A caller who finds the backlog full comes round again, as a poller does.
    thread.note_poll(&name.text);
    (args[1], args[2]) = (thread.process.space.agent + agent::PATHS, address.len() as u64);
    thread.memory().write_bytes(args[1], &address)?;
    if thread.tracee.attempt_with(args)? == 0 && binds {
        thread.run.inodes.note_new_at(&place.real);
    }
    Ok(Some(Reply::Resume))
}

/// `getcwd` and `readlink` may give a real path in a host's tree, or a real inode number.
pub(super) fn give_path(thread: &Thread, [a, b, c, d, ..]: Args) -> Outcome {
    let (hosts, number) = (&thread.run.hosts, thread.number());
    if number == SYS_getcwd && !hosts.has_trees() {
        return RESUME;
    }
    let reach = |name: Name| match str::from_utf8(&name.text) {
        Ok(path) if path.starts_with("/proc/") => proc::real_path(thread, path).into(),
        Ok(path) if path.starts_with("/dev/fd/") => {
            proc::real_path(thread, &path.replacen("/dev/", "/proc/self/", 1)).into()
        }
        _ => name.path(thread),
    };
    let (link, into, room) = match number {
        SYS_getcwd => (PathBuf::from(format!("/proc/{}/cwd", thread.tid())), a, b),
        SYS_readlink => (reach(Name::read(thread, file::HERE, a)?), b, u64::from(c as u32)),
        _ => (reach(Name::read(thread, a, b)?), c, u64::from(d as u32)),
    };
    let Ok(real) = fs::read_link(&link) else { return RESUME };
    // Such as `pipe:[1234]`.
    let nameless = || {
        let ((kind, inode), file) = (real.to_str()?.split_once(":[")?, link.metadata().ok()?);
        (inode == format!("{}]", file.ino())).then_some(())?;
        Some(format!("{kind}:[{}]", thread.run.inodes.show((file.dev(), file.ino()))).into())
    };
    let shown = hosts.shown_path(&real).or_else(nameless);
    let Some(mut text) = shown.map(|path| path.into_os_string().into_vec()) else {
        return RESUME;
    };
    if number == SYS_getcwd {
        text.push(0);
        if text.len() as u64 > room {
            return Err(Abort::Errno(ERANGE));
        }
    }
    text.truncate(room as usize);
    thread.memory().write_bytes(into, &text)?;
    Ok(Reply::Value(text.len() as i64))
}

/// `shmget`, `semget` and `msgget`.
pub(super) fn find_by_key(thread: &Thread, mut args: Args) -> Outcome {
    let (run, number) = (&thread.run, thread.number());
    thread.catch_up();
    thread.note_poll(args[0]);
    args[0] = run.keys.real(&run.machine, &thread.process.host, number, args[0] as c_int) as u64;
    thread.tracee.attempt_with(args).map(|_| Reply::Resume)
}

/// `shmctl`, `semctl` and `msgctl`, when they give an object's status. All that has happened to it
/// seems to have happened as the run began.
pub(super) fn give_status(thread: &Thread, [_, _, c, d, ..]: Args) -> Outcome {
    let (memory, run) = (thread.memory(), &thread.run);
    let (at, times): (_, &[u64]) = match thread.number() {
        SYS_shmctl => (c, &[56, 64, 72]),
        SYS_msgctl => (c, &[48, 56, 64]),
        _ => (d, &[48, 64]),
    };
    if let Some(0..) = thread.tracee.attempt_quick()? {
        memory.write(at, &run.keys.shown(&run.machine, &thread.process.host, memory.read(at)?))?;
        for time in times.iter().map(|offset| at + offset) {
            memory.write(time, &(memory.read::<u64>(time)?.min(1) * (EPOCH / SECOND)))?;
        }
    }
    RESUME
}

/// `mq_open` and `mq_unlink`.
pub(super) fn find_queue(thread: &Thread, mut args: Args) -> Outcome {
    let (run, memory) = (&thread.run, thread.memory());
    let name = memory.read_text(args[0], PATH_MAX as usize / 2)?;
    if name.is_empty() {
        return RESUME;
    }
    thread.catch_up();
    thread.note_poll(&name);
    let real = run.keys.real_name(&run.machine, &thread.process.host, &name);
    args[0] = thread.process.space.agent + agent::PATHS;
    memory.write_bytes(args[0], &real)?;
    thread.tracee.attempt_with(args).map(|_| Reply::Resume)
}

pub(super) fn uname(thread: &Thread, [into, ..]: Args) -> Outcome {
    const FIELD: usize = 65;
    if thread.tracee.attempt_quick()? == Some(0) {
        let mut name = thread.process.host.as_bytes().to_vec();
        name.truncate(FIELD - 1);
        name.resize(FIELD, 0);
        thread.memory().write_bytes(into + FIELD as u64, &name)?;
    }
    RESUME
}
