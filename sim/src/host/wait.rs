//! What threads block on: sources of events, wait sets, and acknowledgements.

use std::net::IpAddr;

use verbsim_verbs::raw::*;
use verbsim_verbs::{Instant, Result};

use super::Hosts;
use crate::arena::Handle;
use crate::cm::Cm;
use crate::env::Env;
use crate::id::{Caller, ProcessId};
use crate::inbox::{Backlog, Watcher};
use crate::nic::Nic;
use crate::outbox::Audience;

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
    /// An id that has moved to another channel.
    Migration(CmIdHandle),
    Join(CmIdHandle, IpAddr),
}

impl Ackable {
    pub fn name(self, nic: &Nic) -> String {
        match self {
            Self::Cq(cq) => format!("CQ {}", cq.serial()),
            Self::Qp(qp) => {
                format!("QP {}", nic.qps().get(qp).map(|qp| qp.qpn).unwrap_or_default())
            }
            Self::Srq(srq) => format!("SRQ {}", srq.serial()),
            Self::CmId(id) | Self::Migration(id) => format!("CM id {}", id.serial()),
            Self::Join(_, group) => format!("group {group}"),
        }
    }

    /// How many acknowledgements its destruction waits for, or if negative, how many it has had too
    /// many. One that will be refused waits for none.
    pub fn unacknowledged(self, nic: &Nic, cm: &Cm) -> i64 {
        match self {
            Self::Cq(cq) => {
                nic.cqs().get(cq).filter(|it| it.users == 0).map(|it| it.unacknowledged())
            }
            Self::Qp(qp) => {
                nic.qps().get(qp).filter(|it| it.groups.is_empty()).map(|it| it.unacked_events)
            }
            Self::Srq(srq) => {
                nic.srqs().get(srq).filter(|it| it.users == 0).map(|it| it.unacked_events)
            }
            Self::CmId(id) | Self::Migration(id) => {
                cm.ids().get(id).map(|id| id.unacknowledged(None).into())
            }
            Self::Join(id, group) => {
                cm.ids().get(id).map(|id| id.unacknowledged(Some(group)).into())
            }
        }
        .unwrap_or(0)
    }
}

impl Hosts {
    /// When a source is ready unless something happens first: at once, at an alarm, or never.
    pub fn ready_at(
        &self,
        nic: &Nic,
        cm: &Cm,
        caller: Caller,
        source: WaitSource,
    ) -> Result<Instant> {
        let WaitSource::WaitSet(handle) = source else {
            let holds_event = match source {
                WaitSource::Readable(socket) | WaitSource::Writable(socket) => {
                    self.sockets.is_ready(caller, socket, source)?
                }
                _ => Self::backlog(nic, cm, caller, source, None)?.held > 0,
            };
            return Ok(if holds_event { Instant::ZERO } else { Instant::MAX });
        };
        let set = self.wait_sets.find(caller, handle, "wait")?;
        // Members are older than their set, so this recursion ends.
        let ready = set.members.iter().filter_map(|it| self.ready_at(nic, cm, caller, *it).ok());
        Ok(ready.fold(set.alarm.unwrap_or(Instant::MAX), Instant::min))
    }

    #[inline]
    pub fn backlog(
        nic: &Nic,
        cm: &Cm,
        caller: Caller,
        source: WaitSource,
        watcher: Watcher,
    ) -> Result<Backlog> {
        match source {
            WaitSource::Channel(it) => {
                Ok(nic.channels().find(caller, it, "wait")?.events.backlog(watcher))
            }
            WaitSource::CmChannel(it) => {
                Ok(cm.channels().find(caller, it, "wait")?.events.backlog(watcher))
            }
            WaitSource::AsyncEvents(AsyncQueueHandle(context)) => nic
                .async_backlog(Caller { context: context as u32, ..caller }, watcher)
                .ok_or_else(|| error!(EINVAL, "wait: the context is another program's")),
            _ => Err(error!(EOPNOTSUPP, "wait: the simulator has no {source:?}")),
        }
    }

    pub fn create_wait_set(&mut self, caller: Caller, members: &[WaitSource]) -> WaitSetHandle {
        self.wait_sets.insert(caller, None, WaitSet { members: members.to_vec(), alarm: None })
    }

    pub fn set_alarm(
        &mut self,
        env: &mut Env,
        caller: Caller,
        set: WaitSetHandle,
        at: Option<Instant>,
    ) -> Result<()> {
        let old = std::mem::replace(&mut self.wait_sets.check(caller, set, "set_alarm")?.alarm, at);
        // A waiter that was told of the old alarm wakes in time for any later one.
        if at.unwrap_or(Instant::MAX) < old.unwrap_or(Instant::MAX) {
            env.wake(caller.process, Audience::Waiters);
        }
        Ok(())
    }

    pub fn destroy_wait_set(
        &mut self,
        env: &mut Env,
        caller: Caller,
        set: WaitSetHandle,
    ) -> Result<()> {
        self.wait_sets.check(caller, set, "destroy_wait_set")?;
        self.wait_sets.remove(set);
        env.wake(caller.process, Audience::All);
        Ok(())
    }

    /// Destroys those that a process left.
    pub fn close_wait_sets(&mut self, process: ProcessId) {
        for set in self.wait_sets.owned_by(process) {
            self.wait_sets.remove(set);
        }
    }
}
