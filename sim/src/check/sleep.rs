//! Threads that sleep through completions, or wait in a destroy for their own acknowledgement.

use verbsim_verbs::Notify;
use verbsim_verbs::raw::{ChannelHandle, CqHandle, ThreadHandle, WaitSource};

use super::log::Findings;
use super::queues::Queues;
use super::view::{BySlot, Origin, View};
use crate::arena::Handle;
use crate::host::{Ackable, Blocked, Probe};
use crate::id::{Caller, Site};
use crate::{Call, Rule};

#[derive(Default)]
pub(super) struct Sleepers {
    /// The line of each thread's latest wait, and whether that has a deadline.
    threads: BySlot<(Site, bool)>,
    channels: BySlot<ChannelNotes>,
    cqs: BySlot<CqNotes>,
}

#[derive(Default)]
struct ChannelNotes {
    /// Its CQs that may hold entries, so that a sleep need not look at them all.
    filled: Vec<CqHandle>,
    was_armed: bool,
    /// The last thread that slept on it.
    sleeper: Option<ThreadHandle>,
}

#[derive(Default)]
struct CqNotes {
    is_listed: bool,
    was_armed: bool,
    /// The thread that slept while it held entries that no event announced.
    slept_on: Option<(ThreadHandle, Site)>,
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
type Stuck = (Rule, Caller, Call, String);

impl Sleepers {
    /// Whether a sleeper counts on an event for each of a CQ's entries. Programs poll some CQs of a
    /// channel by hand, and never arm those.
    fn is_watched(&self, cq: CqHandle, channel: ChannelHandle, armed: Option<Notify>) -> bool {
        let was_armed = self.cqs.get(cq).is_some_and(|cq| cq.was_armed);
        let others_were = self.channels.get(channel).is_some_and(|channel| channel.was_armed);
        (was_armed || !others_were) && armed != Some(Notify::Solicited)
    }

    pub fn on_armed(&mut self, view: View<'_>, cq: CqHandle) {
        if let Some(channel) = view.nic.cqs()[cq].channel {
            (self.cqs.entry(cq).was_armed, self.channels.entry(channel).was_armed) = (true, true);
        }
    }

    pub fn on_entry(
        &mut self,
        view: View<'_>,
        cq: CqHandle,
        armed: Option<Notify>,
        has_event: bool,
    ) {
        let Some(channel) = view.nic.cqs().get(cq).and_then(|cq| cq.channel) else { return };
        let is_unheard = !has_event && self.is_watched(cq, channel, armed);
        let (notes, of) = (self.cqs.entry(cq), self.channels.entry(channel));
        if !std::mem::replace(&mut notes.is_listed, true) {
            of.filled.push(cq);
        }
        let sleeps = |thread: &ThreadHandle| channels_of(view, *thread, &mut |it| it == channel);
        if let Some(thread) =
            of.sleeper.filter(|it| is_unheard && notes.slept_on.is_none() && sleeps(it))
        {
            notes.slept_on = Some((thread, self.threads.get(thread).and_then(|(site, _)| *site)));
        }
    }

    /// The running thread has polled entries. If another slept on them, it was not meant to poll.
    pub fn on_polled(&mut self, to: &mut Findings<'_>, cq: CqHandle) {
        if let Some((thread, site)) = self.cqs.get_mut(cq).and_then(|notes| notes.slept_on.take())
            && thread == to.view.hosts.current()
        {
            let origin = Origin::new(to.view.nic.cqs().owner(cq), Call::GetCqEvent, site);
            to.report(Rule::LateWakeup, origin, "", || {
                format!(
                    "it slept while CQ {} held completions that no event announced",
                    cq.serial()
                )
            });
        }
    }

    pub fn on_block(&mut self, view: View<'_>, thread: ThreadHandle, has_deadline: bool) {
        self.threads.set(thread, (view.env.site, has_deadline));
        channels_of(view, thread, &mut |channel| {
            self.on_sleep(view, thread, channel);
            false
        });
    }

    fn on_sleep(&mut self, view: View<'_>, thread: ThreadHandle, channel: ChannelHandle) {
        let Some(is_silent) = view.nic.channels().get(channel).map(|it| it.events.is_empty())
        else {
            return;
        };
        let mut filled = std::mem::take(&mut self.channels.entry(channel).filled);
        filled.retain(|&handle| {
            let Some(cq) = view.nic.cqs().get(handle) else { return false };
            let is_unheard = is_silent && self.is_watched(handle, channel, cq.armed);
            let notes = self.cqs.entry(handle);
            notes.is_listed = cq.len() > 0;
            if notes.is_listed && is_unheard {
                notes.slept_on = Some((thread, view.env.site));
            }
            notes.is_listed
        });
        let notes = self.channels.entry(channel);
        (notes.filled, notes.sleeper) = (filled, Some(thread));
    }

    /// The run cannot go on.
    pub fn on_hang(&self, to: &mut Findings<'_>, queues: &Queues) {
        for (thread, _) in to.view.hosts.threads().iter() {
            if let Some((rule, owner, call, detail)) = self.find_mistake(to.view, queues, thread) {
                let site = self.threads.get(thread).and_then(|(site, _)| *site);
                to.report(rule, Origin::new(owner, call, site), "", || detail);
            }
        }
    }

