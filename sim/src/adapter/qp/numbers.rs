//! A device's queue pair numbers.

use verbsim_verbs::Qpn;
use verbsim_verbs::raw::QpHandle;

use crate::host::HostId;

/// Numbers are given out in order, and reused only when they run out or the host restarts.
pub(crate) struct QpnTable {
    first: u32,
    next: usize,
    /// By number, from `first`. A destroyed queue pair's handle stays, and finds nothing.
    handles: Vec<QpHandle>,
    pub restarted: bool,
}

impl QpnTable {
    /// Hosts start at different numbers, so that mixing up the two ends' does not go unnoticed.
    pub fn new(host: HostId) -> Self {
        Self {
            first: 0x10 + u32::from(host.number()),
            next: 0,
            handles: Vec::new(),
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

    pub(super) fn assign(
        &mut self,
        handle: QpHandle,
        is_live: impl Fn(QpHandle) -> bool,
    ) -> Option<Qpn> {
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
