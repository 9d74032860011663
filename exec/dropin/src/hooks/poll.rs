//! `poll`, `select` and `epoll`, with virtual timeouts.

use std::ffi::{c_int, c_short, c_ulong, c_void};
use std::{ptr, slice};

use super::clock::{self, Timespec, Timeval};
use super::signal::{Set, pointer_to};
use super::sleep;
use crate::link::{self, Wait};
use crate::protocol::system::What;
use crate::{channel, sys};

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

type FdSet = *mut c_ulong;

const POLLIN: c_short = 1;
const NO_TIME: Timespec = Timespec { seconds: 0, nanos: 0 };

/// `check` looks without waiting, and `block` waits for ever. Looking again once the thread has
/// the turn keeps the result from depending on how far the waker had got.
fn await_ready(
    call: &'static str,
    deadline: Option<u64>,
    waits_on: impl Fn(c_int) -> bool,
    check: impl Fn() -> c_int,
    block: impl Fn() -> c_int,
) -> c_int {
    let errno = sys::errno();
    loop {
        let ready = check();
        if ready != 0 {
            return ready;
        }
        sys::set_errno(errno);
        if deadline.is_some_and(|deadline| Some(deadline) <= clock::now()) {
            let source = channel::sources_of(&waits_on).next();
            if let Some(mut turn) = link::enter_virtual() {
                turn.idle(source.map_or(What::Other, What::Events));
            }
            return 0;
        }
        let wait = Wait::will_block(call).on(channel::sources_of(&waits_on));
        if sleep::until(wait, deadline, || block().into()) == -1 && sys::errno() != sys::ETIMEDOUT {
            return -1;
        }
    }
}

/// The deadline of a wait, if it has one; or `None` if the real function must see to it.
fn deadline_of(timeout: Option<&Timespec>) -> Option<Option<u64>> {
    let now = clock::now()?;
    timeout.map_or(Some(None), |timeout| Some(Some(now.saturating_add(timeout.as_nanos()?))))
}

fn from_millis(millis: c_int) -> Option<Timespec> {
    u64::try_from(millis).ok().map(|millis| Timespec::new(millis * 1_000_000))
}

