//! An allocation that is registered for as long as it lives.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::raw::{MrChange, MrInfo};
use crate::safe::owned::{Object, Owned};
use crate::{Access, Context, Errno, Error, ProtectionDomain, Result};

pub(crate) type SharedRegistration = Arc<Owned<Registration>>;

/// Zeroed memory, a whole number of aligned words long.
#[derive(Debug)]
struct Allocation {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its memory as a `Box` would, and gives out only a raw pointer.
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
        Some(Self { start, layout })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `zeroed` allocated this pointer with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

/// Memory that was a [`MemoryRegion`](crate::MemoryRegion), and that no peer can reach any more.
#[derive(Debug)]
pub struct Deregistered {
    memory: Allocation,
    len: usize,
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
    /// With remote or window `access`, the memory must be reached through `words` alone.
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
        let (start, len) = (memory.start.as_ptr(), len.max(1));
        // SAFETY: `Owned` frees the memory only after it is deregistered. `Buffer` lends no
        // reference while it is posted, and `MemoryRegion` lends none at all.
        let info = unsafe { pd.context().device().reg_mr(pd.handle(), start, len, access) }?;
        Ok(Arc::new(Owned::new(Self { pd: pd.clone(), info, memory })))
    }

    /// As for `new`, only for memory that is reached through `words` alone.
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
        Ok(Deregistered { len: len.min(memory.layout.size()), memory })
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.memory.start.as_ptr()
    }

    /// The memory, for a registration that no `Buffer` shares.
    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the allocation is this many initialised, aligned words, and atomics may change
        // behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.memory.layout.size() / 8) }
    }
}
