//! Functions of libc that programs call too often for a system call, or that make none.
//!
//! The scheduler needs none of them to keep a run in order. Each hook has the contract of the
//! function that it hides, which is what its `unsafe` blocks rely on. On the real clock each passes
//! straight through.
#![allow(unsafe_code)]

mod clock;
mod control;
mod heap;
mod lock;

use crate::prelude::*;
use crate::protocol::system::What;

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn sched_yield() -> c_int {
    let Some(pace) = link::pace().filter(|pace| pace.credit.get() > 0) else {
        sys::yield_processor();
        return 0;
    };
    link::give_way(pace.note(What::Other(0), 1), What::Other(0));
    0
}

/// AddressSanitizer otherwise refuses to run behind any other library.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
