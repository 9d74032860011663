//! librdmacm.
//!
//! The simulator's connection manager also does the library's part of the protocol, such as taking
//! a queue pair to RTS. What is left here is the C objects, synchronous ids, and the conveniences
//! that are built from other calls.
#![allow(unsafe_code)]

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

use std::ffi::c_int;
use std::ptr;

use crate::sys::{self, Errno};

/// Gives 0, or -1 with errno, as most of these calls do.
fn status(call: impl FnOnce() -> Result<(), Errno>) -> c_int {
    call().map_or_else(sys::fail, |()| 0)
}

/// Gives the object, or null with errno.
fn or_null<T>(result: Result<*mut T, Errno>) -> *mut T {
    result.map_err(sys::set_errno).unwrap_or(ptr::null_mut())
}

/// Reads the result of a verb that makes an object.
fn made<T>(object: *mut T) -> Result<*mut T, Errno> {
    if object.is_null() { Err(sys::errno()) } else { Ok(object) }
}

/// Reads the result of another call of this library.
fn done(status: c_int) -> Result<(), Errno> {
    if status == 0 { Ok(()) } else { Err(sys::errno()) }
}

/// Refuses a null argument.
fn given<T>(argument: *mut T) -> Result<*mut T, Errno> {
    if argument.is_null() { Err(sys::EINVAL) } else { Ok(argument) }
}
