//! Waiting for a real device's source, through tokio's reactor.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use verbsim_verbs::{Errno, Error, Result, Waitable};

fn failed(error: std::io::Error) -> Error {
    Error::new(error.raw_os_error().map_or(Errno::EIO, Errno), format!("wait: {error}"))
}

/// A descriptor of the wait's own, since tokio takes each only once and several tasks may wait.
pub(crate) fn descriptor(source: &dyn Waitable) -> Result<OwnedFd> {
    let fd = source.fd().filter(|fd| *fd >= 0);
    let fd = fd.ok_or_else(|| Error::new(Errno::EINVAL, "wait: the source has no descriptor"))?;
    // SAFETY: the source keeps it open, and is borrowed for as long as this is.
    unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().map_err(failed)
}

/// A new registration reports what is ready already, so no edge is missed.
pub(crate) async fn readable(tokio: &Handle, fd: OwnedFd) -> Result<()> {
    let registered = {
        let _inside = tokio.enter();
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped.
        let registered = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        registered.map_err(|refused| failed(refused.into()))?
    };
    registered.readable().await.map(drop).map_err(failed)
}
