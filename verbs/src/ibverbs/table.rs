//! Maps handles to objects, and keeps an object alive while a call uses it.
//!
//! Each slot has its own lock and never moves, so threads that use different objects share no
//! cache line. A handle is a slot's index under a generation, which is never used again.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::failure::invalid;
use crate::safe::lock;

use crate::{Errno, Error, Result};

const INDEX_BITS: u32 = 24;
const GENERATION: u64 = 1 << INDEX_BITS;

/// The context that an object belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner(pub u64);

impl Owner {
    /// Owns what every context may use.
    pub const PROCESS: Self = Self(0);
}

/// A handle as the user context of a C object, by which the object's events are recognised.
pub fn user_context(handle: u64) -> *mut std::ffi::c_void {
    std::ptr::without_provenance_mut(handle as usize)
}

pub struct Table<T> {
    noun: &'static str,
    /// Segment `n` holds the slots from 2^n up to 2^(n+1). There is no slot 0.
    segments: [OnceLock<Box<[Slot<T>]>>; INDEX_BITS as usize],
    supply: Mutex<Supply>,
}

struct Supply {
    slots: u64,
    /// The next handle of each vacant slot.
    vacant: Vec<u64>,
}

#[repr(align(64))]
struct Slot<T>(RwLock<Option<Entry<T>>>);

pub struct Entry<T> {
    handle: u64,
    owner: Owner,
    object: T,
}

impl<T> Slot<T> {
    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Option<Entry<T>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Option<Entry<T>>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An object that cannot be destroyed for now. A thread must not hold one object twice.
pub struct Held<Guard>(Guard);

pub type Shared<'a, T> = Held<RwLockReadGuard<'a, Option<Entry<T>>>>;
pub type Exclusive<'a, T> = Held<RwLockWriteGuard<'a, Option<Entry<T>>>>;

const OCCUPIED: &str = "only an occupied slot is held";

impl<T, Guard: Deref<Target = Option<Entry<T>>>> Deref for Held<Guard> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.as_ref().expect(OCCUPIED).object
    }
}

impl<T, Guard: DerefMut<Target = Option<Entry<T>>>> DerefMut for Held<Guard> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.as_mut().expect(OCCUPIED).object
    }
}

impl<T> Table<T> {
    pub const fn new(noun: &'static str) -> Self {
        let supply = Mutex::new(Supply { slots: 0, vacant: Vec::new() });
        Self { noun, segments: [const { OnceLock::new() }; INDEX_BITS as usize], supply }
    }

    /// Adds what `make` makes for the handle that it is given. An event that already names the
    /// handle waits until the object is there.
    pub fn create(&self, owner: Owner, make: impl FnOnce(u64) -> Result<T>) -> Result<u64> {
        self.create_with(owner, |handle| Ok((make(handle)?, ()))).map(|(handle, ())| handle)
    }

    /// As [`create`](Self::create), and passes on what `make` says about the object.
    pub fn create_with<R>(
        &self,
        owner: Owner,
        make: impl FnOnce(u64) -> Result<(T, R)>,
    ) -> Result<(u64, R)> {
        let handle = self.reserve()?;
        let mut slot = self.slot(handle).expect("a reserved handle has a slot").write();
        let (object, about) = make(handle).inspect_err(|_| self.release(handle))?;
        *slot = Some(Entry { handle, owner, object });
        Ok((handle, about))
    }

