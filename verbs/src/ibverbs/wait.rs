//! Waiting on descriptors, and wait sets.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use smallvec::SmallVec;

use super::failure::invalid;
use super::os::{self, Flag, Timer};
use super::table::{Owner, Table};
use super::{adapter, cm, cq, events, tcp};
use crate::raw::{WaitSetHandle, WaitSource};
use crate::{Errno, Error, Instant, Result};

static SETS: Table<WaitSet> = Table::new("wait set");

struct WaitSet {
    epoll: OwnedFd,
    alarm: Option<Instant>,
    /// Serves an alarm in the future.
    timer: Timer,
    /// Serves an alarm that is already due, which a timer would report only some time later.
    due: Flag,
}

pub fn fd(source: WaitSource) -> Option<RawFd> {
    match source {
        WaitSource::Channel(channel) => cq::channel_fd(channel),
        WaitSource::CmChannel(channel) => cm::channel_fd(channel),
        WaitSource::AsyncEvents(queue) => events::queue_fd(queue),
        WaitSource::Readable(socket) => tcp::fds(socket).map(|[readable, _]| readable),
        WaitSource::Writable(socket) => tcp::fds(socket).map(|[_, writable]| writable),
        WaitSource::WaitSet(set) => SETS.inspect(set.0, |_, set| set.epoll.as_raw_fd()),
    }
}

fn live_fd(call: &str, source: WaitSource) -> Result<RawFd> {
    fd(source).ok_or_else(|| invalid(call, format_args!("{source:?} is unknown or destroyed")))
}

pub fn wait(sources: &[WaitSource], deadline: Option<Instant>) -> Result<Option<usize>> {
    if sources.is_empty() && deadline.is_none() {
        return Err(Error::new(Errno::EDEADLK, "wait: there is no source and no deadline"));
    }
    let watch = |&source| {
        live_fd("wait", source).map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 })
    };
    let mut fds = sources.iter().map(watch).collect::<Result<SmallVec<[_; 8]>>>()?;
    loop {
        let mut ready = os::poll(&mut fds, deadline.map(|deadline| deadline - os::now()))?;
        // An event of another context of the same device looks like ours until it is sorted.
        let may_be_foreign = ready.is_some_and(|index| {
            matches!(sources[index], WaitSource::AsyncEvents(_) | WaitSource::WaitSet(_))
        });
        if may_be_foreign && adapter::sort_shared_events() {
            ready = os::poll(&mut fds, Some(Default::default()))?;
        }
        if let Some(index) = ready {
            // If it was destroyed meanwhile, its descriptor may now be something else's.
            return live_fd("wait", sources[index]).map(|_| ready);
        }
        if deadline.is_some_and(|deadline| os::now() >= deadline) {
            return Ok(None);
        }
    }
}

pub fn create_wait_set(members: &[WaitSource]) -> Result<WaitSetHandle> {
    let member_fds = || -> Result<Vec<RawFd>> {
        members.iter().map(|&member| live_fd("create_wait_set", member)).collect()
    };
    let (timer, due) = (Timer::new()?, Flag::new()?);
    let epoll = os::bundle(member_fds()?.into_iter().chain([timer.fd(), due.fd()]));
    // Each descriptor was its member's throughout only if the member is still there.
    member_fds()?;
    let set = WaitSet { epoll: epoll?, alarm: None, timer, due };
    SETS.create(Owner::PROCESS, |_| Ok(set)).map(WaitSetHandle)
}

pub fn set_alarm(set: WaitSetHandle, alarm: Option<Instant>) -> Result<()> {
    let mut set = SETS.get_mut("set_alarm", Owner::PROCESS, set.0)?;
    let due = alarm.is_some_and(|alarm| alarm <= os::now());
    if set.alarm != alarm {
        set.timer.set(alarm.filter(|_| !due))?;
        set.alarm = alarm;
    }
    set.due.set(due);
    Ok(())
}

pub fn destroy_wait_set(set: WaitSetHandle) -> Result<()> {
    SETS.destroy("destroy_wait_set", Owner::PROCESS, set.0, |_| Ok(()))
}
