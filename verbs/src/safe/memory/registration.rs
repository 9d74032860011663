//! An allocation that is registered for as long as it lives.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::{Any, TypeId};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64};

use crate::raw::{MrChange, MrInfo};
use crate::safe::owned::{Object, Owned};
use crate::{Access, Context, Errno, Error, ProtectionDomain, Result};

pub(crate) type SharedRegistration = Arc<Owned<Registration>>;

/// Initialised memory that nothing else can reach.
#[derive(Debug)]
struct Allocation {
    start: NonNull<u8>,
    size: usize,
    source: Source,
}

#[derive(Debug)]
enum Source {
    /// A whole number of aligned words.
    Allocator(Layout),
    /// A leaked box, which has lent the memory. It is not touched until the loan ends.
    Owner(NonNull<dyn Any + Send>, TypeId),
}

// SAFETY: it owns its memory as a `Box` would, and gives out only a raw pointer. An owner
// is `Send`, and is never shared.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn zeroed(len: usize, access: Access) -> Option<Self> {
        // No stricter alignment than the allocator's own: then a large block is fresh pages, which
        // cost nothing until they are touched.
        let layout = Layout::array::<AtomicU64>(len.div_ceil(8).max(1)).ok()?;
        // But Linux wants a region's iova and address at one offset in their pages, of up to 64 KiB.
        let layout =
            layout.align_to(if access.contains(Access::ZERO_BASED) { 1 << 16 } else { 1 }).ok()?;
        // SAFETY: the layout has at least one word.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { start, size: layout.size(), source: Source::Allocator(layout) })
    }

    /// The bytes of `owner`. They stay where they are, since the box does.
    fn of<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        let owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: this is the only pointer to the box. The borrow lasts until that is freed.
        let bytes = unsafe { &mut *owner.as_ptr() }.as_mut();
        let source = Source::Owner(owner, TypeId::of::<T>());
        Self { size: bytes.len(), start: NonNull::from(bytes).cast(), source }
    }

    fn is<T: Any>(&self) -> bool {
        matches!(self.source, Source::Owner(_, id) if id == TypeId::of::<T>())
    }

    fn into_owner(self) -> Option<Box<dyn Any + Send>> {
        let Source::Owner(owner, _) = self.source else { return None };
        std::mem::forget(self);
        // SAFETY: `of` leaked this box, and the loan has ended with `self`.
        Some(unsafe { Box::from_raw(owner.as_ptr()) })
    }

    /// Gives back an owner that is known to be a `T`.
    fn into_inner<T: Any>(self) -> T {
        *self.into_owner().and_then(|owner| owner.downcast().ok()).expect("its type was checked")
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.source {
            // SAFETY: `zeroed` allocated this pointer with this layout.
            Source::Allocator(layout) => unsafe { alloc::dealloc(self.start.as_ptr(), layout) },
            // SAFETY: `of` leaked this box, and the loan ends here.
            Source::Owner(owner, _) => drop(unsafe { Box::from_raw(owner.as_ptr()) }),
        }
    }
}

/// Memory that could not be registered, and is as it was.
#[non_exhaustive]
pub struct Unregistered<T> {
    /// Why.
    pub error: Error,
    /// The memory.
    pub memory: T,
}

impl<T> std::fmt::Display for Unregistered<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::fmt::Debug for Unregistered<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Unregistered<T> {}

impl<T> From<Unregistered<T>> for Error {
    fn from(refused: Unregistered<T>) -> Self {
        refused.error
    }
}

/// Memory that was a [`MemoryRegion`](crate::MemoryRegion), and that no peer can reach any more.
#[derive(Debug)]
pub struct Deregistered {
    memory: Allocation,
    len: usize,
}

impl Deregistered {
    /// Gives back the `T` that was [registered](ProtectionDomain::register_region), or itself if
    /// none was.
    pub fn into_inner<T: Any>(self) -> Result<T, Self> {
        if self.memory.is::<T>() { Ok(self.memory.into_inner()) } else { Err(self) }
    }
}

