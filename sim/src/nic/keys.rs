//! Memory regions, and the translation of keys and addresses into a process's memory.

use std::collections::BTreeMap;

use verbsim_verbs::raw::{MrHandle, MwHandle, PdHandle, QpHandle, Sge};
use verbsim_verbs::{Access, RKey, RemoteAddr, Result};

use super::backing::{Backing, Space};
use super::guard::Guards;
use super::landing::Held;
use super::locked::Locked;
use super::memory::{AddressSpace, Hold, Span};
use super::window::Window;
use crate::arena::Arena;
use crate::id::{Caller, HostId, ProcessId};

/// How many addresses a process has, which bounds a region of all of them.
pub const USER_ADDRESSES: u64 = 1 << 47;

/// A stretch of memory, with the addresses that requests know it by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    pub addr: u64,
    pub iova: u64,
    pub len: u64,
    pub access: Access,
}

impl Extent {
    /// Where `len` bytes at `iova` really are, if they lie within it and `access` is permitted.
    #[inline(always)]
    pub fn translate(&self, iova: u64, len: u64, access: Access) -> Option<u64> {
        let offset = iova.checked_sub(self.iova)?;
        let fits = offset <= self.len && len <= self.len - offset;
        (fits && self.access.contains(access)).then(|| self.addr + offset)
    }
}

pub(crate) struct Region {
    pub pd: PdHandle,
    pub extent: Extent,
    pub(super) windows: u32,
    pub key: u32,
    /// Its owner has promised that one request at a time has each part of it, and nothing else does.
    pub(super) is_exclusive: bool,
    pub(super) backing: Backing,
}

/// One table serves the whole fabric, so that a key of one's own never works at a peer by luck. A
/// key's index is even for a region and odd for a window.
#[derive(Default)]
pub(crate) struct Keys {
    pub(super) regions: Arena<MrHandle, Region>,
    pub(super) windows: Arena<MwHandle, Window>,
    /// The last tag of each index, so that a stale key differs from the next 255.
    tags: Vec<u8>,
    /// By process.
    pub(super) spaces: Vec<Space>,
    /// How many requests have been posted, which orders each against the retirement of its keys.
    pub(super) posts: u64,
    pub(super) scratch: Vec<u8>,
    pub watches_buffers: bool,
    pub(super) guards: Guards,
    /// What each queue pair has taken in of a WRITE, and has yet to store.
    pub(super) held: BTreeMap<QpHandle, Held>,
    /// Whether any region has been paged on demand.
    pub(super) may_fault: bool,
    /// The key of the exclusive region that was last used, or 0, which is no key.
    last_exclusive: u32,
}

impl Keys {
    pub(super) fn new(watches_buffers: bool) -> Self {
        Self { watches_buffers, ..Self::default() }
    }

    pub fn regions(&self) -> &Arena<MrHandle, Region> {
        &self.regions
    }

    pub fn windows(&self) -> &Arena<MwHandle, Window> {
        &self.windows
    }

    pub(super) fn add_process(&mut self, host: HostId, memory: AddressSpace, memlock: Option<u64>) {
        // Hosts differ, so that an address of one's own never works at a peer by luck.
        let next_iova = u64::from(host.number()) << 48;
        let is_counted = memlock.is_some() || matches!(memory, AddressSpace::Guest(_));
        self.spaces.push(Space {
            memory,
            locked: is_counted.then(|| Locked::new(memlock)),
            next_iova,
        });
    }

    pub fn locked(&self, process: ProcessId) -> Option<&Locked> {
        self.spaces[process].locked.as_deref()
    }

    #[inline(always)]
    pub(super) fn memory(&self, owner: Caller) -> &AddressSpace {
        &self.spaces[owner.process].memory
    }

    /// The memory that a process has pinned.
    pub fn pinned_by(&self, process: ProcessId) -> Vec<Span> {
        let offers =
            self.regions.owned_by(process).into_iter().map(|it| &self.regions[it].backing.offer);
        offers.filter(|it| matches!(it.hold, Hold::Pinned)).map(|it| it.span).collect()
    }

