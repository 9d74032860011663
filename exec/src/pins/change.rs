//! What a system call does to the pages at a process's addresses. Its arguments are untrusted.
// The calls' numbers are libc's.
#![allow(non_upper_case_globals)]

use std::ffi::c_int;
use std::ops::Range;

use libc::*;
use verbsim_sim::guest::USER_ADDRESSES;

use crate::os::{Memory, PAGE, Pid, Segment, Syscall, maps};

const MADV_GUARD_INSTALL: c_int = 102;
/// The advice with which a process gives pages up. `MADV_FREE` spares those that are pinned.
const DISCARDS: [u32; 4] = [
    MADV_DONTNEED as u32,
    MADV_DONTNEED_LOCKED as u32,
    MADV_GUARD_INSTALL as u32,
    MADV_REMOVE as u32,
];

/// What becomes of the pages in a range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Unmapped,
    /// The mapping stays, and gets new pages unless it is shared.
    Discarded,
    /// It gets new ones even then.
    Removed,
    /// They go to the address that the call gives.
    Moved,
    /// They stay, and the process can no longer write them.
    Protected,
}

pub(crate) struct Change {
    pub call: &'static str,
    pub parts: Vec<(Range<u64>, Fate)>,
}

/// Whether a call is caught for no other reason than its [`Change`].
#[inline]
pub(crate) fn only_changes_memory(call: &Syscall) -> bool {
    match call.number {
        SYS_mmap => call.args[2] != (PROT_READ | PROT_EXEC) as u64,
        SYS_mprotect | SYS_pkey_mprotect | SYS_shmat | SYS_process_madvise => true,
        SYS_remap_file_pages => true,
        number => matches!(number, SYS_munmap | SYS_mremap | SYS_madvise | SYS_brk | SYS_shmdt),
    }
}

/// Whether a call takes pages from their file, and so from other processes too.
pub(super) fn removes(call: &Syscall) -> bool {
    match call.number {
        SYS_madvise => advised(call.args[2]) == Fate::Removed,
        SYS_process_madvise => advised(call.args[3]) == Fate::Removed,
        _ => false,
    }
}

/// The whole pages that a call takes these arguments for. There are none if it refuses them.
fn pages(start: u64, len: u64) -> Range<u64> {
    let end =
        start.checked_add(len).filter(|end| *end <= USER_ADDRESSES && start.is_multiple_of(PAGE));
    end.map_or(0..0, |end| start..end.next_multiple_of(PAGE))
}

impl Change {
    /// What a call of this thread will do if it succeeds, unless it is of another kind. The heap
    /// matters only below `heap_end`.
    pub fn of(tid: Pid, call: &Syscall, heap_end: u64) -> Option<Self> {
        let [start, len, third, flags, target, _] = call.args;
        let unmaps = |range| vec![(range, Fate::Unmapped)];
        let (call, mut parts) = match call.number {
            SYS_munmap => ("munmap", unmaps(pages(start, len))),
            SYS_mmap if flags as c_int & MAP_FIXED != 0 => ("mmap", unmaps(pages(start, len))),
            SYS_remap_file_pages => {
                ("remap_file_pages", unmaps(pages(start - start % PAGE, len - len % PAGE)))
            }
            SYS_madvise if discards(third) => {
                ("madvise", vec![(pages(start, len), advised(third))])
            }
            // The kernel takes such advice only about the caller's own memory.
            SYS_process_madvise if discards(flags) && third <= UIO_MAXIOV as u64 => {
                let list = Memory(tid).read_list::<[u64; 2]>(len, third).ok()?;
                let parts = list.iter().map(|[start, len]| (pages(*start, *len), advised(flags)));
                ("process_madvise", parts.collect())
            }
            SYS_mprotect | SYS_pkey_mprotect if third as c_int & PROT_WRITE == 0 => {
                ("mprotect", vec![(pages(start, len), Fate::Protected)])
            }
            SYS_shmat => {
                let size = Segment::of(tid, start as c_int).ok()?.size().ok()??;
                ("shmat", unmaps(pages(len - len % PAGE, size)))
            }
            SYS_mremap => {
                let (kept, is_fixed) =
                    (pages(start, len.min(third)), flags as c_int & MREMAP_FIXED != 0);
                let mut parts = unmaps(kept.end..pages(start, len).end);
                parts.extend(is_fixed.then(|| (pages(target, third), Fate::Unmapped)));
                parts.push((kept.clone(), Fate::Moved));
                ("mremap", if kept.is_empty() && len > 0 { Vec::new() } else { parts })
            }
            SYS_brk => ("brk", unmaps(heap_above(tid, start, heap_end))),
            SYS_shmdt => ("shmdt", unmaps(segment_at(tid, start))),
            _ => return None,
        };
        parts.retain(|(range, _)| !range.is_empty());
        Some(Self { call, parts })
    }

    /// Drops the parts that a call did not come to, if it stopped after so many bytes.
    pub fn stop_after(&mut self, mut bytes: u64) {
        self.parts.retain(|(range, _)| {
            let is_done = bytes > 0;
            bytes = bytes.saturating_sub(range.end - range.start);
            is_done
        });
    }
}

fn discards(advice: u64) -> bool {
    DISCARDS.contains(&(advice as u32))
}

fn advised(advice: u64) -> Fate {
    if advice as c_int == MADV_REMOVE { Fate::Removed } else { Fate::Discarded }
}

/// What a new break takes from the heap.
fn heap_above(tid: Pid, new_break: u64, heap_end: u64) -> Range<u64> {
    let start = new_break.checked_next_multiple_of(PAGE).filter(|it| (1..heap_end).contains(it));
    let Some(start) = start else { return 0..0 };
    let areas = maps::overlapping(tid, &(start..heap_end));
    let heap = areas.iter().take_while(|area| area.is_heap());
    heap.last().map_or(0..0, |last| start..last.range.end)
}

/// The System V segment that is attached at an address.
fn segment_at(tid: Pid, start: u64) -> Range<u64> {
    let areas = maps::overlapping(tid, &(start..USER_ADDRESSES));
    let is_next = |it: &&maps::Area| {
        let is_in_place = it.range.start.checked_sub(start) == Some(it.offset);
        is_in_place && it.is_shared && (it.device, it.inode) == (areas[0].device, areas[0].inode)
    };
    areas.iter().take_while(is_next).last().map_or(0..0, |last| start..last.range.end)
}
