//! Calls from the library and the agent.

use verbsim_dropin::protocol::doorbell::{REQUEST, Ring};
use verbsim_dropin::protocol::system::What;

use super::prelude::*;
use super::{fault, userfault};
use crate::os::{Mailbox, Syscall};

#[inline]
pub(super) fn is_rung(call: &Syscall) -> bool {
    call.number == SYS_ioctl && call.args[1] as u32 == REQUEST
}

#[inline]
pub(super) fn is_hand_off(call: &Syscall) -> bool {
    is_rung(call) && call.args[2] == Ring::HandOff as u64
}

pub(super) fn ioctl(thread: &Thread, args @ [_, _, ring, a, b, _]: Args) -> Outcome {
    if !is_rung(&thread.tracee.call()) {
        return userfault::ioctl(thread, args).unwrap_or_else(|| super::ip::ioctl(thread, args));
    }
    let (run, process) = (&thread.run, &thread.process);
    match Ring::from_raw(ring).ok_or(INVALID)? {
        Ring::Ping | Ring::HandOff => {}
        Ring::Join if run.is_virtual() => {
            process.space.set_copy_site(a);
            return thread.tracee.give(run.agent.as_fd(), true).map(Reply::Value);
        }
        Ring::Join => return Err(INVALID),
        Ring::Joined => process.space.set_library_pace(a),
        Ring::OpenMailbox => open_mailbox(thread, a as i32)?,
        Ring::CloseMailbox => {
            thread.task.requests.set_mailbox(None);
            // On the real clock nothing else tells of a thread's end.
            if !run.is_virtual() && process.task_count() > 1 {
                return thread.tracee.finish(0).map(|()| Reply::Ended);
            }
        }
        Ring::Idle => thread.park(What::from_key(a)),
        Ring::Yield => thread.yield_for(Duration::ZERO),
        Ring::Lock => {
            thread.count_call();
            thread.sync_point(SyncPoint::Lock);
        }
        Ring::Unlock => {
            thread.count_call();
            if !run.scheduler.lock_waiters.is_empty() {
                run.scheduler.lock_waiters.unpark_all();
                thread.hand_over();
            }
            thread.sync_point(SyncPoint::Unlock);
        }
        Ring::Fault => return fault::fault(thread, a, b),
    }
    DONE
}

fn open_mailbox(thread: &Thread, fd: i32) -> Result<()> {
    let mailbox = Mailbox::open(thread.tid(), fd).map_err(|error| {
        if error.raw_os_error().is_some_and(|errno| !matches!(errno, ENOENT | ESRCH)) {
            let what = format!("share memory with {}", thread.process.name);
            thread.run.report.cannot(&what, &error);
        }
        INVALID
    })?;
    thread.task.requests.set_mailbox(Some(mailbox));
    let Thread { run, process, .. } = thread;
    run.report.note_use_of_verbs(&process.host, process.key());
    run.debugger.as_ref().inspect(|debugger| debugger.note_use_of_verbs(process));
    Ok(())
}
