//! Locks. glibc's own code takes and releases them, and waits on the scheduler's futexes. These
//! hooks show the scheduler what makes no system call: a point at which a fault may switch threads,
//! and a try that fails.

use crate::prelude::*;
use crate::protocol::doorbell::Ring;
use crate::protocol::system::What;

type Pointer = *mut c_void;

#[inline]
fn before_taking(lock: Pointer) {
    if link::pace().is_some_and(|pace| pace.may_switch()) {
        let _ = sys::ring(Ring::Lock, lock.addr() as u64);
    }
}

/// Without this, a thread that only ever parks with the lock held would starve those who spin.
#[inline]
fn after_releasing(lock: Pointer) {
    let Some(pace) = link::pace() else { return };
    if pace.may_switch() || pace.has_lock_waiters.get() != 0 {
        let _ = sys::ring(Ring::Unlock, lock.addr() as u64);
    }
}

#[inline]
fn after_trying(failed: bool) {
    if failed && link::pace().is_some() {
        link::spin(What::Lock);
    }
}

/// Hooks functions of one lock, with what comes before each, and what comes after its result.
macro_rules! hooks {
    ($($($name:ident)+: $before:expr, $after:expr;)*) => {$($(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $name(lock: Pointer) -> Errno {
            $before(lock);
            // SAFETY: the lock is the caller's.
            let result = unsafe { real!($name: fn(Pointer) -> Errno)(lock) };
            $after(lock, result);
            result
        }
    )+)*};
}

fn nothing(_: Pointer) {}

hooks! {
    pthread_mutex_lock pthread_rwlock_rdlock pthread_rwlock_wrlock mtx_lock sem_wait:
        before_taking, |_, _| ();
    pthread_mutex_trylock pthread_spin_trylock pthread_rwlock_tryrdlock pthread_rwlock_trywrlock
    mtx_trylock sem_trywait:
        before_taking, |_, result| after_trying(result != 0);
    pthread_mutex_unlock pthread_spin_unlock pthread_rwlock_unlock mtx_unlock sem_post:
        nothing, |lock, _| after_releasing(lock);
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pthread_spin_lock(lock: Pointer) -> Errno {
    // SAFETY: the lock is the caller's.
    unsafe {
        if link::pace().is_none() {
            return real!(pthread_spin_lock: fn(Pointer) -> Errno)(lock);
        }
        before_taking(lock);
        while real!(pthread_spin_trylock: fn(Pointer) -> Errno)(lock) != 0 {
            link::spin(What::Lock);
        }
    }
    0
}
