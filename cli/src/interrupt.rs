//! SIGINT, SIGTERM and SIGHUP end the runs, and leave the command to write what it has.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;
use verbsim_scenarios::RunError;

#[cfg(unix)]
const SIGNALS: &[c_int] = &[SIGINT, SIGTERM, signal_hook::consts::SIGHUP];
#[cfg(not(unix))]
const SIGNALS: &[c_int] = &[SIGINT, SIGTERM];

/// A Ctrl-C this long after the first signal ends the process at once. One that comes sooner is an
/// echo: `timeout` signals its child, and then their group.
const ECHO_MS: u64 = 200;

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Gives the flag that the signals set from now on. Call it once, when nothing is left to read or
/// to open: no wait for those heeds the flag.
pub fn catch() -> Result<Arc<AtomicBool>, RunError> {
    static FIRST_MS: AtomicU64 = AtomicU64::new(u64::MAX);
    let start = Instant::now();
    // A script's background jobs all start with SIGINT ignored, and it may still send them one.
    for &signal in SIGNALS.iter().filter(|it| **it == SIGINT || !os::is_ignored(**it)) {
        let stop = Arc::clone(&STOP);
        let action = move || {
            let now = start.elapsed().as_millis() as u64;
            let first = FIRST_MS.fetch_min(now, Ordering::SeqCst);
            if !stop.swap(true, Ordering::SeqCst) {
                os::set_deadline();
            } else if signal == SIGINT && now.saturating_sub(first) >= ECHO_MS {
                let _ = low_level::emulate_default_handler(signal);
            }
        };
        // SAFETY: the action uses only atomics and calls that are safe in a signal handler.
        let caught = unsafe { low_level::register(signal, action) };
        caught
            .map_err(|why| RunError::Environment(format!("cannot catch signal {signal}: {why}")))?;
    }
    Ok(Arc::clone(&STOP))
}

pub fn has_come() -> bool {
    STOP.load(Ordering::SeqCst)
}

#[cfg(unix)]
mod os {
    use super::c_int;

    /// As `nohup` leaves SIGHUP. A handler would also take that from the run's programs.
    pub fn is_ignored(signal: c_int) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes to it.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    }

    /// An output whose reader has stalled must not keep the process for good.
    pub fn set_deadline() {
        const SECONDS: u32 = 60;
        // SAFETY: it takes no pointer.
        unsafe { libc::alarm(SECONDS) };
    }
}

#[cfg(not(unix))]
mod os {
    pub fn is_ignored(_: super::c_int) -> bool {
        false
    }

    pub fn set_deadline() {}
}
