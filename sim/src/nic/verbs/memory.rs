//! The verbs of memory regions and windows.

use std::rc::Rc;

use verbsim_verbs::raw::{MrHandle, MrInfo, MwHandle, PdHandle, Sge};
use verbsim_verbs::{Access, Instant, LKey, MwType, RKey, Result};

use super::Verbs;
use crate::arena::Handle;
use crate::id::DmHandle;
use crate::nic::backing::{Backing, needs_writing};
use crate::nic::device::Resource;
use crate::nic::keys::{Extent, Region};
use crate::nic::locked::DeviceMemory;
use crate::nic::paging::{Need, Paging};
use crate::nic::window::Window;
use crate::nic::{Hold, Offer, Span};
use crate::outbox::{Event, Release};
use crate::profile::{Feature, Habits};

impl Verbs<'_> {
    /// Checks an offer, and gives it the hold that `access` asks for.
    fn check_region(&self, mut offer: Offer, access: Access, call: &str) -> Result<Offer> {
        let (Span { addr, len }, most) = (offer.span, self.limits().max_mr_size);
        ensure!(Access::all().contains(access), EINVAL, "{call}: unknown flags in {access:?}");
        let surplus = match offer.hold {
            Hold::Pinned if access.contains(Access::ON_DEMAND) => {
                self.model().require(Feature::OnDemand, call)?;
                offer.hold = Hold::OnDemand(Rc::default());
                Access::empty()
            }
            Hold::Pinned | Hold::OnDemand(_) => Access::empty(),
            Hold::DmaBuf(_) => {
                self.model().require(Feature::DmaBuf, call)?;
                access & (Access::MW_BIND | Access::ZERO_BASED | Access::ON_DEMAND)
            }
            Hold::Device(_) => {
                let is_zero_based = access.contains(Access::ZERO_BASED);
                ensure!(is_zero_based, EINVAL, "{call}: device memory needs ZERO_BASED");
                access & (Access::MW_BIND | Access::ON_DEMAND)
            }
        };
        ensure!(surplus.is_empty(), EINVAL, "{call}: this memory cannot have {surplus:?}");
        let writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let permitted = !writes || access.contains(Access::LOCAL_WRITE);
        ensure!(permitted, EINVAL, "{call}: remote write and atomic access need LOCAL_WRITE");
        if offer.is_implicit() {
            return Ok(offer);
        }
        ensure!(
            len > 0 || matches!(offer.hold, Hold::Device(_)),
            EINVAL,
            "{call}: the length is 0"
        );
        ensure!(
            len as u64 <= most,
            EINVAL,
            "{call}: {len} bytes is above the device's limit of {most}"
        );
        ensure!(
            (addr != 0 || !matches!(offer.hold, Hold::Pinned))
                && addr.checked_add(len as u64).is_some(),
            EFAULT,
            "{call}: the memory is not mapped"
        );
        Ok(offer)
    }

    fn back(&mut self, offer: Offer, access: Access, call: &str) -> Result<Backing> {
        self.nic.tables.keys.may_fault |= access.contains(Access::ON_DEMAND);
        Backing::new(&self.nic.tables.keys.spaces[offer.process], offer, access, call)
    }

    fn mr_info(&self, handle: MrHandle) -> MrInfo {
        let Region { key, extent, .. } = self.nic.tables.keys.regions[handle];
        MrInfo { handle, lkey: LKey(key), rkey: RKey(key), iova: extent.iova }
    }

    pub fn reg_mr(&mut self, pd: PdHandle, offer: Offer, access: Access) -> Result<MrInfo> {
        let call = "reg_mr";
        let offer = self.check_region(offer, access, call)?;
        self.check_present(call)?;
        self.nic.pds.check(self.caller, pd, call)?;
        let backing = self.back(offer, access, call)?;
        let keys = &mut self.nic.tables.keys;
        let key = keys.fresh_key(keys.regions.next_handle().slot(), false, call)?;
        self.claim(Resource::Mr, Some(pd), call)?;
        let keys = &mut self.nic.tables.keys;
        let extent = keys.place(self.caller, &backing, access);
        backing.set_key(key);
        let region = Region { pd, extent, windows: 0, key, is_exclusive: false, backing };
        let handle = keys.regions.insert(self.caller, self.env.site, region);
        Ok(self.mr_info(handle))
    }

    /// The keys change with the memory, and on some adapters with the access.
    pub fn rereg_mr(
        &mut self,
        handle: MrHandle,
        memory: Option<Offer>,
        pd: Option<PdHandle>,
        access: Option<Access>,
    ) -> Result<MrInfo> {
        let call = "rereg_mr";
        self.check_present(call)?;
        self.model().require(Feature::Rereg, call)?;
        let Region { pd: old_pd, extent: old, windows, key: old_key, .. } =
            *self.nic.tables.keys.regions.check(self.caller, handle, call)?;
        let changes = memory.is_some() || pd.is_some() || access.is_some();
        ensure!(changes, EINVAL, "{call}: nothing is to change");
        ensure!(windows == 0, EBUSY, "{call}: {windows} memory window(s) are bound to the region");
        let (pd, access) = (pd.unwrap_or(old_pd), access.unwrap_or(old.access));
        self.nic.pds.check(self.caller, pd, call)?;
        let (moves, held) = (memory.is_some(), &self.nic.tables.keys.regions[handle].backing);
        let offer = self.check_region(memory.unwrap_or(held.offer.clone()), access, call)?;
        let is_writable = moves || held.is_writable || !needs_writing(access);
        ensure!(is_writable, EACCES, "{call}: its pages are held for reading only");
        let is_alike = moves || !(access ^ old.access).contains(Access::ON_DEMAND);
        ensure!(is_alike, EINVAL, "{call}: ON_DEMAND can change only with the memory");
        let backing = moves.then(|| self.back(offer, access, call)).transpose()?;
        self.settle_writes(handle);
        let (mut key, mut extent) = (old_key, Extent { access, ..old });
        let in_place = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ;
        let is_remade = !in_place.contains(access ^ old.access);
        if moves || is_remade && self.model().does(Habits::REREG_CHANGES_KEYS) {
            key = self.nic.tables.keys.fresh_key(handle.slot(), false, call)?;
            self.retire(old_key);
        }
        if let Some(backing) = &backing {
            extent = self.nic.tables.keys.place(self.caller, backing, access);
        }
        self.nic.pds[old_pd].children -= 1;
        self.nic.pds[pd].children += 1;
        let region = &mut self.nic.tables.keys.regions[handle];
        if let Some(backing) = backing {
            region.backing = backing;
        }
        region.backing.set_key(key);
        (region.pd, region.extent, region.key, region.is_exclusive) = (pd, extent, key, false);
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
        self.settle_writes(handle);
        let keys = &mut self.nic.tables.keys;
        let key = keys.regions[handle].key;
        let region @ Region { pd, .. } = self.env.destroy(&mut keys.regions, handle, Some(key));
        keys.unguard(&region);
        self.retire(key);
        self.release(Resource::Mr, Some(pd));
        Ok(())
    }

    /// Starts to fault in the pages of some entries, and says when all are there. What is not
    /// mapped is an error only if `insists`.
    pub fn prefetch(
        &mut self,
        pd: PdHandle,
        sges: &[Sge],
        writes: bool,
        insists: bool,
    ) -> Result<Instant> {
        let call = "advise_mr";
        self.model().require(Feature::OnDemand, call)?;
        self.nic.pds.check(self.caller, pd, call)?;
        let (keys, now) = (&self.nic.tables.keys, self.env.now());
        sges.iter().try_fold(now, |latest, &Sge { addr, len, lkey }| {
            let region = keys.region_with(lkey.0).map(|(_, region)| region);
            let region = region.filter(|it| it.extent.access.contains(Access::ON_DEMAND));
            let region = region
                .ok_or_else(|| error!(ENOENT, "{call}: no on-demand region has lkey {lkey}"))?;
            ensure!(region.pd == pd, EPERM, "{call}: the region of lkey {lkey} is of another PD");
            let is_permitted = !writes || region.backing.is_writable;
            ensure!(is_permitted, EPERM, "{call}: the region of lkey {lkey} cannot be written");
            let start = region.extent.translate(addr, len.into(), Access::empty());
            let need = Need { len: len.into(), writes, now };
            let paging = start.map(|addr| region.page_in(Span { addr, len: len as usize }, need));
            match paging.unwrap_or(Paging::Unmapped) {
                Paging::Until(time) => Ok(latest.max(time)),
                Paging::Unmapped if insists => Err(error!(
                    EFAULT,
                    "{call}: {len} bytes at {addr:#x} are unmapped, or out of bounds"
                )),
                _ => Ok(latest),
            }
        })
    }

    pub fn alloc_dm(&mut self, len: u64) -> Result<DmHandle> {
        self.check_present("alloc_dm")?;
        self.model().require(Feature::DeviceMemory, "alloc_dm")?;
        let piece = DeviceMemory::take(&self.nic.devices[self.caller.device].memory_taken, len)?;
        Ok(self.nic.device_memory.insert(self.caller, self.env.site, Rc::new(piece)))
    }

    /// The hold of a region in a piece of device memory.
    pub fn hold_dm(&self, handle: DmHandle) -> Result<Hold> {
        Ok(Hold::Device(Rc::clone(self.nic.device_memory.find(
            self.caller,
            handle,
            "reg_dm_mr",
        )?)))
    }

    pub fn free_dm(&mut self, handle: DmHandle) -> Result<()> {
        let regions =
            Rc::strong_count(self.nic.device_memory.find(self.caller, handle, "free_dm")?) - 1;
        ensure!(regions == 0, EBUSY, "free_dm: {regions} region(s) still use it");
        self.env.destroy(&mut self.nic.device_memory, handle, None);
        Ok(())
    }

    /// An adapter finishes its writes to a region before it changes that.
    fn settle_writes(&mut self, region: MrHandle) {
        let Extent { addr, len, .. } = self.nic.tables.keys.regions[region].extent;
        self.arbiter().io.land_within(Span { addr, len: len as usize });
    }

    /// The caller's program has given these bytes back to its allocator, by this call.
    pub fn note_freed(&mut self, span: Span, call: &'static str) {
        let release = Release { call, site: self.env.site, at: self.env.now() };
        let (process, keys) = (self.caller.process, &mut self.nic.tables.keys);
        keys.guards.mark_freed((process, span.addr), span.len as u64, release);
        for qp in self.nic.qps.owned_by(process).into_iter().map(|qp| &self.nic.qps[qp]) {
            if let Some(request) =
                qp.requester.sender_of(qp, |sge| keys.touches(sge, process, span))
            {
                self.env.emit(Event::SourceFreed(request, release));
            }
        }
    }

    fn retire(&mut self, key: u32) {
        self.env.emit(Event::KeyRetired {
            by: self.caller,
            key,
            posts: self.nic.tables.keys.posts,
        });
    }

    pub fn alloc_mw(&mut self, pd: PdHandle, mw_type: MwType) -> Result<(MwHandle, RKey)> {
        self.model().require(Feature::Windows, "alloc_mw")?;
        let keys = &mut self.nic.tables.keys;
        let rkey = RKey(keys.fresh_key(keys.windows.next_handle().slot(), true, "alloc_mw")?);
        self.claim(Resource::Mw, Some(pd), "alloc_mw")?;
        let windows = &mut self.nic.tables.keys.windows;
        Ok((windows.insert(self.caller, self.env.site, Window::new(pd, rkey, mw_type)), rkey))
    }

    pub fn dealloc_mw(&mut self, handle: MwHandle) -> Result<()> {
        self.nic.tables.keys.windows.check(self.caller, handle, "dealloc_mw")?;
        self.nic.tables.keys.unbind(handle);
        let pd = self.env.destroy(&mut self.nic.tables.keys.windows, handle, None).pd;
        self.release(Resource::Mw, Some(pd));
        Ok(())
    }
}
