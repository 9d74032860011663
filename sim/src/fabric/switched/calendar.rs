//! The switches' own timers. Thousands are pending at once and nearly all are due within a
//! packet's time, so a slot for each nanosecond serves them faster than the clock's heap.

use std::collections::BTreeMap;

use slab::Slab;
use verbsim_verbs::Instant;

use crate::clock::After;

const SLOTS: usize = 64 * 64;

pub(super) struct Calendar<T> {
    /// Each with the one after it in its slot.
    entries: Slab<(T, u32)>,
    /// The first and last entries of the slots that `filled` has a bit for.
    slots: Box<[[u32; 2]]>,
    filled: [u64; 64],
    /// A bit for each word of `filled` that is not 0.
    summary: u64,
    /// What was too far off for a slot, by time and then by order of scheduling.
    distant: BTreeMap<(Instant, u64), T>,
    distant_so_far: u64,
}

impl<T> Calendar<T> {
    pub fn new() -> Self {
        let (entries, distant, slots) = (Slab::new(), BTreeMap::new(), vec![[0; 2]; SLOTS].into());
        Self { entries, slots, filled: [0; 64], summary: 0, distant, distant_so_far: 0 }
    }

    /// Nothing may be overdue at `now`.
    #[inline(always)]
    pub fn add(&mut self, now: Instant, wait: u64, item: T) {
        if wait >= SLOTS as u64 {
            self.distant_so_far += 1;
            self.distant.insert((now.after(wait), self.distant_so_far), item);
            return;
        }
        let (slot, key) = (slot_of(now.after(wait)), self.entries.insert((item, 0)) as u32);
        let (word, [first, last]) = (&mut self.filled[slot / 64], &mut self.slots[slot]);
        match *word >> (slot % 64) & 1 {
            0 => *first = key,
            _ => self.entries[*last as usize].1 = key,
        }
        *last = key;
        *word |= 1 << (slot % 64);
        self.summary |= 1 << (slot / 64);
    }

    /// The first to be scheduled of those that are due now.
    #[inline(always)]
    pub fn take(&mut self, now: Instant) -> Option<T> {
        if let Some(first) = self.distant.first_entry().filter(|first| first.key().0 <= now) {
            return Some(first.remove());
        }
        let slot = slot_of(now);
        let (word, [first, last]) = (&mut self.filled[slot / 64], &mut self.slots[slot]);
        if *word >> (slot % 64) & 1 == 0 {
            return None;
        }
        let (item, next) = self.entries.remove(*first as usize);
        if first == last {
            *word &= !(1 << (slot % 64));
            self.summary &= !(u64::from(*word == 0) << (slot / 64));
        }
        *first = next;
        Some(item)
    }

    #[inline(always)]
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let distant = self.distant.first_key_value().map(|((at, _), _)| *at);
        if self.summary == 0 {
            return distant;
        }
        let slot = slot_of(now);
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
        let near = now.after(((next + SLOTS - slot) % SLOTS) as u64);
        Some(distant.map_or(near, |distant| distant.min(near)))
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
            model.insert((now.after(wait), serial), serial);
            for _ in 0..draw.and(2).up_to(2) {
                let expected = model.pop_first();
                assert_eq!(calendar.next_due(now), expected.map(|((at, _), _)| at));
                now = calendar.next_due(now).unwrap_or(now);
                assert_eq!(calendar.take(now), expected.map(|(_, item)| item));
            }
        }
    }
}
