//! Says who waits for what, in a run that cannot go on.

use std::collections::BTreeSet;

use verbsim_verbs::raw::{CqHandle, ThreadHandle, WaitSource};

use super::{Ackable, Blocked, DRIVER, Probe};
use crate::Hang;
use crate::arena::Handle;
use crate::world::World;

/// More than this would bury the first lines, which are the ones that matter.
const MOST_LINES: usize = 32;

impl World {
    pub fn explain_hang(&mut self) -> Hang {
        self.note_hang();
        let threads = self.core.threads.all.iter().filter_map(|(handle, thread)| {
            let blocked = thread.blocked.as_ref().filter(|why| !matches!(why, Blocked::Serving));
            let wait = self.describe_wait(blocked?);
            Some(format!("{} {wait}", self.thread_name(handle)))
        });
        let qps = self.qps.iter().filter_map(|(_, qp)| {
            let host = self.core.host_name(qp.owner);
            Some(format!("{host}'s QP {} ({}) {}", qp.qpn, qp.state, qp.describe_stall()?))
        });
        let mut waits: Vec<String> = threads.chain(qps).collect();
        if waits.len() > MOST_LINES {
            let more = waits.drain(MOST_LINES..).count();
            waits.push(format!("and {more} more"));
        }
        let (seed, at) = (self.core.config.seed, self.core.clock.now());
        Hang { seed, at, waits, stuck_hosts: self.stuck_hosts(), diagnosis: self.core.diagnosis() }
    }

    fn stuck_hosts(&self) -> BTreeSet<String> {
        let threads = &self.core.threads.all;
        let stuck = threads.iter().filter(|(handle, thread)| {
            *handle != DRIVER
                && matches!(
                    thread.blocked,
                    Some(Blocked::Locking | Blocked::Polling(Probe::Memory(_)))
                )
        });
        stuck.map(|(handle, _)| self.core.host_name(threads.owner(handle)).into()).collect()
    }

    fn thread_name(&self, handle: ThreadHandle) -> String {
        if handle == DRIVER {
            return "the test's own thread".into();
        }
        let owner = self.core.threads.all.owner(handle);
        let host = self.core.host_name(owner);
        let process = &self.core.processes[owner.process];
        match (&process.program, process.threads.first() == Some(&handle)) {
            (None, true) => host.into(),
            (None, false) => format!("{host}'s thread {}", handle.serial()),
            (Some(program), true) => format!("{host}'s {program}"),
            (Some(program), false) => format!("thread {} of {host}'s {program}", handle.serial()),
        }
    }

    fn describe_wait(&self, blocked: &Blocked) -> String {
        match blocked {
            Blocked::Busy | Blocked::Serving => "is still running".into(),
            Blocked::Locking => "waits for a lock that another thread holds".into(),
            Blocked::Outside(reason) => reason.to_string(),
            Blocked::Polling(Probe::Cq(cq)) => format!("polls {}", self.describe_cq(*cq, false)),
            Blocked::Polling(Probe::Events(source)) => {
                format!("polls for {}", self.describe(*source))
            }
            Blocked::Polling(Probe::FullQueue) => "keeps posting a request that is refused".into(),
            Blocked::Polling(Probe::Memory(_)) => "spins on memory that nobody writes".into(),
            Blocked::Polling(Probe::Clock | Probe::Other) => {
                "spins without getting anywhere".into()
            }
            Blocked::Waiting(sources) if sources.is_empty() => "sleeps".into(),
            Blocked::Waiting(sources) => format!("waits for {}", self.describe_any(sources)),
            Blocked::Joining(thread) => format!("waits for its thread {} to end", thread.serial()),
            Blocked::Destroying(object) => {
                let action = match *object {
                    Ackable::Cq(cq) => format!("destroy CQ {}", cq.serial()),
                    Ackable::Qp(qp) => format!(
                        "destroy QP {}",
                        self.qps.get(qp).map(|qp| qp.qpn).unwrap_or_default()
                    ),
                    Ackable::Srq(srq) => format!("destroy SRQ {}", srq.serial()),
                    Ackable::CmId(id) => format!("destroy CM id {}", id.serial()),
                    Ackable::Join(_, group) => format!("leave group {group}"),
                };
                let events = self.unacknowledged(*object);
                format!("waits to {action}: {events} fetched event(s) were never acknowledged")
            }
        }
    }

    fn describe_any(&self, sources: &[WaitSource]) -> String {
        sources.iter().map(|source| self.describe(*source)).collect::<Vec<_>>().join(", or ")
    }

    fn describe(&self, source: WaitSource) -> String {
        let list = |parts: Vec<String>, none: &str| {
            if parts.is_empty() { none.into() } else { parts.join("; ") }
        };
        match source {
            WaitSource::Channel(channel) => {
                let cqs = self.core.cqs.iter().filter(|(_, cq)| cq.channel == Some(channel));
                let cqs = cqs.map(|(cq, _)| self.describe_cq(cq, true)).collect();
                format!("a completion event ({})", list(cqs, "no CQ uses the channel"))
            }
            WaitSource::CmChannel(channel) => {
                let ids = self.cm.ids.iter().filter(|(_, id)| id.channel == channel);
                let ids = ids.take(4).map(|(_, id)| id.describe()).collect();
                format!("a CM event ({})", list(ids, "no id uses the channel"))
            }
            WaitSource::WaitSet(set) => match self.core.wait_sets.get(set) {
                Some(set) if !set.members.is_empty() => self.describe_any(&set.members),
                _ => "an alarm".into(),
            },
            _ => "an asynchronous event".into(),
        }
    }

    fn describe_cq(&self, handle: CqHandle, with_arming: bool) -> String {
        let state = match self.core.cqs.get(handle) {
            None => "is destroyed".into(),
            Some(cq) if cq.overrun => "has overrun".into(),
            Some(cq) => {
                let arming = match (with_arming, cq.armed) {
                    (false, _) => "",
                    (true, None) => " and is not armed",
                    (true, Some(verbsim_verbs::Notify::Solicited)) => {
                        " and is armed for solicited ones only"
                    }
                    (true, Some(verbsim_verbs::Notify::Any)) => " and is armed",
                };
                format!("holds {} completion(s){arming}", cq.entries.len())
            }
        };
        format!("CQ {}, which {state}", handle.serial())
    }
}
