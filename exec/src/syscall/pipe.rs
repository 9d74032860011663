//! Foresees how a plain read or write of a pipe will end, which spares the thread the stop that an
//! attempt takes.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};

use super::block::{self, Cause, Wait};
use super::prelude::*;
use crate::tracee::ERESTARTSYS;

/// Whether the thread's call on this file is one that a pipe serves at one go.
pub(super) fn is_plain(thread: &Thread, file: &Metadata) -> bool {
    let call = thread.tracee.call();
    let longest = match call.number {
        SYS_read => u64::MAX,
        SYS_write => PIPE_BUF as u64,
        _ => 0,
    };
    file.file_type().is_fifo() && (1..=longest).contains(&call.args[2])
}

pub(super) fn transfer(thread: &Thread, fd: u64, events: i16) -> Outcome {
    let cause = || Ok(Cause::Ready(vec![(fd as c_int, events)]));
    let attempt = |thread: &Thread| {
        thread
            .run
            .overruns
            .settle(|| Some(thread.descriptor(thread.tracee.call().args[0]).ok()?.ino()));
        foresee(thread).map_or_else(|| thread.tracee.attempt(), Ok)
    };
    block::begin(thread);
    block::call(thread, &Wait { attempt, ..Wait::for_ever(&cause) }).map(|_| Reply::Resume)
}

/// Whether the call will move bytes or would block, as an attempt's result says that. The call itself
/// is made when the thread goes on. It is `None` if only the kernel can tell.
fn foresee(thread: &Thread) -> Option<i64> {
    let (call, group) = (thread.tracee.call(), &thread.process.group);
    thread.tracee.is_notified().then_some(())?;
    let pipe = os::copy_descriptor(&group.pidfd, call.args[0] as c_int).ok()?;
    // A named one that has had no writer gives 0, though it is not ready.
    os::is_unnamed_pipe(&pipe).then_some(())?;
    // This would otherwise come between now and the call, and might empty the pipe.
    thread.run.announce_events(&thread.process);
    let events = if call.number == SYS_read { PollFlags::IN } else { PollFlags::OUT };
    let mut watched = [PollFd::new(&pipe, events)];
    poll(&mut watched, Some(&Timespec::default())).ok().filter(|_| !thread.is_signalled())?;
    let found = watched[0].revents();
    // A full pipe may still take a write into its last page.
    let would_block = || {
        let flags = fcntl_getfl(&pipe).map(|it| it & (OFlags::ACCMODE | OFlags::NONBLOCK));
        found.is_empty() && events == PollFlags::IN && flags == Ok(OFlags::RDONLY)
    };
    if found == events { Some(1) } else { would_block().then_some(-ERESTARTSYS) }
}
