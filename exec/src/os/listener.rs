//! The scheduler's end of a seccomp filter.

use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::{Pid, check};

pub(crate) struct Listener(OwnedFd);

/// A system call, as a thread made it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Syscall {
    pub number: c_long,
    pub args: [u64; 6],
    /// The address of the next instruction.
    pub ip: u64,
}

/// A call whose thread waits for an answer. From now on, only its death ends that wait.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notification {
    pub id: u64,
    pub tid: Pid,
    pub call: Syscall,
}

impl Listener {
    pub(super) fn new(fd: OwnedFd) -> Self {
        Self(fd)
    }

    /// Has a caller and the scheduler wake each other on one processor. It needs Linux 6.6, and
    /// only saves time.
    pub fn take_turns(&self) {
        const SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: it touches no memory.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<c_int> {
        loop {
            // SAFETY: each caller gives the structure that its request takes.
            match check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    /// Takes the call that has made it readable, unless its thread has been interrupted since.
    #[inline]
    pub fn receive(&self) -> Option<Notification> {
        // SAFETY: it is all integers, and the kernel wants them zero.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw).ok()?;
        let libc::seccomp_data { nr, args, instruction_pointer: ip, .. } = raw.data;
        let call = Syscall { number: nr.into(), args, ip };
        Some(Notification { id: raw.id, tid: raw.pid as Pid, call })
    }

    /// Ends a call with this result, or with none has the kernel make it.
    #[inline]
    pub fn answer(&self, id: u64, result: Option<i64>) -> io::Result<()> {
        let flags =
            if result.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let mut raw = libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error: 0, flags };
        self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut raw).map(drop)
    }

    /// Whether a call's thread still waits.
    pub fn is_pending(&self, mut id: u64) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).is_ok()
    }

    /// Gives a caller a copy of a descriptor, as `number` if there is one, and says its number there.
    pub fn give(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        number: Option<c_int>,
        closes_on_exec: bool,
    ) -> io::Result<c_int> {
        let mut raw = libc::seccomp_notif_addfd {
            id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: fd.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: closes_on_exec as u32 * libc::O_CLOEXEC as u32,
        };
        self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut raw)
    }

    /// Waits for a call, for the end of `process`, or for this long, and says which have come.
    #[inline]
    pub fn wait(&self, process: BorrowedFd<'_>, most: std::time::Duration) -> (bool, bool) {
        use rustix::event::{PollFd, PollFlags, poll};
        let mut fds = [self.as_fd(), process].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut fds, most.try_into().ok().as_ref());
        // It hangs up once no process has the filter.
        let has_ended = fds[0].revents().contains(PollFlags::HUP) || !fds[1].revents().is_empty();
        (fds[0].revents().contains(PollFlags::IN), has_ended)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
