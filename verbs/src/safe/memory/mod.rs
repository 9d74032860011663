//! Registered memory, in types that keep Rust's references away from the adapter's DMA.

mod buffer;
mod region;
mod registration;
mod window;

pub use buffer::{Buffer, Buffers};
pub use region::MemoryRegion;
pub use registration::Deregistered;
pub(super) use registration::SharedRegistration;
pub use window::MemoryWindow;
