//! Moves the pages of a busy region onto a file that this process maps too, so that DMA is a plain copy.
//!
//! The program's own mapping waits at a remote address, emptied. It is put back, with the bytes of that
//! moment, before any call that could tell private memory from shared. So `fork`, `madvise`, `mremap`
//! and the rest act on what the program mapped, and a run is the same either way.
// The calls' numbers are libc's.
#![allow(non_upper_case_globals)]

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::AsFd;

use libc::*;

use super::spare::remote_address;
use super::table::{Kind, Piece, Place};
use super::{Pins, ProcessMemory};
use crate::os::maps::{self, Area};
use crate::os::{Direct, PAGE, Pid, Syscall};
use crate::tracee::{Abort, Injector, Result, Tracee};

/// Smaller regions gain little, and the pages of larger ones might not fit twice.
const SIZES: Range<u64> = 64 << 10..1 << 30;
/// To move a region and put it back costs about as much as this traffic: a multiple of its size, and more.
const BUSY: (u64, u64) = (4, 4 << 20);
/// Each takes up to four of the mappings that a process may have.
const MOST_MOVED: usize = 256;
const TO_ADDRESS: u64 = (MREMAP_MAYMOVE | MREMAP_FIXED) as u64;

/// Pages that have been moved.
pub(super) struct Moved {
    range: Range<u64>,
    /// Where the program's own mapping is meanwhile.
    aside: u64,
    is_heap: bool,
}

impl Moved {
    fn could_be_noticed_by(&self, call: &Syscall) -> bool {
        let [a, b, c, _, e, _] = call.args;
        let meets = |start: u64, len: u64| {
            start < self.range.end && self.range.start < start.saturating_add(len.max(1))
        };
        match call.number {
            SYS_munmap | SYS_mmap | SYS_madvise | SYS_mprotect | SYS_pkey_mprotect => meets(a, b),
            SYS_mremap => meets(a, b) || meets(e, c),
            SYS_brk => self.is_heap && (1..self.range.end).contains(&a),
            SYS_clone => a as c_int & CLONE_THREAD == 0,
            number => matches!(number, SYS_fork | SYS_vfork | SYS_shmat | SYS_process_madvise),
        }
    }
}

fn is_plain(area: &Area) -> bool {
    let is_data = area.is_readable && area.is_writable && !area.is_executable;
    is_data && !area.is_shared && area.device == 0 && area.name.as_os_str() != "[stack]"
}

impl Pins {
    #[inline]
    pub(super) fn count_traffic(&self, piece: &Piece, len: usize) {
        let (region, size) = (&piece.region, piece.region.span.len as u64);
        region.traffic.update(|traffic| traffic + len as u64);
        if SIZES.contains(&size) && region.traffic.get() > BUSY.0 * size + BUSY.1 {
            self.note_busy(piece);
        }
    }

    #[cold]
    fn note_busy(&self, piece: &Piece) {
        let region = &piece.region;
        region.traffic.set(0);
        let (Kind::Anonymous, Place::Mapped(_, memory, at)) = (&piece.kind, &piece.place) else {
            return;
        };
        // The pages at its ends may hold other things.
        let (first, last) = (region.span.addr, region.span.addr + region.span.len as u64);
        let pages = first.next_multiple_of(PAGE).max(*at)..(last - last % PAGE).min(at + piece.len);
        if !pages.is_empty() && !memory.get().directs.contains(pages.start) {
            self.busy.borrow_mut().push((memory.get().pid(), pages));
        }
    }

    /// A process, and pages of its that are worth moving.
    #[inline]
    pub fn take_busy(&self) -> Option<(Pid, Range<u64>)> {
        self.busy.borrow_mut().pop()
    }
}

