//! Faults, as users describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use verbsim_verbs::Errno;

use super::PacketFilter;
use crate::{Call, Decision, Quirk};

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
    pub(super) effect: Effect,
    pub(super) id: Option<String>,
    pub(super) start: Start,
    pub(super) lasting: Option<Duration>,
    /// The time from one start to the next, and how many there are.
    pub(super) repeat: Option<(Duration, u32)>,
    /// The first setting that was given, and that its effect has no place for.
    pub(super) misuse: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Effect {
    Packets {
        harm: Harm,
        filter: PacketFilter,
        choice: Choice,
    },
    Partition {
        groups: Vec<Vec<String>>,
        one_way: bool,
    },
    FailCall {
        on: Option<String>,
        calls: Option<BTreeSet<Call>>,
        errno: Option<Errno>,
        choice: Choice,
    },
    Timing {
        on: Option<String>,
        quirks: Option<BTreeSet<Quirk>>,
        by: Option<Duration>,
        choice: Choice,
    },
    Schedule {
        on: Option<String>,
        by: Option<Duration>,
        choice: Choice,
    },
    Chaos {
        on: Option<String>,
        by: Option<Duration>,
        choice: Choice,
    },
    /// With no place, it strikes the whole subnet.
    Strike {
        strike: Strike,
        place: Option<String>,
    },
}

/// What a fault does to single packets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Harm {
    Loss { burst: Option<f64> },
    Duplicate,
    Reorder { by: Duration },
    Delay { by: Duration, jitter: Duration },
    Corrupt,
    Hold,
}

/// What a fault does to a place at one time. The world carries it out.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Strike {
    Crash { restart_after: Option<Duration> },
    Pause,
    LinkDown,
    SwitchDown,
    Degrade { bandwidth: u64 },
    PauseStorm,
    SmRestart,
    DeviceRemove,
    DeviceFatal,
    AddressChange,
    QpError { nth: Option<BTreeSet<u64>> },
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Start {
    At(Duration),
    /// Each seed draws a time from the first to the second.
    Between(Duration, Duration),
    After {
        filter: PacketFilter,
        nth: u64,
    },
}

/// Which of the decisions that are offered to a fault it takes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Choice {
    pub picks: Picks,
    pub except: BTreeSet<Decision>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Picks {
    Rate(f64),
    Nth(BTreeSet<u64>),
    Keys(BTreeSet<Decision>),
}

impl Choice {
    fn rate(rate: f64) -> Self {
        Self { picks: Picks::Rate(rate), except: BTreeSet::new() }
    }
}

impl Effect {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Packets { harm, .. } => match harm {
                Harm::Loss { .. } => "loss",
                Harm::Duplicate => "duplicate",
                Harm::Reorder { .. } => "reorder",
                Harm::Delay { .. } => "delay",
                Harm::Corrupt => "corrupt",
                Harm::Hold => "hold",
            },
            Self::Partition { .. } => "partition",
            Self::FailCall { .. } => "fail_call",
            Self::Timing { .. } => "timing",
            Self::Schedule { .. } => "schedule",
            Self::Chaos { .. } => "chaos",
            Self::Strike { strike, .. } => match strike {
                Strike::Crash { .. } => "crash",
                Strike::Pause => "pause",
                Strike::LinkDown => "link_down",
                Strike::SwitchDown => "switch_down",
                Strike::Degrade { .. } => "degrade",
                Strike::PauseStorm => "pause_storm",
                Strike::SmRestart => "sm_restart",
                Strike::DeviceRemove => "device_remove",
                Strike::DeviceFatal => "device_fatal",
                Strike::AddressChange => "address_change",
                Strike::QpError { .. } => "qp_error",
            },
        }
    }

    /// Whether it is in force for a time, rather than over once it has struck.
    pub fn lasts(&self) -> bool {
        match self {
            Self::Strike { strike, .. } => {
                use Strike::*;
                matches!(strike, LinkDown | SwitchDown | Degrade { .. } | PauseStorm | Pause)
            }
            _ => true,
        }
    }

    /// Whether its place must be a whole host.
    pub fn takes_a_host(&self) -> bool {
        matches!(self, Self::Strike { strike: Strike::Crash { .. } | Strike::Pause, .. })
    }

    /// How it picks, if it acts through decisions.
    #[inline]
    pub fn choice(&self) -> Option<&Choice> {
        match self {
            Self::Packets { choice, .. }
            | Self::FailCall { choice, .. }
            | Self::Timing { choice, .. }
            | Self::Chaos { choice, .. }
            | Self::Schedule { choice, .. } => Some(choice),
            Self::Partition { .. } | Self::Strike { .. } => None,
        }
    }

    /// The one place that it is limited to, unless it acts on packets.
    pub fn place(&self) -> Option<&str> {
        match self {
            Self::FailCall { on: place, .. }
            | Self::Timing { on: place, .. }
            | Self::Schedule { on: place, .. }
            | Self::Chaos { on: place, .. }
            | Self::Strike { place, .. } => place.as_deref(),
            Self::Packets { .. } | Self::Partition { .. } => None,
        }
    }

    /// The longest that this quirk lasts, if it brings it about.
    #[inline]
    pub fn longest(&self, quirk: Quirk) -> Option<Duration> {
        let by = match self {
            Self::Timing { quirks: Some(quirks), .. } if !quirks.contains(&quirk) => return None,
            // A correct program may take that event at its word, so it comes only when named.
            Self::Timing { quirks: None, .. } | Self::Chaos { .. }
                if quirk == Quirk::LateCmError =>
            {
                return None;
            }
            Self::Timing { by, .. } => by,
            Self::Chaos { .. } => &None,
            Self::Schedule { by, .. } if matches!(quirk, Quirk::Preempt | Quirk::Stall) => by,
            _ => return None,
        };
        Some(match *by {
            Some(by) if quirk == Quirk::Deschedule => by,
            by => quirk.longest().min(by.unwrap_or(Duration::MAX)),
        })
    }
}

