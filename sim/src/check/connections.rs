//! CM events that come when their connection is past, or that contradict a success.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmEventKind, Instant, Psn};

use super::clues::{Clues, Scope};
use super::log::Findings;
use super::view::{BySlot, View};
use crate::Rule;
use crate::id::ProcessId;
use crate::outbox::WorkQueue;

/// A teardown that comes later than this after an event is not taken to follow from it. It leaves
/// room for a few calls that lose the processor.
const AT_ONCE: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(super) struct Connections {
    /// When each id's connection was first over.
    ends: BySlot<Instant>,
    /// Each process's latest id, and when it was made.
    newest: BTreeMap<ProcessId, (CmIdHandle, Instant)>,
    /// The last event that each process fetched, if its id had been replaced.
    stale: BTreeMap<ProcessId, Stale>,
}

struct Stale {
    kind: CmEventKind,
    at: Instant,
    peer: Option<IpAddr>,
    ended: Instant,
    /// The event's own id, and the one that has replaced it.
    old: CmIdHandle,
    successor: CmIdHandle,
    work: Option<Work>,
}

/// What changes when a program posts or polls: the slots in use, and the next PSN.
type Work = ([Option<u32>; 2], Option<Psn>);

fn work_of(view: View<'_>, id: CmIdHandle) -> Option<Work> {
    let qp = view.cm.ids().get(id)?.qp(view.nic)?;
    let used = |queue| view.nic.room(queue).map(|room| room.used);
    let queues = [WorkQueue::Send(qp.handle), WorkQueue::Receive(qp.handle)];
    Some((queues.map(used), qp.current_attr().sq_psn))
}

impl Connections {
    pub fn on_created(&mut self, view: View<'_>, id: CmIdHandle) {
        if view.cm.ids().get(id).is_some() {
            self.newest.insert(view.cm.ids().owner(id).process, (id, view.now()));
        }
    }

    pub fn on_over(&mut self, view: View<'_>, id: CmIdHandle) {
        if self.ends.get(id).is_none() {
            self.ends.set(id, view.now());
        }
    }

    pub fn on_fetched(
        &mut self,
        view: View<'_>,
        clues: &mut Clues,
        handle: CmIdHandle,
        kind: CmEventKind,
    ) {
        let ids = view.cm.ids();
        let Some(id) = ids.get(handle) else { return };
        let (process, at) = (ids.owner(handle).process, view.now());
        self.stale.remove(&process);
        if kind == CmEventKind::Unreachable && id.was_established() {
            let message = format!(
                "{} fetched a late {kind} after its connection was established, with nothing wrong \
                 with that: on RoCE, Linux raises one whenever the peer's neighbour entry changes",
                view.program_name(process)
            );
            return clues.note(view, (Scope::Anybody, "late error"), (process, at), message);
        }
        let (Some(&ended), Some(&(successor, made))) =
            (self.ends.get(handle), self.newest.get(&process))
        else {
            return;
        };
        if made > ended && ids.get(successor).is_some_and(|it| it.channel == id.channel) {
            let message = format!(
                "{} fetched a stale {kind}: it is of an old id, whose connection ended at {ended}, \
                 and not of the id that was made at {made}",
                view.program_name(process)
            );
            clues.note(view, (Scope::Process(process), "stale event"), (process, at), message);
            let (peer, work) = (id.peer.and_then(|peer| peer.ip()), work_of(view, successor));
            self.stale
                .insert(process, Stale { kind, at, peer, ended, old: handle, successor, work });
        }
    }

    pub fn on_hanging_up(
        &mut self,
        to: &mut Findings<'_>,
        process: ProcessId,
        id: CmIdHandle,
        peer: Option<IpAddr>,
    ) {
        let view = to.view;
        let Some(stale) =
            self.stale.get(&process).filter(|it| (it.successor, it.peer) == (id, peer))
        else {
            return;
        };
        let has_gone_on = work_of(view, id).is_some_and(|work| Some(work) != stale.work);
        if view.now() < stale.at + AT_ONCE && !has_gone_on && view.cm.ids().get(stale.old).is_some()
        {
            let Stale { kind, ended, .. } = stale;
            to.report(Rule::StaleCmEvent, view.current_call(process), "", || {
                format!(
                    "a healthy connection was ended straight after a stale {kind}, which is of an \
                     old id whose connection ended at {ended}"
                )
            });
        }
    }
}
