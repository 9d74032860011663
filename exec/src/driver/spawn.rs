//! Takes new programs, processes and threads into the run, and gives each its simulated thread.

use std::ffi::c_int;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use libc::{CLONE_CHILD_CLEARTID, CLONE_THREAD, CLONE_UNTRACED, CLONE_VFORK, CLONE_VM};
use verbsim_sim::guest::{Pause, SyncPoint};
use verbsim_verbs::Instant;

use super::{Origin, drive};
use crate::os::{self, Pid, procfs};
use crate::process::{AddressSpace, Member, Parts, Process, ThreadGroup};
use crate::run::Run;
use crate::signals::Accepts;
use crate::syscall::Reply;
use crate::{Need, image};

use crate::thread::Thread;
use crate::tracee::{Abort, Result, Tracee};
use crate::tree::ProcessTree;

/// Without this, time would stand still for an endless line of children.
const FORK_TIME: Duration = Duration::from_micros(20);

/// `None` if the thread's host has crashed, or this machine is out of something.
type Started = Option<Member>;

fn start_thread(
    run: &Rc<Run>,
    process: &Rc<Process>,
    tracee: Tracee,
    own_tid: Pid,
    origin: Origin,
) -> Started {
    let thread = Thread::new(run, process, tracee, own_tid);
    let task = Rc::clone(&thread.task);
    task.waker.bind(process.guest.spawn(move || drive(&thread, origin)).ok()?);
    Some((Rc::clone(process), task))
}

fn start_process(
    run: &Rc<Run>,
    parts: Parts,
    parent: Option<&Process>,
    tracee: Tracee,
    origin: Origin,
) -> Started {
    let process = run.processes.start(parts, parent)?;
    // The real process must die if the simulated one ends first, as in a crash of its host.
    let owned = scopeguard::guard((Rc::clone(run), Rc::clone(&process)), |it| it.0.kill(&it.1));
    let started = start_thread(run, &process, tracee, process.group.own_pid, origin)?;
    // This does for the process what the kernel would while it sleeps.
    let run_timers = move || {
        let (run, process) = &*owned;
        while !process.guest.has_ended() {
            run.announce_events(process);
            process.guest.pause(Pause::Serves, run.fire_timers(process));
        }
    };
    process.timer_thread.bind(process.guest.spawn(run_timers).ok()?);
    Some(started)
}

/// Makes a thread the first of a new simulated process, whose agent is at this address.
fn join(run: &Rc<Run>, tracee: &Tracee, group: &Rc<ThreadGroup>, agent: u64) -> Started {
    let space = Rc::new(AddressSpace::new(run.processes.next_ordinal(), agent));
    let tracee = tracee.succeed(group.pid, &group.pidfd);
    start_process(run, (Rc::clone(group), space), None, tracee, Origin::Exec)
}

/// Takes in a thread that is held after its `execve`.
pub(crate) fn start_program(run: &Rc<Run>, tracee: &Tracee, group: &Rc<ThreadGroup>) -> Result<()> {
    let image = image::prepare(run, tracee, group)?;
    let (process, _) = join(run, tracee, group, image.agent).ok_or(Abort::Gone)?;
    if !image.has_fixed_addresses {
        let because = format!("has random addresses; {}", Need::FixedAddresses.mend());
        run.report.cannot_replay(&process.title, &because);
    }
    Ok(())
}

/// Takes in a thread that is known only by a call that it has made on the real clock.
pub(crate) fn admit(run: &Rc<Run>, tree: &Rc<ProcessTree>, tid: Pid) -> Started {
    let (table, status) = (&run.processes, procfs::status(tid)?);
    if let Some(process) = table.get(status.pid) {
        return start_thread(
            run,
            &process,
            process.group.tracee(tid),
            status.own_tid,
            Origin::Call,
        );
    }
    let mut ancestors =
        std::iter::successors(Some(status.parent), |pid| Some(procfs::status(*pid)?.parent));
    let parent = ancestors.find_map(|pid| table.get(pid));
    let host = parent.as_ref().map_or(Rc::clone(&tree.host), |it| it.group.next_host());
    let group = table.new_group(status.pid, tree, host).ok()?;
    let (tracee, space) = (group.tracee(tid), AddressSpace::new(table.next_ordinal(), 0));
    start_process(run, (group, space.into()), parent.as_deref(), tracee, Origin::Call)
}

