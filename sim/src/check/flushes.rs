//! Programs that go on posting to a queue pair that has failed.

use verbsim_verbs::WcStatus;
use verbsim_verbs::raw::QpHandle;

use super::clues::{Clues, Scope};
use super::ends::Ends;
use super::log::Findings;
use super::view::BySlot;
use crate::outbox::WorkQueue;
use crate::{Call, Rule};

/// A drain posts a marker or two, and a few requests may be on their way through the program.
const MOST_ROUNDS: u32 = 8;

#[derive(Default)]
pub(super) struct Flushes(BySlot<[Posts; 2]>);

/// The posts to one queue since it failed.
#[derive(Default)]
struct Posts {
    /// The slots in use after the last.
    used: u32,
    /// How many came after the poll of another flush.
    rounds: u32,
}

impl Flushes {
    /// The queue pair has changed state, so what came before is over.
    pub fn forget(&mut self, qp: QpHandle) {
        self.0.remove(qp);
    }

    pub fn on_post(
        &mut self,
        to: &mut Findings<'_>,
        (ends, clues): (&Ends, &mut Clues),
        queue: WorkQueue,
        count: u32,
    ) {
        let view = to.view;
        let (WorkQueue::Send(handle) | WorkQueue::Receive(handle)) = queue else { return };
        let (qp, is_send) = (&view.nic.qps()[handle], matches!(queue, WorkQueue::Send(_)));
        let (cq, call) =
            if is_send { (qp.send_cq, Call::PostSend) } else { (qp.recv_cq, Call::PostRecv) };
        // While successes are left to poll, the program cannot know of the failure.
        let next = view.nic.unpolled(cq, 0).find(|entry| entry.queue == queue);
        let Some(room) = view
            .nic
            .room(queue)
            .filter(|_| next.is_none_or(|it| it.wc.status != WcStatus::Success))
        else {
            return;
        };
        let posts = &mut self.0.entry(handle)[usize::from(is_send)];
        if room.used.saturating_sub(count) >= std::mem::replace(&mut posts.used, room.used) {
            return;
        }
        posts.rounds += 1;
        let (process, qpn, state) = (qp.owner.process, qp.qpn, qp.state);
        let text = || {
            let failure = ends.get(handle).and_then(|end| end.failure.as_ref());
            let why = failure.map(|it| format!(", since {}", it.text)).unwrap_or_default();
            format!(
                "posted to QP {qpn} again after polling its flushes, though it is in {state}{why}"
            )
        };
        if posts.rounds > MOST_ROUNDS {
            clues.forget((Scope::Process(process), "post in error"));
            to.report(Rule::PostInError, view.origin(process, call), "", || {
                format!("the program {}", text())
            });
        } else {
            let message = format!("{} {}", view.program_name(process), text());
            clues.note(
                view,
                (Scope::Process(process), "post in error"),
                (process, view.now()),
                message,
            );
        }
    }
}