impl Fault {
    fn new(effect: Effect) -> Self {
        let start = Start::At(Duration::ZERO);
        Self { effect, id: None, start, lasting: None, repeat: None, misuse: None }
    }

    fn per_packet(harm: Harm, rate: f64) -> Self {
        let (filter, choice) = (PacketFilter::default(), Choice::rate(rate));
        Self::new(Effect::Packets { harm, filter, choice })
    }

    fn strike(strike: Strike, place: impl Into<String>) -> Self {
        Self::new(Effect::Strike { strike, place: Some(place.into()) })
    }

    /// Drops this share of packets, from 0 to 1.
    pub fn loss(rate: f64) -> Self {
        Self::per_packet(Harm::Loss { burst: None }, rate)
    }

    /// Delivers this share of packets twice.
    pub fn duplicate(rate: f64) -> Self {
        Self::per_packet(Harm::Duplicate, rate)
    }

    /// Holds this share of packets back for up to `by`, so that later ones pass them.
    pub fn reorder(rate: f64, by: Duration) -> Self {
        Self::per_packet(Harm::Reorder { by }, rate)
    }

    /// Makes this share of packets late by `by` and up to `jitter` more. Their order is kept, so
    /// later packets between the same ports wait behind them.
    pub fn delay(rate: f64, by: Duration, jitter: Duration) -> Self {
        Self::per_packet(Harm::Delay { by, jitter }, rate)
    }

    /// Damages this share of packets, which fail their ICRC and are discarded by the receiver.
    pub fn corrupt(rate: f64) -> Self {
        Self::per_packet(Harm::Corrupt, rate)
    }

    /// Drops all packets between the groups of places. Other places are not affected.
    pub fn partition<Group>(groups: impl IntoIterator<Item = Group>) -> Self
    where
        Group: IntoIterator<Item: Into<String>>,
    {
        let groups = groups.into_iter().map(|g| g.into_iter().map(Into::into).collect()).collect();
        Self::new(Effect::Partition { groups, one_way: false })
    }

    /// Ends a host's programs and makes its adapters forget everything. Nothing is sent.
    pub fn crash(host: impl Into<String>) -> Self {
        Self::strike(Strike::Crash { restart_after: None }, host)
    }

    /// Takes the ports of a place down, with their events. On InfiniBand their multicast joins are
    /// lost. The place may also be a link between switches, such as `leaf1-spine1`.
    pub fn link_down(place: impl Into<String>) -> Self {
        Self::strike(Strike::LinkDown, place)
    }

    /// Takes all the links of a switch down, those to hosts included.
    pub fn switch_down(switch: impl Into<String>) -> Self {
        Self::strike(Strike::SwitchDown, switch)
    }

    /// Slows the links of a place, or a link between switches, to so many bits a second. Routes
    /// stay as they are.
    pub fn degrade(place: impl Into<String>, bandwidth: u64) -> Self {
        Self::strike(Strike::Degrade { bandwidth }, place)
    }

    /// Has the ports of a place pause every lossless priority, or on InfiniBand give no credits.
    /// A fabric that is built with one has [`Switches`](crate::Switches): one, unless it is given others.
    pub fn pause_storm(place: impl Into<String>) -> Self {
        Self::strike(Strike::PauseStorm, place)
    }

