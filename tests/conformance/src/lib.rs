//! What RDMA hardware does, as cases that run on any backend.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! Each [`Case`] states one fact, and checks it on a [`Target`]: two simulated hosts, or two real
//! devices. [`softroce`] lists where Linux's software device departs from those facts, and
//! [`differential`] compares a target with the simulator on random sequences of calls.
//!
//! ```
//! use verbsim_conformance::{Outcome, Target, cases};
//! use verbsim_sim::Sim;
//!
//! let target = Target::simulator(Sim::builder);
//! for case in cases().filter(|case| case.name().starts_with("atomic.")) {
//!     assert_eq!(case.run(&target), Outcome::Pass, "{}", case.statement());
//! }
//! ```

mod fixture;
mod iwarp;

mod target;

#[macro_use]
mod case;

mod cases;
pub mod softroce;

pub mod differential;

pub use case::{Case, Outcome};
pub use cases::cases;
pub use fixture::Difference;
pub use target::Target;