unsafe fn real_ppoll(
    fds: *mut PollFd,
    count: usize,
    time: *const Timespec,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        real!(ppoll: fn(*mut PollFd, usize, *const Timespec, *const Set) -> c_int)(
            fds, count, time, mask,
        )
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn ppoll(
    fds: *mut PollFd,
    count: usize,
    timeout: *const Timespec,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's, and the list is read only once the kernel has.
    unsafe {
        let Some(deadline) = deadline_of(timeout.as_ref()) else {
            return real_ppoll(fds, count, timeout, mask);
        };
        let mask = Set::sparing_own(mask);
        await_ready(
            "poll",
            deadline,
            |fd| count > 0 && slice::from_raw_parts(fds, count).iter().any(|each| each.fd == fd),
            || real_ppoll(fds, count, &NO_TIME, pointer_to(&mask)),
            || real_ppoll(fds, count, ptr::null(), pointer_to(&mask)),
        )
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn poll(fds: *mut PollFd, count: usize, millis: c_int) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { ppoll(fds, count, pointer_to(&from_millis(millis)), ptr::null()) }
}

/// As `poll` for input on one descriptor.
pub fn await_readable(fd: c_int, nanos: u64) -> c_int {
    let mut fd = PollFd { fd, events: POLLIN, revents: 0 };
    // SAFETY: the list has one entry, and the time is valid.
    unsafe { ppoll(&mut fd, 1, &Timespec::new(nanos), ptr::null()) }
}

/// What `_FORTIFY_SOURCE` makes of `poll`.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn __poll_chk(fds: *mut PollFd, count: usize, millis: c_int, _: usize) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { poll(fds, count, millis) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn __ppoll_chk(
    fds: *mut PollFd,
    count: usize,
    timeout: *const Timespec,
    mask: *const Set,
    _: usize,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { ppoll(fds, count, timeout, mask) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn pselect(
    count: c_int,
    read: FdSet,
    write: FdSet,
    except: FdSet,
    timeout: *const Timespec,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's, and each set has `count` bits.
    unsafe {
        let real =
            real!(pselect: fn(c_int, FdSet, FdSet, FdSet, *const Timespec, *const Set) -> c_int);
        let Some(deadline) = deadline_of(timeout.as_ref()) else {
            return real(count, read, write, except, timeout, mask);
        };
        let mask = Set::sparing_own(mask);
        let select = |timeout| real(count, read, write, except, timeout, pointer_to(&mask));
        let waits_on =
            |fd| fd < count && !read.is_null() && *read.add(fd as usize / 64) >> (fd % 64) & 1 != 0;
        // Any answer overwrites the sets, so there is no looking first.
        if deadline.is_none_or(|deadline| Some(deadline) > clock::now()) {
            let wait = Wait::will_block("select").on(channel::sources_of(waits_on));
            let ready = sleep::until(wait, deadline, || select(ptr::null()).into());
            if ready != -1 || sys::errno() != sys::ETIMEDOUT {
                return ready as c_int;
            }
        }
        await_ready("select", Some(0), |_| false, || select(&NO_TIME), || 0)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn select(
    count: c_int,
    read: FdSet,
    write: FdSet,
    except: FdSet,
    timeout: *mut Timeval,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let (Some(start), Some(nanos)) =
            (clock::now(), timeout.as_ref().map_or(Some(None), |t| t.as_nanos().map(Some)))
        else {
            let real = real!(select: fn(c_int, FdSet, FdSet, FdSet, *mut Timeval) -> c_int);
            return real(count, read, write, except, timeout);
        };
        let limit = nanos.map(Timespec::new);
        let ready = pselect(count, read, write, except, pointer_to(&limit), ptr::null());
        if let Some(nanos) = nanos {
            let spent = link::last_known_time().saturating_sub(start);
            *timeout = Timeval::new(nanos.saturating_sub(spent));
        }
        ready
    }
}

unsafe fn await_epoll(
    epoll: c_int,
    events: *mut c_void,
    most: c_int,
    deadline: Option<u64>,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let mask = Set::sparing_own(mask);
        let real = real!(epoll_wait: fn(c_int, *mut c_void, c_int, c_int) -> c_int);
        let block = || {
            let mut fd = PollFd { fd: epoll, events: POLLIN, revents: 0 };
            real_ppoll(&mut fd, 1, ptr::null(), pointer_to(&mask))
        };
        await_ready(
            "epoll_wait",
            deadline,
            |fd| fd == epoll,
            || real(epoll, events, most, 0),
            block,
        )
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn epoll_pwait2(
    epoll: c_int,
    events: *mut c_void,
    most: c_int,
    timeout: *const Timespec,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match deadline_of(timeout.as_ref()) {
            Some(deadline) => await_epoll(epoll, events, most, deadline, mask),
            None => {
                real!(epoll_pwait2: fn(c_int, *mut c_void, c_int, *const Timespec, *const Set) -> c_int)(
                    epoll, events, most, timeout, mask,
                )
            }
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn epoll_pwait(
    epoll: c_int,
    events: *mut c_void,
    most: c_int,
    millis: c_int,
    mask: *const Set,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        match deadline_of(from_millis(millis).as_ref()) {
            Some(deadline) => await_epoll(epoll, events, most, deadline, mask),
            None => real!(epoll_pwait: fn(c_int, *mut c_void, c_int, c_int, *const Set) -> c_int)(
                epoll, events, most, millis, mask,
            ),
        }
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn epoll_wait(
    epoll: c_int,
    events: *mut c_void,
    most: c_int,
    millis: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { epoll_pwait(epoll, events, most, millis, ptr::null()) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn epoll_ctl(
    epoll: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut c_void,
) -> c_int {
    const EPOLL_CTL_DEL: c_int = 2;
    // SAFETY: the arguments are the caller's.
    let result = unsafe {
        real!(epoll_ctl: fn(c_int, c_int, c_int, *mut c_void) -> c_int)(epoll, operation, fd, event)
    };
    if result == 0 {
        channel::note_epoll(epoll, fd, operation != EPOLL_CTL_DEL);
    }
    result
}
