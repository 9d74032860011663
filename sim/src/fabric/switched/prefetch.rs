//! Fetches what the next few batches of tasks will need, while earlier ones are carried out.
//!
//! On a large fabric nearly every read misses the cache, and each says where the next is. So a batch
//! passes through stages, of which each follows the pointers that the one before has fetched. None of
//! this changes a run.

use verbsim_verbs::Instant;

use super::{Network, Task};
use crate::cache::prefetch;
use crate::clock::After;
use crate::id::LaneId;
use crate::wire::Payload;

/// A smaller fabric stays in the cache.
const FEWEST_LANES: usize = 1024;
const STAGES: usize = 5;

#[derive(Default)]
pub(super) struct Pipeline {
    /// The next batches, the latest first.
    batches: [Batch; STAGES],
}

#[derive(Default)]
struct Batch {
    due: Instant,
    /// The queues that packets will join, by lane and priority, and the lanes that will send.
    joins: Vec<(LaneId, u8)>,
    turns: Vec<LaneId>,
}

impl Network {
    #[inline(always)]
    pub(super) fn prefetch(&mut self, now: Instant) {
        if self.lanes.len() >= FEWEST_LANES {
            while self.pipeline.batches[STAGES - 1].due <= now && self.advance_pipeline(now) {}
        }
    }

    /// Says whether there was another batch.
    #[inline(never)]
    fn advance_pipeline(&mut self, now: Instant) -> bool {
        let after = self.pipeline.batches[0].due.max(now).after(1);
        let Some(due) = self.calendar.next_near(now, after) else { return false };
        self.calendar.peek(due).iter().for_each(|task| prefetch(task));
        let Self { pipeline, calendar, lanes, buffers, routes, draw, trunks, .. } = self;
        pipeline.batches.rotate_right(1);
        let [latest, read, third, fourth, next] = &mut pipeline.batches;
        latest.due = due;

        read.joins.clear();
        read.turns.clear();
        for task in calendar.peek(read.due) {
            match task {
                Task::Arrive(at, frame) => {
                    buffers.prefetch(frame);
                    let lane = match *at == frame.leaf() {
                        true => Some(LaneId::uplink(*trunks, frame.to).reverse()),
                        false => routes.pick(*at, frame.leaf(), *draw, frame.flow),
                    };
                    read.joins.extend(lane.map(|lane| (lane, frame.priority)));
                    lane.iter().for_each(|lane| prefetch(&lanes[*lane]));
                }
                Task::Turn(lane) => {
                    read.turns.push(*lane);
                    prefetch(&lanes[*lane]);
                }
                Task::Land(frame) => prefetch(&*frame.packet),
                _ => {}
            }
        }
        for (batch, step) in
            [(&third, Payload::prefetch_loan as fn(&Payload)), (&fourth, Payload::prefetch_bytes)]
        {
            for task in calendar.peek(batch.due) {
                if let Task::Land(frame) = task {
                    step(&frame.packet.payload);
                }
            }
        }
        for &(lane, priority) in &third.joins {
            lanes[lane].prefetch_queue(priority);
        }
        third.turns.iter().for_each(|lane| lanes[*lane].prefetch_queue(lanes[*lane].lowest()));
        for &(lane, priority) in &fourth.joins {
            lanes[lane].prefetch_back(priority);
        }
        let front = |lane: &LaneId| lanes[*lane].frames(lanes[*lane].lowest()).next();
        fourth.turns.iter().filter_map(front).for_each(|frame| prefetch(frame));
        next.turns.iter().filter_map(front).for_each(|frame| buffers.prefetch(frame));
        true
    }
}
