//! A part of a program's dma-buf, or of any other file that can be mapped, as an adapter reaches it.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::SeekFrom;
use rustix::mm::ProtFlags;

use super::Pid;
use super::mapping::Mapping;
use super::peek::{Memory, piece};

pub(crate) struct DmaBuf {
    mapping: Mapping,
    len: usize,
    is_writable: bool,
    /// An ordinary file can shrink, and touching what it has lost would end this process.
    may_shrink: bool,
}

impl DmaBuf {
    /// Maps whole pages, of which the file must have the bytes up to `end`.
    pub fn map(file: &File, pages: Range<u64>, end: u64, is_writable: bool) -> io::Result<Self> {
        let status = file.metadata()?;
        // A dma-buf tells its size only in this way, and has no position that this could disturb.
        let sought = || rustix::fs::seek(file, SeekFrom::End(0));
        let size = if status.is_file() { status.len() } else { sought()? };
        if size < end {
            return Err(io::Error::other(format!("it has only {size} bytes")));
        }
        let access = if is_writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let len = (pages.end - pages.start) as usize;
        let mapping = Mapping::with(file, pages.start, len, access)?;
        let may_shrink = status.is_file() && !is_dma_buf(file);
        Ok(Self { mapping, len, is_writable, may_shrink })
    }

    fn at(&self, offset: u64, len: usize) -> *mut u8 {
        assert!(offset as usize + len <= self.len, "the adapter stays within a region");
        self.mapping.start().wrapping_add(offset as usize)
    }

    /// Leaves as they are the bytes that the file no longer has.
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        let from = self.at(offset, into.len());
        if self.may_shrink {
            let _ = own().readv(&[piece(from.addr() as u64, into.len())], into);
        } else {
            // SAFETY: those bytes are mapped, and no reference covers them.
            unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let to = self.at(offset, bytes.len());
        if self.may_shrink {
            let _ = own().writev(&[piece(to.addr() as u64, bytes.len())], bytes);
        } else if self.is_writable {
            // SAFETY: those bytes are mapped for writing, and no reference covers them.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }
}

fn own() -> Memory {
    Memory(std::process::id() as Pid)
}

fn is_dma_buf(file: &File) -> bool {
    const DMA_BUF_MAGIC: i64 = 0x444D_4142;
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == DMA_BUF_MAGIC)
}
