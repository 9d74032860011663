//! What threads block on: sources of events, wait sets, and acknowledgements.

use std::net::IpAddr;

use verbsim_verbs::raw::*;
use verbsim_verbs::{Instant, Result};

use super::{Caller, Stir};
use crate::world::World;

pub(crate) struct WaitSet {
    pub members: Vec<WaitSource>,
    alarm: Option<Instant>,
}

/// Something that cannot be destroyed until its fetched events are acknowledged.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Ackable {
    Cq(CqHandle),
    Qp(QpHandle),
    Srq(SrqHandle),
    CmId(CmIdHandle),
    Join(CmIdHandle, IpAddr),
}

impl World {
    /// When a source is ready unless something happens first: at once, at an alarm, or never.
    pub fn ready_at(&mut self, caller: Caller, source: WaitSource) -> Result<Instant> {
        let holds_event = match source {
            WaitSource::Channel(handle) => {
                !self.core.channels.check(caller, handle, "wait")?.events.is_empty()
            }
            WaitSource::CmChannel(handle) => {
                !self.cm.channels.check(caller, handle, "wait")?.events.is_empty()
            }
            WaitSource::AsyncEvents(AsyncQueueHandle(context)) => {
                let events = self.core.async_events(Caller { context: context as u32, ..caller });
                !events
                    .ok_or_else(|| error!(EINVAL, "wait: the context is another program's"))?
                    .is_empty()
            }
            WaitSource::WaitSet(handle) => {
                let set = self.core.wait_sets.check(caller, handle, "wait")?;
                let (alarm, members) = (set.alarm.unwrap_or(Instant::MAX), set.members.len());
                // Members are older than their set, so this recursion ends.
                let ready = (0..members).filter_map(|index| {
                    self.ready_at(caller, self.core.wait_sets[handle].members[index]).ok()
                });
                return Ok(ready.fold(alarm, Instant::min));
            }
            _ => return Err(error!(EOPNOTSUPP, "wait: the simulator has no {source:?}")),
        };
        Ok(if holds_event { Instant::ZERO } else { Instant::MAX })
    }

    pub fn create_wait_set(
        &mut self,
        caller: Caller,
        members: &[WaitSource],
    ) -> Result<WaitSetHandle> {
        members.iter().try_for_each(|member| self.ready_at(caller, *member).map(drop))?;
        self.core.processes[caller.process].objects += 1;
        Ok(self.core.wait_sets.insert(caller, WaitSet { members: members.to_vec(), alarm: None }))
    }

    pub fn set_alarm(
        &mut self,
        caller: Caller,
        set: WaitSetHandle,
        at: Option<Instant>,
    ) -> Result<()> {
        let old =
            std::mem::replace(&mut self.core.wait_sets.check(caller, set, "set_alarm")?.alarm, at);
        // A waiter that was told of the old alarm wakes in time for any later one.
        if at.unwrap_or(Instant::MAX) < old.unwrap_or(Instant::MAX) {
            self.core.rouse_waiters(caller.process);
        }
        Ok(())
    }

    pub fn destroy_wait_set(&mut self, caller: Caller, set: WaitSetHandle) -> Result<()> {
        self.core.wait_sets.check(caller, set, "destroy_wait_set")?;
        self.core.wait_sets.remove(set);
        self.core.processes[caller.process].objects -= 1;
        self.core.stir(caller.process, Stir::Event);
        Ok(())
    }

    /// How many acknowledgements its destruction waits for. One that will be refused waits for none.
    pub fn unacknowledged(&self, object: Ackable) -> u32 {
        let core = &self.core;
        match object {
            Ackable::Cq(cq) => {
                core.cqs.get(cq).filter(|cq| cq.users == 0).map(|cq| cq.unacknowledged())
            }
            Ackable::Qp(qp) => {
                self.qps.get(qp).filter(|qp| qp.groups.is_empty()).map(|qp| qp.unacked_events)
            }
            Ackable::Srq(srq) => {
                core.srqs.get(srq).filter(|srq| srq.users == 0).map(|srq| srq.unacked_events)
            }
            Ackable::CmId(id) => self.cm.ids.get(id).map(|id| id.unacknowledged(None)),
            Ackable::Join(id, group) => {
                self.cm.ids.get(id).map(|id| id.unacknowledged(Some(group)))
            }
        }
        .unwrap_or(0)
    }
}
