//! A lock for the library's own state, which passes through no hook.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

/// Threads seldom contend for one, except on the real clock.
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// A pointer to a C object.
pub struct Shared<T>(pub *mut T);

// SAFETY: such objects are the program's to share between threads, and only unsafe code follows it.
unsafe impl<T> Send for Shared<T> {}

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
