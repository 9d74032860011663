//! The hosts' names and addresses.
#![allow(unsafe_code)]

mod address;

mod hostent;
mod names;

pub use address::SockAddr;
pub use names::getaddrinfo;
