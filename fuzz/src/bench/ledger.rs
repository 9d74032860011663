//! The requests that have been posted and have not completed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use verbsim_verbs::{Qpn, WcOpcode, WcStatus, WorkCompletion};

use super::objects::Id;

#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub wr_id: u64,
    pub opcode: WcOpcode,
    pub signaled: bool,
    pub len: u64,
}

/// A work queue, by the queue pair or shared queue that has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueId {
    Send(Id),
    Receive(Id),
    Shared(Id),
}

/// What is fixed for a queue pair's work queue.
#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub qpn: Qpn,
    pub cq: Id,
    pub depth: u32,
    /// Whether nothing succeeds after a failure, until a reset.
    pub stops: bool,
}

#[derive(Debug, Default)]
struct Queue {
    /// A shared queue has none: its receives complete anywhere, in any order, or go with a reset.
    terms: Option<Terms>,
    requests: VecDeque<Request>,
    failed: bool,
}

#[derive(Default)]
pub struct Ledger {
    queues: BTreeMap<QueueId, Queue>,
    overrun: BTreeSet<Id>,
    last_wr_id: u64,
}

impl Ledger {
    pub fn open(&mut self, queue: QueueId, terms: Terms) {
        self.queues.insert(queue, Queue { terms: Some(terms), ..Queue::default() });
    }

    pub fn next_wr_id(&mut self) -> u64 {
        self.last_wr_id += 1;
        self.last_wr_id
    }

    pub fn posted(&mut self, id: QueueId, request: Request) {
        let queue = self.queues.entry(id).or_default();
        queue.requests.push_back(request);
        let depth = queue.terms.map_or(usize::MAX, |terms| terms.depth as usize);
        assert!(queue.requests.len() <= depth, "a full queue took a request: {queue:?}");
    }

    /// A reset or a destruction takes all work with it, and its unpolled completions too.
    pub fn discard(&mut self, owner: Id) {
        for id in [QueueId::Send(owner), QueueId::Receive(owner), QueueId::Shared(owner)] {
            self.queues
                .entry(id)
                .and_modify(|it| *it = Queue { terms: it.terms, ..Queue::default() });
        }
    }

    pub fn overran(&mut self, cq: Id) {
        self.overrun.insert(cq);
    }

    pub fn completed(&mut self, cq: Id, wc: &WorkCompletion) {
        let found = self.queues.values_mut().find_map(|queue| {
            Some((queue.requests.iter().position(|request| request.wr_id == wc.wr_id)?, queue))
        });
        let Some((place, queue)) = found else { panic!("no such request is outstanding: {wc:?}") };
        let (request, succeeded) = (queue.requests[place], wc.status == WcStatus::Success);
        queue.requests.remove(place);
        if let Some(terms) = queue.terms {
            assert_eq!((cq, wc.qpn), (terms.cq, terms.qpn), "{wc:?}");
            let passed = queue.requests.drain(..place).find(|earlier| earlier.signaled);
            assert!(passed.is_none(), "{wc:?} came before that of {passed:?}");
            assert!(!(succeeded && queue.failed), "{wc:?} came after a failure");
            queue.failed |= terms.stops && !succeeded;
        }
        let fits = match (request.opcode, wc.opcode) {
            (WcOpcode::Recv, WcOpcode::RecvWriteWithImm) => wc.imm().is_some(),
            (WcOpcode::Recv, WcOpcode::Recv) => u64::from(wc.byte_len) <= request.len,
            (WcOpcode::Read, WcOpcode::Read) => u64::from(wc.byte_len) == request.len,
            (posted, completed) => posted == completed,
        };
        assert!(!succeeded || fits && request.signaled, "{wc:?} does not answer {request:?}");
    }

    /// For when every queue pair has been flushed, and every completion polled.
    pub fn check_all_complete(&self) {
        for queue in self.queues.values() {
            let reports = queue.terms.is_some_and(|terms| !self.overrun.contains(&terms.cq));
            let stuck = queue.requests.iter().any(|request| request.signaled);
            assert!(!(reports && stuck), "a request never completed: {queue:?}");
        }
    }
}
