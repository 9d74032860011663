//! A network of switches, as users describe it.

use std::time::Duration;

/// The most switches in a fabric.
pub const MAX_SWITCHES: usize = 4096;
/// The most links between them.
pub const MAX_LINKS: usize = 1 << 17;

/// Switches with buffers and queues, in place of the one ideal switch.
///
/// ```
/// # use verbsim_sim::{Dcqcn, Sim, Switches, Wiring};
/// # use verbsim_verbs::LinkLayer;
/// let switches = Switches {
///     wiring: Wiring::LeafSpine { leaves: 2, spines: 2 },
///     buffer: Some(4 << 20),
///     dcqcn: Some(Dcqcn::default()),
///     ..Switches::default()
/// };
/// let builder = Sim::builder().link_layer(LinkLayer::Roce).switches(switches);
/// let sim = builder.host("a").host("b").build()?;
/// assert_eq!(sim.stats().links[0].name, "leaf1-spine1");
/// # Ok::<(), verbsim_sim::SimError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Switches {
    /// What is joined to what.
    pub wiring: Wiring,
    /// The bits a second of the links between switches, if not the fabric's.
    pub uplink_bandwidth: Option<u64>,
    /// How a switch picks among the shortest paths.
    pub routing: Routing,
    /// How long routes take to follow a link that goes down or comes up.
    pub reroute_after: Duration,
    /// Whether each leaf is an IP subnet, so that RoCE between leaves is routed.
    pub subnet_per_leaf: bool,
    /// The bytes that each switch can hold. By default there is no limit.
    pub buffer: Option<u64>,
    /// The RoCE priorities that have PFC, if not all eight.
    pub lossless: Option<Vec<u8>>,
    /// ECN marking in the switches, and rate control in the adapters.
    pub dcqcn: Option<Dcqcn>,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            wiring: Wiring::OneSwitch,
            uplink_bandwidth: None,
            routing: Routing::Ecmp,
            reroute_after: Duration::from_millis(1),
            subnet_per_leaf: false,
            buffer: None,
            lossless: None,
            dcqcn: None,
        }
    }
}

/// The shape of a network. The hosts that the builder was given fill its leaves evenly, in order,
/// and a later one goes to the emptiest.
///
/// ```
/// # use verbsim_sim::*;
/// let switches = Switches { wiring: Wiring::LeafSpine { leaves: 4, spines: 2 }, ..Switches::default() };
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wiring {
    /// `switch1` alone.
    OneSwitch,
    /// Each leaf has a link to each spine.
    LeafSpine {
        /// They are `leaf1` and so on.
        leaves: usize,
        /// They are `spine1` and so on.
        spines: usize,
    },
    /// `k` pods of `k / 2` leaves and spines, under `k * k / 4` cores, for up to `k * k * k / 4` hosts.
    FatTree {
        /// The ports of each switch: an even number.
        k: usize,
    },
    /// As `LeafSpine`, but each of a host's ports goes to another leaf: that of its rail.
    Rail {
        /// By default, as many as a host has ports.
        rails: Option<usize>,
        /// A multiple of the rails. By default there is one for each.
        leaves: Option<usize>,
        /// With none, the rails do not meet.
        spines: usize,
    },
    /// Any graph. If no link names a host, every switch is a leaf.
    Listed {
        /// Their names.
        switches: Vec<String>,
        /// Between two switches, or between a switch and `host`, `host/device` or `host/device:port`.
        links: Vec<Cable>,
    },
}

/// A link in a [listed](Wiring::Listed) network. Two names convert to one.
///
/// ```
/// # use verbsim_sim::*;
/// let mut slow = Cable::from(["b", "top"]);
/// slow.bandwidth = Some(10_000_000_000);
/// let wiring = Wiring::Listed { switches: vec!["top".into()], links: vec![["a", "top"].into(), slow] };
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cable {
    /// What it joins. Its name is theirs, with a `-` between.
    pub ends: [String; 2],
    /// Its bits a second, if not the usual.
    pub bandwidth: Option<u64>,
    /// Its time from end to end, if not half of the fabric's latency.
    pub latency: Option<Duration>,
}

impl<Name: Into<String>> From<[Name; 2]> for Cable {
    fn from(ends: [Name; 2]) -> Self {
        Self { ends: ends.map(Into::into), bandwidth: None, latency: None }
    }
}

