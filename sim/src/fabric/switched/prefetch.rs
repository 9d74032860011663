//! Fetches what the next few batches of tasks will need, while earlier ones are carried out.
//!
//! On a large fabric nearly every read misses the cache, and each says where the next is. So a batch
//! passes through stages, of which each follows the pointers that the one before has fetched. None of
//! this changes a run.

use verbsim_verbs::Instant;

use super::Task;
use super::buffer::Buffers;
use super::calendar::Calendar;
use super::lane::Lane;
use super::routes::Routes;
use crate::cache::prefetch;
use crate::clock::After;
use crate::decision::Draw;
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

/// What the tasks will read.
pub(super) struct Sources<'a> {
    pub calendar: &'a Calendar<Task>,
    pub lanes: &'a Vec<Lane>,
    pub buffers: &'a Buffers,
    pub routes: &'a mut Routes,
    pub draw: Draw,
    pub trunks: u32,
}

impl Pipeline {
    #[inline(always)]
    pub fn prefetch(&mut self, now: Instant, mut sources: Sources<'_>) {
        if sources.lanes.len() >= FEWEST_LANES {
            while self.batches[STAGES - 1].due <= now && self.advance(now, &mut sources) {}
        }
    }

    /// Says whether there was another batch.
    #[inline(never)]
    fn advance(&mut self, now: Instant, sources: &mut Sources<'_>) -> bool {
        let &mut Sources { calendar, lanes, buffers, ref mut routes, draw, trunks } = sources;
        let after = self.batches[0].due.max(now).after(1);
        let Some(due) = calendar.next_near(now, after) else { return false };
        calendar.peek(due).iter().for_each(|task| prefetch(task));
        self.batches.rotate_right(1);
        let [latest, read, third, fourth, next] = &mut self.batches;
        latest.due = due;

        read.joins.clear();
        read.turns.clear();
        for task in calendar.peek(read.due) {
            match task {
                Task::Arrive(at, frame) => {
                    buffers.prefetch(frame);
                    let lane = match *at == frame.leaf() {
                        true => Some(LaneId::uplink(trunks, frame.to).reverse()),
                        false => routes.pick(*at, frame.leaf(), draw, frame.flow),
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
