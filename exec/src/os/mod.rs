//! What the coordinator needs of Linux beyond `std`. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

mod affinity;
pub(crate) mod agent;
mod child;
mod direct;
mod dmabuf;
pub(crate) mod filter;
mod launch;
mod listener;
mod mailbox;
mod mapping;
pub(crate) mod maps;
mod memory;
mod namespace;
mod peek;
pub(crate) mod procfs;
pub(crate) mod ptrace;
mod segment;
pub(crate) mod socket;
pub(crate) mod terminal;
pub(crate) mod traps;
mod watchpoint;
mod window;

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll};
use rustix::fs::{MemfdFlags, OFlags};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, Resource, Rlimit, Signal};
use verbsim_dropin::protocol::doorbell::{self, Ring};

pub(crate) use self::affinity::{Pinned, spawn_elsewhere};
pub(crate) use self::direct::Direct;
pub(crate) use self::dmabuf::DmaBuf;
pub(crate) use self::launch::{Launch, Reaper};
pub(crate) use self::listener::{Listener, Notification, Syscall};
pub(crate) use self::mailbox::Mailbox;
pub(crate) use self::memory::{Detour, SharedMemory, Touched};
pub(crate) use self::namespace::Namespace;
pub(crate) use self::peek::Memory;
pub(crate) use self::segment::{Attached, Segment};
pub(crate) use self::watchpoint::Watchpoint;
pub(crate) use self::window::PAGE;

/// The id of a process or a thread, as this process sees it.
pub(crate) type Pid = libc::pid_t;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A file that has no name, and may be mapped as code.
pub(crate) fn memory_file(name: &CStr) -> io::Result<File> {
    let always = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let create = |flags| rustix::fs::memfd_create(name, always | flags);
    // Kernels before 6.3 do not know the flag.
    Ok(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?.into())
}

/// A pipe's reading end, which never blocks, and its writing end.
pub(crate) fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
    Ok((reader.into(), writer.into()))
}

/// A writing end, which never blocks, of a pipe that a thread has open.
pub(crate) fn open_pipe_of(tid: Pid, fd: c_int) -> io::Result<File> {
    let path = format!("/proc/{tid}/fd/{fd}");
    if !std::fs::metadata(&path)?.file_type().is_fifo() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Takes all that a pipe holds beyond `kept` bytes, given its writing end.
pub(crate) fn trim_pipe(writer: &File, kept: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let excess = rustix::io::ioctl_fionread(writer).unwrap_or(0).saturating_sub(kept as u64);
    if excess > 0 {
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let _ = reader
            .and_then(|it| io::Read::read_to_end(&mut io::Read::take(it, excess), &mut bytes));
    }
    bytes
}

/// Waits until some of the descriptors have input or have hung up, and says which.
pub(crate) fn await_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    most: Duration,
) -> [bool; N] {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let _ = rustix::event::poll(&mut fds, most.try_into().ok().as_ref());
    fds.map(|fd| !fd.revents().is_empty())
}

pub(crate) fn is_readable(fd: impl AsFd) -> bool {
    await_readable([fd.as_fd()], Duration::ZERO)[0]
}

/// All that an epoll set has to report now, in the order of its tokens: the kernel's is not the run's.
pub(crate) fn epoll_events(set: &OwnedFd) -> Vec<(u64, epoll::EventFlags)> {
    const BATCH: usize = 64;
    let (mut room, mut all) = ([std::mem::MaybeUninit::uninit(); BATCH], Vec::new());
    while let Ok((events, _)) = epoll::wait(set, &mut room, Some(&Default::default())) {
        all.extend(events.iter().map(|event| ({ event.data }.u64(), event.flags)));
        if events.len() < BATCH {
            break;
        }
    }
    all.sort_by_key(|(token, _)| *token);
    all
}

/// What becomes readable when a process has ended.
pub(crate) fn pidfd_of(pid: Pid) -> io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

/// A copy of a process's descriptor. Containers may refuse it.
pub(crate) fn copy_descriptor(pidfd: &OwnedFd, fd: c_int) -> io::Result<OwnedFd> {
    // The number is the program's, and rustix panics on a negative one.
    if fd < 0 {
        return Err(rustix::io::Errno::BADF.into());
    }
    Ok(rustix::process::pidfd_getfd(pidfd, fd, PidfdGetfdFlags::empty())?)
}

pub(crate) fn is_unnamed_pipe(file: impl AsFd) -> bool {
    const PIPEFS_MAGIC: i64 = 0x5049_5045;
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == PIPEFS_MAGIC)
}

/// What serves as such a copy, if the descriptor is an end of a pipe that has no name.
pub(crate) fn reopen_pipe(tid: Pid, fd: c_int) -> Option<OwnedFd> {
    let link = format!("/proc/{tid}/fd/{fd}");
    std::fs::read_link(&link).ok()?.as_os_str().as_bytes().strip_prefix(b"pipe:")?;
    // The link has the descriptor's own access.
    let reads = std::fs::symlink_metadata(&link).ok()?.permissions().readonly();
    Some(File::options().read(reads).write(!reads).open(link).ok()?.into())
}

/// The signal that a timer sends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notice {
    pub signal: c_int,
    pub value: u64,
    /// The thread to send it to, if not the process.
    pub tid: Option<Pid>,
}

/// A process that has gone is no error: the next look at it will tell.
pub(crate) fn signal_process(pid: Pid, signal: c_int) {
    let known = rustix::process::Pid::from_raw(pid).zip(Signal::from_named_raw(signal));
    let _ = known.map(|(pid, signal)| rustix::process::kill_process(pid, signal));
}

