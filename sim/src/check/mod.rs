//! The checker: it finds programs' mistakes, and the causes of failures. It only looks, and never
//! changes what a program sees.
//!
//! The adapter tells it what happens through the `note_*` methods of [`Core`](crate::world::Core).
//! Those that run for every request allocate nothing, and no text is made for a repeat.

mod address;
mod digest;
mod drops;
mod ends;
mod failure;
mod finding;
mod idle;
mod keys;
mod leak;
mod log;
mod mismatch;
mod multicast;
mod overlap;
mod queues;
mod rule;
mod sleep;
mod sockets;

use std::collections::BTreeSet;
use std::panic::Location;

pub use finding::{Cause, Diagnosis, Finding};
pub(crate) use queues::QpNotes;
pub use rule::{Rule, Severity};
pub(crate) use sleep::{ChannelNotes, CqNotes};

use crate::arena::Handle;
use crate::host::ProcessId;

/// The line of Rust that made a call.
pub(crate) type Site = Option<&'static Location<'static>>;

const POST_SEND: &str = "ibv_post_send";

/// What the checker looks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Checks {
    pub on: bool,
    pub strict: bool,
    /// A bit for each rule.
    allowed: u64,
}

impl Default for Checks {
    fn default() -> Self {
        Self { on: true, strict: false, allowed: 0 }
    }
}

impl Checks {
    pub fn allow(&mut self, rule: Rule) {
        self.allowed |= 1 << rule as u32;
    }

    #[inline]
    fn wants(&self, rule: Rule) -> bool {
        self.on && self.allowed & 1 << rule as u32 == 0
    }
}

/// A call that a finding may come to blame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin {
    process: ProcessId,
    call: &'static str,
    site: Site,
}

impl Origin {
    pub fn new(process: ProcessId, call: &'static str, site: Site) -> Self {
        Self { process, call, site }
    }
}

/// What the checker keeps with a posted request.
#[derive(Debug, Default)]
pub(crate) struct RequestNotes {
    pub site: Site,
    /// How many keys had been retired before the post.
    epoch: u32,
    /// Of the bytes that it sends.
    digest: Option<u64>,
    /// Of the bytes that it fills.
    claim: Option<overlap::Claim>,
}

impl RequestNotes {
    /// The request has ended.
    #[inline(always)]
    pub fn release(&mut self) {
        self.claim = None;
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    checks: Checks,
    log: log::Log,
    /// The line of the latest call.
    site: Site,
    /// The index of the fault that is striking.
    pub striking: Option<usize>,
    /// A forged packet is arriving, so what goes wrong is no program's mistake.
    pub sees_forgery: bool,
    /// What is wrong with the request that an RC responder is refusing.
    refusal: Option<failure::Reason>,

    ends: BySlot<ends::End>,
    /// The path MTUs, by their codes, that the connection manager has given each process.
    cm_mtus: BTreeSet<(ProcessId, u32)>,
    retired: keys::Retired,
    digests: digest::Digests,
    destinations: overlap::Destinations,
    demands: queues::Demands,
    sleepers: BySlot<sleep::Sleeper>,
    moves: address::Moves,
    groups: multicast::Groups,
    usage: idle::Usage,
    /// The processes that may leave objects behind.
    excused: BTreeSet<ProcessId>,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self { checks, ..Self::default() }
    }

    #[inline]
    pub fn called_from(&mut self, site: &'static Location<'static>) {
        self.site = Some(site);
    }

    pub fn site(&self) -> Site {
        self.site
    }

    #[inline]
    fn origin(&self, process: ProcessId, call: &'static str) -> Origin {
        Origin { process, call, site: self.site }
    }
}

/// Notes on the objects of one arena. A newer object in a slot displaces the older one's.
struct BySlot<T>(Vec<Option<(u64, T)>>);

impl<T> Default for BySlot<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> BySlot<T> {
    fn set(&mut self, handle: impl Handle, notes: T) {
        if self.0.len() <= handle.slot() {
            self.0.resize_with(handle.slot() + 1, || None);
        }
        self.0[handle.slot()] = Some((handle.bits(), notes));
    }

    fn get(&self, handle: impl Handle) -> Option<&T> {
        let (bits, notes) = self.0.get(handle.slot())?.as_ref()?;
        (*bits == handle.bits()).then_some(notes)
    }

    fn get_mut(&mut self, handle: impl Handle) -> Option<&mut T> {
        let (bits, notes) = self.0.get_mut(handle.slot())?.as_mut()?;
        (*bits == handle.bits()).then_some(notes)
    }

    fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().map(|(_, notes)| notes)
    }

    fn remove(&mut self, handle: impl Handle) {
        if let Some(slot) = self.0.get_mut(handle.slot()) {
            slot.take_if(|(bits, _)| *bits == handle.bits());
        }
    }
}
