//! `alarm`, `setitimer`, `timer_create` and timerfds, which the coordinator runs on virtual time.

use std::ffi::{c_int, c_uint};
use std::ptr;

use super::clock::{self, SECOND, Timespec, Timeval};
use crate::link::{self, Turn};
use crate::lock::Lock;
use crate::protocol::system::{
    CreateTimer, DefineTimer, GetTimer, Notice, Schedule, SetTimer, Timer, Unreplayable,
};
use crate::sys::{self, Errno};

/// `struct itimerval` or `struct itimerspec`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Setting<T> {
    interval: T,
    value: T,
}

type Precise = Setting<Timespec>;

const ITIMER_REAL: c_int = 0;

/// The clock of each timer that was made with one.
static CLOCKS: Lock<Vec<(Timer, c_int)>> = Lock::new(Vec::new());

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
        CLOCKS.with(|clocks| clocks.push((Timer::Fd(inode), clock)));
        Ok(fd)
    });
    created.unwrap_or_else(sys::fail)
}

/// The start of `struct sigevent`.
#[repr(C)]
struct Event {
    value: u64,
    signal: c_int,
    how: c_int,
    tid: c_int,
}

/// The real timer is made too, for its id and its errors, and is never armed.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn timer_create(clock: c_int, event: *const Event, id: *mut u64) -> c_int {
    const SIGALRM: c_int = 14;
    const SIGEV_NONE: c_int = 1;
    const SIGEV_THREAD: c_int = 2;
    const SIGEV_THREAD_ID: c_int = 4;
    // SAFETY: the arguments are the caller's, and the id is there once the call has succeeded.
    let (event, id) = unsafe {
        if real!(timer_create: fn(c_int, *const Event, *mut u64) -> c_int)(clock, event, id) != 0 {
            return -1;
        }
        (event.as_ref(), *id)
    };
    let Some(mut turn) = link::enter_virtual() else { return 0 };
    let notice = match event {
        None => Notice { signal: SIGALRM, value: id, tid: None },
        Some(Event { how: SIGEV_THREAD, .. }) => {
            return status(turn.call(&Unreplayable { because: "uses a SIGEV_THREAD timer" }));
        }
        Some(&Event { value, signal, how, tid }) => Notice {
            signal: if how == SIGEV_NONE { 0 } else { signal },
            value,
            tid: (how == SIGEV_THREAD_ID).then_some(tid),
        },
    };
    CLOCKS.with(|clocks| clocks.push((Timer::Posix(id), clock)));
    status(turn.call(&DefineTimer { id, notice: Some(notice) }))
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn timer_delete(id: u64) -> c_int {
    if let Some(mut turn) = link::enter_virtual() {
        CLOCKS.with(|clocks| clocks.retain(|(timer, _)| *timer != Timer::Posix(id)));
        let _ = turn.call(&DefineTimer { id, notice: None });
    }
    // SAFETY: the id is the caller's.
    unsafe { real!(timer_delete: fn(u64) -> c_int)(id) }
}

/// The timer with its clock, if it is a virtual one.
fn known(timer: Option<Timer>) -> Option<(Timer, c_int)> {
    CLOCKS.with(|clocks| clocks.iter().rfind(|(known, _)| Some(*known) == timer).copied())
}

/// Hooks a pair of functions that read and set the timer that `$timer` finds.
macro_rules! accessors {
    ($get:ident, $set:ident, $handle:ty, $timer:expr) => {
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $get(handle: $handle, old: *mut Precise) -> c_int {
            // SAFETY: the caller's pointer is valid.
            unsafe {
                let Some(((timer, _), mut turn)) = known($timer(handle)).zip(link::enter_virtual())
                else {
                    return real!($get: fn($handle, *mut Precise) -> c_int)(handle, old);
                };
                status(setting_of(&mut turn, timer, Timespec::new).map(|now| ptr::write(old, now)))
            }
        }

        #[cfg_attr(preloaded, unsafe(no_mangle))]
        unsafe extern "C" fn $set(
            handle: $handle,
            flags: c_int,
            new: *const Precise,
            old: *mut Precise,
        ) -> c_int {
            // SAFETY: the caller's pointers are null or valid.
            unsafe {
                let Some((timer, setting)) = known($timer(handle)).zip(new.as_ref().copied()) else {
                    let real = real!($set: fn($handle, c_int, *const Precise, *mut Precise) -> c_int);
                    return real(handle, flags, new, old);
                };
                if !old.is_null() {
                    $get(handle, old);
                }
                set_precisely(timer, flags, setting)
            }
        }
    };
}

accessors!(timerfd_gettime, timerfd_settime, c_int, |fd| inode_of(fd).ok().map(Timer::Fd));
accessors!(timer_gettime, timer_settime, u64, |id| Some(Timer::Posix(id)));

fn set_precisely((timer, clock): (Timer, c_int), flags: c_int, setting: Precise) -> c_int {
    const ABSOLUTE: c_int = 1;
    let origin = match flags & ABSOLUTE {
        0 => clock::now().unwrap_or_default().into(),
        _ => -i128::from(clock::origin(clock)),
    };
    let setting =
        Setting { interval: setting.interval.as_nanos(), value: setting.value.as_nanos() };
    status(link::enter().and_then(|mut turn| set(&mut turn, timer, setting, origin)))
}
