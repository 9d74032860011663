//! What the programs share, none of which is broken.
//!
//! Helpers are `#[track_caller]`, so that a finding names the program's line and not theirs.

mod group;
mod host;
mod link;

pub use std::time::Duration;

pub use group::GROUP;
pub use host::{Host, two_hosts};
pub use verbsim::*;

/// How a program ends.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Holds every completion of a queue pair of the default size.
pub const CQ_SIZE: u32 = 128;

/// Fails the program with this complaint, unless the condition holds.
pub fn ensure(condition: bool, complaint: impl Into<String>) -> Outcome {
    if condition { Ok(()) } else { Err(complaint.into().into()) }
}
