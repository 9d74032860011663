//! Delivers the expiries of processes' timers.

use verbsim_verbs::Instant;

use super::Run;
use crate::os::{self, Notice, procfs};
use crate::process::{Process, ThreadGroup};
use crate::signals::bit;
use crate::timers::{Effect, Expiry};

impl Run {
    /// Acts on a process's timers that are due, and says when to look again.
    pub fn fire_timers(&self, process: &Process) -> Instant {
        let group = &process.group;
        let due = group.timers().take_due(group.clocks(self.machine.now()));
        for expiry in due {
            self.clock.note_timeout();
            match &expiry.effect {
                Effect::Nothing => continue,
                Effect::Signal(notice) => self.signal(process, &expiry, *notice),
                Effect::Count(pipe) => self.overruns.add(pipe, expiry.count),
            }
            self.notice_own_changes();
        }
        self.clock.add_slack(group.timers().next(group.clocks(self.machine.now())))
    }

    fn signal(&self, process: &Process, expiry: &Expiry, notice: Notice) {
        let status = procfs::status(notice.tid.unwrap_or(process.group.pid));
        let pending = status.map_or(0, |status| status.pending | status.shared_pending);
        let is_due = process.group.timers().note_signal(expiry, pending & bit(notice.signal) != 0);
        if is_due && !process.guest.has_ended() {
            process.group.note_sent(bit(notice.signal));
            os::signal_expiry(process.group.pid, notice);
            self.route_signals(
                process,
                notice.tid.and_then(|tid| Some(self.processes.task(tid)?.1)),
            );
        }
    }

    /// Gives another process a dead one's timerfds that are still open.
    pub(super) fn hand_on_timerfds(&self, dead: &ThreadGroup) {
        let open = dead.timers().take_timerfds();
        if let Some(next) = (!open.is_empty()).then(|| self.processes.all().pop()).flatten() {
            open.into_iter().for_each(|timer| next.group.timers().add(timer));
            next.timer_thread.unpark();
        }
    }
}
