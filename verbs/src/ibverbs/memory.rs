//! Protection domains, and their regions, windows and address handles.
#![allow(unsafe_code)]

use std::ptr;

use verbsim_abi as c;

use super::device::Ibverbs;
use super::failure::{Causes, check, explain, explain_pinning, object};
use super::library::{Ptr, library, provided};
use super::table::Table;
use super::{convert, os};
use crate::raw::{AhHandle, MrChange, MrHandle, MrInfo, MwHandle, PdHandle};
use crate::{Access, AhAttr, Errno, LKey, MwType, RKey, Result};

pub static PDS: Table<Ptr<c::ibv_pd>> = Table::new("protection domain");
pub static MRS: Table<Region> = Table::new("memory region");
pub static MWS: Table<Ptr<c::ibv_mw>> = Table::new("memory window");
pub static AHS: Table<Ptr<c::ibv_ah>> = Table::new("address handle");

const REGISTRATION: Causes<'_> = &[
    (Errno::EINVAL, "the length is 0 or too large, or remote writing lacks LOCAL_WRITE"),
    (Errno::EFAULT, "the memory is not mapped, or not writable"),
    (Errno::EOPNOTSUPP, "the device does not support it"),
];

pub struct Region {
    pub raw: Ptr<c::ibv_mr>,
    iova: u64,
}

impl Region {
    fn info(&self, handle: MrHandle) -> MrInfo {
        // SAFETY: the region is live, and only `rereg_mr` changes it, with `&mut self`.
        let mr = unsafe { &*self.raw.get() };
        MrInfo { handle, lkey: LKey(mr.lkey), rkey: RKey(mr.rkey), iova: self.iova }
    }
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
    let iova = if access.contains(Access::ZERO_BASED) { 0 } else { at.expose_provenance() as u64 };
    let (_, info) = MRS.create_with(device.owner, |handle| {
        // SAFETY: the domain is held, and the caller vouches for the memory.
        let mr =
            unsafe { (library()?.ibv_reg_mr_iova2)(pd.get(), at.cast(), len, iova, access.bits()) };
        let raw = object(mr).map_err(|errno| {
            explain_pinning(errno, format_args!("reg_mr of {len} bytes"), len as u64, REGISTRATION)
        })?;
        let region = Region { raw, iova };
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
    let flags = change.memory.map_or(0, |_| c::IBV_REREG_MR_CHANGE_TRANSLATION)
        | change.pd.map_or(0, |_| c::IBV_REREG_MR_CHANGE_PD)
        | change.access.map_or(0, |_| c::IBV_REREG_MR_CHANGE_ACCESS);
    let (at, len) = change.memory.unwrap_or((ptr::null_mut(), 0));
    let raw_pd = pd.as_ref().map_or(ptr::null_mut(), |pd| pd.get());
    let (access, rereg) = (change.access.unwrap_or_default().bits() as _, library()?.ibv_rereg_mr);
    // A provider that lacks the call fails without setting errno.
    os::set_errno(Errno::EOPNOTSUPP);
    // SAFETY: the region and the domain are held, and the caller vouches for the memory.
    if unsafe { rereg(region.raw.get(), flags, raw_pd, at.cast(), len, access) } != 0 {
        return Err(explain_pinning(os::errno(), "rereg_mr", len as u64, REGISTRATION));
    }
    if change.memory.is_some() {
        region.iova = at.expose_provenance() as u64;
    }
    Ok(region.info(handle))
}

pub fn dereg_mr(device: &Ibverbs, mr: MrHandle) -> Result<()> {
    MRS.destroy("dereg_mr", device.owner, mr.0, |region| {
        // SAFETY: no other call is using it, and the table forgets it on success.
        let code = unsafe { (library()?.ibv_dereg_mr)(region.raw.get()) };
        let bound = "a memory window is bound to it";
        check(code, "dereg_mr", &[(Errno::EBUSY, bound), (Errno::EINVAL, bound)])
    })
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
