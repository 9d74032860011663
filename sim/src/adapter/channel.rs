//! Completion channels, and the events that armed queues raise on them.

use std::collections::VecDeque;

use verbsim_verbs::raw::{ChannelHandle, CqHandle};
use verbsim_verbs::{Notify, Result};

use crate::check::ChannelNotes;
use crate::host::{Caller, Stir};
use crate::world::Core;
use crate::{Call, Quirk};

#[derive(Default)]
pub(crate) struct Channel {
    pub events: VecDeque<CqHandle>,
    pub(super) users: u32,
    pub notes: ChannelNotes,
}

impl Core {
    pub fn create_channel(&mut self, caller: Caller) -> Result<ChannelHandle> {
        self.check_present(caller.device, "create_comp_channel")?;
        self.processes[caller.process].objects += 1;
        let handle = self.channels.insert(caller, Channel::default());
        Ok(self.channels.note_birth(handle, &self.checker))
    }

    pub fn destroy_channel(&mut self, caller: Caller, channel: ChannelHandle) -> Result<()> {
        let users = self.channels.check(caller, channel, "destroy_comp_channel")?.users;
        ensure!(users == 0, EBUSY, "destroy_comp_channel: {users} CQ(s) still use it");
        self.channels.remove(channel);
        self.processes[caller.process].objects -= 1;
        Ok(())
    }

    pub fn req_notify_cq(
        &mut self,
        caller: Caller,
        handle: CqHandle,
        notify: Notify,
    ) -> Result<()> {
        let cq = self.cqs.check(caller, handle, "req_notify_cq")?;
        cq.armed = cq.armed.max(Some(notify));
        // An adapter that knows how far the program has polled takes the rest for new.
        if let Some(channel) =
            cq.channel.filter(|_| notify == Notify::Any && !cq.entries.is_empty())
            && self.call_quirk(caller, Call::ReqNotifyCq, Quirk::EmptyEvent).is_some()
        {
            self.cqs[handle].armed = None;
            self.channels[channel].events.push_back(handle);
            self.stir(caller.process, Stir::Event);
        }
        self.note_armed(handle);
        Ok(())
    }

    pub fn get_cq_event(
        &mut self,
        caller: Caller,
        channel: ChannelHandle,
    ) -> Result<Option<CqHandle>> {
        let event = self.channels.check(caller, channel, "get_cq_event")?.events.pop_front();
        if let Some(cq) = event {
            self.cqs[cq].unacked_events += 1;
        }
        Ok(event)
    }

    pub fn ack_cq_events(&mut self, caller: Caller, cq: CqHandle, count: u32) -> Result<()> {
        let unacked = &mut self.cqs.check(caller, cq, "ack_cq_events")?.unacked_events;
        ensure!(count <= *unacked, EINVAL, "ack_cq_events of {count}: only {unacked} were fetched");
        *unacked -= count;
        self.rouse_waiters(caller.process);
        Ok(())
    }
}
