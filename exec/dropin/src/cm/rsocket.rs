//! rsockets are not supported. So any descriptor that `rpoll`, `rselect` or `repoll_ctl` gets is
//! an ordinary one.

use std::ffi::{c_int, c_ulong, c_void};

use crate::{link, sys};

macro_rules! unsupported {
    ($($name:ident)*) => {$(
        /// It reads no argument, and its -1 suits every type of result that these calls have.
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        extern "C" fn $name() -> isize {
            sys::fail(link::unsupported(stringify!($name)))
        }
    )*};
}

unsupported!(
    rsocket rbind rlisten raccept rconnect rshutdown rclose
    rrecv rrecvfrom rrecvmsg rread rreadv rsend rsendto rsendmsg rwrite rwritev
    rgetpeername rgetsockname rsetsockopt rgetsockopt rfcntl riomap riounmap riowrite
);

type Any = *mut c_void;

// These bind to the library's own hooks, so their timeouts are virtual.
unsafe extern "C" {
    fn poll(fds: Any, count: c_ulong, timeout: c_int) -> c_int;
    fn select(count: c_int, read: Any, write: Any, except: Any, timeout: Any) -> c_int;
    safe fn epoll_create1(flags: c_int) -> c_int;
    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: Any) -> c_int;
    fn epoll_wait(set: c_int, events: Any, most: c_int, timeout: c_int) -> c_int;
}

exports! {
    extern "C" fn repoll_create(flags: c_int) -> c_int {
        epoll_create1(flags & sys::O_CLOEXEC)
    }

    unsafe extern "C" fn repoll_ctl(set: c_int, operation: c_int, fd: c_int, event: Any) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe { epoll_ctl(set, operation, fd, event) }
    }

    unsafe extern "C" fn repoll_wait(set: c_int, events: Any, most: c_int, timeout: c_int) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe { epoll_wait(set, events, most, timeout) }
    }

    unsafe extern "C" fn rpoll(fds: Any, count: c_ulong, timeout: c_int) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe { poll(fds, count, timeout) }
    }

    unsafe extern "C" fn rselect(
        count: c_int,
        read: Any,
        write: Any,
        except: Any,
        timeout: Any,
    ) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe { select(count, read, write, except, timeout) }
    }
}
