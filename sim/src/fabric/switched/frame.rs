//! A packet among the switches.

use std::cell::Cell;
use std::rc::Rc;

use smallvec::SmallVec;

use crate::fault::Verdict;
use crate::id::{LaneId, PortId, SwitchId};
use crate::wire::Packet;

/// A port that a packet is for, and what the faults will have done to it when it gets there.
pub(in crate::fabric) type Receiver = (PortId, Verdict);

/// It has all that the switches look at, so that they seldom touch the packet itself.
pub(in crate::fabric) struct Frame {
    pub packet: Box<Packet>,
    /// Only a multicast has them, or a packet that a fault has hit.
    pub(super) notes: Option<Box<Notes>>,
    /// The first receiver, and its leaf.
    pub to: PortId,
    pub(super) leaf: u16,
    pub(super) flow: u32,
    /// The lane that it came in on.
    pub(super) ingress: LaneId,
    pub(super) len: u16,
    pub(super) priority: u8,
    pub(super) hop_limit: u8,
    pub(super) can_be_marked: bool,
}

pub(super) struct Notes {
    pub receivers: SmallVec<[Receiver; 1]>,
    pub tree: Option<Tree>,
}

#[derive(Clone)]
pub(super) struct Tree {
    pub root: SwitchId,
    /// How many of the packet's copies wait in this switch, which stores it only once.
    pub waiting: Rc<Cell<u32>>,
}

impl Frame {
    pub fn verdict(&self) -> Verdict {
        self.notes.as_ref().map_or_else(Verdict::default, |notes| notes.receivers[0].1)
    }

    pub(super) fn leaf(&self) -> SwitchId {
        SwitchId(self.leaf.into())
    }

    /// Only a multicast has one.
    #[inline(always)]
    pub(super) fn tree(&self) -> Option<&Tree> {
        self.notes.as_ref()?.tree.as_ref()
    }

    pub(super) fn take_notes(&mut self) -> Notes {
        let plain = || Notes { receivers: [(self.to, Verdict::default())].into(), tree: None };
        self.notes.take().map_or_else(plain, |notes| *notes)
    }

    /// Whether the switch holds another copy of it.
    #[inline(always)]
    pub(super) fn is_stored(&self) -> bool {
        self.tree().is_some_and(|tree| tree.waiting.get() > 0)
    }

    /// It joins a queue, or with -1 leaves one.
    #[inline(always)]
    pub(super) fn count_waiting(&self, change: i32) {
        self.tree()
            .iter()
            .for_each(|it| it.waiting.update(|count| count.saturating_add_signed(change)));
    }
}
