//! What `/proc` says of a thread.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::Pid;

/// Files there claim to be empty, so this spares a `stat` and many small reads.
fn read(path: &str) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The last word of the line that starts with `key`.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find(|line| line.starts_with(key))?.split_ascii_whitespace().next_back()
}

/// Sets of signals have bit 0 for signal 1.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Status {
    pub pid: Pid,
    pub parent: Pid,
    /// Its id and its process group's, as its own program sees them.
    pub own_tid: Pid,
    pub own_group: Pid,
    /// How many descriptors its table has room for.
    pub descriptors: usize,
    pub pending: u64,
    pub shared_pending: u64,
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

pub(crate) fn status(tid: Pid) -> Option<Status> {
    let text = read(&format!("/proc/{tid}/status"))?;
    let id = |key| value(&text, key)?.parse().ok();
    let set = |key| u64::from_str_radix(value(&text, key)?, 16).ok();
    Some(Status {
        pid: id("Tgid:")?,
        parent: id("PPid:")?,
        own_tid: id("NSpid:").unwrap_or(tid),
        own_group: id("NSpgid:").unwrap_or_default(),
        descriptors: value(&text, "FDSize:")?.parse().ok()?,
        pending: set("SigPnd:")?,
        shared_pending: set("ShdPnd:")?,
        blocked: set("SigBlk:")?,
        ignored: set("SigIgn:")?,
        caught: set("SigCgt:")?,
    })
}

/// The fields of a thread's `stat` from its state on. The name before them may hold anything.
fn stat(tid: Pid) -> String {
    let text = read(&format!("/proc/{tid}/task/{tid}/stat")).unwrap_or_default();
    text.rsplit_once(") ").map_or("", |(_, rest)| rest).into()
}

/// The letter that `ps` shows. `X` if it is gone.
pub(crate) fn state(tid: Pid) -> char {
    stat(tid).chars().next().unwrap_or('X')
}

/// The signal that ended a process which its parent has not yet waited for.
pub(crate) fn fatal_signal(pid: Pid) -> Option<i32> {
    ExitStatus::from_raw(stat(pid).split_whitespace().nth(49)?.parse().ok()?).signal()
}

pub(crate) fn threads_of(pid: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The last part of the name that a program was started by.
pub(crate) fn name_of(pid: Pid) -> String {
    let arguments = read(&format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let path = arguments.split('\0').next().unwrap_or_default();
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("program").into()
}

/// How long a thread has really run.
pub(crate) fn processor_time(tid: Pid) -> Duration {
    let ticks: u64 = stat(tid).split(' ').skip(11).take(2).flat_map(str::parse::<u64>).sum();
    Duration::from_millis(ticks * 10)
}

/// What a thread has open as `fd`.
pub(crate) fn descriptor(tid: Pid, fd: i32) -> io::Result<Metadata> {
    fs::metadata(format!("/proc/{tid}/fd/{fd}"))
}

/// Whether that is a signalfd, or an epoll set, which may hold one.
pub(crate) fn may_show_signals(tid: Pid, fd: i32) -> bool {
    let kinds = ["anon_inode:[signalfd]", "anon_inode:[eventpoll]"];
    let link = fs::read_link(format!("/proc/{tid}/fd/{fd}"));
    link.is_ok_and(|link| kinds.iter().any(|kind| link.as_os_str() == *kind))
}

/// The flags that it is open with, `O_CLOEXEC` included.
pub(crate) fn descriptor_flags(tid: Pid, fd: i32) -> Option<i32> {
    i32::from_str_radix(value(&read(&format!("/proc/{tid}/fdinfo/{fd}"))?, "flags:")?, 8).ok()
}

/// Where its next read starts. One that only names a file has none.
pub(crate) fn position(tid: Pid, fd: i32) -> Option<u64> {
    let text = read(&format!("/proc/{tid}/fdinfo/{fd}"))?;
    let flags = i32::from_str_radix(value(&text, "flags:")?, 8).ok()?;
    value(&text, "pos:").filter(|_| flags & libc::O_PATH == 0)?.parse().ok()
}

/// Whether any descriptor has been sent to a socket of a thread's, and not yet received.
pub(crate) fn awaits_descriptors(tid: Pid) -> bool {
    let entries = std::fs::read_dir(format!("/proc/{tid}/fdinfo")).into_iter().flatten().flatten();
    let mut texts = entries.filter_map(|entry| std::fs::read_to_string(entry.path()).ok());
    texts.any(|text| value(&text, "scm_fds:").is_some_and(|count| count != "0"))
}

/// The number of the pseudo-terminal whose master a thread has open as `fd`.
pub(crate) fn terminal_number(tid: Pid, fd: i32) -> Option<u32> {
    value(&read(&format!("/proc/{tid}/fdinfo/{fd}"))?, "tty-index:")?.parse().ok()
}

/// The process that a thread's pidfd stands for.
pub(crate) fn pidfd_target(tid: Pid, fd: i32) -> Option<Pid> {
    value(&read(&format!("/proc/{tid}/fdinfo/{fd}"))?, "Pid:")?.parse().ok()
}

/// What an epoll set watches.
pub(crate) struct Member {
    /// The number that it was added by.
    pub fd: i32,
    pub events: u32,
    pub data: u64,
    pub inode: u64,
}

/// Those of a thread's descriptor, which has none unless it is an epoll set.
pub(crate) fn epoll_members(tid: Pid, fd: i32) -> Vec<Member> {
    let text = read(&format!("/proc/{tid}/fdinfo/{fd}")).unwrap_or_default();
    let member = |line: &str| {
        let field = |key| line.split_once(key)?.1.split_ascii_whitespace().next();
        let hex = |key| u64::from_str_radix(field(key)?, 16).ok();
        let (fd, events) = (field("tfd:")?.parse().ok()?, hex("events:")? as u32);
        Some(Member { fd, events, data: hex("data:")?, inode: hex("ino:")? })
    };
    text.lines().filter_map(member).collect()
}

/// The numbers of all that a thread has open.
pub(crate) fn descriptors(tid: Pid) -> Vec<i32> {
    let entries = fs::read_dir(format!("/proc/{tid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The device, inode and offset of an address in a shared mapping. Its page must be present.
pub(crate) fn shared_place(tid: Pid, address: u64) -> Option<(u64, u64, u64)> {
    const FILE_OR_SHARED: u64 = 1 << 61;
    // This settles the common case without listing every mapping.
    let mut entry = [0; 8];
    let pages = File::open(format!("/proc/{tid}/pagemap"));
    if pages.and_then(|pages| pages.read_exact_at(&mut entry, address / 4096 * 8)).is_ok()
        && u64::from_ne_bytes(entry) & FILE_OR_SHARED == 0
    {
        return None;
    }
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    read(&format!("/proc/{tid}/maps"))?.lines().find_map(|line| {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let into = address.checked_sub(hex(start)?).filter(|_| Some(address) < hex(end))?;
        fields.next().filter(|access| access.ends_with('s'))?;
        let (offset, device) = (hex(fields.next()?)?, hex(&fields.next()?.replace(':', ""))?);
        Some((device, fields.next()?.parse().ok()?, offset + into))
    })
}

/// The path of the C library that this process has loaded.
pub(crate) fn own_c_library() -> Option<String> {
    let maps = read("/proc/self/maps")?;
    let line = maps.lines().find(|line| line.contains("/libc.so"))?;
    Some(line[line.find('/')?..].into())
}
