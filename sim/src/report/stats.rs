//! What a run has counted.

use std::ops::Range;

use verbsim_verbs::Instant;

/// A run's counters so far. They hold no wall-clock figure, so a seed gives the same ones anywhere.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The simulated time.
    pub now: Instant,
    /// A digest of every packet's headers, time and fate, and of every completion and event.
    pub trace_hash: u64,
    /// The fabric's totals.
    pub fabric: FabricCounters,
    /// Every port, by host.
    pub ports: Vec<PortStats>,
    /// Every fault, in the order given.
    pub faults: Vec<FaultStats>,
    /// When a fault first hit a packet, failed a call or struck. Timing that healthy hardware may
    /// show does not count.
    pub first_mishap: Option<Instant>,
    /// Verbs and connection manager objects that running programs hold.
    pub live_objects: u64,
    /// Objects that programs still held when they returned.
    pub leaked_objects: u64,
}

/// Totals over a whole fabric. Apart from `packets`, each receiver's copy of a multicast counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FabricCounters {
    /// Packets that ports transmitted.
    pub packets: u64,
    /// Packets that faults removed.
    pub dropped: u64,
    /// Packets that a port or queue pair refused, or that no port had the address of.
    pub discarded: u64,
    /// Packets that a fault delivered twice.
    pub duplicated: u64,
    /// Packets that a fault held back for later ones to pass.
    pub reordered: u64,
    /// RC request packets that were sent again.
    pub retransmits: u64,
    /// NAKs sent for a gap in the PSNs.
    pub sequence_naks: u64,
    /// NAKs sent for want of a receive.
    pub rnr_naks: u64,
    /// Times that an RC requester's timer ran out.
    pub timeouts: u64,
}

/// One port's traffic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStats {
    /// `host/device:port`.
    pub name: String,
    /// Packets that it transmitted.
    pub sent: u64,
    /// Packets that reached it from the wire.
    pub received: u64,
}

/// One fault's effect.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultStats {
    /// Its id.
    pub id: String,
    /// Its [kind](crate::Fault::kind).
    pub kind: &'static str,
    /// When it is in force, if that is known yet. It ends at `Instant::MAX` if nothing will end it,
    /// and is empty if the fault strikes once, as a crash does.
    pub window: Option<Range<Instant>>,
    /// The packets, calls or timings that it hit; for a fault of a host, link or subnet, the times that it struck.
    pub hits: u64,
}
