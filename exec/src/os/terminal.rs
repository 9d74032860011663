//! Which group of processes has the terminal that is standard input.

use super::{Pid, child};

/// Whether it is this process's.
pub(crate) fn is_ours() -> bool {
    // SAFETY: neither touches memory.
    unsafe { libc::tcgetpgrp(0) == libc::getpgrp() }
}

/// Gives it to a process that leads a group, until the result is dropped. This thread then takes no
/// more signals.
#[must_use]
pub(crate) fn lend_to(leader: Pid) -> impl Drop {
    // SAFETY: it touches no memory.
    let give = |group| unsafe { libc::tcsetpgrp(0, group) };
    // Taking it back would otherwise stop this process.
    child::set_signal_mask(u64::MAX);
    give(leader);
    // It may have been stopped for using the terminal too soon.
    super::signal_process(leader, libc::SIGCONT);
    scopeguard::guard((), move |()| _ = give(rustix::process::getpgrp().as_raw_pid()))
}
