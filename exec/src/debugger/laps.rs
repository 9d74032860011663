//! Notices a thread that gdb keeps stopping in a spin.
//!
//! Such a thread never has the long turn in which a spin is found, so nothing that it waits for could
//! happen. Once it comes back to the very same state, it is let go unseen, to be parked as usual.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::os::{Memory, maps};
use crate::tracee::Snapshot;

/// Larger areas are taken to be buffers and reserves, which no loop counts its laps in.
const LARGEST_AREA: u64 = 16 << 20;
const MOST_STATES: usize = 1 << 16;

/// For each state of the registers in this turn: how often it came, and the memory's digest then.
#[derive(Default)]
pub(super) struct Laps(BTreeMap<u64, (u64, u64)>);

impl Laps {
    /// Notes a stop, and says whether nothing has changed since an earlier one.
    pub fn has_come_round(&mut self, memory: Memory, (it, vectors): &Snapshot) -> bool {
        let mut hasher = DefaultHasher::new();
        [it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp, it.rsp, it.rip].hash(&mut hasher);
        ([it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15], vectors).hash(&mut hasher);
        if self.0.len() > MOST_STATES {
            self.0.clear();
        }
        let (count, digest) = self.0.entry(hasher.finish()).or_default();
        *count += 1;
        // Reading all memory is slow, so it is done ever more seldom.
        match *count {
            ..4 => false,
            n if n.is_power_of_two() => {
                *digest = digest_of(memory);
                false
            }
            n => (n - 1).is_power_of_two() && *digest == digest_of(memory),
        }
    }
}

fn digest_of(memory: Memory) -> u64 {
    let (mut hasher, mut bytes) = (DefaultHasher::new(), Vec::new());
    for area in maps::overlapping(memory.0, &(0..u64::MAX)) {
        let len = area.range.end - area.range.start;
        if area.is_writable && len <= LARGEST_AREA {
            bytes.resize(len as usize, 0);
            let read = memory.gather(&[(area.range.start, bytes.len())], &mut bytes);
            hasher.write(&bytes[..read]);
        }
    }
    hasher.finish()
}
