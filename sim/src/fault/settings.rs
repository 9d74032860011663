//! The settings that narrow or time a fault.

use std::time::Duration;

use verbsim_verbs::Errno;

use super::spec::{Choice, Start};
use crate::call::Role;
use crate::{Call, Decision, Fault, PacketFilter, Packets, Quirk};

impl Fault {
    /// Names it. The default is its kind and its number among those of that kind, as in `loss1`,
    /// or the next number that is free. Its random draws follow from this name, so they outlast the
    /// removal of other faults.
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

    /// In place of a rate, hits these of the matching packets or calls. They count from 1 at the fault's
    /// start, retransmissions included.
    pub fn nth(mut self, ordinals: impl IntoIterator<Item = u64>) -> Self {
        self.choice = Choice::Nth(ordinals.into_iter().collect());
        self
    }

    /// In place of a rate, takes just these decisions, which an [observer](crate::Observer) saw
    /// offered in another run. With the same seed and id, they have the same effect.
    pub fn only(mut self, decisions: impl IntoIterator<Item = Decision>) -> Self {
        self.choice = Choice::Keys(decisions.into_iter().collect());
        self.burst = None;
        self
    }

    /// Never takes these decisions.
    pub fn except(mut self, decisions: impl IntoIterator<Item = Decision>) -> Self {
        self.except.extend(decisions);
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

    /// Limits call failures, awkward timing or a varied schedule to this place, rather than all hosts.
    /// A port stands for its device, and for a `preempt` either stands for its host.
    #[doc(alias = "host")]
    pub fn on(mut self, place: impl Into<String>) -> Self {
        self.on = Some(place.into());
        self
    }

    /// Limits call failures to these calls.
    pub fn calls(mut self, calls: impl IntoIterator<Item = Call>) -> Self {
        self.calls = Some(calls.into_iter().collect());
        self
    }

    /// Sets what failed calls give, rather than `ENOMEM`.
    pub fn errno(mut self, errno: Errno) -> Self {
        self.errno = Some(errno);
        self
    }

    /// Limits awkward timing to these kinds.
    pub fn quirks(mut self, quirks: impl IntoIterator<Item = Quirk>) -> Self {
        self.quirks = Some(quirks.into_iter().collect());
        self
    }

    /// Sets the longest that awkward timing deschedules a thread, rather than 1 ms. No other quirk
    /// lasts longer than this, nor does a switch of [`schedule`](Self::schedule).
    pub fn by(mut self, longest: Duration) -> Self {
        self.by = Some(longest);
        self
    }

    pub(super) fn has_call(&self, call: Call) -> bool {
        self.calls.as_ref().map_or(call.role() == Role::Fallible, |calls| calls.contains(&call))
    }

    #[inline]
    pub(super) fn has_quirk(&self, quirk: Quirk) -> bool {
        self.effect.has_quirk(quirk)
            && self.quirks.as_ref().is_none_or(|quirks| quirks.contains(&quirk))
    }

    pub(super) fn longest(&self, quirk: Quirk) -> Duration {
        match self.by {
            Some(by) if quirk == Quirk::Deschedule => by,
            by => quirk.longest().min(by.unwrap_or(Duration::MAX)),
        }
    }
}
