//! Bandwidth, message rate and latency of RDMA operations, on any backend.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! A client [measures](measure) a [`Plan`] against a [`Server`], and both get the [`Report`]. They
//! meet through the connection manager, and that connection carries only their orders. Each message
//! size then gets a fresh pair of queue pairs, on which the client times single operations and then
//! a stream of them.
//!
//! | Operation | Stream | Latency |
//! |---|---|---|
//! | `send` | RC SENDs | One way: half a ping-pong of SENDs with immediate |
//! | `write` | RC WRITEs | One way: half a ping-pong of WRITEs with immediate |
//! | `read` | RC READs, at most 16 on the wire | Round trip: post to completion |
//! | `atomic` | Fetch-and-add of 8 bytes, at most 16 on the wire | Round trip: post to completion |
//! | `multicast` | UD SENDs to a group, up to the MTU | One way: half a ping-pong over two groups |
//!
//! Eight operations warm up before the timed ones. Each outstanding request has its own buffer, so
//! large sizes get a smaller depth: 2 MiB of buffers, and at least 2. The default sizes lock under
//! 8 MiB, even with both ends in one process. A client gives up on connecting after 10 s. On RoCE,
//! the two ends' GIDs must both be IPv4 or both IPv6.
//!
//! On iWARP, pings are plain SENDs, the server grants credits for its receives, and a stream is
//! timed until the server confirms it.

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
