//! Sleeping until rsockets can go on.

use std::sync::Arc;

use super::linux::*;
use super::socket::Socket;
use super::table::Shared;
use crate::prelude::*;
use crate::protocol::doorbell::RESTARTABLE;

/// One sleep of a thread, on any number of sockets.
pub struct Sleep {
    bell: Arc<Bell>,
    sockets: Vec<Shared>,
    fds: Vec<PollFd>,
}

impl Sleep {
    pub fn new() -> Result<Self, Errno> {
        let bell = Arc::new(Bell::new()?);
        Ok(Self { fds: vec![bell.watched()], sockets: Vec::new(), bell })
    }

    /// Has any change of a socket end the sleep, once `last_look` has had its turn.
    pub fn watch<T>(
        &mut self,
        shared: &Shared,
        last_look: impl FnOnce(&mut Socket) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        shared.with(|socket| {
            self.fds.extend(socket.arm().map(|fd| PollFd::new(fd, POLLIN)));
            let seen = last_look(socket);
            socket.sleepers.push(self.bell.clone());
            self.sockets.push(shared.clone());
            seen
        })
    }

    /// It also ends when one of the `others` is ready.
    pub fn begin(
        mut self,
        others: impl Iterator<Item = PollFd>,
        timeout: c_int,
    ) -> Result<(), Errno> {
        self.fds.extend(others);
        poll(&mut self.fds, timeout).map(drop)
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        for shared in &self.sockets {
            let _ = shared.with(|socket| {
                socket.sleepers.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
                Ok(())
            });
        }
    }
}

/// Repeats `attempt` for as long as it gives `EAGAIN`.
pub fn block<T>(
    shared: &Shared,
    mut attempt: impl FnMut(&mut Socket) -> Result<T, Errno>,
) -> Result<T, Errno> {
    loop {
        let is_final = |result: &Result<T, Errno>| !matches!(result, Err(EAGAIN));
        let result = shared.with(&mut attempt);
        if is_final(&result) {
            return result;
        }
        let mut sleep = Sleep::new()?;
        let result = sleep.watch(shared, &mut attempt);
        if is_final(&result) {
            return result;
        }
        match sleep.begin([].into_iter(), RESTARTABLE) {
            Err(sys::EINTR) if !wants_interruptions() => {}
            woken => woken?,
        }
    }
}

/// The same, unless the socket or the call is not to wait.
pub fn block_unless<T>(
    shared: &Shared,
    is_hurried: bool,
    attempt: impl FnMut(&mut Socket) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let (flags, on_idle) = shared.with(|socket| Ok((socket.flags, socket.note_idle_call())))?;
    if !is_hurried && flags & O_NONBLOCK == 0 {
        return block(shared, attempt);
    }
    shared.with(attempt).inspect_err(|_| on_idle())
}
