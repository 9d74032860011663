//! The clock that programs read, which never goes back, and the slack of their timers.

use std::cell::Cell;
use std::time::Duration;

use verbsim_sim::guest::Machine;
use verbsim_verbs::Instant;

/// A program that hangs in a loop of very short sleeps would take hours to reach the run's timeout.
/// So after this many with no packet on the fabric, each lasts a coarse kernel's tick at least.
const TIMEOUTS_ON_TIME: u32 = 100_000;
const COARSE_TICK: Duration = Duration::from_micros(250);

pub(crate) struct Timekeeper {
    machine: Machine,
    /// The latest time that any thread has read.
    latest: Cell<Instant>,
    /// The fabric's count of packets, and how many timeouts have ended since that changed.
    timeouts: Cell<(u64, u32)>,
}

impl Timekeeper {
    pub fn new(machine: Machine) -> Self {
        Self { machine, latest: Cell::default(), timeouts: Cell::default() }
    }

    #[inline]
    pub fn latest_reading(&self) -> Instant {
        self.latest.get()
    }

    #[inline]
    pub fn note_reading(&self, reading: Instant) {
        self.latest.set(self.latest.get().max(reading));
    }

    /// The time to count a timeout from. No thread has read a later one.
    pub fn time(&self) -> Instant {
        self.machine.now().max(self.latest.get())
    }

    /// A time that is later than any that has been read, in nanoseconds.
    pub fn stamp(&self) -> u64 {
        self.latest.set(self.time() + Duration::from_nanos(1));
        self.latest.get().as_nanos()
    }

    fn timeouts_since_a_packet(&self) -> u32 {
        let (packets, count) = self.timeouts.get();
        if packets == self.machine.packets() { count } else { 0 }
    }

    pub fn note_timeout(&self) {
        self.timeouts
            .set((self.machine.packets(), self.timeouts_since_a_packet().saturating_add(1)));
    }

    /// When a timeout that is due at `deadline` ends.
    pub fn add_slack(&self, deadline: Instant) -> Instant {
        let is_coarse = self.timeouts_since_a_packet() > TIMEOUTS_ON_TIME;
        if is_coarse { deadline.max(self.machine.now() + COARSE_TICK) } else { deadline }
    }
}
