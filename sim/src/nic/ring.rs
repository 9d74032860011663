//! A work or completion queue's memory: as in an adapter, entries are written and read where they lie.

/// A queue whose entries never move, and are not dropped when they leave. A new entry takes over an
/// old one's allocations, and is written field by field. It grows on use.
#[derive(Default)]
pub(crate) struct Ring<T> {
    /// None, or a power of two.
    slots: Box<[T]>,
    head: usize,
    len: usize,
}

impl<T: Default> Ring<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> usize {
        (self.head + index) & self.slots.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        (index < self.len).then(|| &self[index])
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        self.get(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).map(|index| &self[index])
    }

    /// Adds an entry, which holds whatever its slot last did.
    #[inline(always)]
    pub fn push(&mut self) -> &mut T {
        if self.len == self.slots.len() {
            self.grow();
        }
        self.len += 1;
        &mut self.slots[self.slot(self.len - 1)]
    }

    /// Removes the oldest entry, and lends what is left in its slot.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<&mut T> {
        self.len = self.len.checked_sub(1)?;
        let oldest = self.slot(0);
        self.head = oldest + 1;
        Some(&mut self.slots[oldest])
    }

    /// Removes up to so many of the oldest entries, as far as they lie side by side, and lends them.
    #[inline(always)]
    pub fn pop_run(&mut self, most: usize) -> &[T] {
        let oldest = self.slot(0).min(self.slots.len());
        let count = most.min(self.len).min(self.slots.len() - oldest);
        (self.head, self.len) = (oldest + count, self.len - count);
        &self.slots[oldest..][..count]
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if keep(&self[index]) {
                let (from, to) = (self.slot(index), self.slot(kept));
                self.slots.swap(from, to);
                kept += 1;
            }
        }
        self.len = kept;
    }

    #[cold]
    fn grow(&mut self) {
        let (oldest, room) = (self.slot(0), (2 * self.len).max(1));
        let mut slots = std::mem::take(&mut self.slots).into_vec();
        slots.rotate_left(oldest);
        slots.reserve_exact(room - self.len);
        slots.resize_with(room, T::default);
        (self.slots, self.head) = (slots.into(), 0);
    }
}

impl<T: Default> std::ops::Index<usize> for Ring<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        debug_assert!(index < self.len);
        &self.slots[self.slot(index)]
    }
}

impl<T: Default> std::ops::IndexMut<usize> for Ring<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        debug_assert!(index < self.len);
        &mut self.slots[self.slot(index)]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::decision::Draw;

    #[test]
    fn it_keeps_its_order_as_it_wraps_and_grows() {
        for seed in 0..50 {
            let (mut ring, mut expected) = (Ring::default(), VecDeque::new());
            for step in 0..300 {
                if Draw::new(seed, "ring").and(step).chance(0.55) {
                    *ring.push() = step;
                    expected.push_back(step);
                } else if step % 31 == 0 {
                    ring.retain(|it| it % 3 > 0);
                    expected.retain(|it| it % 3 > 0);
                } else if step % 17 == 0 {
                    let run = ring.pop_run(3);
                    assert!(run.len() <= 3 && run.is_empty() == expected.is_empty());
                    assert!(expected.drain(..run.len()).eq(run.iter().copied()));
                } else {
                    assert_eq!(ring.pop().copied(), expected.pop_front());
                }
                assert!(ring.iter().eq(&expected));
                assert_eq!(ring.get(expected.len()), None);
            }
        }
    }
}
