//! The switches' own timers. Thousands are pending at once and nearly all are due within a
//! packet's time, so a slot for each nanosecond serves them faster than the clock's heap.

use std::collections::BTreeMap;

use verbsim_verbs::Instant;

use crate::clock::After;

const SLOTS: usize = 64 * 64;

pub(super) struct Calendar<T> {
    /// Those that `filled` has no bit for have no memory.
    slots: Box<[Vec<T>]>,
    spare: Vec<Vec<T>>,
    filled: [u64; 64],
    /// A bit for each word of `filled` that is not 0.
    summary: u64,
    /// What was too far off for a slot.
    distant: BTreeMap<Instant, Vec<T>>,
}

impl<T> Calendar<T> {
    pub fn new() -> Self {
        let slots = (0..SLOTS).map(|_| Vec::new()).collect();
        Self { slots, spare: Vec::new(), filled: [0; 64], summary: 0, distant: BTreeMap::new() }
    }

    /// Nothing may be overdue at `now`.
    #[inline(always)]
    pub fn add(&mut self, now: Instant, wait: u64, item: T) {
        let (at, spare) = (now.after(wait), &mut self.spare);
        if wait >= SLOTS as u64 {
            return self
                .distant
                .entry(at)
                .or_insert_with(|| spare.pop().unwrap_or_default())
                .push(item);
        }
        let slot = slot_of(at);
        let (word, items) = (&mut self.filled[slot / 64], &mut self.slots[slot]);
        if *word >> (slot % 64) & 1 == 0 {
            *items = spare.pop().unwrap_or_default();
            *word |= 1 << (slot % 64);
            self.summary |= 1 << (slot / 64);
        }
        items.push(item);
    }

    /// Some or all of what is due now, in the order of scheduling.
    #[inline(always)]
    pub fn take(&mut self, now: Instant) -> Option<Vec<T>> {
        if let Some(first) = self.distant.first_entry().filter(|first| *first.key() <= now) {
            return Some(first.remove());
        }
        let slot = slot_of(now);
        let word = &mut self.filled[slot / 64];
        if *word >> (slot % 64) & 1 == 0 {
            return None;
        }
        *word &= !(1 << (slot % 64));
        self.summary &= !(u64::from(*word == 0) << (slot / 64));
        Some(std::mem::take(&mut self.slots[slot]))
    }

    /// Keeps the memory of a list that was taken and emptied.
    #[inline(always)]
    pub fn give_back(&mut self, list: Vec<T>) {
        self.spare.push(list);
    }

    #[inline(always)]
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let distant = self.distant.first_key_value().map(|(at, _)| *at);
        let Some(near) = self.next_near(now, now) else { return distant };
        Some(distant.map_or(near, |distant| distant.min(near)))
    }

    /// What is in the slot of a time.
    #[inline(always)]
    pub fn peek(&self, at: Instant) -> &[T] {
        &self.slots[slot_of(at)]
    }

    /// The first time, from `from` on, whose slot is filled.
    #[inline(always)]
    pub fn next_near(&self, now: Instant, from: Instant) -> Option<Instant> {
        if self.summary == 0 {
            return None;
        }
        let slot = slot_of(from);
        let next = match self.filled[slot / 64] >> (slot % 64) {
            0 => {
                let after = slot / 64 + 1;
                let word = (after
                    + self.summary.rotate_right(after as u32).trailing_zeros() as usize)
                    % 64;
                word * 64 + self.filled[word].trailing_zeros() as usize
            }
            rest => slot + rest.trailing_zeros() as usize,
        };
        let at = from.after(((next + SLOTS - slot) % SLOTS) as u64);
        (at.as_nanos() - now.as_nanos() < SLOTS as u64).then_some(at)
    }
}

fn slot_of(at: Instant) -> usize {
    (at.as_nanos() % SLOTS as u64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decision::Draw;

    #[test]
    fn it_gives_what_a_sorted_map_would() {
        let (mut calendar, mut model) = (Calendar::new(), BTreeMap::new());
        let mut now = Instant::ZERO;
        for serial in 0..20_000u64 {
            let draw = Draw::new(serial, "calendar");
            let wait = draw.up_to([0, 3, 70, 4095, 9000][draw.and(1).up_to(4) as usize]);
            calendar.add(now, wait, serial);
            model.entry(now.after(wait)).or_insert_with(Vec::new).push(serial);
            for _ in 0..draw.and(2).up_to(3) / 2 * 2 {
                let (at, items) = model.pop_first().unzip();
                assert_eq!(calendar.next_due(now), at);
                now = at.unwrap_or(now);
                let taken = std::iter::from_fn(|| calendar.take(now)).flatten();
                assert_eq!(Vec::from_iter(taken), items.unwrap_or_default());
            }
        }
    }
}
