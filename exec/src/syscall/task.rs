//! The start and end of threads, processes and programs.

use std::rc::Rc;
use std::time::Duration;

use libc::*;
use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::Instant;

use super::block::{self, Accepting, Cause, Wait};
use super::{Args, DONE, Outcome, debug, label, machine};
use crate::os::{self, Pid, procfs};
use crate::process::{Process, Task};
use crate::signals::Accepts;
use crate::thread::{Birth, Reply, Thread};
use crate::tracee::{Abort, was_interrupted};
use crate::{ExecError, image};

/// Without this, time would stand still for an endless line of children.
const FORK_TIME: Duration = Duration::from_micros(20);
/// What an exit takes, in which the adapter goes on sending from the process's memory.
const EXIT_TIME: Duration = Duration::from_micros(20);

#[allow(non_upper_case_globals)]
pub(super) fn clone(thread: &Rc<Thread>, mut args: Args) -> Outcome {
    let (tracee, number) = (&thread.tracee, thread.tracee.call().number);
    let flags = match number {
        SYS_fork => 0,
        SYS_vfork => CLONE_VM | CLONE_VFORK,
        _ => args[0] as c_int,
    };
    if flags & CLONE_THREAD == 0 {
        thread.yield_for(FORK_TIME);
    }
    thread.catch_up();
    if flags & CLONE_UNTRACED != 0 {
        args[0] &= !(CLONE_UNTRACED as u64);
        tracee.hold()?;
        tracee.replace_call(number, args)?;
    }
    let Some(tid) = tracee.clone_task()? else { return Ok(Reply::Resume) };
    thread.pace.progress();
    let Some(child) = adopt(thread, tid, flags) else {
        // Its host has crashed, or this machine is out of something.
        os::signal_process(tid, SIGKILL);
        return Ok(Reply::Resume);
    };
    if flags & CLONE_CHILD_CLEARTID != 0 {
        child.clear_tid.set(args[3]);
    }
    if flags & CLONE_VFORK != 0 {
        await_vfork_child(thread, &child);
    }
    thread.sync_point(SyncPoint::Spawn);
    Ok(Reply::Resume)
}

/// Takes a new thread into the run.
fn adopt(parent: &Thread, tid: Pid, flags: c_int) -> Option<Rc<Thread>> {
    let (run, process) = (&parent.run, &parent.process);
    if flags & CLONE_THREAD != 0 {
        let tracee = parent.tracee.child(tid, Rc::clone(&process.task.pidfd));
        return Thread::start(run, process, tracee, procfs::status(tid)?.own_tid, Birth::Clone);
    }
    let task = Task::new(run, tid, &process.tree, process.task.next_host.borrow().clone());
    let task = task
        .map_err(|error| run.fail(ExecError::cannot("keep track of a process", &error)))
        .ok()?;
    let tracee = parent.tracee.child(tid, Rc::clone(&task.pidfd));
    let space =
        if flags & CLONE_VM == 0 { process.space.fork(run) } else { Rc::clone(&process.space) };
    Process::start(
        run,
        (task, space, Rc::clone(&process.tree)),
        Some(process),
        tracee,
        Birth::Clone,
    )
}

fn await_vfork_child(thread: &Rc<Thread>, child: &Thread) {
    let task = &child.process.task;
    child.requests.share_mailbox_of(&thread.requests);
    task.vfork_parent.replace(Some(Rc::clone(thread)));
    let accepting = Accepting::new(thread, Accepts::Nothing);
    while task.vfork_parent.borrow().is_some() {
        let why = Pause::Outside("waits for the child of its vfork".into());
        thread.process.guest.pause(why, Instant::MAX);
    }
    drop(accepting);
    thread.come_back();
}

