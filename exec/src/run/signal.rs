//! Acts on signals that have been sent. The kernel keeps and delivers them; this finds the thread
//! that must run to take each, or else the death or the stop that it causes.

use std::rc::Rc;

use super::Run;
use crate::os::procfs::{self, Status};
use crate::os::ptrace::{Stop, Until};
use crate::process::Process;
use crate::signals::{Accepts, STOPPING, bit, deadly};
use crate::task::Task;
use crate::tracee::Result;

impl Run {
    /// Acts on a process's pending signals, or only on those of one thread, and says whether anything
    /// came of that.
    pub fn route_signals(&self, process: &Process, only: Option<Rc<Task>>) -> bool {
        if process.guest.has_ended() || !self.is_virtual() {
            return false;
        }
        let (mut unclaimed, mut any) = (None, false);
        let others = only.is_none().then(|| process.tasks()).into_iter().flatten();
        for task in only.into_iter().chain(others) {
            task.tracee.absorb_signal();
            let is_spared =
                |it: &Status| it.pending & bit(libc::SIGKILL) == 0 && !task.tracee.is_dying();
            let Some(status) = procfs::status(task.tracee.tid()).filter(is_spared) else {
                self.reap(process);
                return true;
            };
            let shared = unclaimed.get_or_insert(status.shared_pending);
            let (taken, stops) = task.accepts().sort(status.pending | *shared, &status);
            let deadly = deadly(taken, &status);
            if deadly != 0 && !process.is_stopped() && !task.is_attached() {
                // Whether verbsim happens to trace it must make no difference.
                match task.tracee.let_die(deadly) {
                    Ok(()) => self.reap(process),
                    Err(_) => self.kill(process),
                }
                return true;
            }
            if taken & !stops & *shared != 0 {
                process.note_taker(&task.waker);
            }
            // One that is ignored stays pending only because a thread is held.
            *shared &= !taken & task.accepts().blocked(&status);
            if stops != 0 && !process.is_stopped() && self.stop(process, &task).is_err() {
                self.kill(process);
                return true;
            }
            if taken & !stops != 0 {
                task.waker.interrupt();
            }
            any |= taken != 0;
            if (status.pending & !taken) | *shared != 0 {
                // A thread that is parked in the library holds signals off until it next runs.
                process.space.pollers.unpark_all();
            }
            if *shared == 0 {
                break;
            }
        }
        any
    }

    /// Has `taker` take the signal that stops the process. No thread runs its own code meanwhile.
    fn stop(&self, process: &Process, taker: &Task) -> Result<()> {
        process.tasks().try_for_each(|task| task.tracee.hold().map(drop))?;
        let mask = taker.tracee.signal_mask()?;
        taker.tracee.set_signal_mask(!STOPPING)?;
        taker.tracee.run_to(Until::Event)?;
        let stop = taker.tracee.run_to_exit_from_kernel()?;
        taker.tracee.set_signal_mask(mask)?;
        // The kernel ignores a terminal's stop for a group that has no shell.
        if stop == Stop::Group { self.complete_stop(process, taker) } else { Ok(()) }
    }

    /// Has a process's other threads join the stop that `taker` has begun.
    pub fn complete_stop(&self, process: &Process, taker: &Task) -> Result<()> {
        let may_join =
            |it: &Rc<Task>| !std::ptr::eq(&**it, taker) && it.accepts() != Accepts::Nothing;
        for task in process.tasks().filter(may_join) {
            task.tracee.hold()?;
            task.tracee.run_to_exit_from_kernel()?;
        }
        process.set_stopped(true);
        self.processes.mark_started(process);
        self.tell_parent(process);
        Ok(())
    }

    /// Call it when a process has been sent `SIGCONT`.
    pub fn continue_process(&self, process: &Process) {
        if process.is_stopped() {
            process.set_stopped(false);
            process.tasks().for_each(|task| task.waker.unpark());
            self.tell_parent(process);
        }
    }
}
