//! Pages that are cut out of a file. Every mapping gets new ones, and regions keep the old.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use verbsim_verbs::Instant;

use super::lost::Lost;
use super::shared::{Reach, SharedFile};
use super::table::{Piece, Place};
use super::{Pins, ProcessMemory};
use crate::os::{PAGE, maps};

/// The adapter's addresses of the pages that go, with their copies and former addresses.
#[derive(Default)]
pub(crate) struct Cut(Vec<(Range<u64>, Rc<Lost>, u64)>);

impl Pins {
    fn copy_for_cut(
        &self,
        start_in: impl Fn(&Piece) -> Option<u64>,
        offsets: &Range<u64>,
        cause: (&'static str, Instant),
    ) -> Cut {
        self.step_aside();
        let (table, mut cut) = (self.table.borrow(), Cut::default());
        for (start, piece, part) in table.holding(start_in, offsets) {
            let (Place::Mapped(.., at) | Place::Lost(_, at) | Place::DmaBuf(_, at)) = piece.place;
            let lost = Lost::new(cause.0, cause.1);
            if let Place::Mapped(_, memory, _) = &piece.place {
                lost.keep(memory.get().thread(), at + part.start..at + part.end, false);
            } else {
                for offset in part.clone().step_by(PAGE as usize) {
                    let mut page = [0; PAGE as usize];
                    if let (Reach::By(route), in_file) = self.reach(piece, offset, false) {
                        route.read(in_file, &mut page);
                    }
                    lost.write(at + offset, &page);
                }
            }
            cut.0.push((start + part.start..start + part.end, lost.into(), at + part.start));
        }
        self.forget_routes();
        cut
    }
}

impl ProcessMemory {
    /// Copies the pinned pages that lie wholly within some bytes of a file, if there are any. A cut that
    /// goes on to the end takes private copies too, and a hole does not.
    pub fn prepare_cut(
        &self,
        file: impl FnOnce() -> Option<Metadata>,
        bytes: Range<u64>,
        cause: (&'static str, Instant),
    ) -> Option<Cut> {
        let held = self.pins.shared.all();
        let takes_copies =
            bytes.end == u64::MAX && !self.pins.table.borrow().private_files.is_empty();
        let file = (!held.is_empty() || takes_copies).then(file)??;
        let shared = held.iter().find(|it| it.is(&file)).map(|it| it.id);
        let private = Some((file.dev(), file.ino()))
            .filter(|id| takes_copies && self.pins.table.borrow().private_files.contains(id));
        (shared.is_some() || private.is_some()).then_some(())?;
        let pages = bytes.start.checked_next_multiple_of(PAGE)?..bytes.end - bytes.end % PAGE;
        let start_in = |piece: &Piece| {
            shared.and_then(|id| piece.offset_in(id)).or_else(|| piece.private_offset_in(private?))
        };
        let cut = self.pins.copy_for_cut(start_in, &pages, cause);
        Some(cut).filter(|cut| !cut.0.is_empty())
    }

    /// The files that regions hold and the process has at these addresses, with the offsets there.
    pub(super) fn held_behind(&self, addresses: &Range<u64>) -> Vec<(Rc<SharedFile>, Range<u64>)> {
        let areas = maps::overlapping(self.tid(), addresses).into_iter();
        let held = areas.filter_map(|area| {
            Some((self.pins.shared.get(&area)?, area.within(addresses).offsets()))
        });
        held.filter(|(file, offsets)| {
            self.pins.table.borrow().holding(|it| it.offset_in(file.id), offsets).next().is_some()
        })
        .collect()
    }

    /// The same as [`prepare_cut`](Self::prepare_cut), for whatever is mapped at some addresses.
    pub(super) fn prepare_removal(
        &self,
        addresses: &Range<u64>,
        cause: (&'static str, Instant),
    ) -> Cut {
        let held = self.held_behind(addresses);
        let cut = |(file, offsets): (Rc<SharedFile>, _)| {
            self.pins.copy_for_cut(|it| it.offset_in(file.id), &offsets, cause).0
        };
        Cut(held.into_iter().flat_map(cut).collect())
    }

    /// Call it once the pages have gone.
    pub fn follow_cut(&self, cut: Cut) {
        for (addresses, lost, at) in cut.0 {
            self.pins.table.borrow_mut().cut_off(addresses, Place::Lost(lost, at));
        }
    }
}
