//! A lock for the library's own state, which passes through no hook.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

/// Threads seldom contend for one, except on the real clock.
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value. The C objects that it points to are the
// program's to share between threads.
unsafe impl<T> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// `use_it` must not hand off or block: the thread that runs next could spin here for ever.
    #[inline]
    pub fn with<R>(&self, use_it: impl FnOnce(&mut T) -> R) -> R {
        while self.held.swap(true, Ordering::Acquire) {
            crate::sys::yield_processor();
        }
        // SAFETY: this thread holds the lock.
        let result = use_it(unsafe { &mut *self.value.get() });
        self.held.store(false, Ordering::Release);
        result
    }
}
