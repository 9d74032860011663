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
                $crate::ffi::or_minus_one($crate::link::explaining(stringify!($name), call))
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

pub use self::connect::{rdma_accept, rdma_connect, rdma_disconnect};
pub use self::event::{rdma_ack_cm_event, rdma_get_cm_event};
pub use self::id::{
    rdma_create_event_channel, rdma_create_id, rdma_destroy_event_channel, rdma_destroy_id,
    rdma_migrate_id, rdma_set_option,
};
pub use self::queues::{rdma_create_qp, rdma_destroy_qp};
pub use self::resolve::{rdma_bind_addr, rdma_listen, rdma_resolve_addr, rdma_resolve_route};
use crate::link::because;
use crate::prelude::*;

/// Reads the result of another call of this library.
pub fn done(status: c_int) -> Result<(), Errno> {
    if status == 0 { Ok(()) } else { Err(sys::errno()) }
}

/// Refuses a null argument.
fn given<T>(argument: *mut T) -> Result<*mut T, Errno> {
    require(!argument.is_null(), sys::EINVAL, "a pointer that it needs is null").map(|()| argument)
}

/// Refuses the call in hand, for this reason, unless the condition holds.
fn require(holds: bool, errno: Errno, why: &'static str) -> Result<(), Errno> {
    if holds { Ok(()) } else { Err(because(errno, why)) }
}
