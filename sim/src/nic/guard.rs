//! Notices when a program writes to, or frees, memory that a receive or READ is to fill.
//!
//! Each buffer has a digest from its post. As a message lands, the bytes that it replaces and those
//! that it leaves alone must come to that digest. Where other requests write too, nothing is known.

use std::collections::BTreeMap;

use verbsim_abi::digest::{Destination, Digest};
use verbsim_verbs::raw::Sge;
use verbsim_verbs::{Access, Instant, RKey};

use super::dma::Local;
use super::keys::Region;
use super::{Hold, Keys, Span};
use crate::id::ProcessId;
use crate::outbox::{Release, Trespass, WorkQueue};

/// So many buffers may stay listed after their requests have ended.
const MOST_IDLE: usize = 4096;

/// An address as a process knows it, whichever region leads there.
type Place = (ProcessId, u64);

/// None overlaps another. One stays when its request has ended, since programs post the same
/// buffers again, and then nothing is allocated.
#[derive(Default)]
pub(super) struct Guards {
    all: BTreeMap<Place, Guard>,
    /// How many are not [off](State::Off).
    active: usize,
    /// How many were left when the idle ones were last dropped.
    kept: usize,
}

struct Guard {
    len: u32,
    /// The last request that was to fill it.
    request: Filler,
    state: State,
}

#[derive(Clone, Copy)]
pub(super) struct Filler {
    pub queue: WorkQueue,
    pub serial: u64,
}

enum State {
    Off,
    Intact(Progress),
    Freed(Release),
}

#[derive(Clone, Copy)]
struct Progress {
    posted: Destination,
    /// How many bytes have landed, what they replaced, and what they are.
    filled: u32,
    replaced: Digest,
    written: Digest,
    /// Whether the head was as posted, once they have covered it.
    is_head_intact: Option<bool>,
    /// When the first of them did.
    began: Instant,
}

impl Region {
    /// Where its process has the byte that the adapter finds at `addr`.
    pub(super) fn place_of(&self, addr: u64) -> Option<Place> {
        let offer = &self.backing.offer;
        let is_mapped = !matches!(offer.hold, Hold::DmaBuf(_));
        is_mapped.then(|| (offer.process, offer.span.addr + (addr - self.extent.addr)))
    }
}

impl Guard {
    fn set(&mut self, state: State, active: &mut usize) -> State {
        *active += usize::from(!matches!(state, State::Off));
        *active -= usize::from(!matches!(self.state, State::Off));
        std::mem::replace(&mut self.state, state)
    }
}

impl Guards {
    #[inline(always)]
    pub fn are_active(&self) -> bool {
        self.active > 0
    }

    /// Shows `each` the guards of any of these bytes, with the count of the active ones.
    fn visit(&mut self, at: Place, len: u64, mut each: impl FnMut(Place, &mut Guard, &mut usize)) {
        let before_end = self.all.range_mut((at.0, 0)..(at.0, at.1.saturating_add(len))).rev();
        before_end
            .take_while(|(place, guard)| place.1 + u64::from(guard.len) > at.1)
            .for_each(|(place, guard)| each(*place, guard, &mut self.active));
    }

    /// Lists a buffer, with its guard off. Says whether no other request in flight has a part in
    /// it. The requests of its own queue are in flight from the serial number `oldest` on.
    fn claim(&mut self, at: Place, len: u32, request: Filler, oldest: u64) -> bool {
        let is_in_flight = |guard: &Guard| {
            matches!(guard.state, State::Intact(_))
                || guard.request.queue == request.queue && guard.request.serial >= oldest
        };
        if let Some(same) = self.all.get_mut(&at).filter(|same| same.len == len) {
            let is_alone = !is_in_flight(same);
            same.request = request;
            same.set(State::Off, &mut self.active);
            return is_alone;
        }
        let (mut is_alone, mut others) = (true, Vec::new());
        self.visit(at, len.into(), |place, guard, active| {
            is_alone &= !is_in_flight(guard);
            guard.set(State::Off, active);
            others.push(place);
        });
        others.iter().for_each(|place| _ = self.all.remove(place));
        if self.all.len() > 2 * self.kept + MOST_IDLE {
            self.all.retain(|_, guard| !matches!(guard.state, State::Off));
            self.kept = self.all.len();
        }
        self.all.insert(at, Guard { len, request, state: State::Off });
        is_alone
    }

