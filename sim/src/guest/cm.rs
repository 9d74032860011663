//! What librdmacm keeps in a program's own structs, and the events that it makes. These take no time.

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmEvent, QpState, Result};

use super::Guest;
use crate::cm::CmRoute;

impl Guest {
    /// An id's device, addresses and path.
    pub fn cm_route(&self, id: CmIdHandle) -> Result<CmRoute> {
        let mut world = self.0.runtime()?.world();
        world.manager().on_id(self.0.caller, id, "rdma_query_id", |id, io| Ok(CmRoute::of(id, io)))
    }

    /// Queues an event of the program's own making, behind those that its id has.
    pub fn cm_write_event(&self, event: CmEvent) -> Result<()> {
        self.0.runtime()?.world().apply(|world| world.manager().write_event(self.0.caller, event))
    }

    /// The state of an id's queue pair, if it has one.
    pub fn cm_qp_state(&self, id: CmIdHandle) -> Option<QpState> {
        let world = self.0.runtime().ok()?.world();
        Some(world.cm.ids().get(id)?.qp(&world.nic)?.state)
    }
}
