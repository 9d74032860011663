//! Holds the buffers of posted requests until a completion proves that the adapter is done.
//!
//! Each completion queue has one ledger for all the work queues that report to it. A `wr_id` is a
//! work queue's slot and the request's serial number in that slot. Serial numbers run on when a
//! queue is reset or its slot is reused, so a stale completion matches nothing.
//!
//! Nothing is dropped here: dropping a buffer can call the device, and callers hold a lock.

use std::collections::VecDeque;
use std::sync::Arc;

use super::srq::SrqLedger;
use crate::{Buffers, Completion, WcOpcode, WcStatus, WorkCompletion};

const SERIAL_BITS: u32 = 40;
const SERIAL_MASK: u64 = (1 << SERIAL_BITS) - 1;
/// Marks the `wr_id` of a receive that belongs to a shared receive queue.
pub(super) const SHARED: u64 = 1 << 63;

/// What a request needs besides its buffers: an address handle, or a window and its regions.
pub(super) type KeepAlive = Option<Arc<dyn std::fmt::Debug + Send + Sync>>;

/// A request that the adapter may be working on.
#[derive(Debug)]
pub(super) struct Posted {
    pub tag: u64,
    pub buffers: Buffers,
    pub opcode: WcOpcode,
    pub signaled: bool,
    pub keep_alive: KeepAlive,
}

impl Posted {
    #[inline]
    pub fn receive(tag: u64, buffers: Buffers) -> Self {
        Self { tag, buffers, opcode: WcOpcode::Recv, signaled: true, keep_alive: None }
    }

    #[inline(always)]
    pub fn complete(mut self, wc: WorkCompletion) -> Completion {
        if self.opcode == WcOpcode::Recv {
            let filled = wc.status == WcStatus::Success && wc.opcode == WcOpcode::Recv;
            self.buffers.set_received(if filled { wc.byte_len } else { 0 });
        }
        let Self { tag, buffers, opcode, signaled, keep_alive } = self;
        Completion { tag, buffers, wc, posted: opcode, signaled, _keep_alive: keep_alive }
    }
}

/// A work queue's place in its ledger.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot(usize);

#[derive(Debug, Default)]
struct WorkQueue {
    /// The serial number of the oldest request.
    oldest: u64,
    posted: VecDeque<Posted>,
    resets: u32,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    queues: Vec<WorkQueue>,
    vacant: Vec<Slot>,
    shared: Vec<Arc<SrqLedger>>,
}

impl Ledger {
    pub fn open_queue(&mut self) -> Slot {
        self.vacant.pop().unwrap_or_else(|| {
            self.queues.push(WorkQueue::default());
            Slot(self.queues.len() - 1)
        })
    }

    /// Gives up the slot of a queue that the device has destroyed.
    pub fn close_queue(&mut self, slot: Slot) -> Vec<Posted> {
        self.vacant.push(slot);
        self.queues[slot.0].resets = 0;
        self.release_all(slot)
    }

    /// Lets completions find a shared receive queue's buffers.
    pub fn link(&mut self, srq: &Arc<SrqLedger>) {
        self.shared.retain(|known| known.is_open() && !Arc::ptr_eq(known, srq));
        self.shared.push(Arc::clone(srq));
    }

    /// The `wr_id`s of the next requests that are [added](Self::extend).
    #[inline]
    pub fn next_ids(&self, slot: Slot) -> impl Iterator<Item = u64> + use<> {
        let queue = &self.queues[slot.0];
        let serials = queue.oldest + queue.posted.len() as u64..;
        serials.map(move |serial| (slot.0 as u64) << SERIAL_BITS | serial & SERIAL_MASK)
    }

    #[inline(always)]
    pub fn extend(&mut self, slot: Slot, requests: impl IntoIterator<Item = Posted>) {
        self.queues[slot.0].posted.extend(requests);
    }

    /// Whether a reset is under way. Nobody could tell whether it discarded a request posted
    /// meanwhile, so none may be.
    #[inline]
    pub fn is_resetting(&self, slot: Slot) -> bool {
        self.queues[slot.0].resets > 0
    }

    pub fn begin_reset(&mut self, slot: Slot) {
        self.queues[slot.0].resets += 1;
    }

    /// Takes all of the queue's requests, if the device has `discarded` them.
    pub fn end_reset(&mut self, slot: Slot, discarded: bool) -> Vec<Posted> {
        self.queues[slot.0].resets -= 1;
        if discarded { self.release_all(slot) } else { Vec::new() }
    }

    fn release_all(&mut self, slot: Slot) -> Vec<Posted> {
        let queue = &mut self.queues[slot.0];
        queue.oldest += queue.posted.len() as u64;
        std::mem::take(&mut queue.posted).into()
    }

