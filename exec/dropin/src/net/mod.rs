//! The hosts' names and addresses.
#![allow(unsafe_code)]

mod address;
pub mod heap;
mod hostent;
mod names;

pub use address::SockAddr;
pub use names::getaddrinfo;

use crate::link;
use crate::protocol::Request;
use crate::sys::Errno;

/// Makes one request, with the turn for no longer than that.
pub fn ask<R: Request>(request: &R) -> Result<R::Reply, Errno> {
    link::enter()?.call(request)
}
