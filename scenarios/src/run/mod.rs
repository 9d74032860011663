//! Running a scenario: on the simulator, or on real devices in one process or several.

mod barrier;
mod bootstrap;
mod inspect;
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
/// Why a scenario could not run. One that ran and failed gives a [`Report`](crate::Report).
pub use verbsim_exec::ExecError as RunError;
