//! Memory windows: access to part of a region that is quick to grant and to revoke.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{Lease, MemoryRegion};
use crate::raw::{MwBind, MwHandle};
use crate::safe::lock;
use crate::safe::owned::{Object, Owned, object};
use crate::{Access, Context, MwType, ProtectionDomain, RKey, RemoteAddr, Result};

/// A key of its own for part of a [`MemoryRegion`]. Bind it with
/// [`QueuePair::bind_window`](crate::QueuePair::bind_window). Clones share it.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, qp: &QueuePair) -> Result<()> {
/// let (region, window) = (pd.alloc_region(4096, Access::MW_BIND)?, pd.alloc_window(MwType::Type2)?);
/// let remote = qp.bind_window(&window, &region, 0..64, Access::REMOTE_WRITE, 0)?;
/// qp.post_send(SendRequest::send(pd.buffer_from(&remote.to_bytes())?))?;
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_mw")]
#[derive(Debug, Clone)]
pub struct MemoryWindow(Arc<Owned<Mw>>);

#[derive(Debug)]
struct Mw {
    pd: ProtectionDomain,
    handle: MwHandle,
    binding: Mutex<Binding>,
}

#[derive(Debug)]
struct Binding {
    rkey: RKey,
    region: Option<Lease>,
}

object!(Mw, pd, dealloc_mw);

impl ProtectionDomain {
    /// Allocates an unbound memory window.
    #[doc(alias = "ibv_alloc_mw")]
    #[track_caller]
    pub fn alloc_window(&self, mw_type: MwType) -> Result<MemoryWindow> {
        let (handle, rkey) = self.context().device().alloc_mw(self.handle(), mw_type)?;
        let binding = Mutex::new(Binding { rkey, region: None });
        Ok(MemoryWindow(Arc::new(Owned::new(Mw { pd: self.clone(), handle, binding }))))
    }
}

impl MemoryWindow {
    /// The key of the latest bind.
    pub fn rkey(&self) -> RKey {
        lock(&self.0.binding).rkey
    }

    /// Has `post` post the window's next bind, with the regions that the request must keep alive:
    /// the old one stays bound until the request executes.
    pub(in crate::safe) fn bind(
        &self,
        context: &Context,
        region: &MemoryRegion,
        range: Range<usize>,
        access: Access,
        post: impl FnOnce(MwBind, [Option<Lease>; 2]) -> Result<()>,
    ) -> Result<RemoteAddr> {
        context.check_owns(self.0.context(), "bind_mw", "window")?;
        context.check_owns(region.registration.context(), "bind_mw", "region")?;
        let mut binding = lock(&self.0.binding);
        let bind = MwBind {
            mw: self.0.handle,
            rkey: binding.rkey.next(),
            mr: region.registration.info.handle,
            addr: region.remote().offset(range.start as u64).addr,
            len: range.len() as u64,
            access,
        };
        let new = Some(region.leases.grant(&region.registration));
        post(bind, [binding.region.clone(), new.clone()])?;
        binding.rkey = bind.rkey;
        let old = std::mem::replace(&mut binding.region, new.filter(|_| !range.is_empty()));
        // Deregistering may let other threads run, so it must not happen under the lock.
        drop(binding);
        drop(old);
        let addr = if access.contains(Access::ZERO_BASED) { 0 } else { bind.addr };
        Ok(RemoteAddr { addr, rkey: bind.rkey })
    }
}
