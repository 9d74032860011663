//! Calls that name something of which each host has its own: a path, a key, or the host itself.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libc::*;

use super::file::{self, Name};
use super::{Args, Outcome, file_times, label};
use crate::ExecError;
use crate::host::Place;
use crate::os::agent;
use crate::thread::{Reply, Thread};
use crate::tracee::{Abort, was_interrupted};

/// Where a call has a path among its arguments.
#[derive(Clone, Copy)]
enum Slot {
    Plain(usize),
    /// The descriptor of the folder that it starts from comes just before it.
    InFolder(usize),
}

/// A call's paths, and whether it changes what they name.
#[allow(non_upper_case_globals)]
fn slots(number: c_long, args: Args) -> (&'static [Slot], bool) {
    use Slot::*;
    let writes = |flags: u64| flags as c_int & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY;
    match number {
        SYS_open => (&[Plain(0)], writes(args[1])),
        SYS_openat => (&[InFolder(1)], writes(args[2])),
        SYS_stat | SYS_lstat | SYS_access | SYS_readlink | SYS_chdir | SYS_statfs
        | SYS_getxattr | SYS_lgetxattr | SYS_listxattr | SYS_llistxattr => (&[Plain(0)], false),
        SYS_inotify_add_watch => (&[Plain(1)], false),
        SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_readlinkat => {
            (&[InFolder(1)], false)
        }
        SYS_creat | SYS_mkdir | SYS_mknod | SYS_rmdir | SYS_unlink | SYS_truncate | SYS_chmod
        | SYS_setxattr | SYS_lsetxattr | SYS_removexattr | SYS_lremovexattr | SYS_chown
        | SYS_lchown | SYS_utime | SYS_utimes => (&[Plain(0)], true),
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat | SYS_fchmodat | SYS_fchownat | SYS_futimesat
        | SYS_utimensat => (&[InFolder(1)], true),
        SYS_symlink => (&[Plain(1)], true),
        SYS_symlinkat => (&[InFolder(2)], true),
        SYS_rename | SYS_link => (&[Plain(0), Plain(1)], true),
        SYS_renameat | SYS_renameat2 | SYS_linkat => (&[InFolder(1), InFolder(3)], true),
        _ => (&[], false),
    }
}

/// Whether a call goes on through a link at the end of its path.
#[allow(non_upper_case_globals)]
fn follows(number: c_long, args: Args) -> bool {
    let lacks = |flags: u64, flag: c_int| flags as c_int & flag == 0;
    match number {
        SYS_open => lacks(args[1], O_NOFOLLOW | O_EXCL),
        SYS_openat => lacks(args[2], O_NOFOLLOW | O_EXCL),
        SYS_statx => lacks(args[2], AT_SYMLINK_NOFOLLOW),
        SYS_newfstatat | SYS_faccessat2 | SYS_utimensat => lacks(args[3], AT_SYMLINK_NOFOLLOW),
        SYS_fchownat => lacks(args[4], AT_SYMLINK_NOFOLLOW),
        SYS_stat
        | SYS_access
        | SYS_faccessat
        | SYS_chdir
        | SYS_statfs
        | SYS_creat
        | SYS_truncate
        | SYS_chmod
        | SYS_fchmodat
        | SYS_chown
        | SYS_utime
        | SYS_utimes
        | SYS_futimesat
        | SYS_getxattr
        | SYS_setxattr
        | SYS_listxattr
        | SYS_removexattr
        | SYS_inotify_add_watch
        | SYS_connect => true,
        _ => false,
    }
}

/// Where a path that a thread gave really is, if that is its host's own.
fn locate(thread: &Thread, name: &Name) -> Result<Option<Place>, Abort> {
    let (run, given) = (&thread.run, Path::new(OsStr::from_bytes(&name.text)));
    let whole = match name.start(thread) {
        _ if name.text.is_empty() => return Ok(None),
        None => given.into(),
        Some(link) => {
            let Ok(start) = fs::read_link(link) else { return Ok(None) };
            run.hosts.disguise(&start).unwrap_or(start).join(given)
        }
    };
    let call = thread.tracee.call();
    let follows =
        follows(call.number, call.args) || name.text.ends_with(b"/") || name.text.ends_with(b"/.");
    let place = run.hosts.locate(&run.machine, &thread.process.host, &whole, follows);
    place.map_err(|error| {
        run.fail(ExecError::cannot("make a host's own files in the temporary folder", &error));
        Abort::Errno(EIO)
    })
}

/// A run that was cut short may have left a file that is named by a process id. This one has the same
/// ids, and now finds what that one did not.
fn note_leftover(thread: &Thread, name: &Name) {
    let numbers = name.text.split(|byte| !byte.is_ascii_digit());
    let mut ids = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    if ids.any(|id| thread.run.thread_called(id).is_some())
        && !name.is_the_kernels()
        && fs::symlink_metadata(name.path(thread))
            .is_ok_and(|it| thread.run.file_times.is_older(&it))
    {
        let path = String::from_utf8_lossy(&name.text);
        let because = format!("found {path}, which an earlier run left; remove it");
        thread.process.cannot_replay(&thread.run, &because);
    }
}

