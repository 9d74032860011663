//! Taking the processor from a thread, so that others run first.
//!
//! Computing takes no simulated time and a wake-up takes 200 ns, so a thread that sits out some
//! microseconds runs after all that are ready. That is the drop to the lowest priority of PCT
//! (probabilistic concurrency testing), with no priorities to keep.

use std::time::Duration;

use crate::decision::{Draw, Key, Subject, SyncPoint};
use crate::host::Caller;
use crate::world::Core;
use crate::{Event, Quirk, Switch};

/// The chance that a thread starts late. It stands for PCT's random initial priorities.
const LATE_START: f64 = 0.5;
/// What a seed multiplies the other chances by. A race that needs one switch is hidden by many, and
/// one that needs several is never met with few.
const DEPTHS: [f64; 4] = [0.25, 0.5, 1.0, 2.0];
/// The least that the briefest preemptions are drawn up to, which is many wake-ups long.
const BRIEF: Duration = Duration::from_micros(3);

/// The chance of a preemption at a thread's `nth` point of one kind. As it falls with `nth`, each
/// doubling of a run's length adds as many switches as the one before.
pub(super) fn chance(fault: Draw, point: SyncPoint, nth: u64) -> f64 {
    if point == SyncPoint::Start {
        return LATE_START;
    }
    let depth = DEPTHS[fault.and(Quirk::Preempt as u64).up_to(DEPTHS.len() as u64 - 1) as usize];
    let (first, least) = Quirk::Preempt.rates();
    // A point that is always taken would vary nothing.
    (depth * (first / nth as f64).max(least)).min(first)
}

impl Core {
    /// Says whether the running thread is preempted at this point. With no fault that could do
    /// that, this costs one branch.
    #[inline]
    pub fn offer_preemption(&mut self, caller: Caller, point: SyncPoint) -> bool {
        self.faults.preempts && self.preempt_at(caller, point)
    }

    #[inline(never)]
    fn preempt_at(&mut self, caller: Caller, point: SyncPoint) -> bool {
        let thread = self.threads.running();
        let Some(ordinal) = thread.ordinal else { return false };
        let passed = &mut thread.sync_points.get_or_insert_default()[point as usize];
        *passed += 1;
        let (nth, host) = (*passed, self.processes[caller.process].host);
        let [incarnation, process] = self.place_of(caller.process);
        let numbers = [incarnation, process, ordinal.into(), nth];
        let key = Key::on(host, Subject::AtSync(point), &numbers);
        let Some(awkward) = self.offer_quirk(caller.device, &key, nth) else { return false };
        let (now, time) = (self.thread_time(), awkward.down_to(BRIEF));
        let nanos = time.as_nanos() as u64;
        self.trace.record(now, [host.0.into(), process, ordinal.into(), point as u64, nth, nanos]);
        self.switch_away(caller, &key, time);
        true
    }

    /// Deschedules the running thread, as a fault has decided, and tells the observers.
    pub(super) fn switch_away(&mut self, caller: Caller, key: &Key, duration: Duration) {
        self.deschedule(duration);
        if !self.trace.observers.is_empty() {
            let program = self.processes[caller.process].program.clone();
            let switch = Switch { decision: self.faults.decision(key), program, duration };
            self.trace.emit(self.clock.now(), || Event::Switched(&switch));
        }
    }
}
