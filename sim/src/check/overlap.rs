//! Receives and READs in flight that fill the same bytes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::rc::{Rc, Weak};

use verbsim_verbs::raw::Sge;

use super::Rule;
use crate::host::Caller;
use crate::world::Core;

/// A buffer, held by each request in flight that fills it, however that request ends.
pub(super) type Claim = Rc<Cell<Sge>>;

/// Buffers that do not overlap, by lkey and start. One stays when its requests are done, since
/// programs post the same ones again, and then nothing is allocated.
#[derive(Default)]
pub(super) struct Destinations {
    buffers: BTreeMap<(u32, u64), Claim>,
    /// How many were in use when the idle ones were last dropped.
    kept: usize,
    /// Some of the buffers, by a hash, to spare a search.
    recent: Vec<Weak<Cell<Sge>>>,
}

#[inline]
fn is_in_use(buffer: &Claim) -> bool {
    Rc::strong_count(buffer) > 1
}

impl Destinations {
    const MOST_IDLE: usize = 4096;
    const MOST_RECENT: usize = 1 << 13;

    #[inline]
    fn place_in_recent(&self, sge: &Sge) -> usize {
        let hash =
            (sge.addr >> 3).wrapping_add(sge.lkey.0.into()).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((u128::from(hash) * self.recent.len() as u128) >> 64) as usize
    }

    /// Claims a buffer, or gives one in use that it overlaps.
    #[inline(always)]
    fn claim(&mut self, sge: &Sge) -> Result<Claim, Sge> {
        match self.recent.get(self.place_in_recent(sge)) {
            Some(known) if known.strong_count() == 1 => {
                if let Some(idle) = known.upgrade().filter(|known| known.get() == *sge) {
                    return Ok(idle);
                }
            }
            _ => {}
        }
        self.search(sge)
    }

    #[inline(never)]
    fn search(&mut self, sge: &Sge) -> Result<Claim, Sge> {
        let claim = match self.buffers.get(&(sge.lkey.0, sge.addr)) {
            Some(known) if is_in_use(known) => return Err(known.get()),
            Some(known) if known.get().len == sge.len => Rc::clone(known),
            _ => return self.claim_new(sge),
        };
        let room = (4 * self.buffers.len()).next_power_of_two().min(Self::MOST_RECENT);
        if self.recent.len() < room {
            self.recent.clear();
            self.recent.resize_with(room, Weak::new);
        }
        let place = self.place_in_recent(sge);
        self.recent[place] = Rc::downgrade(&claim);
        Ok(claim)
    }

    fn claim_new(&mut self, sge: &Sge) -> Result<Claim, Sge> {
        let (lkey, end) = (sge.lkey.0, sge.addr.saturating_add(sge.len.into()));
        let mut spare = None;
        while let Some((&key, other)) =
            self.buffers.range((Included((lkey, 0)), Excluded((lkey, end)))).next_back()
            && key.1.saturating_add(other.get().len.into()) > sge.addr
        {
            if is_in_use(other) {
                return Err(other.get());
            }
            spare = self.buffers.remove(&key);
        }
        if self.buffers.len() > 2 * self.kept + Self::MOST_IDLE {
            self.buffers.retain(|_, buffer| is_in_use(buffer));
            self.kept = self.buffers.len();
        }
        let claim: Claim = spare.unwrap_or_default();
        claim.set(*sge);
        self.buffers.insert((lkey, sge.addr), Rc::clone(&claim));
        Ok(claim)
    }
}

impl Core {
    /// Only the longest entry counts, since many programs send every GRH or header to one place.
    #[inline(always)]
    pub(super) fn claim_destination(
        &mut self,
        caller: Caller,
        call: &'static str,
        sges: &[Sge],
    ) -> Option<Claim> {
        let sge = match sges {
            [only] => only,
            _ => sges.iter().max_by_key(|sge| sge.len)?,
        };
        if sge.len == 0 || !self.checker.checks.wants(Rule::BuffersOverlap) {
            return None;
        }
        let claimed = self.checker.destinations.claim(sge);
        claimed.map_err(|other| self.report_overlap(caller, call, sge, other)).ok()
    }

    #[cold]
    fn report_overlap(&mut self, caller: Caller, call: &'static str, sge: &Sge, other: Sge) {
        let origin = self.checker.origin(caller.process, call);
        self.report(Rule::BuffersOverlap, origin, "", |_| {
            format!(
                "the {} bytes at {:#x} overlap the {} at {:#x}, which a receive or READ in flight \
                 will fill",
                sge.len, sge.addr, other.len, other.addr
            )
        });
    }
}
