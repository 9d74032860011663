//! Completions, ACKs and events that timing faults make late.

use std::time::Duration;

use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{AsyncEvent, CmEvent, Instant, Qpn};

use super::choose::Awkward;
use crate::Quirk;
use crate::arena::Handle;
use crate::decision::{Key, Subject};
use crate::host::{Caller, Series};
use crate::world::Core;

/// Less than a control call takes, so a message that the peer saw acknowledged before it
/// disconnected has completed here by the time that this end hears of that.
const LONGEST_FOR_A_MESSAGE: Duration = Duration::from_micros(10);

#[derive(Default)]
pub(crate) struct Late {
    /// By the slots of the queue pairs.
    qps: Vec<QpTally>,
    /// Events that are on their way, with their times, in the order that they were raised.
    pub async_events: Vec<(Instant, Caller, Option<Qpn>, AsyncEvent)>,
    pub cm_events: Vec<(Instant, CmEvent)>,
}

#[derive(Clone, Default)]
struct QpTally {
    /// Its place among its host's queue pairs by creation, from 1.
    ordinal: u64,
    /// For the send and the receive queue: their completions, and when the last late one is due.
    completions: [u64; 2],
    due: [Option<Instant>; 2],
}

impl Late {
    pub fn ordinal(&self, qp: QpHandle) -> u64 {
        self.qps.get(qp.slot()).map_or(0, |tally| tally.ordinal)
    }

    /// When all of a queue pair's late completions will have come.
    pub fn completions_due(&self, qp: QpHandle) -> Option<Instant> {
        self.qps.get(qp.slot()).and_then(|tally| tally.due[0].max(tally.due[1]))
    }
}

impl Core {
    pub fn number_qp(&mut self, owner: Caller, qp: QpHandle) {
        let host = &mut self.hosts[self.devices[owner.device].host];
        let (ordinal, qps) = (u64::from(host.next_ordinal(Series::Qps)) + 1, &mut self.late.qps);
        qps.resize(qps.len().max(qp.slot() + 1), QpTally::default());
        qps[qp.slot()] = QpTally { ordinal, ..QpTally::default() };
    }

    fn qp_quirk(&mut self, owner: Caller, qp: QpHandle, quirk: Quirk, nth: u64) -> Option<Awkward> {
        let host = self.devices[owner.device].host;
        let key = Key::on(host, Subject::AtQp(quirk), &[self.late.ordinal(qp), nth]);
        self.offer_quirk(owner.device, &key, nth)
    }

    /// When a completion surfaces, if that is not at once. Each work queue keeps its order.
    #[inline(never)]
    pub fn completion_due(
        &mut self,
        owner: Caller,
        qp: QpHandle,
        is_send: bool,
        failed: bool,
    ) -> Option<Instant> {
        let (now, side) = (self.clock.now(), usize::from(!is_send));
        let count = &mut self.late.qps.get_mut(qp.slot())?.completions[side];
        *count += 1;
        let (quirk, nth) = ([Quirk::LateSendCompletion, Quirk::LateRecvCompletion][side], *count);
        let most = if is_send || failed { Duration::MAX } else { LONGEST_FOR_A_MESSAGE };
        let own = self.qp_quirk(owner, qp, quirk, nth).map(|late| now + late.within(most));
        let due = &mut self.late.qps[qp.slot()].due[side];
        *due = due.filter(|due| *due >= now).max(own);
        *due
    }

    /// How much longer the ACK of a message, counted from 0, waits. It is at most `most`.
    pub fn ack_lateness(
        &mut self,
        owner: Caller,
        qp: QpHandle,
        message: u64,
        most: Duration,
    ) -> Duration {
        let late = self.qp_quirk(owner, qp, Quirk::LateAck, message.saturating_add(1));
        late.map_or(Duration::ZERO, |late| late.within(most))
    }

    /// When an event is due for its own sake, if it is late.
    pub fn event_due(&mut self, owner: Caller, subject: Subject) -> Option<Instant> {
        let host = self.devices[owner.device].host;
        let nth = u64::from(self.hosts[host].next_ordinal(Series::Events(subject))) + 1;
        let late = self.offer_quirk(owner.device, &Key::on(host, subject, &[nth]), nth)?;
        Some(self.clock.now() + late.duration())
    }
}
