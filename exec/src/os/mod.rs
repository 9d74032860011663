//! What the coordinator needs of Linux beyond `std`. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

mod mailbox;
mod memory;
mod procfs;
mod reaper;
mod window;

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, ptr};

pub(crate) use mailbox::Mailbox;
pub(crate) use memory::SharedMemory;
pub(crate) use procfs::{Activity, Blockage, Task, children_of, name_of, parent_of, threads_of};
pub(crate) use reaper::Reaper;
use verbsim_dropin::protocol::system::Notice;

/// The id of a process or a thread.
pub(crate) type Pid = libc::pid_t;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

/// A file that has no name, and may be mapped as code.
pub(crate) fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let create = |flags| check(unsafe { libc::memfd_create(name.as_ptr(), flags) });
    // Kernels before 6.3 do not know the second flag.
    let fd = create(libc::MFD_CLOEXEC | libc::MFD_EXEC).or_else(|_| create(libc::MFD_CLOEXEC))?;
    // SAFETY: nothing else owns the new descriptor.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// A pipe's reading end, which never blocks, and its writing end.
pub(crate) fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    // SAFETY: it touches no memory.
    check(unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
    let file = |fd: std::os::fd::OwnedFd| File::from(fd);
    Ok((file(reader.into()), file(writer.into())))
}

/// A writing end, which never blocks, of a pipe that a thread has open.
pub(crate) fn open_pipe_of(tid: Pid, fd: c_int) -> io::Result<File> {
    let path = format!("/proc/{tid}/fd/{fd}");
    if !std::fs::metadata(&path)?.file_type().is_fifo() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Takes all that a pipe holds, given its writing end.
pub(crate) fn drain_pipe(writer: &File) -> Vec<u8> {
    let (mut held, mut bytes): (c_int, _) = (0, Vec::new());
    // SAFETY: there is room for the count.
    if unsafe { libc::ioctl(writer.as_raw_fd(), libc::FIONREAD, &mut held) } == 0 && held > 0 {
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        let reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let _ = reader.and_then(|mut reader| io::Read::read_to_end(&mut reader, &mut bytes));
    }
    bytes
}

/// Waits until one of the descriptors has something to read, or a signal comes.
pub(crate) fn await_readable(fds: impl Iterator<Item = RawFd>, most: Duration) {
    let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut fds: Vec<_> = fds.map(watch).collect();
    // SAFETY: the list is as long as is said.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as u64, &timespec(most), ptr::null()) };
}

/// A process that has gone is no error: the next look at it will tell.
pub(crate) fn signal_process(pid: Pid, signal: c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(pid, signal) };
}

pub(crate) fn signal_thread(pid: Pid, tid: Pid, signal: c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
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
    // SAFETY: it takes no argument.
    unsafe { libc::geteuid() }
}

pub(crate) fn may_execute(path: &Path) -> bool {
    // SAFETY: the path is a C string.
    let access = |path: CString| unsafe { libc::access(path.as_ptr(), libc::X_OK) };
    CString::new(path.as_os_str().as_bytes()).is_ok_and(|path| access(path) == 0)
}

/// Whether programs can be started at fixed addresses. Containers may forbid it.
pub(crate) fn may_fix_addresses() -> bool {
    // SAFETY: this concerns only the calling thread, and is undone.
    unsafe {
        let before = libc::personality(libc::ADDR_NO_RANDOMIZE as u64);
        before >= 0 && libc::personality(before as u64) >= 0
    }
}

/// Has this thread's short waits end on time, rather than up to 50 µs late.
pub(crate) fn sharpen_timers() {
    // SAFETY: it touches no memory.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1000) };
}

/// Lifts this process's limit on open files, of which each thread of a run takes two, and gives the
/// limit that programs should start with.
pub(crate) fn allow_many_files() -> libc::rlimit {
    static BEFORE: OnceLock<libc::rlimit> = OnceLock::new();
    *BEFORE.get_or_init(|| {
        let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
        // SAFETY: both limits are valid.
        unsafe {
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            libc::setrlimit(
                libc::RLIMIT_NOFILE,
                &libc::rlimit { rlim_cur: limit.rlim_max, ..limit },
            );
        }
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

/// Whether every reading end of a pipe has been closed, given its writing end.
pub(crate) fn has_no_reader(writer: &File) -> bool {
    let mut fd = libc::pollfd { fd: writer.as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: the list is as long as is said.
    unsafe { libc::poll(&mut fd, 1, 0) == 1 }
}
