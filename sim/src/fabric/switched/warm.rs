//! Bringing into the cache what a batch of tasks will need. On a large fabric nearly every read
//! misses, and here those of many tasks overlap, where each task by itself would wait for one after
//! another.

use std::hint::black_box;

use smallvec::SmallVec;

use super::{Network, Task};

/// A smaller fabric stays in the cache.
const FEWEST_LANES: usize = 1024;

impl Network {
    #[inline(always)]
    pub(super) fn warm(&mut self, tasks: &[Task]) {
        if self.lanes.len() < FEWEST_LANES {
            return;
        }
        // Each pass follows the pointers that the one before has fetched.
        let mut lanes = SmallVec::<[_; 64]>::new();
        for task in tasks {
            match task {
                Task::Arrive(at, frame) => {
                    self.buffers.warm(frame);
                    lanes.extend(self.next_lane(*at, frame.to, frame.leaf(), frame.flow));
                }
                Task::Land(frame) => {
                    let packet = &frame.packet;
                    black_box((
                        packet.route.sl,
                        packet.ext.dma_len,
                        packet.payload.len(),
                        packet.psn,
                        packet.has_follower,
                    ));
                }
                Task::Turn(lane) => lanes.push(*lane),
                _ => {}
            }
        }
        lanes.retain(|lane| self.lanes[*lane].warm());
        black_box(lanes.iter().filter(|lane| self.lanes[**lane].ends().is_some()).count());
        for [first, last] in lanes.iter().filter_map(|lane| self.lanes[*lane].ends()) {
            self.buffers.warm(first);
            black_box(last.len);
        }
    }
}
