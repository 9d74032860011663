//! A process's timers, on simulated time.

use std::ffi::c_int;
use std::fs::File;

use std::rc::Rc;
use std::time::Duration;

use verbsim_verbs::Instant;

use crate::os::{self, Notice};

/// One of a process's timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    pub schedule: Option<Schedule>,
    /// How many expiries its last signal stood for, beyond the first.
    pub overrun: u64,
    has_signalled: bool,
}

impl Timer {
    pub fn new(id: TimerId, base: Base, effect: Effect) -> Self {
        Self { id, base, effect, schedule: None, overrun: 0, has_signalled: false }
    }

    fn is_closed(&self) -> bool {
        matches!(&self.effect, Effect::Count(pipe) if os::has_hung_up(&**pipe))
    }
}

/// In order of creation, since inodes differ from run to run.
#[derive(Default)]
pub(crate) struct Timers {
    all: Vec<Timer>,
    next_posix: c_int,
}

pub(crate) struct Expiry {
    id: TimerId,
    pub effect: Effect,
    pub count: u64,
}

impl Timers {
    pub fn add(&mut self, timer: Timer) {
        self.all.retain(|timer| !timer.is_closed());
        self.all.push(timer);
    }

    pub fn next_posix_id(&mut self) -> c_int {
        self.next_posix = self.next_posix.wrapping_add(1) & c_int::MAX;
        self.next_posix - 1
    }

    pub fn get(&mut self, id: TimerId) -> Option<&mut Timer> {
        self.all.iter_mut().find(|timer| timer.id == id)
    }

    pub fn remove(&mut self, id: TimerId) -> Option<Timer> {
        self.all.iter().position(|timer| timer.id == id).map(|index| self.all.remove(index))
    }

    /// An `exec` deletes those of `timer_create`.
    pub fn forget_posix(&mut self) {
        self.all.retain(|timer| !matches!(timer.id, TimerId::Posix(_)));
    }

    /// Deletes all, and gives the timerfds that are still open in some process.
    pub fn take_timerfds(&mut self) -> Vec<Timer> {
        self.all.drain(..).filter(|it| matches!(it.id, TimerId::Fd(_)) && !it.is_closed()).collect()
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

    /// When to look again. Processor time is taken to pass no faster than the run's.
    pub fn next(&self, clocks: Clocks) -> Instant {
        const PROCESSOR_TICK: u64 = 1_000_000;
        let left = |timer: &Timer| {
            let left = timer.schedule?.first.saturating_sub(timer.base.read(clocks));
            Some(if timer.base == Base::Processor { left.max(PROCESSOR_TICK) } else { left })
        };
        let soonest = self.all.iter().filter_map(left).min();
        soonest.map_or(Instant::MAX, |it| clocks.now + Duration::from_nanos(it))
    }

    pub fn take_due(&mut self, clocks: Clocks) -> Vec<Expiry> {
        let expire = |timer: &mut Timer| {
            let now = timer.base.read(clocks);
            let Schedule { first, interval } = timer.schedule.take_if(|it| it.first <= now)?;
            let count = (now - first).checked_div(interval).unwrap_or(0) + 1;
            if interval > 0 && !timer.is_closed() {
                let first = first.saturating_add(count.saturating_mul(interval));
                timer.schedule = Some(Schedule { first, interval });
            }
            Some(Expiry { id: timer.id, effect: timer.effect.clone(), count })
        };
        self.all.iter_mut().filter_map(expire).collect()
    }
}
