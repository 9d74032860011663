//! The safe handles, written once for every backend.

mod ah;
mod cm;
mod connect;
mod context;
mod cq;
mod ledger;
mod memory;
mod owned;
mod pd;
mod qp;
mod request;
mod srq;
mod tcp;
mod thread;
mod wait;

pub use ah::AddressHandle;
pub use cm::{CmChannel, CmId, CmNotice};
pub use connect::ConnectOptions;
pub use context::Context;
pub use cq::{CompletionChannel, CompletionQueue};
pub use memory::{
    Buffer, Buffers, Deregistered, IntoBuffers, MemoryRegion, MemoryWindow, StillRegistered,
    Unregistered,
};
pub use pd::ProtectionDomain;
pub use qp::{QpInit, QueuePair};
pub use request::{Completion, Payload, Refused, SendRequest};
pub use srq::SharedReceiveQueue;
pub use tcp::{TcpListener, TcpStream};
pub use thread::JoinHandle;
pub use wait::{WaitSet, Waitable};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No user code runs under our locks, so what a poisoned one guards is still whole.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