impl std::ops::Deref for Deregistered {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the allocation holds `len` initialised bytes, which nothing writes any more.
        unsafe { std::slice::from_raw_parts(self.memory.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Deregistered {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[derive(Debug)]
pub(crate) struct Registration {
    pd: ProtectionDomain,
    pub info: MrInfo,
    memory: Allocation,
}

impl Object for Registration {
    #[inline]
    fn context(&self) -> &Context {
        self.pd.context()
    }

    fn destroy(&self) -> Result<()> {
        self.context().device().dereg_mr(self.info.handle)
    }
}

impl Registration {
    /// With remote or window `access`, the memory must be reached through `cells` alone.
    #[track_caller]
    pub(super) fn new(
        pd: &ProtectionDomain,
        len: usize,
        access: Access,
    ) -> Result<Arc<Owned<Self>>> {
        let memory = Allocation::zeroed(len, access).ok_or_else(|| {
            Error::environment(Errno::ENOMEM, format!("this machine has no {len} bytes of memory to spare for registering; use fewer or smaller buffers"))
        })?;
        // Some drivers refuse an empty region.
        Self::of_allocation(pd, memory, len.max(1), access).map_err(|(error, _)| error)
    }

    /// As `new`, for the bytes of `owner`, if `check` passes their address and length.
    #[track_caller]
    pub(super) fn of<T: AsMut<[u8]> + Send + 'static>(
        pd: &ProtectionDomain,
        owner: T,
        access: Access,
        check: impl FnOnce(usize, usize) -> Result<()>,
    ) -> Result<SharedRegistration, Unregistered<T>> {
        let memory = Allocation::of(owner);
        let (start, len) = (memory.start.addr().get(), memory.size);
        let registered = match check(start, len) {
            _ if len == 0 => {
                Err((Error::new(Errno::EINVAL, "reg_mr: the memory is empty"), memory))
            }
            Err(error) => Err((error, memory)),
            Ok(()) => Self::of_allocation(pd, memory, len, access),
        };
        registered.map_err(|(error, memory)| Unregistered { error, memory: memory.into_inner() })
    }

    #[track_caller]
    fn of_allocation(
        pd: &ProtectionDomain,
        memory: Allocation,
        len: usize,
        access: Access,
    ) -> Result<SharedRegistration, (Error, Allocation)> {
        let start = memory.start.as_ptr();
        // SAFETY: `Owned` frees the memory only after it is deregistered. `Buffer` lends no
        // reference while it is posted, and `MemoryRegion` lends none at all.
        match unsafe { pd.context().device().reg_mr(pd.handle(), start, len, access) } {
            Ok(info) => Ok(Arc::new(Owned::new(Self { pd: pd.clone(), info, memory }))),
            Err(error) => Err((error, memory)),
        }
    }

    /// Deregisters it and gives back its owner, if that is a `T` and nothing else holds it.
    pub(super) fn into_inner<T: Any>(this: SharedRegistration) -> Result<T, SharedRegistration> {
        if !this.memory.is::<T>() {
            return Err(this);
        }
        let ended = Self::end(Arc::try_unwrap(this)?, 0).map_err(|(_, this)| this)?;
        Ok(ended.memory.into_inner())
    }

    pub(super) fn size(&self) -> usize {
        self.memory.size
    }

    /// As for `new`, only for memory that is reached through `cells` alone.
    pub(super) fn set_access(&mut self, access: Access) -> Result<()> {
        let change = MrChange { access: Some(access), ..MrChange::default() };
        // SAFETY: the memory stays the same, and no reference but to atomics covers it.
        self.info = unsafe { self.context().device().rereg_mr(self.info.handle, change) }?;
        Ok(())
    }

    /// Deregisters it, and keeps its first `len` bytes.
    pub(super) fn end(
        this: Owned<Self>,
        len: usize,
    ) -> Result<Deregistered, (Error, SharedRegistration)> {
        if let Err(error) = this.destroy() {
            return Err((error, Arc::new(this)));
        }
        let memory = this.disarm().memory;
        Ok(Deregistered { len: len.min(memory.size), memory })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.memory.start.as_ptr()
    }

    /// The memory's whole words and the bytes after them, if no `Buffer` lends any of it.
    pub(super) fn cells(&self) -> (&[AtomicU64], &[AtomicU8]) {
        let (words, size) = (self.start().cast::<AtomicU64>(), self.memory.size);
        assert!(words.is_aligned(), "a region is checked when it is made");
        // SAFETY: the two parts lie in the allocation, are initialised and aligned, and do not
        // overlap. Atomics may change behind a shared reference.
        unsafe {
            let tail = std::slice::from_raw_parts(words.add(size / 8).cast(), size % 8);
            (std::slice::from_raw_parts(words, size / 8), tail)
        }
    }
}
