//! The one place where every verbs and connection manager call takes effect.

use std::panic::Location;

use verbsim_verbs::Result;

use crate::Call;
use crate::call::Role;
use crate::host::{Caller, Probe};
use crate::world::World;

/// A call's result, and what it looked at if it got the program no further.
pub(super) type Outcome<T> = (Result<T>, Option<Probe>);

impl World {
    /// Runs `body` as `call`, unless a fault fails it. What has no C call, such as reading the
    /// clock, meets no fault.
    #[inline]
    #[track_caller]
    pub(super) fn perform<T>(
        &mut self,
        caller: Caller,
        call: Option<Call>,
        body: impl FnOnce(&mut World, Caller) -> Outcome<T>,
    ) -> Outcome<T> {
        self.core.calls.current = call.map(|call| (caller, call));
        self.core.checker.called_from(Location::caller());
        let touched = call.filter(|_| self.core.faults.touch_calls());
        let failure = touched.and_then(|call| self.core.offer_failure(caller, call).err());
        let failed = failure.is_some();
        let outcome = match failure {
            Some(error) => {
                if touched.is_some_and(|call| call.role() == Role::Releases) {
                    self.core.checker.excuse_leaks(caller.process);
                }
                (Err(error), Some(Probe::Other))
            }
            None => body(self, caller),
        };
        if let Some(call) = touched {
            let found_nothing = !failed && outcome.1.is_some_and(|probe| probe != Probe::Other);
            self.core.finish_call(caller, call, found_nothing);
        }
        self.core.calls.current = None;
        outcome
    }
}
