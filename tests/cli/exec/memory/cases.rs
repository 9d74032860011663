//! The C programs whose cases run both on the simulator and on Soft-RoCE.

pub struct Program {
    pub source: &'static str,
    /// Each is `stale_CALL`, and uses pages that the process lost to that call.
    pub stale: &'static [&'static str],
    pub correct: &'static [&'static str],
}

pub const PINS: Program = Program {
    source: concat!(include_str!("rig.h"), include_str!("pins.c")),
    stale: &["mmap", "munmap", "madvise", "mremap", "brk", "shmdt"],
    correct: &[
        "evicted_in_time",
        "moved_and_protected",
        "shared_in_other_ways",
        "shared_with_a_child",
        "registered_twice",
        "protections",
        "locked_memory",
        "fork_copies",
        "fork_init_withholds",
    ],
};

pub const SHARED: Program = Program {
    source: concat!(include_str!("rig.h"), include_str!("shared.c")),
    stale: &["ftruncate", "truncate", "open", "creat", "fallocate", "madvise", "shmat", "munmap"],
    correct: &[
        "renamed",
        "descriptor_on_its_way",
        "protected",
        "protected_and_sealed",
        "protected_over_and_over",
        "only_a_reader_is_left",
        "only_a_child_reads",
        "detached_for_a_while",
        "cut_nearby",
        "rearranged",
    ],
};

pub const LIFETIMES: Program = Program {
    source: concat!(include_str!("rig.h"), include_str!("lifetimes.c")),
    stale: &[],
    correct: &["closing_destroys", "closing_unlocks", "refusals_are_handled"],
};

pub const ALL: [Program; 3] = [PINS, SHARED, LIFETIMES];
