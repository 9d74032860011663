//! The C layouts, constants and function types of libibverbs and librdmacm, as of rdma-core 44 on
//! 64-bit Linux. Everything has its C name.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! The only way to export a C item is the `declare!` macro, which also lists it in
//! [`declarations`]. A test holds all that is listed there to the installed headers.
//!
//! - A C enum is a `u32`, since a library may return values that these headers do not have.
//! - An anonymous union is declared as its largest member.
//! - Integers keep the C byte order: `imm_data`, GUIDs, P_Keys and socket addresses are big-endian.
#![no_std]
#![allow(non_camel_case_types, non_snake_case, missing_debug_implementations)]

pub mod digest;
mod macros;
pub mod manifest;

mod headers;

pub use headers::*;
