//! What the scheduler needs of sockets beyond `rustix`.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

/// The kernel's memory for what a Unix socket has sent, and its peer has not read.
pub(crate) fn memory_sent(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: c_int = 0;
    // SAFETY: there is room for the count.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes.max(0) as usize
}

/// Sets an option, if the socket takes it.
pub(crate) fn set_option(socket: BorrowedFd<'_>, (level, name): (c_int, c_int), value: &[u8]) {
    let (fd, len) = (socket.as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the value has that length. No option that a simulated socket keeps holds a pointer.
    unsafe { libc::setsockopt(fd, level, name, value.as_ptr().cast(), len) };
}
