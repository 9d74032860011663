//! `poll`, `select` and `epoll` over rsockets and ordinary descriptors alike.

use std::collections::BTreeMap;
use std::ffi::{c_short, c_ulong};
use std::time::{Duration, Instant};

use super::linux::*;
use super::socket::Socket;
use super::table::{Shared, find};
use super::wait::Sleep;
use crate::lock::Lock;
use crate::prelude::*;

const POLLNVAL: c_short = 32;

/// `timeout` is in milliseconds, and has no end if it is negative.
fn poll_all(fds: &mut [PollFd], timeout: c_int) -> Result<c_int, Errno> {
    let sockets: Vec<Option<Shared>> = fds.iter().map(|it| find(it.fd).ok()).collect();
    if sockets.iter().all(Option::is_none) {
        return poll(fds, timeout);
    }
    let hide = |(it, socket): (&PollFd, &Option<_>)| {
        PollFd::new(if socket.is_some() { -1 } else { it.fd }, it.events)
    };
    let mut plain: Vec<_> = fds.iter().zip(&sockets).map(hide).collect();
    let deadline = (timeout > 0).then(|| Instant::now() + Duration::from_millis(timeout as u64));
    let mut sleep: Option<Sleep> = None;
    loop {
        if plain.iter().any(|it| it.fd >= 0) {
            poll(&mut plain, 0)?;
        }
        for ((asked, plain), socket) in fds.iter_mut().zip(&plain).zip(&sockets) {
            let look =
                |socket: &mut Socket| Ok(socket.readiness() & (asked.events | POLLERR | POLLHUP));
            asked.revents = match (socket, &mut sleep) {
                (None, _) => Ok(plain.revents),
                (Some(shared), None) => shared.with(look),
                (Some(shared), Some(sleep)) => sleep.watch(shared, look),
            }
            .unwrap_or(POLLNVAL);
        }
        let ready = fds.iter().filter(|it| it.revents != 0).count() as c_int;
        let left = deadline.map_or(timeout, |deadline| {
            deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1_000_000)
                as c_int
        });
        if ready == 0 && timeout == 0 {
            let idle = sockets
                .iter()
                .flatten()
                .filter_map(|it| it.with(|it| Ok(it.note_idle_call())).ok());
            idle.for_each(|note| note());
        }
        if ready > 0 || left == 0 {
            return Ok(ready);
        }
        match sleep.take() {
            None => sleep = Some(Sleep::new()?),
            Some(sleep) => sleep.begin(plain.iter().copied(), left)?,
        }
    }
}

/// Each of its sets has a bit for each descriptor.
///
/// # Safety
///
/// Each set must be null, or have room for `count` bits.
unsafe fn select(count: c_int, sets: [*mut u64; 3], timeout: c_int) -> Result<c_int, Errno> {
    // What each set asks for, and what puts a descriptor in it.
    const ASKED: [c_short; 3] = [POLLIN, POLLOUT, 0];
    const FOUND: [c_short; 3] = [POLLIN | POLLHUP, POLLOUT, POLLERR | POLLHUP];
    let words = usize::try_from(count).or(Err(sys::EINVAL))?.div_ceil(64);
    // SAFETY: the caller vouches for them.
    let mut asked = sets.map(|set| unsafe {
        if set.is_null() { vec![0; words] } else { slice::from_raw_parts(set, words).to_vec() }
    });
    let place = |fd: c_int| (fd as usize / 64, 1 << (fd % 64));
    let watch = |fd| {
        let (word, bit) = place(fd);
        let wanted = asked.iter().zip(ASKED).filter(|(set, _)| set[word] & bit != 0);
        Some(PollFd::new(fd, wanted.map(|(_, events)| events).reduce(|all, more| all | more)?))
    };
    let mut fds: Vec<_> = (0..count).filter_map(watch).collect();
    poll_all(&mut fds, timeout)?;
    if fds.iter().any(|it| it.revents & POLLNVAL != 0) {
        return Err(EBADF);
    }
    let mut ready = 0;
    for ((set, found), events) in sets.into_iter().zip(&mut asked).zip(FOUND) {
        for (word, bit) in fds.iter().filter(|it| it.revents & events == 0).map(|it| place(it.fd)) {
            found[word] &= !bit;
        }
        if !set.is_null() {
            ready += found.iter().map(|word| word.count_ones() as c_int).sum::<c_int>();
            // SAFETY: the caller vouches for it.
            unsafe { set.copy_from(found.as_ptr(), words) };
        }
    }
    Ok(ready)
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct EpollEvent {
    events: u32,
    data: u64,
}

unsafe extern "C" {
    safe fn epoll_create1(flags: c_int) -> c_int;
    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *const EpollEvent) -> c_int;
    fn epoll_wait(set: c_int, events: *mut EpollEvent, most: c_int, timeout: c_int) -> c_int;
}

