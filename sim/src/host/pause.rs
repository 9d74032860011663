//! Threads that lose the processor.

use std::time::Duration;

use verbsim_verbs::raw::ThreadHandle;

use super::{Blocked, DRIVER, HostId};
use crate::world::Core;

impl Core {
    /// Takes the processor from the running thread, which gives way as soon as it may.
    pub fn deschedule(&mut self, time: Duration) {
        let (until, thread) = (self.spend(time), self.threads.current);
        self.threads.running().descheduled = true;
        if thread != DRIVER {
            let host = &mut self.hosts[self.processes[self.threads.all.owner(thread).process].host];
            host.stalled_until = host.stalled_until.max(until);
        }
    }

    pub fn pause(&mut self, host: HostId) {
        self.hosts[host].pauses += 1;
        self.threads.pauses += 1;
    }

    pub fn resume(&mut self, host: HostId) {
        self.hosts[host].pauses -= 1;
        self.threads.pauses -= 1;
        self.hosts[host].stalled_until = self.hosts[host].stalled_until.max(self.clock.now());
        for thread in std::mem::take(&mut self.hosts[host].paused) {
            if let Some(state) = self.threads.all.get(thread) {
                self.wake(thread, state.clock.max(self.clock.now()));
            }
        }
    }

    /// Unblocks a thread that is due, and says whether it runs: not if its host is paused.
    #[inline]
    pub(super) fn let_run(&mut self, thread: ThreadHandle) -> bool {
        self.unblock(thread);
        if self.threads.pauses == 0 || thread == DRIVER {
            return true;
        }
        let host = &mut self.hosts[self.processes[self.threads.all.owner(thread).process].host];
        if host.pauses > 0 {
            self.threads.all[thread].blocked =
                Some(Blocked::Outside("is paused by a fault".into()));
            if !host.paused.contains(&thread) {
                host.paused.push(thread);
            }
        }
        host.pauses == 0
    }
}
