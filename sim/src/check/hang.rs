//! Says who waits for what, in a run that cannot go on.

use std::collections::BTreeSet;

use verbsim_verbs::raw::{CqHandle, ThreadHandle, WaitSource};

use super::alike::{self, Group};
use super::switches::describe_jam;
use super::view::{Layers, View};
use crate::arena::Handle;
use crate::host::{Ackable, Blocked, DRIVER, Probe};
use crate::id::{HostId, ProcessId};
use crate::{Diagnosis, Hang, Stack};

pub(super) fn explain(view: View<'_>, diagnosis: Diagnosis) -> Hang {
    let (sentences, alarms, threads) = view.thread_waits();
    let (alarm_waits, stuck_hosts) = (alarms.into(), view.stuck_hosts().into());
    let jams = view.fabric.network().into_iter().flat_map(|network| network.jams());
    let waits =
        [sentences, view.qp_stalls(), jams.map(|it| describe_jam(view, &it)).collect()].concat();
    let unplaced = |all: Vec<_>| all.into_iter().map(|it| (it, Stack::default())).collect();
    let threads = Vec::from_iter(threads.into_iter().map(unplaced)).into();
    let (seed, at) = (view.env.seed(), view.now());
    Hang { seed, at, waits, alarm_waits, stuck_hosts, threads, diagnosis }
}

