//! The figures, and their table.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::{Operation, Step};

/// The figures of one plan. It displays as a table.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    /// The version of this format: 1.
    pub version: u32,
    /// What was measured.
    pub operation: Operation,
    /// Whether the figures are a model's. The measuring code cannot tell, so its caller sets this.
    pub simulated: bool,
    /// The client's device and port.
    pub client: String,
    /// The server's device and port.
    pub server: String,
    /// The smaller of the two ports' MTUs, in bytes.
    pub mtu: usize,
    /// Whether latencies are [one way](Operation::is_one_way), rather than round trips.
    pub latency_is_one_way: bool,
    /// The figures of each size.
    pub rows: Vec<Row>,
}

impl Report {
    pub(crate) fn new(operation: Operation, client: String, server: String, mtu: usize) -> Self {
        let (version, latency_is_one_way, rows) = (1, operation.is_one_way(), Vec::new());
        Self { version, operation, simulated: false, client, server, mtu, latency_is_one_way, rows }
    }
}

/// The figures of one message size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Payload bytes in a message.
    pub size: u32,
    /// The most requests that were outstanding.
    pub depth: u32,
    /// Messages in the stream.
    pub messages: u32,
    /// Those that never arrived, and count in no rate. Only multicast loses any.
    pub lost: u32,
    /// From the first post to the last completion, or the server's own span if that is longer.
    pub elapsed_ns: u64,
    /// Payload that arrived, in bits a second.
    pub bits_per_second: u64,
    /// Messages that arrived each second.
    pub messages_per_second: u64,
    /// The time of one operation on an idle link.
    pub latency: Latency,
}

impl Row {
    pub(crate) fn new(step: &Step, arrived: u32, elapsed: Duration, latency: Latency) -> Self {
        let nanos = elapsed.as_nanos().max(1);
        let per_second = |count: u128| ((count * 1_000_000_000 + nanos / 2) / nanos) as u64;
        Self {
            size: step.size,
            depth: step.send_depth(),
            messages: step.messages,
            lost: step.messages - arrived,
            elapsed_ns: nanos as u64,
            bits_per_second: per_second(u128::from(arrived) * u128::from(step.size) * 8),
            messages_per_second: per_second(arrived.into()),
            latency,
        }
    }
}

/// Percentiles by nearest rank, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latency {
    /// How many operations were timed.
    pub samples: usize,
    /// The fastest.
    pub min_ns: u64,
    /// The median.
    pub p50_ns: u64,
    /// The 90th percentile.
    pub p90_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The 99.9th percentile.
    pub p999_ns: u64,
    /// The slowest.
    pub max_ns: u64,
}

impl Latency {
    /// There must be a sample.
    pub(crate) fn of(mut nanos: Vec<u64>) -> Self {
        nanos.sort_unstable();
        let rank = |per_mille: usize| nanos[(nanos.len() * per_mille).div_ceil(1000).max(1) - 1];
        let [min_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns] =
            [0, 500, 900, 990, 999, 1000].map(rank);
        Self { samples: nanos.len(), min_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, client, server, mtu, .. } = self;
        if self.simulated {
            writeln!(f, "SIMULATED: these figures describe a model, not any hardware")?;
        }
        let latency = if self.latency_is_one_way { "one way" } else { "round trip" };
        writeln!(f, "{operation} from {client} to {server}, MTU {mtu}; latency in µs, {latency}")?;
        let lossy = *operation == Operation::Multicast;
        write!(f, "{:>10} {:>9} {:>11}", "bytes", "Gb/s", "messages/s")?;
        for title in ["min", "p50", "p90", "p99", "p99.9", "max"] {
            write!(f, " {title:>9}")?;
        }
        if lossy {
            write!(f, " {:>9}", "lost")?;
        }
        for Row { size, bits_per_second, messages_per_second, latency: it, lost, .. } in &self.rows
        {
            let gigabits = *bits_per_second as f64 / 1e9;
            write!(f, "\n{size:>10} {gigabits:>9.3} {messages_per_second:>11}")?;
            for nanos in [it.min_ns, it.p50_ns, it.p90_ns, it.p99_ns, it.p999_ns, it.max_ns] {
                write!(f, " {:>9.2}", nanos as f64 / 1e3)?;
            }
            if lossy {
                write!(f, " {lost:>9}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(nanos: Vec<u64>) -> [u64; 6] {
        let it = Latency::of(nanos);
        [it.min_ns, it.p50_ns, it.p90_ns, it.p99_ns, it.p999_ns, it.max_ns]
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        assert_eq!(figures((1..=2000).rev().collect()), [1, 1000, 1800, 1980, 1998, 2000]);
        assert_eq!(figures(vec![30, 10, 20]), [10, 20, 30, 30, 30, 30]);
        assert_eq!(figures(vec![7]), [7; 6]);
    }
}
