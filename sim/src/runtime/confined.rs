//! A value that any OS thread may hold, and only one may use. That spares the simulator its locks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) struct Confined<T> {
    owner: u64,
    value: ManuallyDrop<T>,
}

// SAFETY: only the thread that made it can reach the value, or drop it.
unsafe impl<T> Send for Confined<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Confined<T> {}

thread_local! {
    /// 0, which is no owner's, until the thread first makes a value.
    static NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// A number that no other thread has, or has had. It is quicker to get than a `ThreadId`.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

impl<T> Confined<T> {
    pub fn new(value: T) -> Self {
        Self { owner: thread_number(), value: ManuallyDrop::new(value) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        (self.owner == NUMBER.get()).then_some(&*self.value)
    }
}

impl<T> Drop for Confined<T> {
    /// On any other thread, the value leaks.
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: this is the last use of the value.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