/// The rsockets in each epoll set, by the descriptors of both. The kernel has the set's other members.
static MEMBERS: Lock<BTreeMap<(c_int, c_int), (Shared, EpollEvent)>> = Lock::new(BTreeMap::new());

fn change_member(
    key: (c_int, c_int),
    operation: c_int,
    shared: Shared,
    event: Option<EpollEvent>,
) -> Result<(), Errno> {
    const ADD: c_int = 1;
    const DELETE: c_int = 2;
    const MODIFY: c_int = 3;
    if operation != DELETE && event.is_some_and(|it| it.events > 0xFFFF) {
        return Err(link::unsupported("repoll_ctl with EPOLLET or EPOLLONESHOT on an rsocket"));
    }
    MEMBERS.with(|members| {
        let is_member = members.get(&key).is_some_and(|(it, _)| it.is(&shared));
        match (operation, is_member, event) {
            (ADD, false, Some(event)) | (MODIFY, true, Some(event)) => {
                members.insert(key, (shared, event))
            }
            (DELETE, true, _) => members.remove(&key),
            (ADD, true, _) => return Err(EEXIST),
            (DELETE | MODIFY, false, _) => return Err(sys::ENOENT),
            _ => return Err(sys::EINVAL),
        };
        Ok(())
    })
}

exports! {
    unsafe extern "C" fn rpoll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int {
        // SAFETY: the program vouches for the list.
        let fds = if count == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(fds, count as usize) } };
        poll_all(fds, timeout).unwrap_or_else(sys::fail)
    }

    unsafe extern "C" fn rselect(
        count: c_int,
        read: *mut u64,
        write: *mut u64,
        except: *mut u64,
        timeout: *const [i64; 2],
    ) -> c_int {
        let millis = |[seconds, micros]: &[i64; 2]| {
            seconds.saturating_mul(1000).saturating_add(micros / 1000).clamp(0, c_int::MAX.into()) as c_int
        };
        // SAFETY: the program vouches for its arguments.
        unsafe { select(count, [read, write, except], timeout.as_ref().map_or(-1, millis)) }.unwrap_or_else(sys::fail)
    }

    extern "C" fn repoll_create(flags: c_int) -> c_int {
        let set = epoll_create1(flags & sys::O_CLOEXEC);
        MEMBERS.with(|members| members.retain(|(earlier, _), _| *earlier != set));
        set
    }

    unsafe extern "C" fn repoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *const EpollEvent) -> c_int {
        // SAFETY: the program vouches for the event.
        unsafe {
            let Ok(shared) = find(fd) else { return epoll_ctl(set, operation, fd, event) };
            or_minus_one(change_member((set, fd), operation, shared, event.as_ref().copied()))
        }
    }

    unsafe extern "C" fn repoll_wait(set: c_int, into: *mut EpollEvent, most: c_int, timeout: c_int) -> c_int {
        let mut members: Vec<_> = MEMBERS.with(|members| {
            members.range((set, 0)..=(set, c_int::MAX)).map(|(key, it)| (key.1, it.clone())).collect()
        });
        members.retain(|(fd, (shared, _))| find(*fd).is_ok_and(|open| open.is(shared)));
        if members.is_empty() || most <= 0 {
            // SAFETY: the program vouches for the room.
            return unsafe { epoll_wait(set, into, most, timeout) };
        }
        let sockets = members.iter().map(|(fd, (_, event))| PollFd::new(*fd, event.events as c_short));
        let mut fds: Vec<_> = sockets.chain([PollFd::new(set, POLLIN)]).collect();
        if let Err(errno) = poll_all(&mut fds, timeout) {
            return sys::fail(errno);
        }
        let ready = fds.iter().zip(&members).filter(|(polled, _)| polled.revents != 0);
        // SAFETY: the program vouches for the room.
        unsafe {
            let mut count = 0;
            for (polled, (_, (_, event))) in ready.take(most as usize) {
                into.add(count as usize).write(EpollEvent { events: polled.revents as u32, ..*event });
                count += 1;
            }
            count + if count < most { epoll_wait(set, into.add(count as usize), most - count, 0).max(0) } else { 0 }
        }
    }
}
