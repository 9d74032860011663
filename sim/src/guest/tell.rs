//! What the checker must hear of an unmodified program, beyond its calls on the device.

use std::borrow::Cow;

use verbsim_verbs::Error;

use super::{Guest, Span};
pub use crate::check::CLOSED_CONTEXT;
use crate::outbox::Event;
use crate::world::Worth;

impl Guest {
    /// How many calls the simulator has refused, of any program.
    #[inline]
    pub fn refusals(&self) -> u64 {
        self.world().refusals
    }

    /// Lists a call, by its C name, that was refused before it came to the simulator.
    pub fn note_refusal(&self, call: impl Into<Cow<'static, str>>, error: &Error) {
        self.world().note_outside_refusal(self.0.caller, call.into(), error);
    }

    /// Whether the checker has a use for digests of the buffers that are posted.
    pub fn wants_digests(&self) -> bool {
        self.world().nic.keys().watches_buffers
    }

    /// Says that the program has given these bytes back to its allocator, by this call.
    pub fn note_freed(&self, span: Span, call: &'static str) {
        let caller = self.0.caller;
        self.world()
            .apply_as_call(caller, Worth::Lasting, |it| it.verbs(caller).note_freed(span, call));
    }

    /// The memory that the process's regions have pinned.
    pub fn pinned(&self) -> Vec<Span> {
        self.world().nic.keys().pinned_by(self.0.caller.process)
    }

    /// Says that the process lacks the page at `addr`, in which this region lay when it was forked.
    pub fn note_missed_page(&self, addr: u64, region: Span) {
        let (process, region) = (self.0.caller.process, (region.addr, region.len));
        self.world().tell(Event::MissedPage { process, addr, region });
    }
}