    #[inline]
    pub fn get(&self, call: &str, owner: Owner, handle: u64) -> Result<Shared<'_, T>> {
        self.hold(call, owner, handle, self.slot(handle).map(Slot::read))
    }

    pub fn get_mut(&self, call: &str, owner: Owner, handle: u64) -> Result<Exclusive<'_, T>> {
        self.hold(call, owner, handle, self.slot(handle).map(Slot::write))
    }

    /// Looks at an object of any owner.
    pub fn inspect<R>(&self, handle: u64, look: impl FnOnce(Owner, &T) -> R) -> Option<R> {
        let slot = self.slot(handle)?.read();
        let entry = slot.as_ref().filter(|entry| entry.handle == handle)?;
        Some(look(entry.owner, &entry.object))
    }

    /// Removes an object, once no call uses it, if `destroy` succeeds.
    pub fn destroy(
        &self,
        call: &str,
        owner: Owner,
        handle: u64,
        destroy: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        let mut held = self.get_mut(call, owner, handle)?;
        destroy(&held)?;
        *held.0 = None;
        self.release(handle);
        Ok(())
    }

    pub fn owned_by(&self, owner: Owner) -> Vec<u64> {
        let slots = self.segments.iter().map_while(OnceLock::get).flatten();
        slots
            .filter_map(|slot| Some(slot.read().as_ref().filter(|it| it.owner == owner)?.handle))
            .collect()
    }

    #[inline]
    fn hold<Guard: Deref<Target = Option<Entry<T>>>>(
        &self,
        call: &str,
        owner: Owner,
        handle: u64,
        slot: Option<Guard>,
    ) -> Result<Held<Guard>> {
        slot.filter(|slot| slot.as_ref().is_some_and(|it| it.handle == handle && it.owner == owner))
            .map(Held)
            .ok_or_else(|| self.unknown(call))
    }

    #[cold]
    fn unknown(&self, call: &str) -> Error {
        invalid(call, format_args!("the {} is destroyed, or not of this context", self.noun))
    }

    #[inline]
    fn slot(&self, handle: u64) -> Option<&Slot<T>> {
        let index = (handle % GENERATION) as usize;
        let segment = index.checked_ilog2()?;
        self.segments[segment as usize].get()?.get(index - (1 << segment))
    }

    fn reserve(&self) -> Result<u64> {
        let mut supply = lock(&self.supply);
        if let Some(handle) = supply.vacant.pop() {
            return Ok(handle);
        }
        let index = supply.slots + 1;
        let Some(segment) = self.segments.get(index.ilog2() as usize) else {
            return Err(Error::new(Errno::ENOMEM, format!("no {} handle is left", self.noun)));
        };
        segment.get_or_init(|| (0..index).map(|_| Slot(RwLock::new(None))).collect());
        supply.slots = index;
        Ok(GENERATION + index)
    }

    /// A slot whose generations have run out stays vacant for good.
    fn release(&self, handle: u64) {
        lock(&self.supply).vacant.extend(handle.checked_add(GENERATION));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Owner = Owner(1);

    #[test]
    fn a_handle_names_one_object_for_its_owner_and_is_never_reused() {
        let table = Table::new("thing");
        let handles: Vec<u64> = (0..100).map(|n| table.create(A, |_| Ok(n)).unwrap()).collect();
        for (n, &handle) in handles.iter().enumerate() {
            assert_eq!(*table.get("get", A, handle).unwrap(), n);
            assert!(table.get("get", Owner(2), handle).is_err());
        }
        table.destroy("destroy", A, handles[7], |_| Ok(())).unwrap();
        let successor = table.create(A, |_| Ok(700)).unwrap();
        assert_eq!(successor % GENERATION, handles[7] % GENERATION);
        for unknown in [handles[7], 0, 1, GENERATION, GENERATION + 101, u64::MAX] {
            assert_eq!(table.get("get", A, unknown).err().unwrap().errno(), Errno::EINVAL);
        }
        assert_eq!(table.owned_by(A).len(), 100);
    }

    #[test]
    fn an_object_survives_a_failed_destruction() {
        let table = Table::new("thing");
        let handle = table.create(A, |_| Ok(5)).unwrap();
        let busy = Error::new(Errno::EBUSY, "in use");
        assert_eq!(table.destroy("destroy", A, handle, |_| Err(busy.clone())), Err(busy));
        assert_eq!(*table.get("get", A, handle).unwrap(), 5);
    }
}
