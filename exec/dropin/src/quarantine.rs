//! Keeps the objects that a program has destroyed, so that a later use of one is refused and
//! reported, where it would otherwise read freed memory.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use crate::lock::Lock;

/// The oldest is freed when there are more.
const MOST_KEPT: usize = 4096;

static KEPT: Lock<VecDeque<Kept>> = Lock::new(VecDeque::new());

trait Any {}
impl<T> Any for T {}

struct Kept {
    _object: Box<dyn Any>,
}

// SAFETY: a C object is the program's to share between threads, and this only frees it.
#[allow(unsafe_code)]
unsafe impl Send for Kept {}

/// A destroyed object, which goes into quarantine when this is dropped.
pub struct Remains<T: 'static>(Option<Box<T>>);

impl<T> From<Box<T>> for Remains<T> {
    fn from(object: Box<T>) -> Self {
        Self(Some(object))
    }
}

impl<T> Deref for Remains<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only a drop takes it")
    }
}

impl<T> DerefMut for Remains<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("only a drop takes it")
    }
}

impl<T> Drop for Remains<T> {
    fn drop(&mut self) {
        let Some(object) = self.0.take() else { return };
        drop(KEPT.with(|kept| {
            let oldest = (kept.len() == MOST_KEPT).then(|| kept.pop_front());
            kept.push_back(Kept { _object: object });
            oldest
        }));
    }
}

/// Runs in the child of a fork, which may lack pages of the heap.
pub fn forget_parent() {
    KEPT.with(|kept| std::mem::forget(std::mem::take(kept)));
}
