//! An endpoint's connections, and which of them need attention.

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_verbs::{Context, Instant};

use crate::{Error, Result};

#[derive(Debug)]
struct Entry<T> {
    value: T,
    touched: bool,
}

/// Connections by a number that is never used twice, which is also the tag of their work.
#[derive(Debug)]
pub(crate) struct Table<T> {
    entries: BTreeMap<u64, Entry<T>>,
    issued: u64,
    touched: Vec<u64>,
    /// One timer serves all the connections.
    tick_at: Option<Instant>,
    interval: Duration,
}

impl<T> Table<T> {
    pub fn new(interval: Duration) -> Self {
        Self { entries: BTreeMap::new(), issued: 0, touched: Vec::new(), tick_at: None, interval }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number that the next entry gets.
    pub fn next_key(&self) -> u64 {
        self.issued + 1
    }

    pub fn insert(&mut self, value: T) -> u64 {
        self.issued += 1;
        self.entries.insert(self.issued, Entry { value, touched: false });
        self.issued
    }

    pub fn remove(&mut self, key: u64) -> Option<T> {
        self.entries.remove(&key).map(|entry| entry.value)
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        self.entries.get(&key).map(|entry| &entry.value)
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<u64> {
        self.entries.iter().find(|(_, entry)| wanted(&entry.value)).map(|(key, _)| *key)
    }

    /// Gives an entry to change, and notes that it needs attention.
    pub fn touch(&mut self, key: u64) -> Result<&mut T> {
        let entry = self.entries.get_mut(&key).ok_or(Error::Closed)?;
        if !std::mem::replace(&mut entry.touched, true) {
            self.touched.push(key);
        }
        Ok(&mut entry.value)
    }

    /// Gives an entry that needs attention, if there is one.
    pub fn next_touched(&mut self) -> Option<(u64, &mut T)> {
        let key =
            std::iter::from_fn(|| self.touched.pop()).find(|k| self.entries.contains_key(k))?;
        let entry = self.entries.get_mut(&key)?;
        entry.touched = false;
        Some((key, &mut entry.value))
    }

    /// Starts the timer, unless it is running.
    pub fn want_tick(&mut self, context: &Context) {
        self.tick_at.get_or_insert_with(|| context.now() + self.interval);
    }

    pub fn tick_at(&self) -> Option<Instant> {
        self.tick_at
    }

    /// If the timer has run out, applies `tick` to every entry and touches it.
    pub fn tick(&mut self, context: &Context, tick: impl Fn(&mut T)) {
        if self.tick_at.take_if(|at| *at <= context.now()).is_none() {
            return;
        }
        self.touched.clear();
        for (key, entry) in &mut self.entries {
            tick(&mut entry.value);
            entry.touched = true;
            self.touched.push(*key);
        }
    }
}
