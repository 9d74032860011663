//! Calls that another thread can end. Without a hook, both would then run at once.

use std::ffi::{c_int, c_void};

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
            let name = stringify!($name).trim_start_matches('_').trim_end_matches("_chk");
            let result = link::blocking(Wait::$wait(name), call);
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

take_turn_after! { may_block, idle_if_empty;
    fn read(fd: c_int, into: Pointer, len: usize) -> isize;
    fn __read_chk(fd: c_int, into: Pointer, len: usize, room: usize) -> isize;
    fn readv(fd: c_int, parts: Pointer, count: c_int) -> isize;
    fn eventfd_read(fd: c_int, into: Pointer) -> c_int;
    fn recv(fd: c_int, into: Pointer, len: usize, flags: c_int) -> isize;
    fn __recv_chk(fd: c_int, into: Pointer, len: usize, room: usize, flags: c_int) -> isize;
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
