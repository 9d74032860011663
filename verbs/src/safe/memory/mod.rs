//! Registered memory, in types that keep Rust's references away from the adapter's DMA.

mod buffer;
mod buffers;
mod lease;
mod region;
mod registration;
mod window;

pub use buffer::Buffer;
pub(super) use buffers::SgeRoom;
pub use buffers::{Buffers, IntoBuffers};
pub(super) use lease::Lease;
pub use region::{MemoryRegion, StillRegistered};
pub use registration::{Deregistered, Unregistered};
pub use window::MemoryWindow;
