//! Threads that sleep through completions, or wait in a destroy for their own acknowledgement.

use verbsim_verbs::raw::{ChannelHandle, CqHandle, ThreadHandle, WaitSource};
use verbsim_verbs::{Instant, Notify};

use super::{Origin, Rule, Site};
use crate::adapter::Cq;
use crate::arena::Handle;
use crate::host::{Ackable, Blocked, Caller, Probe};
use crate::world::{Core, World};

const GET_CQ_EVENT: &str = "ibv_get_cq_event";

/// A thread's latest wait.
pub(super) struct Sleeper {
    site: Site,
    has_deadline: bool,
}

#[derive(Default)]
pub(crate) struct ChannelNotes {
    /// Its CQs that may hold entries, so that a sleep need not look at them all.
    filled: Vec<CqHandle>,
    was_armed: bool,
    /// The last thread that slept on it.
    sleeper: Option<ThreadHandle>,
}

#[derive(Default)]
pub(crate) struct CqNotes {
    is_listed: bool,
    was_armed: bool,
    /// The thread that slept while it held entries that no event announced.
    slept_on: Option<(ThreadHandle, Site)>,
}

impl Cq {
    /// Whether a sleeper counts on an event for each of its entries. Programs poll some CQs of a
    /// channel by hand, and never arm those.
    fn is_watched(&self, channel: &ChannelNotes) -> bool {
        (self.notes.was_armed || !channel.was_armed) && self.armed != Some(Notify::Solicited)
    }
}

impl Core {
    #[inline]
    pub fn note_armed(&mut self, handle: CqHandle) {
        let cq = &mut self.cqs[handle];
        cq.notes.was_armed = true;
        if let Some(channel) = cq.channel {
            self.channels[channel].notes.was_armed = true;
        }
    }

    /// An entry has gone into a CQ of this channel, and raised its event if it has one.
    #[inline(never)]
    pub fn note_entry(&mut self, channel: ChannelHandle, handle: CqHandle) {
        if !self.checker.checks.on {
            return;
        }
        if !std::mem::replace(&mut self.cqs[handle].notes.is_listed, true) {
            self.channels[channel].notes.filled.push(handle);
        }
        let (cq, of) = (&self.cqs[handle], &self.channels[channel]);
        let unheard =
            of.events.is_empty() && cq.notes.slept_on.is_none() && cq.is_watched(&of.notes);
        let sleeper = of.notes.sleeper.filter(|thread| unheard && self.sleeps_on(*thread, channel));
        if let Some(thread) = sleeper {
            let site = self.checker.sleepers.get(thread).and_then(|sleeper| sleeper.site);
            self.cqs[handle].notes.slept_on = Some((thread, site));
        }
    }

    /// The running thread has polled entries. If another slept on them, it was not meant to poll.
    #[inline]
    pub fn note_polled(&mut self, caller: Caller, cq: CqHandle) {
        if let Some((thread, site)) = self.cqs[cq].notes.slept_on.take()
            && thread == self.threads.current
        {
            let origin = Origin { process: caller.process, call: GET_CQ_EVENT, site };
            self.report(Rule::LateWakeup, origin, "", |_| {
                format!(
                    "it slept while CQ {} held completions that no event announced",
                    cq.serial()
                )
            });
        }
    }

    /// The running thread is about to block.
    #[inline]
    pub fn note_block(&mut self, why: &Blocked, deadline: Instant) {
        if !self.checker.checks.on || matches!(why, Blocked::Polling(_)) {
            return;
        }
        let sleeper = Sleeper { site: self.checker.site, has_deadline: deadline < Instant::MAX };
        self.checker.sleepers.set(self.threads.current, sleeper);
        if let Blocked::Waiting(sources) = why {
            sources.iter().for_each(|source| self.note_sleep(*source));
        }
    }

    fn note_sleep(&mut self, source: WaitSource) {
        match source {
            WaitSource::WaitSet(set) => {
                for index in 0..self.wait_sets.get(set).map_or(0, |set| set.members.len()) {
                    self.note_sleep(self.wait_sets[set].members[index]);
                }
            }
            WaitSource::Channel(channel) => {
                let Some(channel) = self.channels.get_mut(channel) else { return };
                let (thread, mut filled) =
                    (self.threads.current, std::mem::take(&mut channel.notes.filled));
                filled.retain(|handle| {
                    let Some(cq) = self.cqs.get_mut(*handle) else { return false };
                    cq.notes.is_listed = !cq.entries.is_empty();
                    if cq.notes.is_listed
                        && channel.events.is_empty()
                        && cq.is_watched(&channel.notes)
                    {
                        cq.notes.slept_on = Some((thread, self.checker.site));
                    }
                    cq.notes.is_listed
                });
                (channel.notes.filled, channel.notes.sleeper) = (filled, Some(thread));
            }
            _ => {}
        }
    }

    fn sleeps_on(&self, thread: ThreadHandle, channel: ChannelHandle) -> bool {
        let blocked = self.threads.all.get(thread).and_then(|thread| thread.blocked.as_ref());
        matches!(blocked, Some(Blocked::Waiting(sources)) if self.includes(sources, channel))
    }

    fn includes(&self, sources: &[WaitSource], channel: ChannelHandle) -> bool {
        sources.iter().any(|source| match *source {
            WaitSource::WaitSet(set) => {
                self.wait_sets.get(set).is_some_and(|set| self.includes(&set.members, channel))
            }
            source => source == WaitSource::Channel(channel),
        })
    }

