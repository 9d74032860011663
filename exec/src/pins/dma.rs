//! The adapter's reads and writes, wherever the pages have gone.

use std::rc::Rc;

use verbsim_sim::guest::{Hold, Memory, Pages, Span, Stale};
use verbsim_verbs::Result;

use super::lost::Lost;
use super::shared::{Reach, barred};
use super::table::{Kind, Piece, Place};
use super::{Pins, ProcessMemory};
use crate::os::PAGE;

impl Pins {
    /// Shows `each` the parts of some spans, with how far into its piece each starts. Outside a
    /// mapping, no part crosses a page.
    #[inline]
    fn each_part(&self, spans: &[Span], mut each: impl FnMut(&Piece, u64, usize)) {
        let table = self.table.borrow();
        for &Span { mut addr, mut len } in spans {
            while len > 0 {
                let (piece, offset) = table.find(addr).expect("a region holds its pages");
                let is_lost = matches!(piece.place, Place::Lost(..));
                let room = if is_lost { PAGE - offset % PAGE } else { piece.len - offset };
                let here = len.min(room as usize);
                if table.may_be_aliased(piece) {
                    self.step_aside();
                }
                each(piece, offset, here);
                self.count_traffic(piece, here);
                (addr, len) = (addr + here as u64, len - here);
            }
        }
    }

    /// Has all that is held back written, since pages may be mapped in more than one place.
    #[cold]
    pub(super) fn step_aside(&self) {
        self.table.borrow().spaces.values().for_each(|space| space.memory.get().step_aside());
    }

    /// What has become of a byte of a piece that is no longer mapped, and its offset in its file.
    pub(super) fn reach(&self, piece: &Piece, offset: u64, writes: bool) -> (Reach, u64) {
        let Kind::Shared(file, start) = &piece.kind else { return (Reach::Lost, 0) };
        let (offset, mut routes) = (start + offset, self.routes.borrow_mut());
        let known = routes.iter().find(|(id, is_writable, route)| {
            *id == file.id && (*is_writable || !writes) && route.offsets.contains(&offset)
        });
        if let Some((.., route)) = known {
            return (Reach::By(Rc::clone(route)), offset);
        }
        let reach = self.shared.find(file, offset, &self.threads(), writes);
        if let Reach::By(route) = &reach {
            routes.push((file.id, writes, Rc::clone(route)));
        }
        (reach, offset)
    }
}

impl ProcessMemory {
    #[cold]
    fn note_stale(&self, piece: &Piece, lost: &Lost, span: Span) {
        let (region, key) = (piece.region.span, piece.region.key.get());
        let stale = Stale {
            key,
            addr: region.addr,
            len: region.len,
            call: lost.call,
            at: lost.at,
            site: lost.site.get(),
        };
        self.remote.get().note_unmapped(span, Some(stale));
    }

    /// Appends the spans' bytes, and says whether all were where the process has them.
    #[inline]
    fn read(&self, spans: &[Span], into: &mut Vec<u8>, complains: bool) -> bool {
        let mut is_in_place = true;
        self.pins.each_part(spans, |piece, offset, len| {
            let Place::Mapped(_, memory, at) = &piece.place else {
                is_in_place = false;
                return self.read_elsewhere(piece, (offset, len), into, complains);
            };
            let (span, mut memory) = (Span { addr: at + offset, len }, memory.get());
            let read = memory.read(span, into);
            if complains && read == Err(true) {
                memory.note_unmapped(span, None);
            }
            is_in_place &= read.is_ok() && !piece.has_moved;
        });
        is_in_place
    }

    #[cold]
    fn read_elsewhere(
        &self,
        piece: &Piece,
        (offset, len): (u64, usize),
        into: &mut Vec<u8>,
        complains: bool,
    ) {
        self.remote.get().enlist();
        self.pins.step_aside();
        let start = into.len();
        into.resize(start + len, 0);
        match (&piece.place, self.pins.reach(piece, offset, false)) {
            (_, (Reach::By(route), offset)) => route.read(offset, &mut into[start..]),
            (Place::DmaBuf(buffer, at), _) => buffer.read(at + offset, &mut into[start..]),
            (Place::Lost(lost, at), (reach, _)) => {
                lost.read(at + offset, &mut into[start..]);
                if complains && matches!(reach, Reach::Lost) {
                    self.note_stale(piece, lost, Span { addr: at + offset, len });
                }
            }
            (Place::Mapped(..), _) => {}
        }
    }

    #[cold]
    fn write_elsewhere(&self, piece: &Piece, offset: u64, bytes: &[u8]) {
        self.remote.get().enlist();
        self.pins.step_aside();
        match (&piece.place, self.pins.reach(piece, offset, true)) {
            (_, (Reach::By(route), offset)) => {
                route
                    .write(offset, bytes)
                    .unwrap_or_else(|why| self.remote.get().note_refusal(why));
            }
            (_, (Reach::Barred, _)) => self.remote.get().note_refusal(barred()),
            (Place::DmaBuf(buffer, at), _) => buffer.write(at + offset, bytes),
            (Place::Lost(lost, at), _) => {
                lost.write(at + offset, bytes);
                self.note_stale(piece, lost, Span { addr: at + offset, len: bytes.len() });
            }
            (Place::Mapped(..), _) => {}
        }
    }
}

impl Memory for ProcessMemory {
    fn gather(&self, spans: &[Span], into: &mut Vec<u8>) {
        self.read(spans, into, true);
    }

    /// The library takes its digests at the registered address, so only those pages can be compared.
    fn peek(&self, spans: &[Span], into: &mut Vec<u8>) -> bool {
        self.read(spans, into, false)
    }

    fn scatter(&self, spans: &[Span], mut bytes: &[u8]) {
        self.pins.each_part(spans, |piece, offset, len| {
            let part = bytes.split_off(..len).expect("there are bytes for all the spans");
            match &piece.place {
                Place::Mapped(_, memory, at) => memory.get().write(at + offset, part),
                _ => self.write_elsewhere(piece, offset, part),
            }
        });
    }

    fn hold(&self, span: Span, hold: &Hold, writes: bool) -> Result<Option<Box<dyn Pages>>> {
        self.take_hold(span, hold, writes).map(Some)
    }
}
