//! Runs on the real clock, where programs run freely and the fabric keeps pace.
//!
//! Only the doorbell, `execve`, `exit_group`, `munmap` and the calls of sockets come to the coordinator. So it
//! learns of a thread or a process when that first makes one of those calls.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use verbsim_sim::SimError;

use crate::os::{self, Notification, procfs};
use crate::run::Run;
use crate::tree::ProcessTree;
use crate::{driver, pins};

/// How long the fabric waits, at most, before it looks whether the run is done.
const TICK: Duration = Duration::from_millis(10);

/// Runs the simulation no faster than the wall clock.
pub(crate) fn keep_pace(
    run: &Rc<Run>,
    trees: impl Fn() -> Vec<Rc<ProcessTree>>,
    done: &mut dyn FnMut() -> bool,
) -> Result<(), SimError> {
    let machine = &run.machine;
    let (began, origin) = (Instant::now(), machine.fabric_time());
    while !done() && !machine.is_finished() {
        machine.run_to(origin + began.elapsed(), done)?;
        run.relay();
        let due = machine.next_due().map_or(TICK, |due| due - (origin + began.elapsed()));
        run.synchronise_memory();
        poll(run, &trees(), due.min(TICK));
    }
    Ok(())
}

/// Waits this long at most for a call, output, a socket's bytes or a death, and acts on what came.
fn poll(run: &Rc<Run>, trees: &[Rc<ProcessTree>], most: Duration) {
    let processes = run.processes.all();
    // A listener that no process has any more would always be ready.
    let live: Vec<_> = trees.iter().filter(|tree| !os::has_hung_up(&*tree.listener)).collect();
    let outputs: Vec<_> = trees.iter().flat_map(|tree| tree.outputs()).collect();
    let fds = (live.iter().map(|tree| tree.listener.as_fd()))
        .chain(processes.iter().map(|process| process.group.pidfd.as_fd()))
        .chain(outputs.iter().map(AsFd::as_fd))
        .chain([run.ip.as_fd()]);
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut fds, most.try_into().ok().as_ref());
    let mut ready = fds.iter().map(|fd| fd.revents().contains(PollFlags::IN));
    for (tree, _) in live.into_iter().zip(&mut ready).filter(|(_, has_call)| *has_call) {
        tree.listener.receive().inspect(|call| deliver(run, tree, *call));
    }
    processes.iter().zip(ready).filter(|(_, has_ended)| *has_ended).for_each(|it| run.reap(it.0));
    trees.iter().for_each(|tree| _ = tree.pass_on_output());
}

fn deliver(run: &Rc<Run>, tree: &Rc<ProcessTree>, call: Notification) {
    let known = run.processes.task(call.tid).filter(|(process, _)| !process.guest.has_ended());
    // A thread that only frees memory need not be taken into the run.
    if pins::only_changes_memory(&call.call) {
        let by_status = || run.processes.get(procfs::status(call.tid)?.pid);
        let process = known.as_ref().map(|it| Rc::clone(&it.0)).or_else(by_status);
        if process.is_none_or(|process| process.is_harmless(&call.call)) {
            return drop(tree.listener.answer(call.id, None));
        }
    }
    match known.or_else(|| driver::admit(run, tree, call.tid)) {
        Some((_, task)) => {
            task.tracee.notify(call);
            task.waker.unpark();
        }
        // It would wait for ever. Its host has crashed, or this machine is out of something.
        None => os::signal_process(call.tid, libc::SIGKILL),
    }
}
