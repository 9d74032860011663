//! What a run tells its owner: errors and findings. These are plain values.

mod error;
mod finding;
mod rule;
mod stack;

pub use error::{Hang, ProgramFailure, SimError};
pub use finding::{Cause, Diagnosis, Finding};
pub use rule::{Rule, Severity};
pub use stack::{Frame, Stack};
