//! The parts of the socket interface that rsockets copy, and the calls that they wait with.

use std::ffi::{c_short, c_ulong};

use crate::prelude::*;

pub const EBADF: Errno = 9;
pub const EAGAIN: Errno = 11;
pub const ENOMEM: Errno = 12;
pub const EEXIST: Errno = 17;
pub const ECONNRESET: Errno = 104;
pub const EISCONN: Errno = 106;
pub const ENOTCONN: Errno = 107;
pub const EINPROGRESS: Errno = 115;

pub const O_NONBLOCK: c_int = 0o4000;
pub const F_GETFL: c_int = 3;
pub const F_SETFL: c_int = 4;

pub const POLLIN: c_short = 1;
pub const POLLOUT: c_short = 4;
pub const POLLERR: c_short = 8;
pub const POLLHUP: c_short = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct PollFd {
    pub fd: c_int,
    pub events: c_short,
    pub revents: c_short,
}

impl PollFd {
    pub fn new(fd: c_int, events: c_short) -> Self {
        Self { fd, events, revents: 0 }
    }
}

unsafe extern "C" {
    #[link_name = "poll"]
    fn libc_poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
    safe fn eventfd(count: u32, flags: c_int) -> c_int;
    safe fn eventfd_write(fd: c_int, count: u64) -> c_int;
    fn eventfd_read(fd: c_int, count: *mut u64) -> c_int;
    fn sigaction(signal: c_int, new: *const c_void, old: *mut [usize; 19]) -> c_int;
}

/// Reads the result of a call of libc.
pub fn checked(result: c_int) -> Result<c_int, Errno> {
    if result < 0 { Err(sys::errno()) } else { Ok(result) }
}

pub fn poll(fds: &mut [PollFd], timeout: c_int) -> Result<c_int, Errno> {
    // SAFETY: the list has that length.
    checked(unsafe { libc_poll(fds.as_mut_ptr(), fds.len() as c_ulong, timeout) })
}

pub fn set_nonblocking(fd: c_int) -> Result<(), Errno> {
    // SAFETY: it touches no memory.
    unsafe { syscall!(FCNTL, fd, F_SETFL, O_NONBLOCK) }.map(drop)
}

/// Whether the program has asked for any signal to interrupt its blocking calls. On the real
/// clock `poll` is interrupted by all of them, and does not say by which.
pub fn wants_interruptions() -> bool {
    const SA_RESTART: usize = 0x1000_0000;
    const SIG_IGN: usize = 1;
    (1..=64).any(|signal| {
        let mut action = [0; 19];
        // SAFETY: that is room for glibc's structure: a handler, a mask of 16 words, and flags.
        let is_known = unsafe { sigaction(signal, ptr::null(), &mut action) } == 0;
        is_known && action[0] > SIG_IGN && action[17] & SA_RESTART == 0
    })
}

/// A descriptor by which one thread ends another's `poll`.
pub struct Bell(c_int);

impl Bell {
    pub fn new() -> Result<Self, Errno> {
        checked(eventfd(0, sys::O_CLOEXEC | O_NONBLOCK)).map(Self)
    }

    pub fn watched(&self) -> PollFd {
        PollFd::new(self.0, POLLIN)
    }

    pub fn ring(&self) {
        eventfd_write(self.0, 1);
    }

    pub fn silence(&self) {
        // SAFETY: there is room for the count.
        unsafe { eventfd_read(self.0, &mut 0) };
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        sys::close(self.0);
    }
}
