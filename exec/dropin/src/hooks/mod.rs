//! Functions of libc that programs call too often for a system call, or that make none.
//!
//! The scheduler needs none of them to keep a run in order. Each hook has the contract of the
//! function that it hides, which is what its `unsafe` blocks rely on. On the real clock each passes
//! straight through.
#![allow(unsafe_code)]

mod clock;
mod control;
mod lock;

use std::ffi::c_int;

use crate::link;
use crate::protocol::system::What;
use crate::sys;

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn sched_yield() -> c_int {
    let Some(pace) = link::pace().filter(|pace| pace.credit.get() > 0) else {
        sys::yield_processor();
        return 0;
    };
    link::obey(pace.note(What::Other(0), 1), What::Other(0));
    0
}

/// AddressSanitizer otherwise refuses to run behind any other library.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Only a libibverbs that is linked into the program asks the kernel for RDMA devices.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    const AF_NETLINK: c_int = 16;
    const NETLINK_RDMA: c_int = 20;
    if (family, protocol) == (AF_NETLINK, NETLINK_RDMA) {
        let call =
            "the kernel's RDMA netlink (is libibverbs linked statically? Link it dynamically)";
        return sys::fail(link::unsupported(call));
    }
    // SAFETY: it takes any numbers.
    unsafe { real!(socket: fn(c_int, c_int, c_int) -> c_int)(family, kind, protocol) }
}