/// Sends a signal as a timer would. It can reach no thread outside the process.
pub(crate) fn signal_expiry(pid: Pid, Notice { signal, value, tid }: Notice) {
    // A `siginfo_t`: the signal, the code, and after the timer's id and overrun, the value.
    let mut info = [0u64; 16];
    (info[0], info[1], info[3]) = (signal as u32 as u64, libc::SI_TIMER as u32 as u64, value);
    // SAFETY: that is its size.
    unsafe {
        match tid {
            Some(tid) => libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, signal, &info),
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, pid, signal, &info),
        }
    };
}

pub(crate) fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether this process is itself part of a run.
pub(crate) fn is_inside_a_run() -> bool {
    // SAFETY: it touches no memory.
    unsafe { libc::ioctl(-1, doorbell::REQUEST.into(), Ring::Ping as u64) == 0 }
}

/// The kernel's major and minor version.
pub(crate) fn kernel_version() -> (u32, u32) {
    static VERSION: OnceLock<(u32, u32)> = OnceLock::new();
    *VERSION.get_or_init(|| {
        let name = rustix::system::uname();
        let release = name.release().to_string_lossy();
        let mut parts = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let mut next = || parts.next().and_then(Result::ok).unwrap_or_default();
        (next(), next())
    })
}

/// Has this thread's short waits end on time, rather than up to 50 µs late.
pub(crate) fn sharpen_timers() {
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1000));
}

/// Lifts this process's limit on open files, of which each process of a run takes one, and gives the
/// limit that programs should start with.
pub(crate) fn allow_many_files() -> Rlimit {
    static BEFORE: OnceLock<Rlimit> = OnceLock::new();
    *BEFORE.get_or_init(|| {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let _ = rustix::process::setrlimit(
            Resource::Nofile,
            Rlimit { current: limit.maximum, ..limit },
        );
        limit
    })
}

/// Calls one of the drop-in's control functions, if it is in this process, and gives its message.
pub(crate) fn call_preloaded(name: &CStr, text: &str) -> Option<String> {
    type Control = unsafe extern "C" fn(*const u8, usize, *mut u8, usize) -> usize;
    let mut message = vec![0; 4096];
    // SAFETY: the drop-in gives these names to functions of that type, and both buffers come with
    // their lengths.
    let len = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let function = std::mem::transmute::<*mut libc::c_void, Option<Control>>(address)?;
        function(text.as_ptr(), text.len(), message.as_mut_ptr(), message.len())
    };
    Some(String::from_utf8_lossy(message.get(..len)?).into_owned())
}

/// Whether the other end has gone: every reader of a pipe, or every process under a filter.
pub(crate) fn has_hung_up(fd: impl AsFd) -> bool {
    let mut fds = [PollFd::new(&fd, PollFlags::empty())];
    rustix::event::poll(&mut fds, Some(&Default::default())) == Ok(1)
}

/// A process's soft limit.
pub(crate) fn stack_limit(pid: Pid) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: there is room for the limit.
    unsafe { libc::prlimit(pid, libc::RLIMIT_STACK, std::ptr::null(), &mut limit) };
    limit.rlim_cur
}

/// Waits until a process that has ended is reaped, if its parent is a reaper, which does so at once.
pub(crate) fn await_reaping(pidfd: &OwnedFd) {
    // SAFETY: it touches no memory.
    let exists =
        || unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), 0, 0, 0) } == 0;
    let began = traps::Stopwatch::start();
    while exists() && began.elapsed() < Duration::from_secs(5) {
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// Waits for a process that is on its way out.
pub(crate) fn await_end(pidfd: &OwnedFd) {
    // It has not ended while this thread traces any thread of it.
    loop {
        ptrace::reap();
        if await_readable([pidfd.as_fd()], Duration::from_micros(200))[0] {
            return ptrace::reap();
        }
    }
}

/// Removes the System V object that `call` finds under this key, if there is one.
pub(crate) fn remove_ipc_object(call: std::ffi::c_long, key: c_int) {
    let (control, args) = match call {
        libc::SYS_shmget => (libc::SYS_shmctl, [libc::IPC_RMID, 0]),
        libc::SYS_msgget => (libc::SYS_msgctl, [libc::IPC_RMID, 0]),
        _ => (libc::SYS_semctl, [0, libc::IPC_RMID]),
    };
    // SAFETY: neither call touches memory.
    unsafe {
        if let id @ 0.. = libc::syscall(call, key, 0, 0) {
            libc::syscall(control, id, args[0], args[1], 0);
        }
    }
}

pub(crate) fn remove_message_queue(name: &CStr) {
    // SAFETY: the name is a C string.
    unsafe { libc::syscall(libc::SYS_mq_unlink, name.as_ptr()) };
}

/// Whether a file is the terminal that this process has, by any of its names.
pub(crate) fn is_own_terminal(file: &std::fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    const DEV_TTY: u64 = libc::makedev(5, 0);
    let is_same = |fd: BorrowedFd<'_>| {
        std::io::IsTerminal::is_terminal(&fd)
            && rustix::fs::fstat(fd)
                .is_ok_and(|own| (own.st_dev, own.st_rdev) == (file.dev(), file.rdev()))
    };
    file.file_type().is_char_device()
        && (file.rdev() == DEV_TTY
            || is_same(io::stdout().as_fd())
            || is_same(io::stderr().as_fd()))
}
