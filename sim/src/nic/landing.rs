//! How a WRITE's bytes become visible under `timing`: by cache lines, and not always in order.
//!
//! Some lines are held back. They land when their time is up, and before anything that hardware
//! orders behind them: a completion, an answer, or any request but a WRITE to a relaxed region.

use std::ops::Range;
use std::time::Duration;

use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Access, Instant, RemoteAddr};

use super::qp::QpContext;
use super::{Io, Span};
use crate::Quirk;
use crate::clock::Timer;
use crate::fault::QuirkDraw;
use crate::id::Caller;
use crate::outbox::{Audience, Event, Tear};
use crate::profile::Habits;

/// A cache line, which an adapter reads or writes whole.
const LINE: u64 = 64;
/// Of a longer message, the bytes beyond this land as they come.
const MOST_HELD: u32 = 1 << 20;

pub(super) struct Held {
    owner: Caller,
    spans: Vec<Span>,
    bytes: Vec<u8>,
    how: Tear,
    delay: Duration,
    /// It has none until its message has all arrived.
    due: Option<Instant>,
    /// Whether the bytes differ from those that they replace.
    shows: bool,
}

/// One packet's part of a WRITE.
pub(super) struct Piece<'a> {
    /// The whole message's address and length.
    pub message: (RemoteAddr, u32),
    pub offset: u32,
    pub span: Span,
    pub bytes: &'a [u8],
    /// A completion follows at once.
    pub notifies: bool,
}

/// The offsets in some bytes at `addr`, other than 0, at which cache lines begin.
pub(super) struct Cuts {
    first: u64,
    count: u64,
}

impl Cuts {
    fn of(addr: u64, len: u64) -> Self {
        let first = LINE - addr % LINE;
        Self { first, count: len.saturating_sub(first).div_ceil(LINE) }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// One that is drawn, or 0 if there is none.
    pub fn any(&self, quirk: QuirkDraw) -> usize {
        let nth = self.count.checked_sub(1).map(|most| quirk.draw.and(3).up_to(most));
        nth.map_or(0, |nth| self.first + nth * LINE) as usize
    }

    pub fn first(&self) -> Option<usize> {
        (self.count > 0).then_some(self.first as usize)
    }

    pub fn last(&self) -> Option<usize> {
        self.count.checked_sub(1).map(|nth| (self.first + nth * LINE) as usize)
    }
}

impl Held {
    fn overlaps(&self, span: Span) -> bool {
        let end = |span: &Span| span.addr + span.len as u64;
        self.spans.iter().any(|held| held.addr < end(&span) && span.addr < end(held))
    }
}

impl Io<'_> {
    /// The cuts in memory that a peer knows as `remote`.
    pub(super) fn cuts(&self, qp: &QpContext, remote: RemoteAddr, span: Span) -> Cuts {
        // Where a Rust program's memory really lies differs from run to run.
        let addr = if self.tables.keys.is_guest(qp.addressee) { span.addr } else { remote.addr };
        Cuts::of(addr, span.len as u64)
    }

    /// Stores a piece of a WRITE, or as much of it as a fault lets land now.
    #[cold]
    pub(super) fn store_awkwardly(&mut self, qp: &mut QpContext, piece: &Piece<'_>) {
        let &Piece { message: (remote, len), offset, span, bytes, .. } = piece;
        let keys = &self.tables.keys;
        let access = keys.region_with(remote.rkey.0).map(|(_, region)| region.extent.access);
        let is_relaxed = access.is_some_and(|it| it.contains(Access::RELAXED_ORDERING));
        let may_stay = |held: &Held| match held.due {
            None => offset > 0,
            Some(_) => is_relaxed && !held.overlaps(span),
        };
        if keys.held.get(&qp.handle).is_some_and(|held| !may_stay(held)) {
            self.land(qp.handle);
        }
        let kept = self.choose_lines(qp, piece, is_relaxed);
        let part = |range: Range<usize>| {
            (Span { addr: span.addr + range.start as u64, len: range.len() }, &bytes[range])
        };
        let keys = &mut self.tables.keys;
        let memory = &keys.spaces[qp.addressee.process].memory;
        for (span, bytes) in [part(0..kept.start), part(kept.end..bytes.len())] {
            memory.scatter(&[span], bytes);
        }
        let Some(held) = keys.held.get_mut(&qp.handle).filter(|it| it.due.is_none()) else {
            return;
        };
        if !kept.is_empty() {
            let (span, bytes) = part(kept);
            held.shows = held.shows || memory.peek(span, &mut keys.scratch) != Some(bytes);
            held.spans.push(span);
            held.bytes.extend_from_slice(bytes);
        }
        if offset + bytes.len() as u32 == len {
            let due = *held.due.insert(self.env.now() + held.delay);
            self.env.clock.schedule(due, Timer::Landing(qp.handle));
            if held.shows {
                self.env.emit(Event::Torn { qp: qp.handle, addr: remote.addr, len, how: held.how });
            }
        }
    }

