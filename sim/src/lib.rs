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

// The layers, from the lowest up. Each names only those before it.
mod cache;
mod id;
mod inbox;
mod kin;
mod report;

mod arena;
mod call;
mod clock;
mod profile;
mod wire;

mod stats;

mod decision;

mod topology;

mod observe;
mod outbox;

mod fault;

mod env;

mod fabric;

mod nic;

mod cm;

mod host;

mod check;

mod world;

mod runtime;

pub mod guest;
pub mod search;

pub use call::{Call, RefusedCall};
pub use decision::{Decision, PacketKey, Quirk};
pub use fault::{Fault, PacketFilter};
pub use observe::{
    Adapter, CmHeaders, Event, Fate, Headers, Hop, Nak, Observer, PacketView, Switch,
};
pub use profile::Profile;
pub use report::*;
pub use runtime::{Exit, Injector, Sim, SimBuilder, current_host, current_time};
pub use stats::{
    FabricCounters, FaultStats, HwCounters, Ingredient, LinkStats, Met, PortStats, Stats,
    SwitchStats,
};
pub use topology::{
    Cable, Dcqcn, DeviceConfig, HostConfig, MAX_HOSTS, MAX_LINKS, MAX_PORTS_PER_HOST, MAX_SWITCHES,
    Network, Routing, SWITCH_BUFFER, Switches, Wiring,
};
pub use wire::{PacketKind, Packets};