    pub(super) fn is_guest(&self, owner: Caller) -> bool {
        matches!(self.memory(owner), AddressSpace::Guest(_))
    }

    /// Makes up a region's address. Only its alignment within a word is real, for atomics.
    pub(super) fn place(&mut self, owner: Caller, backing: &Backing, access: Access) -> Extent {
        const PAGE: u64 = 4096;
        let (addr, len) = (backing.addr(), (backing.offer.span.len as u64).min(USER_ADDRESSES));
        let next = &mut self.spaces[owner.process].next_iova;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { *next + addr % 8 };
        *next = next.wrapping_add((len / PAGE + 2).wrapping_mul(PAGE));
        Extent { addr, iova, len, access }
    }

    /// Counts a request, and gives its serial number.
    #[inline(always)]
    pub(super) fn stamp(&mut self) -> u64 {
        self.posts += 1;
        self.posts - 1
    }

    /// Whether the checker is to hear what becomes of a request's memory.
    #[inline(always)]
    pub(super) fn is_watched(&mut self, sges: &[Sge]) -> bool {
        !matches!(sges, [only] if only.lkey.0 == self.last_exclusive)
            && self.watches_buffers
            && sges.iter().any(|sge| self.is_shared(sge.lkey.0))
    }

    #[inline(never)]
    fn is_shared(&mut self, key: u32) -> bool {
        let is_exclusive = self.region_with(key).is_some_and(|(_, it)| it.is_exclusive);
        self.last_exclusive = if is_exclusive { key } else { 0 };
        !is_exclusive
    }

    pub(super) fn fresh_key(&mut self, slot: usize, window: bool, call: &str) -> Result<u32> {
        let index = (slot + 1) * 2 + usize::from(window);
        ensure!(index < 1 << 24, ENOMEM, "{call}: the fabric has no keys left");
        if self.tags.len() <= index {
            self.tags.resize(index + 1, 0);
        }
        (self.tags[index], self.last_exclusive) = (self.tags[index].wrapping_add(1), 0);
        Ok((index as u32) << 8 | u32::from(self.tags[index]))
    }

    #[inline]
    fn slot(key: u32) -> Option<usize> {
        (key as usize >> 9).checked_sub(1)
    }

    #[inline(always)]
    fn region(&self, key: u32, pd: PdHandle) -> Option<&Region> {
        self.region_with(key).map(|(_, region)| region).filter(|region| region.pd == pd)
    }

    #[inline(always)]
    pub fn region_with(&self, key: u32) -> Option<(MrHandle, &Region)> {
        self.regions.at_slot(Self::slot(key)?).filter(|(_, region)| region.key == key)
    }

    /// The window that has this key's index, whatever its tag is now.
    pub fn window_at(&self, rkey: RKey) -> Option<(MwHandle, &Window)> {
        let found = self.windows.at_slot(Self::slot(rkey.0)?);
        found.filter(|(_, window)| window.rkey.with_tag(0) == rkey.with_tag(0))
    }

    /// Where an entry's bytes really are, if it is valid.
    #[inline(always)]
    pub fn locate(&self, pd: PdHandle, sge: &Sge, access: Access) -> Option<u64> {
        self.region(sge.lkey.0, pd)?.extent.translate(sge.addr, sge.len.into(), access)
    }

    pub(super) fn window(&self, rkey: RKey, pd: PdHandle) -> Option<(MwHandle, &Window)> {
        self.window_at(rkey).filter(|(_, window)| window.rkey == rkey && window.pd == pd)
    }

    /// Finds the memory that a request arriving on `qp` names.
    #[inline]
    pub(super) fn remote(
        &self,
        pd: PdHandle,
        qp: QpHandle,
        at: RemoteAddr,
        len: usize,
        access: Access,
    ) -> Option<Span> {
        let extent = match self.region(at.rkey.0, pd) {
            Some(region) => region.extent,
            None => self.window(at.rkey, pd)?.1.extent_for(qp)?,
        };
        Some(Span { addr: extent.translate(at.addr, len as u64, access)?, len })
    }
}
