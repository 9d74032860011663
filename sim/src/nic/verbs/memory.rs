//! The verbs of memory regions and windows.

use verbsim_verbs::raw::{MrHandle, MrInfo, MwHandle, PdHandle};
use verbsim_verbs::{Access, LKey, MwType, RKey, Result};

use super::Verbs;
use crate::arena::Handle;
use crate::nic::Span;
use crate::nic::device::Resource;
use crate::nic::keys::{Extent, Region};
use crate::nic::window::Window;
use crate::outbox::Event;

impl Verbs<'_> {
    fn check_region(&self, span: Span, access: Access, call: &str) -> Result<()> {
        let (Span { addr, len }, most) = (span, self.limits().max_mr_size);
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

    fn mr_info(&self, handle: MrHandle) -> MrInfo {
        let Region { key, extent, .. } = self.nic.tables.keys.regions[handle];
        MrInfo { handle, lkey: LKey(key), rkey: RKey(key), iova: extent.iova }
    }

    pub fn reg_mr(&mut self, pd: PdHandle, span: Span, access: Access) -> Result<MrInfo> {
        self.check_region(span, access, "reg_mr")?;
        let keys = &mut self.nic.tables.keys;
        let key = keys.fresh_key(keys.regions.next_handle().slot(), false, "reg_mr")?;
        self.claim(Resource::Mr, Some(pd), "reg_mr")?;
        let keys = &mut self.nic.tables.keys;
        let extent = keys.place(self.caller, span, access);
        let region = Region { pd, extent, windows: 0, key, is_exclusive: false };
        let handle = keys.regions.insert(self.caller, self.env.site, region);
        Ok(self.mr_info(handle))
    }

    /// As on mlx5, the keys change only with the memory.
    pub fn rereg_mr(
        &mut self,
        handle: MrHandle,
        memory: Option<Span>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        let call = "rereg_mr";
        self.check_present(call)?;
        let Region { pd: old_pd, extent: old, windows, key: old_key, .. } =
            *self.nic.tables.keys.regions.check(self.caller, handle, call)?;
        let changes = memory.is_some() || pd.is_some() || access.is_some();
        ensure!(changes, EINVAL, "{call}: nothing is to change");
        ensure!(windows == 0, EBUSY, "{call}: {windows} memory window(s) are bound to the region");
        let (pd, access) = (pd.unwrap_or(old_pd), access.unwrap_or(old.access));
        self.nic.pds.check(self.caller, pd, call)?;
        let span = memory.unwrap_or(Span { addr: old.addr, len: old.len as usize });
        self.check_region(span, access, call)?;
        let (mut key, mut extent) = (old_key, Extent { access, ..old });
        if memory.is_some() {
            key = self.nic.tables.keys.fresh_key(handle.slot(), false, call)?;
            extent = self.nic.tables.keys.place(self.caller, span, access);
            self.retire(old_key);
        }
        self.nic.pds[old_pd].children -= 1;
        self.nic.pds[pd].children += 1;
        self.nic.tables.keys.regions[handle] =
            Region { pd, extent, windows, key, is_exclusive: false };
        Ok(self.mr_info(handle))
    }

    /// Gives a region the address that its program chose, in place of a made-up one.
    pub fn set_iova(&mut self, mr: MrHandle, iova: u64) -> MrInfo {
        let extent = &mut self.nic.tables.keys.regions[mr].extent;
        extent.iova = if extent.access.contains(Access::ZERO_BASED) { 0 } else { iova };
        self.mr_info(mr)
    }

    pub fn mark_exclusive(&mut self, mr: MrHandle) -> Result<()> {
        self.nic.tables.keys.regions.check(self.caller, mr, "mark_exclusive")?.is_exclusive = true;
        Ok(())
    }

    pub fn dereg_mr(&mut self, handle: MrHandle) -> Result<()> {
        let regions = &mut self.nic.tables.keys.regions;
        let windows = regions.check(self.caller, handle, "dereg_mr")?.windows;
        ensure!(
            windows == 0,
            EBUSY,
            "dereg_mr: {windows} memory window(s) are bound to the region"
        );
        let Region { pd, key, .. } = regions.remove(handle);
        self.retire(key);
        self.release(Resource::Mr, Some(pd));
        Ok(())
    }

    fn retire(&mut self, key: u32) {
        self.env.emit(Event::KeyRetired {
            by: self.caller,
            key,
            posts: self.nic.tables.keys.posts,
        });
    }

    pub fn alloc_mw(&mut self, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)> {
        let keys = &mut self.nic.tables.keys;
        let rkey = RKey(keys.fresh_key(keys.windows.next_handle().slot(), true, "alloc_mw")?);
        self.claim(Resource::Mw, Some(pd), "alloc_mw")?;
        let windows = &mut self.nic.tables.keys.windows;
        Ok((windows.insert(self.caller, self.env.site, Window::new(pd, rkey, mw_type)), rkey))
    }

    pub fn dealloc_mw(&mut self, handle: MwHandle) -> Result<()> {
        self.nic.tables.keys.windows.check(self.caller, handle, "dealloc_mw")?;
        self.nic.tables.keys.unbind(handle);
        let pd = self.nic.tables.keys.windows.remove(handle).pd;
        self.release(Resource::Mw, Some(pd));
        Ok(())
    }
}
