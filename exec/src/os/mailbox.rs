//! The coordinator's end of a thread's mailbox. The program can write anything there at any time,
//! so all of it is copied out and checked before use.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::fs::SealFlags;
use verbsim_dropin::protocol::mailbox::{ANSWER, Header, LOG, MAGIC, SIZE};

use super::Pid;
use super::mapping::Mapping;

pub(crate) struct Mailbox {
    memory: Mapping,
    /// How much of the log has been taken.
    taken: Cell<usize>,
}

impl Mailbox {
    /// Maps the mailbox that a thread has open as `fd`.
    pub fn open(tid: Pid, fd: c_int) -> io::Result<Self> {
        let path = format!("/proc/{tid}/fd/{fd}");
        if !std::fs::metadata(&path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let seals = rustix::fs::fcntl_get_seals(&file)?;
        // A file that shrank would fault this process.
        if !seals.contains(SealFlags::SHRINK) || file.metadata()?.len() < SIZE as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self { memory: Mapping::new(&file, 0, SIZE)?, taken: Cell::new(0) })
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping begins with a header, all of whose fields are atomic.
        unsafe { &*self.memory.start().cast() }
    }

    /// Replaces `into` with what is new in the log, unless the header has been overwritten.
    #[inline]
    pub fn take_log(&self, into: &mut Vec<u8>) -> Option<()> {
        let (header, start) = (self.header(), self.taken.get());
        let end = header.log_len.load(Acquire) as usize;
        if header.magic.load(Relaxed) != MAGIC || !(start..=LOG.len()).contains(&end) {
            return None;
        }
        into.clear();
        into.reserve(end - start);
        // SAFETY: the bytes lie in the mapping, and there is room for them. If the program changes
        // them meanwhile, the copy is merely garbage.
        unsafe {
            let from = self.memory.start().add(LOG.start + start);
            ptr::copy_nonoverlapping(from, into.as_mut_ptr(), end - start);
            into.set_len(end - start);
        }
        self.taken.set(end);
        Some(())
    }

    /// Has the thread ask for news before it next posts or polls.
    pub fn outdate(&self) {
        self.header().is_current.store(0, Release);
    }

    /// Empties the log, and leaves an answer.
    pub fn answer(&self, bytes: &[u8]) {
        assert!(bytes.len() <= ANSWER.len(), "an answer fits its area");
        let header = self.header();
        // SAFETY: the bytes fit the area.
        unsafe { self.memory.start().add(ANSWER.start).copy_from(bytes.as_ptr(), bytes.len()) };
        header.answer_len.store(bytes.len() as u32, Relaxed);
        header.log_len.store(0, Relaxed);
        header.is_current.store(1, Release);
        self.taken.set(0);
    }
}
