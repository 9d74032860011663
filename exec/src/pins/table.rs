//! Where the pages of every region are now.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use verbsim_sim::guest::{PageTable, Span, USER_ADDRESSES};

use super::change::{Change, Fate};
use super::index::Index;
use super::lost::Lost;
use super::shared::{FileId, SharedFile};
use crate::os::{DmaBuf, PAGE, SharedMemory};

/// What a finding says of a region.
pub(super) struct Registration {
    pub span: Span,
    pub key: Cell<u32>,
    /// The bytes that the adapter has moved since the region was last found busy.
    pub traffic: Cell<u64>,
}

/// What kind of pages a piece has.
#[derive(Clone)]
pub(super) enum Kind {
    Anonymous,
    /// A private mapping's. Unless that can be written, its file brings the same bytes back.
    Private {
        is_writable: bool,
        /// Its device and inode.
        file: (u64, u64),
        offset: u64,
    },
    /// They start at this offset.
    Shared(Rc<SharedFile>, u64),
    OnDemand(Rc<PageTable>),
}

/// A piece's first byte is at the address or offset that each has.
#[derive(Clone)]
pub(super) enum Place {
    Mapped(u64, SharedMemory, u64),
    Lost(Rc<Lost>, u64),
    DmaBuf(Rc<DmaBuf>, u64),
}

/// Whole pages of one region that have shared their fate.
#[derive(Clone)]
pub(super) struct Piece {
    pub len: u64,
    pub kind: Kind,
    pub place: Place,
    pub has_moved: bool,
    pub region: Rc<Registration>,
}

/// A process, with the pieces that it has mapped by their addresses there.
pub(super) struct Space {
    pub memory: SharedMemory,
    pub mapped: Index,
}

#[derive(Default)]
pub(super) struct Table {
    /// By the addresses that the adapter has for them.
    pieces: BTreeMap<u64, Piece>,
    /// By the ordinals that [`Place::Mapped`] starts with.
    pub spaces: BTreeMap<u64, Space>,
    /// For each shared file that a piece has had: the process, and where its offset 0 would be there.
    first_places: BTreeMap<FileId, (u64, u64)>,
    /// Whether one file has been registered in two places.
    has_aliases: bool,
    /// The files of the private mappings that pieces have had.
    pub private_files: BTreeSet<(u64, u64)>,
}

impl Piece {
    /// What is left of it after its first `skipped` bytes.
    fn after(&self, skipped: u64) -> Self {
        let mut rest = Self { len: self.len - skipped, ..self.clone() };
        let (Place::Mapped(.., at) | Place::Lost(_, at) | Place::DmaBuf(_, at)) = &mut rest.place;
        *at += skipped;
        if let Kind::Shared(_, offset) | Kind::Private { offset, .. } = &mut rest.kind {
            *offset += skipped;
        }
        rest
    }

    /// Its offset in a shared file, if it has pages of that.
    pub fn offset_in(&self, id: FileId) -> Option<u64> {
        let Kind::Shared(file, offset) = &self.kind else { return None };
        (file.id == id).then_some(*offset)
    }

    /// The same, for a file that it still has mapped privately.
    pub fn private_offset_in(&self, id: (u64, u64)) -> Option<u64> {
        let (Kind::Private { file, offset, .. }, Place::Mapped(..)) = (&self.kind, &self.place)
        else {
            return None;
        };
        (*file == id).then_some(*offset)
    }

    /// Whether its pages part from their address, or can no longer be written there.
    fn suffers(&self, fate: Fate) -> bool {
        match (fate, &self.kind) {
            (Fate::Discarded, Kind::Shared(..) | Kind::Private { is_writable: false, .. }) => false,
            (Fate::Protected, kind) => matches!(kind, Kind::Shared(..) | Kind::OnDemand(_)),
            _ => true,
        }
    }
}

impl Table {
    /// Addresses for so many bytes that no piece has.
    pub fn free_addresses(&self, len: u64) -> Option<u64> {
        let end = self.pieces.last_key_value().map(|(start, piece)| start + piece.len);
        Some(end.unwrap_or(USER_ADDRESSES)).filter(|start| start.checked_add(len).is_some())
    }

