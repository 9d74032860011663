//! The seam between applications and backends: the [`Device`] trait, and what its calls take.
//!
//! Most code wants the safe handles that a [`Context`](crate::Context) makes. This layer is for
//! backends, for experts, and for tests of misuse.

mod device;
mod object;
mod request;

pub use device::Device;
pub use object::*;
pub use request::*;

pub use crate::handle::*;
