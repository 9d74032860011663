//! What the library and the coordinator say to each other. Both come from one build, so nothing
//! here is versioned.

#[macro_use]
mod wire;

pub mod cm;
pub mod doorbell;
pub mod mailbox;
pub mod net;
pub mod pace;
pub mod system;
pub mod verbs;

pub use wire::{Get, Put, Reader, Request, Sink};
