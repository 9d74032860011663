//! Runs unmodified RDMA programs on the simulator.
//!
//! Each program gets the library of `verbsim-dropin` in place of libibverbs and librdmacm. A
//! simulated thread stands in for each of its real ones, and makes that thread's calls. On virtual
//! time one real thread runs at once, and the fabric moves only while all are parked or asleep, so
//! a run replays from its seed.

mod channels;
mod command;
mod coordinator;
mod error;
pub mod inside;
mod library;
mod os;
mod process;
mod program;
mod quiescence;
mod run;
mod serve;
mod thread;
mod timers;
mod watcher;

pub use command::Command;
pub use coordinator::{Clock, Coordinator, Options, Output, Stream, Summary};
pub use error::ExecError;
pub use program::{Program, Status};
