//! Message transports over RDMA verbs, for the simulator and for real devices alike.
//!
//! | Module | Gives |
//! |---|---|
//! | [`multicast`] | unreliable datagrams to a group |
//! | [`rc`] | reliable connections through the connection manager, and the boot link |
//!
//! They all work the same way:
//!
//! - No call waits for the network. A send that finds no room gives [`Error::WouldBlock`], and a
//!   `Writable` event follows when there is some.
//! - A transport makes progress only inside [`Transport::poll`]. It is one
//!   [`Waitable`](verbsim_verbs::Waitable), ready whenever `poll` has work to do.
//! - It reads its context's asynchronous events, so give each transport a
//!   [context of its own](verbsim_verbs::Context::open).
//! - Dropping it releases all that it holds on the device.

#![forbid(unsafe_code)]

#[macro_use]
mod config;

mod backoff;
mod datagram;
mod driver;
mod error;
mod link;
mod loan;
pub mod multicast;
mod pool;
mod pump;
pub mod rc;
mod wire;

pub use driver::Transport;
pub use error::{Error, Result};
pub use loan::{Message, SendBuffer};
