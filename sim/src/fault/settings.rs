//! The settings that narrow or time a fault.

use std::time::Duration;

use verbsim_verbs::Errno;

use super::spec::{Choice, Effect, Harm, Picks, Start, Strike};
use super::{Fault, PacketFilter};
use crate::{Call, Decision, Packets, Quirk};

impl Fault {
    verbsim_abi::setters! { self:
        /// Names it. The default is its kind and its number among those of that kind, as in
        /// `loss1`, or the next number that is free. Its random draws follow from this name, so
        /// they outlast the removal of other faults.
        id(id: impl Into<String>) => self.id = Some(id.into());
        /// Starts it at this simulated time, rather than at 0.
        at(time: Duration) => self.start = Start::At(time);
        /// Starts it at a time that each seed draws, from `first` to `last`.
        between(first: Duration, last: Duration) => self.start = Start::Between(first, last);
        /// Starts it once the `nth` packet that `filter` picks has been sent, counting from 1. That
        /// packet itself is spared.
        after(filter: PacketFilter, nth: u64) => self.start = Start::After { filter, nth };
        /// Ends it this long after its start, rather than never.
        #[doc(alias = "for")]
        lasting(duration: Duration) => self.lasting = Some(duration);
    }

    /// Has a fault of a link, switch or host that [lasts](Self::lasting) a while strike so many
    /// times in all, once in each period: a link flaps.
    #[doc(alias = "every", alias = "times")]
    pub fn repeat(mut self, period: Duration, times: u32) -> Self {
        self.repeat = Some((period, times));
        self
    }

    /// Has a packet fault act on a link between switches, such as `leaf1-spine1`, in both directions.
    pub fn link(self, link: impl Into<String>) -> Self {
        self.narrow(|filter| filter.link(link))
    }

    /// Limits a packet fault to what this place sends.
    pub fn from(self, place: impl Into<String>) -> Self {
        self.narrow(|filter| filter.from(place))
    }

    /// Limits a packet fault to what goes to this place.
    pub fn to(self, place: impl Into<String>) -> Self {
        self.narrow(|filter| filter.to(place))
    }

    /// Limits a packet fault to these packets.
    pub fn packets(self, packets: Packets) -> Self {
        self.narrow(|filter| filter.packets(packets))
    }

    /// In place of a rate, hits these of the matching packets or calls. They count from 1 at the fault's
    /// start, retransmissions included.
    pub fn nth(mut self, ordinals: impl IntoIterator<Item = u64>) -> Self {
        let ordinals = ordinals.into_iter().collect();
        match &mut self.effect {
            Effect::Packets { choice, .. } | Effect::FailCall { choice, .. } => {
                choice.picks = Picks::Nth(ordinals)
            }
            Effect::Strike { strike: Strike::QpError { nth }, .. } => *nth = Some(ordinals),
            _ => self.misuse = self.misuse.or(Some("nth")),
        }
        self
    }

    /// In place of a rate, takes just these decisions, which an [observer](crate::Observer) saw
    /// offered in another run. With the same seed and id, they have the same effect.
    pub fn only(mut self, decisions: impl IntoIterator<Item = Decision>) -> Self {
        if let Effect::Packets { harm: Harm::Loss { burst }, .. } = &mut self.effect {
            *burst = None;
        }
        self.choose(|choice| choice.picks = Picks::Keys(decisions.into_iter().collect()))
    }

    /// Never takes these decisions.
    pub fn except(self, decisions: impl IntoIterator<Item = Decision>) -> Self {
        let mut decisions = decisions.into_iter().peekable();
        if decisions.peek().is_none() {
            return self;
        }
        self.choose(|choice| choice.except.extend(decisions))
    }

    verbsim_abi::setters! { self:
        /// Makes losses come in runs of this mean length between two ports. The rate stays the
        /// share of packets that are lost.
        burst(mean_length: f64) => match &mut self.effect {
            Effect::Packets { harm: Harm::Loss { burst }, .. } => *burst = Some(mean_length),
            _ => self.misuse = self.misuse.or(Some("burst")),
        };
        /// Makes a partition of two groups drop only what the first sends to the second.
        one_way() => match &mut self.effect {
            Effect::Partition { one_way, .. } => *one_way = true,
            _ => self.misuse = self.misuse.or(Some("one_way")),
        };
        /// Brings a crashed host back after this long, and runs its
        /// [restartable](crate::Sim::restartable_host) programs anew.
        restart_after(downtime: Duration) => match &mut self.effect {
            Effect::Strike { strike: Strike::Crash { restart_after }, .. } => {
                *restart_after = Some(downtime)
            }
            _ => self.misuse = self.misuse.or(Some("restart_after")),
        };
        /// Limits call failures, awkward timing, a varied schedule or chaos to this place, rather
        /// than all hosts. A port stands for its device, and for a `preempt` either stands for its host.
        #[doc(alias = "host")]
        on(place: impl Into<String>) => match &mut self.effect {
            Effect::FailCall { on, .. }
            | Effect::Timing { on, .. }
            | Effect::Chaos { on, .. }
            | Effect::Schedule { on, .. } => *on = Some(place.into()),
            _ => self.misuse = self.misuse.or(Some("on")),
        };
        /// Limits call failures to these calls.
        calls(calls: impl IntoIterator<Item = Call>) => match &mut self.effect {
            Effect::FailCall { calls: own, .. } => *own = Some(calls.into_iter().collect()),
            _ => self.misuse = self.misuse.or(Some("calls")),
        };
        /// Sets what failed calls give, rather than `ENOMEM`.
        errno(errno: Errno) => match &mut self.effect {
            Effect::FailCall { errno: own, .. } => *own = Some(errno),
            _ => self.misuse = self.misuse.or(Some("errno")),
        };
        /// Limits awkward timing to these kinds.
        quirks(quirks: impl IntoIterator<Item = Quirk>) => match &mut self.effect {
            Effect::Timing { quirks: own, .. } => *own = Some(quirks.into_iter().collect()),
            _ => self.misuse = self.misuse.or(Some("quirks")),
        };
        /// Sets the longest that awkward timing deschedules a thread, rather than 1 ms. No other
        /// quirk lasts longer than this, nor does a switch of [`schedule`](Self::schedule).
        /// For [`chaos`](Self::chaos), it is how long losses may keep the run waiting in all.
        by(longest: Duration) => match &mut self.effect {
            Effect::Timing { by, .. } | Effect::Schedule { by, .. } | Effect::Chaos { by, .. } => {
                *by = Some(longest)
            }
            _ => self.misuse = self.misuse.or(Some("by")),
        };
    }

    fn narrow(mut self, change: impl FnOnce(PacketFilter) -> PacketFilter) -> Self {
        if let Effect::Packets { filter, .. } = &mut self.effect {
            *filter = change(std::mem::take(filter));
        } else if change(PacketFilter::default()) != PacketFilter::default() {
            self.misuse = self.misuse.or(Some("a choice of packets"));
        }
        self
    }

    fn choose(mut self, change: impl FnOnce(&mut Choice)) -> Self {
        match &mut self.effect {
            Effect::Packets { choice, .. }
            | Effect::FailCall { choice, .. }
            | Effect::Timing { choice, .. }
            | Effect::Chaos { choice, .. }
            | Effect::Schedule { choice, .. } => change(choice),
            _ => self.misuse = self.misuse.or(Some("a list of decisions")),
        }
        self
    }
}
