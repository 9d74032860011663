//! What a process's library has been told of its queues, and so what is news to it.

use std::collections::BTreeMap;

use verbsim_dropin::protocol::Put;
use verbsim_dropin::protocol::verbs::{self as told, Completion, News, Queue};
use verbsim_sim::guest::Guest;
use verbsim_sim::guest::verbs::{Room, Unpolled, WorkQueue};
use verbsim_verbs::raw::CqHandle;

use super::convert::completion_to_c;

/// How far news may run past its limit: by two items at most.
pub const OVERSHOOT: usize = 2 * size_of::<News>();

#[derive(Default)]
pub struct Mirror {
    /// How many of each queue's oldest entries the library holds, or `None` if its copy is void.
    cqs: BTreeMap<CqHandle, Option<usize>>,
    /// What each work queue's room was last said to be. The library follows its own posts and polls
    /// from there, and errs only towards too little room.
    queues: Vec<(WorkQueue, Room)>,
}

impl Mirror {
    pub fn add_cq(&mut self, cq: CqHandle) {
        self.cqs.insert(cq, Some(0));
    }

    pub fn remove_cq(&mut self, cq: CqHandle) {
        self.cqs.remove(&cq);
    }

    /// It drops out when it is destroyed.
    pub fn add_queue(&mut self, queue: WorkQueue) {
        self.queues.push((queue, Room::default()));
    }

    #[inline]
    pub fn polled(&mut self, cq: CqHandle, count: usize) {
        if let Some(held) = self.cqs.get_mut(&cq) {
            *held = held.and_then(|held| held.checked_sub(count));
        }
    }

    pub fn polled_without_it(&mut self, cq: CqHandle) {
        self.cqs.entry(cq).and_modify(|held| *held = None);
    }

    /// Resetting or destroying a queue pair takes its entries out of the completion queues.
    pub fn entries_may_be_gone(&mut self) {
        self.cqs.values_mut().filter(|held| **held != Some(0)).for_each(|held| *held = None);
    }

    /// Appends news until `into` holds `limit` bytes, and says whether it stopped for that.
    #[inline]
    pub fn news(&mut self, process: &Guest, into: &mut Vec<u8>, limit: usize) -> bool {
        self.queues.retain_mut(|(queue, said)| {
            let Some(room) = process.room(*queue) else { return false };
            if room != *said && into.len() < limit {
                let Room { open, slots, used } = room;
                News::Room((name(*queue), told::Room { open, slots, used })).put(into);
                *said = room;
            }
            true
        });
        for (cq, held) in &mut self.cqs {
            if into.len() >= limit {
                break;
            }
            let held = held.get_or_insert_with(|| {
                News::Forget(cq.0).put(into);
                0
            });
            process.unpolled(*cq, *held, |Unpolled { wc, queue, slots }| {
                let entry = Completion { wc: completion_to_c(&wc), queue: name(queue), slots };
                News::Completed((cq.0, entry)).put(into);
                *held += 1;
                into.len() < limit
            });
        }
        into.len() >= limit
    }
}

#[inline]
fn name(queue: WorkQueue) -> Queue {
    match queue {
        WorkQueue::Send(qp) => Queue::Send(qp.0),
        WorkQueue::Receive(qp) => Queue::Receive(qp.0),
        WorkQueue::Shared(srq) => Queue::Shared(srq.0),
    }
}
