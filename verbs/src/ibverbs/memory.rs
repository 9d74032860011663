//! Protection domains, and their regions, windows and address handles.
#![allow(unsafe_code)]

use std::ptr;

use verbsim_abi as c;

use super::device::Ibverbs;
use super::failure::{Causes, check, explain, explain_pinning, invalid, object};
use super::library::{Ptr, library, provided};
use super::table::Table;
use super::{convert, os};
use crate::raw::{AhHandle, MrChange, MrHandle, MrInfo, MwHandle, PdHandle};
use crate::{Access, AhAttr, Errno, Error, LKey, MwType, RKey, Result};

pub static PDS: Table<Ptr<c::ibv_pd>> = Table::new("protection domain");
pub static MRS: Table<Region> = Table::new("memory region");
pub static MWS: Table<Ptr<c::ibv_mw>> = Table::new("memory window");
pub static AHS: Table<Ptr<c::ibv_ah>> = Table::new("address handle");

const REGISTRATION: Causes<'_> = &[
    (
        Errno::EINVAL,
        "the length is 0 or too large, remote writing lacks LOCAL_WRITE, or a zero-based region does not start a page",
    ),
    (Errno::EFAULT, "the memory is not mapped, or not writable"),
    (Errno::EOPNOTSUPP, "the device does not support it"),
];

const SPOILED: &str = "the device failed to change the region, which must now be deregistered";

pub struct Region {
    raw: Ptr<c::ibv_mr>,
    access: Access,
    /// The device has failed to change it, which leaves it fit only for deregistration.
    is_spoiled: bool,
}

impl Region {
    /// # Safety
    ///
    /// The domain must be live, and the memory as for [`reg_mr`].
    unsafe fn new(pd: *mut c::ibv_pd, at: *mut u8, len: usize, access: Access) -> Result<Self> {
        let (register, iova) = (library()?.ibv_reg_mr_iova2, iova_of(at, access));
        // The iova says all that the flag would, and some drivers refuse the flag.
        let flags = access.difference(Access::ZERO_BASED).bits();
        // SAFETY: the caller vouches for both.
        let mr = unsafe { register(pd, at.cast(), len, iova, flags) };
        let raw = object(mr).map_err(|errno| {
            explain_pinning(errno, format_args!("reg_mr of {len} bytes"), len as u64, REGISTRATION)
        })?;
        Ok(Self { raw, access, is_spoiled: false })
    }

    fn fields(&self) -> &c::ibv_mr {
        // SAFETY: the region is live, and only `rereg_mr` changes it, with `&mut self`.
        unsafe { &*self.raw.get() }
    }

    pub fn usable(&self, call: &str) -> Result<*mut c::ibv_mr> {
        if self.is_spoiled { Err(invalid(call, SPOILED)) } else { Ok(self.raw.get()) }
    }

    fn info(&self, handle: MrHandle) -> MrInfo {
        let (mr, iova) = (self.fields(), iova_of(self.fields().addr.cast(), self.access));
        MrInfo { handle, lkey: LKey(mr.lkey), rkey: RKey(mr.rkey), iova }
    }

    /// The caller must forget it on success.
    fn deregister(&self, call: &str) -> Result<()> {
        // SAFETY: it is live, and no other call is using it.
        let code = unsafe { (library()?.ibv_dereg_mr)(self.raw.get()) };
        let bound = "a memory window is bound to it";
        check(code, call, &[(Errno::EBUSY, bound), (Errno::EINVAL, bound)])
    }
}

fn iova_of(at: *mut u8, access: Access) -> u64 {
    if access.contains(Access::ZERO_BASED) { 0 } else { at.expose_provenance() as u64 }
}

pub fn alloc_pd(device: &Ibverbs) -> Result<PdHandle> {
    let make = |_| {
        // SAFETY: the context is open.
        let pd = unsafe { (library()?.ibv_alloc_pd)(device.adapter.context.get()) };
        object(pd).map_err(|errno| explain(errno, "alloc_pd", &[]))
    };
    PDS.create(device.owner, make).map(PdHandle)
}

pub fn dealloc_pd(device: &Ibverbs, pd: PdHandle) -> Result<()> {
    PDS.destroy("dealloc_pd", device.owner, pd.0, |pd| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        let code = unsafe { (library()?.ibv_dealloc_pd)(pd.get()) };
        check(code, "dealloc_pd", &[(Errno::EBUSY, "it still owns a QP, SRQ, MR, MW or AH")])
    })
}

/// # Safety
///
/// As for [`Device::reg_mr`](crate::raw::Device::reg_mr).
pub unsafe fn reg_mr(
    device: &Ibverbs,
    pd: PdHandle,
    at: *mut u8,
    len: usize,
    access: Access,
) -> Result<MrInfo> {
    let pd = PDS.get("reg_mr", device.owner, pd.0)?;
    let (_, info) = MRS.create_with(device.owner, |handle| {
        // SAFETY: the domain is held, and the caller vouches for the memory.
        let region = unsafe { Region::new(pd.get(), at, len, access) }?;
        let info = region.info(MrHandle(handle));
        Ok((region, info))
    })?;
    Ok(info)
}

