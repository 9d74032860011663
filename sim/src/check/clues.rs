//! What is nobody's mistake in itself, and may explain why a program then fails by its own check.
//!
//! Only the latest of each kind is kept. It becomes a cause if a failure follows soon.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use verbsim_verbs::raw::{CqHandle, QpHandle};
use verbsim_verbs::{Instant, WcOpcode, WcStatus};

use super::ends::Ends;
use super::log::Way;
use super::view::{View, stack_at};
use crate::Cause;
use crate::arena::Handle;
use crate::id::ProcessId;
use crate::outbox::Tear;

/// What is older than this when a program fails is not shown.
const RECENT: Duration = Duration::from_secs(1);

/// Whose failure a clue may explain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    /// Wrong bytes travel, and a hang may come of them too.
    Anybody,
    Process(ProcessId),
}

#[derive(Default)]
pub(super) struct Clues {
    latest: BTreeMap<(Scope, Way), Cause>,
    shown: BTreeMap<Way, Cause>,
    /// The unmodified programs that have opened a device. Any other may be the launcher of one.
    openers: BTreeSet<ProcessId>,
}

impl Clues {
    /// Notes something that happened to a process at this time.
    pub fn note(
        &mut self,
        view: View<'_>,
        (scope, way): (Scope, Way),
        (process, at): (ProcessId, Instant),
        message: String,
    ) {
        let host = view.env.topology[view.hosts.process(process).host].name.to_string();
        let count = self.latest.get(&(scope, way)).map_or(0, |last| last.count) + 1;
        let stack = stack_at(view.env.site);
        self.latest.insert((scope, way), Cause { host, at, status: None, message, stack, count });
    }

    pub fn forget(&mut self, clue: (Scope, Way)) {
        self.latest.remove(&clue);
    }

    pub fn on_open(&mut self, process: ProcessId) {
        self.openers.insert(process);
    }

    pub fn on_failure(&mut self, view: View<'_>, failed: ProcessId) {
        let is_launcher =
            view.hosts.process(failed).program.is_some() && !self.openers.contains(&failed);
        self.show(view.now(), |scope, clue| {
            (is_launcher || scope == Scope::Anybody || scope == Scope::Process(failed))
                && view.now() < clue.at + RECENT
        });
    }

    pub fn on_hang(&mut self, view: View<'_>) {
        self.show(view.now(), |scope, _| scope == Scope::Anybody);
    }

    /// The first failure has the first claim, since the others may only follow from it.
    fn show(&mut self, now: Instant, picks: impl Fn(Scope, &Cause) -> bool) {
        for ((_, way), clue) in self.latest.iter().filter(|((scope, _), clue)| picks(*scope, clue))
        {
            self.shown.entry(way).or_insert_with(|| Cause { at: clue.at.min(now), ..clue.clone() });
        }
    }

    /// The latest comes first.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::from_iter(self.shown.values().cloned());
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.at));
        causes
    }

    pub fn on_tear(
        &mut self,
        view: View<'_>,
        ends: &Ends,
        qp: QpHandle,
        (addr, len): (u64, u32),
        how: Tear,
    ) {
        let Some(own) = view.nic.qps().get(qp) else { return };
        let peer = ends.peer_of(view, qp).map_or("its peer".into(), |peer| peer.name(view));
        let bytes = format!("{len} bytes at {addr:#x} on {}", view.host_name(own.addressee));
        let (way, message) = match how {
            Tear::Read => (
                "torn READ",
                format!(
                    "a READ by {peer} may be torn: the {bytes} changed while it fetched them, and \
                     only a cache line is read at once"
                ),
            ),
            Tear::Write(by) => (
                "torn WRITE",
                format!(
                    "a WRITE by {peer} was torn: the first of its {bytes} were visible up to {by:?} \
                     before the last, since only a cache line is written at once"
                ),
            ),
            Tear::Reordered { by, is_relaxed } => {
                let why = match is_relaxed {
                    true => "its region has RELAXED_ORDERING".into(),
                    false => format!("{} promises no order within a message", own.model.name),
                };
                let what =
                    format!("later bytes were visible up to {by:?} before earlier ones of its");
                (
                    "reordered WRITE",
                    format!("a WRITE by {peer} was reordered: {what} {bytes}, since {why}"),
                )
            }
        };
        self.note(view, (Scope::Anybody, way), (own.addressee.process, view.now()), message);
    }

    /// A thread polls an empty CQ, and will go on until this time.
    pub fn on_starved(&mut self, view: View<'_>, cq: CqHandle, until: Instant) {
        if view.nic.cqs().get(cq).is_none_or(|it| it.len() > 0) {
            return;
        }
        let process = view.nic.cqs().owner(cq).process;
        let key = (Scope::Process(process), "starved");
        self.forget(key);
        if !view.expects_completions(cq) {
            let (who, number) = (view.program_name(process), cq.serial());
            let message =
                format!("{who} kept polling CQ {number}, which had no request outstanding");
            self.note(view, key, (process, until), message);
        }
    }

    /// A process polls in vain a CQ from which the end of a queue pair has taken entries.
    pub fn on_orphans_missed(&mut self, view: View<'_>, process: ProcessId, text: String) {
        let message =
            format!("{}'s {text}, and destroying it removed them", view.program_name(process));
        self.note(view, (Scope::Anybody, "orphans"), (process, view.now()), message);
    }

    /// No look at a buffer can be seen, but a program that gives up at it has not polled for it.
    pub fn on_exit(&mut self, view: View<'_>, process: ProcessId) {
        let nic = view.nic;
        let pending = nic.qps().owned_by(process).into_iter().find_map(|qp| {
            let qp = &nic.qps()[qp];
            let read = qp.requester().pending_read(qp)?;
            Some(format!("its READ of {} bytes on QP {} was still pending", read.len, qp.qpn))
        });
        let unpolled = || {
            let cqs = nic.cqs().owned_by(process).into_iter();
            let entries = cqs.flat_map(|cq| nic.unpolled(cq, 0)).map(|entry| entry.wc);
            entries.filter(|wc| wc.status == WcStatus::Success).find_map(|wc| {
                let what = match wc.opcode {
                    WcOpcode::Read => "READ",
                    WcOpcode::Recv => "receive",
                    _ => return None,
                };
                Some(format!("the completion of a {what} on QP {} was not yet polled", wc.qpn))
            })
        };
        if let Some(state) = pending.or_else(unpolled) {
            let message = format!(
                "{} ended while {state}: from the post to the poll the adapter may write that \
                 buffer, and the CPU must not read it",
                view.program_name(process)
            );
            self.note(view, (Scope::Process(process), "unpolled"), (process, view.now()), message);
        }
    }
}
