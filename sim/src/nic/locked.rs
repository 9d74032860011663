//! Memory that is scarce: what a process may lock, and what an adapter has of its own.

use std::cell::Cell;
use std::rc::Rc;

use verbsim_verbs::Result;

use super::page_table::PAGE;

pub(crate) struct Locked {
    /// In bytes.
    limit: Cell<Option<u64>>,
    pages: Cell<u64>,
}

/// Pages that count as locked until this is dropped.
pub(crate) struct Charge(Rc<Locked>, u64);

impl Locked {
    pub(super) fn new(limit: Option<u64>) -> Rc<Self> {
        Rc::new(Self { limit: Cell::new(limit), pages: Cell::new(0) })
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.limit.set(limit);
    }

    /// As in `ib_umem_get`, a page counts once for each region that has it.
    pub(super) fn charge(self: &Rc<Self>, pages: u64, call: &str) -> Result<Charge> {
        const LIMIT: &str = "the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l)";
        let (limit, held) = (self.limit.get().unwrap_or(u64::MAX), self.pages.get());
        ensure!(limit > 0, EPERM, "{call}: {LIMIT} is 0");
        let [more, so_far, most] = [pages * (PAGE >> 10), held * (PAGE >> 10), limit >> 10];
        ensure!(
            held + pages <= limit / PAGE,
            ENOMEM,
            "{call}: {more} KiB more, beside the {so_far} KiB pinned, would pass {LIMIT} of {most} KiB"
        );
        self.pages.set(held + pages);
        Ok(Charge(Rc::clone(self), pages))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.pages.set(self.0.pages.get() - self.1);
    }
}

/// The bytes of memory that an adapter has for programs, as a ConnectX-5 does.
pub(super) const DEVICE_MEMORY: u64 = 128 << 10;

/// A piece of that, which is taken until this is dropped.
#[derive(Debug)]
pub struct DeviceMemory {
    /// All that is taken of its adapter's.
    taken: Rc<Cell<u64>>,
    len: u64,
}

impl DeviceMemory {
    pub(super) fn take(taken: &Rc<Cell<u64>>, len: u64) -> Result<Self> {
        const BLOCK: u64 = 64;
        let free = DEVICE_MEMORY - taken.get();
        ensure!(len > 0, EINVAL, "alloc_dm: the length is 0");
        ensure!(len <= free, ENOMEM, "alloc_dm of {len} bytes: the device has {free} left");
        let len = len.next_multiple_of(BLOCK);
        taken.set(taken.get() + len);
        Ok(Self { taken: Rc::clone(taken), len })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        self.taken.set(self.taken.get() - self.len);
    }
}
