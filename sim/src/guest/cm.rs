//! What librdmacm has beyond the `Device` trait. Only the program's own calls take time.

use verbsim_verbs::raw::{CmChannelHandle, CmIdHandle, QpHandle};
use verbsim_verbs::{CmEvent, QpState, Result};

use super::Guest;
use crate::Call;
use crate::cm::{CmRoute, Ece, Id, Io};
use crate::host::Ackable;

impl Guest {
    fn with_id<T>(&self, id: CmIdHandle, body: impl FnOnce(&mut Id, &Io<'_>) -> T) -> Result<T> {
        let mut world = self.0.runtime()?.world();
        world.manager().on_id(self.0.caller, id, "rdma_query_id", |id, io| Ok(body(id, io)))
    }

    /// An id's device, addresses and path.
    pub fn cm_route(&self, id: CmIdHandle) -> Result<CmRoute> {
        self.with_id(id, |id, io| CmRoute::of(id, io))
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

    /// Gives an id the queue pair that it is to drive from now on.
    pub fn cm_set_qp(&self, id: CmIdHandle, qp: Option<QpHandle>) -> Result<()> {
        self.with_id(id, |id, io| id.set_qp(io, qp))
    }

    /// Fetches an event. If that would act on an id's queue pair, and the id is not the one that has
    /// just been `checked` for [having the right one](Self::cm_set_qp), it gives that id instead.
    pub fn cm_get_event(
        &self,
        channel: CmChannelHandle,
        checked: Option<CmIdHandle>,
    ) -> Result<Result<Option<CmEvent>, CmIdHandle>> {
        let next = self.0.runtime()?.world().manager().next_to_act_on(channel);
        match next.filter(|id| Some(*id) != checked) {
            Some(id) => Ok(Err(id)),
            None => self.device().cm_get_event(channel).map(Ok),
        }
    }

    /// Sets what an id will offer in its request or reply.
    pub fn cm_offer_ece(&self, id: CmIdHandle, ece: Ece) -> Result<()> {
        self.with_id(id, |id, _| id.own_ece = ece)
    }

    /// What its peer has offered.
    pub fn cm_peer_ece(&self, id: CmIdHandle) -> Result<Ece> {
        self.with_id(id, |id, _| id.peer_ece)
    }

    /// Refuses a request or a reply, for this reason.
    pub fn cm_reject(&self, id: CmIdHandle, reason: i32, private_data: &[u8]) -> Result<()> {
        self.0.on_id(Call::Reject, id, |id, io| id.reject(io, reason, private_data))
    }

    /// Blocks until the events that an id had on its old channel are acknowledged.
    pub fn cm_finish_migration(&self, id: CmIdHandle) -> Result<()> {
        self.with_id(id, |_, _| ())?;
        self.0.await_acknowledgements(Some(Ackable::Migration(id)))
    }

    /// Destroys a channel, and the ids that are still on it.
    pub fn cm_close_channel(&self, channel: CmChannelHandle) -> Result<()> {
        self.0.destroy(Call::DestroyEventChannel, None, |world, caller| {
            world.manager().close_channel(caller, channel)
        })
    }
}