/// # Safety
///
/// As for [`reg_mr`].
pub unsafe fn rereg_mr(device: &Ibverbs, handle: MrHandle, change: MrChange) -> Result<MrInfo> {
    let pd = change.pd.map(|pd| PDS.get("rereg_mr", device.owner, pd.0)).transpose()?;
    let mut region = MRS.get_mut("rereg_mr", device.owner, handle.0)?;
    let (mr, raw_pd) = (region.usable("rereg_mr")?, pd.as_ref().map(|pd| pd.get()));
    let flags = change.memory.map_or(0, |_| c::IBV_REREG_MR_CHANGE_TRANSLATION)
        | change.pd.map_or(0, |_| c::IBV_REREG_MR_CHANGE_PD)
        | change.access.map_or(0, |_| c::IBV_REREG_MR_CHANGE_ACCESS);
    let access = change.access.unwrap_or(region.access);
    // `ibv_rereg_mr` takes no iova, so a zero-based region is registered anew.
    if flags != 0 && (access | region.access).contains(Access::ZERO_BASED) {
        let c::ibv_mr { pd, addr, length, .. } = *region.fields();
        let (at, len) = change.memory.unwrap_or((addr.cast(), length));
        // SAFETY: the new domain is held, the region keeps its old one, and the caller vouches for
        // the memory.
        let new = unsafe { Region::new(raw_pd.unwrap_or(pd), at, len, access) }?;
        region.deregister("rereg_mr").inspect_err(|_| drop(new.deregister("rereg_mr")))?;
        *region = new;
        return Ok(region.info(handle));
    }
    let (at, len) = change.memory.unwrap_or((ptr::null_mut(), 0));
    let (bits, rereg) = (change.access.unwrap_or_default().bits() as _, library()?.ibv_rereg_mr);
    // A provider that lacks the call fails without setting errno.
    os::set_errno(Errno::EOPNOTSUPP);
    // SAFETY: the region and the domain are held, and the caller vouches for the memory.
    let code = unsafe { rereg(mr, flags, raw_pd.unwrap_or(ptr::null_mut()), at.cast(), len, bits) };
    let errno = os::errno();
    let error = || explain_pinning(errno, "rereg_mr", len as u64, REGISTRATION);
    match Aftermath::of(code, errno) {
        Aftermath::Changed => region.access = access,
        Aftermath::Unchanged => return Err(error()),
        Aftermath::Spoiled => {
            region.is_spoiled = true;
            return Err(Error::new(errno, format!("{}; {SPOILED}", error().message())));
        }
    }
    Ok(region.info(handle))
}

/// What `ibv_rereg_mr` has made of a region.
#[derive(Debug, PartialEq, Eq)]
enum Aftermath {
    Changed,
    Unchanged,
    Spoiled,
}

impl Aftermath {
    fn of(code: i32, errno: Errno) -> Self {
        match code {
            // The second is only a failure to let children inherit the old pages again.
            0 | c::IBV_REREG_MR_ERR_DO_FORK_OLD => Self::Changed,
            c::IBV_REREG_MR_ERR_CMD | c::IBV_REREG_MR_ERR_CMD_AND_DO_FORK_NEW
                if errno != Errno::EOPNOTSUPP =>
            {
                Self::Spoiled
            }
            _ => Self::Unchanged,
        }
    }
}

pub fn dereg_mr(device: &Ibverbs, mr: MrHandle) -> Result<()> {
    MRS.destroy("dereg_mr", device.owner, mr.0, |region| region.deregister("dereg_mr"))
}

pub fn alloc_mw(device: &Ibverbs, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)> {
    let pd = PDS.get("alloc_mw", device.owner, pd.0)?;
    let alloc = provided(device.adapter.ops().alloc_mw)?;
    let (handle, rkey) = MWS.create_with(device.owner, |_| {
        // SAFETY: the domain is held.
        let mw = object(unsafe { alloc(pd.get(), mw_type.to_raw()) })
            .map_err(|errno| explain(errno, format_args!("alloc_mw of {mw_type}"), &[]))?;
        // SAFETY: the window is new.
        let rkey = RKey(unsafe { (*mw.get()).rkey });
        Ok((mw, rkey))
    })?;
    Ok((MwHandle(handle), rkey))
}

pub fn dealloc_mw(device: &Ibverbs, mw: MwHandle) -> Result<()> {
    MWS.destroy("dealloc_mw", device.owner, mw.0, |mw| {
        let dealloc = provided(device.adapter.ops().dealloc_mw)?;
        // SAFETY: no other call is using it, and the table forgets it on success.
        check(unsafe { dealloc(mw.get()) }, "dealloc_mw", &[])
    })
}

pub fn create_ah(device: &Ibverbs, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
    const CAUSES: Causes<'_> = &[
        (Errno::EINVAL, "the port or source GID is wrong, or RoCE lacks a global route"),
        (Errno::ENODATA, "the source GID is empty"),
        (Errno::ETIMEDOUT, "the destination does not answer address resolution"),
    ];
    let pd = PDS.get("create_ah", device.owner, pd.0)?;
    // Outside the table, since resolving the destination can take seconds.
    // SAFETY: the domain is held.
    let ah = unsafe { (library()?.ibv_create_ah)(pd.get(), &mut convert::ah_attr_to_c(attr)) };
    let ah = object(ah).map_err(|errno| explain(errno, "create_ah", CAUSES))?;
    AHS.create(device.owner, |_| Ok(ah)).map(AhHandle)
}

pub fn destroy_ah(device: &Ibverbs, ah: AhHandle) -> Result<()> {
    AHS.destroy("destroy_ah", device.owner, ah.0, |ah| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        check(unsafe { (library()?.ibv_destroy_ah)(ah.get()) }, "destroy_ah", &[])
    })
}

#[cfg(test)]
mod tests {
    use super::Aftermath::{self, *};
    use crate::Errno;

    #[test]
    fn each_result_of_rereg_leaves_what_its_manual_says() {
        let left = [0, -1, -2, -3, -4, -5].map(|code| Aftermath::of(code, Errno::ENOMEM));
        assert_eq!(left, [Changed, Unchanged, Unchanged, Changed, Spoiled, Spoiled]);
        assert_eq!(Aftermath::of(-4, Errno::EOPNOTSUPP), Unchanged);
    }
}