pub(super) fn execve(thread: &Rc<Thread>, _: Args) -> Outcome {
    let (run, process) = (&thread.run, &thread.process);
    thread.catch_up();
    match thread.tracee.execute(process.task.pid) {
        Ok(None) => process.task.timers.borrow_mut().forget_posix(),
        Ok(Some(_)) => return Ok(Reply::Resume),
        // A debugger has it, so it must keep its environment to keep the library.
        Err(Abort::Untraceable) if !run.is_virtual() => {
            return image::join(run, &thread.tracee, &process.task, &process.tree, 0)
                .map(|_| Reply::Ended);
        }
        Err(abort) => return Err(abort),
    }
    if let Err(abort) = image::start(run, &thread.tracee, &process.task, &process.tree) {
        if let Abort::Errno(errno) = abort {
            let cause = std::io::Error::from_raw_os_error(errno);
            run.fail(ExecError::cannot(
                &format!("prepare a program that {} starts", process.name),
                &cause,
            ));
        }
        process.kill(run);
    }
    run.futexes.wake_heirs();
    run.notice_own_changes();
    Ok(Reply::Ended)
}

pub(super) fn exit(thread: &Rc<Thread>, args: Args) -> Outcome {
    let (run, process) = (&thread.run, &thread.process);
    thread.catch_up_in_crowd();
    thread.sync_point(SyncPoint::Exit);
    if process.thread_count() == 1 {
        return end_process(thread, args);
    }
    thread.tracee.exit(thread.tid() == process.task.pid)?;
    run.futexes.wake_joiner(thread);
    run.futexes.wake_heirs();
    thread.stir_siblings();
    run.notice_own_changes();
    Ok(Reply::Ended)
}

pub(super) fn exit_group(thread: &Rc<Thread>, args: Args) -> Outcome {
    thread.sync_point(SyncPoint::Exit);
    end_process(thread, args)
}

fn end_process(thread: &Rc<Thread>, _: Args) -> Outcome {
    let (run, process) = (&thread.run, &thread.process);
    process.is_exiting.set(true);
    thread.yield_for(EXIT_TIME);
    // No handler runs once a process has begun to exit.
    thread.tracee.reissue()?;
    thread.tracee.resume()?;
    process.bury(run);
    run.futexes.wake_joiner(thread);
    Ok(Reply::Ended)
}

pub(super) fn wait(thread: &Rc<Thread>, args: Args) -> Outcome {
    let is_wait4 = thread.tracee.call().number == SYS_wait4;
    let (options, usage) = if is_wait4 { (args[2], args[3]) } else { (args[3], args[4]) };
    if let Some(reply) = is_wait4.then(|| debug::wait_for_attached(thread, args)).flatten() {
        return reply;
    }
    thread.catch_up();
    let first = thread.tracee.attempt()?;
    // `waitid` gives the child's id only in its information.
    let child_in_info = || thread.memory().read::<c_int>(args[2] + 16).unwrap_or(0);
    if options as c_int & WNOHANG != 0 && first == 0 && (is_wait4 || child_in_info() == 0) {
        thread.poll_in_vain(label(thread, args[0]), || None);
    } else if block::finish(thread, first, &Wait::for_ever(&|| Ok(Cause::Child)))? >= 0 {
        let used = thread.process.task.last_child_time.get();
        thread.memory().write_optional(usage, &machine::usage(used))?;
    }
    Ok(Reply::Resume)
}

pub(super) fn set_tid_address(thread: &Rc<Thread>, [address, ..]: Args) -> Outcome {
    thread.clear_tid.set(address);
    Ok(Reply::Resume)
}

/// A program may neither see the real time-stamp counter nor hide its memory, and is not told.
pub(super) fn prctl(_: &Rc<Thread>, _: Args) -> Outcome {
    DONE
}

/// A user namespace has no other users, and calls them invalid where they would be forbidden.
pub(super) fn change_owner(thread: &Rc<Thread>, _: Args) -> Outcome {
    if !thread.run.namespace.as_ref().is_some_and(os::Namespace::has_own_users) {
        return Ok(Reply::Resume);
    }
    match thread.tracee.attempt()? {
        result if result == -i64::from(EINVAL) => return Err(Abort::Errno(EPERM)),
        result if was_interrupted(result) => drop(thread.tracee.reissue()?),
        _ => {}
    }
    Ok(Reply::Resume)
}
