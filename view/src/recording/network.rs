//! The switches' queues and the flows' rates over time, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};

use verbsim_sim::{Adapter, Hop, PacketView, Packets};
use verbsim_verbs::{Instant, Qpn};

/// When a run outgrows them, each two become one.
const MOST_BINS: usize = 320;
const MOST_FLOWS: usize = 4096;

/// A sender's queue pair, and the host that it sends to.
pub(crate) type Flow = (Adapter, Qpn, u16);

#[derive(Default)]
pub(crate) struct Network {
    /// When the first packet reached a link, and the latest that counts here.
    pub span: Option<(Instant, Instant)>,
    /// A bin's nanoseconds are 2 to this power.
    pub shift: u32,
    pub queues: BTreeMap<Hop, Depth>,
    /// The payload that arrived in each bin.
    pub flows: BTreeMap<Flow, Vec<u64>>,
    /// The links that were ever down.
    pub down: BTreeSet<usize>,
    pub deadlocked: BTreeSet<Hop>,
}

#[derive(Default)]
pub(crate) struct Depth {
    /// The most bytes that waited in each bin.
    pub peaks: Vec<u64>,
    /// What has waited since the last of those.
    pub now: u64,
}

impl Network {
    pub(super) fn on_queue(&mut self, at: Instant, hop: Hop, waiting: u64) {
        if waiting == 0 && self.span.is_some() && !self.queues.contains_key(&hop) {
            return;
        }
        let bin = self.bin(at);
        let Depth { peaks, now } = self.queues.entry(hop).or_default();
        peaks.resize(peaks.len().max(bin + 1), *now);
        (peaks[bin], *now) = (peaks[bin].max(waiting), waiting);
    }

    pub(super) fn on_arrival(&mut self, at: Instant, packet: &PacketView<'_>) {
        let is_data = || Packets::Data.contains(packet.kind());
        let Some((to, _)) = packet.receiver().filter(|_| self.span.is_some() && is_data()) else {
            return;
        };
        let (flow, bin) = ((packet.sender().0, packet.headers().src_qpn, to.host), self.bin(at));
        if self.flows.len() < MOST_FLOWS || self.flows.contains_key(&flow) {
            let bins = self.flows.entry(flow).or_default();
            bins.resize(bins.len().max(bin + 1), 0);
            bins[bin] += packet.payload().len() as u64;
        }
    }

    /// How many bins the run has so far.
    pub fn bins(&self) -> usize {
        self.span.map_or(0, |(start, end)| ((end - start).as_nanos() >> self.shift) as usize + 1)
    }

    fn bin(&mut self, at: Instant) -> usize {
        self.span.get_or_insert((at, at)).1 = at;
        while self.bins() > MOST_BINS {
            self.shift += 1;
            for Depth { peaks, .. } in self.queues.values_mut() {
                *peaks =
                    peaks.chunks(2).map(|pair| pair.iter().fold(0, |a, b| a.max(*b))).collect();
            }
            for bins in self.flows.values_mut() {
                *bins = bins.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
        }
        self.bins() - 1
    }
}
