//! Memory regions and windows.

use std::sync::atomic::{AtomicBool, Ordering};

use super::object::Object;
use super::pd::Pd;
use crate::mirror::Extent;
use crate::prelude::*;
use crate::protocol::system::Remap;
use crate::protocol::verbs::{AllocMw, DeallocMw, DeregMr, RegMr, Registered, ReregMr};

pub type Mr = Object<c::ibv_mr>;
pub type Mw = Object<c::ibv_mw>;

/// The address, or 0 if part of the memory is not mapped: the simulator refuses that as the kernel
/// does when it cannot pin a page.
fn mapped(addr: *mut c_void, length: usize) -> u64 {
    const MS_ASYNC: usize = 1;
    const ENOMEM: sys::Errno = 12;
    let page = addr.addr() & !0xFFF;
    let len = length.saturating_add(addr.addr() - page);
    // SAFETY: this form of the call only checks the mappings.
    let unmapped = unsafe { syscall!(MSYNC, page, len, MS_ASYNC) } == Err(ENOMEM);
    if unmapped { 0 } else { addr.expose_provenance() as u64 }
}

/// Takes in the keys of a region whose other members are up to date.
fn note(mr: &mut c::ibv_mr, registered: &Registered) {
    (mr.lkey, mr.rkey) = (registered.lkey, registered.rkey);
    let extent = Extent { start: mr.addr.cast(), iova: registered.iova, len: mr.length as u64 };
    mirror::with(|mirror| mirror.regions.insert(mr.lkey, extent));
    if HAS_UNMAPPED.load(Ordering::Relaxed) {
        let _ = ask(&Remap { addr: mr.addr.addr() as u64, len: mr.length, is_gone: false });
    }
}

/// Whether registered memory has ever been unmapped.
static HAS_UNMAPPED: AtomicBool = AtomicBool::new(false);

/// An adapter keeps a region's pages, so it never sees what is mapped at their address afterwards.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn munmap(addr: *mut c_void, len: usize) -> c_int {
    // SAFETY: the arguments are the caller's.
    if let Err(errno) = unsafe { syscall!(MUNMAP, addr, len) } {
        return sys::fail(errno);
    }
    let len = len.next_multiple_of(4096);
    if !link::is_inside() && mirror::with(|mirror| mirror.regions.overlap(addr.addr(), len)) {
        HAS_UNMAPPED.store(true, Ordering::Relaxed);
        let _ = ask(&Remap { addr: addr.addr() as u64, len, is_gone: true });
    }
    0
}

exports! {
    pub unsafe extern "C" fn ibv_reg_mr_iova2(
        pd: *mut c::ibv_pd,
        addr: *mut c_void,
        length: usize,
        iova: u64,
        access: u32,
    ) -> *mut c::ibv_mr {
        // SAFETY: the domain is live.
        let Pd { c: c::ibv_pd { context, .. }, id, .. } = *unsafe { Pd::of(pd) };
        or_null(|| {
            let registered = ask(&RegMr { pd: id, addr: mapped(addr, length), length, iova, access })?;
            let handle = registered.handle as u32;
            let mut mr = c::ibv_mr { context, pd, addr, length, handle, ..Default::default() };
            note(&mut mr, &registered);
            Ok(Mr::give(mr, id.sibling(registered.handle), ()))
        })
    }

    pub unsafe extern "C" fn ibv_reg_mr_iova(
        pd: *mut c::ibv_pd,
        addr: *mut c_void,
        length: usize,
        iova: u64,
        access: c_int,
    ) -> *mut c::ibv_mr {
        // SAFETY: it asks the same of its caller.
        unsafe { ibv_reg_mr_iova2(pd, addr, length, iova, access as u32) }
    }

    pub unsafe extern "C" fn ibv_reg_mr(
        pd: *mut c::ibv_pd,
        addr: *mut c_void,
        length: usize,
        access: c_int,
    ) -> *mut c::ibv_mr {
        // SAFETY: it asks the same of its caller.
        unsafe { ibv_reg_mr_iova2(pd, addr, length, addr.addr() as u64, access as u32) }
    }

    pub unsafe extern "C" fn ibv_rereg_mr(
        mr: *mut c::ibv_mr,
        flags: c_int,
        pd: *mut c::ibv_pd,
        addr: *mut c_void,
        length: usize,
        access: c_int,
    ) -> c_int {
        const CHANGES: [c_int; 3] = [
            c::IBV_REREG_MR_CHANGE_TRANSLATION,
            c::IBV_REREG_MR_CHANGE_PD,
            c::IBV_REREG_MR_CHANGE_ACCESS,
        ];
        let [moves, changes_pd, changes_access] = CHANGES.map(|change| flags & change != 0);
        let unknown = CHANGES.iter().fold(flags, |rest, change| rest & !change) != 0;
        if unknown || moves && (addr.is_null() || length == 0) || access != 0 && !changes_access {
            sys::set_errno(sys::EINVAL);
            return c::IBV_REREG_MR_ERR_INPUT;
        }
        // SAFETY: the region is live, and this call is the only one that uses it.
        let region = unsafe { &mut *mr.cast::<Mr>() };
        let request = ReregMr {
            mr: region.id,
            memory: moves.then(|| (mapped(addr, length), length)),
            // SAFETY: a new domain is live.
            pd: changes_pd.then(|| unsafe { Pd::handle(pd) }.unwrap_or(0)),
            access: changes_access.then_some(access as u32),
        };
        let changed = ask(&request).map(|registered| {
            mirror::with(|mirror| mirror.regions.remove(region.c.lkey));
            if moves {
                (region.c.addr, region.c.length) = (addr, length);
            }
            if changes_pd {
                region.c.pd = pd;
            }
            note(&mut region.c, &registered);
        });
        if or_errno(changed) == 0 { 0 } else { c::IBV_REREG_MR_ERR_CMD }
    }

    pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut c::ibv_mr) -> c_int {
        // SAFETY: the region is live.
        let gone = unsafe { Mr::destroy(mr, |mr| DeregMr { mr }) };
        or_errno(gone.map(|region| mirror::with(|mirror| mirror.regions.remove(region.c.lkey))))
    }

    /// The adapter reaches memory by its address in the parent, so a fork needs no care.
    pub extern "C" fn ibv_is_fork_initialized() -> u32 {
        c::IBV_FORK_UNNEEDED
    }

    pub extern "C" fn ibv_fork_init() -> c_int {
        0
    }

    pub extern "C" fn ibv_dontfork_range(_start: *mut c_void, _length: usize) -> c_int {
        0
    }

    pub extern "C" fn ibv_dofork_range(_start: *mut c_void, _length: usize) -> c_int {
        0
    }
}

pub unsafe extern "C" fn alloc_mw(pd: *mut c::ibv_pd, mw_type: u32) -> *mut c::ibv_mw {
    // SAFETY: the domain is live.
    let Pd { c: c::ibv_pd { context, .. }, id, .. } = *unsafe { Pd::of(pd) };
    or_null(|| {
        let (handle, rkey) = ask(&AllocMw { pd: id, mw_type })?;
        let mw = c::ibv_mw { context, pd, rkey, handle: handle as u32, r#type: mw_type };
        Ok(Mw::give(mw, id.sibling(handle), ()))
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut c::ibv_mw) -> c_int {
    // SAFETY: the window is live.
    or_errno(unsafe { Mw::destroy(mw, |mw| DeallocMw { mw }) })
}
