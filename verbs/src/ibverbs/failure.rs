//! Turns the libraries' return values into errors that say why.

use std::ffi::c_int;
use std::{fmt, fs, io};

use super::library::Ptr;
use super::os;
use crate::{Errno, Error, Result};

/// What some errnos mean for a certain call.
pub type Causes<'a> = &'a [(Errno, &'a str)];

/// The errno of a call that gives 0, or else an errno, its negative, or -1 with `errno` set.
#[inline]
pub fn status(code: c_int) -> Result<(), Errno> {
    match code {
        0 => Ok(()),
        -1 => Err(os::errno()),
        _ => Err(Errno(code.saturating_abs())),
    }
}

/// The result of a call that gives an object, or null with `errno` set.
pub fn object<T>(pointer: *mut T) -> Result<Ptr<T>, Errno> {
    Ptr::new(pointer).ok_or_else(os::errno)
}

/// Checks a [`status`], and [explains](explain) a failure.
#[inline]
pub fn check(code: c_int, call: impl fmt::Display, causes: Causes<'_>) -> Result<()> {
    status(code).map_err(|errno| explain(errno, call, causes))
}

/// An error with the listed cause of `errno`, or failing that the system's words for it.
#[cold]
pub fn explain(errno: Errno, call: impl fmt::Display, causes: Causes<'_>) -> Error {
    if let Some((_, cause)) = causes.iter().find(|(known, _)| *known == errno) {
        return Error::new(errno, format!("{call}: {cause}"));
    }
    let text = io::Error::from_raw_os_error(errno.0).to_string().to_lowercase();
    Error::new(errno, format!("{call}: {}", text.split(" (os error").next().unwrap_or(&text)))
}

/// An `EINVAL` of the backend's own.
#[cold]
pub fn invalid(call: impl fmt::Display, cause: impl fmt::Display) -> Error {
    Error::new(Errno::EINVAL, format!("{call}: {cause}"))
}

/// As [`explain`], for a call that pins about `bytes` of memory.
#[cold]
pub fn explain_pinning(
    errno: Errno,
    call: impl fmt::Display,
    bytes: u64,
    causes: Causes<'_>,
) -> Error {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let exceeded = os::memlock_limit().filter(|&limit| exceeds(limit, bytes, &status));
    let (Errno::ENOMEM | Errno::EPERM, Some(limit)) = (errno, exceeded) else {
        return explain(errno, call, causes);
    };
    let cause = format!("this process may lock only {} KiB of memory", limit / 1024);
    let advice = "raise the limit with `ulimit -l unlimited`, `memlock` in \
                  /etc/security/limits.conf, or LimitMEMLOCK in a systemd unit";
    Error::environment(errno, format!("{call}: {cause}; {advice}"))
}

/// Whether pinning `bytes` more would pass `limit`, for the process that has this `/proc` status.
fn exceeds(limit: u64, bytes: u64, status: &str) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    /// A range is pinned in whole pages, at both ends.
    const ROUNDING: u64 = 2 * 4096;
    let field = |name: &str, radix| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.split_whitespace().next()?, radix).ok()
    };
    let exempt = field("CapEff:", 16).is_some_and(|caps| caps & CAP_IPC_LOCK != 0);
    let pinned = field("VmPin:", 10).unwrap_or(0) * 1024;
    !exempt && bytes.saturating_add(pinned + ROUNDING) > limit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_blamed_only_when_it_binds() {
        let user = "VmPin:\t    1000 kB\nCapEff:\t0000000000000000\n";
        assert!(exceeds(1 << 20, 100_000, user));
        assert!(!exceeds(2 << 20, 100_000, user));
        assert!(!exceeds(1 << 20, 100_000, "VmPin:\t    1000 kB\nCapEff:\t000001ffffffffff\n"));
    }
}