    /// The adapter writes these bytes for some other request.
    fn give_up(&mut self, at: Place, len: usize) {
        self.visit(at, len as u64, |_, guard, active| {
            if matches!(guard.state, State::Intact(_)) {
                guard.set(State::Off, active);
            }
        });
    }

    /// A mark counts only if the guard's own request then writes there.
    pub fn mark_freed(&mut self, at: Place, len: u64, release: Release) {
        self.visit(at, len, |_, guard, active| _ = guard.set(State::Freed(release), active));
    }

    /// The request with this serial number has finished with a buffer. Gives what was known of it.
    fn lift(&mut self, at: Place, serial: u64) -> Option<State> {
        let guard = self.all.get_mut(&at).filter(|guard| guard.request.serial == serial)?;
        Some(guard.set(State::Off, &mut self.active))
    }

    fn resume(&mut self, at: Place, progress: Progress) {
        if let Some(guard) = self.all.get_mut(&at) {
            guard.set(State::Intact(progress), &mut self.active);
        }
    }
}

impl Keys {
    /// Where a buffer is for its process, and for the adapter.
    fn find_buffer(&self, sge: &Sge) -> Option<(Place, u64)> {
        let (_, region) = self.region_with(sge.lkey.0).filter(|(_, it)| !it.is_exclusive)?;
        let addr = region.extent.translate(sge.addr, sge.len.into(), Access::LOCAL_WRITE)?;
        Some((region.place_of(addr).filter(|_| sge.len > 0)?, addr))
    }

    /// Begins to guard the buffers of a request. `given` is a library's digest of them.
    #[inline(never)]
    pub(super) fn guard(&mut self, sges: &[Sge], request: Filler, oldest: u64, given: Option<u64>) {
        for sge in sges {
            let Some((at, addr)) = self.find_buffer(sge) else { continue };
            let span = Span { addr, len: sge.len as usize };
            if self.guards.claim(at, sge.len, request, oldest)
                && let Some(posted) = given
                    .filter(|_| sges.len() == 1)
                    .map(Destination)
                    .or_else(|| self.look_at(at.0, span))
            {
                let ((filled, replaced, written), began) = (Default::default(), Instant::ZERO);
                let is_head_intact = None;
                self.guards.resume(
                    at,
                    Progress { posted, filled, replaced, written, is_head_intact, began },
                );
            }
        }
    }

    fn look_at(&mut self, process: ProcessId, Span { addr, len }: Span) -> Option<Destination> {
        let (cut, mut head) = (Destination::head(len), Digest::default());
        self.add_to_digest(&mut head, process, Span { addr, len: cut })?;
        let mut whole = head;
        self.add_to_digest(&mut whole, process, Span { addr: addr + cut as u64, len: len - cut })?;
        Some(Destination::new(&head, &whole))
    }

    /// Call it before a request stores bytes. Gives a buffer of theirs that has been freed.
    #[inline(never)]
    pub(super) fn before_filling(
        &mut self,
        (serial, now): (u64, Instant),
        into: Local<'_>,
        mut bytes: &[u8],
    ) -> Option<(Sge, Trespass)> {
        let (mut next, mut found) = (into.offset, None);
        for sge in into.sges.entries() {
            let offset = next.min(sge.len.into());
            next -= offset;
            let part = bytes.split_off(..bytes.len().min(sge.len as usize - offset as usize))?;
            let Some((at, addr)) = self.find_buffer(sge).filter(|_| !part.is_empty()) else {
                continue;
            };
            match self.guards.lift(at, serial) {
                None => self.guards.give_up((at.0, at.1 + offset), part.len()),
                Some(State::Freed(release)) => found = Some((*sge, Trespass::Freed(release))),
                // UC starts over in a receive that a broken message had begun to fill.
                Some(State::Intact(mut it)) if u64::from(it.filled) == offset => {
                    let span = Span { addr: addr + offset, len: part.len() };
                    if self.note_replaced(&mut it, (at.0, span), sge.len).is_some() {
                        it.written.add(part);
                        it.began = if offset == 0 { now } else { it.began };
                        it.filled += part.len() as u32;
                        self.guards.resume(at, it);
                    }
                }
                Some(_) => {}
            }
        }
        found
    }

