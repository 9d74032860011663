//! Which of the things that a device can tell a program were told in a run.

use verbsim_verbs::{CmEventKind, WcStatus};

use crate::Call;

/// What the programs of a run were given. Each list says of every item whether any program met it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Met {
    statuses: u32,
    cm_events: u32,
    calls: u128,
    failed_calls: u128,
}

const _: () = assert!(Call::ALL.len() <= u128::BITS as usize);

impl Met {
    /// Every status. One is met when a completion that has it is polled.
    pub fn statuses(self) -> impl Iterator<Item = (WcStatus, bool)> {
        flags(self.statuses, WcStatus::from_raw)
    }

    /// Every kind of CM event. One is met when it is fetched.
    pub fn cm_events(self) -> impl Iterator<Item = (CmEventKind, bool)> {
        flags(self.cm_events, CmEventKind::from_raw)
    }

    /// The calls that were made and can fail, and whether they did.
    pub fn failed_calls(self) -> impl Iterator<Item = (Call, bool)> {
        let has = |set: u128, call: Call| set >> call as u32 & 1 == 1;
        let failed = move |call| has(self.failed_calls, call);
        let counts = move |call: &Call| failed(*call) || has(self.calls, *call) && call.can_fail();
        Call::ALL.iter().copied().filter(counts).map(move |call| (call, failed(call)))
    }

    #[inline(always)]
    pub(crate) fn note_status(&mut self, status: WcStatus) {
        self.statuses |= 1 << status.to_raw();
    }

    pub(crate) fn note_cm_event(&mut self, kind: CmEventKind) {
        self.cm_events |= 1 << kind.to_raw();
    }

    #[inline(always)]
    pub(crate) fn note_call(&mut self, call: Call) {
        self.calls |= 1 << call as u32;
    }

    pub(crate) fn note_failure(&mut self, call: Call) {
        self.failed_calls |= 1 << call as u32;
    }
}

fn flags<T>(set: u32, numbered: fn(u32) -> Option<T>) -> impl Iterator<Item = (T, bool)> {
    (0..u32::BITS).filter_map(move |raw| Some((numbered(raw)?, set >> raw & 1 == 1)))
}
