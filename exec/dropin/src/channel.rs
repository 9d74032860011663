//! The file descriptors of completion channels, CM channels and asynchronous events.
//!
//! Each is a pipe that holds a byte for each event that its source holds. So `poll`, `epoll`,
//! `O_NONBLOCK`, signals and cancellation all act on it as they would on the kernel's.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use crate::link::{self, Turn};
use crate::protocol::system::{PutBack, Source, Unwatch, Watch};
use crate::sys::{self, Errno};

unsafe extern "C" {
    fn read(fd: c_int, into: *mut c_void, len: usize) -> isize;
    safe fn pause() -> c_int;
}

/// A channel's descriptor. It must be [closed](Self::close).
#[derive(Debug, Clone, Copy)]
pub struct Fd {
    pub raw: c_int,
    source: Source,
}

impl Fd {
    pub fn new(turn: &mut Turn, source: Source) -> Result<Self, Errno> {
        let [raw, writer] = sys::pipe(sys::O_CLOEXEC)?;
        let watched = turn.call(&Watch { source, fd: writer });
        sys::close(writer);
        watched.inspect_err(|_| sys::close(raw))?;
        Ok(Self { raw, source })
    }

    pub fn close(self, turn: &mut Turn) {
        let _ = turn.call(&Unwatch { source: self.source });
        sys::close(self.raw);
    }

    /// Waits as a read of the descriptor would, until `take` gives an event. Cancellation unwinds
    /// through the wait, so the caller must not have a turn.
    pub fn fetch<T>(
        self,
        mut take: impl FnMut(&mut Turn) -> Result<Option<T>, Errno>,
    ) -> Result<T, Errno> {
        loop {
            let mut byte = 0u8;
            // SAFETY: there is room for one byte.
            let mut wait = || unsafe { read(self.raw, (&raw mut byte).cast(), 1) };
            match if sys::take_waiting_byte(self.raw) { 1 } else { wait() } {
                1 => {}
                // The kernel's read outlasts its channel, and programs destroy theirs with one
                // pending.
                0 => {
                    pause();
                    return Err(sys::EINTR);
                }
                _ => return Err(sys::errno()),
            }
            let mut turn = link::enter()?;
            let taken = take(&mut turn);
            if let Some(event) =
                taken.inspect_err(|_| _ = turn.call(&PutBack { source: self.source }))?
            {
                turn.progress();
                return Ok(event);
            }
        }
    }
}
