//! Faults, as users describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use verbsim_verbs::Errno;

use crate::{Call, Decision, PacketFilter, Quirk};

/// Something that goes wrong on purpose.
///
/// A *place* is `host`, `host/device` or `host/device:port`. A setting that does not apply to the
/// kind of fault is an error when the simulation is built.
///
/// ```
/// # use std::time::Duration;
/// # use verbsim_sim::{Fault, Packets};
/// let flaky = Fault::loss(0.02).from("client").packets(Packets::Data);
/// let third_ack = Fault::loss(1.0).packets(Packets::Ack).nth([3]);
/// let reboot = Fault::crash("server").at(Duration::from_millis(5));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) id: Option<String>,
    pub(crate) start: Start,
    pub(crate) lasting: Option<Duration>,
    pub(crate) filter: PacketFilter,
    pub(crate) choice: Choice,
    pub(crate) except: BTreeSet<Decision>,
    pub(crate) burst: Option<f64>,
    pub(crate) one_way: bool,
    pub(crate) restart_after: Option<Duration>,
    pub(crate) on: Option<String>,
    pub(crate) calls: Option<BTreeSet<Call>>,
    pub(crate) errno: Option<Errno>,
    pub(crate) quirks: Option<BTreeSet<Quirk>>,
    pub(crate) by: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    Loss,
    Duplicate,
    Reorder { by: Duration },
    Delay { by: Duration, jitter: Duration },
    Corrupt,
    Partition { groups: Vec<Vec<String>> },
    Crash { host: String },
    LinkDown { place: String },
    SmRestart,
    DeviceRemove { place: String },
    Hold,
    DeviceFatal { place: String },
    AddressChange { place: String },
    Pause { host: String },
    QpError { place: String },
    FailCall,
    Timing,
    Schedule,
}

impl Effect {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Loss => "loss",
            Self::Duplicate => "duplicate",
            Self::Reorder { .. } => "reorder",
            Self::Delay { .. } => "delay",
            Self::Corrupt => "corrupt",
            Self::Partition { .. } => "partition",
            Self::Crash { .. } => "crash",
            Self::LinkDown { .. } => "link_down",
            Self::SmRestart => "sm_restart",
            Self::DeviceRemove { .. } => "device_remove",
            Self::Hold => "hold",
            Self::DeviceFatal { .. } => "device_fatal",
            Self::AddressChange { .. } => "address_change",
            Self::Pause { .. } => "pause",
            Self::QpError { .. } => "qp_error",
            Self::FailCall => "fail_call",
            Self::Timing => "timing",
            Self::Schedule => "schedule",
        }
    }

    /// Whether it picks single packets.
    pub fn is_per_packet(&self) -> bool {
        use Effect::{Corrupt, Delay, Duplicate, Hold, Loss, Reorder};
        matches!(self, Loss | Duplicate | Reorder { .. } | Delay { .. } | Corrupt | Hold)
    }

    pub fn touches_calls(&self) -> bool {
        matches!(self, Self::FailCall | Self::Timing | Self::Schedule)
    }

    #[inline]
    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        match self {
            Self::Timing => true,
            Self::Schedule => matches!(quirk, Quirk::Preempt | Quirk::Stall),
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Start {
    At(Duration),
    After { filter: PacketFilter, nth: u64 },
}

/// Which of the decisions that are offered to a fault it takes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Choice {
    Rate(f64),
    Nth(BTreeSet<u64>),
    Keys(BTreeSet<Decision>),
}

impl Fault {
    fn new(effect: Effect, rate: f64) -> Self {
        Self {
            effect,
            id: None,
            start: Start::At(Duration::ZERO),
            lasting: None,
            filter: PacketFilter::default(),
            choice: Choice::Rate(rate),
            except: BTreeSet::new(),
            burst: None,
            one_way: false,
            restart_after: None,
            on: None,
            calls: None,
            errno: None,
            quirks: None,
            by: None,
        }
    }

    /// Drops this share of packets, from 0 to 1.
    pub fn loss(rate: f64) -> Self {
        Self::new(Effect::Loss, rate)
    }

    /// Delivers this share of packets twice.
    pub fn duplicate(rate: f64) -> Self {
        Self::new(Effect::Duplicate, rate)
    }

    /// Holds this share of packets back for up to `by`, so that later ones pass them.
    pub fn reorder(rate: f64, by: Duration) -> Self {
        Self::new(Effect::Reorder { by }, rate)
    }

    /// Makes this share of packets late by `by` and up to `jitter` more. Their order is kept, so
    /// later packets between the same ports wait behind them.
    pub fn delay(rate: f64, by: Duration, jitter: Duration) -> Self {
        Self::new(Effect::Delay { by, jitter }, rate)
    }

    /// Damages this share of packets, which fail their ICRC and are discarded by the receiver.
    pub fn corrupt(rate: f64) -> Self {
        Self::new(Effect::Corrupt, rate)
    }

