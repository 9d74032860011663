//! Counts the events that callers have fetched and not yet acknowledged.
//!
//! The libraries get their acknowledgement as soon as an event is copied. So no C call blocks on a
//! caller while we hold a lock, and a wrong acknowledgement reaches no C object. Destruction waits
//! here instead, once the object is gone and with no lock held.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, PoisonError};

use super::failure::invalid;
use crate::Result;
use crate::safe::lock;

pub struct Unacked<Event> {
    counts: Mutex<Vec<(Event, u64)>>,
    acknowledged: Condvar,
    /// A notification is a system call, even if nobody waits. This changes only under the lock.
    waiters: AtomicUsize,
}

impl<Event: PartialEq> Unacked<Event> {
    pub const fn new() -> Self {
        Self {
            counts: Mutex::new(Vec::new()),
            acknowledged: Condvar::new(),
            waiters: AtomicUsize::new(0),
        }
    }

    pub fn fetched(&self, event: Event) {
        let mut counts = lock(&self.counts);
        match counts.iter_mut().find(|(known, _)| *known == event) {
            Some((_, count)) => *count += 1,
            None => counts.push((event, 1)),
        }
    }

    pub fn acknowledge(&self, call: &str, event: &Event, count: u64) -> Result<()> {
        let mut counts = lock(&self.counts);
        let Some(index) = counts.iter().position(|(known, left)| known == event && *left >= count)
        else {
            return Err(invalid(call, "that acknowledges more than was fetched"));
        };
        counts[index].1 -= count;
        if counts[index].1 == 0 {
            counts.swap_remove(index);
            if self.waiters.load(Relaxed) > 0 {
                self.acknowledged.notify_all();
            }
        }
        Ok(())
    }

    /// Blocks until no event that `concerns` the caller is left.
    pub fn wait_for(&self, concerns: impl Fn(&Event) -> bool) {
        let pending = |counts: &mut Vec<(Event, u64)>| counts.iter().any(|(it, _)| concerns(it));
        let counts = lock(&self.counts);
        self.waiters.fetch_add(1, Relaxed);
        let counts = self.acknowledged.wait_while(counts, pending);
        self.waiters.fetch_sub(1, Relaxed);
        drop(counts.unwrap_or_else(PoisonError::into_inner));
    }
}
