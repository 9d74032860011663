//! What each device and port keeps for itself: quotas, QP numbers, attachments and the rotation.

use std::cell::{Cell, LazyCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use smallvec::SmallVec;
use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{DeviceLimits, Gid, Qpn, Result};

use crate::HwCounters;
use crate::id::{Caller, HostId};
use crate::wire::Discard;

pub(super) const MAX_MESSAGE: u64 = 1 << 31;

pub(super) struct DeviceState {
    /// How many objects it has of each [`Resource`].
    pub usage: [u32; Resource::Srq as usize + 1],
    pub qpns: QpnTable,
    /// The bytes of its own memory that programs have.
    pub memory_taken: LazyCell<Rc<Cell<u64>>>,
    /// The queue pairs attached to each multicast group.
    pub attached: BTreeMap<Gid, Vec<QpHandle>>,
    /// The contexts that unmodified programs have open, each with its number among all so far.
    pub tracked: Vec<(Caller, u32)>,
    pub tracked_so_far: u32,
}

impl DeviceState {
    pub fn new(host: HostId) -> Self {
        let (usage, attached, tracked, tracked_so_far, memory_taken) = Default::default();
        Self { usage, qpns: QpnTable::new(host), memory_taken, attached, tracked, tracked_so_far }
    }
}

#[derive(Default)]
pub(super) struct PortState {
    /// Queue pairs with a packet to send, served in turn.
    pub ready: VecDeque<QpHandle>,
    pub bad_pkeys: u32,
    pub bad_qkeys: u32,
}

impl PortState {
    /// Counts a packet that a queue pair refused, if there is a counter for its kind.
    #[cold]
    pub fn count(&mut self, reason: Discard, counters: &mut HwCounters) {
        counters.out_of_sequence += u64::from(reason == Discard::PsnAhead);
        counters.duplicate_request += u64::from(reason == Discard::Duplicate);
        counters.out_of_buffer += u64::from(reason == Discard::NoReceive);
        self.bad_pkeys = self.bad_pkeys.saturating_add((reason == Discard::WrongPkey).into());
        self.bad_qkeys = self.bad_qkeys.saturating_add((reason == Discard::WrongQkey).into());
    }
}

/// The kinds of object that a device counts.
#[derive(Debug, Clone, Copy)]
pub(super) enum Resource {
    Pd,
    Mr,
    Mw,
    Cq,
    Qp,
    Ah,
    Srq,
}

impl Resource {
    pub fn limit(self, limits: &DeviceLimits) -> (&'static str, u32) {
        match self {
            Self::Pd => ("max_pd", limits.max_pd),
            Self::Mr => ("max_mr", limits.max_mr),
            Self::Mw => ("max_mw", limits.max_mw),
            Self::Cq => ("max_cq", limits.max_cq),
            Self::Qp => ("max_qp", limits.max_qp),
            Self::Ah => ("max_ah", limits.max_ah),
            Self::Srq => ("max_srq", limits.max_srq),
        }
    }
}

/// Refuses a size above a device's limit.
pub(super) fn check_limit(call: &str, what: &str, asked: u32, limit: u32) -> Result<()> {
    ensure!(
        asked <= limit,
        EINVAL,
        "{call}: {what} {asked} is above the device's limit of {limit}"
    );
    Ok(())
}

/// Numbers are given out in order, and reused only when they run out or the host restarts.
pub(super) struct QpnTable {
    first: u32,
    next: usize,
    /// By number, from `first`. A destroyed queue pair's handle stays, and finds nothing.
    handles: SmallVec<[QpHandle; 2]>,
    pub restarted: bool,
}

impl QpnTable {
    /// Hosts start at different numbers, so that mixing up the two ends' does not go unnoticed.
    fn new(host: HostId) -> Self {
        Self {
            first: 0x10 + u32::from(host.number()),
            next: 0,
            handles: SmallVec::new(),
            restarted: false,
        }
    }

    pub fn restart(&mut self) {
        (self.next, self.restarted) = (0, true);
    }

    #[inline]
    pub fn find(&self, qpn: Qpn) -> Option<QpHandle> {
        self.handles.get(qpn.get().checked_sub(self.first)? as usize).copied()
    }

    pub fn assign(&mut self, handle: QpHandle, is_live: impl Fn(QpHandle) -> bool) -> Option<Qpn> {
        let count = (Qpn::MULTICAST.get() - self.first) as usize;
        let mut candidates = (self.next..count).chain(0..self.next);
        let index =
            candidates.find(|index| !self.handles.get(*index).is_some_and(|h| is_live(*h)))?;
        match self.handles.get_mut(index) {
            Some(slot) => *slot = handle,
            None => self.handles.push(handle),
        }
        self.next = index + 1;
        Some(Qpn::new(self.first + index as u32))
    }
}
