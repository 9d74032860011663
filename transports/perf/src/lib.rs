//! Bandwidth, message rate and latency of RDMA operations, on any backend.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! A client [measures](measure) a [`Plan`] against a [`Server`], and both get the [`Report`]. They
//! meet through the connection manager, and that connection carries only their orders. Each message
//! size then gets a fresh pair of queue pairs, on which the client times single operations and then
//! a stream of them.

mod error;
mod plan;

mod dial;
mod pacing;
mod report;

mod lane;

mod control;

mod server;

mod client;

pub use client::{between, measure};
pub use error::{Error, Result};
pub use plan::{Operation, Plan};
pub use report::{Latency, Report, Row};
pub use server::Server;

/// The port on which a server listens unless told otherwise.
pub const DEFAULT_PORT: u16 = 18515;

/// How long a peer that owes an answer may stay silent.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);
/// Resends after a timeout. Soft-RoCE takes 7 for "without end".
const RETRY_COUNT: u8 = 6;
