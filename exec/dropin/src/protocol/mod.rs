//! What the library and the coordinator say to each other. Both come from one build, so nothing
//! here is versioned.

#[macro_use]
mod wire;

pub mod cm;
pub mod mailbox;
pub mod net;
pub mod system;
pub mod verbs;

pub use wire::{Get, Put, Reader, Request, Sink};

/// The environment variable that names the pipe at which new threads [knock](mailbox::Knock).
pub const DOOR_VARIABLE: &std::ffi::CStr = c"VERBSIM_DOOR";
