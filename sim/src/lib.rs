//! A deterministic, packet-level simulator of InfiniBand and RoCEv2.
//!
//! A [`Sim`] runs ordinary functions as programs on simulated hosts. Each gets a
//! [`Context`](verbsim_verbs::Context), the same type that real devices give. [`Fault`]s act on
//! packets, hosts and links, and every random choice follows from the seed, so any run replays.
//!
//! The crate does no I/O. Calls go in, and [`Event`]s come out to [`Observer`]s.

/// Builds an [`Error`](verbsim_verbs::Error) from an errno's name and a format string.
macro_rules! error {
    ($errno:ident, $($message:tt)+) => {
        verbsim_verbs::Error::new(verbsim_verbs::Errno::$errno, format!($($message)+))
    };
}

/// Returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $errno:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::seldom(move || error!($errno, $($message)+)));
        }
    };
}

/// Keeps what rarely runs, such as wording an error, out of the code of its caller.
#[cold]
#[inline(never)]
fn seldom<T>(work: impl FnOnce() -> T) -> T {
    work()
}

mod adapter;
mod arena;
mod call;
mod check;
mod clock;
mod cm;
mod config;
mod decision;
mod error;
mod fault;
mod host;
mod net;
mod observe;
mod runtime;
pub mod search;
mod sim;
mod stats;
mod trace;
mod wire;
mod world;

pub use call::Call;
pub use check::*;
pub use config::{
    DeviceConfig, HostConfig, MAX_HOSTS, MAX_PORTS_PER_HOST, SWITCH_BUFFER, SimBuilder,
};
pub use decision::{Decision, PacketKey};
pub use error::{Hang, ProgramFailure, SimError};
pub use fault::{Fault, Injector, PacketFilter, Quirk};
#[doc(hidden)]
pub use net::Network;
pub use observe::{Adapter, CmHeaders, Event, Fate, Headers, Nak, Observer, PacketView, Switch};
#[doc(hidden)]
pub use runtime::guest;
pub use sim::{Exit, Sim};
pub use stats::{FabricCounters, FaultStats, PortStats, Stats};
pub use wire::{PacketKind, Packets};
