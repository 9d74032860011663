//! Sleeps, and the virtual timeouts of all other waits.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use super::clock::{self, CLOCK_MONOTONIC, SECOND, Timespec};
use super::signal;
use crate::link::{self, Wait};
use crate::protocol::system::What;
use crate::sys::{self, Errno};

/// Makes a call that has no timeout of its own, and that gives -1 and `EINTR` on a signal. At the
/// deadline it gives -1 and `ETIMEDOUT`.
pub fn until(wait: Wait, deadline: Option<u64>, call: impl Fn() -> i64) -> i64 {
    loop {
        signal::take_own_interruption();
        let result = link::blocking(wait.until(deadline), &call);
        if result != -1 || sys::errno() != sys::EINTR {
            return result;
        }
        if deadline.is_some_and(|deadline| link::last_known_time() >= deadline) {
            return sys::fail(sys::ETIMEDOUT);
        }
        if !signal::take_own_interruption() {
            return result;
        }
    }
}

fn pause() -> i64 {
    // SAFETY: it takes no argument.
    unsafe { real!(pause: fn() -> c_int)() }.into()
}

/// Sleeps until one of the program's handlers has run.
pub fn await_signal(call: &'static str) {
    until(Wait::will_block(call), None, pause);
}

/// Gives the time that was left if a signal ended it.
fn sleep_until(call: &'static str, deadline: u64) -> Result<(), u64> {
    until(Wait::will_block(call), Some(deadline), pause);
    match sys::errno() {
        sys::ETIMEDOUT => Ok(()),
        _ => Err(deadline.saturating_sub(link::last_known_time())),
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn clock_nanosleep(
    id: c_int,
    flags: c_int,
    time: *const Timespec,
    left: *mut Timespec,
) -> Errno {
    const TIMER_ABSTIME: c_int = 1;
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let (Some(nanos), Some(now)) = (time.as_ref().and_then(|t| t.as_nanos()), clock::now())
        else {
            let real =
                real!(clock_nanosleep: fn(c_int, c_int, *const Timespec, *mut Timespec) -> c_int);
            return real(id, flags, time, left);
        };
        let (absolute, errno) = (flags & TIMER_ABSTIME != 0, sys::errno());
        let deadline = if absolute {
            nanos.saturating_sub(clock::origin(id))
        } else {
            now.saturating_add(nanos)
        };
        let result = sleep_until("a sleep", deadline);
        sys::set_errno(errno);
        if let (Err(nanos), Some(left), false) = (result, left.as_mut(), absolute) {
            *left = Timespec::new(nanos);
        }
        result.map_or(sys::EINTR, |()| 0)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn nanosleep(time: *const Timespec, left: *mut Timespec) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    match unsafe { clock_nanosleep(CLOCK_MONOTONIC, 0, time, left) } {
        0 => 0,
        errno => sys::fail(errno),
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn thrd_sleep(time: *const Timespec, left: *mut Timespec) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    match unsafe { clock_nanosleep(CLOCK_MONOTONIC, 0, time, left) } {
        0 => 0,
        sys::EINTR => -1,
        _ => -2,
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn usleep(micros: c_uint) -> c_int {
    // SAFETY: the time is valid.
    unsafe { nanosleep(&Timespec::new(u64::from(micros) * 1000), ptr::null_mut()) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn sleep(seconds: c_uint) -> c_uint {
    let mut left = Timespec::default();
    // SAFETY: both times are valid.
    unsafe { nanosleep(&Timespec::new(u64::from(seconds) * SECOND), &mut left) };
    left.seconds as c_uint
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sigtimedwait(
    set: *const signal::Set,
    info: *mut c_void,
    timeout: *const Timespec,
) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let real =
            real!(sigtimedwait: fn(*const signal::Set, *mut c_void, *const Timespec) -> c_int);
        let (Some(nanos), Some(now)) = (timeout.as_ref().and_then(|t| t.as_nanos()), clock::now())
        else {
            return link::blocking(Wait::will_block("sigtimedwait"), || real(set, info, timeout));
        };
        let set = signal::Set::sparing_own(set);
        let wait = || real(signal::pointer_to(&set), info, ptr::null()).into();
        match until(Wait::will_block("sigtimedwait"), Some(now.saturating_add(nanos)), wait) {
            -1 if sys::errno() == sys::ETIMEDOUT => sys::fail(sys::EAGAIN),
            result => result as c_int,
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub extern "C" fn sched_yield() -> c_int {
    match link::enter_virtual() {
        Some(mut turn) => turn.idle(What::Other),
        None => sys::yield_processor(),
    }
    0
}
