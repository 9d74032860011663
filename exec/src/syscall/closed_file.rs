//! Goes on with a call whose descriptor another thread has closed meanwhile. In the kernel it would
//! keep its file, and go on waiting for that.

use std::os::fd::OwnedFd;

use super::prelude::*;

/// The file, where it could be copied.
pub(super) struct ClosedFile(pub Option<OwnedFd>);

impl ClosedFile {
    /// Attempts the thread's call on the file, which has a number again for that long.
    pub fn attempt(&self, thread: &Thread, events: i16) -> Result<i64> {
        let (tracee, call) = (&thread.tracee, thread.tracee.call());
        let Some(file) = &self.0 else {
            let result = as_if_shut_down(call.number, events);
            return tracee.hold().and_then(|_| tracee.set_result(result)).map(|()| result);
        };
        let (fd, mut args) = (tracee.give(file.as_fd(), true)?, call.args);
        args[0] = fd as u64;
        tracee.hold()?;
        tracee.replace_call(call.number, args)?;
        let result = tracee.attempt()?;
        tracee.inject_call(SYS_close, fd as u64, &[])?;
        tracee.replace_call(call.number, call.args).map(|()| result)
    }
}

/// Programs that mean to end such a wait do that just before they close.
fn as_if_shut_down(number: c_long, events: i16) -> i64 {
    match number {
        SYS_accept | SYS_accept4 => -i64::from(EINVAL),
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => -i64::from(EBADF),
        _ if events == POLLIN => 0,
        _ => -i64::from(EPIPE),
    }
}
