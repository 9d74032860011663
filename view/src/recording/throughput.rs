//! Payload over time, in a bounded number of bins that widen as the run goes on. Only bins with
//! traffic are kept, so a long wait does not blur what came before it.

use std::ops::Range;

use serde::Serialize;
use verbsim_verbs::Instant;

const MOST_BINS: usize = 512;
/// How many lanes get a series of their own.
const MOST_SERIES: usize = 32;
/// A chart breaks its axis at most this often, and never for fewer idle bins than this.
const MOST_BREAKS: usize = 32;
const SHORTEST_BREAK: u64 = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, derive_more::AddAssign)]
#[serde(into = "[u64; 3]")]
pub(crate) struct Bin {
    /// Bytes sent for the first time, and bytes sent again.
    pub fresh: u64,
    pub resent: u64,
    pub lost: u64,
    pub packets: u64,
}

/// The bins that hold something, by their number from the origin.
#[derive(Clone, Default)]
struct Series(Vec<(u64, Bin)>);

#[derive(Clone, Default)]
pub(crate) struct Throughput {
    /// When the first payload was sent.
    origin: Option<Instant>,
    /// A bin is 2 to this power nanoseconds wide.
    scale: u32,
    total: Series,
    /// By lane. One that has no series of its own is empty.
    of_lane: Vec<Series>,
    series: usize,
}

/// Throughput as it is drawn: spells of traffic, with a break in the axis between them.
pub(crate) struct Chart {
    throughput: Throughput,
    spells: Vec<Range<u64>>,
}

impl Throughput {
    pub(super) fn add(&mut self, at: Instant, lane: usize, amount: Bin) {
        let index = (at.as_nanos() - self.origin.get_or_insert(at).as_nanos()) >> self.scale;
        self.total.add(index, amount);
        match self.of_lane.get_mut(lane).filter(|own| !own.0.is_empty()) {
            Some(own) => own.add(index, amount),
            None if self.series < MOST_SERIES => {
                self.series += 1;
                self.of_lane.resize_with(self.of_lane.len().max(lane + 1), Series::default);
                self.of_lane[lane].add(index, amount);
            }
            None => {}
        }
        while self.total.0.len() > MOST_BINS {
            self.widen();
        }
    }

    /// With bins wide enough that all fit, and that single packets do not show as spikes.
    pub fn chart(&self) -> Chart {
        const ENOUGH_PACKETS: u64 = 16;
        let mut throughput = self.clone();
        let packets: u64 = self.total.0.iter().map(|(_, bin)| bin.packets).sum();
        loop {
            let spells = throughput.total.spells();
            let lengths = spells.iter().map(|spell| spell.end - spell.start);
            let (longest, all) = (lengths.clone().max().unwrap_or(0), lengths.sum::<u64>());
            let busy = throughput.total.0.iter().filter(|(_, bin)| bin.packets > 0).count() as u64;
            let is_spiky = packets < ENOUGH_PACKETS * busy;
            let is_too_fine = match spells.len() {
                0 | 1 => is_spiky && longest > 48,
                // Packets that come one by one have no rate but their average.
                many => many > MOST_BREAKS + 1 || longest < 4 || is_spiky && longest > 12,
            };
            if all <= MOST_BINS as u64 && !is_too_fine {
                return Chart { throughput, spells };
            }
            throughput.widen();
        }
    }

    fn widen(&mut self) {
        self.scale += 1;
        for series in self.of_lane.iter_mut().chain([&mut self.total]) {
            for (index, bin) in std::mem::take(&mut series.0) {
                series.add(index / 2, bin);
            }
        }
    }
}

impl Series {
    fn add(&mut self, index: u64, amount: Bin) {
        match self.0.last_mut() {
            Some((last, bin)) if *last >= index => *bin += amount,
            _ => self.0.push((index, amount)),
        }
    }

    /// A pause ends a spell if it is longer than all the traffic together.
    fn spells(&self) -> Vec<Range<u64>> {
        let longest_pause = SHORTEST_BREAK.max(self.0.len() as u64);
        let spells = self.0.chunk_by(|(one, _), (next, _)| next - one <= longest_pause);
        spells.map(|bins| bins[0].0..bins[bins.len() - 1].0 + 1).collect()
    }
}

impl Chart {
    /// Of a bin, in nanoseconds.
    pub fn width(&self) -> u64 {
        1 << self.throughput.scale
    }

    /// When each spell begins, and how many bins it has.
    pub fn spells(&self) -> Vec<(u64, u64)> {
        let origin = self.throughput.origin.map_or(0, Instant::as_nanos);
        let timed = |it: &Range<u64>| (origin + it.start * self.width(), it.end - it.start);
        self.spells.iter().map(timed).collect()
    }

    /// The bins of all spells, one after another. There are none if no payload was sent.
    pub fn total(&self) -> Option<Vec<Bin>> {
        self.bins(&self.throughput.total)
    }

    pub fn of_lane(&self, lane: usize) -> Option<Vec<Bin>> {
        self.bins(self.throughput.of_lane.get(lane)?)
    }

    fn bins(&self, series: &Series) -> Option<Vec<Bin>> {
        let mut kept = series.0.iter().peekable();
        kept.peek()?;
        let bin = |index| kept.next_if(|it| it.0 == index).map_or(Bin::default(), |it| it.1);
        Some(self.spells.iter().cloned().flatten().map(bin).collect())
    }
}

impl From<Bin> for [u64; 3] {
    fn from(bin: Bin) -> Self {
        [bin.fresh, bin.resent, bin.lost]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of packets of 1,000 bytes at these times: the breaks, and the peak in bytes a nanosecond.
    fn drawn(times: impl Iterator<Item = u64>) -> (usize, f64) {
        let (mut throughput, mut sent) = (Throughput::default(), 0);
        for at in times {
            let packet = Bin { fresh: 1000, packets: 1, ..Bin::default() };
            throughput.add(Instant::from_nanos(at), 0, packet);
            assert!(throughput.total.0.len() <= MOST_BINS);
            sent += 1000;
        }
        let chart = throughput.chart();
        let bins = chart.total().unwrap();
        assert!(bins.len() <= MOST_BINS && chart.of_lane(0).as_ref() == Some(&bins));
        let bytes = bins.iter().map(|bin| bin.fresh);
        assert_eq!(bytes.clone().sum::<u64>(), sent);
        (chart.spells().len() - 1, bytes.max().unwrap() as f64 / chart.width() as f64)
    }

    #[test]
    fn retries_do_not_hide_the_rate_before_them() {
        for packets in [50, 50_000] {
            let retries = (1..=7).map(|nth| nth * 67_000_000);
            let (breaks, peak) = drawn((0..packets).map(|nth| nth * 400).chain(retries));
            assert!(breaks == 7 && (2.4..3.1).contains(&peak), "{breaks} breaks, {peak}");
        }
    }

    #[test]
    fn slow_and_steady_traffic_has_no_breaks() {
        for packets in [2, 20, 200, 20_000] {
            let (breaks, peak) = drawn((0..packets).map(|nth| nth * 1_000_000));
            assert!(breaks == 0 && peak < 0.07, "{packets}: {breaks} breaks, {peak}");
        }
    }
}
