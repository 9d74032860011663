//! C11's threads. glibc builds them on its own pthread functions, which pass through no hook.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::sys::{self, Errno};

type Pointer = *mut c_void;

// These names resolve to the hooks.
unsafe extern "C" {
    fn pthread_create(thread: Pointer, attributes: Pointer, body: Pointer, with: Pointer) -> Errno;
    fn pthread_join(thread: usize, result: *mut usize) -> Errno;
    fn pthread_mutex_lock(mutex: Pointer) -> Errno;
    fn pthread_mutex_timedlock(mutex: Pointer, at: Pointer) -> Errno;
    fn pthread_mutex_unlock(mutex: Pointer) -> Errno;
    fn pthread_cond_init(condition: Pointer, attributes: Pointer) -> Errno;
    fn pthread_cond_destroy(condition: Pointer) -> Errno;
    fn pthread_cond_signal(condition: Pointer) -> Errno;
    fn pthread_cond_broadcast(condition: Pointer) -> Errno;
    fn pthread_cond_wait(condition: Pointer, mutex: Pointer) -> Errno;
    fn pthread_cond_timedwait(condition: Pointer, mutex: Pointer, at: Pointer) -> Errno;
}

fn status(errno: Errno) -> c_int {
    const THRD_ERROR: c_int = 2;
    const THRD_TIMEDOUT: c_int = 4;
    match errno {
        0 => 0,
        sys::ETIMEDOUT => THRD_TIMEDOUT,
        _ => THRD_ERROR,
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident),*) = $call:expr;)*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name($($argument: Pointer),*) -> c_int {
            // SAFETY: the arguments are the caller's, and their types are the pthread ones.
            status(unsafe { $call })
        }
    )*};
}

forward! {
    // A body's `int` comes back in the low half of a pointer.
    thrd_create(thread, body, with) = pthread_create(thread, ptr::null_mut(), body, with);
    thrd_join(thread, result) = {
        let mut returned = 0;
        let errno = pthread_join(thread.addr(), &mut returned);
        if let Some(result) = result.cast::<c_int>().as_mut() {
            *result = returned as c_int;
        }
        errno
    };
    mtx_lock(mutex) = pthread_mutex_lock(mutex);
    mtx_timedlock(mutex, at) = pthread_mutex_timedlock(mutex, at);
    mtx_unlock(mutex) = pthread_mutex_unlock(mutex);
    cnd_init(condition) = pthread_cond_init(condition, ptr::null_mut());
    cnd_destroy(condition) = pthread_cond_destroy(condition);
    cnd_signal(condition) = pthread_cond_signal(condition);
    cnd_broadcast(condition) = pthread_cond_broadcast(condition);
    cnd_wait(condition, mutex) = pthread_cond_wait(condition, mutex);
    cnd_timedwait(condition, mutex, at) = pthread_cond_timedwait(condition, mutex, at);
}
