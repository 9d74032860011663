//! libc's `syscall`, which is how Rust, C++ and many runtimes reach futexes.

use std::ffi::c_long;

use super::clock::{self, CLOCK_MONOTONIC, CLOCK_REALTIME, Timespec};
use super::{random, sleep, sync, tsc};
use crate::link::{self, Wait};
use crate::sys::{self, number};

/// # Safety
///
/// As the system call requires.
pub unsafe fn plain(number: c_long, args: [usize; 6]) -> c_long {
    // SAFETY: the caller answers for it.
    unsafe { sys::raw_syscall(number, args) }.map_or_else(sys::fail, |result| result as c_long)
}

/// It is variadic in C, which on x86-64 passes integers as this does.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    let args = [a, b, c, d, e, f];
    // SAFETY: the arguments are the caller's.
    unsafe {
        match number {
            _ if link::is_inside() => plain(number, args),
            number::FUTEX => futex(args),
            number::GETRANDOM => random::getrandom(a as _, b, c as _) as c_long,
            number::SCHED_YIELD => sleep::sched_yield().into(),
            number::CLOCK_GETTIME => clock::clock_gettime(a as _, b as _).into(),
            number::EXECVE | number::EXECVEAT => tsc::untrapped(|| plain(number, args)),
            _ if number::SIGNALLING.contains(&number) => {
                let result = plain(number, args);
                link::survey();
                result
            }
            _ => plain(number, args),
        }
    }
}

unsafe fn futex(mut args: [usize; 6]) -> c_long {
    const WAIT: usize = 0;
    const WAKE: usize = 1;
    const WAIT_BITSET: usize = 9;
    const WAKE_BITSET: usize = 10;
    const ON_REALTIME: usize = 256;
    // SAFETY: the arguments are the caller's, and those of a wait include a timeout or null.
    unsafe {
        let (operation, timeout) = (args[1] & 127, args[3] as *const Timespec);
        let Some(now) = clock::now().filter(|_| matches!(operation, WAIT | WAIT_BITSET)) else {
            let result = plain(number::FUTEX, args);
            if matches!(operation, WAKE | WAKE_BITSET) && result > 0 {
                sync::let_waiter_in();
            }
            return result;
        };
        let clock = if args[1] & ON_REALTIME != 0 { CLOCK_REALTIME } else { CLOCK_MONOTONIC };
        let deadline = match timeout.as_ref().map(|timeout| timeout.as_nanos()) {
            None => None,
            Some(None) => return sys::fail(sys::EINVAL),
            Some(Some(nanos)) if operation == WAIT => Some(now.saturating_add(nanos)),
            Some(Some(nanos)) => Some(nanos.saturating_sub(clock::origin(clock))),
        };
        args[3] = 0;
        sleep::until(Wait::will_block("a futex"), deadline, || plain(number::FUTEX, args))
    }
}
