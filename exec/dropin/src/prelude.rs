//! What nearly every C entry point is written with.

pub use std::ffi::{CStr, c_char, c_int, c_void};
pub use std::{ptr, slice};

pub use verbsim_abi as c;

pub use crate::ffi::{free, made, or_errno, or_minus_one, or_null};
pub(crate) use crate::link::{self, ask, refuse};
pub(crate) use crate::mirror;
pub(crate) use crate::sys::{self, Errno};
