//! Faults, as users describe them.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{PacketKey, Packets};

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
    pub(crate) except: BTreeSet<PacketKey>,
    pub(crate) burst: Option<f64>,
    pub(crate) one_way: bool,
    pub(crate) restart_after: Option<Duration>,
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
        }
    }

    /// Whether it picks single packets.
    pub fn is_per_packet(&self) -> bool {
        use Effect::{Corrupt, Delay, Duplicate, Loss, Reorder};
        matches!(self, Loss | Duplicate | Reorder { .. } | Delay { .. } | Corrupt)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Start {
    At(Duration),
    After { filter: PacketFilter, nth: u64 },
}

/// Which of the packets that match a fault's filter it hits.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Choice {
    Rate(f64),
    Nth(BTreeSet<u64>),
    Keys(BTreeSet<PacketKey>),
}

/// Picks packets by their ends and their kind. By default it picks all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PacketFilter {
    /// The place that sends them.
    pub from: Option<String>,
    /// The place that they go to.
    pub to: Option<String>,
    /// Their kind.
    pub packets: Packets,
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

    /// Names it. The default is its kind and its number among those of that kind, as in `loss1`.
    /// Its random draws follow from this name, so they outlast the removal of other faults.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Starts it at this simulated time, rather than at 0.
    pub fn at(mut self, time: Duration) -> Self {
        self.start = Start::At(time);
        self
    }

    /// Starts it once the `nth` packet that `filter` picks has been sent, counting from 1. That
    /// packet itself is spared.
    pub fn after(mut self, filter: PacketFilter, nth: u64) -> Self {
        self.start = Start::After { filter, nth };
        self
    }

    /// Ends it this long after its start, rather than never.
    #[doc(alias = "for")]
    pub fn lasting(mut self, duration: Duration) -> Self {
        self.lasting = Some(duration);
        self
    }

    /// Limits a packet fault to what this place sends.
    pub fn from(mut self, place: impl Into<String>) -> Self {
        self.filter.from = Some(place.into());
        self
    }

    /// Limits a packet fault to what goes to this place.
    pub fn to(mut self, place: impl Into<String>) -> Self {
        self.filter.to = Some(place.into());
        self
    }

    /// Limits a packet fault to these packets.
    pub fn packets(mut self, packets: Packets) -> Self {
        self.filter.packets = packets;
        self
    }

    /// In place of a rate, hits these of the matching packets. They count from 1 at the fault's
    /// start, retransmissions included.
    pub fn nth(mut self, ordinals: impl IntoIterator<Item = u64>) -> Self {
        self.choice = Choice::Nth(ordinals.into_iter().collect());
        self
    }

    /// In place of a rate, hits the packets with these keys, which an [observer](crate::Observer)
    /// saw in another run.
    pub fn only(mut self, keys: impl IntoIterator<Item = PacketKey>) -> Self {
        self.choice = Choice::Keys(keys.into_iter().collect());
        self
    }

    /// Spares the packets with these keys.
    pub fn except(mut self, keys: impl IntoIterator<Item = PacketKey>) -> Self {
        self.except.extend(keys);
        self
    }

    /// Makes losses come in runs of this mean length between two ports. The rate stays the share of
    /// packets that are lost.
    pub fn burst(mut self, mean_length: f64) -> Self {
        self.burst = Some(mean_length);
        self
    }

    /// Makes a partition of two groups drop only what the first sends to the second.
    pub fn one_way(mut self) -> Self {
        self.one_way = true;
        self
    }

    /// Brings a crashed host back after this long, and runs its
    /// [restartable](crate::Sim::restartable_host) programs anew.
    pub fn restart_after(mut self, downtime: Duration) -> Self {
        self.restart_after = Some(downtime);
        self
    }

    /// Says what is wrong with it, leaving aside the places that it names.
    pub(crate) fn check(&self) -> Result<(), String> {
        let effect = &self.effect;
        let picks = self.filter != PacketFilter::default()
            || self.choice != Choice::Rate(1.0)
            || !self.except.is_empty();
        let lasts = effect.is_per_packet()
            || matches!(effect, Effect::Partition { .. } | Effect::LinkDown { .. });
        let settings = [
            ("a choice of packets", picks, effect.is_per_packet()),
            ("a duration", self.lasting.is_some(), lasts),
            ("burst", self.burst.is_some(), *effect == Effect::Loss),
            ("one_way", self.one_way, matches!(effect, Effect::Partition { .. })),
            ("restart_after", self.restart_after.is_some(), matches!(effect, Effect::Crash { .. })),
        ];
        if let Some((setting, ..)) = settings.iter().find(|(_, given, applies)| *given && !applies)
        {
            return Err(format!("{setting} does not apply to {}", effect.name()));
        }
        let nth_zero = matches!(&self.choice, Choice::Nth(ordinals) if ordinals.contains(&0));
        if nth_zero || matches!(self.start, Start::After { nth: 0, .. }) {
            return Err("nth counts from 1".into());
        }
        if let Choice::Rate(rate) = self.choice
            && !(0.0..=1.0).contains(&rate)
        {
            return Err(format!("the rate {rate} is not between 0 and 1"));
        }
        if let Some(burst) = self.burst.filter(|burst| !(1.0..=1e9).contains(burst)) {
            return Err(format!("the mean burst length {burst} is not between 1 and 1e9"));
        }
        match effect {
            Effect::Partition { groups }
                if groups.len() < 2 || groups.iter().any(Vec::is_empty) =>
            {
                Err("a partition needs at least two groups, none of them empty".into())
            }
            Effect::Partition { groups } if self.one_way && groups.len() != 2 => {
                Err("a one-way partition needs exactly two groups".into())
            }
            _ => Ok(()),
        }
    }
}
