//! Payload over time, in a fixed number of bins that widen as the run goes on.

use std::collections::BTreeMap;

use serde::Serialize;
use verbsim_verbs::Instant;

const MOST_BINS: u64 = 512;
/// How many lanes get a series of their own.
const MOST_SERIES: usize = 32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(into = "[u64; 3]")]
pub(in crate::view) struct Bin {
    /// Bytes sent for the first time, and bytes sent again.
    pub fresh: u64,
    pub resent: u64,
    pub lost: u64,
    pub packets: u64,
}

#[derive(Clone, Default)]
pub(in crate::view) struct Throughput {
    /// When the first payload was sent.
    pub origin: Option<Instant>,
    /// A bin is 2 to this power nanoseconds wide.
    pub scale: u32,
    pub total: Vec<Bin>,
    pub of_lane: BTreeMap<usize, Vec<Bin>>,
}

impl Throughput {
    pub(super) fn add(&mut self, at: Instant, lane: usize, amount: Bin) {
        let offset = at.as_nanos() - self.origin.get_or_insert(at).as_nanos();
        while offset >> self.scale >= MOST_BINS {
            self.widen();
        }
        let index = (offset >> self.scale) as usize;
        let has_series = self.of_lane.len() < MOST_SERIES || self.of_lane.contains_key(&lane);
        let own = has_series.then(|| self.of_lane.entry(lane).or_default());
        for series in own.into_iter().chain([&mut self.total]) {
            if series.len() <= index {
                series.resize(index + 1, Bin::default());
            }
            series[index] = series[index].plus(&amount);
        }
    }

    /// With bins wide enough that single packets do not show as spikes.
    pub fn smoothed(&self) -> Self {
        const FEWEST_BINS: usize = 48;
        const ENOUGH_PACKETS: u64 = 16;
        let mut smooth = self.clone();
        let packets: u64 = self.total.iter().map(|bin| bin.packets).sum();
        let busy = |bins: &[Bin]| bins.iter().filter(|bin| bin.packets > 0).count() as u64;
        while smooth.total.len() > FEWEST_BINS && packets < ENOUGH_PACKETS * busy(&smooth.total) {
            smooth.widen();
        }
        smooth
    }

    fn widen(&mut self) {
        self.scale += 1;
        for series in self.of_lane.values_mut().chain([&mut self.total]) {
            *series =
                series.chunks(2).map(|two| two.iter().fold(Bin::default(), Bin::plus)).collect();
        }
    }
}

impl Bin {
    fn plus(self, other: &Self) -> Self {
        Self {
            fresh: self.fresh + other.fresh,
            resent: self.resent + other.resent,
            lost: self.lost + other.lost,
            packets: self.packets + other.packets,
        }
    }
}

impl From<Bin> for [u64; 3] {
    fn from(bin: Bin) -> Self {
        [bin.fresh, bin.resent, bin.lost]
    }
}
