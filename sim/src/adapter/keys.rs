//! Memory regions, and the translation of keys and addresses into a process's memory.

use verbsim_verbs::raw::{MrHandle, MrInfo, MwHandle, PdHandle, QpHandle, Sge};
use verbsim_verbs::{Access, LKey, RKey, RemoteAddr, Result};

use super::device::Resource;
use super::window::Window;
use crate::arena::{Arena, Handle};
use crate::host::{Caller, Span};
use crate::world::Core;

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
}

/// One table serves the whole fabric, so that a key of one's own never works at a peer by luck. A
/// key's index is even for a region and odd for a window.
#[derive(Default)]
pub(crate) struct Keys {
    pub regions: Arena<MrHandle, Region>,
    pub windows: Arena<MwHandle, Window>,
    /// The last tag of each index, so that a stale key differs from the next 255.
    tags: Vec<u8>,
}

impl Keys {
    pub(super) fn fresh_key(&mut self, slot: usize, window: bool, call: &str) -> Result<u32> {
        let index = (slot + 1) * 2 + usize::from(window);
        ensure!(index < 1 << 24, ENOMEM, "{call}: the fabric has no keys left");
        if self.tags.len() <= index {
            self.tags.resize(index + 1, 0);
        }
        self.tags[index] = self.tags[index].wrapping_add(1);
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

impl Core {
    fn check_region(&self, caller: Caller, span: Span, access: Access, call: &str) -> Result<()> {
        let (Span { addr, len }, most) = (span, self.limits(caller).max_mr_size);
        ensure!(Access::all().contains(access), EINVAL, "{call}: unknown flags in {access:?}");
        ensure!(
            !access.contains(Access::ON_DEMAND),
            EOPNOTSUPP,
            "{call}: the device has no on-demand paging"
        );
        let writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let permitted = !writes || access.contains(Access::LOCAL_WRITE);
        ensure!(permitted, EINVAL, "{call}: remote write and atomic access need LOCAL_WRITE");
        ensure!(len > 0, EINVAL, "{call}: the length is 0");
        ensure!(
            len as u64 <= most,
            EINVAL,
            "{call}: {len} bytes is above the device's limit of {most}"
        );
        ensure!(
            addr != 0 && addr.checked_add(len as u64).is_some(),
            EFAULT,
            "{call}: the memory is not mapped"
        );
        Ok(())
    }

    /// Makes up the region's address. Only its alignment within a word is real, for atomics.
    fn place_region(&mut self, caller: Caller, span: Span, access: Access) -> Extent {
        const PAGE: u64 = 4096;
        let (addr, len) = (span.addr, span.len as u64);
        let next = &mut self.processes[caller.process].next_iova;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { *next + addr % 8 };
        *next = next.wrapping_add((len / PAGE + 2).wrapping_mul(PAGE));
        Extent { addr, iova, len, access }
    }

    fn mr_info(&self, handle: MrHandle) -> MrInfo {
        let Region { key, extent, .. } = self.keys.regions[handle];
        MrInfo { handle, lkey: LKey(key), rkey: RKey(key), iova: extent.iova }
    }

    pub fn reg_mr(
        &mut self,
        caller: Caller,
        pd: PdHandle,
        span: Span,
        access: Access,
    ) -> Result<MrInfo> {
        self.check_region(caller, span, access, "reg_mr")?;
        let key = self.keys.fresh_key(self.keys.regions.next_handle().slot(), false, "reg_mr")?;
        self.claim(caller, Resource::Mr, Some(pd), "reg_mr")?;
        let extent = self.place_region(caller, span, access);
        let handle = self.keys.regions.insert(caller, Region { pd, extent, windows: 0, key });
        self.keys.regions.note_birth(handle, &self.checker);
        Ok(self.mr_info(handle))
    }

    /// As on mlx5, the keys change only with the memory.
    pub fn rereg_mr(
        &mut self,
        caller: Caller,
        handle: MrHandle,
        memory: Option<Span>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        let call = "rereg_mr";
        self.check_present(caller.device, call)?;
        let Region { pd: old_pd, extent: old, windows, key: old_key } =
            *self.keys.regions.check(caller, handle, call)?;
        ensure!(
            memory.is_some() || pd.is_some() || access.is_some(),
            EINVAL,
            "{call}: nothing is to change"
        );
        ensure!(windows == 0, EBUSY, "{call}: {windows} memory window(s) are bound to the region");
        let (pd, access) = (pd.unwrap_or(old_pd), access.unwrap_or(old.access));
        self.pds.check(caller, pd, call)?;
        self.check_region(
            caller,
            memory.unwrap_or(Span { addr: old.addr, len: old.len as usize }),
            access,
            call,
        )?;
        let key =
            memory.map_or(Ok(old_key), |_| self.keys.fresh_key(handle.slot(), false, call))?;
        let extent =
            memory.map_or(Extent { access, ..old }, |span| self.place_region(caller, span, access));
        if key != old_key {
            self.note_retired_key(caller, old_key);
        }
        self.reparent(old_pd, pd);
        self.keys.regions[handle] = Region { pd, extent, windows, key };
        Ok(self.mr_info(handle))
    }

    pub fn dereg_mr(&mut self, caller: Caller, handle: MrHandle) -> Result<()> {
        let windows = self.keys.regions.check(caller, handle, "dereg_mr")?.windows;
        ensure!(
            windows == 0,
            EBUSY,
            "dereg_mr: {windows} memory window(s) are bound to the region"
        );
        let Region { pd, key, .. } = self.keys.regions.remove(handle);
        self.note_retired_key(caller, key);
        self.release(caller, Resource::Mr, Some(pd));
        Ok(())
    }
}
