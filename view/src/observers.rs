//! The observers of one run, together.

use verbsim_sim::{Event, Observer};
use verbsim_verbs::Instant;

use crate::{Capture, Recording, Trace};

/// What watches a run. None of them changes it.
#[derive(Default)]
pub struct Observers {
    /// Writes the packets.
    pub capture: Option<Capture>,
    /// Writes every event.
    pub trace: Option<Trace>,
    /// Keeps the events that matter.
    pub recording: Option<Recording>,
}

impl Observer for Observers {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        self.capture.iter_mut().for_each(|it| it.observe(at, event));
        self.trace.iter_mut().for_each(|it| it.observe(at, event));
        self.recording.iter_mut().for_each(|it| it.observe(at, event));
    }
}
