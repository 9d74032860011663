//! Calls that another thread can end. Without a hook, both would then run at once.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use super::clock::Timeval;
use super::poll;
use crate::link::{self, Wait};
use crate::protocol::system::What;
use crate::sys;

type Pointer = *mut c_void;

/// Hooks each function so that it returns only with the turn. `$after` sees its result.
macro_rules! take_turn_after {
    ($wait:ident, $after:expr; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the arguments are the caller's.
            let call = || unsafe { real!($name: fn($($type),*) -> $result)($($argument),*) };
            let result = link::blocking(Wait::$wait(stringify!($name)), call);
            $after(result as i64);
            result
        }
    )*};
}

/// A loop of reads that find nothing is a loop of polls.
fn idle_if_empty(result: i64) {
    if result == -1 && sys::errno() == sys::EAGAIN {
        idle();
        sys::set_errno(sys::EAGAIN);
    }
}

/// So is a loop of waits with `WNOHANG`.
fn idle_if_no_child(result: i64) {
    if result == 0 {
        idle();
    }
}

fn idle() {
    if let Some(mut turn) = link::enter_virtual() {
        turn.idle(What::Other);
    }
}

/// Whether any socket has been given a timeout for receiving.
static HAS_TIMEOUTS: AtomicBool = AtomicBool::new(false);
const SOL_SOCKET: c_int = 1;
const SO_RCVTIMEO: c_int = 20;

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: Pointer,
    len: u32,
) -> c_int {
    HAS_TIMEOUTS.fetch_or((level, name) == (SOL_SOCKET, SO_RCVTIMEO), Ordering::Relaxed);
    // SAFETY: the arguments are the caller's.
    unsafe {
        real!(setsockopt: fn(c_int, c_int, c_int, Pointer, u32) -> c_int)(
            fd, level, name, value, len,
        )
    }
}

/// Spends a socket's `SO_RCVTIMEO` in virtual time. If this says false, errno says why.
pub fn await_input(fd: c_int, flags: c_int) -> bool {
    const MSG_DONTWAIT: c_int = 0x40;
    const F_GETFL: c_int = 3;
    if !HAS_TIMEOUTS.load(Ordering::Relaxed) || flags & MSG_DONTWAIT != 0 || !link::is_virtual() {
        return true;
    }
    let (mut timeout, mut len) = (Timeval::default(), size_of::<Timeval>() as u32);
    // SAFETY: there is room for the option. It stays zero if this is no socket.
    let blocks = unsafe {
        let _ = syscall!(GETSOCKOPT, fd, SOL_SOCKET, SO_RCVTIMEO, &raw mut timeout, &raw mut len);
        syscall!(FCNTL, fd, F_GETFL).is_ok_and(|flags| flags as c_int & sys::O_NONBLOCK == 0)
    };
    let Some(nanos) = timeout.as_nanos().filter(|nanos| blocks && *nanos > 0) else { return true };
    let ready = poll::await_readable(fd, nanos);
    if ready == 0 {
        sys::set_errno(sys::EAGAIN);
    }
    ready > 0
}

/// Hooks functions that read, and so heed that timeout.
macro_rules! reads {
    ($(fn $name:ident($fd:ident $(, $argument:ident: $type:ty)*) with $flags:expr;)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name($fd: c_int $(, $argument: $type)*) -> isize {
            if !await_input($fd, $flags) {
                return -1;
            }
            // SAFETY: the arguments are the caller's.
            let call = || unsafe { real!($name: fn(c_int $(, $type)*) -> isize)($fd $(, $argument)*) };
            let result = link::blocking(Wait::may_block(plain_name(stringify!($name))), call);
            idle_if_empty(result as i64);
            result
        }
    )*};
}

fn plain_name(name: &'static str) -> &'static str {
    name.trim_start_matches('_').trim_end_matches("_chk")
}

reads! {
    fn read(fd, into: Pointer, len: usize) with 0;
    fn __read_chk(fd, into: Pointer, len: usize, room: usize) with 0;
    fn readv(fd, parts: Pointer, count: c_int) with 0;
    fn recv(fd, into: Pointer, len: usize, flags: c_int) with flags;
    fn __recv_chk(fd, into: Pointer, len: usize, room: usize, flags: c_int) with flags;
}

take_turn_after! { may_block, idle_if_empty;
    fn eventfd_read(fd: c_int, into: Pointer) -> c_int;
    fn write(fd: c_int, from: Pointer, len: usize) -> isize;
    fn writev(fd: c_int, parts: Pointer, count: c_int) -> isize;
    fn send(fd: c_int, from: Pointer, len: usize, flags: c_int) -> isize;
}

take_turn_after! { will_block, idle_if_no_child;
    fn wait(status: Pointer) -> c_int;
    fn waitpid(pid: c_int, status: Pointer, options: c_int) -> c_int;
    fn wait3(status: Pointer, options: c_int, usage: Pointer) -> c_int;
    fn wait4(pid: c_int, status: Pointer, options: c_int, usage: Pointer) -> c_int;
}

take_turn_after! { will_block, |_| ();
    fn waitid(kind: c_int, id: c_int, info: Pointer, options: c_int) -> c_int;
    fn pause() -> c_int;
    fn sigwait(set: Pointer, signal: Pointer) -> c_int;
    fn sigwaitinfo(set: Pointer, info: Pointer) -> c_int;
    fn pthread_join(thread: usize, result: Pointer) -> c_int;
    fn pthread_barrier_wait(barrier: Pointer) -> c_int;
}

take_turn_after! { may_block, |_| ();
    fn pthread_rwlock_rdlock(lock: Pointer) -> c_int;
    fn pthread_rwlock_wrlock(lock: Pointer) -> c_int;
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
