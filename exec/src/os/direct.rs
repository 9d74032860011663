//! Pages of a program's that this process has mapped too.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{MemfdFlags, SealFlags};

use super::mapping::Mapping;
use super::peek::Memory;
use super::window::{BATCH, PAGE};

pub(crate) struct Direct {
    /// Where the program has them.
    pub range: Range<u64>,
    mapping: Mapping,
}

impl Direct {
    /// Copies whole pages of a process to a new file, which it must then map in their place.
    pub fn copy(memory: Memory, range: Range<u64>) -> io::Result<(Self, File)> {
        let (flags, len) =
            (MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING, range.end - range.start);
        let file = File::from(rustix::fs::memfd_create(c"verbsim-region", flags)?);
        file.set_len(len)?;
        // Touching what a shrunken file has lost would end this process.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let mut direct = Self { mapping: Mapping::new(&file, 0, len as usize)?, range };
        let mut bytes = vec![0; BATCH];
        for start in direct.range.clone().step_by(BATCH) {
            let bytes = &mut bytes[..BATCH.min((direct.range.end - start) as usize)];
            memory.read_into(start, bytes)?;
            // A program may register far more than it uses.
            for (addr, page) in (start..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)) {
                if *page != [0; PAGE as usize] {
                    direct.bytes(addr, page.len()).copy_from_slice(page);
                }
            }
        }
        Ok((direct, file))
    }

    /// Writes the bytes to whatever the process now has in their place.
    pub fn copy_back(mut self, memory: Memory) -> io::Result<()> {
        let Range { start, end } = self.range;
        (start..end).step_by(BATCH).try_for_each(|addr| {
            Ok(memory.write_bytes(addr, self.bytes(addr, BATCH.min((end - addr) as usize)))?)
        })
    }

    #[inline]
    pub(super) fn bytes(&mut self, addr: u64, len: usize) -> &mut [u8] {
        assert!(self.range.start <= addr && addr + len as u64 <= self.range.end);
        let start = self.mapping.start().wrapping_add((addr - self.range.start) as usize);
        // SAFETY: those bytes are mapped, and no program runs while the scheduler does.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

/// Those of one process, by address. None overlaps another.
#[derive(Default)]
pub(crate) struct Directs(Vec<Direct>);

impl Directs {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The place of the first that ends after an address.
    #[inline]
    fn place(&self, addr: u64) -> usize {
        self.0.partition_point(|it| it.range.end <= addr)
    }

    pub fn contains(&self, addr: u64) -> bool {
        self.0.get(self.place(addr)).is_some_and(|it| it.range.start <= addr)
    }

    pub fn insert(&mut self, direct: Direct) {
        self.0.insert(self.place(direct.range.start), direct);
    }

    pub fn remove(&mut self, start: u64) -> Direct {
        self.0.remove(self.place(start))
    }

    /// Of the `len` bytes at an address, the first that are all mapped here, or else how many are not.
    #[inline]
    pub(super) fn first_part(&mut self, addr: u64, len: usize) -> Result<&mut [u8], usize> {
        let place = self.place(addr);
        match self.0.get_mut(place) {
            Some(it) if it.range.start <= addr => {
                Ok(it.bytes(addr, len.min((it.range.end - addr) as usize)))
            }
            Some(next) => Err(len.min((next.range.start - addr) as usize)),
            None => Err(len),
        }
    }
}