/// `clone`, `fork` and `vfork`.
pub(super) fn clone(thread: &Thread) -> Result<Reply> {
    let (tracee, mut call) = (&thread.tracee, thread.tracee.call());
    let flags = match call.number {
        libc::SYS_fork => 0,
        libc::SYS_vfork => CLONE_VM | CLONE_VFORK,
        _ => call.args[0] as c_int,
    };
    if flags & CLONE_THREAD == 0 {
        thread.yield_for(FORK_TIME);
    }
    thread.catch_up();
    thread.process.memory.hide_moves(tracee)?;
    if flags & CLONE_UNTRACED != 0 {
        call.args[0] &= !(CLONE_UNTRACED as u64);
        tracee.hold()?;
        tracee.replace_call(call.number, call.args)?;
    }
    let Some(tid) = tracee.clone_task(flags & CLONE_THREAD != 0)? else { return Ok(Reply::Resume) };
    thread.pace.progress();
    let Some((process, child)) = adopt(thread, tid, flags) else {
        os::signal_process(tid, libc::SIGKILL);
        return Ok(Reply::Resume);
    };
    if flags & CLONE_CHILD_CLEARTID != 0 {
        child.set_clear_tid(call.args[3]);
    }
    if flags & CLONE_VFORK != 0 {
        child.requests.share_mailbox_of(&thread.task.requests);
        await_vfork_child(thread, &process.group);
    }
    thread.sync_point(SyncPoint::Spawn);
    Ok(Reply::Resume)
}

fn adopt(parent: &Thread, tid: Pid, flags: c_int) -> Started {
    let (run, process, own) = (&parent.run, &parent.process, &parent.process.group);
    if flags & CLONE_THREAD != 0 {
        let tracee = own.tracee(tid).into_held_child();
        return start_thread(run, process, tracee, procfs::status(tid)?.own_tid, Origin::Clone);
    }
    let group = run.processes.new_group(tid, &own.tree, own.next_host());
    let group = group.map_err(|error| run.report.cannot("keep track of a process", &error)).ok()?;
    let tracee = group.tracee(tid).into_held_child();
    let space = match flags & CLONE_VM {
        0 => Rc::new(process.space.fork(run.processes.next_ordinal())),
        _ => Rc::clone(&process.space),
    };
    start_process(run, (group, space), Some(process), tracee, Origin::Clone)
}

fn await_vfork_child(thread: &Thread, child: &ThreadGroup) {
    child.set_vfork_parent(&thread.task);
    let accepting = thread.task.accept(Accepts::Nothing);
    while child.has_vfork_parent() {
        let why = Pause::Outside("waits for the child of its vfork".into());
        thread.process.guest.pause(why, Instant::MAX);
    }
    drop(accepting);
    thread.after_pause();
}

pub(super) fn execve(thread: &Thread) -> Result<Reply> {
    let (run, process, group) = (&thread.run, &thread.process, &thread.process.group);
    thread.catch_up();
    match thread.tracee.execute(group.pid) {
        Ok(None) => group.timers().forget_posix(),
        Ok(Some(_)) => return Ok(Reply::Resume),
        // A debugger has it, so it must keep its environment to keep the library.
        Err(Abort::Untraceable) if !run.is_virtual() => {
            return join(run, &thread.tracee, group, 0).map(|_| Reply::Ended).ok_or(Abort::Gone);
        }
        Err(abort) => return Err(abort),
    }
    if let Err(abort) = start_program(run, &thread.tracee, group) {
        if let Abort::Errno(errno) = abort {
            let what = format!("prepare a program that {} starts", process.name);
            run.report.cannot(&what, &io::Error::from_raw_os_error(errno));
        }
        run.kill(process);
    }
    run.futexes.wake_robust();
    run.notice_own_changes();
    Ok(Reply::Ended)
}
