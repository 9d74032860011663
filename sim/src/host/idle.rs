//! Telling a thread that polls for nothing from one that gets somewhere.

use std::time::Duration;

use verbsim_verbs::Instant;
use verbsim_verbs::raw::{CqHandle, WaitSource};

/// How often a thread may find the same thing empty before it is parked.
const FREE_LAPS: u32 = 2;
/// A parked poller is woken by its next event, or after this share of the time that it has been
/// idle. So a loop that watches the clock overshoots by 0.4%, and an idle hour is 4,000 laps.
const BACK_OFF_DIVISOR: u32 = 256;
const LEAST_BACK_OFF: Duration = Duration::from_micros(5);
const LEAST_BACK_OFF_WATCHING_CLOCK: Duration = Duration::from_nanos(250);

/// A call that changed nothing and found nothing new, by what it looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Probe {
    Cq(CqHandle),
    Events(WaitSource),
    FullQueue,
    Memory(usize),
    Clock,
    Other,
}

/// Finds the loop in a run of probes, by Brent's method: it holds on to one probe until that comes
/// round again, moving on to a newer one after twice as many each time. So a program that polls
/// many queues in turn is parked once a lap, and not once a queue.
pub(super) struct IdleLoop {
    since: Instant,
    anchor: Probe,
    steps: u32,
    patience: u32,
    laps: u32,
    lap_ended: bool,
    changes_seen: u64,
    watches_clock: bool,
    /// The last probe that tells a reader what the thread is after.
    telling: Probe,
}

impl IdleLoop {
    /// `changes` counts what the thread could have noticed so far.
    pub fn new(since: Instant, probe: Probe, changes: u64) -> Self {
        Self {
            since,
            anchor: probe,
            steps: 0,
            patience: 1,
            laps: 0,
            lap_ended: false,
            changes_seen: changes,
            watches_clock: probe == Probe::Clock,
            telling: probe,
        }
    }

    pub fn step(&mut self, probe: Probe, changes: u64) {
        self.watches_clock |= probe == Probe::Clock;
        if !matches!(probe, Probe::Clock | Probe::Other) {
            self.telling = probe;
        }
        self.steps += 1;
        if probe == self.anchor {
            // A lap during which something happened may have missed it.
            self.laps = if changes == self.changes_seen { self.laps.saturating_add(1) } else { 0 };
            (self.steps, self.changes_seen, self.lap_ended) = (0, changes, true);
        } else if self.steps >= self.patience {
            (self.anchor, self.steps, self.laps, self.changes_seen) = (probe, 0, 0, changes);
            self.patience = self.patience.saturating_mul(2);
        }
    }

    /// Whether the thread has gone round often enough to be parked.
    #[inline(always)]
    pub fn is_spinning(&self) -> bool {
        self.lap_ended && self.laps >= FREE_LAPS
    }

    /// Whether it has gone round a million times with nothing changed.
    pub fn is_endless(&self) -> bool {
        self.laps > 1_000_000
    }

    /// Parks a thread whose time is `now`. Gives what it is after, and when it looks again at last.
    pub fn park(&mut self, now: Instant) -> (Probe, Instant) {
        self.lap_ended = false;
        let least = if self.watches_clock { LEAST_BACK_OFF_WATCHING_CLOCK } else { LEAST_BACK_OFF };
        (self.telling, now + least.max((now - self.since) / BACK_OFF_DIVISOR))
    }
}
