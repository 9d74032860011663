//! Second mappings, which a process is made to keep for the adapter.
//!
//! Nothing forces a write through a shared mapping that only reads, and without privilege anonymous
//! memory cannot be opened. So it is mapped again before the last mapping that writes could go.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::{Rc, Weak};

use verbsim_sim::guest::USER_ADDRESSES;

use super::shared::{FileId, Route, SharedFile};
use crate::os::maps::{self, Area};
use crate::os::{Memory, Pid};
use crate::tracee::{Result, Tracee};

#[derive(Default)]
pub(super) struct Spares(RefCell<Vec<Spare>>);

struct Spare {
    space: u64,
    id: FileId,
    /// Once no region has any of it, the spare is of no use.
    file: Weak<SharedFile>,
    addresses: Range<u64>,
    route: Rc<Route>,
}

/// An address in the middle of the widest gap, where neither the kernel nor a program expects room.
pub(super) fn remote_address(tid: Pid, len: u64) -> Option<u64> {
    const LARGEST_PAGE: u64 = 1 << 30;
    let areas = maps::overlapping(tid, &(0..USER_ADDRESSES));
    let gaps = areas.windows(2).map(|pair| pair[0].range.end..pair[1].range.start);
    let gap = gaps.max_by_key(|gap| gap.end - gap.start)?;
    let start = gap.start.midpoint(gap.end).next_multiple_of(LARGEST_PAGE);
    (start + len < gap.end).then_some(start)
}

impl Spares {
    pub fn has(&self, area: &Area) -> bool {
        let is_it = |it: &Spare| it.id == FileId::of(area) && it.addresses == area.range;
        self.0.borrow().iter().any(is_it)
    }

    pub fn route(&self, id: FileId, offset: u64) -> Option<Rc<Route>> {
        let spares = self.0.borrow();
        let spare = spares.iter().find(|it| it.id == id && it.route.offsets.contains(&offset))?;
        Some(Rc::clone(&spare.route))
    }

    /// Has a thread that waits in a call map an area again, unless the kernel refuses.
    pub fn add(
        &self,
        space: u64,
        thread: &Tracee,
        file: &Rc<SharedFile>,
        area: &Area,
    ) -> Result<()> {
        let (offsets, len) = (area.offsets(), area.range.end - area.range.start);
        let covers = |it: &Spare| {
            let Range { start, end } = it.route.offsets;
            (it.space, it.id) == (space, file.id) && start <= offsets.start && offsets.end <= end
        };
        if self.0.borrow().iter().any(covers) {
            return Ok(());
        }
        let tid = thread.tid();
        let (Some(start), Ok(all)) = (remote_address(tid, len), Memory(tid).by_force()) else {
            return Ok(());
        };
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        thread.inject_before_call(|it| {
            if it.call_caught(libc::SYS_mremap, &[area.range.start, 0, len, flags, start])? >= 0 {
                let (addresses, route) =
                    (start..start + len, Route::new(offsets, all.into(), start));
                let (id, file) = (file.id, Rc::downgrade(file));
                self.0.borrow_mut().push(Spare { space, id, file, addresses, route: route.into() });
                it.call_caught(libc::SYS_madvise, &[start, len, libc::MADV_DONTFORK as u64])?;
            }
            Ok(())
        })
    }

    /// Has a thread that waits in a call unmap those of its process that are of no more use.
    pub fn release(&self, space: u64, thread: &Tracee) -> Result<()> {
        let is_spent = |it: &mut Spare| it.space == space && it.file.strong_count() == 0;
        let spent: Vec<_> = self.0.borrow_mut().extract_if(.., is_spent).collect();
        for Spare { id, addresses, .. } in spent {
            // The program may have mapped something of its own over it.
            let areas = maps::overlapping(thread.tid(), &addresses);
            if matches!(&areas[..], [area] if area.range == addresses && FileId::of(area) == id) {
                let args = [addresses.start, addresses.end - addresses.start];
                thread.inject_before_call(|it| it.call_caught(libc::SYS_munmap, &args))?;
            }
        }
        Ok(())
    }

    pub fn end(&self, space: u64) {
        self.0.borrow_mut().retain(|it| it.space != space);
    }
}
