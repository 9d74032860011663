//! The process's rsockets, by their descriptors.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::linux::EBADF;
use super::socket::Socket;
use crate::lock::Lock;
use crate::prelude::*;

static SOCKETS: Lock<BTreeMap<c_int, Shared>> = Lock::new(BTreeMap::new());

/// A socket that threads may still refer to once it is closed.
#[derive(Clone)]
pub struct Shared {
    socket: Arc<Mutex<Option<Socket>>>,
    generation: usize,
}

impl Shared {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.socket, &other.socket)
    }

    /// `use_it` may hand off, but must not wait for a peer.
    pub fn with<T>(
        &self,
        use_it: impl FnOnce(&mut Socket) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        use_it(self.socket.lock().unwrap_or_else(PoisonError::into_inner).as_mut().ok_or(EBADF)?)
    }
}

pub fn insert(socket: Socket) -> c_int {
    let (fd, socket) = (socket.channel.fd(), Arc::new(Mutex::new(Some(socket))));
    let shared = Shared { socket, generation: link::generation() };
    // One that it displaces was closed behind the library's back, and its descriptors are not its own.
    std::mem::forget(SOCKETS.with(|sockets| sockets.insert(fd, shared)));
    fd
}

pub fn find(fd: c_int) -> Result<Shared, Errno> {
    SOCKETS.with(|sockets| sockets.get(&fd).cloned()).ok_or(EBADF)
}

/// Those that the process has made itself, and not inherited.
pub fn own() -> Vec<(c_int, Shared)> {
    SOCKETS.with(|sockets| {
        let own = sockets.iter().filter(|(_, it)| it.generation == link::generation());
        own.map(|(fd, shared)| (*fd, shared.clone())).collect()
    })
}

pub fn close(fd: c_int) -> Result<(), Errno> {
    let shared = SOCKETS.with(|sockets| sockets.remove(&fd)).ok_or(EBADF)?;
    let socket = shared.socket.lock().unwrap_or_else(PoisonError::into_inner).take();
    socket.into_iter().for_each(|mut socket| socket.wake_sleepers());
    Ok(())
}

/// Drops a socket from the table, if it is still there. Its descriptor may be another's by now.
pub fn forget(fd: c_int, shared: &Shared) {
    SOCKETS.with(|sockets| {
        if sockets.get(&fd).is_some_and(|it| it.is(shared)) {
            std::mem::forget(sockets.remove(&fd));
        }
    });
}
