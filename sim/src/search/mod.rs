//! Searching for failures, and making them small.

mod gist;
mod helper;
mod panics;
mod probe;
mod record;
mod shrink;
#[cfg(feature = "proptest")]
pub mod strategy;
#[cfg(test)]
mod tests;

pub use helper::{Counterexample, Search};
pub use probe::Probe;

/// What the search of scenarios shares with [`Search`].
pub mod minimise {
    pub use super::gist::gist;
    pub use super::probe::{Flip, Probes};
    pub use super::record::Recorder;
    pub use super::shrink::{Shrunk, Trial, shrink};
}
