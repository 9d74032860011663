//! `ibv_fork_init`, after which a child gets no page that holds a registered byte.
//!
//! That is how rdma-core acts up to release 50. Later ones do nothing where the kernel needs no help.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::lock::Lock;
use crate::prelude::*;

const PAGE: usize = 4096;
const MADV_DONTFORK: usize = 10;
const MADV_DOFORK: usize = 11;

enum Safety {
    Undecided,
    /// Memory has been registered without it.
    TooLate,
    /// How many regions have the pages from each address up to the next.
    On(BTreeMap<usize, usize>),
}

static SAFETY: Lock<Safety> = Lock::new(Safety::Undecided);

fn is_asked_for() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| value != "0");
    is_set("RDMAV_FORK_SAFE") || is_set("IBV_FORK_SAFE")
}

/// Counts one region more or less on some pages, and gives those that come to have one, or none.
fn count(
    counts: &mut BTreeMap<usize, usize>,
    pages: Range<usize>,
    more: bool,
) -> Vec<Range<usize>> {
    let before = |counts: &BTreeMap<_, _>, at| counts.range(..at).next_back().map_or(0, |it| *it.1);
    for edge in [pages.start, pages.end] {
        let count = before(counts, edge);
        counts.entry(edge).or_insert(count);
    }
    let edges: Vec<_> = counts.range(pages.start..=pages.end).map(|(edge, _)| *edge).collect();
    let mut flipped = Vec::new();
    for (part, count) in edges.windows(2).zip(counts.range_mut(pages.clone()).map(|it| it.1)) {
        let was = std::mem::replace(count, if more { *count + 1 } else { count.saturating_sub(1) });
        flipped.extend(((was == 0) != (*count == 0)).then_some(part[0]..part[1]));
    }
    for edge in [pages.start, pages.end] {
        if counts.get(&edge) == Some(&before(counts, edge)) {
            counts.remove(&edge);
        }
    }
    flipped
}

fn advise(start: *mut c_void, length: usize, advice: usize) -> Result<(), Errno> {
    let end = start.addr().checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE));
    let Some(end) = end.filter(|_| length > 0) else { return Ok(()) };
    let parts = SAFETY.with(|safety| {
        if let Safety::Undecided = safety {
            *safety = if is_asked_for() { Safety::On(BTreeMap::new()) } else { Safety::TooLate };
        }
        let Safety::On(counts) = safety else { return Vec::new() };
        count(counts, start.addr() / PAGE * PAGE..end, advice == MADV_DONTFORK)
    });
    // SAFETY: this advice changes no memory.
    let advise = |it: &Range<usize>| unsafe { syscall!(MADVISE, it.start, it.len(), advice) };
    // A part that is no longer mapped must not keep the others from their advice.
    parts.iter().filter_map(|part| advise(part).err()).max().map_or(Ok(()), Err)
}

/// Keeps memory from children, unless `register` then fails.
pub fn withholding<T>(
    start: *mut c_void,
    length: usize,
    register: impl FnOnce() -> Result<T, Errno>,
) -> Result<T, Errno> {
    let why = "ibv_fork_init is in force, and madvise could not keep the range from children";
    let advised = advise(start, length, MADV_DONTFORK).map_err(|it| refuse("ibv_reg_mr", it, why));
    let registered = advised.and_then(|()| register());
    registered.inspect_err(|_| _ = advise(start, length, MADV_DOFORK))
}

exports! {
    /// The kernel gives a child copies of pinned pages, so a parent's regions are safe either way.
    pub extern "C" fn ibv_is_fork_initialized() -> u32 {
        c::IBV_FORK_UNNEEDED
    }

    pub extern "C" fn ibv_fork_init() -> c_int {
        let is_too_late = SAFETY.with(|safety| {
            if let Safety::Undecided = safety {
                *safety = Safety::On(BTreeMap::new());
            }
            matches!(safety, Safety::TooLate)
        });
        if is_too_late { refuse("ibv_fork_init", sys::EINVAL, "memory has already been registered") } else { 0 }
    }

    pub extern "C" fn ibv_dontfork_range(start: *mut c_void, length: usize) -> c_int {
        or_minus_one(withholding(start, length, || Ok(())))
    }

    pub extern "C" fn ibv_dofork_range(start: *mut c_void, length: usize) -> c_int {
        or_minus_one(advise(start, length, MADV_DOFORK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_given_back_with_its_last_region() {
        let mut counts = BTreeMap::new();
        let mut step =
            |pages, more| Vec::from_iter(count(&mut counts, pages, more).into_iter().flatten());
        assert_eq!(step(1..4, true), [1, 2, 3]);
        assert_eq!(step(3..6, true), [4, 5]);
        assert_eq!(step(1..4, false), [1, 2]);
        assert_eq!(step(3..6, false), [3, 4, 5]);
        assert!(counts.is_empty(), "{counts:?}");
    }
}
