//! Requests of libibverbs.

use verbsim_verbs::Result;

use super::Call;

// `dispatch!(A, B);` replaces this, with an `impl Serve` for each request.
pub(super) fn dispatch(_: &Call<'_>, _: u16, _: &[u8], _: &mut Vec<u8>) -> Option<Result<()>> {
    None
}

/// What the coordinator keeps of one process's verbs.
#[derive(Default)]
pub(crate) struct State {}

impl State {
    /// The state of a child that the process has forked.
    pub fn fork(&self, _child: &verbsim_sim::guest::Guest) -> Self {
        Self {}
    }

    /// Appends at most `room` bytes of news for the library, and says whether more are left. It
    /// must not give way.
    pub fn news(&self, _call: &Call<'_>, _news: &mut Vec<u8>, _room: usize) -> bool {
        false
    }
}
