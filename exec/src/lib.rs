//! Runs unmodified RDMA programs on the simulator.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! Each program gets the library of `verbsim-dropin` in place of libibverbs and librdmacm, and a
//! seccomp filter hands its waits, clocks and randomness to a scheduler. A simulated thread stands
//! in for each real one, and serves that thread's calls. On virtual time one real thread runs at
//! once, and the fabric moves only while none does, so a run replays from its seed.

mod error;
mod types;

pub use error::ExecError;
pub use types::{Clock, Command, Options, Output, Status, Stream, Summary};

#[cfg(supported)]
mod channels;
#[cfg(supported)]
mod command;
#[cfg(supported)]
mod coordinator;
#[cfg(supported)]
mod elf;
#[cfg(supported)]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(supported)]
mod host;
#[cfg(supported)]
mod image;
#[cfg(supported)]
mod imports;
#[cfg(supported)]
pub mod inside;
#[cfg(supported)]
mod ip;
#[cfg(supported)]
mod library;
#[cfg(supported)]
mod log;
#[cfg(supported)]
mod os;
#[cfg(supported)]
mod process;
#[cfg(supported)]
mod program;
#[cfg(supported)]
mod readiness;
#[cfg(supported)]
mod real_clock;
#[cfg(supported)]
mod run;
#[cfg(supported)]
mod serve;
#[cfg(supported)]
mod signals;
#[cfg(supported)]
mod spin;
#[cfg(supported)]
mod syscall;
#[cfg(supported)]
mod thread;
#[cfg(supported)]
mod timers;
#[cfg(supported)]
mod tracee;
#[cfg(not(supported))]
mod unsupported;

#[cfg(not(supported))]
pub use unsupported::{Coordinator, Program, inside};
#[cfg(supported)]
pub use {coordinator::Coordinator, program::Program};
