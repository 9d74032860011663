//! The messages that a member keeps, by number.

use std::collections::VecDeque;

use super::packet::Numbered;

#[derive(Debug, Default)]
pub(super) struct Log {
    /// Every member has the messages up to here, so they are forgotten.
    released: u64,
    /// The messages up to here have been delivered.
    delivered: u64,
    /// From the message after `released` on.
    slots: VecDeque<Option<Numbered>>,
}

impl Log {
    pub fn released(&self) -> u64 {
        self.released
    }

    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    pub fn retained(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    pub fn get(&self, seq: u64) -> Option<&Numbered> {
        self.slots.get(self.index(seq)?)?.as_ref()
    }

    fn index(&self, seq: u64) -> Option<usize> {
        seq.checked_sub(self.released + 1)?.try_into().ok()
    }

    /// Keeps a message whose number is within the window, and says whether it was new.
    pub fn insert(&mut self, message: Numbered) -> bool {
        let Some(index) = self.index(message.seq) else { return false };
        if index >= self.slots.len() {
            self.slots.resize(index + 1, None);
        }
        let new = self.slots[index].is_none();
        self.slots[index].get_or_insert(message);
        new
    }

    /// Gives the next message in order, if it is here.
    pub fn deliver(&mut self) -> Option<Numbered> {
        let next = self.get(self.delivered + 1)?.clone();
        self.delivered += 1;
        Some(next)
    }

    /// Forgets the delivered messages up to `stable`.
    pub fn release(&mut self, stable: u64) {
        while self.released < stable.min(self.delivered) {
            self.slots.pop_front();
            self.released += 1;
        }
    }
}
