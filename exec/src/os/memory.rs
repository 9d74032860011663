//! DMA into another process.
//!
//! A system call costs as much as copying 16 KiB, and no program runs while the fabric does. So
//! reads look ahead and are kept, and writes are held back, until a program is about to run.

use std::cell::{RefCell, RefMut};

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use verbsim_sim::guest::{Span, Stale};

use super::Pid;
use super::direct::Directs;
use super::maps::{self, Area};
use super::peek::{self, piece};
use super::window::{BATCH, PAGE, Window};

const WINDOWS: usize = 8;
const MOST_PIECES: usize = libc::UIO_MAXIOV as usize;

/// The processes whose memory the adapter has reached since it was last synchronised.
pub(crate) type Touched = Rc<RefCell<Vec<Pid>>>;

/// Memory that the process no longer has, and why if that is known.
pub(crate) type Unmapped = (Span, Option<Stale>);

/// Writes to shared pages whose mapping cannot, even by force.
pub(crate) trait Detour {
    /// The bytes start where the area does.
    fn write(&self, area: &Area, bytes: &[u8]) -> io::Result<()>;
}

#[derive(Clone)]
pub(crate) struct SharedMemory(Rc<RefCell<RemoteMemory>>);

#[derive(Default)]
pub(crate) struct RemoteMemory {
    /// Any live thread of the process.
    thread: Pid,
    /// These are reached in no other way.
    pub directs: Directs,
    windows: [Window; WINDOWS],
    next_window: usize,
    held: Vec<u8>,
    pieces: Vec<libc::iovec>,
    /// Covers all the pieces.
    held_range: Range<u64>,
    /// The list to put the process on at the adapter's first access, and whether it is there.
    list: Touched,
    pid: Pid,
    is_listed: bool,
    /// The first memory that turned out not to be mapped.
    unmapped: Option<Unmapped>,
    /// Why the process cannot be reached at all, though it is there.
    refusal: Option<io::Error>,
    detour: Option<Rc<dyn Detour>>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn range_of(span: Span) -> Range<u64> {
    span.addr..span.addr.saturating_add(span.len as u64)
}

impl SharedMemory {
    pub fn new(pid: Pid, list: Touched, detour: Option<Rc<dyn Detour>>) -> Self {
        let memory = RemoteMemory { thread: pid, pid, list, detour, ..RemoteMemory::default() };
        Self(Rc::new(RefCell::new(memory)))
    }

    pub fn get(&self) -> RefMut<'_, RemoteMemory> {
        self.0.borrow_mut()
    }
}

impl RemoteMemory {
    /// Writes what was held back, and forgets what was read. Gives the refusal and the unmapped memory
    /// that there has been since the last time.
    #[inline]
    pub fn synchronise(&mut self) -> (Option<io::Error>, Option<Unmapped>) {
        self.flush();
        self.windows.iter_mut().for_each(Window::end_turn);
        self.is_listed = false;
        (self.refusal.take(), self.unmapped.take())
    }

