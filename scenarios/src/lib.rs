//! verbsim's scenario files, workloads and reports.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! A [`Scenario`] names hosts, the workloads that they run, the faults that they meet and what the
//! [`Report`] should then say. It is checked in full as it is read, and runs on the simulator or on
//! real devices.
//!
//! ```
//! use verbsim_scenarios::Scenario;
//!
//! let text = r#"{
//!     "hosts": ["a", "b"],
//!     "workloads": [{ "type": "rc", "client": "a", "server": "b", "messages": 50 }],
//!     "faults": [{ "type": "loss", "packets": "data", "nth": 7 }],
//!     "expect": { "fabric.dropped": 1 },
//! }"#;
//! let report = Scenario::parse("example", text.as_bytes())?.with_seed(7).simulate()?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod limits;
mod outcome;

mod scenario;

mod report;

mod input;
mod workload;

mod run;

pub mod search;

pub use input::{Content, InputError, parse_integer, parse_size, parse_time};
use outcome::{Counter, Outcome};
pub use report::Report;
pub use run::{Bootstrap, Peer, Print, RunError};
pub use scenario::{Allow, Profiles, Scenario};
pub use verbsim_exec::{GdbOptions, Stream};

/// The version of the scenario and report formats.
const VERSION: u32 = 1;
