//! What a run tells its owner: errors, findings and counters. These are plain values.

mod error;
mod finding;
mod rule;
mod stack;
mod stats;

pub use error::{Hang, ProgramFailure, SimError};
pub use finding::{Cause, Diagnosis, Finding};
pub use rule::{Rule, Severity};
pub use stack::{Frame, Stack};
pub use stats::{
    FabricCounters, FaultStats, HwCounters, Ingredient, LinkStats, PortStats, Stats, SwitchStats,
};
