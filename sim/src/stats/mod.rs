//! What a run has counted.

mod met;

pub use met::Met;
use std::ops::Range;
use std::time::Duration;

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
    /// Every switch, if the fabric has [`Switches`](crate::Switches).
    pub switches: Vec<SwitchStats>,
    /// The links between those, and then each port's own.
    pub links: Vec<LinkStats>,
    /// Every fault, in the order given.
    pub faults: Vec<FaultStats>,
    /// When a fault first hit a packet, failed a call or struck. Timing that healthy hardware may
    /// show does not count, nor does `chaos`.
    pub first_mishap: Option<Instant>,
    /// The statuses, CM events and failed calls that programs have met.
    pub met: Met,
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
    /// Packets that a switch had no room for.
    pub overflowed: u64,
    /// PFC frames that paused a priority.
    pub pauses: u64,
    /// Packets that a switch marked as having met congestion.
    pub ecn_marks: u64,
    /// Congestion notifications that adapters sent.
    pub cnps: u64,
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
    /// What its adapter has counted.
    pub counters: HwCounters,
}

macro_rules! hw_counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A port's counters, with the names that mlx5 gives them in sysfs.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct HwCounters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl HwCounters {
            /// Each with its name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }
        }
    };
}

hw_counters! {
    /// Requests that came after a gap in the PSNs.
    out_of_sequence,
    /// Requests that came again.
    duplicate_request,
    /// Messages that found no receive.
    out_of_buffer,
    /// Sequence NAKs received.
    packet_seq_err,
    /// Answers that came after a gap in a READ's or atomic's.
    implied_nak_seq_err,
    /// RNR NAKs received.
    rnr_nak_retry_err,
    /// Times that a requester's timer ran out.
    local_ack_timeout_err,
    /// Marked packets received.
    np_ecn_marked_roce_packets,
    /// CNPs sent.
    np_cnp_sent,
    /// CNPs received.
    rp_cnp_handled,
}

/// One switch's load.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchStats {
    /// Its name.
    pub name: String,
    /// The most bytes that it has held at once.
    pub peak_buffer: u64,
    /// Packets that it had no room for.
    pub overflowed: u64,
}

/// One link's traffic. Each pair of figures is for what its first end sends, and then its second.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStats {
    /// As in `leaf1-spine1`.
    pub name: String,
    /// What it joins. A host comes first.
    pub ends: [String; 2],
    /// Whether both are switches.
    pub is_between_switches: bool,
    /// Its bits a second, when it is not degraded.
    pub bandwidth: u64,
    /// RDMA's packets.
    pub packets: [u64; 2],
    /// Their bytes, with the framing.
    pub bytes: [u64; 2],
    /// How long PFC, or a want of credits, has stopped any priority.
    pub paused: [Duration; 2],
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
    /// What the seed drew, if it is [`chaos`](crate::Fault::chaos).
    pub drew: Vec<Ingredient>,
}

/// A part of the mix that a seed drew. It prints as in `reorder 2% by 100µs (3 hits)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ingredient {
    /// The kind of fault, or `cm` for all that befalls the connection manager's messages.
    pub name: &'static str,
    /// How many in a million packets it hits, among those that can bear it. `timing` has no rate.
    pub per_million: Option<u32>,
    /// The most that it makes a packet late.
    pub by: Option<Duration>,
    /// The packets or timings that it hit.
    pub hits: u64,
}

verbsim_abi::prints!(Display for Ingredient: |it, f| {
    let rate = it.per_million.map(|rate| format!(" {}%", f64::from(rate) / 1e4));
    let by = it.by.map(|by| format!(" by {by:?}"));
    let plural = if it.hits == 1 { "" } else { "s" };
    let [rate, by] = [rate, by].map(Option::unwrap_or_default);
    write!(f, "{}{rate}{by} ({} hit{plural})", it.name, it.hits)
});
