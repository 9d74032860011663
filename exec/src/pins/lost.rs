//! Pages that a process has given up, and that a region still holds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use verbsim_sim::guest::CallSite;
use verbsim_verbs::Instant;

use crate::os::{Memory, PAGE, Pid};

const SIZE: usize = PAGE as usize;
/// How many pages are copied at once.
const BATCH: u64 = 256;

/// What one system call took away.
pub(crate) struct Lost {
    pub(super) call: &'static str,
    pub(super) at: Instant,
    pub(super) site: Cell<Option<CallSite>>,
    /// By their former addresses. One that is missing is all zeros.
    pages: RefCell<BTreeMap<u64, Box<[u8]>>>,
}

impl Lost {
    pub(super) fn new(call: &'static str, at: Instant) -> Self {
        Self { call, at, site: Cell::default(), pages: RefCell::default() }
    }

    /// Copies pages that are still mapped. If they belong to no file, those that were never touched
    /// are skipped, since a program may register far more than it uses.
    pub(super) fn keep(&self, tid: Pid, range: Range<u64>, is_anonymous: bool) {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let table = File::open(format!("/proc/{tid}/pagemap")).ok().filter(|_| is_anonymous);
        let (memory, mut bytes) = (Memory(tid), Vec::new());
        for start in range.clone().step_by((BATCH * PAGE) as usize) {
            let mut entries = vec![u64::MAX; ((range.end - start) / PAGE).min(BATCH) as usize];
            if let Some(table) = &table {
                let _ = table.read_at(bytemuck::cast_slice_mut(&mut entries), start / PAGE * 8);
            }
            if entries.iter().all(|entry| entry & PRESENT_OR_SWAPPED == 0) {
                continue;
            }
            bytes.clear();
            bytes.resize(entries.len() * SIZE, 0);
            if memory.read_into(start, &mut bytes).is_err() {
                let _ = memory.by_force().and_then(|all| all.read_exact_at(&mut bytes, start));
            }
            let pages = (start..).step_by(SIZE).zip(bytes.chunks(SIZE));
            let filled = pages.filter(|(_, page)| **page != [0; SIZE]);
            self.pages.borrow_mut().extend(filled.map(|(address, page)| (address, page.into())));
        }
    }

    /// The bytes must lie in one page, and start out as zeros.
    pub(super) fn read(&self, address: u64, into: &mut [u8]) {
        if let Some(page) = self.pages.borrow().get(&(address - address % PAGE)) {
            into.copy_from_slice(&page[(address % PAGE) as usize..][..into.len()]);
        }
    }

    /// The bytes must lie in one page.
    pub(super) fn write(&self, address: u64, bytes: &[u8]) {
        let mut pages = self.pages.borrow_mut();
        let page = pages.entry(address - address % PAGE).or_insert_with(|| vec![0; SIZE].into());
        page[(address % PAGE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}
