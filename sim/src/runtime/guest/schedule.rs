//! Where a guest's threads let a fault choose who runs next.

use super::{Guest, Machine};
pub use crate::decision::SyncPoint;

impl Machine {
    /// Whether any fault may preempt a thread at a [`SyncPoint`], now or later. It changes only when
    /// a fault is [injected](Self::inject).
    pub fn varies_schedule(&self) -> bool {
        self.0.runtime().world().core.faults.preempts
    }
}

impl Guest {
    /// Says that the running thread, which this guest [spawned](Self::spawn), has come to `point`.
    /// If a fault preempts it there, it gives way until that is over; nothing
    /// [unparks](Machine::unpark) it sooner. Otherwise this takes no time.
    #[inline]
    pub fn sync_point(&self, point: SyncPoint) {
        let runtime = self.0.shared.runtime();
        let preempted = runtime.world().core.offer_preemption(self.0.caller, point);
        if preempted {
            self.0.sit_out(runtime);
        }
    }
}
