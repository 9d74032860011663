//! The end of threads and processes, and waiting for it.

use super::block::{self, Cause, Wait};
use super::prelude::*;
use super::{debug, machine};
use crate::futex::{EVERY_BIT, Key};

/// What an exit takes, in which the adapter goes on sending from the process's memory.
const EXIT_TIME: Duration = Duration::from_micros(20);

/// Wakes whoever waits for the end of a thread, whose word the kernel has cleared.
fn wake_joiner(ended: &Thread) {
    let key = Key::Private(ended.process.space.ordinal, ended.task.clear_tid());
    ended.run.futexes.wake(key, EVERY_BIT, 1);
}

pub(super) fn exit(thread: &Thread, _: Args) -> Outcome {
    let (run, process) = (&thread.run, &thread.process);
    thread.catch_up_in_crowd();
    thread.sync_point(SyncPoint::Exit);
    if process.task_count() == 1 {
        return end_process(thread);
    }
    thread.tracee.exit(thread.tid() == process.group.pid)?;
    wake_joiner(thread);
    run.futexes.wake_robust();
    thread.unpark_pollers();
    run.notice_own_changes();
    Ok(Reply::Ended)
}

pub(super) fn exit_group(thread: &Thread, [status, ..]: Args) -> Outcome {
    if status as u8 != 0 {
        thread.process.guest.note_failure();
    }
    thread.sync_point(SyncPoint::Exit);
    end_process(thread)
}

fn end_process(thread: &Thread) -> Outcome {
    let (run, process) = (&thread.run, &thread.process);
    process.begin_exit();
    thread.yield_for(EXIT_TIME);
    // No handler runs once a process has begun to exit.
    thread.tracee.reissue()?;
    thread.tracee.resume()?;
    run.reap(process);
    wake_joiner(thread);
    Ok(Reply::Ended)
}

pub(super) fn wait(thread: &Thread, args: Args) -> Outcome {
    let is_wait4 = thread.number() == SYS_wait4;
    let (options, usage) = if is_wait4 { (args[2], args[3]) } else { (args[3], args[4]) };
    if let Some(reply) = is_wait4.then(|| debug::wait_for_attached(thread, args)).flatten() {
        return reply;
    }
    thread.catch_up();
    let first = thread.tracee.attempt()?;
    // `waitid` gives the child's id only in its information.
    let child_in_info = || thread.memory().read::<c_int>(args[2] + 16).unwrap_or(0);
    if options as c_int & WNOHANG != 0 && first == 0 && (is_wait4 || child_in_info() == 0) {
        thread.note_empty_poll(thread.poll_key(args[0]), || None);
    } else if block::finish(thread, first, &Wait::for_ever(&|| Ok(Cause::Child)))? >= 0 {
        let used = thread.process.group.times().last_child;
        thread.memory().write_optional(usage, &machine::usage(used))?;
    }
    RESUME
}

pub(super) fn set_tid_address(thread: &Thread, [address, ..]: Args) -> Outcome {
    thread.task.set_clear_tid(address);
    RESUME
}

/// A user namespace has no other users, and calls them invalid where they would be forbidden.
pub(super) fn change_owner(thread: &Thread, _: Args) -> Outcome {
    let has_own_users = thread.run.namespace.as_ref().is_some_and(os::Namespace::has_own_users);
    if has_own_users && thread.tracee.attempt_quick()? == Some(-i64::from(EINVAL)) {
        return Err(Abort::Errno(EPERM));
    }
    RESUME
}
