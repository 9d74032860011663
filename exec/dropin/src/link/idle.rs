//! Tells a thread that waits by polling from one that is at work.

use crate::protocol::system::{Idle, What};

/// A parked poller is woken by its next event, or after a share of the time that it has been idle.
/// The share is smaller for one that waits for something of which no event tells, such as a time.
const BACK_OFF_DIVISOR: u32 = 8;
const FINE_BACK_OFF_DIVISOR: u32 = 32;
/// How often a thread may find the same thing empty again before it is parked, at least.
const LEAST_LAPS: u64 = 2;
/// It gets more laps as its pauses grow, and many more after a second. They are cheaper than
/// hand-offs, and let a loop that counts its polls end before the run's time does.
const LAP_TIME: u64 = 2500;
const LAPS_PER_IDLE_TIME: u64 = 512;
const LONG_IDLE: u64 = 1_000_000_000;
const LAPS_PER_LONG_IDLE_TIME: u64 = 32_768;
/// Programs at work read the clock too, so it takes many readings in a row to look like waiting.
const FREE_CLOCK_READINGS: u32 = 64;

/// Finds the loop in a run of fruitless calls, by Brent's method. So a thread that polls many
/// queues in turn is parked once a lap, and not once a queue.
#[derive(Clone, Copy)]
pub struct IdleLoop {
    since: u64,
    divisor: u32,
    anchor: Option<What>,
    steps: u32,
    patience: u32,
    laps: u32,
    clock_readings: u32,
}

impl IdleLoop {
    pub fn new(since: u64) -> Self {
        let divisor = BACK_OFF_DIVISOR;
        Self { since, divisor, anchor: None, steps: 0, patience: 0, laps: 0, clock_readings: 0 }
    }

    pub fn is_long(&self, now: u64) -> bool {
        now.saturating_sub(self.since) > LONG_IDLE / 100
    }

    pub fn request(&mut self, what: What) -> Idle {
        self.refine(what);
        Idle { what, since: self.since, divisor: self.divisor }
    }

    #[inline]
    fn refine(&mut self, what: What) {
        if !matches!(what, What::Cq(_) | What::Events(_) | What::FullQueue) {
            self.divisor = FINE_BACK_OFF_DIVISOR;
        }
    }

    #[inline]
    fn free_laps(&self, now: u64) -> u64 {
        let idle = now.saturating_sub(self.since);
        let laps = if idle > LONG_IDLE { LAPS_PER_LONG_IDLE_TIME } else { LAPS_PER_IDLE_TIME };
        (laps.min(idle / LAP_TIME) / u64::from(self.divisor)).max(LEAST_LAPS)
    }

    /// Says what to park on, if it is time to.
    #[inline]
    pub fn note(&mut self, what: What, now: u64) -> Option<What> {
        self.refine(what);
        if what == What::Clock {
            self.clock_readings = (self.clock_readings + 1) % FREE_CLOCK_READINGS;
            return (self.clock_readings == 0).then_some(what);
        }
        (self.steps, self.clock_readings) = (self.steps + 1, 0);
        if self.anchor == Some(what) {
            let is_last = u64::from(self.laps) + 1 >= self.free_laps(now);
            (self.steps, self.laps) = (0, if is_last { 0 } else { self.laps + 1 });
            return (self.laps == 0).then_some(what);
        }
        if self.steps >= self.patience {
            (self.anchor, self.steps, self.laps) = (Some(what), 0, 0);
            self.patience = self.patience.saturating_mul(2).max(1);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which polls, counted from 1, park a thread that polls `queues` queues in turn.
    fn parks(queues: u64, polls: u64) -> Vec<u64> {
        let mut idle = IdleLoop::new(0);
        (1..=polls).filter(|poll| idle.note(What::Cq(poll % queues), 0).is_some()).collect()
    }

    #[test]
    fn the_third_empty_poll_in_a_row_parks() {
        assert_eq!(parks(1, 5), [3, 5]);
    }

    #[test]
    fn every_queue_is_polled_between_two_parks() {
        let parks = parks(50, 1000);
        assert!(parks.len() > 2 && parks[0] > 50, "{parks:?}");
        assert!(parks.windows(2).all(|pair| pair[1] - pair[0] >= 50), "{parks:?}");
    }
}
