//! Mutexes, spin locks and semaphores.
//!
//! A thread that the kernel woke to take a lock would race with the one that released it. So a
//! contended lock is polled, and its release lets the waiter in.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::clock::{self, CLOCK_REALTIME, Timespec};
use super::sleep;
use crate::link::{self, Wait};
use crate::lock::Lock;
use crate::protocol::system::{Unlocked, What};
use crate::sys::{self, Errno};

type Pointer = *mut c_void;

/// The lock of each thread that waits for one, and how many those are.
static AWAITED: Lock<Vec<usize>> = Lock::new(Vec::new());
static WAITERS: AtomicUsize = AtomicUsize::new(0);

/// Polls until `try_lock` gives anything but `EBUSY`.
#[cold]
fn contend(lock: Pointer, deadline: Option<u64>, try_lock: impl Fn() -> Errno) -> Option<Errno> {
    link::enter_virtual()?;
    AWAITED.with(|awaited| awaited.push(lock.addr()));
    WAITERS.fetch_add(1, Relaxed);
    let result = loop {
        // A turn for each try, so that signals get through in between.
        let Ok(mut turn) = link::enter() else { break sys::EDEADLK };
        match try_lock() {
            sys::EBUSY if deadline.is_some_and(|at| turn.now() >= at) => break sys::ETIMEDOUT,
            sys::EBUSY => turn.park(What::Lock),
            result => break result,
        }
    };
    WAITERS.fetch_sub(1, Relaxed);
    AWAITED.with(|awaited| {
        let index = awaited.iter().position(|other| *other == lock.addr());
        index.map(|index| awaited.remove(index))
    });
    link::note_progress();
    Some(result)
}

#[inline]
fn released(lock: Pointer) {
    if WAITERS.load(Relaxed) > 0 && AWAITED.with(|awaited| awaited.contains(&lock.addr())) {
        let_waiter_in();
    }
}

/// Without this, a thread that only ever parks with a lock held would starve the others.
pub fn let_waiter_in() {
    if let Some(mut turn) = link::enter_virtual() {
        let _ = turn.call(&Unlocked {});
    }
}

unsafe fn lock_mutex(mutex: Pointer, deadline: Option<u64>) -> Option<Errno> {
    // SAFETY: the mutex is the caller's.
    unsafe {
        let try_lock = || real!(pthread_mutex_trylock: fn(Pointer) -> c_int)(mutex);
        match try_lock() {
            sys::EBUSY => {}
            result => return Some(result),
        }
        // Unlike a try, this tells an error-checking mutex's owner of its mistake.
        let timed = real!(pthread_mutex_timedlock: fn(Pointer, *const Timespec) -> c_int);
        match timed(mutex, &Timespec::default()) {
            sys::ETIMEDOUT => contend(mutex, deadline, try_lock),
            result => Some(result),
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn pthread_mutex_lock(mutex: Pointer) -> Errno {
    // SAFETY: the mutex is the caller's.
    unsafe {
        lock_mutex(mutex, None)
            .unwrap_or_else(|| real!(pthread_mutex_lock: fn(Pointer) -> c_int)(mutex))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_mutex_clocklock(
    mutex: Pointer,
    id: c_int,
    at: *const Timespec,
) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let locked = deadline_of(id, at).and_then(|deadline| lock_mutex(mutex, Some(deadline)));
        locked.unwrap_or_else(|| {
            real!(pthread_mutex_clocklock: fn(Pointer, c_int, *const Timespec) -> c_int)(
                mutex, id, at,
            )
        })
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_mutex_timedlock(mutex: Pointer, at: *const Timespec) -> Errno {
    // SAFETY: the arguments are the caller's.
    unsafe { pthread_mutex_clocklock(mutex, CLOCK_REALTIME, at) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_mutex_unlock(mutex: Pointer) -> Errno {
    // SAFETY: the mutex is the caller's.
    let result = unsafe { real!(pthread_mutex_unlock: fn(Pointer) -> c_int)(mutex) };
    released(mutex);
    result
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_spin_lock(lock: Pointer) -> Errno {
    // SAFETY: the lock is the caller's.
    unsafe {
        let try_lock = || real!(pthread_spin_trylock: fn(Pointer) -> c_int)(lock);
        let locked = if try_lock() == 0 { Some(0) } else { contend(lock, None, try_lock) };
        locked.unwrap_or_else(|| real!(pthread_spin_lock: fn(Pointer) -> c_int)(lock))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_spin_unlock(lock: Pointer) -> Errno {
    // SAFETY: the lock is the caller's.
    let result = unsafe { real!(pthread_spin_unlock: fn(Pointer) -> c_int)(lock) };
    released(lock);
    result
}

/// A time on a clock as a time of the run, if it is valid and time is virtual.
pub unsafe fn deadline_of(id: c_int, at: *const Timespec) -> Option<u64> {
    clock::now()?;
    // SAFETY: the caller's pointer is null or valid.
    Some(unsafe { at.as_ref() }?.as_nanos()?.saturating_sub(clock::origin(id)))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sem_wait(semaphore: Pointer) -> c_int {
    // SAFETY: the semaphore is the caller's.
    let wait = || unsafe { real!(sem_wait: fn(Pointer) -> c_int)(semaphore) };
    link::blocking(Wait::will_block("sem_wait"), wait)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sem_clockwait(semaphore: Pointer, id: c_int, at: *const Timespec) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let Some(deadline) = deadline_of(id, at) else {
            return real!(sem_clockwait: fn(Pointer, c_int, *const Timespec) -> c_int)(
                semaphore, id, at,
            );
        };
        let wait = || real!(sem_wait: fn(Pointer) -> c_int)(semaphore).into();
        sleep::until(Wait::will_block("sem_timedwait"), Some(deadline), wait) as c_int
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sem_timedwait(semaphore: Pointer, at: *const Timespec) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { sem_clockwait(semaphore, CLOCK_REALTIME, at) }
}
