//! Searching for failures, and making them small.

mod counterexample;
mod gist;
mod helper;
mod panics;
mod probe;
mod record;
mod shrink;
#[cfg(feature = "proptest")]
pub mod strategy;
mod subject;
#[cfg(test)]
mod tests;

pub use counterexample::Counterexample;
pub use helper::{Passed, Progress, Rerun, Search, rerun};
pub use probe::Probe;

/// What the search of scenarios shares with [`Search`].
pub mod minimise {
    pub use super::gist::gist;
    pub use super::probe::{Flip, Probes, kind};
    pub use super::record::Recorder;
    pub use super::shrink::{Shrunk, Trial, shrink};
}
