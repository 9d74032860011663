//! Memory regions and windows.

use super::fork;
use super::object::Object;
use super::pd::Pd;
use super::post::sge_bytes;
use crate::mirror::Extent;
use crate::prelude::*;
use crate::protocol::verbs::{
    AdviseMr, AllocMw, DeallocMw, DeregMr, Origin, RegMr, Registered, ReregMr,
};

pub type Mr = Object<c::ibv_mr, Own>;
pub type Mw = Object<c::ibv_mw, FollowsBinds>;

/// Whether posting a bind stores the new key in the window.
pub struct FollowsBinds(pub bool);

pub struct Own {
    origin: Origin,
    /// Whether it has told `fork` of its pages.
    is_pinned: bool,
}

/// Takes in the keys of a region whose other members are up to date.
fn note(mr: &mut c::ibv_mr, registered: &Registered, origin: Origin) {
    (mr.lkey, mr.rkey) = (registered.lkey, registered.rkey);
    if origin == Origin::Process {
        let Registered { iova, wants_digests, .. } = *registered;
        let extent = Extent { start: mr.addr.cast(), iova, len: mr.length as u64, wants_digests };
        mirror::with(|mirror| mirror.regions.insert(mr.lkey, extent));
    }
}

/// # Safety
///
/// The domain must be live.
pub unsafe fn register(
    pd: *mut c::ibv_pd,
    (source, addr, length): (Origin, *mut c_void, usize),
    iova: u64,
    access: u32,
) -> *mut c::ibv_mr {
    // SAFETY: as the caller promises.
    let Pd { c: c::ibv_pd { context, .. }, id, .. } = *unsafe { Pd::of(pd) };
    let is_pinned = source == Origin::Process && access & c::IBV_ACCESS_ON_DEMAND == 0;
    let request =
        RegMr { pd: id, addr: addr.expose_provenance() as u64, length, iova, access, source };
    or_null(|| {
        let registered = match is_pinned {
            true => fork::withholding(addr, length, || ask(&request))?,
            false => ask(&request)?,
        };
        let handle = registered.handle as u32;
        let mut mr = c::ibv_mr { context, pd, addr, length, handle, ..Default::default() };
        note(&mut mr, &registered, source);
        Ok(Mr::give(mr, id.sibling(registered.handle), Own { origin: source, is_pinned }))
    })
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
        unsafe { register(pd, (Origin::Process, addr, length), iova, access) }
    }

    pub unsafe extern "C" fn ibv_reg_dmabuf_mr(
        pd: *mut c::ibv_pd,
        offset: u64,
        length: usize,
        iova: u64,
        fd: c_int,
        access: c_int,
    ) -> *mut c::ibv_mr {
        let memory = (Origin::DmaBuf(fd), ptr::without_provenance_mut(offset as usize), length);
        // SAFETY: the domain is live.
        unsafe { register(pd, memory, iova, access as u32) }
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
        // SAFETY: the region is live, and this call is the only one that uses it.
        let region = unsafe { &mut *mr.cast::<Mr>() };
        let unknown = unknown || region.own.origin != Origin::Process;
        if unknown || moves && (addr.is_null() || length == 0) || access != 0 && !changes_access {
            let why = "the flags are unknown or lack their values, or the region is not of plain memory";
            refuse("ibv_rereg_mr", sys::EINVAL, why);
            return c::IBV_REREG_MR_ERR_INPUT;
        }
        let request = ReregMr {
            mr: region.id,
            memory: moves.then(|| (addr.expose_provenance() as u64, length)),
            // SAFETY: a new domain is live.
            pd: changes_pd.then(|| unsafe { Pd::handle(pd) }.unwrap_or(0)),
            access: changes_access.then_some(access as u32),
        };
        let is_pinned = match changes_access {
            true => access as u32 & c::IBV_ACCESS_ON_DEMAND == 0,
            false => region.own.is_pinned,
        };
        let answer = match moves && is_pinned {
            true => fork::withholding(addr, length, || ask(&request)),
            false => ask(&request),
        };
        let changed = answer.map(|registered| {
            mirror::with(|mirror| mirror.regions.remove(region.c.lkey));
            if moves {
                region.release();
                (region.c.addr, region.c.length, region.own.is_pinned) = (addr, length, is_pinned);
            }
            if changes_pd {
                region.c.pd = pd;
            }
            note(&mut region.c, &registered, Origin::Process);
        });
        if or_errno(changed) == 0 { 0 } else { c::IBV_REREG_MR_ERR_CMD }
    }

    pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut c::ibv_mr) -> c_int {
        // SAFETY: the region is live.
        let gone = unsafe { Mr::destroy(mr, |mr| DeregMr { mr }) };
        or_errno(gone.map(|region| {
            mirror::with(|mirror| mirror.regions.remove(region.c.lkey));
            region.release();
        }))
    }
}

impl Mr {
    /// Lets children have its memory again.
    fn release(&self) {
        if self.own.is_pinned {
            fork::ibv_dofork_range(self.c.addr, self.c.length);
        }
    }
}

pub unsafe extern "C" fn advise_mr(
    pd: *mut c::ibv_pd,
    advice: u32,
    flags: u32,
    list: *mut c::ibv_sge,
    count: u32,
) -> c_int {
    /// So many entries fit in any request.
    const AT_ONCE: u32 = 64;
    // SAFETY: the domain is live, and the list has that many entries.
    let (pd, sges) = unsafe { (Pd::of(pd).id, sge_bytes(list, count as usize, count)) };
    let mut parts = sges.chunks(AT_ONCE as usize * size_of::<c::ibv_sge>());
    let advised = parts.try_for_each(|sges| ask(&AdviseMr { pd, advice, flags, sges }));
    or_errno(if count == 0 {
        Err(refuse("ibv_advise_mr", sys::EINVAL, "the list is empty"))
    } else {
        advised
    })
}

pub unsafe extern "C" fn alloc_mw(pd: *mut c::ibv_pd, mw_type: u32) -> *mut c::ibv_mw {
    // SAFETY: the domain is live.
    let Pd { c: c::ibv_pd { context, .. }, id, .. } = *unsafe { Pd::of(pd) };
    or_null(|| {
        let (handle, rkey, follows_binds) = ask(&AllocMw { pd: id, mw_type })?;
        let mw = c::ibv_mw { context, pd, rkey, handle: handle as u32, r#type: mw_type };
        Ok(Mw::give(mw, id.sibling(handle), FollowsBinds(follows_binds)))
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut c::ibv_mw) -> c_int {
    // SAFETY: the window is live.
    or_errno(unsafe { Mw::destroy(mw, |mw| DeallocMw { mw }) })
}
