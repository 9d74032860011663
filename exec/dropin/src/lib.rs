//! The library that `verbsim exec` preloads in place of libibverbs and librdmacm.
//!
//! **This crate is internal to verbsim, and any release may change it.** The library is `verbsim`.
//!
//! It holds none of the adapter's or the kernel's protocols: it passes each call to the coordinator,
//! builds rsockets on those calls, and gives programs their host's names and a fast clock. The build script compiles this source with
//! `--cfg preloaded`, which exports the C names. As an ordinary crate it offers the result,
//! [`IMAGES`], and the [`protocol`] that the coordinator speaks with it.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
#![cfg_attr(not(preloaded), allow(dead_code, unused_imports))]

#[macro_use]
pub mod protocol;
#[cfg(not(preloaded))]
pub mod symbols;

#[macro_use]
mod sys;

#[macro_use]
mod ffi;
mod lock;

mod mirror;
mod quarantine;

mod link;

mod channel;
mod prelude;

mod hooks;
mod net;
mod verbs;

mod cm;

mod rsocket;

#[cfg(preloaded)]
#[allow(unsafe_code)]
mod versions {
    std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/versions.s")));
}

/// The shared objects to preload, with their names: the library, then its aliases.
#[cfg(not(preloaded))]
pub static IMAGES: [(&str, &[u8]); 4] = [
    ("libibverbs.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/libibverbs.so.1"))),
    ("librdmacm.so.1", include_bytes!(concat!(env!("OUT_DIR"), "/librdmacm.so.1"))),
    ("libibverbs.so", include_bytes!(concat!(env!("OUT_DIR"), "/libibverbs.so"))),
    ("librdmacm.so", include_bytes!(concat!(env!("OUT_DIR"), "/librdmacm.so"))),
];