    /// Why no event will come on a channel, if that is its program's doing. An empty CQ that is not
    /// armed counts only if the sleeper is `alone`, with nothing else to wake it or to poll for it.
    fn missed_event(&self, handle: ChannelHandle, alone: bool) -> Option<String> {
        let channel = self.channels.get(handle).filter(|channel| channel.events.is_empty())?;
        let cqs = || self.cqs.iter().filter(|(_, cq)| cq.channel == Some(handle) && !cq.overrun);
        let holds = |cq: &Cq| !cq.entries.is_empty() && cq.is_watched(&channel.notes);
        if let Some((handle, cq)) = cqs().find(|(_, cq)| holds(cq)) {
            let (number, count) = (handle.serial(), cq.entries.len());
            let arming = if cq.armed.is_some() {
                "came before it was armed"
            } else {
                "came while it was not armed"
            };
            return Some(format!("CQ {number} holds {count} completion(s) that {arming}"));
        }
        let deaf = alone && cqs().all(|(_, cq)| cq.armed.is_none());
        let (idle, _) = cqs().find(|(cq, _)| deaf && self.checker.demands.of(*cq).is_some())?;
        Some(format!("CQ {} is not armed", idle.serial()))
    }
}

impl World {
    /// The run cannot go on.
    pub fn note_hang(&mut self) {
        for thread in self.core.threads.all.select(|_, thread| thread.blocked.is_some()) {
            let site = self.core.checker.sleepers.get(thread).and_then(|sleeper| sleeper.site);
            if let Some((rule, owner, call, detail)) = self.find_mistake(thread) {
                let origin = Origin { process: owner.process, call, site };
                self.core.report(rule, origin, "", |_| detail);
            }
        }
    }

    fn find_mistake(&self, thread: ThreadHandle) -> Option<Stuck> {
        let (core, all) = (&self.core, &self.core.threads.all);
        let wakes = |thread: ThreadHandle| {
            core.checker.sleepers.get(thread).is_some_and(|it| it.has_deadline)
        };
        let process = core.processes.get(all.owner(thread).process.0 as usize)?;
        if wakes(thread) || core.hosts[process.host].pauses > 0 {
            return None;
        }
        let others = process.threads.iter().filter(|other| **other != thread);
        let others = others.map(|other| (all[*other].blocked.as_ref(), wakes(*other)));
        match all[thread].blocked.as_ref()? {
            Blocked::Waiting(sources) => {
                let help = others.map(|other| match other {
                    (None | Some(Blocked::Busy | Blocked::Polling(_)), _) => Help::Coming,
                    // A timer's signal may end the sleep.
                    (Some(Blocked::Serving), true) => Help::Possible,
                    (_, true) => Help::Coming,
                    (Some(Blocked::Waiting(theirs)), _) if theirs != sources => Help::Possible,
                    (Some(Blocked::Locking | Blocked::Outside(_)), _) => Help::Possible,
                    _ => Help::None,
                });
                let help = help.max().unwrap_or(Help::None);
                self.find_lost_wakeup(sources, sources.len() == 1, help)
            }
            Blocked::Destroying(object) => {
                let mut may_acknowledge = others.map(|other| match other {
                    (None | Some(Blocked::Busy | Blocked::Locking | Blocked::Outside(_)), _) => {
                        true
                    }
                    (Some(Blocked::Polling(probe)), _) => *probe == Probe::Clock,
                    (Some(Blocked::Serving), _) => false,
                    (_, wakes) => wakes,
                });
                self.find_blocked_destroy(*object).filter(|_| !may_acknowledge.any(|may| may))
            }
            _ => None,
        }
    }

    /// `alone` says that the sleeper waits for nothing else.
    fn find_lost_wakeup(&self, sources: &[WaitSource], alone: bool, help: Help) -> Option<Stuck> {
        let core = &self.core;
        let (rule, how) = match help {
            Help::None => (Rule::LostWakeup, "it sleeps for ever"),
            Help::Possible => (Rule::LateWakeup, "it sleeps unless another thread steps in"),
            Help::Coming => return None,
        };
        sources.iter().find_map(|source| match *source {
            WaitSource::WaitSet(set) => {
                self.find_lost_wakeup(&core.wait_sets.get(set)?.members, false, help)
            }
            WaitSource::Channel(channel) => {
                let why = core.missed_event(channel, alone && help == Help::None)?;
                Some((
                    rule,
                    core.channels.owner(channel),
                    GET_CQ_EVENT,
                    format!("{how}, and {why}"),
                ))
            }
            _ => None,
        })
    }

    fn find_blocked_destroy(&self, object: Ackable) -> Option<Stuck> {
        let events = Some(self.unacknowledged(object)).filter(|events| *events > 0)?;
        let (owner, call, name) = match object {
            Ackable::Cq(cq) => {
                (self.core.cqs.owner(cq), "ibv_destroy_cq", format!("CQ {}", cq.serial()))
            }
            Ackable::Qp(qp) => {
                (self.qps.owner(qp), "ibv_destroy_qp", format!("QP {}", self.qps[qp].qpn))
            }
            Ackable::Srq(srq) => {
                (self.core.srqs.owner(srq), "ibv_destroy_srq", format!("SRQ {}", srq.serial()))
            }
            Ackable::CmId(id) => {
                (self.cm.ids.owner(id), "rdma_destroy_id", format!("CM id {}", id.serial()))
            }
            Ackable::Join(id, group) => {
                (self.cm.ids.owner(id), "rdma_leave_multicast", format!("the group {group}"))
            }
        };
        let detail = format!("{events} event(s) of {name} were fetched and never acknowledged");
        Some((Rule::BlockedDestroy, owner, call, detail))
    }
}

/// Whether another thread of its process may yet poll or arm for one that sleeps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Help {
    None,
    /// One waits for something else, which may or may not come.
    Possible,
    /// One runs, or will by itself.
    Coming,
}

/// The rule that a hung thread broke, whose objects it waits on, its call, and the detail.
type Stuck = (Rule, Caller, &'static str, String);
