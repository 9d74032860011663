//! Condition variables. glibc's cannot be interrupted, and take their mutex back through no hook,
//! so on virtual time these replace them: a counter of signals, to sleep on.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use super::clock::{CLOCK_REALTIME, Timespec};
use super::{futex, sleep, sync};
use crate::link::{self, Wait};
use crate::sys::{self, Errno};

type Pointer = *mut c_void;

/// The start of a `pthread_cond_t`. All zeros are valid, as for glibc's.
#[repr(C)]
struct Condition {
    signals: AtomicU32,
    clock: c_int,
}

unsafe extern "C" {
    fn pthread_condattr_getclock(attributes: Pointer, clock: *mut c_int) -> c_int;
    fn pthread_setcanceltype(kind: c_int, old: *mut c_int) -> c_int;
    fn _pthread_cleanup_push(
        room: *mut [usize; 4],
        run: unsafe extern "C" fn(Pointer),
        with: Pointer,
    );
    fn _pthread_cleanup_pop(room: *mut [usize; 4], run: c_int);
}

/// Passes the call to glibc on the real clock.
macro_rules! unless_virtual {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        if !link::is_virtual() {
            return real!($name: fn($($type),*) -> c_int)($($argument),*);
        }
    };
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_init(condition: *mut Condition, attributes: Pointer) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe {
        unless_virtual!(pthread_cond_init(condition: *mut Condition, attributes: Pointer));
        let mut clock = CLOCK_REALTIME;
        if !attributes.is_null() {
            pthread_condattr_getclock(attributes, &mut clock);
        }
        condition.write(Condition { signals: AtomicU32::new(0), clock });
    }
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_destroy(condition: *mut Condition) -> Errno {
    // SAFETY: the condition is the caller's.
    unsafe { unless_virtual!(pthread_cond_destroy(condition: *mut Condition)) };
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_signal(condition: *mut Condition) -> Errno {
    // SAFETY: the condition is the caller's.
    unsafe {
        unless_virtual!(pthread_cond_signal(condition: *mut Condition));
        wake(&*condition, 1)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_broadcast(condition: *mut Condition) -> Errno {
    // SAFETY: the condition is the caller's.
    unsafe {
        unless_virtual!(pthread_cond_broadcast(condition: *mut Condition));
        wake(&*condition, c_int::MAX)
    }
}

fn wake(condition: &Condition, most: c_int) -> Errno {
    condition.signals.fetch_add(1, Ordering::Release);
    sys::futex_wake(&condition.signals, most);
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_wait(condition: *mut Condition, mutex: Pointer) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe {
        unless_virtual!(pthread_cond_wait(condition: *mut Condition, mutex: Pointer));
        wait(condition, mutex, None)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_timedwait(
    condition: *mut Condition,
    mutex: Pointer,
    at: *const Timespec,
) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe {
        unless_virtual!(pthread_cond_timedwait(
            condition: *mut Condition, mutex: Pointer, at: *const Timespec
        ));
        pthread_cond_clockwait(condition, mutex, (*condition).clock, at)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_cond_clockwait(
    condition: *mut Condition,
    mutex: Pointer,
    clock: c_int,
    at: *const Timespec,
) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe {
        unless_virtual!(pthread_cond_clockwait(
            condition: *mut Condition, mutex: Pointer, clock: c_int, at: *const Timespec
        ));
        sync::deadline_of(clock, at).map_or(sys::EINVAL, |at| wait(condition, mutex, Some(at)))
    }
}

unsafe fn wait(condition: *mut Condition, mutex: Pointer, deadline: Option<u64>) -> Errno {
    const ASYNCHRONOUS: c_int = 1;
    unsafe extern "C" fn take_back(mutex: Pointer) {
        // SAFETY: it is the mutex of the wait that was cancelled.
        unsafe { sync::pthread_mutex_lock(mutex) };
    }
    // SAFETY: the arguments are the caller's, and the cleanup's room outlasts its use. Once woken,
    // the thread leaves the condition alone: it may be gone by then.
    unsafe {
        // With the turn, so that no signal comes between here and the sleep.
        drop(link::enter());
        let seen = (*condition).signals.load(Ordering::Acquire);
        match real!(pthread_mutex_unlock: fn(Pointer) -> c_int)(mutex) {
            0 => {}
            errno => return errno,
        }
        let (errno, mut cleanup) = (sys::errno(), [0; 4]);
        _pthread_cleanup_push(&mut cleanup, take_back, mutex);
        let result = sleep::until(Wait::will_block("pthread_cond_wait"), deadline, || {
            let mut kind = 0;
            pthread_setcanceltype(ASYNCHRONOUS, &mut kind);
            let args = [condition.addr(), sys::FUTEX_WAIT as usize, seen as usize, 0, 0, 0];
            let result = futex::plain(sys::number::FUTEX, args);
            pthread_setcanceltype(kind, ptr::null_mut());
            result
        });
        let timed_out = result == -1 && sys::errno() == sys::ETIMEDOUT;
        _pthread_cleanup_pop(&mut cleanup, 0);
        sys::set_errno(errno);
        match sync::pthread_mutex_lock(mutex) {
            0 if timed_out => sys::ETIMEDOUT,
            result => result,
        }
    }
}
