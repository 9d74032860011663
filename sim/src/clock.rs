//! Virtual time, which jumps from one timer to the next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use verbsim_verbs::Instant;
use verbsim_verbs::raw::{CmIdHandle, CqHandle, QpHandle, ThreadHandle};

use crate::id::{FaultId, HostId, PortId};

/// Arithmetic in plain nanoseconds, which spares each packet the conversions of a `Duration`.
pub(crate) trait After {
    fn after(self, nanos: u64) -> Self;
}

impl After for Instant {
    #[inline(always)]
    fn after(self, nanos: u64) -> Self {
        Self::from_nanos(self.as_nanos().saturating_add(nanos))
    }
}

/// Something to do at a set time. Its subject may be gone by then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// A packet reaches the port.
    Arrival(PortId),
    /// The port's link is free again.
    LinkFree(PortId),
    /// Something is due in the switches.
    Switches,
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
    /// The fault strikes.
    Strike(FaultId),
    /// The fault ends.
    Heal(FaultId),
    /// The host comes back from the crash that ended this incarnation.
    Restart(HostId, u32),
    /// A late completion is due in the CQ.
    LateCompletion(CqHandle),
    /// The bytes of a WRITE that were held back are due.
    Landing(QpHandle),
    /// A late asynchronous or CM event is due.
    LateEvent,
    /// A Rust program's TCP segment is sent, arrives, or is answered.
    Socket(verbsim_verbs::raw::SocketHandle),
    /// The guests' sockets have something to do.
    GuestAlarm,
}

/// The earliest is the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    at: Instant,
    /// Breaks ties in the order of scheduling.
    serial: u64,
    timer: Timer,
}

/// So many timers are kept in order. A busy pair of hosts has about ten.
const MOST_SOON: usize = 24;

/// A place in the order of scheduling, kept for timers that a higher layer is yet to set. Thus it
/// makes no difference to a run how soon that layer reads the outbox.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ticket(u64);

/// More than a process has threads to wake.
const TIMERS_PER_TICKET: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Clock {
    now: Instant,
    /// The earliest timers, with the next at the end. Most new ones belong near there, and go in
    /// and out at a third of a heap's cost. It is empty only if `later` is too.
    soon: Vec<Entry>,
    later: BinaryHeap<Reverse<Entry>>,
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
        let entry = Entry { at: at.max(self.now), serial: self.scheduled, timer };
        if self.soon.len() == MOST_SOON || !self.later.is_empty() {
            return self.insert(entry);
        }
        self.insert_soon(entry, |other| other.at <= entry.at);
    }

    #[inline]
    pub fn take_ticket(&mut self) -> Ticket {
        self.scheduled += TIMERS_PER_TICKET;
        Ticket(self.scheduled - TIMERS_PER_TICKET)
    }

    /// Sets a timer as if that had been done when the ticket was taken.
    pub fn schedule_with(&mut self, ticket: &mut Ticket, at: Instant, timer: Timer) {
        ticket.0 += 1;
        self.insert(Entry { at: at.max(self.now), serial: ticket.0, timer });
    }

    #[inline(always)]
    fn insert_soon(&mut self, entry: Entry, is_earlier: impl Fn(&Entry) -> bool) {
        let mut place = self.soon.len();
        self.soon.push(entry);
        while place > 0 && is_earlier(&self.soon[place - 1]) {
            self.soon[place] = self.soon[place - 1];
            place -= 1;
        }
        self.soon[place] = entry;
    }

    #[inline(never)]
    fn insert(&mut self, entry: Entry) {
        if self.later.peek().is_some_and(|first| first.0 < entry) {
            return self.later.push(Reverse(entry));
        }
        self.insert_soon(entry, |other| *other < entry);
        if self.soon.len() > MOST_SOON {
            self.later.push(Reverse(self.soon.remove(0)));
        }
    }

    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        self.soon.last().map(|entry| entry.at)
    }

    /// Whether all the timers up to `end` pass a test. In doubt they do not.
    pub fn all_until(&self, end: Instant, test: impl Fn(Instant, Timer) -> bool) -> bool {
        self.later.peek().is_none_or(|first| first.0.at > end)
            && self.soon.iter().rev().take_while(|it| it.at <= end).all(|it| test(it.at, it.timer))
    }

    /// Moves to the next timer, unless it is after `limit`.
    #[inline(always)]
    pub fn advance(&mut self, limit: Instant) -> Option<Timer> {
        let entry = self.soon.pop_if(|entry| entry.at <= limit)?;
        if self.soon.is_empty() {
            self.refill();
        }
        self.now = entry.at;
        Some(entry.timer)
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.soon.extend(self.later.pop().map(|first| first.0));
    }

    /// Removes timers, at the cost of a look at each. An [`Alarm`] is cheaper.
    pub fn cancel(&mut self, is_meant: impl Fn(Timer) -> bool) {
        self.soon.retain(|entry| !is_meant(entry.timer));
        self.later.retain(|Reverse(entry)| !is_meant(entry.timer));
        if self.soon.is_empty() {
            self.refill();
        }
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
    #[inline(always)]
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

    /// Whether the clock has an entry for it.
    pub fn is_queued(&self) -> bool {
        self.queued != Instant::MAX
    }

    /// Call when `timer` comes up. Says whether the alarm is really due, and if so cancels it.
    #[inline(always)]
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
    use crate::decision::Draw;

    #[test]
    fn timers_come_by_time_and_then_in_the_order_that_they_were_set() {
        for pending in [1, MOST_SOON - 1, MOST_SOON, MOST_SOON + 1, 20 * MOST_SOON] {
            let (mut clock, mut expected) = (Clock::default(), std::collections::BTreeSet::new());
            for number in 0..5000 {
                let draw = Draw::new(u64::from(number), "timers");
                let at = clock.now().after(draw.up_to(1 << draw.and(1).up_to(8)));
                clock.schedule(at, Timer::Strike(FaultId(number)));
                expected.insert((at, number));
                while expected.len() > pending || draw.and(expected.len() as u64).chance(0.1) {
                    let fired = clock.advance(Instant::MAX).map(|timer| match timer {
                        Timer::Strike(FaultId(number)) => (clock.now(), number),
                        other => panic!("{other:?} was never set"),
                    });
                    assert_eq!(fired, expected.pop_first());
                    if fired.is_none() {
                        break;
                    }
                }
            }
        }
    }

    #[test]
    fn a_timer_that_is_set_with_a_ticket_ties_as_if_it_had_been_set_then() {
        for others in [0, 2 * MOST_SOON as u32] {
            let (mut clock, at) = (Clock::default(), Instant::from_nanos(5));
            clock.schedule(at, Timer::Strike(FaultId(0)));
            let mut ticket = clock.take_ticket();
            (3..4 + others).for_each(|number| clock.schedule(at, Timer::Strike(FaultId(number))));
            (1..3).for_each(|it| clock.schedule_with(&mut ticket, at, Timer::Strike(FaultId(it))));
            for expected in 0..4 + others {
                let timer = clock.advance(at);
                assert!(matches!(timer, Some(Timer::Strike(it)) if it.0 == expected), "{timer:?}");
            }
        }
    }

    #[test]
    fn an_alarm_rings_once_at_the_last_time_that_it_was_set_to() {
        let (mut clock, mut alarm) = (Clock::default(), Alarm::default());
        for due in [20, 10, 40, 30] {
            alarm.set(&mut clock, Instant::from_nanos(due), Timer::LateEvent);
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
