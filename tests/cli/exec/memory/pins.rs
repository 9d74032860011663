//! The cases of `pins.c`, which run both on the simulator and on Soft-RoCE.

pub const SOURCE: &str = concat!(include_str!("rig.h"), include_str!("pins.c"));

/// Each uses pages that the process lost to the call in its name.
pub const STALE: [&str; 6] =
    ["stale_mmap", "stale_munmap", "stale_madvise", "stale_mremap", "stale_brk", "stale_shmdt"];

pub const CORRECT: [&str; 9] = [
    "evicted_in_time",
    "moved_and_protected",
    "shared_in_other_ways",
    "shared_with_a_child",
    "registered_twice",
    "protections",
    "locked_memory",
    "fork_copies",
    "fork_init_withholds",
];
