//! Receives and READs in flight that fill the same bytes.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::rc::Rc;

use verbsim_verbs::raw::Sge;

use super::Rule;
use crate::host::Caller;
use crate::world::Core;

/// Held by each request in flight that fills a buffer, however that request ends.
pub(super) type Claim = Rc<()>;

/// Buffers that do not overlap, by lkey and start. One stays when its requests are done, since
/// programs post the same ones again, and then nothing is allocated.
#[derive(Default)]
pub(super) struct Destinations {
    buffers: BTreeMap<(u32, u64), Buffer>,
    /// How many were in use when the idle ones were last dropped.
    kept: usize,
}

struct Buffer {
    len: u32,
    claim: Claim,
}

impl Buffer {
    #[inline]
    fn is_in_use(&self) -> bool {
        Rc::strong_count(&self.claim) > 1
    }
}

impl Destinations {
    const MOST_IDLE: usize = 4096;

    /// Claims a buffer, or gives the start and length of one in use that it overlaps.
    #[inline]
    fn claim(&mut self, sge: &Sge) -> Result<Claim, (u64, u32)> {
        match self.buffers.get(&(sge.lkey.0, sge.addr)) {
            Some(known) if known.is_in_use() => Err((sge.addr, known.len)),
            Some(known) if known.len == sge.len => Ok(Rc::clone(&known.claim)),
            _ => self.claim_new(sge),
        }
    }

    fn claim_new(&mut self, sge: &Sge) -> Result<Claim, (u64, u32)> {
        let (lkey, end) = (sge.lkey.0, sge.addr.saturating_add(sge.len.into()));
        let mut spare = None;
        while let Some((&key, other)) =
            self.buffers.range((Included((lkey, 0)), Excluded((lkey, end)))).next_back()
            && key.1.saturating_add(other.len.into()) > sge.addr
        {
            if other.is_in_use() {
                return Err((key.1, other.len));
            }
            spare = self.buffers.remove(&key);
        }
        if self.buffers.len() > 2 * self.kept + Self::MOST_IDLE {
            self.buffers.retain(|_, buffer| buffer.is_in_use());
            self.kept = self.buffers.len();
        }
        let claim = spare.map(|buffer| buffer.claim).unwrap_or_default();
        self.buffers.insert((lkey, sge.addr), Buffer { len: sge.len, claim: Rc::clone(&claim) });
        Ok(claim)
    }
}

impl Core {
    /// Only the longest entry counts, since many programs send every GRH or header to one place.
    #[inline]
    pub(super) fn claim_destination(
        &mut self,
        caller: Caller,
        call: &'static str,
        sges: &[Sge],
    ) -> Option<Claim> {
        let wanted = |sge: &&Sge| sge.len > 0 && self.checker.checks.wants(Rule::BuffersOverlap);
        let sge = sges.iter().max_by_key(|sge| sge.len).filter(wanted)?;
        let claimed = self.checker.destinations.claim(sge);
        claimed
            .map_err(|(start, len)| {
                let origin = self.checker.origin(caller.process, call);
                self.report(Rule::BuffersOverlap, origin, "", |_| {
                    format!(
                        "the {} bytes at {:#x} overlap the {len} at {start:#x}, which a receive or \
                         READ in flight will fill",
                        sge.len, sge.addr
                    )
                });
            })
            .ok()
    }
}
