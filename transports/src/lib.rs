//! Message transports over RDMA verbs, for the simulator and for real devices alike.
//!
//! | Module | Gives |
//! |---|---|
//! | [`multicast`] | unreliable datagrams to a group |
//! | [`token`] | the same, and beside them a token to one successor |
//! | [`ring`] | reliable, totally ordered multicast among fixed members |
//! | [`rc`] | reliable connections through the connection manager, and the boot link |
//! | [`rendezvous`] | reliable messages of any size, with no connection manager except on iWARP |
//! | [`discovery`] | the devices and ports that suit an application |
//!
//! The transports all work the same way:
//!
//! - No call waits for the network. A send that finds no room gives [`Error::WouldBlock`], and a
//!   `Writable` event follows when there is some.
//! - A transport makes progress only inside [`Transport::poll`]. It is one
//!   [`Waitable`](verbsim_verbs::Waitable), ready whenever `poll` has work to do.
//! - It reads its context's asynchronous events, so give each transport a
//!   [context of its own](verbsim_verbs::Context::open).
//! - Dropping it releases all that it holds on the device.

#![forbid(unsafe_code)]

mod backoff;
mod error;
mod wire;

#[macro_use]
mod config;
mod loan;
mod pool;
mod transport;

mod resources;

mod datagram;
mod driver;
mod link;

pub mod discovery;
pub mod multicast;
pub mod rc;
pub mod rendezvous;

pub mod token;

pub mod ring;

pub use error::{Error, Result};
pub use loan::{Message, SendBuffer};
pub use transport::Transport;

/// How long finding an address or a route may take.
const RESOLVE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

// An application may move a transport, or what it lends, to another thread.
const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    send_and_sync::<(multicast::Member, token::Node, ring::Member)>();
    send_and_sync::<(rc::Endpoint, rendezvous::Endpoint, Message, SendBuffer)>();
};
