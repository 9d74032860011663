//! Finds the ranges that overlap another, among many that may overlap each other.

use std::collections::BTreeSet;
use std::ops::Range;

/// Holds the logarithm of each range's length, its start, its end and its name. Among ranges of
/// about one length, only those that start near another can overlap it.
#[derive(Default)]
pub(super) struct Index(BTreeSet<(u32, u64, u64, u64)>);

fn key(range: &Range<u64>, name: u64) -> (u32, u64, u64, u64) {
    ((range.end - range.start).ilog2(), range.start, range.end, name)
}

impl Index {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The range must not be empty.
    pub fn insert(&mut self, range: &Range<u64>, name: u64) {
        self.0.insert(key(range, name));
    }

    pub fn remove(&mut self, range: &Range<u64>, name: u64) {
        self.0.remove(&key(range, name));
    }

    /// The names of those that overlap a range, each with the part that does.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
        let order_from = |order| self.0.range((order, 0, 0, 0)..).next().map(|entry| entry.0);
        let Range { start, end } = range;
        let orders = std::iter::successors(order_from(0), move |order| order_from(order + 1));
        let near = orders.filter(move |_| start < end).flat_map(move |order| {
            self.0.range((order, start.saturating_sub(2 << order), 0, 0)..(order, end, 0, 0))
        });
        near.filter(move |it| it.2 > start).map(move |it| (it.3, it.1.max(start)..it.2.min(end)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_finds_just_the_overlaps_that_a_scan_does(
            ranges in prop::collection::vec((0..300u64, 1..130u64, any::<bool>()), 0..12),
            (start, len) in (0..400u64, 0..9u64),
        ) {
            let (mut index, mut scanned) = (Index::default(), Vec::new());
            for (name, (first, count, is_kept)) in (0..).zip(ranges) {
                index.insert(&(first..first + count), name);
                let part = first.max(start)..(first + count).min(start + len);
                match is_kept {
                    true => scanned.extend((!part.is_empty()).then_some((name, part))),
                    false => index.remove(&(first..first + count), name),
                }
            }
            let mut found: Vec<_> = index.overlapping(start..start + len).collect();
            found.sort_by_key(|(name, _)| *name);
            prop_assert_eq!(found, scanned);
        }
    }
}