    /// Looks at the next bytes of a buffer of this length.
    fn note_replaced(
        &mut self,
        it: &mut Progress,
        (process, mut span): (ProcessId, Span),
        len: u32,
    ) -> Option<()> {
        if let Some(cut) = Destination::head(len as usize).checked_sub(it.filled as usize)
            && cut <= span.len
            && it.is_head_intact.is_none()
        {
            self.add_to_digest(&mut it.replaced, process, Span { len: cut, ..span })?;
            it.is_head_intact = Some(it.posted.has(&it.replaced, false));
            span = Span { addr: span.addr + cut as u64, len: span.len - cut };
        }
        self.add_to_digest(&mut it.replaced, process, span)
    }

    /// Call it when a request ends. Gives a buffer that it filled, and that the CPU wrote to.
    #[inline(never)]
    pub(super) fn after_filling(
        &mut self,
        (serial, now): (u64, Instant),
        sges: &[Sge],
    ) -> Option<(Sge, Trespass)> {
        let mut found = None;
        for sge in sges {
            if let Some((at, addr)) = self.find_buffer(sge)
                && let Some(State::Intact(progress)) = self.guards.lift(at, serial)
                && progress.filled > 0
                && self.was_written(progress, (at.0, addr, sge.len), now) == Some(true)
            {
                found = Some((*sge, Trespass::Written));
            }
        }
        found
    }

    fn was_written(
        &mut self,
        mut it: Progress,
        (process, addr, len): (ProcessId, u64, u32),
        now: Instant,
    ) -> Option<bool> {
        let filled = Span { addr, len: it.filled as usize };
        if it.is_head_intact.is_none() {
            let rest = Destination::head(len as usize) - filled.len;
            self.note_replaced(
                &mut it,
                (process, Span { addr: addr + filled.len as u64, len: rest }),
                len,
            )?;
        }
        Some(
            it.is_head_intact == Some(false)
                || it.filled == len && !it.posted.has(&it.replaced, true)
                || it.began < now && self.digest_of(process, filled)? != it.written.finish(),
        )
    }

    /// Call it when a peer writes to memory that this key has opened.
    #[inline]
    pub(super) fn note_remote_write(&mut self, rkey: RKey, span: Span) {
        if !self.guards.are_active() {
            return;
        }
        let through_window = || self.regions.get(self.window_at(rkey)?.1.region()?);
        let region = self.region_with(rkey.0).map(|(_, it)| it).or_else(through_window);
        if let Some(at) = region.and_then(|region| region.place_of(span.addr)) {
            self.guards.give_up(at, span.len);
        }
    }

    /// A region is going away, perhaps with requests that a reset has dropped.
    pub(super) fn unguard(&mut self, region: &Region) {
        if let Some(at) = region.place_of(region.extent.addr).filter(|_| self.guards.are_active()) {
            self.guards.give_up(at, region.extent.len as usize);
        }
    }

    /// Whether an entry names any of a process's bytes in this span.
    pub(super) fn touches(&self, sge: &Sge, process: ProcessId, span: Span) -> bool {
        let place = self.region_with(sge.lkey.0).and_then(|(_, region)| {
            region.place_of(region.extent.translate(sge.addr, sge.len.into(), Access::empty())?)
        });
        place.is_some_and(|(owner, start)| {
            owner == process
                && start.max(span.addr)
                    < (start + u64::from(sge.len)).min(span.addr.saturating_add(span.len as u64))
        })
    }
}
