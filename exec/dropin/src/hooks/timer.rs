//! `alarm`, `setitimer` and timerfds, which the coordinator runs on virtual time.

use std::ffi::{c_int, c_uint};
use std::ptr;

use super::clock::{self, SECOND, Timespec, Timeval};
use crate::link::{self, Turn};
use crate::lock::Lock;
use crate::protocol::system::{CreateTimer, GetTimer, Schedule, SetTimer, Timer};
use crate::sys::{self, Errno};

/// `struct itimerval` or `struct itimerspec`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Setting<T> {
    interval: T,
    value: T,
}

const ITIMER_REAL: c_int = 0;

/// The clock of each timerfd, by its inode.
static CLOCKS: Lock<Vec<(u64, c_int)>> = Lock::new(Vec::new());

/// How long a timer has left, and its interval.
fn setting_of<T>(turn: &mut Turn, timer: Timer, unit: fn(u64) -> T) -> Result<Setting<T>, Errno> {
    let (left, interval) = turn.call(&GetTimer { timer })?.map_or((0, 0), |schedule| {
        (schedule.first.saturating_sub(turn.now()).max(1000), schedule.interval)
    });
    Ok(Setting { interval: unit(interval), value: unit(left) })
}

/// Arms a timer to expire `value` after `origin`, or disarms it if that is 0.
fn set(
    turn: &mut Turn,
    timer: Timer,
    setting: Setting<Option<u64>>,
    origin: i128,
) -> Result<(), Errno> {
    let (value, interval) = setting.value.zip(setting.interval).ok_or(sys::EINVAL)?;
    let first = (origin + i128::from(value)).clamp(0, u64::MAX.into()) as u64;
    turn.call(&SetTimer { timer, schedule: (value > 0).then_some(Schedule { first, interval }) })
}

fn status(result: Result<(), Errno>) -> c_int {
    result.map_or_else(sys::fail, |()| 0)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn getitimer(which: c_int, old: *mut Setting<Timeval>) -> c_int {
    // SAFETY: the caller's pointer is valid.
    unsafe {
        let Some(mut turn) = link::enter_virtual().filter(|_| which == ITIMER_REAL) else {
            return real!(getitimer: fn(c_int, *mut Setting<Timeval>) -> c_int)(which, old);
        };
        status(setting_of(&mut turn, Timer::Alarm, Timeval::new).map(|setting| *old = setting))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn setitimer(
    which: c_int,
    new: *const Setting<Timeval>,
    old: *mut Setting<Timeval>,
) -> c_int {
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let Some(now) = clock::now().filter(|_| which == ITIMER_REAL) else {
            let real = real!(setitimer: fn(c_int, *const Setting<Timeval>, *mut Setting<Timeval>) -> c_int);
            return real(which, new, old);
        };
        let Setting { interval, value } = new.as_ref().copied().unwrap_or_default();
        if !old.is_null() {
            getitimer(which, old);
        }
        let setting = Setting { interval: interval.as_nanos(), value: value.as_nanos() };
        status(link::enter().and_then(|mut turn| set(&mut turn, Timer::Alarm, setting, now.into())))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    let new = Setting { value: Timeval::new(u64::from(seconds) * SECOND), ..Setting::default() };
    let mut old = Setting::default();
    // SAFETY: both settings are valid.
    unsafe { setitimer(ITIMER_REAL, &new, &mut old) };
    old.value.as_nanos().unwrap_or_default().div_ceil(SECOND) as c_uint
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn ualarm(micros: c_uint, interval: c_uint) -> c_uint {
    let time = |micros| Timeval::new(u64::from(micros) * 1000);
    let mut old = Setting::default();
    // SAFETY: both settings are valid.
    unsafe {
        setitimer(ITIMER_REAL, &Setting { interval: time(interval), value: time(micros) }, &mut old)
    };
    (old.value.as_nanos().unwrap_or_default() / 1000) as c_uint
}

fn inode_of(fd: c_int) -> Result<u64, Errno> {
    let mut stat = [0u64; 18];
    // SAFETY: that is the size of a `struct stat`.
    unsafe { syscall!(FSTAT, fd, stat.as_mut_ptr()) }.map(|_| stat[1])
}

/// It is a pipe, into which the coordinator writes the count of expiries.
#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn timerfd_create(clock: c_int, flags: c_int) -> c_int {
    let Some(mut turn) = link::enter_virtual() else {
        // SAFETY: it takes any numbers.
        return unsafe { real!(timerfd_create: fn(c_int, c_int) -> c_int)(clock, flags) };
    };
    let created = sys::pipe(flags & (sys::O_CLOEXEC | sys::O_NONBLOCK)).and_then(|[fd, writer]| {
        let inode = turn.call(&CreateTimer { fd: writer }).and_then(|()| inode_of(fd));
        sys::close(writer);
        let inode = inode.inspect_err(|_| sys::close(fd))?;
        CLOCKS.with(|clocks| clocks.push((inode, clock)));
        Ok(fd)
    });
    created.unwrap_or_else(sys::fail)
}

/// The timer that a descriptor stands for, and its clock.
fn timer_of(fd: c_int) -> Option<(Timer, c_int)> {
    let inode = inode_of(fd).ok()?;
    let clock = CLOCKS.with(|clocks| clocks.iter().rfind(|(known, _)| *known == inode).copied());
    clock.map(|(_, clock)| (Timer::Fd(inode), clock))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn timerfd_gettime(fd: c_int, old: *mut Setting<Timespec>) -> c_int {
    // SAFETY: the caller's pointer is valid.
    unsafe {
        let Some(((timer, _), mut turn)) = timer_of(fd).zip(link::enter_virtual()) else {
            return real!(timerfd_gettime: fn(c_int, *mut Setting<Timespec>) -> c_int)(fd, old);
        };
        status(setting_of(&mut turn, timer, Timespec::new).map(|setting| ptr::write(old, setting)))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn timerfd_settime(
    fd: c_int,
    flags: c_int,
    new: *const Setting<Timespec>,
    old: *mut Setting<Timespec>,
) -> c_int {
    const ABSOLUTE: c_int = 1;
    // SAFETY: the caller's pointers are null or valid.
    unsafe {
        let (Some((timer, clock)), Some(now), Some(&Setting { interval, value })) =
            (timer_of(fd), clock::now(), new.as_ref())
        else {
            return real!(timerfd_settime: fn(c_int, c_int, *const Setting<Timespec>, *mut Setting<Timespec>) -> c_int)(
                fd, flags, new, old,
            );
        };
        if !old.is_null() {
            timerfd_gettime(fd, old);
        }
        let origin =
            if flags & ABSOLUTE != 0 { -i128::from(clock::origin(clock)) } else { now.into() };
        let setting = Setting { interval: interval.as_nanos(), value: value.as_nanos() };
        status(link::enter().and_then(|mut turn| set(&mut turn, timer, setting, origin)))
    }
}
