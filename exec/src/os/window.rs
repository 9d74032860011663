//! A copy of some of another process's memory, and how far ahead to read into it.

use std::ops::Range;

pub(crate) const PAGE: u64 = 4096;
/// The most to read ahead or hold back. More would fall out of the processor's cache.
pub(super) const BATCH: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Window {
    pub range: Range<u64>,
    /// At least as long as the range.
    pub bytes: Vec<u8>,
    /// Where the last read ended. A message that spans several turns goes on from there.
    next: u64,
    /// How far reading has advanced in this turn, and in the last in which it did.
    advance: u64,
    expected: u64,
}

impl Window {
    #[inline]
    pub fn holds(&self, wanted: &Range<u64>) -> bool {
        self.range.start <= wanted.start && wanted.end <= self.range.end
    }

    /// The bytes of a range that it holds.
    #[inline]
    pub fn read(&mut self, wanted: &Range<u64>) -> &[u8] {
        self.advance += wanted.end.saturating_sub(self.next.max(wanted.start));
        self.next = wanted.end;
        &self.bytes
            [(wanted.start - self.range.start) as usize..(wanted.end - self.range.start) as usize]
    }

    /// Takes in bytes that are written at `addr`, some of which it holds. The checker reads each
    /// buffer that is about to be filled, so to forget them would cost a system call a message.
    pub fn patch(&mut self, addr: u64, bytes: &[u8]) {
        let start = addr.max(self.range.start);
        let len = ((addr + bytes.len() as u64).min(self.range.end) - start) as usize;
        self.bytes[(start - self.range.start) as usize..][..len]
            .copy_from_slice(&bytes[(start - addr) as usize..][..len]);
    }

    pub fn leads_up_to(&self, addr: u64) -> bool {
        addr == self.next || (self.range.start + 1..=self.range.end).contains(&addr)
    }

    /// How much to fetch: what this turn has yet to read if it is like the last, and beyond that
    /// twice as much each time.
    pub fn reach(&self) -> u64 {
        self.expected.abs_diff(self.advance).min(BATCH as u64)
    }

    /// Gives it over to reading somewhere else.
    pub fn restart(&mut self) {
        (self.next, self.advance, self.expected) = (0, 0, 0);
    }

    /// Forgets the bytes, since a program is about to run.
    #[inline]
    pub fn end_turn(&mut self) {
        self.range = 0..0;
        if self.advance > 0 {
            // A little too much costs less than a second system call.
            self.expected = std::mem::take(&mut self.advance) * 9 / 8;
        }
    }
}
