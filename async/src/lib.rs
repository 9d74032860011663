//! Completions, connection manager events, timers, TCP and the transports, as futures.
//!
//! Async code takes a [`Runtime`]. [`block_on`] makes one on either backend, and on the simulator
//! its runs replay. [`Runtime::tokio`] makes one for a real device, inside a tokio runtime.
//!
//! Every future here may be dropped at any point. That loses no completion, event or message, and
//! a buffer that the adapter has stays with its request until that ends.

mod executor;
#[cfg(unix)]
mod readiness;

mod task;

mod runtime;

mod completions;
pub mod rc;
mod tcp;

pub use completions::Completions;
pub use runtime::{Runtime, block_on};
pub use task::Task;
pub use tcp::{TcpListener, TcpStream};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A crash unwinds through these locks, and what is dropped next must still get in.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