    fn find_mistake(&self, view: View<'_>, queues: &Queues, thread: ThreadHandle) -> Option<Stuck> {
        let all = view.hosts.threads();
        let (blocked, process) = (all[thread].blocked.as_ref()?, all.owner(thread).process);
        let process =
            view.hosts.process_ids().nth(process.0 as usize).map(|it| view.hosts.process(it))?;
        let wakes =
            |thread: ThreadHandle| self.threads.get(thread).is_some_and(|(_, wakes)| *wakes);
        if wakes(thread) || view.hosts.host(process.host).pauses > 0 {
            return None;
        }
        let others = process.threads.iter().filter(|other| **other != thread);
        let others = others.map(|other| (all[*other].blocked.as_ref(), wakes(*other)));
        match blocked {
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
                self.find_lost_wakeup(view, queues, sources, help)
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
                find_blocked_destroy(view, *object).filter(|_| !may_acknowledge.any(|may| may))
            }
            _ => None,
        }
    }

    fn find_lost_wakeup(
        &self,
        view: View<'_>,
        queues: &Queues,
        sources: &[WaitSource],
        help: Help,
    ) -> Option<Stuck> {
        let (rule, how) = match help {
            Help::None => (Rule::LostWakeup, "it sleeps for ever"),
            Help::Possible => (Rule::LateWakeup, "it sleeps unless another thread steps in"),
            Help::Coming => return None,
        };
        let mut stuck = None;
        any_channel(view, sources, &mut |channel| {
            let alone = help == Help::None && sources == [WaitSource::Channel(channel)];
            stuck = self.missed_event(view, queues, channel, alone).map(|why| {
                (
                    rule,
                    view.nic.channels().owner(channel),
                    Call::GetCqEvent,
                    format!("{how}, and {why}"),
                )
            });
            stuck.is_some()
        });
        stuck
    }

    /// Why no event will come on a channel, if that is its program's doing. An empty CQ that is not
    /// armed counts only if the sleeper is `alone`, with nothing else to wake it or to poll for it.
    fn missed_event(
        &self,
        view: View<'_>,
        queues: &Queues,
        channel: ChannelHandle,
        alone: bool,
    ) -> Option<String> {
        view.nic.channels().get(channel).filter(|channel| channel.events.is_empty())?;
        let cqs =
            || view.nic.cqs().iter().filter(|(_, cq)| cq.channel == Some(channel) && !cq.overrun);
        if let Some((handle, cq)) =
            cqs().find(|(it, cq)| cq.len() > 0 && self.is_watched(*it, channel, cq.armed))
        {
            let when =
                if cq.armed.is_some() { "before it was armed" } else { "while it was not armed" };
            return Some(format!(
                "CQ {} holds {} completion(s) that came {when}",
                handle.serial(),
                cq.len()
            ));
        }
        let deaf = alone && cqs().all(|(_, cq)| cq.armed.is_none());
        let (idle, _) = cqs().find(|(cq, _)| deaf && queues.demand(*cq) > 0)?;
        Some(format!("CQ {} is not armed", idle.serial()))
    }
}

/// Shows `stop` the channels that a thread sleeps on, until it says true. Says whether it did.
fn channels_of(
    view: View<'_>,
    thread: ThreadHandle,
    stop: &mut dyn FnMut(ChannelHandle) -> bool,
) -> bool {
    let blocked = view.hosts.threads().get(thread).and_then(|thread| thread.blocked.as_ref());
    matches!(blocked, Some(Blocked::Waiting(sources)) if any_channel(view, sources, stop))
}

fn any_channel(
    view: View<'_>,
    sources: &[WaitSource],
    stop: &mut dyn FnMut(ChannelHandle) -> bool,
) -> bool {
    sources.iter().any(|source| match *source {
        WaitSource::WaitSet(set) => {
            view.hosts.wait_sets().get(set).is_some_and(|set| any_channel(view, &set.members, stop))
        }
        WaitSource::Channel(channel) => stop(channel),
        _ => false,
    })
}

fn find_blocked_destroy(view: View<'_>, object: Ackable) -> Option<Stuck> {
    let (nic, ids) = (view.nic, view.cm.ids());
    let events = Some(object.unacknowledged(nic, view.cm)).filter(|events| *events != 0)?;
    let (owner, call) = match object {
        Ackable::Cq(cq) => (nic.cqs().owner(cq), Call::DestroyCq),
        Ackable::Qp(qp) => (nic.qps().owner(qp), Call::DestroyQp),
        Ackable::Srq(srq) => (nic.srqs().owner(srq), Call::DestroySrq),
        Ackable::CmId(id) => (ids.owner(id), Call::DestroyId),
        Ackable::Migration(id) => (ids.owner(id), Call::MigrateId),
        Ackable::Join(id, _) => (ids.owner(id), Call::LeaveMulticast),
    };
    let the = if call == Call::LeaveMulticast { "the " } else { "" };
    let fate = if events < 0 {
        "acknowledged and never fetched"
    } else {
        "fetched and never acknowledged"
    };
    let detail = format!("{} event(s) of {the}{} were {fate}", events.abs(), object.name(nic));
    Some((Rule::BlockedDestroy, owner, call, detail))
}
