//! A `userfaultfd`, as registration caches use one: to hear that memory has been unmapped.
//!
//! The kernel's own would block a thread where no scheduler sees it. So the program has a pipe.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use super::change::{Change, Fate};
use crate::os;

/// The bits of `UFFD_FEATURE_EVENT_*`, each with the number of its event.
const REMAP: (u64, u64) = (1 << 2, 0x14);
const REMOVE: (u64, u64) = (1 << 3, 0x15);
const UNMAP: (u64, u64) = (1 << 6, 0x16);
pub(crate) const EVENT_FEATURES: u64 = REMAP.0 | REMOVE.0 | UNMAP.0;

pub(crate) struct Monitor {
    pub inode: u64,
    writer: File,
    /// They are 0 until the program has asked for some.
    pub features: u64,
    ranges: Vec<Range<u64>>,
}

impl Monitor {
    pub fn new(inode: u64, writer: File) -> Self {
        Self { inode, writer, features: 0, ranges: Vec::new() }
    }

    pub fn register(&mut self, range: Range<u64>) {
        self.unregister(&range);
        self.ranges.push(range);
    }

    pub fn unregister(&mut self, range: &Range<u64>) {
        let outside =
            |it: &Range<u64>| [it.start..it.end.min(range.start), it.start.max(range.end)..it.end];
        self.ranges = self.ranges.iter().flat_map(outside).filter(|it| !it.is_empty()).collect();
    }

    fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let parts = self.ranges.iter().map(|it| it.start.max(range.start)..it.end.min(range.end));
        parts.filter(|part| !part.is_empty())
    }

    pub fn watches(&self, range: &Range<u64>) -> bool {
        self.within(range).next().is_some()
    }

    pub fn is_closed(&self) -> bool {
        os::has_hung_up(&self.writer)
    }

    pub fn has_unread(&self) -> bool {
        !self.is_closed() && rustix::io::ioctl_fionread(&self.writer).is_ok_and(|held| held > 0)
    }

    /// Tells of a change that has been made. Pages that it moved start at `result`.
    pub fn tell(&mut self, change: &Change, result: u64) {
        for (range, fate) in change.parts.iter().filter(|it| it.1 != Fate::Protected) {
            let watched: Vec<_> = self.within(range).collect();
            if watched.is_empty() || *fate == Fate::Moved && result == range.start {
                continue;
            }
            if matches!(fate, Fate::Discarded | Fate::Removed) {
                self.send(REMOVE, [range.start, range.end, 0]);
                continue;
            }
            self.unregister(range);
            if *fate == Fate::Moved
                && self.send(REMAP, [range.start, result, range.end - range.start])
            {
                let moved = |address| result + (address - range.start);
                watched.into_iter().for_each(|it| self.register(moved(it.start)..moved(it.end)));
            }
            self.send(UNMAP, [range.start, range.end, 0]);
        }
    }

    /// Writes a `uffd_msg`, and says whether the program wants such.
    fn send(&self, (feature, event): (u64, u64), [a, b, c]: [u64; 3]) -> bool {
        let is_wanted = self.features & feature != 0 && !self.is_closed();
        is_wanted && (&self.writer).write_all(bytemuck::bytes_of(&[event, a, b, c])).is_ok()
    }
}
