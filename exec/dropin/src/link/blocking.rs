//! Calls that may sleep in the kernel.

use super::{Turn, enter_virtual};
use crate::protocol::mailbox::Sleep;
use crate::protocol::system::Source;
use crate::sys;

/// What a thread is about to sleep in.
#[derive(Clone, Copy)]
pub struct Wait {
    sleep: Sleep<'static>,
}

impl Wait {
    /// A call that often returns at once.
    pub fn may_block(call: &'static str) -> Self {
        Self { sleep: Sleep { call, is_likely: false, deadline: None, sources: [None; 4] } }
    }

    /// A call that is expected to sleep, which the coordinator is told of at once.
    pub fn will_block(call: &'static str) -> Self {
        Self { sleep: Sleep { is_likely: true, ..Self::may_block(call).sleep } }
    }

    /// Has a signal interrupt the call at this time, if there is one.
    pub fn until(mut self, deadline: Option<u64>) -> Self {
        self.sleep.deadline = deadline;
        self
    }

    /// Names the channels that would end it.
    pub fn on(mut self, sources: impl IntoIterator<Item = Source>) -> Self {
        self.sleep.sources.iter_mut().zip(sources).for_each(|(slot, source)| *slot = Some(source));
        self
    }
}

/// Makes a call that may sleep, and waits for the turn again before the program sees its result.
/// It keeps errno. Cancellation unwinds through it, so no caller may hold a value with a `Drop`.
#[inline]
pub fn blocking<T: Copy>(wait: Wait, call: impl FnOnce() -> T) -> T {
    let Some(mut turn) = enter_virtual() else { return call() };
    // A signal's handler may block within another wait.
    let outer = turn.announce(Some(wait));
    let (mailbox, before) = (turn.mailbox, turn.now());
    drop(turn);
    if wait.sleep.is_likely {
        mailbox.ring();
    }
    let result = call();
    let errno = sys::errno();
    if let Some(mut turn) = enter_virtual() {
        turn.announce(outer);
        if turn.now() > before {
            turn.progress();
        }
    }
    sys::set_errno(errno);
    result
}

impl Turn {
    fn announce(&mut self, wait: Option<Wait>) -> Option<Wait> {
        self.mailbox.announce(wait.as_ref().map(|wait| &wait.sleep));
        self.local.wait.replace(wait)
    }
}
