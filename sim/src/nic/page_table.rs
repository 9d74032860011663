//! An adapter's own copy of the translations of a region that is paged on demand.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use verbsim_verbs::Instant;

pub(super) const PAGE: u64 = 4096;
/// What a fault takes: an interrupt and the driver's work, and then each page.
const FAULT: Duration = Duration::from_micros(200);
const EACH_PAGE: Duration = Duration::from_nanos(100);

/// The pages of a region that the adapter has asked the kernel for. They count from its first.
#[derive(Debug, Default)]
pub struct PageTable(RefCell<BTreeMap<u64, Entry>>);

#[derive(Debug, Clone, Copy)]
struct Entry {
    ready_at: Instant,
    is_writable: bool,
}

impl PageTable {
    /// Forgets some pages, since the process has others there now, or none.
    pub fn invalidate(&self, pages: Range<u64>) {
        let mut entries = self.0.borrow_mut();
        while let Some((&page, _)) = entries.range(pages.clone()).next() {
            entries.remove(&page);
        }
    }

    /// When all of these pages are there, if all have been asked for.
    pub(super) fn ready_at(&self, mut pages: Range<u64>, writes: bool) -> Option<Instant> {
        let entries = self.0.borrow();
        pages.try_fold(Instant::ZERO, |latest, page| {
            let entry = entries.get(&page).filter(|entry| entry.is_writable || !writes)?;
            Some(latest.max(entry.ready_at))
        })
    }

    /// Asks for those that are missing, in one fault. Says when all are there.
    pub(super) fn fault(&self, pages: Range<u64>, writes: bool, now: Instant) -> Instant {
        let is_missing = |page: &u64| self.ready_at(*page..*page + 1, writes).is_none();
        let missing: Vec<_> = pages.clone().filter(is_missing).collect();
        let ready_at = now + FAULT + EACH_PAGE * missing.len() as u32;
        let entry = Entry { ready_at, is_writable: writes };
        self.0.borrow_mut().extend(missing.into_iter().map(|page| (page, entry)));
        self.ready_at(pages, writes).unwrap_or(ready_at)
    }
}