impl ProcessMemory {
    /// Moves what it can of some pages, with the help of a thread that may be held. Nothing may be
    /// held back for them, and no other process may have the address space.
    pub fn move_pages(&self, thread: &Tracee, pages: &Range<u64>) -> Result<()> {
        const SYSCALL: u16 = 0x050F;
        let (tid, memory) = (thread.tid(), thread.memory());
        if self.own.must_stay.get() || memory.read::<u16>(thread.call().ip - 2)? != SYSCALL {
            return Ok(());
        }
        for area in maps::overlapping(tid, pages).iter().filter(|area| is_plain(area)) {
            let range = area.within(pages).range;
            let has_room = self.remote.get().directs.count() < MOST_MOVED;
            let Some(aside) = remote_address(tid, range.end - range.start).filter(|_| has_room)
            else {
                break;
            };
            // The parts of a mapping join again only if it had been written before it was split.
            memory.write(range.start, &memory.read::<u8>(range.start)?)?;
            let (direct, file) = Direct::copy(memory, range.clone())?;
            let moved = Moved { range, aside, is_heap: area.is_heap() };
            if thread.inject_before_call(|it| swap_in(it, it.receive(file.as_fd())?, &moved))? {
                self.remote.get().directs.insert(direct);
                self.own.moved.borrow_mut().push(moved);
            }
        }
        Ok(())
    }

    /// Call it when a thread has made a call, before that is served.
    #[inline]
    pub fn hide_moves(&self, thread: &Tracee) -> Result<()> {
        if self.own.moved.borrow().is_empty() {
            return Ok(());
        }
        self.put_back(thread, |moved| moved.could_be_noticed_by(&thread.call()))
    }

    /// Call it before a thread's call shows it all its mappings.
    pub fn undo_moves(&self, thread: &Tracee) -> Result<()> {
        self.put_back(thread, |_| true)
    }

    /// The same, before a call after which the kernel may use pages at any time.
    pub fn forbid_moves(&self, thread: &Tracee) -> Result<()> {
        self.own.must_stay.set(true);
        self.undo_moves(thread)
    }

    fn put_back(&self, thread: &Tracee, is_meant: impl Fn(&Moved) -> bool) -> Result<()> {
        let meant: Vec<_> = self.own.moved.borrow_mut().extract_if(.., |it| is_meant(it)).collect();
        if meant.is_empty() {
            return Ok(());
        }
        self.pins.step_aside();
        for Moved { range, aside, .. } in meant {
            let (direct, len) =
                (self.remote.get().directs.remove(range.start), range.end - range.start);
            let args = [aside, len, len, TO_ADDRESS, range.start];
            let result = thread.inject_before_call(|it| it.call_caught(SYS_mremap, &args))?;
            let returned = match result {
                0.. => direct.copy_back(thread.memory()),
                _ => Err(std::io::Error::from_raw_os_error(-result as c_int)),
            };
            if let Err(why) = returned {
                self.remote.get().note_refusal(why);
                return Err(Abort::Gone);
            }
        }
        thread.reissue().map(drop)
    }
}

/// Has a thread put a descriptor's pages in the place of its own. Says whether the kernel let it.
fn swap_in(thread: &Injector<'_>, fd: i64, moved: &Moved) -> Result<bool> {
    let Ok(fd) = u64::try_from(fd) else { return Ok(false) };
    let (start, aside, len) = (moved.range.start, moved.aside, moved.range.end - moved.range.start);
    let mut has_swapped =
        thread.call_caught(SYS_mremap, &[start, len, len, TO_ADDRESS, aside])? >= 0;
    if has_swapped {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED);
        has_swapped =
            thread.call_caught(SYS_mmap, &[start, len, access as u64, flags as u64, fd])? >= 0;
        match has_swapped {
            true => thread.call_caught(SYS_madvise, &[aside, len, MADV_DONTNEED as u64])?,
            false => thread.call_caught(SYS_mremap, &[aside, len, len, TO_ADDRESS, start])?,
        };
    }
    thread.call(SYS_close, &[fd]).map(|_| has_swapped)
}
