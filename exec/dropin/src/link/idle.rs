//! Tells a thread that waits by polling from one that is at work.

use crate::protocol::system::What;

/// How often a thread may find the same thing empty again before it is parked.
const FREE_LAPS: u32 = 2;
/// After this long it gets more laps, so that a loop which counts its polls ends before the run's
/// time does.
const LONG_IDLE: u64 = 1_000_000_000;
const FREE_LAPS_WHEN_LONG_IDLE: u32 = 128;
/// Programs at work read the clock too, so it takes many readings in a row to look like waiting.
const FREE_CLOCK_READINGS: u32 = 64;

/// Finds the loop in a run of fruitless calls, by Brent's method. So a thread that polls many
/// queues in turn is parked once a lap, and not once a queue.
#[derive(Clone, Copy)]
pub struct IdleLoop {
    pub since: u64,
    anchor: Option<What>,
    steps: u32,
    patience: u32,
    laps: u32,
    clock_readings: u32,
}

impl IdleLoop {
    pub fn new(since: u64) -> Self {
        Self { since, anchor: None, steps: 0, patience: 0, laps: 0, clock_readings: 0 }
    }

    /// Says what to park on, if it is time to.
    #[inline]
    pub fn note(&mut self, what: What, now: u64) -> Option<What> {
        if what == What::Clock {
            self.clock_readings = (self.clock_readings + 1) % FREE_CLOCK_READINGS;
            return (self.clock_readings == 0).then_some(what);
        }
        (self.steps, self.clock_readings) = (self.steps + 1, 0);
        if self.anchor == Some(what) {
            let long_idle = now.saturating_sub(self.since) > LONG_IDLE;
            let free_laps = if long_idle { FREE_LAPS_WHEN_LONG_IDLE } else { FREE_LAPS };
            (self.steps, self.laps) = (0, (self.laps + 1) % free_laps);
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
