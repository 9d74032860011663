//! Faults at calls and events: failures, and timing that is legal but awkward.
//!
//! # Preemption
//!
//! A preempted thread sits out 2 to 200 µs, with each doubling as likely as the next. A wake-up
//! takes 200 ns, so the threads that are ready run first.
//!
//! | Point | Chance of a `preempt` |
//! |---|---|
//! | `start` | 1/2 |
//! | `spawn`, `lock`, `unlock`, `wait`, `wake`, `signal`, `io`, `yield`, `exit` | At a thread's nth point of that kind, 0.5/n or 0.002, whichever is more, times the seed's depth; never above 1/2 |
//!
//! Each seed draws a depth from 1/4 to 2, so some runs have one or two switches and others many, as
//! in probabilistic concurrency testing (PCT). No seed leaves `preempt` out, and under `schedule`
//! none leaves `stall` out.

use std::ops::Range;
use std::time::Duration;

use verbsim_verbs::{Errno, Error, Instant, Result};

use super::chaos::Mix;
use super::choose::Offer;
use super::spec::Effect;
use super::{ActiveFault, Faults};
use crate::call::Role;
use crate::decision::{Draw, Key, Subject, SyncPoint};
use crate::observe::Trace;
use crate::topology::Topology;
use crate::{Call, Quirk};

/// The chance that a thread starts late. It stands for PCT's random initial priorities.
const LATE_START: f64 = 0.5;
/// What a seed multiplies the other chances of preemption by. A race that needs one switch is
/// hidden by many, and one that needs several is never met with few.
const DEPTHS: [f64; 4] = [0.25, 0.5, 1.0, 2.0];

/// A quirk that a fault has chosen.
#[derive(Clone, Copy)]
pub(crate) struct QuirkDraw {
    pub draw: Draw,
    longest: Duration,
}

impl QuirkDraw {
    pub fn duration(self) -> Duration {
        self.within(Duration::MAX)
    }

    /// How long it lasts: from 1/16 of its longest, with each doubling as likely as the next.
    pub fn within(self, most: Duration) -> Duration {
        self.halved(self.longest.min(most), 3)
    }

    /// The same over as many doublings as there are between `brief` and its longest.
    pub fn down_to(self, brief: Duration) -> Duration {
        let doublings = (self.longest.as_nanos() / brief.as_nanos()).checked_ilog2();
        self.halved(self.longest, doublings.unwrap_or(0).into())
    }

    fn halved(self, longest: Duration, most_times: u64) -> Duration {
        let longest = longest.as_nanos().try_into().unwrap_or(u64::MAX);
        let top = longest >> self.draw.and(1).up_to(most_times);
        Duration::from_nanos(top - self.draw.and(2).up_to(top / 2))
    }
}

impl Faults {
    /// Offers a quirk, on its `nth` occasion, to the faults that cover any of these ports.
    #[inline(always)]
    pub fn offer_quirk(
        &mut self,
        now: Instant,
        topology: &Topology,
        trace: &mut Trace,
        ports: Range<u32>,
        key: &Key,
        nth: u64,
    ) -> Option<QuirkDraw> {
        self.place_so_far(topology);
        let (quirk, mut first) = (key.point.subject.quirk()?, None);
        for fault in self.list.iter_mut().filter(|fault| fault.covers(&ports, now)) {
            let Some(longest) = fault.spec.effect.longest(quirk) else { continue };
            let draw = fault.draw.for_key(key);
            let weight = fault.quirk_chance(key.point.subject, quirk, nth);
            let offer = Offer { now, topology, key, draw, weight, ports: None };
            if fault.takes(&offer, &mut self.script, trace) {
                fault.hits += 1;
                fault.mix.iter_mut().for_each(Mix::count_quirk);
                first.get_or_insert(QuirkDraw { draw, longest });
            }
        }
        first
    }

    /// Fails a call through a device with these ports, if a fault says so. `key` is asked only if
    /// one might, and gives none for a call that was offered before.
    pub fn offer_failure(
        &mut self,
        now: Instant,
        topology: &Topology,
        trace: &mut Trace,
        (call, ports): (Call, Range<u32>),
        key: impl FnOnce() -> Option<Key>,
    ) -> Result<()> {
        self.place_so_far(topology);
        let faults = self.list.iter_mut().filter(|fault| fault.covers(&ports, now));
        let mut faults =
            faults.filter_map(|fault| Some((fault.errno_for(call)?, fault))).peekable();
        let Some(key) = &faults.peek().and_then(|_| key()) else { return Ok(()) };
        let mut result = Ok(());
        for (errno, fault) in faults {
            let draw = fault.draw.for_key(key);
            let offer = Offer { now, topology, key, draw, weight: 1.0, ports: None };
            if fault.takes(&offer, &mut self.script, trace) && result.is_ok() {
                fault.hits += 1;
                trace.note_mishap(now);
                trace.record(now, [key.host.0.into(), call as u64, errno.0 as u64]);
                result =
                    Err(Error::new(errno, format!("{call}: the fault {} failed it", fault.id)));
            }
        }
        result
    }
}

impl ActiveFault {
    /// Whether it is in force for any of these ports.
    #[inline(always)]
    fn covers(&self, ports: &Range<u32>, now: Instant) -> bool {
        let subject = &self.places.subject;
        self.window.contains(&now) && subject.start < ports.end && ports.start < subject.end
    }

    /// What it would fail this call with.
    fn errno_for(&self, call: Call) -> Option<Errno> {
        let Effect::FailCall { calls, errno, .. } = &self.spec.effect else { return None };
        let is_meant =
            calls.as_ref().map_or(call.role() == Role::Fallible, |it| it.contains(&call));
        is_meant.then_some(errno.unwrap_or(Errno::ENOMEM))
    }

    #[inline(always)]
    fn quirk_chance(&self, subject: Subject, quirk: Quirk, nth: u64) -> f64 {
        match subject {
            _ if self.mix.as_ref().is_some_and(|mix| !mix.has_timing()) => 0.0,
            Subject::AtSync(SyncPoint::Start) => LATE_START,
            // As the chance falls with `nth`, each doubling of a run's length adds as many switches
            // as the one before. A point that is always taken would vary nothing.
            Subject::AtSync(_) => {
                let depth = self.draw.and(quirk as u64).up_to(DEPTHS.len() as u64 - 1);
                let (first, least) = quirk.rates();
                (DEPTHS[depth as usize] * (first / nth as f64).max(least)).min(first)
            }
            // A Rust program meets no other quirk of this fault, so no seed leaves it out.
            _ if matches!(self.spec.effect, Effect::Schedule { .. }) => quirk.usual_chance(nth),
            _ => quirk.chance(self.draw, nth),
        }
    }
}
