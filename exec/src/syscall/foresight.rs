//! Looks at copies of a wait's descriptors in place of an attempt, which would stop the thread twice.

use std::os::fd::OwnedFd;

use rustix::event::{PollFlags, Timespec, epoll};
use rustix::io::Errno;

use super::poll::PollFd;
use super::prelude::*;
use crate::tracee::ERESTARTNOHAND;

/// Copying more takes longer than an attempt.
const MOST_DESCRIPTORS: u64 = 8;

/// An attempt at `poll` or `ppoll`. Unless that is interrupted, the thread must be given the result.
pub(super) fn poll(thread: &Thread) -> Result<i64> {
    foresee(thread, make_poll)
}

/// An attempt at `epoll_wait`. With a result other than 0, the call may yet have to be made.
pub(super) fn epoll_wait(thread: &Thread) -> Result<i64> {
    foresee(thread, look_at_epoll)
}

/// `look` counts what is ready, or gives `None` if only the kernel can tell.
fn foresee(thread: &Thread, look: fn(&Thread) -> Option<i64>) -> Result<i64> {
    let is_plain = thread.tracee.is_notified() && !thread.run.scheduler.has_signalfds();
    // This would otherwise come between now and the call.
    thread.run.announce_events(&thread.process);
    match (is_plain && !thread.is_signalled()).then(|| look(thread)).flatten() {
        Some(0) => Ok(-ERESTARTNOHAND),
        Some(ready) => Ok(ready),
        None => thread.tracee.attempt(),
    }
}

fn copy(thread: &Thread, fd: c_int) -> Option<OwnedFd> {
    os::copy_descriptor(&thread.process.group.pidfd, fd).ok()
}

fn make_poll(thread: &Thread) -> Option<i64> {
    let ([list, count, ..], memory) = (thread.tracee.call().args, thread.memory());
    let count = Some(u64::from(count as u32)).filter(|count| *count <= MOST_DESCRIPTORS)?;
    let given: Vec<PollFd> = memory.read_list(list, count).ok()?;
    let mut asked = given.clone();
    let copies = given.iter().filter(|it| it.fd >= 0).map(|it| Some((copy(thread, it.fd)?, it)));
    let copies = copies.collect::<Option<Vec<_>>>()?;
    let events = |it: &PollFd| PollFlags::from_bits_retain(it.events as u16);
    let mut fds =
        Vec::from_iter(copies.iter().map(|(fd, it)| rustix::event::PollFd::new(fd, events(it))));
    let ready = rustix::event::poll(&mut fds, Some(&Timespec::default())).ok()?;
    let mut found = fds.iter().map(|it| it.revents().bits() as i16);
    for entry in &mut asked {
        entry.found = if entry.fd >= 0 { found.next()? } else { 0 };
    }
    if asked != given {
        memory.write_bytes(list, bytemuck::cast_slice(&asked)).ok()?;
    }
    Some(ready as i64)
}

fn look_at_epoll(thread: &Thread) -> Option<i64> {
    const MOST_EVENTS: c_int = c_int::MAX / size_of::<epoll_event>() as c_int;
    let [fd, _, room, ..] = thread.tracee.call().args;
    let set = copy(thread, fd as c_int).filter(|_| (1..=MOST_EVENTS).contains(&(room as c_int)))?;
    // Any other kind of file gives another error.
    (epoll::delete(&set, &thread.run.readiness) == Err(Errno::NOENT)).then_some(())?;
    Some(os::is_readable(&set).into())
}
