//! What a process's library has been told of its queues, and so what is news to it.

use std::collections::{BTreeMap, BTreeSet};

use verbsim_dropin::protocol::Put;
use verbsim_dropin::protocol::verbs::{self as told, Completion, News, Queue};
use verbsim_sim::guest::Guest;
use verbsim_sim::guest::verbs::{Room, Unpolled, Watched, WorkQueue};
use verbsim_verbs::raw::CqHandle;

use super::convert::completion_to_c;

/// How far news may run past its limit: by two items at most.
pub const OVERSHOOT: usize = 2 * size_of::<News>();

#[derive(Default)]
pub struct Mirror {
    /// How many of each queue's oldest entries the library holds, or `None` if its copy is void.
    cqs: BTreeMap<CqHandle, Option<usize>>,
    /// Those whose copies stay void until they are polled. Each of many queue pairs may purge one.
    withheld: BTreeSet<CqHandle>,
    /// What each work queue's room was last said to be. The library follows its own posts and polls
    /// from there, and errs only towards too little room.
    rooms: BTreeMap<WorkQueue, Room>,
    /// The queues of which there may be news. No other is looked at.
    stale_rooms: Vec<WorkQueue>,
    stale_cqs: Vec<CqHandle>,
}

impl Mirror {
    pub fn add(&mut self, process: &Guest, object: Watched) {
        process.watch(object);
        if let Watched::Cq(cq) = object {
            self.cqs.insert(cq, Some(0));
        }
        self.rooms.extend(work_queues(object).map(|queue| (queue, Room::default())));
    }

    pub fn remove(&mut self, object: Watched) {
        if let Watched::Cq(cq) = object {
            self.cqs.remove(&cq);
            self.withheld.remove(&cq);
        }
        work_queues(object).for_each(|queue| _ = self.rooms.remove(&queue));
    }

    #[inline]
    pub fn polled(&mut self, cq: CqHandle, count: usize) {
        match self.cqs.get_mut(&cq) {
            Some(Some(held)) if *held >= count => *held -= count,
            _ => self.polled_without_it(cq),
        }
    }

    pub fn polled_without_it(&mut self, cq: CqHandle) {
        if self.cqs.get_mut(&cq).and_then(Option::take).is_some() || self.withheld.remove(&cq) {
            self.stale_cqs.push(cq);
        }
    }

    /// Appends news until `into` holds `limit` bytes, and says whether it stopped for that.
    #[inline]
    pub fn news(&mut self, process: &Guest, into: &mut Vec<u8>, limit: usize) -> bool {
        process.take_changes(|object| match object {
            Watched::Cq(cq) => self.stale_cqs.push(cq),
            _ => self.stale_rooms.extend(work_queues(object)),
        });
        while into.len() < limit
            && let Some(queue) = self.stale_rooms.pop()
        {
            self.tell_room(process, queue, into);
        }
        while into.len() < limit
            && let Some(&cq) = self.stale_cqs.last()
        {
            self.tell_entries(process, cq, into, limit);
            if into.len() < limit {
                self.stale_cqs.pop();
            }
        }
        into.len() >= limit
    }

    #[inline]
    fn tell_room(&mut self, process: &Guest, queue: WorkQueue, into: &mut Vec<u8>) {
        if let (Some(said), Some(room)) = (self.rooms.get_mut(&queue), process.room(queue))
            && room != *said
        {
            let Room { open, slots, used } = room;
            News::Room((name(queue), told::Room { open, slots, used })).put(into);
            *said = room;
        }
    }

    #[inline]
    fn tell_entries(&mut self, process: &Guest, cq: CqHandle, into: &mut Vec<u8>, limit: usize) {
        let Some(held) = self.cqs.get_mut(&cq) else { return };
        if process.take_purge(cq) && self.withheld.insert(cq) {
            *held = None;
            News::Withhold(cq.0).put(into);
        }
        if self.withheld.contains(&cq) {
            return;
        }
        let held = held.get_or_insert_with(|| {
            News::Forget(cq.0).put(into);
            0
        });
        process.unpolled(cq, *held, |Unpolled { wc, queue, slots }| {
            let entry = Completion { wc: completion_to_c(&wc), queue: name(queue), slots };
            News::Completed((cq.0, entry)).put(into);
            *held += 1;
            into.len() < limit
        });
    }
}

#[inline]
fn work_queues(object: Watched) -> impl Iterator<Item = WorkQueue> {
    let queues = match object {
        Watched::Qp(qp) => [Some(WorkQueue::Send(qp)), Some(WorkQueue::Receive(qp))],
        Watched::Srq(srq) => [Some(WorkQueue::Shared(srq)), None],
        Watched::Cq(_) => [None, None],
    };
    queues.into_iter().flatten()
}

#[inline]
fn name(queue: WorkQueue) -> Queue {
    match queue {
        WorkQueue::Send(qp) => Queue::Send(qp.0),
        WorkQueue::Receive(qp) => Queue::Receive(qp.0),
        WorkQueue::Shared(srq) => Queue::Shared(srq.0),
    }
}
