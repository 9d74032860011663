//! librdmacm.
//!
//! The simulator's connection manager also does the library's part of the protocol, such as taking
//! a queue pair to RTS. What is left here is the C objects, synchronous ids, and the conveniences
//! that are built from other calls.
#![allow(unsafe_code, clippy::missing_safety_doc)]

/// Declares functions that give 0, or -1 with errno, as most of librdmacm's do. Each body gives a
/// `Result`, and is unsafe code that relies on the program's arguments being as the manual requires.
macro_rules! calls {
    ($($(#[$doc:meta])* unsafe fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {
        exports! {$(
            $(#[$doc])*
            pub unsafe extern "C" fn $name($($arg: $type),*) -> std::ffi::c_int {
                // SAFETY: the program vouches for its arguments.
                let call = || -> Result<(), $crate::sys::Errno> { unsafe { $body } };
                $crate::ffi::or_minus_one(call())
            }
        )*}
    };
}

mod address;
mod addrinfo;
mod connect;
mod devices;
mod endpoint;
mod event;
mod id;
mod multicast;
mod queues;
mod resolve;
mod rsocket;

use crate::prelude::*;

/// Reads the result of another call of this library.
fn done(status: c_int) -> Result<(), Errno> {
    if status == 0 { Ok(()) } else { Err(sys::errno()) }
}

/// Refuses a null argument.
fn given<T>(argument: *mut T) -> Result<*mut T, Errno> {
    if argument.is_null() { Err(sys::EINVAL) } else { Ok(argument) }
}