    /// Offers the quirks, and gives the bytes of the piece that are to be held back.
    fn choose_lines(
        &mut self,
        qp: &mut QpContext,
        piece: &Piece<'_>,
        is_relaxed: bool,
    ) -> Range<usize> {
        let &Piece { message: (remote, len), offset, span, notifies, .. } = piece;
        let (here, rest) = (remote.offset(offset.into()), (len - offset) as usize);
        let last_line = self.cuts(qp, here, Span { len: rest, ..span }).last();
        let is_free = !notifies && !self.tables.keys.held.contains_key(&qp.handle);
        qp.writes += u64::from(offset == 0);
        // Within one line there is no order to lose, but a later WRITE may pass it.
        let may_reorder =
            is_relaxed || last_line.is_some() && qp.model.does(Habits::PLACES_IN_ANY_ORDER);
        if is_free
            && offset == 0
            && may_reorder
            && let Some(quirk) = qp.offer_quirk(self.env, Quirk::ReorderedWrite, qp.writes)
        {
            let by = quirk.within(qp.longest_hold_up());
            self.hold(qp, Tear::Reordered { by, is_relaxed }, by);
            let end = span.len.min(last_line.unwrap_or(rest));
            // The first line may be there too, with only the middle missing.
            let first_line = self.cuts(qp, here, span).first().filter(|it| *it < end);
            return first_line.filter(|_| quirk.draw.and(4).chance(0.5)).unwrap_or(0)..end;
        }
        if self.tables.keys.held.get(&qp.handle).is_some_and(|held| held.due.is_none()) {
            return 0..span.len.min(last_line.filter(|_| offset < MOST_HELD).unwrap_or(0));
        }
        let cuts = self.cuts(qp, here, span);
        if is_free
            && span.len == rest
            && !cuts.is_empty()
            && let Some(quirk) = qp.offer_quirk(self.env, Quirk::TornWrite, qp.writes)
        {
            let by = quirk.within(qp.longest_hold_up());
            self.hold(qp, Tear::Write(by), by);
            return cuts.any(quirk)..span.len;
        }
        0..0
    }

    fn hold(&mut self, qp: &QpContext, how: Tear, delay: Duration) {
        let (spans, bytes, due, shows) = Default::default();
        let held = Held { owner: qp.addressee, spans, bytes, how, delay, due, shows };
        self.tables.keys.held.insert(qp.handle, held);
    }

    /// When what a queue pair holds of a whole message will land. Its ACK must wait for that.
    pub(super) fn landing_time(&self, qp: QpHandle) -> Option<Instant> {
        self.tables.keys.held.get(&qp)?.due
    }

    #[inline(always)]
    pub(super) fn holds_writes(&self) -> bool {
        !self.tables.keys.held.is_empty()
    }

    /// Stores what a queue pair has held back.
    #[cold]
    pub(super) fn land(&mut self, qp: QpHandle) {
        if let Some(held) = self.tables.keys.held.remove(&qp) {
            self.tables.keys.memory(held.owner).scatter(&held.spans, &held.bytes);
            self.env.wake(held.owner.process, Audience::Pollers);
        }
    }

    /// Call it before a region gives up these bytes.
    pub(super) fn land_within(&mut self, span: Span) {
        let held = self.tables.keys.held.iter().filter(|(_, held)| held.overlaps(span));
        Vec::from_iter(held.map(|(qp, _)| *qp)).into_iter().for_each(|qp| self.land(qp));
    }
}
