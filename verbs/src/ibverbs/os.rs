//! The system calls that the backend makes itself.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;
use std::{io, ptr};

use super::failure::explain;
use crate::{Errno, Instant, Result};

/// What the last call left in `errno`. Some providers fail without setting it.
pub fn errno() -> Errno {
    io::Error::last_os_error().raw_os_error().filter(|&code| code != 0).map_or(Errno::EIO, Errno)
}

/// Sets what [`errno`] gives after a call that leaves it alone.
pub fn set_errno(errno: Errno) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno.0 }
}

fn checked(code: c_int, call: &str) -> Result<c_int> {
    if code < 0 { Err(explain(errno(), call, &[])) } else { Ok(code) }
}

/// # Safety
///
/// `fd` must be negative, or a descriptor that nothing else owns.
unsafe fn adopt(fd: c_int, call: &str) -> Result<OwnedFd> {
    // SAFETY: the caller hands it over.
    checked(fd, call).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn timespec(time: Duration) -> libc::timespec {
    let tv_sec = time.as_secs().try_into().unwrap_or(i64::MAX);
    libc::timespec { tv_sec, tv_nsec: time.subsec_nanos().into() }
}

/// Reads `CLOCK_MONOTONIC`.
#[inline]
pub fn now() -> Instant {
    let mut time = timespec(Duration::ZERO);
    // SAFETY: it writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub fn set_nonblocking(fd: RawFd) -> Result<()> {
    // SAFETY: these commands take no pointer.
    let code = unsafe {
        libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK)
    };
    checked(code, "fcntl").map(drop)
}

/// Waits for one of `fds` to be ready, and gives its index. A signal ends the wait early.
pub fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> Result<Option<usize>> {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointers cover what the call reads and writes.
    let code = unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, ptr::null()) };
    if code < 0 && errno() == Errno::EINTR {
        return Ok(None);
    }
    checked(code, "wait")?;
    Ok(fds.iter().position(|fd| fd.revents != 0))
}

/// A descriptor that is readable while any of `members` is. Closing a member removes it.
pub fn bundle(members: impl IntoIterator<Item = RawFd>) -> Result<OwnedFd> {
    watch(members, libc::EPOLLIN)
}

/// A descriptor that is readable while `socket` is writable.
pub fn room_of(socket: RawFd) -> Result<OwnedFd> {
    watch([socket], libc::EPOLLOUT)
}

fn watch(members: impl IntoIterator<Item = RawFd>, events: c_int) -> Result<OwnedFd> {
    // SAFETY: the descriptor is new.
    let epoll = unsafe { adopt(libc::epoll_create1(libc::EPOLL_CLOEXEC), "epoll_create1") }?;
    for member in members {
        let mut event = libc::epoll_event { events: events as u32, u64: 0 };
        // SAFETY: it reads one event.
        let code =
            unsafe { libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, member, &mut event) };
        if code < 0 && errno().0 != libc::EEXIST {
            let too_deep = (Errno(libc::ELOOP), "wait sets are nested too deeply");
            return Err(explain(errno(), "epoll_ctl", &[too_deep]));
        }
    }
    Ok(epoll)
}

/// A descriptor that is readable while it is raised.
pub struct Flag {
    fd: OwnedFd,
    raised: bool,
}

impl Flag {
    pub fn new() -> Result<Self> {
        let flags = libc::EFD_CLOEXEC | libc::EFD_NONBLOCK;
        // SAFETY: the descriptor is new.
        Ok(Self { fd: unsafe { adopt(libc::eventfd(0, flags), "eventfd") }?, raised: false })
    }

    pub fn fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }

    pub fn set(&mut self, raised: bool) {
        // SAFETY: a read writes one counter. Neither call can fail on a count of 0 or 1.
        unsafe {
            match (self.raised, raised) {
                (false, true) => libc::eventfd_write(self.fd(), 1),
                (true, false) => libc::eventfd_read(self.fd(), &mut 0),
                _ => 0,
            }
        };
        self.raised = raised;
    }
}

/// A descriptor that is readable from a set time on.
pub struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> Result<Self> {
        let (clock, flags) = (libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC | libc::TFD_NONBLOCK);
        // SAFETY: the descriptor is new.
        unsafe { adopt(libc::timerfd_create(clock, flags), "timerfd_create") }.map(Self)
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Forgets any earlier time, even one that has passed.
    pub fn set(&self, at: Option<Instant>) -> Result<()> {
        let it_value = timespec(at.map_or(Duration::ZERO, |at| at - Instant::ZERO));
        let time = libc::itimerspec { it_value, it_interval: timespec(Duration::ZERO) };
        // SAFETY: it reads one `itimerspec`.
        let code = unsafe {
            libc::timerfd_settime(self.fd(), libc::TFD_TIMER_ABSTIME, &time, ptr::null_mut())
        };
        checked(code, "timerfd_settime").map(drop)
    }
}

/// The bytes that this process may lock, unless there is no limit.
pub fn memlock_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it writes one `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// # Safety
///
/// `start` must point to bytes that end with a zero.
pub unsafe fn text(start: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
}

/// The name of the network interface with this index, if there is one.
pub fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: there is room for any name, and its zero.
    unsafe {
        (!libc::if_indextoname(index, name.as_mut_ptr()).is_null()).then(|| text(name.as_ptr()))
    }
}

/// The addresses of this machine, each with its network interface.
pub fn interface_addresses() -> Result<Vec<(IpAddr, String)>> {
    let (mut list, mut addresses) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only until it is freed, and each address as its family says.
    unsafe {
        checked(libc::getifaddrs(&mut list), "getifaddrs")?;
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let addr = entry.ifa_addr;
            let ip = match addr.as_ref().map(|addr| c_int::from(addr.sa_family)) {
                Some(libc::AF_INET) => {
                    let bits = (*addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                    Ipv4Addr::from(u32::from_be(bits)).into()
                }
                Some(libc::AF_INET6) => {
                    (*addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()
                }
                _ => continue,
            };
            addresses.push((ip, text(entry.ifa_name)));
        }
        libc::freeifaddrs(list);
    }
    Ok(addresses)
}
