//! Memory windows.

use verbsim_verbs::raw::{MrHandle, MwBind, MwHandle, PdHandle, QpHandle};
use verbsim_verbs::{Access, MwType, RKey};

use super::keys::{Extent, Keys};

pub(crate) struct Window {
    pub pd: PdHandle,
    pub rkey: RKey,
    mw_type: MwType,
    binding: Option<Binding>,
}

#[derive(Clone, Copy)]
struct Binding {
    mr: MrHandle,
    qp: QpHandle,
    extent: Extent,
}

impl Window {
    pub(super) fn new(pd: PdHandle, rkey: RKey, mw_type: MwType) -> Self {
        Self { pd, rkey, mw_type, binding: None }
    }

    pub(super) fn region(&self) -> Option<MrHandle> {
        self.binding.map(|binding| binding.mr)
    }

    /// What it opens to requests that arrive on `qp`.
    pub fn extent_for(&self, qp: QpHandle) -> Option<Extent> {
        let binding = self.binding.as_ref()?;
        (self.mw_type == MwType::Type1 || binding.qp == qp).then_some(binding.extent)
    }
}

impl Keys {
    /// Executes a bind that was posted to `qp`, unless it is invalid.
    pub(super) fn bind(&mut self, pd: PdHandle, qp: QpHandle, bind: &MwBind) -> Option<()> {
        let window = self.windows.get(bind.mw).filter(|window| window.pd == pd)?;
        let zero_based = bind.access.contains(Access::ZERO_BASED);
        let legal = match window.mw_type {
            MwType::Type1 => !zero_based,
            MwType::Type2 => window.binding.is_none() && bind.len > 0,
        };
        // Only the tag is the caller's to choose.
        let rkey = legal.then_some(window.rkey.with_tag(bind.rkey.0 as u8))?;
        let binding = if bind.len == 0 {
            None
        } else {
            let region = self.regions.get_mut(bind.mr).filter(|region| region.pd == pd)?;
            let writes = bind.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
            let needed =
                if writes { Access::MW_BIND | Access::LOCAL_WRITE } else { Access::MW_BIND };
            let addr = region.extent.translate(bind.addr, bind.len, needed)?;
            region.windows += 1;
            let iova = if zero_based { 0 } else { bind.addr };
            Some(Binding {
                mr: bind.mr,
                qp,
                extent: Extent { addr, iova, len: bind.len, access: bind.access },
            })
        };
        self.unbind(bind.mw);
        let window = &mut self.windows[bind.mw];
        (window.rkey, window.binding) = (rkey, binding);
        Some(())
    }

    /// Revokes a type 2 window. That works only `through` the queue pair that bound it.
    pub(super) fn invalidate(&mut self, pd: PdHandle, rkey: RKey, through: QpHandle) -> Option<()> {
        let (handle, window) = self.window(rkey, pd)?;
        let foreign = window.binding.is_some_and(|binding| binding.qp != through);
        (window.mw_type == MwType::Type2 && !foreign).then(|| self.unbind(handle))
    }

    pub(super) fn unbind(&mut self, handle: MwHandle) {
        if let Some(binding) = self.windows[handle].binding.take() {
            self.regions[binding.mr].windows -= 1;
        }
    }
}
