//! An address space, which several processes may share.

use std::cell::Cell;

use crate::os::agent;
use crate::wait::WaitQueue;

#[derive(Default)]
pub(crate) struct AddressSpace {
    /// Tells it from all others.
    pub ordinal: u64,
    /// Where the [agent] is.
    pub agent: u64,
    /// The threads that are parked in a loop of polls.
    pub pollers: WaitQueue,
    /// Where the library has the pace. A memory checker knows of no mapping from before its start.
    library_pace: Cell<u64>,
    /// Where the library copies memory that may not be mapped.
    copy_site: Cell<u64>,
}

impl AddressSpace {
    pub fn new(ordinal: u64, agent: u64) -> Self {
        Self { ordinal, agent, ..Self::default() }
    }

    /// The copy that a fork makes.
    pub fn fork(&self, ordinal: u64) -> Self {
        let (library_pace, copy_site) = (self.library_pace.clone(), self.copy_site.clone());
        Self { library_pace, copy_site, ..Self::new(ordinal, self.agent) }
    }

    pub fn set_library_pace(&self, address: u64) {
        self.library_pace.set(address);
    }

    /// Whether an address is in the page that the scheduler itself changes.
    pub fn is_in_pace(&self, address: u64) -> bool {
        let starts = [self.agent + agent::DATA, self.library_pace.get()];
        starts.iter().any(|start| address.wrapping_sub(*start) < size_of::<agent::Data>() as u64)
    }

    pub fn set_copy_site(&self, address: u64) {
        self.copy_site.set(address);
    }

    pub fn is_copy_site(&self, address: u64) -> bool {
        address != 0 && address == self.copy_site.get()
    }
}
