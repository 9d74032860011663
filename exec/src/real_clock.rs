//! Runs on the real clock, where programs run freely and the fabric keeps pace.
//!
//! Only the doorbell, `execve`, `exit_group` and the calls of sockets come to the coordinator. So it
//! learns of a thread or a process when that first makes one of those calls.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use verbsim_sim::SimError;

use crate::os::{self, Notification, procfs};
use crate::process::{Process, Rank, Space, Task};
use crate::program::Tree;
use crate::run::Run;
use crate::thread::{Birth, Thread};
use crate::tracee::Tracee;

/// How long the fabric waits, at most, before it looks whether the run is done.
const TICK: Duration = Duration::from_millis(10);

/// Runs the simulation no faster than the wall clock.
pub(crate) fn keep_pace(run: &Rc<Run>, done: &mut dyn FnMut() -> bool) -> Result<(), SimError> {
    let machine = &run.machine;
    let (began, origin) = (Instant::now(), machine.fabric_time());
    while !done() && !machine.is_finished() {
        machine.run_to(origin + began.elapsed(), done).map_err(without_driver)?;
        run.relay();
        let due = machine.next_due().map_or(TICK, |due| due - (origin + began.elapsed()));
        run.synchronise_memory();
        attend(run, due.min(TICK));
    }
    Ok(())
}

/// The thread that keeps pace is no program's, and has no place in the report of a hang.
fn without_driver(mut error: SimError) -> SimError {
    if let SimError::Timeout(hang) = &mut error {
        hang.waits.retain(|wait| !wait.starts_with("the test's own thread"));
    }
    error
}

/// Waits this long at most for a call, some output, a socket's bytes or a death, and acts on what has come.
fn attend(run: &Rc<Run>, most: Duration) {
    let (trees, processes) = (run.trees.borrow().clone(), run.processes());
    // A listener that no process has any more would always be ready.
    let live: Vec<_> = trees.iter().filter(|tree| !os::has_hung_up(&*tree.listener)).collect();
    let outputs: Vec<_> = trees.iter().flat_map(|tree| tree.outputs()).collect();
    let fds = (live.iter().map(|tree| tree.listener.as_fd()))
        .chain(processes.iter().map(|process| process.task.pidfd.as_fd()))
        .chain(outputs.iter().map(AsFd::as_fd))
        .chain([run.ip.as_fd()]);
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut fds, most.try_into().ok().as_ref());
    let mut ready = fds.iter().map(|fd| fd.revents().contains(PollFlags::IN));
    for (tree, _) in live.into_iter().zip(&mut ready).filter(|(_, has_call)| *has_call) {
        tree.listener.receive().inspect(|call| deliver(run, tree, *call));
    }
    processes.iter().zip(ready).filter(|(_, has_ended)| *has_ended).for_each(|it| it.0.bury(run));
    trees.iter().for_each(|tree| _ = tree.pass_on_output());
}

fn deliver(run: &Rc<Run>, tree: &Rc<Tree>, call: Notification) {
    let known = run.thread(call.tid).filter(|thread| !thread.process.guest.has_ended());
    match known.or_else(|| admit(run, tree, call)) {
        Some(thread) => {
            thread.tracee.notify(call);
            thread.unpark();
        }
        // It would wait for ever. Its host has crashed, or this machine is out of something.
        None => os::signal_process(call.tid, libc::SIGKILL),
    }
}

fn admit(run: &Rc<Run>, tree: &Rc<Tree>, call: Notification) -> Option<Rc<Thread>> {
    let status = procfs::status(call.tid)?;
    let tracee =
        |task: &Task| Tracee::new(call.tid, Rc::clone(&tree.listener), Rc::clone(&task.pidfd));
    if let Some(process) = run.process(status.pid) {
        return Thread::start(run, &process, tracee(&process.task), status.own_tid, Birth::Call);
    }
    let mut ancestors =
        std::iter::successors(Some(status.parent), |pid| Some(procfs::status(*pid)?.parent));
    let parent = ancestors.find_map(|pid| run.process(pid));
    let host =
        parent.as_ref().map_or(Rc::clone(&tree.host), |it| it.task.next_host.borrow().clone());
    let task = Task::new(run, status.pid, tree, host).ok()?;
    let (tracee, parts) = (tracee(&task), (task, Space::new(run, 0), Rc::clone(tree)));
    Process::start(run, parts, parent.as_deref(), tracee, Birth::Call)
}

/// Finds which of the processes before this rank have come to rest.
pub(crate) fn notice_rest(run: &Run, before: Rank) {
    let is_at_work = |process: &Process| {
        let is_running = |tid| matches!(procfs::state(tid), 'R' | 'D');
        os::is_readable(&*process.tree.listener)
            || process.threads().any(|thread| !thread.tracee.is_running())
            || procfs::threads_of(process.task.pid).any(is_running)
    };
    for process in run.processes().iter().take_while(|process| process.rank < before) {
        if run.starting.borrow().contains(&process.rank) && !is_at_work(process) {
            run.starting.borrow_mut().remove(&process.rank);
        }
    }
}
