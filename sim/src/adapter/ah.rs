//! Address handles.

use verbsim_verbs::raw::{AhHandle, PdHandle};
use verbsim_verbs::{AhAttr, Result};

use super::device::Resource;
use crate::host::Caller;
use crate::net::Path;
use crate::world::Core;

pub(crate) struct Ah {
    pub pd: PdHandle,
    pub path: Path,
}

impl Core {
    pub fn create_ah(&mut self, caller: Caller, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        self.note_path(caller, "ibv_create_ah", attr);
        let path = self.resolve_path(caller.device, attr, "create_ah")?;
        self.claim(caller, Resource::Ah, Some(pd), "create_ah")?;
        let handle = self.ahs.insert(caller, Ah { pd, path });
        Ok(self.ahs.note_birth(handle, &self.checker))
    }

    pub fn destroy_ah(&mut self, caller: Caller, ah: AhHandle) -> Result<()> {
        self.ahs.check(caller, ah, "destroy_ah")?;
        let pd = self.ahs.remove(ah).pd;
        self.release(caller, Resource::Ah, Some(pd));
        Ok(())
    }
}
