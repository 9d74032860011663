//! Running a scenario: on the simulator, or on real devices in one process or several.

mod barrier;
mod bootstrap;
mod merge;
mod mesh;
mod programs;
mod real;
mod simulated;
mod supervisor;
#[cfg(test)]
mod tests;
mod transcript;

pub use bootstrap::{Bootstrap, Peer};
pub use transcript::Print;

/// Why a scenario could not be run. One that ran and failed gives a [`Report`](crate::Report).
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
pub enum RunError {
    /// What was asked for cannot be done anywhere.
    Usage(String),
    /// It cannot be done on this machine, or the other machines did not come.
    Environment(String),
}

impl std::error::Error for RunError {}
