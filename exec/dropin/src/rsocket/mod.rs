//! rsockets: byte streams with the interface of sockets, built on the library's other calls.
//!
//! Both ends of a connection run this code, so its messages need not be those of librdmacm. A
//! caller polls its own socket's CQ, and one thread of the process handles all their CM events.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod linux;

mod queues;
mod settings;

mod maps;

mod stream;

mod socket;

mod table;

mod service;
mod wait;

mod calls;
mod poll;
mod transfer;
