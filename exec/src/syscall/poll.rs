//! `poll`, `select` and `epoll_wait`.

use verbsim_dropin::protocol::doorbell::RESTARTABLE;

use super::block::{self, Cause, Causes, Wait};
use super::clock::Time;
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

/// `mask` is the address of the one that the call puts in place, if any.
fn wait(thread: &Thread, cause: Causes<'_>, deadline: Instant, mask: u64) -> Result<i64> {
    let mut wait = Wait { deadline, on_timeout: Some(0), ..Wait::for_ever(cause) };
    // Only the kernel can change the mask.
    match thread.number() {
        SYS_poll | SYS_ppoll if mask == 0 => wait.attempt = foresight::poll,
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 if mask == 0 => {
            wait.attempt = foresight::epoll_wait;
        }
        _ => {}
    }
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

pub(super) fn select(
    thread: &Thread,
    [count, read, write, except, timeout, mask]: Args,
) -> Outcome {
    let (memory, count) = (thread.memory(), u64::try_from(count as c_int).map_err(|_| INVALID)?);
    let sets =
        || [(read, POLLIN), (write, POLLOUT), (except, POLLPRI)].into_iter().filter(|it| it.0 != 0);
    // Programs give their limit on descriptors as the count, and the kernel reads no more than
    // its own table has.
    let bytes_of = |set| {
        let mut bytes = vec![0; (count.min(1 << 20).div_ceil(64) * 8) as usize];
        let len = memory.gather(&[(set, bytes.len())], &mut bytes);
        bytes.truncate(len.min(table_size(thread, count) / 8));
        bytes
    };
    let cause = || {
        let members = |(set, events)| {
            let bytes = bytes_of(set);
            let fds = 0..count.min(8 * bytes.len() as u64) as usize;
            fds.filter(move |fd| bytes[fd / 8] >> (fd % 8) & 1 != 0)
                .map(move |fd| (fd as c_int, events))
        };
        Ok(Cause::Ready(sets().flat_map(members).collect()))
    };
    let is_plain = thread.number() == SYS_select;
    let deadline =
        if is_plain { after::<1000>(thread, timeout) } else { after::<1>(thread, timeout) }?;
    let mask = if is_plain { None } else { memory.read_optional::<u64>(mask)? };
    if wait(thread, &cause, deadline, mask.unwrap_or(0))? == 0 {
        sets().try_for_each(|(set, _)| memory.write_bytes(set, &vec![0; bytes_of(set).len()]))?;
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
