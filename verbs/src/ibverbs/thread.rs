//! Operating system threads, by handle.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use super::failure::invalid;
use crate::raw::ThreadHandle;
use crate::safe::lock;

use crate::{Errno, Error, Result};

static THREADS: Mutex<BTreeMap<ThreadHandle, JoinHandle<()>>> = Mutex::new(BTreeMap::new());
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(1);

pub fn spawn(body: Box<dyn FnOnce() + Send>) -> Result<ThreadHandle> {
    let thread = thread::Builder::new().spawn(body).map_err(|error| {
        Error::new(error.raw_os_error().map_or(Errno::EAGAIN, Errno), format!("spawn: {error}"))
    })?;
    let handle = ThreadHandle(NEXT_HANDLE.fetch_add(1, Ordering::Relaxed));
    lock(&THREADS).insert(handle, thread);
    Ok(handle)
}

pub fn join(handle: ThreadHandle) -> Result<()> {
    let thread = lock(&THREADS).remove(&handle);
    let thread = thread.ok_or_else(|| invalid("join", "the thread is joined or detached"))?;
    if thread.thread().id() == thread::current().id() {
        return Err(Error::new(Errno::EDEADLK, "join: a thread cannot wait for itself"));
    }
    thread.join().map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::new(Errno::ECANCELED, format!("join: the thread panicked: {text}"))
    })
}

pub fn detach(handle: ThreadHandle) {
    lock(&THREADS).remove(&handle);
}
