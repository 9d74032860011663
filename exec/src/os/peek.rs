//! Reads and writes a thread's memory, as the kernel does a system call's arguments, and with its
//! errors.

use std::fs::File;
use std::{io, ptr};

use bytemuck::Pod;
use rustix::io::{Errno, Result};

use super::Pid;

const PAGE: u64 = 4096;

/// The address space of this thread.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Memory(pub Pid);

pub(super) fn piece(address: u64, len: usize) -> libc::iovec {
    libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len: len }
}

impl Memory {
    /// Fills `into` from these pieces, up to the first fault. Gives the number of bytes.
    pub(super) fn readv(self, pieces: &[libc::iovec], into: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: it writes only `into`. The other addresses are the program's.
        let read = unsafe {
            libc::process_vm_readv(self.0, &local, 1, pieces.as_ptr(), pieces.len() as u64, 0)
        };
        usize::try_from(read).map_err(|_| io::Error::last_os_error())
    }

    /// The same in the other direction.
    pub(super) fn writev(self, pieces: &[libc::iovec], bytes: &[u8]) -> io::Result<usize> {
        let local =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: it only reads `bytes` here. The other addresses are the program's.
        let written = unsafe {
            libc::process_vm_writev(self.0, &local, 1, pieces.as_ptr(), pieces.len() as u64, 0)
        };
        usize::try_from(written).map_err(|_| io::Error::last_os_error())
    }

    /// The slow way in, which ignores `mprotect`.
    pub fn by_force(self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.0))
    }

    /// Fills `into` from these addresses and lengths, and says how much it could.
    pub fn gather(self, pieces: &[(u64, usize)], into: &mut [u8]) -> usize {
        let mut done = 0;
        for batch in pieces.chunks(libc::UIO_MAXIOV as usize) {
            let remote: smallvec::SmallVec<[_; 4]> =
                batch.iter().map(|it| piece(it.0, it.1)).collect();
            done += self.readv(&remote, &mut into[done..]).unwrap_or(0);
        }
        done
    }

    pub fn read_into(self, address: u64, into: &mut [u8]) -> Result<()> {
        let len = into.len();
        if len == 0 || self.gather(&[(address, len)], into) == len {
            Ok(())
        } else {
            Err(Errno::FAULT)
        }
    }

    pub fn read<T: Pod>(self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// `None` for a null pointer.
    pub fn read_optional<T: Pod>(self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// A list that is longer than any call takes gives `EINVAL`.
    pub fn read_list<T: Pod>(self, address: u64, count: u64) -> Result<Vec<T>> {
        const LONGEST: u64 = 1 << 23;
        if count > LONGEST {
            return Err(Errno::INVAL);
        }
        let mut list = vec![T::zeroed(); count as usize];
        self.read_into(address, bytemuck::cast_slice_mut(&mut list)).map(|()| list)
    }

    /// A C string of at most `most` bytes, without its zero.
    pub fn read_text(self, mut address: u64, most: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() <= most {
            let (start, len) = (text.len(), (PAGE - address % PAGE).min(256));
            text.resize(start + len as usize, 0);
            self.read_into(address, &mut text[start..])?;
            if let Some(end) = memchr::memchr(0, &text[start..]) {
                text.truncate(start + end);
                return Ok(text);
            }
            address += len;
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn write_bytes(self, address: u64, bytes: &[u8]) -> Result<()> {
        if self.writev(&[piece(address, bytes.len())], bytes).ok() == Some(bytes.len()) {
            Ok(())
        } else {
            Err(Errno::FAULT)
        }
    }

    pub fn write<T: Pod>(self, address: u64, value: &T) -> Result<()> {
        self.write_bytes(address, bytemuck::bytes_of(value))
    }

    /// Does nothing for a null pointer.
    pub fn write_optional<T: Pod>(self, address: u64, value: &T) -> Result<()> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }
}