/// How a switch picks among the shortest paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// By a hash of the flow, so that a queue pair keeps to one path.
    Ecmp,
    /// The least loaded for each packet, which may then pass others of its flow.
    Adaptive,
}

/// The parameters of DCQCN (Zhu et al., SIGCOMM 2015). Rates are in bits a second.
///
/// ```
/// # use verbsim_sim::*;
/// let dcqcn = Some(Dcqcn { pmax: 0.1, ..Dcqcn::default() });
/// let switches = Switches { dcqcn, ..Switches::default() };
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dcqcn {
    /// A queue of fewer bytes marks nothing.
    pub kmin: u64,
    /// A queue of more marks everything.
    pub kmax: u64,
    /// The share that is marked just below `kmax`.
    pub pmax: f64,
    /// The gain of α, the estimate of congestion.
    pub g: f64,
    /// The least time between a queue pair's CNPs, and so between cuts of its peer's rate.
    pub cnp_interval: Duration,
    /// α decays each time that this passes without a CNP.
    pub alpha_interval: Duration,
    /// The rate rises each time that this does.
    pub increase_interval: Duration,
    /// The step of the target rate, once fast recovery is over.
    pub additive_step: u64,
    /// Its step once as many rounds have passed again.
    pub hyper_step: u64,
    /// No cut goes below this.
    pub min_rate: u64,
}

/// The paper's, with its thresholds and steps for 40 Gb/s scaled to the default 100.
impl Default for Dcqcn {
    fn default() -> Self {
        Self {
            kmin: 12_500,
            kmax: 500_000,
            pmax: 0.01,
            g: 1.0 / 256.0,
            cnp_interval: Duration::from_micros(50),
            alpha_interval: Duration::from_micros(55),
            increase_interval: Duration::from_micros(55),
            additive_step: 100_000_000,
            hyper_step: 1_000_000_000,
            min_rate: 100_000_000,
        }
    }
}

impl Switches {
    /// With no limit on buffers, a switch still pauses a link that has brought it so many bytes.
    /// That keeps a flood from taking all of this machine's memory.
    pub const MOST_FROM_A_LINK: u64 = 16 << 20;

    /// A bit for each priority that is never dropped.
    pub(crate) fn lossless_mask(&self) -> u8 {
        self.lossless.as_ref().map_or(u8::MAX, |all| all.iter().fold(0, |mask, it| mask | 1 << it))
    }

    /// Says what is wrong with it, leaving aside its wiring.
    pub(super) fn problem(&self, is_roce: bool) -> Option<String> {
        let of_roce = [
            (self.subnet_per_leaf, "a subnet for each leaf"),
            (self.lossless.is_some(), "a choice of lossless priorities"),
            (self.dcqcn.is_some(), "DCQCN"),
        ];
        if let Some((_, what)) = of_roce.iter().find(|(is_given, _)| *is_given && !is_roce) {
            return Some(format!("{what} needs the link layer roce, and this is infiniband"));
        }
        if let Some(priority) = self.lossless.iter().flatten().find(|priority| **priority > 7) {
            return Some(format!("the lossless priority {priority} is not one of 0 to 7"));
        }
        if let Some(bytes) = self.buffer.filter(|bytes| *bytes < 8 << 10) {
            return Some(format!("a buffer of {bytes} bytes is too small; the least is 8 KiB"));
        }
        self.dcqcn.as_ref()?.problem().map(|problem| format!("DCQCN's {problem}"))
    }
}

impl Dcqcn {
    fn problem(&self) -> Option<&'static str> {
        let shortest = self.alpha_interval.min(self.increase_interval);
        let problems = [
            (self.kmin > self.kmax, "kmin is above its kmax"),
            (!(0.0..=1.0).contains(&self.pmax), "pmax is not between 0 and 1"),
            (!(1e-4..=1.0).contains(&self.g), "g is not between 0.0001 and 1"),
            (shortest < Duration::from_micros(1), "timers take at least 1 µs"),
            (self.additive_step.min(self.hyper_step) < 1_000_000, "steps are at least 1 Mb/s"),
            (self.min_rate == 0, "least rate is 0"),
        ];
        problems.into_iter().find_map(|(holds, problem)| holds.then_some(problem))
    }
}
