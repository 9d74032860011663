//! Clocks, which here take no system call.

use std::ffi::c_int;

use crate::link;
use crate::protocol::pace::{self, SECOND};
use crate::protocol::system::What;

const CLOCK_REALTIME: c_int = 0;

/// Seconds, and a fraction of one.
type Time = [u64; 2];

/// A clock's reading in nanoseconds, unless that is for the system call to give.
#[inline]
fn read(clock: c_int) -> Option<u64> {
    let (origin, pace) = (pace::origin(clock)?, link::pace()?);
    let (reading, due) = pace.read_clock(1);
    link::give_way(due, What::Clock);
    Some(origin + reading.max(pace.time()))
}

exports! {
    unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Time) -> c_int {
        // SAFETY: the caller's pointer is null or valid.
        unsafe {
            let Some(now) = read(clock).filter(|_| !time.is_null()) else {
                return real!(clock_gettime: fn(c_int, *mut Time) -> c_int)(clock, time);
            };
            *time = [now / SECOND, now % SECOND];
        }
        0
    }

    unsafe extern "C" fn gettimeofday(time: *mut Time, zone: *mut [c_int; 2]) -> c_int {
        // SAFETY: the caller's pointers are null or valid.
        unsafe {
            let Some(now) = read(CLOCK_REALTIME).filter(|_| !time.is_null() && zone.is_null()) else {
                return real!(gettimeofday: fn(*mut Time, *mut [c_int; 2]) -> c_int)(time, zone);
            };
            *time = [now / SECOND, now % SECOND / 1000];
        }
        0
    }

    unsafe extern "C" fn time(copy: *mut u64) -> u64 {
        // SAFETY: the caller's pointer is null or valid.
        unsafe {
            let Some(now) = read(CLOCK_REALTIME) else { return real!(time: fn(*mut u64) -> u64)(copy) };
            if let Some(copy) = copy.as_mut() {
                *copy = now / SECOND;
            }
            now / SECOND
        }
    }
}