    /// The piece that has an address, and how far into it that is.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(&Piece, u64)> {
        let (start, piece) = self.pieces.range(..=address).next_back()?;
        Some((piece, address - start)).filter(|(piece, offset)| *offset < piece.len)
    }

    fn index_of(&mut self, piece: &Piece) -> Option<(&mut Index, Range<u64>)> {
        let Place::Mapped(space, _, at) = piece.place else { return None };
        Some((&mut self.spaces.get_mut(&space)?.mapped, at..at + piece.len))
    }

    /// Whether the adapter may also reach a piece's pages at another address.
    #[inline]
    pub fn may_be_aliased(&self, piece: &Piece) -> bool {
        self.has_aliases && matches!(piece.kind, Kind::Shared(..))
    }

    pub fn insert(&mut self, start: u64, piece: Piece) {
        if let (Kind::Shared(file, offset), Place::Mapped(space, _, at)) =
            (&piece.kind, &piece.place)
        {
            let place = (*space, at.wrapping_sub(*offset));
            self.has_aliases |= *self.first_places.entry(file.id).or_insert(place) != place;
        }
        if let Kind::Private { file, .. } = piece.kind {
            self.private_files.insert(file);
        }
        self.index_of(&piece).into_iter().for_each(|(index, range)| index.insert(&range, start));
        self.pieces.insert(start, piece);
    }

    fn take(&mut self, start: u64) -> Option<Piece> {
        let piece = self.pieces.remove(&start)?;
        self.index_of(&piece).into_iter().for_each(|(index, range)| index.remove(&range, start));
        Some(piece)
    }

    pub fn remove(&mut self, addresses: Range<u64>) {
        while let Some((&start, _)) = self.pieces.range(addresses.clone()).next() {
            self.take(start);
        }
    }

    /// The pieces that part of a change takes from their place, each with its addresses that go.
    pub fn struck(
        &self,
        space: u64,
        (range, fate): &(Range<u64>, Fate),
    ) -> impl Iterator<Item = (u64, &Piece, Range<u64>)> {
        let mapped = self.spaces.get(&space).map(|space| &space.mapped).into_iter();
        let parts = mapped.flat_map(|index| index.overlapping(range.clone()));
        let pieces = parts.map(|(start, part)| (start, &self.pieces[&start], part));
        pieces.filter(|(_, piece, _)| piece.suffers(*fate))
    }

    /// The pieces that have some of a file's pages, each with the offsets of those in it. `start_in`
    /// gives a piece's offset in that file.
    pub fn holding(
        &self,
        start_in: impl Fn(&Piece) -> Option<u64>,
        offsets: &Range<u64>,
    ) -> impl Iterator<Item = (u64, &Piece, Range<u64>)> {
        self.pieces.iter().filter_map(move |(start, piece)| {
            let first = start_in(piece)?;
            let within = |offset: u64| offset.saturating_sub(first).min(piece.len);
            let part = within(offsets.start)..within(offsets.end);
            (!part.is_empty()).then_some((*start, piece, part))
        })
    }

    /// Gives another place to pages of one piece that their file no longer has.
    pub fn cut_off(&mut self, addresses: Range<u64>, place: Place) {
        let Some((piece, offset)) = self.find(addresses.start) else { return };
        let end = piece.len.min(offset + (addresses.end - addresses.start));
        self.replace(addresses.start - offset, offset..end, place, Fate::Removed);
    }

    /// Follows a change that has been made. Pages that it moved start at `result`.
    pub fn apply(&mut self, space: u64, change: &Change, lost: &Rc<Lost>, result: u64) {
        for part @ (range, fate) in &change.parts {
            let struck: Vec<_> = self.struck(space, part).map(|it| (it.0, it.2)).collect();
            for (start, addresses) in struck {
                let piece = &self.pieces[&start];
                let Place::Mapped(_, memory, at) = piece.place.clone() else { continue };
                let offsets = addresses.start - at..addresses.end - at;
                let place = match (&piece.kind, fate) {
                    (_, Fate::Moved) if result == range.start => continue,
                    (Kind::OnDemand(table), _) => {
                        table.invalidate(offsets.start / PAGE..offsets.end / PAGE);
                        continue;
                    }
                    (_, Fate::Protected) => continue,
                    (_, Fate::Moved) => {
                        Place::Mapped(space, memory, result + (addresses.start - range.start))
                    }
                    _ => Place::Lost(Rc::clone(lost), addresses.start),
                };
                self.replace(start, offsets, place, *fate);
            }
        }
    }

    /// Gives a part of a piece another place.
    fn replace(&mut self, start: u64, part: Range<u64>, place: Place, fate: Fate) {
        let Some(whole) = self.take(start) else { return };
        let mut middle =
            Piece { len: part.end - part.start, place, has_moved: true, ..whole.after(part.start) };
        if fate == Fate::Removed {
            middle.kind = Kind::Anonymous;
        }
        let (last, first) = (whole.after(part.end), Piece { len: part.start, ..whole });
        for (offset, piece) in [(0, first), (part.start, middle), (part.end, last)] {
            if piece.len > 0 {
                self.insert(start + offset, piece);
            }
        }
    }

    /// Takes from a process that has ended what regions of other processes' contexts hold.
    pub fn end(&mut self, space: u64, lost: &Rc<Lost>) {
        let Some(Space { mapped, .. }) = self.spaces.remove(&space) else { return };
        for (start, addresses) in mapped.overlapping(0..USER_ADDRESSES) {
            let place = Place::Lost(Rc::clone(lost), addresses.start);
            self.pieces.entry(start).and_modify(|piece| piece.place = place);
        }
    }
}