    /// Restarts the subnet manager: every port gets `CLIENT_REREGISTER`, and all multicast joins
    /// are lost. RoCE has no subnet manager, so there it never fires.
    pub fn sm_restart() -> Self {
        Self::new(Effect::Strike { strike: Strike::SmRestart, place: None })
    }

    /// Unplugs the devices of a place: `DEVICE_FATAL`, and `DEVICE_REMOVAL` on their CM ids.
    pub fn device_remove(place: impl Into<String>) -> Self {
        Self::strike(Strike::DeviceRemove, place)
    }

    /// Holds this share of packets until they are [released](crate::Injector::release), or the
    /// fault ends.
    pub fn hold(rate: f64) -> Self {
        Self::per_packet(Harm::Hold, rate)
    }

    /// Fails the devices of a place: `DEVICE_FATAL`, all their work is flushed, and their control
    /// calls give `EIO`. They stay listed, and CM ids are told nothing.
    pub fn device_fatal(place: impl Into<String>) -> Self {
        Self::strike(Strike::DeviceFatal, place)
    }

    /// Gives the ports of a place new LIDs, with `LID_CHANGE`. On RoCE, the GID of their IP address
    /// moves to the next index, with `GID_CHANGE`. Paths made before then lead nowhere.
    pub fn address_change(place: impl Into<String>) -> Self {
        Self::strike(Strike::AddressChange, place)
    }

    /// Stops a host's programs, while its adapters go on.
    pub fn pause(host: impl Into<String>) -> Self {
        Self::strike(Strike::Pause, host)
    }

    /// Fails the queue pairs of a place that are out of RESET, with `QP_FATAL` and flushes.
    /// [`nth`](Self::nth) picks among them, by their order of creation on the host.
    pub fn qp_error(place: impl Into<String>) -> Self {
        Self::strike(Strike::QpError { nth: None }, place)
    }

    /// Fails this share of calls, which then have no effect. Unless [`calls`](Self::calls) names
    /// some, those are all that can fail, apart from the ones that destroy an object. An empty poll
    /// or fetch and its repeats count as one call.
    pub fn fail_call(rate: f64) -> Self {
        Self::new(Effect::FailCall {
            on: None,
            calls: None,
            errno: None,
            choice: Choice::rate(rate),
        })
    }

    /// Brings about timing that is legal but awkward: every [`Quirk`]. A correct program passes
    /// under every seed of it.
    pub fn timing() -> Self {
        Self::new(Effect::Timing { on: None, quirks: None, by: None, choice: Choice::rate(1.0) })
    }

    /// Varies which thread runs next, by [`Quirk::Stall`] after calls and [`Quirk::Preempt`] at the
    /// synchronisation points of unmodified programs. [`timing`](Self::timing) includes both.
    pub fn schedule() -> Self {
        Self::new(Effect::Schedule { on: None, by: None, choice: Choice::rate(1.0) })
    }

    /// Has each seed draw a mix of lost, damaged, repeated and late packets and of
    /// [`timing`](Self::timing). It harms a packet only as far as its queue pair or the connection
    /// manager is sure to recover, so a correct program passes under every seed of it.
    pub fn chaos() -> Self {
        Self::new(Effect::Chaos { on: None, by: None, choice: Choice::rate(1.0) })
    }

    /// Gives each of these faults that has no [id](Self::id) its default one, which it then keeps
    /// when others are removed.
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
    pub fn name(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Its `type` in a scenario, such as `link_down`.
    pub fn kind(&self) -> &'static str {
        self.effect.name()
    }

    /// The time that it was given to start [at](Self::at), if that is how it starts.
    pub fn start_time(&self) -> Option<Duration> {
        if let Start::At(time) = self.start { Some(time) } else { None }
    }

    /// The number of the packet that it starts [after](Self::after), if that is how it starts.
    pub fn awaited_packet(&self) -> Option<u64> {
        if let Start::After { nth, .. } = self.start { Some(nth) } else { None }
    }

    /// Whether it cannot act on the ideal switch, though it names no other.
    pub(crate) fn needs_queues(&self) -> bool {
        matches!(self.effect, Effect::Strike { strike: Strike::PauseStorm, .. })
    }

    /// Whether it acts through [`Decision`]s.
    pub fn decides(&self) -> bool {
        self.effect.choice().is_some()
    }

    /// The decisions that it is limited to by [`only`](Self::only).
    pub fn decisions(&self) -> Option<&BTreeSet<Decision>> {
        match &self.effect.choice()?.picks {
            Picks::Keys(decisions) => Some(decisions),
            _ => None,
        }
    }
}
