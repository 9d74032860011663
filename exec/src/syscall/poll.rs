//! `poll`, `select` and `epoll_wait`.

use verbsim_dropin::protocol::doorbell::RESTARTABLE;

use super::block::{self, Cause, Causes, Wait};
use super::clock::Time;
use super::ip::readiness;
use super::prelude::*;
use super::{foresight, signal};
use crate::tracee::{ERESTARTSYS, was_interrupted};

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PollFd {
    pub fd: c_int,
    pub events: i16,
    pub found: i16,
}

fn after_millis(thread: &Thread, millis: u64) -> Instant {
    u64::try_from(millis as c_int)
        .map_or(Instant::MAX, |it| thread.time() + Duration::from_millis(it))
}

fn after<const UNIT: u64>(thread: &Thread, timeout: u64) -> Result<Instant> {
    let timeout = thread.memory().read_optional::<Time<UNIT>>(timeout)?;
    timeout.map_or(Ok(Instant::MAX), |timeout| Ok(thread.time() + timeout.duration()?))
}

/// The kernel has written what is left by its own clock.
fn write_time_left<const UNIT: u64>(thread: &Thread, timeout: u64, deadline: Instant) {
    let _ = thread.memory().write_optional(timeout, &Time::<UNIT>::of(deadline - thread.time()));
}

fn plain(thread: &Thread) -> Result<i64> {
    thread.tracee.attempt()
}

/// `mask` is the address of the one that the call puts in place, if any.
fn wait(thread: &Thread, cause: Causes<'_>, deadline: Instant, mask: u64) -> Result<i64> {
    let mut wait = Wait { deadline, on_timeout: Some(0), ..Wait::for_ever(cause) };
    // Only the kernel can change the mask.
    wait.attempt = match (thread.number(), mask) {
        (SYS_select | SYS_pselect6, _) => |thread| readiness::select(thread, plain),
        (SYS_poll | SYS_ppoll, 0) => |thread| readiness::poll(thread, foresight::poll),
        (SYS_poll | SYS_ppoll, _) => |thread| readiness::poll(thread, plain),
        (_, 0) => |thread| readiness::epoll_wait(thread, foresight::epoll_wait),
        _ => |thread| readiness::epoll_wait(thread, plain),
    };
    block::begin(thread);
    signal::with_mask(thread, mask, |accepts| block::call(thread, &Wait { accepts, ..wait }))
}

pub(super) fn poll(thread: &Thread, [list, count, timeout, mask, ..]: Args) -> Outcome {
    let cause = || {
        let fds: Vec<PollFd> = thread.memory().read_list(list, u64::from(count as u32))?;
        Ok(Cause::Ready(fds.iter().filter(|it| it.fd >= 0).map(|it| (it.fd, it.events)).collect()))
    };
    let result = if thread.number() == SYS_poll {
        let result = wait(thread, &cause, after_millis(thread, timeout), 0)?;
        if timeout as c_int == RESTARTABLE && was_interrupted(result) {
            thread.tracee.set_result(-ERESTARTSYS)?;
        }
        result
    } else {
        let deadline = after::<1>(thread, timeout)?;
        let result = wait(thread, &cause, deadline, mask)?;
        write_time_left::<1>(thread, timeout, deadline);
        result
    };
    if was_interrupted(result) { RESUME } else { Ok(Reply::Value(result)) }
}

/// The three sets of a `select`, each as its address and its bytes.
pub(super) struct Sets([(u64, Vec<u8>); 3]);

impl Sets {
    /// What each asks for.
    pub const EVENTS: [i16; 3] = [POLLIN, POLLOUT, POLLPRI];

    /// Those of the thread's call.
    pub fn read(thread: &Thread) -> Self {
        let [count, sets @ .., _, _] = thread.tracee.call().args;
        let count = u64::from(count as u32).min(1 << 20);
        // Programs give their limit on descriptors as the count, and the kernel reads no more than
        // its own table has.
        let room = ((count.div_ceil(64) * 8) as usize).min(table_size(thread, count) / 8);
        let mut sets = Self(sets.map(|set| {
            let mut bytes = vec![0; if set == 0 { 0 } else { room }];
            let len = thread.memory().gather(&[(set, bytes.len())], &mut bytes);
            bytes.truncate(len);
            (set, bytes)
        }));
        let beyond = Vec::from_iter(sets.members().filter(|(_, fd)| *fd as u64 >= count));
        beyond.into_iter().for_each(|(set, fd)| sets.put(set, fd, false));
        sets
    }

    pub fn write(&self, thread: &Thread) -> Result<()> {
        let mut given = self.0.iter().filter(|(_, bytes)| !bytes.is_empty());
        Ok(given.try_for_each(|(at, bytes)| thread.memory().write_bytes(*at, bytes))?)
    }

    /// Each with the index of its set.
    pub fn members(&self) -> impl Iterator<Item = (usize, c_int)> {
        let all =
            (0..3).flat_map(|set| (0..8 * self.0[set].1.len() as c_int).map(move |fd| (set, fd)));
        all.filter(|(set, fd)| self.has(*set, *fd))
    }

    pub fn has(&self, set: usize, fd: c_int) -> bool {
        self.0[set].1.get(fd as usize / 8).is_some_and(|byte| byte >> (fd % 8) & 1 != 0)
    }

    pub fn put(&mut self, set: usize, fd: c_int, is_member: bool) {
        if let Some(byte) = self.0[set].1.get_mut(fd as usize / 8) {
            *byte = *byte & !(1 << (fd % 8)) | u8::from(is_member) << (fd % 8);
        }
    }

    fn clear(mut self) -> Self {
        self.0.iter_mut().for_each(|(_, bytes)| bytes.fill(0));
        self
    }
}

pub(super) fn select(thread: &Thread, [count, _, _, _, timeout, mask]: Args) -> Outcome {
    if (count as c_int) < 0 {
        return Err(INVALID);
    }
    let cause = || {
        let sets = Sets::read(thread);
        Ok(Cause::Ready(sets.members().map(|(set, fd)| (fd, Sets::EVENTS[set])).collect()))
    };
    let is_plain = thread.number() == SYS_select;
    let deadline =
        if is_plain { after::<1000>(thread, timeout) } else { after::<1>(thread, timeout) }?;
    let mask = if is_plain { None } else { thread.memory().read_optional::<u64>(mask)? };
    if wait(thread, &cause, deadline, mask.unwrap_or(0))? == 0 {
        Sets::read(thread).clear().write(thread)?;
    }
    match is_plain {
        true => write_time_left::<1000>(thread, timeout, deadline),
        false => write_time_left::<1>(thread, timeout, deadline),
    }
    RESUME
}

/// How many descriptors the process has room for, if that can be fewer than `count`.
fn table_size(thread: &Thread, count: u64) -> usize {
    let status =
        (count > FD_SETSIZE as u64).then(|| crate::os::procfs::status(thread.tid())).flatten();
    status.map_or(usize::MAX, |status| status.descriptors)
}

pub(super) fn epoll_wait(thread: &Thread, [epoll, _, _, timeout, mask, _]: Args) -> Outcome {
    let number = thread.number();
    let deadline = match number == SYS_epoll_pwait2 {
        true => after::<1>(thread, timeout)?,
        false => after_millis(thread, timeout),
    };
    let cause = || Ok(Cause::Ready(vec![(epoll as c_int, POLLIN)]));
    let result = wait(thread, &cause, deadline, if number == SYS_epoll_wait { 0 } else { mask })?;
    if result == 0 { DONE } else { RESUME }
}