    /// Retires the first of `entries`, for as long as each is for the oldest request of one queue,
    /// and says how many those were.
    #[inline(always)]
    pub fn retire_run(&mut self, entries: &[WorkCompletion], into: &mut Vec<Completion>) -> usize {
        let slot = entries.first().map_or(u64::MAX, |wc| wc.wr_id >> SERIAL_BITS);
        let Some(queue) = self.queues.get_mut(slot as usize) else { return 0 };
        let first = slot << SERIAL_BITS | queue.oldest & SERIAL_MASK;
        let most = queue.posted.len().min((SERIAL_MASK - (first & SERIAL_MASK)) as usize);
        let expected = entries[..entries.len().min(most)].iter().zip(first..);
        let run = &entries[..expected.take_while(|(wc, id)| wc.wr_id == *id).count()];
        queue.oldest += run.len() as u64;
        into.extend(run.iter().map(|wc| queue.posted.pop_front().expect("counted").complete(*wc)));
        run.len()
    }

    /// Gives `take` the oldest request that `wc` vouches for.
    #[inline(always)]
    pub fn retire(&mut self, wc: &WorkCompletion, take: impl FnOnce(Completion)) -> Retired {
        if wc.wr_id & SHARED != 0 {
            return self.take_shared(wc).map(take).map_or(Retired::Nothing, |()| Retired::Own);
        }
        let Some(queue) = self.queues.get_mut((wc.wr_id >> SERIAL_BITS) as usize) else {
            return Retired::Nothing;
        };
        let earlier = wc.wr_id.wrapping_sub(queue.oldest) & SERIAL_MASK;
        if earlier >= queue.posted.len() as u64 {
            return Retired::Nothing;
        }
        queue.oldest += 1;
        let Some(request) = queue.posted.pop_front() else { return Retired::Nothing };
        if earlier == 0 {
            take(request.complete(*wc));
            return Retired::Own;
        }
        // Failures always make an entry, so a silent unsignaled request succeeded. If a signaled one
        // is passed over, the device lost its entry, and nothing says that it did.
        let status = if request.signaled { WcStatus::Flushed } else { WcStatus::Success };
        let implied =
            WorkCompletion { status, opcode: request.opcode, qpn: wc.qpn, ..Default::default() };
        take(request.complete(implied));
        Retired::Earlier
    }

    fn take_shared(&self, wc: &WorkCompletion) -> Option<Completion> {
        self.shared.iter().find_map(|srq| srq.take(wc.wr_id)).map(|request| request.complete(*wc))
    }
}

/// Which request an entry has vouched for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Retired {
    /// The entry is stale.
    Nothing,
    /// One before its own, so it vouches for more.
    Earlier,
    Own,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(ledger: &mut Ledger, slot: Slot, tag: u64, signaled: bool) -> WorkCompletion {
        let wr_id = ledger.next_ids(slot).next().unwrap();
        let send =
            Posted { opcode: WcOpcode::Send, signaled, ..Posted::receive(tag, Buffers::new()) };
        ledger.extend(slot, [send]);
        WorkCompletion { wr_id, ..Default::default() }
    }

    fn retire(ledger: &mut Ledger, wc: &WorkCompletion) -> Option<(u64, WcStatus, bool)> {
        let mut done = None;
        let more = ledger.retire(wc, |completion| done = Some(completion)) == Retired::Earlier;
        done.map(|done| (done.tag, done.status(), more))
    }

    #[test]
    fn a_failure_vouches_for_the_unsignaled_successes_before_it() {
        let mut ledger = Ledger::default();
        let slot = ledger.open_queue();
        post(&mut ledger, slot, 1, false);
        let mut wc = post(&mut ledger, slot, 2, false);
        wc.status = WcStatus::RetryExceeded;
        assert_eq!(retire(&mut ledger, &wc), Some((1, WcStatus::Success, true)));
        assert_eq!(retire(&mut ledger, &wc), Some((2, WcStatus::RetryExceeded, false)));
        assert_eq!(retire(&mut ledger, &wc), None);
    }

    #[test]
    fn a_completion_from_a_closed_queue_releases_nothing_of_the_slots_next_user() {
        let mut ledger = Ledger::default();
        let slot = ledger.open_queue();
        let stale = post(&mut ledger, slot, 1, true);
        assert_eq!(ledger.close_queue(slot).len(), 1);
        let reused = ledger.open_queue();
        assert_eq!(reused.0, slot.0);
        let fresh = post(&mut ledger, reused, 2, true);
        assert_eq!(retire(&mut ledger, &stale), None);
        assert_eq!(retire(&mut ledger, &fresh), Some((2, WcStatus::Success, false)));
    }

    #[test]
    fn serial_numbers_wrap() {
        let mut ledger = Ledger::default();
        let slot = ledger.open_queue();
        ledger.queues[slot.0].oldest = SERIAL_MASK;
        post(&mut ledger, slot, 1, false);
        let wc = post(&mut ledger, slot, 2, true);
        assert_eq!(retire(&mut ledger, &wc), Some((1, WcStatus::Success, true)));
        assert_eq!(retire(&mut ledger, &wc), Some((2, WcStatus::Success, false)));
    }
}
