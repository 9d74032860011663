//! Memory that this process shares with programs.

use std::fs::File;
use std::io;
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

/// A part of a file, mapped for reading and writing unless it is made [`with`](Self::with) less.
pub(super) struct Mapping(*mut u8, usize);

impl Mapping {
    pub fn new(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        Self::with(file, offset, len, ProtFlags::READ | ProtFlags::WRITE)
    }

    pub fn with(file: &File, offset: u64, len: usize, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks the address.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?;
        Ok(Self(start.cast(), len))
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing refers to it any more.
        let _ = unsafe { mm::munmap(self.0.cast(), self.1) };
    }
}
