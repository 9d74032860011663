//! rsockets are not supported. So any descriptor that `rpoll`, `rselect` or `repoll_ctl` gets is
//! an ordinary one.

use std::ffi::c_ulong;

use crate::prelude::*;

/// Each reads no argument, and its -1 suits every type of result that these calls have.
macro_rules! unsupported {
    ($($name:ident)*) => {
        exports! {$(
            extern "C" fn $name() -> isize { sys::fail(link::unsupported(stringify!($name))) }
        )*}
    };
}

unsupported!(
    rsocket rbind rlisten raccept rconnect rshutdown rclose
    rrecv rrecvfrom rrecvmsg rread rreadv rsend rsendto rsendmsg rwrite rwritev
    rgetpeername rgetsockname rsetsockopt rgetsockopt rfcntl riomap riounmap riowrite
);

type Any = *mut c_void;

/// Declares calls that are libc's under another name.
macro_rules! aliases {
    ($($name:ident = $libc:ident($($arg:ident: $type:ty),*);)*) => {
        unsafe extern "C" { $(fn $libc($($arg: $type),*) -> c_int;)* }
        exports! {$(
            unsafe extern "C" fn $name($($arg: $type),*) -> c_int {
                // SAFETY: the program vouches for its arguments.
                unsafe { $libc($($arg),*) }
            }
        )*}
    };
}

aliases! {
    repoll_ctl = epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: Any);
    repoll_wait = epoll_wait(set: c_int, events: Any, most: c_int, timeout: c_int);
    rpoll = poll(fds: Any, count: c_ulong, timeout: c_int);
    rselect = select(count: c_int, read: Any, write: Any, except: Any, timeout: Any);
}

unsafe extern "C" {
    safe fn epoll_create1(flags: c_int) -> c_int;
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn repoll_create(flags: c_int) -> c_int {
    epoll_create1(flags & sys::O_CLOEXEC)
}
