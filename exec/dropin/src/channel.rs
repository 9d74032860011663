//! The file descriptors of completion channels, CM channels and asynchronous events.
//!
//! Each is a pipe that holds a byte exactly while its source holds an event. So `poll`, `epoll`,
//! `O_NONBLOCK`, signals and cancellation all act on it as they would on the kernel's.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use crate::hooks;
use crate::link::{self, Turn, Wait};
use crate::lock::Lock;
use crate::protocol::system::{Consumed, Source, Unwatch, Watch, What};
use crate::sys::{self, Errno};

/// Which descriptors wait for which sources: each channel's own, and any epoll that has it.
static WATCHED: Lock<Vec<(c_int, Source)>> = Lock::new(Vec::new());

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
        WATCHED.with(|watched| watched.push((raw, source)));
        Ok(Self { raw, source })
    }

    pub fn close(self, turn: &mut Turn) {
        let _ = turn.call(&Unwatch { source: self.source });
        WATCHED.with(|watched| watched.retain(|(_, source)| *source != self.source));
        sys::close(self.raw);
    }

    /// Waits as a read of the descriptor would, until `take` gives an event. `call` names the C
    /// function. The caller must not have the turn.
    pub fn fetch<T>(
        self,
        call: &'static str,
        mut take: impl FnMut(&mut Turn) -> Result<Option<T>, Errno>,
    ) -> Result<T, Errno> {
        let Self { raw, source } = self;
        loop {
            let mut byte = 0u8;
            let into = (&raw mut byte).cast();
            // SAFETY: there is room for one byte.
            let read =
                || unsafe { real!(read: fn(c_int, *mut c_void, usize) -> isize)(raw, into, 1) };
            let count = link::blocking(Wait::will_block(call).on([source]), read);
            // The kernel's read outlasts its channel, and programs destroy theirs with one pending.
            if count == 0 {
                hooks::await_signal(call);
                return Err(sys::EINTR);
            }
            let errno = sys::errno();
            let mut turn = link::enter()?;
            if count < 0 {
                if errno == sys::EAGAIN {
                    turn.idle(What::Events(source));
                }
                return Err(errno);
            }
            turn.log(&Consumed { source });
            if let Some(event) = take(&mut turn)? {
                turn.progress();
                return Ok(event);
            }
        }
    }
}

/// The first few sources that a wait on these descriptors is a wait for.
pub fn sources_of(waits_on: impl Fn(c_int) -> bool) -> impl Iterator<Item = Source> {
    let first: [_; 4] = WATCHED.with(|watched| {
        let mut sources = watched.iter().filter(|(fd, _)| waits_on(*fd));
        std::array::from_fn(|_| sources.next().map(|(_, source)| *source))
    });
    first.into_iter().flatten()
}

/// Notes that an epoll has gained or lost a descriptor.
pub fn note_epoll(epoll: c_int, fd: c_int, added: bool) {
    for source in sources_of(|watched| watched == fd) {
        WATCHED.with(|watched| {
            watched.retain(|entry| *entry != (epoll, source));
            watched.extend(added.then_some((epoll, source)));
        });
    }
}
