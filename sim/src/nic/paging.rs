//! On-demand paging: whether the adapter has the pages that a packet needs, and when it will.

use verbsim_verbs::raw::PdHandle;
use verbsim_verbs::{Access, Instant, RKey};

use super::dma::Local;
use super::keys::{Keys, Region};
use super::memory::{Hold, Span};
use super::page_table::PAGE;

/// How far past a packet one fault reaches, within the request's memory.
const READ_AHEAD: u64 = 16 << 20;

/// In the order of how bad it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Paging {
    Present,
    Until(Instant),
    /// The process has no memory there, or may not write it.
    Unmapped,
}

/// What the adapter is about to do with the start of some memory.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub len: u64,
    pub writes: bool,
    pub now: Instant,
}

impl Region {
    /// Faults in what is missing. `rest` is all that the request has here from that point on.
    pub(super) fn page_in(&self, rest: Span, Need { len, writes, now }: Need) -> Paging {
        let (Hold::OnDemand(table), 1..) = (&self.backing.offer.hold, len) else {
            return Paging::Present;
        };
        let start = self.backing.skew + (rest.addr - self.extent.addr);
        let pages = |len: u64| start / PAGE..(start + len).div_ceil(PAGE);
        let ready_at = table.ready_at(pages(len), writes).or_else(|| {
            let is_mapped = |len: &u64| self.is_mapped(Span { len: *len as usize, ..rest }, writes);
            let ahead = (rest.len as u64).min(len + READ_AHEAD);
            Some(table.fault(pages([ahead, len].into_iter().find(is_mapped)?), writes, now))
        });
        match ready_at {
            Some(time) if time <= now => Paging::Present,
            Some(time) => Paging::Until(time),
            None => Paging::Unmapped,
        }
    }

    fn is_mapped(&self, span: Span, writes: bool) -> bool {
        self.backing.pages.as_ref().is_none_or(|pages| pages.is_mapped(span, writes))
    }

    /// Whether a request that is within its bounds fails all the same, for lack of pages.
    pub fn lacks_pages(&self, (iova, len): (u64, u64), access: Access) -> bool {
        let writes = !(access - Access::REMOTE_READ).is_empty();
        let addr = self.extent.translate(iova, len, access);
        self.extent.access.contains(Access::ON_DEMAND)
            && addr.is_some_and(|addr| !self.is_mapped(Span { addr, len: len as usize }, writes))
    }
}

impl Keys {
    /// Pages in the memory of a list. An entry with a bad key is left for the DMA to find.
    #[cold]
    pub(super) fn page_in_local(&self, at: Local<'_>, mut need: Need) -> Paging {
        let access = if need.writes { Access::LOCAL_WRITE } else { Access::empty() };
        let (mut worst, mut offset) = (Paging::Present, at.offset);
        for sge in at.sges.entries() {
            let rest = u64::from(sge.len).saturating_sub(offset);
            let len = rest.min(need.len);
            let found = self.locate(at.pd, sge, access).zip(self.region_with(sge.lkey.0));
            if let Some((addr, (_, region))) = found.filter(|_| len > 0) {
                let rest = Span { addr: addr + offset, len: rest as usize };
                worst = worst.max(region.page_in(rest, Need { len, ..need }));
            }
            (offset, need.len) = (offset.saturating_sub(sge.len.into()), need.len - len);
        }
        worst
    }

    /// Pages in memory that a peer's key has been found to open.
    #[cold]
    pub(super) fn page_in_remote(&self, rkey: RKey, rest: Span, need: Need) -> Paging {
        self.region_behind(rkey).map_or(Paging::Present, |region| region.page_in(rest, need))
    }

    /// The protection domain of the region or window that a key is of.
    pub(super) fn pd_of(&self, rkey: RKey) -> Option<PdHandle> {
        self.region_behind(rkey).map(|region| region.pd)
    }

    fn region_behind(&self, rkey: RKey) -> Option<&Region> {
        let through_window = || self.regions.get(self.window_at(rkey)?.1.region()?);
        self.region_with(rkey.0).map(|(_, region)| region).or_else(through_window)
    }
}
