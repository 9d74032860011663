//! Tables of objects, indexed by handle.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;
use verbsim_verbs::raw::*;
use verbsim_verbs::{Error, Result};

use crate::id::{Caller, DeviceId, DmHandle, ProcessId, Site, XrcdHandle};
use crate::kin::Kin;

/// An object's serial number above its slot. Slots are reused, and serial numbers are not.
pub(crate) trait Handle: Copy + From<u64> {
    const NOUN: &str;
    /// Whether any context of the owning program may use it.
    const PROGRAM_WIDE: bool;

    fn bits(self) -> u64;

    #[inline]
    fn slot(self) -> usize {
        self.bits() as u32 as usize
    }

    /// Counts from 1 in order of creation, and names the object in messages.
    fn serial(self) -> u32 {
        (self.bits() >> 32) as u32
    }
}

macro_rules! handles {
    ($($handle:ty: $noun:literal, $program_wide:literal;)*) => {$(
        impl Handle for $handle {
            const NOUN: &str = $noun;
            const PROGRAM_WIDE: bool = $program_wide;

            #[inline]
            fn bits(self) -> u64 {
                self.0
            }
        }
    )*};
}

handles! {
    PdHandle: "PD", false;
    MrHandle: "MR", false;
    MwHandle: "memory window", false;
    ChannelHandle: "completion channel", true;
    CqHandle: "CQ", false;
    QpHandle: "QP", false;
    SrqHandle: "SRQ", false;
    AhHandle: "AH", false;
    XrcdHandle: "XRC domain", false;
    DmHandle: "device memory", false;
    CmChannelHandle: "CM channel", true;
    CmIdHandle: "CM id", true;
    WaitSetHandle: "wait set", true;
    ThreadHandle: "thread", true;
}

struct Entry<T> {
    bits: u64,
    owner: Caller,
    site: Site,
    value: T,
}

impl<T> Entry<T> {
    #[inline]
    fn is_open_to<H: Handle>(&self, caller: Caller, kin: &Kin) -> bool {
        self.owner == caller
            || H::PROGRAM_WIDE && self.owner.process == caller.process
            || kin.are_one(self.owner, caller)
    }
}

#[cold]
fn refusal<H: Handle>(handle: H, is_alive: bool, call: &str) -> Error {
    match is_alive {
        true => Error::foreign_object(call, H::NOUN),
        false => Error::destroyed_object(call, H::NOUN, handle.bits()),
    }
}

/// Objects that programs create and destroy. Indexing is for handles known to be live.
pub(crate) struct Arena<H, T> {
    entries: Slab<Entry<T>>,
    created: u32,
    /// How many each process owns, which spares a search when it ends with none.
    counts: Vec<u32>,
    /// The contexts that may use each other's objects of this kind.
    pub kin: Kin,
    handle: PhantomData<H>,
}

impl<H, T> Default for Arena<H, T> {
    fn default() -> Self {
        let (entries, counts, kin) = Default::default();
        Self { entries, created: 0, counts, kin, handle: PhantomData }
    }
}

impl<H: Handle, T> Arena<H, T> {
    /// The handle that the next `insert` will give.
    pub fn next_handle(&self) -> H {
        H::from(u64::from(self.created.wrapping_add(1)) << 32 | self.entries.vacant_key() as u64)
    }

    pub fn insert(&mut self, owner: Caller, site: Site, value: T) -> H {
        let handle = self.next_handle();
        self.created = handle.serial();
        self.entries.insert(Entry { bits: handle.bits(), owner, site, value });
        self.count_in(owner.process);
        handle
    }

    fn count_in(&mut self, process: ProcessId) {
        self.counts.resize(self.counts.len().max(process.0 as usize + 1), 0);
        self.counts[process] += 1;
    }

    /// Gives the objects of the contexts that `closes` picks to their kin, where they have any.
    pub fn hand_on(&mut self, closes: impl Fn(Caller) -> bool) {
        for (context, heir) in self.kin.close(closes) {
            for handle in self.select(|owner, _| owner == context) {
                self.entries[handle.slot()].owner = heir;
                self.counts[context.process] -= 1;
                self.count_in(heir.process);
            }
        }
    }

    pub fn remove(&mut self, handle: H) -> T {
        debug_assert!(self.get(handle).is_some());
        let Entry { owner, value, .. } = self.entries.remove(handle.slot());
        self.counts[owner.process] -= 1;
        value
    }

