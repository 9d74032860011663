//! Taking the processor from a thread, so that others run first.
//!
//! Computing takes no simulated time and a wake-up takes 200 ns, so a thread that sits out some
//! microseconds runs after all that are ready. That is the drop to the lowest priority of PCT
//! (probabilistic concurrency testing), with no priorities to keep.

use std::time::Duration;

use super::{DRIVER, Hosts};
use crate::clock::Clock;
use crate::decision::{Key, Subject, SyncPoint};
use crate::env::Env;
use crate::id::Caller;
use crate::{Event, Switch};

/// The least that the briefest preemptions are drawn up to, which is many wake-ups long.
const BRIEF: Duration = Duration::from_micros(3);

impl Hosts {
    /// Says whether the running thread is preempted at this point.
    #[inline(never)]
    pub fn offer_preemption(&mut self, env: &mut Env, caller: Caller, point: SyncPoint) -> bool {
        let thread = self.running();
        let Some(ordinal) = thread.ordinal.map(u64::from) else { return false };
        let passed = &mut thread.sync_points.get_or_insert_default()[point as usize];
        *passed += 1;
        let (nth, process) = (*passed, &self.processes[caller.process]);
        let (host, [incarnation, process]) = (process.host, process.place);
        let key = Key::on(host, Subject::AtSync(point), &[incarnation, process, ordinal, nth]);
        // A lock has nothing to do with any one device.
        let Some(quirk) = env.offer_quirk(env.topology[host].ports.clone(), &key, nth) else {
            return false;
        };
        let (now, time) = (self.thread_time(&env.clock), quirk.down_to(BRIEF));
        let words = [host.0.into(), process, ordinal, point as u64, nth, time.as_nanos() as u64];
        env.trace.record(now, words);
        self.switch_away(env, caller, &key, time);
        true
    }

    /// Deschedules the running thread, as a fault has decided, and tells the observers.
    pub(super) fn switch_away(
        &mut self,
        env: &mut Env,
        caller: Caller,
        key: &Key,
        duration: Duration,
    ) {
        self.deschedule(&env.clock, duration);
        if env.trace.is_observed() {
            let program = self.processes[caller.process].program.clone();
            let switch = Switch { decision: env.topology.decision(key), program, duration };
            env.show(|_| Event::Switched(&switch));
        }
    }

    /// Takes the processor from the running thread, which gives way as soon as it may.
    pub fn deschedule(&mut self, clock: &Clock, time: Duration) {
        let until = self.spend(clock, time);
        self.running().descheduled = true;
        if self.current != DRIVER {
            let host = self.processes[self.threads.owner(self.current).process].host;
            self.hosts[host].stalled_until = self.hosts[host].stalled_until.max(until);
        }
    }

    /// Whether the running thread has lost the processor, and not given way yet.
    pub fn is_descheduled(&self) -> bool {
        self.threads[self.current].descheduled
    }
}
