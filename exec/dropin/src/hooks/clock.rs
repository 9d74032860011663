//! Clocks. All of them show virtual time, and move on with each reading.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::link;

pub const SECOND: u64 = 1_000_000_000;
pub const CLOCK_REALTIME: c_int = 0;
pub const CLOCK_MONOTONIC: c_int = 1;

/// Every run starts at 08:00 UTC on 15 January 2027, on machines that have been up for an hour.
const EPOCH: u64 = 1_800_000_000 * SECOND;
const UPTIME: u64 = 3600 * SECOND;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanos: i64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub micros: i64,
}

impl Timespec {
    pub fn new(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND) as i64, nanos: (nanos % SECOND) as i64 }
    }

    /// `None` if the kernel would refuse it.
    pub fn as_nanos(self) -> Option<u64> {
        let nanos = u64::try_from(self.nanos).ok().filter(|nanos| *nanos < SECOND)?;
        Some(u64::try_from(self.seconds).ok()?.saturating_mul(SECOND).saturating_add(nanos))
    }
}

impl Timeval {
    pub fn new(nanos: u64) -> Self {
        Self { seconds: (nanos / SECOND) as i64, micros: (nanos % SECOND / 1000) as i64 }
    }

    pub fn as_nanos(self) -> Option<u64> {
        let nanos = u64::try_from(self.micros).ok()?.saturating_mul(1000);
        Some(u64::try_from(self.seconds).ok()?.saturating_mul(SECOND).saturating_add(nanos))
    }
}

/// What a clock showed when the run began.
pub fn origin(clock: c_int) -> u64 {
    match clock {
        // REALTIME, and its COARSE, ALARM and TAI kinds.
        0 | 5 | 8 | 11 => EPOCH,
        // MONOTONIC, its RAW and COARSE kinds, BOOTTIME and its ALARM kind.
        1 | 4 | 6 | 7 | 9 => UPTIME,
        // Processor time.
        _ => 0,
    }
}

/// Threads run a little ahead of each other, but none may see time go back.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// Reads the run's time, unless it is real.
#[inline]
pub fn read() -> Option<u64> {
    if !link::is_virtual() {
        return None;
    }
    let now = link::enter().map_or_else(|_| link::last_known_time(), |mut turn| turn.read_clock());
    Some(LATEST.fetch_max(now, Ordering::Relaxed).max(now))
}

/// The time to count a timeout from, if it is to be virtual.
pub fn now() -> Option<u64> {
    link::enter_virtual().map(|turn| turn.now().max(LATEST.load(Ordering::Relaxed)))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Timespec) -> c_int {
    // SAFETY: the caller's pointer is valid.
    unsafe {
        match read() {
            Some(now) if !time.is_null() => *time = Timespec::new(origin(clock) + now),
            _ => return real!(clock_gettime: fn(c_int, *mut Timespec) -> c_int)(clock, time),
        }
    }
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn gettimeofday(time: *mut Timeval, zone: *mut [c_int; 2]) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let Some(now) = read() else {
            return real!(gettimeofday: fn(*mut Timeval, *mut c_void) -> c_int)(time, zone.cast());
        };
        if let Some(time) = time.as_mut() {
            *time = Timeval::new(EPOCH + now);
        }
        if let Some(zone) = zone.as_mut() {
            *zone = [0; 2];
        }
    }
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn time(copy: *mut i64) -> i64 {
    // SAFETY: the caller's pointer is null or valid.
    unsafe {
        let Some(now) = read() else { return real!(time: fn(*mut i64) -> i64)(copy) };
        let seconds = ((EPOCH + now) / SECOND) as i64;
        if let Some(copy) = copy.as_mut() {
            *copy = seconds;
        }
        seconds
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn timespec_get(time: *mut Timespec, base: c_int) -> c_int {
    const TIME_UTC: c_int = 1;
    // SAFETY: the caller's pointer is valid.
    if base == TIME_UTC && unsafe { clock_gettime(CLOCK_REALTIME, time) } == 0 { base } else { 0 }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn clock() -> i64 {
    // SAFETY: it takes no argument.
    read().map_or_else(|| unsafe { real!(clock: fn() -> i64)() }, |now| (now / 1000) as i64)
}