    pub fn hand_over(&mut self, handle: H, to: Caller) {
        let from = std::mem::replace(&mut self.entries[handle.slot()].owner, to);
        self.counts.resize(self.counts.len().max(to.process.0 as usize + 1), 0);
        self.counts[from.process] -= 1;
        self.counts[to.process] += 1;
    }

    /// The line that made an object.
    pub fn site(&self, handle: H) -> Site {
        self.entries[handle.slot()].site
    }

    /// How many objects a process owns.
    pub fn count(&self, process: ProcessId) -> u64 {
        self.counts.get(process.0 as usize).map_or(0, |count| u64::from(*count))
    }

    #[inline]
    fn entry(&self, handle: H) -> Option<&Entry<T>> {
        self.entries.get(handle.slot()).filter(|entry| entry.bits == handle.bits())
    }

    #[inline]
    pub fn get(&self, handle: H) -> Option<&T> {
        self.entry(handle).map(|entry| &entry.value)
    }

    #[inline]
    pub fn get_mut(&mut self, handle: H) -> Option<&mut T> {
        let entry = self.entries.get_mut(handle.slot())?;
        (entry.bits == handle.bits()).then_some(&mut entry.value)
    }

    #[inline(always)]
    pub fn prefetch(&self, handle: H) {
        self.entries.get(handle.slot()).into_iter().for_each(|it| crate::cache::prefetch(it));
    }

    /// Whatever lives in a slot, with its handle.
    #[inline]
    pub fn at_slot(&self, slot: usize) -> Option<(H, &T)> {
        self.entries.get(slot).map(|entry| (H::from(entry.bits), &entry.value))
    }

    pub fn owner(&self, handle: H) -> Caller {
        self.entries[handle.slot()].owner
    }

    /// Looks up a handle that a program gave to `call`.
    #[inline]
    pub fn find(&self, caller: Caller, handle: H, call: &str) -> Result<&T> {
        let entry = self.entry(handle);
        let entry = entry.filter(|entry| entry.is_open_to::<H>(caller, &self.kin));
        entry
            .map(|entry| &entry.value)
            .ok_or_else(|| refusal(handle, self.get(handle).is_some(), call))
    }

    /// As [`find`](Self::find), for a call that changes the object.
    #[inline]
    pub fn check(&mut self, caller: Caller, handle: H, call: &str) -> Result<&mut T> {
        match self.entries.get_mut(handle.slot()).filter(|entry| entry.bits == handle.bits()) {
            Some(entry) if entry.is_open_to::<H>(caller, &self.kin) => Ok(&mut entry.value),
            entry => Err(refusal(handle, entry.is_some(), call)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.entries.iter().map(|(_, entry)| (H::from(entry.bits), &entry.value))
    }

    /// The objects that were made on a device, each with its owner.
    pub fn on(&self, device: DeviceId) -> impl Iterator<Item = (H, Caller, &T)> {
        let there = self.entries.iter().filter(move |(_, entry)| entry.owner.device == device);
        there.map(|(_, entry)| (H::from(entry.bits), entry.owner, &entry.value))
    }

    /// The handles of the objects that `pick` picks, for a caller that goes on to change the arena.
    pub fn select(&self, pick: impl Fn(Caller, &T) -> bool) -> Vec<H> {
        let picked = self.entries.iter().filter(|(_, entry)| pick(entry.owner, &entry.value));
        picked.map(|(_, entry)| H::from(entry.bits)).collect()
    }

    pub fn owned_by(&self, process: ProcessId) -> Vec<H> {
        if self.count(process) == 0 {
            return Vec::new();
        }
        self.select(|owner, _| owner.process == process)
    }
}

impl<H: Handle, T> Index<H> for Arena<H, T> {
    type Output = T;

    #[inline]
    fn index(&self, handle: H) -> &T {
        debug_assert!(self.get(handle).is_some());
        &self.entries[handle.slot()].value
    }
}

impl<H: Handle, T> IndexMut<H> for Arena<H, T> {
    #[inline]
    fn index_mut(&mut self, handle: H) -> &mut T {
        debug_assert!(self.get(handle).is_some());
        &mut self.entries[handle.slot()].value
    }
}
