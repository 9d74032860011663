//! The running thread's clock, and whether that thread is at work or only polling.
//!
//! One page holds this for a whole run, since one thread runs at a time. The scheduler fills it in
//! before each turn, and the library and the scheduler note calls in it with the same code. A
//! program can overwrite it, so no value may cause a panic.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::system::What;

/// What a post, a poll or a reading of the clock takes, in nanoseconds. The simulator agrees.
pub const QUICK_CALL: u64 = 25;
/// A second, in nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
/// Every run starts at 08:00 UTC on 15 January 2027.
pub const EPOCH: u64 = 1_800_000_000 * SECOND;
/// Its machines have then been up for an hour.
pub const UPTIME: u64 = 3600 * SECOND;
/// Programs at work read the clock too, so it takes this many readings in a row to look like a poll.
pub const READINGS_PER_POLL: u64 = 64;

/// How often a thread may find the same thing empty again before it is parked.
const FREE_LAPS: u64 = 2;

/// What a clock showed when the run began; or `None` unless it is one of the machine's.
#[inline]
pub fn origin(clock: i32) -> Option<u64> {
    match clock {
        // REALTIME, and its COARSE, ALARM and TAI kinds.
        0 | 5 | 8 | 11 => Some(EPOCH),
        // MONOTONIC, its RAW and COARSE kinds, BOOTTIME and its ALARM kind.
        1 | 4 | 6 | 7 | 9 => Some(UPTIME),
        _ => None,
    }
}

/// A number that two processes take turns with.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    /// Reads it.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Writes it.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

macro_rules! words {
    ($($(#[$doc:meta])* $visibility:vis $name:ident,)*) => {
        /// See the [module](self). Times are nanoseconds since the run began.
        #[derive(Debug, Default)]
        #[repr(C)]
        pub struct Pace {
            $($(#[$doc])* $visibility $name: Word,)*
        }

        impl Pace {
            /// Makes it the same as another.
            #[inline]
            pub fn copy_from(&self, other: &Self) {
                $(self.$name.set(other.$name.get());)*
            }
        }
    };
}

words! {
    /// The thread's time.
    pub now,
    /// The latest reading of any thread. Threads run a little ahead of each other, but none may
    /// see time go back.
    pub latest,
    /// The thread must let the fabric catch up once its time passes this.
    pub horizon,
    /// How many readings of the clock may follow before they count as a poll.
    pub free_readings,
    /// How many empty polls the thread's last pause has already taken the time for.
    pub credit,
    /// Whether a fault may switch threads at a lock.
    pub varies_schedule,
    /// Whether a thread spins on a lock.
    pub has_lock_waiters,
    /// When the thread last got something done, if it has only polled since.
    pub idle_since,
    /// Whether it polls something of which no event tells.
    pub polls_blindly,
    /// Whether it has read the clock meanwhile.
    pub reads_clock,
    // The search for its loop, by Brent's method. So a thread that polls many queues in turn is
    // parked once a lap, and not once a queue. The power of two is 0 while the thread is at work.
    anchor,
    steps,
    power,
    laps,
}

/// What a thread must do after an empty poll.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// Go on.
    Nothing,
    /// Let the fabric catch up.
    Yield,
    /// Be parked.
    Park,
}

impl Pace {
    /// Moves the thread's time on.
    #[inline]
    pub fn spend(&self, nanos: u64) {
        self.now.set(self.now.get().saturating_add(nanos));
    }

    /// The time to count a timeout from.
    #[inline]
    pub fn time(&self) -> u64 {
        self.now.get().max(self.latest.get())
    }

    /// Reads the clock, which takes time. `weight` is as for [`note`](Self::note).
    #[inline]
    pub fn read_clock(&self, weight: u64) -> (u64, Due) {
        self.spend(QUICK_CALL);
        let reading = self.now.get().max(self.latest.get().saturating_add(1));
        self.latest.set(reading);
        self.reads_clock.set(1);
        self.credit.set(self.credit.get().saturating_sub(weight));
        let Some(left) = self.free_readings.get().checked_sub(1) else {
            return (reading, self.note(What::Clock, 0));
        };
        self.free_readings.set(left);
        (reading, self.horizon_due())
    }

    /// Notes that the thread got something done.
    #[inline]
    pub fn progress(&self) {
        self.power.set(0);
        self.credit.set(0);
        self.free_readings.set(READINGS_PER_POLL - 1);
    }

    /// Whether the thread has only polled since it last got something done.
    pub fn is_idle(&self) -> bool {
        self.power.get() != 0
    }

    /// Whether a fault may switch threads at a lock now. Laps that are paid for only repeat others.
    #[inline]
    pub fn may_switch(&self) -> bool {
        self.varies_schedule.get() != 0 && self.credit.get() == 0
    }

    /// Takes `weight` from the credit, and says whether there was any.
    #[inline]
    pub fn take_credit(&self, weight: u64) -> bool {
        let credit = self.credit.get();
        self.credit.set(credit.saturating_sub(weight));
        self.free_readings.set(READINGS_PER_POLL - 1);
        credit > 0
    }

    /// Notes that the thread looked at something in vain, which counts as `weight` empty polls.
    #[inline]
    pub fn note(&self, what: What, weight: u64) -> Due {
        if !self.is_idle() {
            self.idle_since.set(self.now.get());
            self.polls_blindly.set(0);
            self.reads_clock.set(0);
            self.move_anchor(what, 1);
        } else if !self.take_credit(weight) && self.ends_last_lap(what) {
            return Due::Park;
        }
        self.free_readings.set(READINGS_PER_POLL - 1);
        if !matches!(what, What::Cq(_) | What::Events(_) | What::FullQueue) {
            self.polls_blindly.set(1);
        }
        self.horizon_due()
    }

    #[inline]
    fn ends_last_lap(&self, what: What) -> bool {
        let steps = self.steps.get().saturating_add(1);
        self.steps.set(steps);
        if self.anchor.get() == what.key() {
            self.steps.set(0);
            self.laps.set(self.laps.get().wrapping_add(1) % FREE_LAPS);
            return self.laps.get() == 0;
        }
        if steps >= self.power.get() {
            self.move_anchor(what, self.power.get().saturating_mul(2));
        }
        false
    }

    #[inline]
    fn move_anchor(&self, what: What, power: u64) {
        self.anchor.set(what.key());
        self.power.set(power);
        self.steps.set(0);
        self.laps.set(0);
    }

    #[inline]
    fn horizon_due(&self) -> Due {
        if self.now.get() > self.horizon.get() { Due::Yield } else { Due::Nothing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which polls, counted from 1, park a thread that polls `queues` queues in turn.
    fn parks(pace: &Pace, queues: u64, polls: u64) -> Vec<u64> {
        (1..=polls).filter(|poll| pace.note(What::Cq(poll % queues), 1) == Due::Park).collect()
    }

    #[test]
    fn the_third_empty_poll_in_a_row_parks() {
        assert_eq!(parks(&Pace::default(), 1, 5), [3, 5]);
    }

    #[test]
    fn every_queue_is_polled_between_two_parks() {
        let parks = parks(&Pace::default(), 50, 1000);
        assert!(parks.len() > 2 && parks[0] > 50, "{parks:?}");
        assert!(parks.windows(2).all(|pair| pair[1] - pair[0] >= 50), "{parks:?}");
    }

    #[test]
    fn polls_that_a_pause_has_paid_for_do_not_park() {
        let pace = Pace::default();
        assert_eq!(parks(&pace, 1, 3), [3]);
        pace.credit.set(100);
        assert_eq!(parks(&pace, 1, 103), [102]);
    }
}
