//! Replaying a thread's log of requests, which its program can overwrite with anything.

use std::time::Duration;

use verbsim_dropin::protocol::Reader;
use verbsim_dropin::protocol::mailbox::Entry;
use verbsim_sim::guest::Machine;
use verbsim_verbs::{Instant, Result};

/// No thread gets this far ahead, unless it has overwritten its log.
const ABSURD_LEAD: Duration = Duration::from_secs(1);

/// Whether a time that a program gave could be its running thread's.
#[inline]
pub(crate) fn is_plausible(machine: &Machine, time: Instant) -> bool {
    time <= machine.now() + ABSURD_LEAD
}

/// Moves the running thread on to such a time, if it is plausible.
#[inline]
pub(crate) fn spend_until(machine: &Machine, time: u64) -> Option<()> {
    let time = Instant::from_nanos(time);
    is_plausible(machine, time).then(|| machine.spend_until(time))
}

/// Serves each entry at its time, and gives the last one's outcome; or `None` at a malformed one.
#[inline]
pub(crate) fn replay(
    machine: &Machine,
    log: &[u8],
    mut serve: impl FnMut(u16, &[u8]) -> Option<Result<()>>,
) -> Option<Result<()>> {
    let (mut entries, mut outcome) = (Reader(log), Ok(()));
    while !entries.0.is_empty() {
        let Entry { code, at, body } = entries.get()?;
        spend_until(machine, at)?;
        outcome = serve(code, body)?;
    }
    Some(outcome)
}
