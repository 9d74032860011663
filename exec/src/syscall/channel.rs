//! Waits for a completion or a CM event, each of which is a read of a channel's pipe. Only verbsim
//! writes to those, so it need not watch them.

use rustix::fs::{OFlags, fcntl_getfl};

use super::block::{self, Cause, Wait};
use super::closed_file::ClosedFile;
use super::prelude::*;
use crate::serve::wait_source;

/// Serves a plain read of the pipe with this inode, if that is a channel of the process's and blocks.
pub(super) fn read(thread: &Thread, fd: u64, inode: u64) -> Option<Outcome> {
    let (run, process) = (&thread.run, &thread.process);
    let source = process.channels.source_of(inode)?;
    let pipe = os::copy_descriptor(&process.group.pidfd, fd as c_int).ok()?;
    fcntl_getfl(&pipe).ok().filter(|flags| !flags.contains(OFlags::NONBLOCK))?;
    block::begin(thread);
    let is_ready = loop {
        run.announce_events(process);
        let is_ready = os::is_readable(&pipe);
        let readers = process.channels.readers(source);
        let Some(readers) = readers.filter(|_| !is_ready && !thread.is_signalled()) else {
            break is_ready;
        };
        let _joined = readers.join(&thread.task.waker);
        thread.sleep(Pause::Waits(vec![wait_source(source)]), Instant::MAX);
    };
    let is_open = thread.descriptor(fd).is_ok_and(|file| file.ino() == inode);
    if is_ready && is_open && thread.tracee.is_notified() && !thread.is_signalled() {
        run.scheduler.note_change();
        thread.pace.progress();
        return Some(RESUME);
    }
    let cause = || Ok(Cause::Ready(vec![(fd as c_int, POLLIN)]));
    let wait = Wait::for_ever(&cause);
    let closed = (!is_open).then(|| ClosedFile(Some(pipe)));
    Some(block::call_on(thread, &wait, closed.map(|it| (it, POLLIN))).map(|_| Reply::Resume))
}
