//! Ranges of seeds, and their shards.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::input::suggest::quote;

/// One or more seeds in a row. It parses from `A..B`, which has both ends, or from `N` for `1..N`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(into = "String", try_from = "String")]
#[display("{first}..{last}")]
pub struct Seeds {
    first: u64,
    last: u64,
}

/// One of several equal parts of a sweep. It parses from `I/N`, and counts from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(into = "String", try_from = "String")]
#[display("{number}/{of}")]
pub struct Shard {
    pub(super) number: u32,
    pub(super) of: u32,
}

impl Seeds {
    /// Just this one.
    pub fn only(seed: u64) -> Self {
        Self { first: seed, last: seed }
    }

    pub(super) fn count(self) -> u64 {
        self.last - self.first + 1
    }

    pub(super) fn iter(self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    /// A shard's share. With more shards than seeds, some have none.
    pub(super) fn share(self, shard: Option<Shard>) -> Option<Self> {
        let Some(Shard { number, of }) = shard else { return Some(self) };
        let before =
            |number| (u128::from(self.count()) * u128::from(number) / u128::from(of)) as u64;
        let (start, end) = (before(number - 1), before(number));
        (start < end).then(|| Self { first: self.first + start, last: self.first + (end - 1) })
    }
}

impl FromStr for Seeds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once("..").unwrap_or(("1", text));
        let number = |text: &str| crate::parse_integer(&text.replace('_', ""));
        match (number(first), number(last.strip_prefix('=').unwrap_or(last))) {
            (Ok(0), Ok(u64::MAX)) => Err("that is more seeds than can be counted".into()),
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            (Ok(first), Ok(last)) => Err(format!("there are no seeds from {first} to {last}")),
            (Err(why), _) | (_, Err(why)) => {
                Err(format!("{why}; it should be a count, as in 1000, or a range: 501..1000"))
            }
        }
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/').map(|(i, n)| (i.trim().parse(), n.trim().parse())) {
            Some((Ok(number), Ok(of))) if (1..=of).contains(&number) => Ok(Self { number, of }),
            Some((Ok(_), Ok(_))) => Err("in I/N, shards count from 1 to N".into()),
            _ => Err(format!("{} should be I/N, as in 2/8", quote(text))),
        }
    }
}

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}

stored_as_text!(Seeds, Shard);

/// The seeds still to run, as ranges. Jobs finish nearly in order, so there are few.
pub(super) struct Pending(BTreeMap<u64, u64>);

impl Pending {
    pub fn new(seeds: impl IntoIterator<Item = Seeds>) -> Self {
        Self(seeds.into_iter().map(|seeds| (seeds.first, seeds.last)).collect())
    }

    pub fn remove(&mut self, seed: u64) {
        let around = self.0.range(..=seed).next_back().filter(|(_, last)| seed <= **last);
        let Some((&first, &last)) = around else { return };
        self.0.remove(&first);
        self.0.extend((first < seed).then(|| (first, seed - 1)));
        self.0.extend((seed < last).then(|| (seed + 1, last)));
    }

    pub fn ranges(&self) -> Vec<Seeds> {
        self.0.iter().map(|(&first, &last)| Seeds { first, last }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_have_every_seed_once() {
        let top = format!("{}..{}", u64::MAX - 9, u64::MAX);
        for seeds in ["1", "7", "0..99", &top].map(|text| text.parse::<Seeds>().unwrap()) {
            for of in 1..=12 {
                let shares = (1..=of).filter_map(|number| seeds.share(Some(Shard { number, of })));
                assert!(shares.flat_map(Seeds::iter).eq(seeds.iter()), "{seeds} in {of}");
            }
        }
    }

    #[test]
    fn what_is_pending_is_what_was_not_removed() {
        let mut pending = Pending::new("10".parse().ok());
        [2, 1, 5, 10, 5, 11].into_iter().for_each(|seed| pending.remove(seed));
        assert_eq!(pending.ranges(), ["3..4".parse().unwrap(), "6..9".parse().unwrap()]);
    }
}
