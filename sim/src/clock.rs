//! Virtual time, which jumps from one timer to the next.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use verbsim_verbs::Instant;
use verbsim_verbs::raw::{CmIdHandle, CqHandle, QpHandle, ThreadHandle};

use crate::host::HostId;
use crate::net::PortId;

/// Something to do at a set time. Its subject may be gone by then.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Timer {
    /// A packet reaches the port.
    Arrival(PortId),
    /// The port's link is free again.
    LinkFree(PortId),
    /// The queue pair has something to send.
    Doorbell(QpHandle),
    AckTimeout(QpHandle),
    /// The queue pairs of an overrun CQ fail.
    Overrun(CqHandle),
    /// The id's lookup finishes, its message goes unanswered, or its timewait ends.
    Cm(CmIdHandle),
    /// The id's multicast joins finish.
    CmJoin(CmIdHandle),
    /// The thread's call has taken its time, or what it waits for may have happened.
    Wake(ThreadHandle),
    /// The thread's wait runs out.
    Deadline(ThreadHandle),
    /// The fault with this index strikes.
    Strike(usize),
    /// The fault with this index ends.
    Heal(usize),
    /// The host comes back from the crash that ended this incarnation.
    Restart(HostId, u32),
    /// A late completion is due in the CQ.
    LateCompletion(CqHandle),
    /// A late asynchronous or CM event is due.
    LateEvent,
}

struct Entry {
    at: Instant,
    /// Breaks ties in the order of scheduling.
    serial: u64,
    timer: Timer,
}

// Reversed, so that the heap's greatest is the earliest.
impl Ord for Entry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (other.at, other.serial).cmp(&(self.at, self.serial))
    }
}

impl PartialOrd for Entry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub(crate) struct Clock {
    now: Instant,
    timers: BinaryHeap<Entry>,
    scheduled: u64,
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    #[inline]
    pub fn schedule(&mut self, at: Instant, timer: Timer) {
        self.scheduled += 1;
        self.timers.push(Entry { at: at.max(self.now), serial: self.scheduled, timer });
    }

    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        self.timers.peek().map(|entry| entry.at)
    }

    /// Moves to the next timer, unless it is after `limit`.
    #[inline]
    pub fn advance(&mut self, limit: Instant) -> Option<Timer> {
        self.next_due().filter(|due| *due <= limit)?;
        let entry = self.timers.pop()?;
        self.now = entry.at;
        Some(entry.timer)
    }

    /// Moves to `time` if no timer is due by then, and says whether it did.
    #[inline]
    pub fn skip_to(&mut self, time: Instant) -> bool {
        let clear = self.next_due().is_none_or(|due| due > time);
        if clear {
            self.now = self.now.max(time);
        }
        clear
    }
}

/// A timer that is cheap to postpone or cancel: its entry stays queued, and is put back for the
/// later time only when it comes up.
#[derive(Debug)]
pub(crate) struct Alarm {
    due: Instant,
    queued: Instant,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { due: Instant::MAX, queued: Instant::MAX }
    }
}

impl Alarm {
    #[inline]
    pub fn set(&mut self, clock: &mut Clock, due: Instant, timer: Timer) {
        self.due = due.max(clock.now);
        if self.due < self.queued {
            self.queued = self.due;
            clock.schedule(self.due, timer);
        }
    }

    #[inline]
    pub fn cancel(&mut self) {
        self.due = Instant::MAX;
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.due != Instant::MAX
    }

    /// Call when `timer` comes up. Says whether the alarm is really due, and if so cancels it.
    #[inline]
    pub fn rings(&mut self, clock: &mut Clock, timer: Timer) -> bool {
        if self.queued != clock.now {
            return false;
        }
        self.queued = Instant::MAX;
        let rings = self.due <= clock.now;
        if rings {
            self.cancel();
        } else {
            self.set(clock, self.due, timer);
        }
        rings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_rings_once_at_the_last_time_that_it_was_set_to() {
        let (mut clock, mut alarm) = (Clock::default(), Alarm::default());
        for due in [20, 10, 40, 30] {
            alarm.set(&mut clock, Instant::from_nanos(due), Timer::Strike(0));
        }
        let mut rung = Vec::new();
        while let Some(timer) = clock.advance(Instant::MAX) {
            if alarm.rings(&mut clock, timer) {
                rung.push(clock.now().as_nanos());
            }
        }
        assert_eq!(rung, [30]);
    }
}
