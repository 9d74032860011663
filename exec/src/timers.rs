//! A process's timers, on simulated time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::fs::File;
use std::rc::Rc;
use std::time::Duration;

use verbsim_verbs::Instant;

use crate::os::{self, Notice};

/// One of a process's timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimerId {
    /// One of `setitimer`'s three.
    Interval(c_int),
    Posix(c_int),
    /// A timerfd, by the inode of the pipe that stands in for it.
    Fd(u64),
}

/// What a timer counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    /// The run's time, on a clock that showed this at its start.
    Elapsed { origin: u64 },
    /// Its process's processor time.
    Processor,
}

/// What a process's timers count, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    pub now: Instant,
    pub processor: Duration,
}

impl Base {
    /// In nanoseconds, from the start of the run or the process.
    pub fn read(self, clocks: Clocks) -> u64 {
        match self {
            Self::Elapsed { .. } => clocks.now.as_nanos(),
            Self::Processor => clocks.processor.as_nanos() as u64,
        }
    }
}

/// When a timer expires, as its base is [read](Base::read).
#[derive(Debug, Clone, Copy)]
pub(crate) struct Schedule {
    pub first: u64,
    /// 0 for only once.
    pub interval: u64,
}

#[derive(Clone)]
pub(crate) enum Effect {
    Nothing,
    Signal(Notice),
    /// The count of expiries goes into a timerfd's pipe.
    Count(Rc<File>),
}

pub(crate) struct Timer {
    pub id: TimerId,
    pub base: Base,
    pub effect: Effect,
    schedule: Option<Schedule>,
    /// How many expiries its last signal stood for, beyond the first.
    pub overrun: u64,
    has_signalled: bool,
}

impl Timer {
    pub fn new(id: TimerId, base: Base, effect: Effect) -> Self {
        Self { id, base, effect, schedule: None, overrun: 0, has_signalled: false }
    }

    pub fn schedule(&self) -> Option<Schedule> {
        self.schedule
    }

    fn place(&self, ordinal: u64) -> Option<Place> {
        Some((self.base == Base::Processor, self.schedule?.first, ordinal))
    }

    fn is_closed(&self) -> bool {
        matches!(&self.effect, Effect::Count(pipe) if os::has_hung_up(&**pipe))
    }
}

/// Whether an armed timer counts processor time, when it expires, and its ordinal.
type Place = (bool, u64, u64);

#[derive(Default)]
pub(crate) struct Timers {
    /// In order of creation, since inodes differ from run to run.
    all: BTreeMap<u64, Timer>,
    ordinals: BTreeMap<TimerId, u64>,
    armed: BTreeSet<Place>,
    /// How many were left when the closed ones were last dropped.
    kept: usize,
    next_posix: c_int,
}

pub(crate) struct Expiry {
    id: TimerId,
    pub effect: Effect,
    pub count: u64,
}

impl Timers {
    pub fn add(&mut self, timer: Timer) {
        if self.all.len() >= 2 * self.kept {
            self.take_if(Timer::is_closed);
            self.kept = self.all.len();
        }
        let ordinal = self.all.last_key_value().map_or(0, |(last, _)| last + 1);
        self.ordinals.insert(timer.id, ordinal);
        self.armed.extend(timer.place(ordinal));
        self.all.insert(ordinal, timer);
    }

    pub fn next_posix_id(&mut self) -> c_int {
        self.next_posix = self.next_posix.wrapping_add(1) & c_int::MAX;
        self.next_posix - 1
    }

    pub fn get(&mut self, id: TimerId) -> Option<&mut Timer> {
        self.all.get_mut(self.ordinals.get(&id)?)
    }

    pub fn set(&mut self, id: TimerId, schedule: Option<Schedule>) {
        let Some(&ordinal) = self.ordinals.get(&id) else { return };
        self.all.entry(ordinal).and_modify(|timer| {
            timer.place(ordinal).map(|place| self.armed.remove(&place));
            timer.schedule = schedule;
            self.armed.extend(timer.place(ordinal));
        });
    }

    pub fn remove(&mut self, id: TimerId) -> Option<Timer> {
        let ordinal = self.ordinals.remove(&id)?;
        let timer = self.all.remove(&ordinal)?;
        timer.place(ordinal).map(|place| self.armed.remove(&place));
        Some(timer)
    }

    fn take_if(&mut self, is_meant: impl Fn(&Timer) -> bool) -> Vec<Timer> {
        let ids = Vec::from_iter(self.all.values().filter(|it| is_meant(it)).map(|it| it.id));
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }

    /// An `exec` deletes those of `timer_create`.
    pub fn forget_posix(&mut self) {
        self.take_if(|timer| matches!(timer.id, TimerId::Posix(_)));
    }

    /// Deletes all, and gives the timerfds that are still open in some process.
    pub fn take_timerfds(&mut self) -> Vec<Timer> {
        let mut all = self.take_if(|_| true);
        all.retain(|it| matches!(it.id, TimerId::Fd(_)) && !it.is_closed());
        all
    }

    /// Says whether an expiry sends its signal, given whether that `is_pending`. A timer has one
    /// pending at most, and the rest are overruns.
    pub fn note_signal(&mut self, expiry: &Expiry, mut is_pending: bool) -> bool {
        if let Some(timer) = self.get(expiry.id) {
            // The signal may be another timer's.
            is_pending &= timer.schedule.is_some() && timer.has_signalled;
            timer.has_signalled = true;
            timer.overrun =
                if is_pending { timer.overrun + expiry.count } else { expiry.count - 1 };
        }
        !is_pending
    }

    /// The armed timers of each base, the soonest first.
    fn by_base(&self) -> [impl Iterator<Item = (u64, &Timer)>; 2] {
        [false, true].map(|base| {
            let places = self.armed.range((base, 0, 0)..=(base, u64::MAX, u64::MAX));
            places.map(|(.., ordinal)| (*ordinal, &self.all[ordinal]))
        })
    }

    /// When to look again. Processor time is taken to pass no faster than the run's.
    pub fn next(&self, clocks: Clocks) -> Instant {
        const PROCESSOR_TICK: u64 = 1_000_000;
        let left = |timer: &Timer| {
            let left = timer.schedule?.first.saturating_sub(timer.base.read(clocks));
            Some(if timer.base == Base::Processor { left.max(PROCESSOR_TICK) } else { left })
        };
        let soonest = self.by_base().into_iter().filter_map(|mut it| left(it.next()?.1)).min();
        soonest.map_or(Instant::MAX, |it| clocks.now + Duration::from_nanos(it))
    }

    /// In order of creation.
    pub fn take_due(&mut self, clocks: Clocks) -> Vec<Expiry> {
        let expire = |(ordinal, timer): (u64, &Timer)| {
            let Schedule { first, interval } = timer.schedule?;
            let late = timer.base.read(clocks).checked_sub(first)?;
            let count = late.checked_div(interval).unwrap_or(0) + 1;
            let first = first.saturating_add(count.saturating_mul(interval));
            let next = (interval > 0 && !timer.is_closed()).then_some(Schedule { first, interval });
            Some((ordinal, (Expiry { id: timer.id, effect: timer.effect.clone(), count }, next)))
        };
        let due =
            BTreeMap::from_iter(self.by_base().into_iter().flat_map(|it| it.map_while(expire)));
        due.values().for_each(|(expiry, next)| self.set(expiry.id, *next));
        due.into_values().map(|(expiry, _)| expiry).collect()
    }
}
