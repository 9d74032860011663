//! Each file has a server and a client. The mistake is marked `BUG`, beside an `if fixed`.

use crate::setup::{SimBuilder, SimError, two_hosts};

/// A server and a client with one mistake between them.
#[derive(Debug, Clone, Copy)]
pub struct Program {
    /// The name of its source file.
    pub name: &'static str,
    /// Runs it on a fabric, broken or fixed.
    pub run: fn(fabric: SimBuilder, fixed: bool) -> Result<(), SimError>,
}

impl Program {
    /// The program of this name.
    pub fn named(name: &str) -> Option<Self> {
        PROGRAMS.iter().copied().find(|program| program.name == name)
    }
}

macro_rules! programs {
    ($($name:ident $(on $fabric:ident)?),*) => {
        &[$(Program {
            name: stringify!($name),
            run: |fabric, fixed| {
                $(let fabric = $name::$fabric(fabric);)?
                two_hosts(fabric, $name::server, $name::client, fixed)
            },
        }),*]
    };
}

mod attach_only;
mod completion_order;
mod cq_for_one_poll;
mod cq_for_sends;
mod early_message;
mod empty_event;
mod join_only;
mod late_async_event;
mod late_flush;
mod long_datagram;
mod no_rejoin;
mod one_per_event;
mod paced_sender;
mod sleep_for_peer;
mod stale_lid;
mod stale_rkey;
mod unsignaled;
mod wrong_pd;

/// Every program in Rust.
pub const PROGRAMS: &[Program] = programs![
    attach_only, completion_order, cq_for_one_poll, cq_for_sends, early_message, empty_event,
    join_only, late_async_event on fabric, late_flush, long_datagram on fabric, no_rejoin on fabric,
    one_per_event, paced_sender, sleep_for_peer, stale_lid on fabric, stale_rkey, unsignaled, wrong_pd
];
