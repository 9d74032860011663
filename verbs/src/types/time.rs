//! The device's clock, and the coded timers of the RC protocol.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A reading of the device's monotonic clock. Arithmetic on it saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// When the clock started: the start of the run, on the simulator.
    pub const ZERO: Self = Self(0);
    /// The end of time.
    pub const MAX: Self = Self(u64::MAX);

    /// The instant this many nanoseconds after the clock started.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock started.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

verbsim_abi::prints! {
    Display for Instant: |it, f| std::fmt::Debug::fmt(&Duration::from_nanos(it.0), f);
}

/// How long an RC requester waits for an answer, as a code from 0 to 31: 4.096 µs × 2^code.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AckTimeout(pub u8);

impl AckTimeout {
    /// The wait, or `None` for code 0, which waits for ever.
    #[inline]
    pub const fn duration(self) -> Option<Duration> {
        match self.0 & 31 {
            0 => None,
            code => Some(Duration::from_nanos(4096 << code)),
        }
    }
}

/// How long a responder with no receive posted asks the requester to wait, as a code from 0 to 31.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RnrTimer(pub u8);

impl RnrTimer {
    /// The wait: from 10 µs for code 1 to 491.52 ms for code 31. Code 0 is the longest, 655.36 ms.
    pub const fn duration(self) -> Duration {
        // From code 2 on, the steps alternate between 2 and 3 times a power of two.
        Duration::from_micros(match self.0 & 31 {
            0 => 655_360,
            1 => 10,
            code => (20 + 10 * (code as u64 & 1)) << (code / 2 - 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_follow_the_protocols_table() {
        let micros = [
            655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920,
            2_560, 3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920,
            122_880, 163_840, 245_760, 327_680, 491_520,
        ];
        for (code, micros) in (0..).zip(micros) {
            assert_eq!(RnrTimer(code).duration(), Duration::from_micros(micros), "code {code}");
        }
    }

    #[test]
    fn ack_timeout_zero_is_never() {
        assert_eq!(AckTimeout(0).duration(), None);
        assert_eq!(AckTimeout(14).duration(), Some(Duration::from_nanos(67_108_864)));
    }
}
