//! Mends what `poll`, `select` and `epoll_wait` say of the few [sockets](crate::ip::Oddity) whose
//! pairs poll otherwise than they would. Each takes an attempt, and gives what that should have.

use super::Handle;
use crate::ip::Oddity;
use crate::syscall::poll::{self, PollFd};
use crate::syscall::prelude::*;
use crate::tracee::was_interrupted;

type Attempt = fn(&Thread) -> Result<i64>;

const READABLE: i16 = POLLIN | POLLRDNORM;
/// A poll gives these unasked.
const ALWAYS: i16 = POLLERR | POLLHUP;

#[inline]
fn has_odd_sockets(thread: &Thread) -> bool {
    thread.run.ip.is_used() && thread.run.ip.stack().has_oddities(&thread.process.host)
}

/// How many were ready, unless the call failed.
fn count(result: i64) -> Option<usize> {
    if was_interrupted(result) { Some(0) } else { result.try_into().ok() }
}

impl Handle<'_> {
    fn oddity(self) -> Option<Oddity> {
        self.socket().ok()?.oddity()
    }

    /// The events of a socket whose pair has these.
    fn events(self, found: i16) -> i16 {
        let is_short = |mark| found & READABLE != 0 && self.unread().is_ok_and(|it| it < mark);
        match self.oddity() {
            Some(Oddity::Unconnected) => found | POLLOUT | POLLWRNORM | POLLHUP,
            Some(Oddity::Error { is_empty }) => found & !(READABLE * i16::from(is_empty)) | POLLERR,
            Some(Oddity::LowWater(mark)) if is_short(mark) => found & !READABLE,
            _ => found,
        }
    }
}

fn events(thread: &Thread, fd: c_int, found: i16) -> i16 {
    Handle::of(thread, fd as u64).map_or(found, |handle| handle.events(found))
}

pub(crate) fn poll(thread: &Thread, attempt: Attempt) -> Result<i64> {
    let (result, [at, len, ..]) = (attempt(thread)?, thread.tracee.call().args);
    if !has_odd_sockets(thread) || count(result).is_none() {
        return Ok(result);
    }
    let mut list: Vec<PollFd> = thread.memory().read_list(at, u64::from(len as u32))?;
    for entry in list.iter_mut().filter(|it| it.fd >= 0 && it.found != POLLNVAL) {
        entry.found = events(thread, entry.fd, entry.found) & (entry.events | ALWAYS);
    }
    thread.memory().write_bytes(at, bytemuck::cast_slice(&list))?;
    Ok(list.iter().filter(|it| it.found != 0).count() as i64)
}

pub(crate) fn select(thread: &Thread, attempt: Attempt) -> Result<i64> {
    /// What puts a descriptor in each set.
    const FOUND: [i16; 3] = [POLLIN | ALWAYS, POLLOUT | POLLERR, POLLPRI];
    if !has_odd_sockets(thread) {
        return attempt(thread);
    }
    let (asked, result) = (poll::Sets::read(thread), attempt(thread)?);
    let Some(ready) = count(result) else { return Ok(result) };
    let mut given = poll::Sets::read(thread);
    for (set, fd) in asked.members() {
        let found = if ready > 0 && given.has(set, fd) { poll::Sets::EVENTS[set] } else { 0 };
        given.put(set, fd, events(thread, fd, found) & FOUND[set] != 0);
    }
    // A call that is to be made again needs its sets as they were.
    let ready = given.members().count() as i64;
    (if ready > 0 { given } else { asked }).write(thread)?;
    thread.tracee.set_result(ready).map(|()| ready)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Event {
    events: u32,
    data: u64,
}

pub(crate) fn epoll_wait(thread: &Thread, attempt: Attempt) -> Result<i64> {
    if !has_odd_sockets(thread) {
        return attempt(thread);
    }
    let (result, [set, at, room, ..]) = (thread.tracee.attempt()?, thread.tracee.call().args);
    let Some(ready) = count(result) else { return Ok(result) };
    let mut list: Vec<Event> = thread.memory().read_list(at, ready as u64)?;
    for member in procfs::epoll_members(thread.tid(), set as c_int) {
        let Some(id) = thread.run.ip.stack().find(member.inode) else { continue };
        let (handle, has) =
            (Handle { thread, fd: member.fd, id }, |flag| member.events & flag as u32 != 0);
        match (handle.oddity(), list.iter().position(|it| it.data == member.data)) {
            (Some(Oddity::Unconnected), _) => {
                let tells_once = has(EPOLLET | EPOLLONESHOT);
                if !(tells_once && handle.socket()?.was_polled) && list.len() < room as u32 as usize
                {
                    handle.socket()?.was_polled |= tells_once;
                    let events = handle.events(0) as u32 & (member.events | ALWAYS as u32);
                    list.push(Event { events, data: member.data });
                }
            }
            (Some(_), Some(index)) => match handle.events(list[index].events as i16) {
                // The kernel has disarmed it, so its program must hear.
                0 if has(EPOLLONESHOT) => {}
                0 => _ = list.remove(index),
                events => list[index].events = events as u32,
            },
            _ => {}
        }
    }
    thread.memory().write_bytes(at, bytemuck::cast_slice(&list))?;
    thread.tracee.set_result(list.len() as i64).map(|()| list.len() as i64)
}
