//! The loop of each simulated thread: it lets the real thread run, and has its next call served.

mod spawn;
mod watch;

use std::ops::Range;
use std::rc::Rc;

use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::Instant;

pub(crate) use self::spawn::{admit, start_program};
use crate::process::Process;
use crate::spin::SpinDetector;
use crate::syscall::{self, Reply};
use crate::task::Task;
use crate::thread::Thread;
use crate::tracee::{Abort, Result};
use crate::{ExecError, request};

/// How a thread comes to be known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// It is the first of a new program.
    Exec,
    Clone,
    /// On the real clock, a thread is not known until it makes a call.
    Call,
}

fn drive(thread: &Thread, origin: Origin) {
    let (run, process) = (&thread.run, &thread.process);
    if origin == Origin::Exec {
        thread.await_earlier_programs();
    }
    if origin != Origin::Call {
        thread.sync_point(SyncPoint::Start);
    }
    let (mut spins, mut reply) = (SpinDetector::new(thread), Reply::Resume);
    loop {
        let served =
            run_to_call(thread, &mut spins, reply).and_then(|()| match syscall::serve(thread)? {
                Reply::Clone => spawn::clone(thread),
                Reply::Exec => spawn::execve(thread),
                reply => Ok(reply),
            });
        reply = match served {
            Ok(Reply::Ended) => return,
            Ok(reply) => reply,
            Err(Abort::Errno(errno)) => Reply::Value(-i64::from(errno)),
            Err(Abort::Diverted) => Reply::Resume,
            Err(Abort::Gone) => return run.reap(process),
            Err(Abort::Untraceable) => {
                run.report.fail(ExecError::untraceable(&process.name));
                return run.kill(process);
            }
        };
    }
}

/// Lets the thread run until it makes a call.
fn run_to_call(thread: &Thread, spins: &mut SpinDetector<'_>, mut reply: Reply) -> Result<()> {
    while !thread.tracee.take_new_call() {
        let result = prepare_turn(thread, std::mem::replace(&mut reply, Reply::Resume))?;
        if !thread.run.is_virtual() {
            thread.tracee.release(result)?;
            while !thread.tracee.take_new_call() {
                let why = "runs, or waits for something other than the fabric";
                thread.process.guest.pause(Pause::Outside(why.into()), Instant::MAX);
            }
            return Ok(());
        }
        let ran = match watch::is_wanted(thread) {
            false => spins.run(result),
            true => watch::run(thread, spins, result),
        };
        // Only a signal that nothing saw ends a process in the middle of its own turn.
        if ran == Err(Abort::Gone)
            && !thread.process.guest.has_ended()
            && thread.process.note_crash()
        {
            thread.run.report.note_unseen_crash();
        }
        ran?;
    }
    Ok(())
}

/// Sets out all that the thread will see. Gives the result of its call, if that is to be set.
fn prepare_turn(thread: &Thread, reply: Reply) -> Result<Option<i64>> {
    thread.run.announce_events(&thread.process);
    thread.after_pause();
    if thread.process.guest.has_ended() {
        return Err(Abort::Gone);
    }
    thread.begin_turn();
    let (result, answer) = match reply {
        Reply::Value(result) => (Some(result), None),
        Reply::Answer(outcome) => (Some(0), Some(outcome)),
        _ => (None, None),
    };
    while let Some((process, pages)) = thread.run.processes.take_busy_pages() {
        process.inspect(|process| move_pages((thread, result.is_some()), process, &pages));
    }
    request::update_mailbox(thread, answer);
    thread.publish_pace();
    // A thread that the kernel did not choose for a signal looks for one only if it is stopped.
    if thread.task.waker.take_signal() {
        thread.tracee.hold()?;
    }
    Ok(result)
}

/// Takes a thread of the process that may be held: one that sleeps, or this one if it has its result.
#[cold]
fn move_pages((thread, has_result): (&Thread, bool), process: &Process, pages: &Range<u64>) {
    let is_undisturbed = thread.run.is_virtual()
        && thread.run.debugger.is_none()
        && !thread.run.options.inspection.sees_signals;
    if is_undisturbed && Rc::strong_count(&process.space) == 1 && !process.is_stopped() {
        let may_be_held = |task: &Rc<Task>| match Rc::ptr_eq(task, &thread.task) {
            true => has_result,
            false => task.is_asleep.get() && !task.is_attached(),
        };
        let helper = process.tasks().find(|task| may_be_held(task) && !task.waker.is_signalled());
        // If it has been killed, that shows when it is next to run.
        helper.map(|task| process.memory.move_pages(&task.tracee, pages));
    }
}
