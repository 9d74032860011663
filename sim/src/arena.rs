//! Tables of objects, indexed by handle or by number.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;
use verbsim_verbs::Result;
use verbsim_verbs::raw::*;

use crate::check::{Checker, Origin, Site};
use crate::host::{Caller, DeviceId, ProcessId};

/// Declares a number that indexes a `Vec` whose entries are never removed.
macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident => $item:ty) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub u32);

        impl std::ops::Index<$name> for Vec<$item> {
            type Output = $item;

            #[inline]
            fn index(&self, id: $name) -> &$item {
                &self[id.0 as usize]
            }
        }

        impl std::ops::IndexMut<$name> for Vec<$item> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut $item {
                &mut self[id.0 as usize]
            }
        }
    };
}
pub(crate) use index_type;

/// An object's serial number above its slot. Slots are reused, and serial numbers are not.
pub(crate) trait Handle: Copy {
    const NOUN: &str;
    /// Whether any context of the owning program may use it.
    const PROGRAM_WIDE: bool;

    fn new(bits: u64) -> Self;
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
            fn new(bits: u64) -> Self {
                Self(bits)
            }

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
    CmChannelHandle: "CM channel", true;
    CmIdHandle: "CM id", true;
    WaitSetHandle: "wait set", true;
    ThreadHandle: "thread", true;
}

struct Entry<T> {
    bits: u64,
    owner: Caller,
    /// The line that made it, for findings.
    site: Site,
    value: T,
}

/// Objects that programs create and destroy. Indexing is for handles known to be live.
pub(crate) struct Arena<H, T> {
    entries: Slab<Entry<T>>,
    created: u32,
    handle: PhantomData<H>,
}

impl<H, T> Default for Arena<H, T> {
    fn default() -> Self {
        Self { entries: Slab::new(), created: 0, handle: PhantomData }
    }
}

impl<H: Handle, T> Arena<H, T> {
    /// The handle that the next `insert` will give.
    pub fn next_handle(&self) -> H {
        H::new(u64::from(self.created.wrapping_add(1)) << 32 | self.entries.vacant_key() as u64)
    }

    pub fn insert(&mut self, owner: Caller, value: T) -> H {
        let handle = self.next_handle();
        self.created = handle.serial();
        self.entries.insert(Entry { bits: handle.bits(), owner, site: None, value });
        handle
    }

    /// Notes that the call in hand made the object.
    pub fn note_birth(&mut self, handle: H, checker: &Checker) -> H {
        self.entries[handle.slot()].site = checker.site();
        handle
    }

    /// The call that made the object, given its name.
    pub fn birth_of(&self, handle: H, call: &'static str) -> Origin {
        let entry = &self.entries[handle.slot()];
        Origin::new(entry.owner.process, call, entry.site)
    }

    pub fn remove(&mut self, handle: H) -> T {
        debug_assert!(self.get(handle).is_some());
        self.entries.remove(handle.slot()).value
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

    /// Whatever lives in a slot, with its handle.
    #[inline]
    pub fn at_slot(&self, slot: usize) -> Option<(H, &T)> {
        self.entries.get(slot).map(|entry| (H::new(entry.bits), &entry.value))
    }

    pub fn owner(&self, handle: H) -> Caller {
        self.entries[handle.slot()].owner
    }

    /// Looks up a handle that a program gave to `call`.
    #[inline]
    pub fn check(&mut self, caller: Caller, handle: H, call: &str) -> Result<&mut T> {
        match self.entries.get_mut(handle.slot()) {
            Some(entry) if entry.bits == handle.bits() => {
                let owner = entry.owner;
                let own = owner == caller || H::PROGRAM_WIDE && owner.process == caller.process;
                ensure!(own, EINVAL, "{call}: the {} belongs to another context", H::NOUN);
                Ok(&mut entry.value)
            }
            _ => Err(crate::seldom(move || {
                error!(EINVAL, "{call}: the {} is destroyed, or never existed", H::NOUN)
            })),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.entries.iter().map(|(_, entry)| (H::new(entry.bits), &entry.value))
    }

    /// The objects that were made on a device, each with its owner.
    pub fn on(&self, device: DeviceId) -> impl Iterator<Item = (H, Caller, &T)> {
        let there = self.entries.iter().filter(move |(_, entry)| entry.owner.device == device);
        there.map(|(_, entry)| (H::new(entry.bits), entry.owner, &entry.value))
    }

    /// The handles of the objects that `pick` picks, for a caller that goes on to change the arena.
    pub fn select(&self, pick: impl Fn(Caller, &T) -> bool) -> Vec<H> {
        let picked = self.entries.iter().filter(|(_, entry)| pick(entry.owner, &entry.value));
        picked.map(|(_, entry)| H::new(entry.bits)).collect()
    }

    pub fn owned_by(&self, process: ProcessId) -> Vec<H> {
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
