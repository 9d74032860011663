//! Objects that are used after their end, and those that are ended while in use.

use std::collections::{BTreeMap, VecDeque};

use verbsim_verbs::raw::{AhHandle, CmChannelHandle, CqHandle, QpHandle};
use verbsim_verbs::{Error, Instant, Qpn};

use super::clues::Clues;
use super::log::Findings;
use super::view::{Actor, BySlot, Origin, View};
use crate::arena::Handle;
use crate::id::{ProcessId, Site};
use crate::outbox::Grave;
use crate::{Call, Rule};

/// The kind of object in the refusal of a context that its program has closed.
pub const CLOSED_CONTEXT: &str = "device context";

/// So many destroyed objects are remembered.
const MOST_GRAVES: usize = 1 << 16;

/// A kind of object, and a handle.
type Name = (&'static str, u64);

#[derive(Default)]
pub(super) struct Destroyed {
    graves: BTreeMap<Name, End>,
    oldest_first: VecDeque<Name>,
    /// For each CQ that has lost entries with their queue pair: the destroy, and what to say of it.
    orphans: BySlot<(Origin, String)>,
}

struct End {
    by: Origin,
    at: Instant,
    number: Option<u32>,
    made: Site,
}

impl Destroyed {
    /// A Rust program's handles are looked up by every backend, so only C can use freed memory.
    pub fn on_destroyed(&mut self, view: View<'_>, grave: Grave) {
        let Grave { noun, handle, number, owner, made } = grave;
        let process = view.hosts.process(owner.process);
        if process.program.is_none() || process.ended.is_some() {
            return;
        }
        // A child's destroy frees only its own copy, and an id outlives its channel in librdmacm.
        let (threads, running) = (view.hosts.threads(), view.hosts.current());
        let is_own =
            threads.get(running).is_some() && threads.owner(running).process == owner.process;
        let call = match view.actor {
            Actor::Call(Call::DestroyEventChannel) if noun != CmChannelHandle::NOUN => return,
            Actor::Call(call) if is_own => call.name(),
            Actor::Other if is_own => "ibv_close_device",
            _ => return,
        };
        let by = Origin { call, ..view.current_call(owner.process) };
        self.graves.insert((noun, handle), End { by, at: view.now(), number, made });
        self.oldest_first.push_back((noun, handle));
        if self.oldest_first.len() > MOST_GRAVES {
            self.oldest_first.pop_front().map(|name| self.graves.remove(&name));
        }
    }

    pub fn on_refusal(
        &self,
        to: &mut Findings<'_>,
        process: ProcessId,
        call: &'static str,
        error: &Error,
    ) {
        let Some(name @ (noun, handle)) = error.as_destroyed_object() else { return };
        // A wait may have begun before its channel went, and librdmacm only counts acknowledgements.
        let waits = [Call::GetCqEvent, Call::GetCmEvent, Call::AckCmEvent];
        if waits.iter().any(|it| it.name() == call) {
            return;
        }
        let origin = Origin { call, ..to.view.current_call(process) };
        if noun == CLOSED_CONTEXT {
            let detail = || format!("the {noun} had already been destroyed by ibv_close_device");
            return to.report(Rule::UseAfterDestroy, origin, noun, detail);
        }
        let Some(End { by, at, number, made }) =
            self.graves.get(&name).filter(|it| it.by.process == process)
        else {
            return;
        };
        let blame = origin.and("destroyed", by.site).and("made", *made);
        to.report(Rule::UseAfterDestroy, blame, noun, || {
            let number = number.map_or((handle >> 32).to_string(), |it| format!("{it:#x}"));
            let again = if by.call == call { ", so this is a double free" } else { "" };
            format!("{noun} {number} had already been destroyed by {} at {at}{again}", by.call)
        });
    }

    pub fn on_orphaned(&mut self, view: View<'_>, cq: CqHandle, qpn: Qpn, count: usize) {
        if view.actor == Actor::Call(Call::DestroyQp) {
            let text = format!(
                "QP {qpn} was destroyed with {count} completion(s) unpolled in CQ {}, which the \
                 program went on to use",
                cq.serial()
            );
            self.orphans.set(cq, (view.current_call(view.nic.cqs().owner(cq).process), text));
        }
    }

    /// A poll of an idle CQ straight after the destroy drains it, on any driver.
    pub fn on_poll(
        &mut self,
        to: &mut Findings<'_>,
        clues: &mut Clues,
        cq: CqHandle,
        is_empty: bool,
    ) {
        let Some((origin, text)) = self.orphans.get(cq) else { return };
        if !is_empty || to.view.expects_completions(cq) {
            to.report(Rule::OrphanedCompletions, *origin, "", || text.clone());
        } else {
            clues.on_orphans_missed(to.view, origin.process, text.clone());
        }
        self.orphans.remove(cq);
    }
}

pub(super) fn on_ah_in_use(to: &mut Findings<'_>, ah: AhHandle, qp: QpHandle, posted: Site) {
    let view = to.view;
    let Some(qp) = view.nic.qps().get(qp).filter(|_| view.actor == Actor::Call(Call::DestroyAh))
    else {
        return;
    };
    to.report(Rule::AhDestroyed, view.current_call(qp.owner.process).and("posted", posted), "", || {
        let line = posted.filter(|_| view.hosts.process(qp.owner.process).program.is_none());
        let line = line.map(|at| format!(" (posted at {}:{})", at.line.file(), at.line.line()));
        format!(
            "address handle {} was destroyed before its SEND on QP {} was known to be complete{}",
            ah.serial(),
            qp.qpn,
            line.unwrap_or_default()
        )
    });
}
