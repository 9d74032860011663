//! RDMA verbs and the connection manager, over a pluggable device.
//!
//! There are two layers:
//!
//! - Applications take a [`Context`] and make safe handles from it. Handles are `Send + Sync`, and
//!   children keep their parents alive, so drop order never matters. A [`Buffer`] moves into its
//!   work request and comes back with the [`Completion`], so safe code cannot touch memory that the
//!   adapter is using.
//! - Backends implement [`raw::Device`], which stays close to the C calls. Experts and tests of
//!   misuse reach it through [`Context::raw`].
//!
//! Time and threads come through the context too ([`Context::now`], [`Context::wait`],
//! [`Context::spawn`]). Code that uses them in place of `std::time` and `std::thread` runs
//! unchanged on the simulator and on hardware.

// The layers, from the lowest up. Each names only those before it.
mod error;
mod handle;

mod types;

pub mod convert;
mod exchange;
pub mod raw;

mod safe;

#[cfg(feature = "ibverbs")]
pub mod ibverbs;

pub use error::{Errno, Error, Result};
pub use safe::*;
pub use types::*;
