//! Waits between attempts.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(500);

/// A wait that doubles with each failure in a row.
#[derive(Debug, Default)]
pub(crate) struct Backoff(Option<Duration>);

impl Backoff {
    /// Whether the last attempt failed.
    pub fn is_failing(&self) -> bool {
        self.0.is_some()
    }

    /// Notes a failure, and gives the wait before the next attempt.
    pub fn fail(&mut self) -> Duration {
        *self.0.insert(self.0.map_or(FIRST, |wait| LONGEST.min(wait * 2)))
    }

    pub fn succeed(&mut self) {
        self.0 = None;
    }
}
