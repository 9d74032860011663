//! The counts that stand in a decision's key for QPNs and other numbers that vary from run to run.

use std::collections::BTreeMap;

use super::Subject;
use crate::id::HostId;

/// What a host numbers things within. A series for each peer keeps one peer's numbers
/// from depending on when another connects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Series {
    DatagramQps,
    ConnectionsTo(Option<HostId>),
    HandshakesWith(HostId),
    ProcessesOf(u32),
    Qps,
    Events(Subject),
}

/// They run on through a crash.
#[derive(Default)]
pub(crate) struct Ordinals(BTreeMap<(HostId, Series), u32>);

impl Ordinals {
    /// Counts from 0.
    pub fn next(&mut self, host: HostId, series: Series) -> u32 {
        let next = self.0.entry((host, series)).or_default();
        std::mem::replace(next, next.wrapping_add(1))
    }
}