/// Serves a call if it has a path that is its host's own.
pub(super) fn redirect(
    thread: &Rc<Thread>,
    number: c_long,
    args: Args,
) -> Result<Option<Reply>, Abort> {
    if number == SYS_bind || number == SYS_connect {
        return redirect_socket(thread, args);
    }
    let ((slots, changes), mut found) = (slots(number, args), Vec::new());
    for slot in slots {
        let (folder, index) = match *slot {
            Slot::Plain(index) => (file::HERE, index),
            Slot::InFolder(index) => (args[index - 1], index),
        };
        let Ok(name) = Name::read(thread, folder, args[index]) else { continue };
        note_leftover(thread, &name);
        found.extend(locate(thread, &name)?.map(|place| (index, name.text, place)));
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
    thread.look(label(thread, name), || None);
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
    if thread.tracee.attempt_with(new)? >= 0 {
        if changes {
            thread.run.file_times.touch_path(real, thread);
            thread.pace.progress();
        }
        file_times::show_times(thread)?;
    }
    Ok(Some(Reply::Resume))
}

/// The same for the path in a Unix socket's address.
fn redirect_socket(thread: &Rc<Thread>, mut args: Args) -> Result<Option<Reply>, Abort> {
    const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();
    let len = (args[2] as u32 as usize).min(size_of::<sockaddr_un>());
    let address: Vec<u8> = thread.memory().read_list(args[1], len as u64).unwrap_or_default();
    let path = address.strip_prefix(&FAMILY).and_then(|it| it.split(|byte| *byte == 0).next());
    let name = Name::here(path.unwrap_or_default().into());
    let Some(place) = locate(thread, &name)? else { return Ok(None) };
    let address = [&FAMILY, place.real.as_os_str().as_bytes()].concat();
    if !place.is_writable || address.len() > size_of::<sockaddr_un>() {
        return Err(Abort::Errno(if place.is_writable { ENAMETOOLONG } else { EACCES }));
    }
    thread.catch_up();
    // A caller who finds the backlog full comes round again, as a poller does.
    thread.look(label(thread, &name.text), || None);
    (args[1], args[2]) = (thread.process.space.agent + agent::PATHS, address.len() as u64);
    thread.memory().write_bytes(args[1], &address)?;
    thread.tracee.attempt_with(args).map(|_| Some(Reply::Resume))
}

/// `getcwd` and `readlink` may give a real path in a host's tree.
#[allow(non_upper_case_globals)]
pub(super) fn give_path(thread: &Rc<Thread>, [a, b, c, d, ..]: Args) -> Outcome {
    let (hosts, number) = (&thread.run.hosts, thread.tracee.call().number);
    if !hosts.has_trees() {
        return Ok(Reply::Resume);
    }
    let (link, into, room) = match number {
        SYS_getcwd => (PathBuf::from(format!("/proc/{}/cwd", thread.tid())), a, b),
        SYS_readlink => (Name::read(thread, file::HERE, a)?.path(thread), b, u64::from(c as u32)),
        _ => (Name::read(thread, a, b)?.path(thread), c, u64::from(d as u32)),
    };
    let own = link
        .strip_prefix("/proc/self")
        .map(|it| Path::new(&format!("/proc/{}", thread.tid())).join(it));
    let shown = fs::read_link(own.unwrap_or(link)).ok().and_then(|real| hosts.disguise(&real));
    let Some(mut text) = shown.map(|path| path.into_os_string().into_vec()) else {
        return Ok(Reply::Resume);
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
pub(super) fn find_by_key(thread: &Rc<Thread>, mut args: Args) -> Outcome {
    let (run, number) = (&thread.run, thread.tracee.call().number);
    thread.catch_up();
    thread.look(label(thread, args[0]), || None);
    args[0] = run.keys.real(&run.machine, &thread.process.host, number, args[0] as c_int) as u64;
    thread.tracee.attempt_with(args).map(|_| Reply::Resume)
}

pub(super) fn uname(thread: &Rc<Thread>, [into, ..]: Args) -> Outcome {
    const FIELD: usize = 65;
    match thread.tracee.attempt()? {
        0 => {
            let mut name = thread.process.host.as_bytes().to_vec();
            name.truncate(FIELD - 1);
            name.resize(FIELD, 0);
            thread.memory().write_bytes(into + FIELD as u64, &name)?;
        }
        result if was_interrupted(result) => drop(thread.tracee.reissue()?),
        _ => {}
    }
    Ok(Reply::Resume)
}

/// For calls that matter only if they are [redirected](redirect).
pub(super) fn pass(_: &Rc<Thread>, _: Args) -> Outcome {
    Ok(Reply::Resume)
}
