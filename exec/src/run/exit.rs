//! Acts on the end of a process: tells its parent, its orphans and whoever waits on its locks.

use super::Run;
use crate::Status;
use crate::os::{self, procfs};
use crate::process::Process;
use crate::signals::bit;

impl Run {
    pub fn kill(&self, process: &Process) {
        if self.processes.contains(process) {
            process.group.note_sent(bit(libc::SIGKILL));
            os::signal_process(process.group.pid, libc::SIGKILL);
            self.reap(process);
        }
    }

    /// Waits for the real process to end, as it is about to, and acts on that.
    pub fn reap(&self, process: &Process) {
        let group = &process.group;
        if !self.processes.end(process) {
            return;
        }
        os::await_end(&group.pidfd);
        let signal = match group.tree.notice_end_of(group.pid, || process.guest.note_failure()) {
            Some(Status::Signalled(signal)) => Some(signal),
            Some(Status::Exited(_)) => None,
            None => procfs::fatal_signal(group.pid),
        };
        if let Some(signal) = signal.filter(|it| self.is_virtual() && group.is_from_outside(*it)) {
            self.report.note_kill_from_outside(&process.title, signal);
        }
        match self.processes.parent_of(group) {
            Some(parent) => parent.group.note_end_of_child(group),
            None if self.is_virtual() => os::await_reaping(&group.pidfd),
            None => {}
        }
        if !self.is_virtual() {
            return;
        }
        self.tell_parent(process);
        for orphan in self.processes.take_orphans(group) {
            self.processes.reparent(&orphan.group);
            // It may have asked for a signal at its parent's death.
            let pending = procfs::status(orphan.group.pid).map(|it| it.pending | it.shared_pending);
            orphan.group.note_sent(pending.unwrap_or(0));
            self.route_signals(&orphan, None);
        }
        self.hand_on_timerfds(group);
        self.futexes.wake_robust();
        self.notice_own_changes();
    }

    /// Call it when a process has ended, stopped or continued.
    pub(super) fn tell_parent(&self, process: &Process) {
        if let Some(parent) = self.processes.parent_of(&process.group) {
            parent.child_waiters.wake_all();
            self.route_signals(&parent, None);
        }
    }
}