impl Layers<'_> {
    /// The sentences, the places of those that are about an alarm alone, and the threads of each.
    fn thread_waits(&self) -> (Vec<String>, BTreeSet<usize>, Vec<Vec<ThreadHandle>>) {
        let threads = self.hosts.threads();
        let waits = threads.iter().filter_map(|(handle, thread)| {
            let blocked = thread.blocked.as_ref().filter(|why| !matches!(why, Blocked::Serving));
            Some((handle, self.describe_wait(blocked?)))
        });
        let program = |thread: &ThreadHandle| {
            (*thread != DRIVER).then(|| &self.hosts.process(threads.owner(*thread).process).program)
        };
        let line = |Group { members, text }| match members[..] {
            [thread] => format!("{} {text}", self.thread_name(thread)),
            _ => format!("each of {} {text}", self.group_name(&members)),
        };
        let groups = alike::group(waits.collect(), program);
        let alarms = (0..groups.len()).filter(|at| {
            let blocked = &threads[groups[*at].members[0]].blocked;
            matches!(blocked, Some(Blocked::Waiting(sources)) if self.is_bare_alarm(sources))
        });
        let alarms = alarms.collect();
        let members = groups.iter().map(|group| group.members.clone()).collect();
        (groups.into_iter().map(line).collect(), alarms, members)
    }

    fn is_bare_alarm(&self, sources: &[WaitSource]) -> bool {
        let [WaitSource::WaitSet(set)] = sources else { return false };
        let members = self.hosts.wait_sets().get(*set).map_or(&[][..], |set| &set.members);
        members.is_empty() || self.is_bare_alarm(members)
    }

    fn qp_stalls(&self) -> Vec<String> {
        let stalls = self.nic.qps().iter().filter_map(|(_, qp)| {
            let stall = qp.requester().describe_stall(qp)?;
            Some(((qp.owner.process, qp.qpn), format!("({}) {stall}", qp.state)))
        });
        let line = |Group { members, text }: Group<(ProcessId, _)>| {
            let hosts = self.host_list(members.iter().map(|(process, _)| *process));
            match members[..] {
                [(_, qpn)] => format!("{hosts}'s QP {qpn} {text}"),
                _ => format!("each of {} QPs of {hosts} {text}", members.len()),
            }
        };
        alike::group(stalls.collect(), |_| ()).into_iter().map(line).collect()
    }

    fn stuck_hosts(&self) -> BTreeSet<String> {
        let threads = self.hosts.threads();
        let stuck = threads.iter().filter(|(handle, thread)| {
            *handle != DRIVER
                && matches!(
                    thread.blocked,
                    Some(Blocked::Locking | Blocked::Polling(Probe::Memory(_)))
                )
        });
        stuck.map(|(handle, _)| self.host_name(threads.owner(handle)).into()).collect()
    }

    fn thread_name(&self, handle: ThreadHandle) -> String {
        if handle == DRIVER {
            return "the test's own thread".into();
        }
        let owner = self.hosts.threads().owner(handle);
        let host = self.host_name(owner);
        let process = self.hosts.process(owner.process);
        // In a program it is the number that the keys of decisions give it.
        let ordinal = self.hosts.threads()[handle].ordinal.unwrap_or_default();
        match (&process.program, process.threads.first() == Some(&handle)) {
            (None, true) => host.into(),
            (None, false) => format!("{host}'s thread {}", handle.serial()),
            (Some(program), true) => format!("{host}'s {program}"),
            (Some(program), false) => format!("thread {ordinal} of {host}'s {program}"),
        }
    }

    /// Names several threads of one program, or several of Rust programs.
    fn group_name(&self, threads: &[ThreadHandle]) -> String {
        let owner = |thread: &ThreadHandle| self.hosts.threads().owner(*thread).process;
        let processes: BTreeSet<_> = threads.iter().map(owner).collect();
        let first = self.hosts.process(owner(&threads[0]));
        let is_on_one_host = processes.iter().all(|id| self.hosts.process(*id).host == first.host);
        let hosts = self.host_list(processes.iter().copied());
        let whose = match &first.program {
            Some(program) if is_on_one_host => format!("of {hosts}'s {program}"),
            Some(program) => format!("of {program} on {hosts}"),
            None => format!("on {hosts}"),
        };
        let is_first = |thread| self.hosts.process(owner(thread)).threads.first() == Some(thread);
        match (threads.len(), processes.len()) {
            (threads, 1) => format!("{threads} threads {whose}"),
            (_, processes) if threads.iter().all(is_first) => {
                format!("{processes} processes {whose}")
            }
            (threads, processes) => format!("{threads} threads in {processes} processes {whose}"),
        }
    }

    fn host_list(&self, processes: impl Iterator<Item = ProcessId>) -> String {
        let hosts = processes.map(|id| self.hosts.process(id).host.0).collect();
        alike::ranges(&hosts, |host| &self.env.topology[HostId(host)].name)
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
                let verb = match object {
                    Ackable::Join(..) => "leave",
                    Ackable::Migration(_) => "migrate",
                    _ => "destroy",
                };
                let why = match object.unacknowledged(self.nic, self.cm) {
                    surplus @ ..0 => format!("it has had {} acknowledgement(s) too many", -surplus),
                    events => format!("{events} fetched event(s) were never acknowledged"),
                };
                format!("waits to {verb} {}: {why}", object.name(self.nic))
            }
        }
    }

    fn describe_any(&self, sources: &[WaitSource]) -> String {
        sources.iter().map(|source| self.describe(*source)).collect::<Vec<_>>().join(", or ")
    }

    fn describe(&self, source: WaitSource) -> String {
        let list = |parts: Vec<String>, none: &str| {
            let part = |Group { members, text }| match members.len() {
                1 => text,
                count => format!("{count} times: {text}"),
            };
            let groups = alike::group(parts.into_iter().map(|part| ((), part)).collect(), |()| ());
            let parts: Vec<_> = groups.into_iter().map(part).collect();
            if parts.is_empty() { none.into() } else { parts.join("; ") }
        };
        match source {
            WaitSource::Channel(channel) => {
                let cqs = self.nic.cqs().iter().filter(|(_, cq)| cq.channel == Some(channel));
                let cqs = cqs.map(|(cq, _)| self.describe_cq(cq, true)).collect();
                format!("a completion event ({})", list(cqs, "no CQ uses the channel"))
            }
            WaitSource::CmChannel(channel) => {
                let ids = self.cm.ids().iter().filter(|(_, id)| id.channel == channel);
                let ids = ids.map(|(_, id)| id.describe()).collect();
                format!("a CM event ({})", list(ids, "no id uses the channel"))
            }
            WaitSource::WaitSet(set) => match self.hosts.wait_sets().get(set) {
                Some(set) if !set.members.is_empty() => self.describe_any(&set.members),
                _ => "an alarm".into(),
            },
            WaitSource::Readable(socket) | WaitSource::Writable(socket) => {
                self.hosts.sockets.describe(socket, source)
            }
            _ => "an asynchronous event".into(),
        }
    }

    pub(super) fn expects_completions(&self, cq: CqHandle) -> bool {
        self.nic.qps().iter().any(|(handle, qp)| {
            let receives = || {
                qp.receives().oldest_serial().is_some() || self.nic.next_receive(handle).is_some()
            };
            qp.send_cq == cq && qp.requester().oldest_serial().is_some()
                || qp.recv_cq == cq && receives()
        })
    }

    fn describe_cq(&self, handle: CqHandle, with_arming: bool) -> String {
        let state = match self.nic.cqs().get(handle) {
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
                let is_awaited = cq.len() > 0 || self.expects_completions(handle);
                let why = if is_awaited { "" } else { ", and has no request outstanding" };
                format!("holds {} completion(s){arming}{why}", cq.len())
            }
        };
        format!("CQ {}, which {state}", handle.serial())
    }
}
