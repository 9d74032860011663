//! `userfaultfd` and its requests, for programs that want its events and none of its page faults.

use super::prelude::*;
use crate::os::{PAGE, maps};
use crate::pins::{EVENT_FEATURES, Monitor};

pub(super) const API: u32 = 0xC018_AA3F;
pub(super) const REGISTER: u32 = 0xC020_AA00;
pub(super) const UNREGISTER: u32 = 0x8010_AA01;

const VERSION: u64 = 0xAA;
const USER_MODE_ONLY: c_int = 1;
/// A bit for the number of each of the three requests.
const REQUESTS: u64 = 1 << 0x3F | 1 << 1 | 1;

pub(super) fn open(thread: &Thread, [flags, ..]: Args) -> Outcome {
    let flags = flags as c_int;
    if flags & !(O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY) != 0 {
        return Err(INVALID);
    }
    let (reader, writer) = os::pipe()?;
    rustix::io::ioctl_fionbio(&reader, flags & O_NONBLOCK != 0)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    let fd = thread.tracee.give(reader.as_fd(), flags & O_CLOEXEC != 0)?;
    thread.process.memory.monitors().push(Monitor::new(reader.metadata()?.ino(), writer));
    Ok(Reply::Value(fd))
}

/// Serves an `ioctl`, if it is one of those requests.
pub(super) fn ioctl(thread: &Thread, [fd, request, argument, ..]: Args) -> Option<Outcome> {
    if ![API, REGISTER, UNREGISTER].contains(&(request as u32)) {
        return None;
    }
    let inode = thread.descriptor(fd).map(|file| file.ino()).ok();
    let mut monitors = thread.process.memory.monitors();
    Some(match monitors.iter_mut().find(|monitor| Some(monitor.inode) == inode) {
        None => RESUME,
        Some(monitor) if request as u32 == API => agree(thread, monitor, argument),
        Some(monitor) => set_range(thread, monitor, request as u32 == REGISTER, argument),
    })
}

fn agree(thread: &Thread, monitor: &mut Monitor, argument: u64) -> Outcome {
    let [version, features, _]: [u64; 3] = thread.memory().read(argument)?;
    let wants_faults = features == 0 || features & !EVENT_FEATURES != 0;
    if wants_faults {
        thread.run.report.name_unsupported("userfaultfd for page faults");
    }
    if wants_faults || version != VERSION || monitor.features != 0 {
        return Err(INVALID);
    }
    thread.memory().write(argument, &[VERSION, EVENT_FEATURES, REQUESTS])?;
    monitor.features = features;
    DONE
}

fn set_range(thread: &Thread, monitor: &mut Monitor, registers: bool, argument: u64) -> Outcome {
    let [start, len]: [u64; 2] = thread.memory().read(argument)?;
    let range =
        start..start.checked_add(len).filter(|_| (start | len) % PAGE == 0).ok_or(INVALID)?;
    let areas = maps::overlapping(thread.tid(), &range);
    if monitor.features == 0 || areas.is_empty() {
        return Err(INVALID);
    }
    if registers {
        // No request can resolve a fault there.
        thread.memory().write(argument + 24, &0u64)?;
        thread.process.memory.watch_heap(&areas);
        monitor.register(range);
    } else {
        monitor.unregister(&range);
    }
    DONE
}
