//! Notices what a program does outside the run, and so would do twice if the run were replayed.

use std::fs;
use std::os::fd::RawFd;
use std::sync::LazyLock;

use super::host;
use super::prelude::*;
use crate::ExecError;
use crate::outside::Peer;

/// Opening these changes nothing. What is then written is judged by its descriptor.
const DEVICES: [&str; 11] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/pt",
    "/dev/std",
    "/dev/fd/",
    "/proc/self/",
    "/proc/thread-self/",
];

/// The device and inode of each file that programs inherit, beyond the standard streams.
static INHERITED: LazyLock<Vec<(u64, u64)>> = LazyLock::new(|| {
    let own = std::process::id() as os::Pid;
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let fds = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_passed = |fd: &RawFd| {
        *fd > 2 && procfs::descriptor_flags(own, *fd).is_some_and(|flags| flags & O_CLOEXEC == 0)
    };
    let files = fds.filter(is_passed).filter_map(|fd| procfs::descriptor(own, fd).ok());
    // Programs open `/dev/null` and its like for themselves too, and nothing comes of using those.
    let is_memory_device = |it: &Metadata| it.file_type().is_char_device() && major(it.rdev()) == 1;
    files.filter(|file| !is_memory_device(file)).map(|file| (file.dev(), file.ino())).collect()
});

/// Call it before a call that names none of its host's own files is made.
#[inline]
pub(super) fn note(thread: &Thread, args: Args) -> Result<()> {
    let find = || of_descriptors(thread, args).or_else(|| of_paths(thread, args));
    let effect = (!thread.run.report.has_effect()).then(find).flatten();
    effect.map_or(Ok(()), |effect| record(thread, &effect))
}

/// `effect` follows the process's name.
pub(super) fn record(thread: &Thread, effect: &str) -> Result<()> {
    let run = &thread.run;
    let effect = format!("{} {effect}", thread.process.title);
    run.report.note_effect(effect.clone());
    if run.options.inspection.forbids_effects {
        run.report.fail(ExecError::Environment(effect));
        run.kill(&thread.process);
        return Err(Abort::Gone);
    }
    Ok(())
}

fn of_descriptors(thread: &Thread, [a, b, c, ..]: Args) -> Option<String> {
    let outside = &thread.run.outside;
    let (from, to) = match thread.number() {
        SYS_read | SYS_readv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg => (Some(a), None),
        SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_ftruncate
        | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => (None, Some(a)),
        SYS_sendfile => (Some(b), Some(a)),
        SYS_splice | SYS_copy_file_range => (Some(a), Some(c)),
        _ => return None,
    };
    // Most runs have no such descriptor, so this spares them a look.
    let to = to.filter(|_| outside.has_sockets() || !INHERITED.is_empty());
    let from = from.filter(|_| outside.has_input() || !INHERITED.is_empty());
    let [from, to] = [from, to].map(|fd| thread.descriptor(fd?).ok());
    let is_inherited = |file: &Metadata| INHERITED.contains(&(file.dev(), file.ino()));
    let effect = match (from, to) {
        (Some(file), _) if outside.has_input() && outside.is_standard_input(&file) => {
            "reads standard input"
        }
        (Some(file), _) | (_, Some(file)) if is_inherited(&file) => "uses an inherited descriptor",
        (_, Some(file)) => match outside.peer(file.ino())? {
            Peer::Internet => "sends to a socket outside the run",
            Peer::Service => "talks to a service of this machine",
        },
        _ => return None,
    };
    Some(effect.into())
}

fn of_paths(thread: &Thread, args: Args) -> Option<String> {
    let number = thread.number();
    let (slots, changes, _) = host::paths(number, args);
    let mut names = slots.iter().filter(|_| changes).filter_map(|it| it.read(thread, args).ok());
    let name = names.find(|name| {
        let exists = || fs::symlink_metadata(name.path(thread)).is_ok();
        let creates = |at: usize| args[at] as c_int & O_CREAT != 0;
        !DEVICES.iter().any(|start| name.text.starts_with(start.as_bytes()))
            && match number {
                SYS_mkdir | SYS_mkdirat => !exists(),
                SYS_unlink | SYS_unlinkat | SYS_rmdir => exists(),
                SYS_open => creates(1) || exists(),
                SYS_openat => creates(2) || exists(),
                _ => true,
            }
    })?;
    Some(format!("changes {}", String::from_utf8_lossy(&name.text)))
}