    pub fn reach_through(&mut self, live_thread: Pid) {
        self.thread = live_thread;
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// A thread by which to reach the process.
    pub fn thread(&self) -> Pid {
        self.thread
    }

    /// Call it before memory that the process may share is reached in another way.
    pub fn step_aside(&mut self) {
        if self.is_listed {
            self.flush();
            self.windows.iter_mut().for_each(|window| window.range = 0..0);
        }
    }

    pub fn note_unmapped(&mut self, span: Span, stale: Option<Stale>) {
        self.enlist();
        self.unmapped.get_or_insert((span, stale));
    }

    pub fn note_refusal(&mut self, why: io::Error) {
        self.enlist();
        self.refusal = Some(why);
    }

    #[inline]
    pub fn enlist(&mut self) {
        if !std::mem::replace(&mut self.is_listed, true) {
            self.list.borrow_mut().push(self.pid);
        }
    }

    /// Gives the number of bytes moved; or `None` if the process is out of reach.
    fn outcome(&mut self, result: io::Result<usize>) -> Option<usize> {
        let Err(error) = result else { return result.ok() };
        match error.raw_os_error() {
            Some(libc::EFAULT) => return Some(0),
            Some(libc::ESRCH) => {}
            _ => self.refusal = Some(error),
        }
        None
    }

    fn flush(&mut self) {
        let (mut first, mut offset) = (0, 0);
        while let rest @ [_, ..] = &self.pieces[first..] {
            let result = peek::Memory(self.thread).writev(rest, &self.held[offset..]);
            let Some(mut written) = self.outcome(result) else { break };
            // It stops at a fault, and the pieces after that one are still due.
            for piece in &self.pieces[first..] {
                (first, offset) = (first + 1, offset + piece.iov_len);
                let Some(more) = written.checked_sub(piece.iov_len) else {
                    let addr = (piece.iov_base.addr() + written) as u64;
                    let missed = &self.held[offset - (piece.iov_len - written)..offset];
                    match self.force(addr, missed) {
                        Ok(true) => {}
                        Ok(false) => {
                            self.unmapped.get_or_insert((Span { addr, len: missed.len() }, None));
                        }
                        Err(why) => self.refusal = Some(why),
                    }
                    break;
                };
                written = more;
            }
        }
        self.pieces.clear();
        self.held.clear();
        self.held_range = 0..0;
    }

    /// An adapter ignores `mprotect` once pages are pinned. Says whether all were mapped.
    #[cold]
    fn force(&self, addr: u64, bytes: &[u8]) -> io::Result<bool> {
        let (range, mut written) = (range_of(Span { addr, len: bytes.len() }), 0);
        for area in maps::overlapping(self.thread, &range).iter().map(|it| it.within(&range)) {
            let Range { start, end } = area.range;
            let part = &bytes[(start - addr) as usize..(end - addr) as usize];
            let forced = || peek::Memory(self.thread).by_force()?.write_all_at(part, start);
            match self.detour.as_ref().filter(|_| area.is_shared && !area.is_writable) {
                Some(detour) => detour.write(&area, part)?,
                None if forced().is_err() => continue,
                None => {}
            }
            written += part.len();
        }
        Ok(written == bytes.len())
    }

    pub fn write(&mut self, mut addr: u64, mut bytes: &[u8]) {
        self.enlist();
        while !bytes.is_empty() {
            let len = match self.directs.first_part(addr, bytes.len()) {
                Ok(part) => {
                    part.copy_from_slice(&bytes[..part.len()]);
                    part.len()
                }
                Err(len) => {
                    self.hold_back(Span { addr, len }, &bytes[..len]);
                    len
                }
            };
            (addr, bytes) = (addr + len as u64, &bytes[len..]);
        }
    }

    #[inline]
    fn hold_back(&mut self, span: Span, bytes: &[u8]) {
        let range = range_of(span);
        for window in self.windows.iter_mut().filter(|window| overlap(&window.range, &range)) {
            window.patch(span.addr, bytes);
        }
        if self.held.len() >= BATCH || self.pieces.len() == MOST_PIECES {
            self.flush();
        }
        self.held_range = match self.pieces.is_empty() {
            true => range,
            false => self.held_range.start.min(range.start)..self.held_range.end.max(range.end),
        };
        self.held.extend_from_slice(bytes);
        match self.pieces.last_mut() {
            Some(last) if (last.iov_base.addr() + last.iov_len) as u64 == span.addr => {
                last.iov_len += span.len;
            }
            _ => self.pieces.push(piece(span.addr, span.len)),
        }
    }

    /// Appends the span's bytes, or zeros. The error says whether the process itself was in reach.
    pub fn read(&mut self, mut span: Span, into: &mut Vec<u8>) -> Result<(), bool> {
        let mut outcome = Ok(());
        self.enlist();
        while span.len > 0 {
            let len = match self.directs.first_part(span.addr, span.len) {
                Ok(part) => {
                    into.extend_from_slice(part);
                    part.len()
                }
                Err(len) => {
                    outcome = outcome.and(self.read_window(Span { len, ..span }, into));
                    len
                }
            };
            span = Span { addr: span.addr + len as u64, len: span.len - len };
        }
        outcome
    }

    #[inline]
    fn read_window(&mut self, span: Span, into: &mut Vec<u8>) -> Result<(), bool> {
        let wanted = range_of(span);
        let holds = |window: &Window| window.holds(&wanted);
        let found = self.windows.iter().position(holds).or_else(|| self.fetch(&wanted));
        let Some(window) = found.map(|index| &mut self.windows[index]).filter(|it| holds(it))
        else {
            into.resize(into.len() + span.len, 0);
            return Err(found.is_some());
        };
        into.extend_from_slice(window.read(&wanted));
        Ok(())
    }

    /// Fills a window from `wanted` on.
    fn fetch(&mut self, wanted: &Range<u64>) -> Option<usize> {
        let leads_up = |window: &Window| window.leads_up_to(wanted.start);
        let index = self.windows.iter().position(leads_up).unwrap_or_else(|| {
            self.next_window = (self.next_window + 1) % WINDOWS;
            self.windows[self.next_window].restart();
            self.next_window
        });
        self.windows[index].range = 0..0;
        let ahead = wanted.start.saturating_add(self.windows[index].reach());
        let range = wanted.start..wanted.end.max(ahead).checked_next_multiple_of(PAGE)?;
        if overlap(&range, &self.held_range) {
            self.flush();
        }
        let (bytes, len) = (&mut self.windows[index].bytes, (range.end - range.start) as usize);
        bytes.resize(len.max(bytes.len()), 0);
        let result = peek::Memory(self.thread).readv(&[piece(range.start, len)], &mut bytes[..len]);
        let mut read = self.outcome(result)?;
        let needed = (wanted.end - wanted.start) as usize;
        if read < needed
            && let Ok(all) = peek::Memory(self.thread).by_force()
            && all.read_exact_at(&mut self.windows[index].bytes[..needed], range.start).is_ok()
        {
            read = needed;
        }
        self.windows[index].range = range.start..range.start + read as u64;
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SIZE: usize = 600_000;

    fn own_memory() -> SharedMemory {
        SharedMemory::new(std::process::id() as Pid, Touched::default(), None)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn batching_never_shows(
            steps in prop::collection::vec((any::<Option<u8>>(), 0..SIZE / 2, 1..5000usize, 1..50usize), 1..40),
        ) {
            let (mut real, mut model) = (vec![0u8; SIZE], vec![0u8; SIZE]);
            let (base, memory) = (real.as_mut_ptr().expose_provenance(), own_memory());
            for (fill, start, len, packets) in steps {
                for at in (start..).step_by(len).take(packets) {
                    let (span, mut read) = (Span { addr: (base + at) as u64, len }, Vec::new());
                    if let Some(byte) = fill {
                        model[at..at + len].fill(byte);
                        memory.get().write(span.addr, &model[at..at + len]);
                    } else {
                        memory.get().read(span, &mut read).unwrap();
                        prop_assert!(read == model[at..at + len]);
                    }
                    // Now and then the program runs, and changes what comes next.
                    if at % 7 == 0 {
                        memory.get().synchronise();
                        model[at + len] ^= 0x55;
                        std::hint::black_box(&mut real)[at + len] ^= 0x55;
                    }
                }
            }
            memory.get().synchronise();
            prop_assert!(*std::hint::black_box(&mut real) == model);
        }
    }

    #[test]
    fn protected_pages_are_still_reached() {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks the address.
        let page = unsafe { libc::mmap(ptr::null_mut(), 4096, libc::PROT_NONE, flags, -1, 0) };
        let (span, memory) = (Span { addr: page.addr() as u64 + 5, len: 3 }, own_memory());
        memory.get().write(span.addr, &[1, 2, 3]);
        assert!(memory.get().synchronise().1.is_none());
        let mut read = Vec::new();
        memory.get().read(span, &mut read).unwrap();
        assert_eq!(read, [1, 2, 3]);
        assert!(memory.get().unmapped.is_none());
    }

    #[test]
    fn a_write_to_unmapped_memory_is_noted_and_spares_the_others() {
        let (mut real, memory) = ([0u8; 2], own_memory());
        let base = real.as_mut_ptr().expose_provenance() as u64;
        let spans = [base, 8, base + 1].map(|addr| Span { addr, len: 1 });
        spans.into_iter().zip(1..).for_each(|(span, byte)| memory.get().write(span.addr, &[byte]));
        let (_, unmapped) = memory.get().synchronise();
        assert_eq!(*std::hint::black_box(&mut real), [1, 3]);
        assert_eq!(unmapped.map(|(span, _)| span.addr), Some(8));
    }
}