    /// Drops all packets between the groups of places. Other places are not affected.
    pub fn partition<Group>(groups: impl IntoIterator<Item = Group>) -> Self
    where
        Group: IntoIterator<Item: Into<String>>,
    {
        let groups = groups.into_iter().map(|g| g.into_iter().map(Into::into).collect()).collect();
        Self::new(Effect::Partition { groups }, 1.0)
    }

    /// Ends a host's programs and makes its adapters forget everything. Nothing is sent.
    pub fn crash(host: impl Into<String>) -> Self {
        Self::new(Effect::Crash { host: host.into() }, 1.0)
    }

    /// Takes the ports of a place down, with their events. On InfiniBand their multicast joins are
    /// lost.
    pub fn link_down(place: impl Into<String>) -> Self {
        Self::new(Effect::LinkDown { place: place.into() }, 1.0)
    }

    /// Restarts the subnet manager: every port gets `CLIENT_REREGISTER`, and all multicast joins
    /// are lost. RoCE has no subnet manager, so there it never fires.
    pub fn sm_restart() -> Self {
        Self::new(Effect::SmRestart, 1.0)
    }

    /// Unplugs the devices of a place: `DEVICE_FATAL`, and `DEVICE_REMOVAL` on their CM ids.
    pub fn device_remove(place: impl Into<String>) -> Self {
        Self::new(Effect::DeviceRemove { place: place.into() }, 1.0)
    }

    /// Holds this share of packets until they are [released](crate::Injector::release), or the
    /// fault ends.
    pub fn hold(rate: f64) -> Self {
        Self::new(Effect::Hold, rate)
    }

    /// Fails the devices of a place: `DEVICE_FATAL`, all their work is flushed, and their control
    /// calls give `EIO`. They stay listed, and CM ids are told nothing.
    pub fn device_fatal(place: impl Into<String>) -> Self {
        Self::new(Effect::DeviceFatal { place: place.into() }, 1.0)
    }

    /// Gives the ports of a place new LIDs, with `LID_CHANGE`. On RoCE, the GID of their IP address
    /// moves to the next index, with `GID_CHANGE`. Paths made before then lead nowhere.
    pub fn address_change(place: impl Into<String>) -> Self {
        Self::new(Effect::AddressChange { place: place.into() }, 1.0)
    }

    /// Stops a host's programs, while its adapters go on.
    pub fn pause(host: impl Into<String>) -> Self {
        Self::new(Effect::Pause { host: host.into() }, 1.0)
    }

    /// Fails the queue pairs of a place that are out of RESET, with `QP_FATAL` and flushes.
    /// [`nth`](Self::nth) picks among them, by their order of creation on the host.
    pub fn qp_error(place: impl Into<String>) -> Self {
        Self::new(Effect::QpError { place: place.into() }, 1.0)
    }

    /// Fails this share of calls, which then have no effect. Unless [`calls`](Self::calls) names
    /// some, those are all that can fail, apart from the ones that destroy an object. An empty poll
    /// or fetch and its repeats count as one call.
    pub fn fail_call(rate: f64) -> Self {
        Self::new(Effect::FailCall, rate)
    }

    /// Brings about timing that is legal but awkward: every [`Quirk`]. A correct program passes
    /// under every seed of it.
    pub fn timing() -> Self {
        Self::new(Effect::Timing, 1.0)
    }

    /// Varies which thread runs next, by [`Quirk::Stall`] after calls and [`Quirk::Preempt`] at the
    /// synchronisation points of unmodified programs. [`timing`](Self::timing) includes both.
    pub fn schedule() -> Self {
        Self::new(Effect::Schedule, 1.0)
    }

    /// Gives each of these faults that has no [id](Self::id) its default one, which it then keeps
    /// when others are removed.
    #[doc(hidden)]
    pub fn named(faults: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let faults: Vec<_> = faults.into_iter().collect();
        let mut taken: BTreeSet<_> = faults.iter().filter_map(|fault| fault.id.clone()).collect();
        let mut of_kind = BTreeMap::new();
        let name = |mut fault: Self| {
            let kind = fault.kind();
            let ordinal = of_kind.entry(kind).and_modify(|n| *n += 1).or_insert(1);
            let mut defaults = (*ordinal..).map(|number: usize| format!("{kind}{number}"));
            fault.id = fault.id.or_else(|| defaults.find(|id| taken.insert(id.clone())));
            fault
        };
        faults.into_iter().map(name).collect()
    }

    /// Its [id](Self::id), if it was given one.
    #[doc(hidden)]
    pub fn name(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Its `type` in a scenario, such as `link_down`.
    pub fn kind(&self) -> &'static str {
        self.effect.name()
    }

    /// Whether it acts through [`Decision`]s.
    #[doc(hidden)]
    pub fn decides(&self) -> bool {
        self.effect.is_per_packet() || self.effect.touches_calls()
    }

    /// The decisions that it is limited to by [`only`](Self::only).
    pub fn decisions(&self) -> Option<&BTreeSet<Decision>> {
        match &self.choice {
            Choice::Keys(decisions) => Some(decisions),
            _ => None,
        }
    }
}
