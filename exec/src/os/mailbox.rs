//! The coordinator's end of a thread's mailbox. The program can write anything there at any time,
//! so all of it is copied out and checked before use.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use verbsim_dropin::protocol::Reader;
use verbsim_dropin::protocol::mailbox::{ANSWER, Area, Header, LOG, MAGIC, SIZE, SLEEP, Sleep};

use super::{Pid, check, timespec};

pub(crate) struct Mailbox {
    header: NonNull<Header>,
    answered: Cell<u32>,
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
        // SAFETY: it touches no memory.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        // A file that shrank would fault this process.
        if seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() < SIZE as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), SIZE, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let header = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let header = header.ok_or_else(io::Error::last_os_error)?;
        Ok(Self { header, answered: Cell::new(0), taken: Cell::new(0) })
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping begins with a header, all of whose fields are atomic.
        unsafe { self.header.as_ref() }
    }

    /// Whether the thread has handed off, or the mailbox [is not intact](Self::is_intact).
    #[inline]
    pub fn is_asking(&self) -> bool {
        self.header().asked.load(Acquire) != self.answered.get() || !self.is_intact()
    }

    #[inline]
    pub fn is_intact(&self) -> bool {
        let Header { magic, asked, answered, .. } = self.header();
        magic.load(Relaxed) == MAGIC
            && answered.load(Relaxed) == self.answered.get()
            && asked.load(Relaxed).wrapping_sub(self.answered.get()) <= 1
    }

    /// The time that the thread last gave as its own.
    pub fn time(&self) -> u64 {
        self.header().now.load(Relaxed)
    }

    /// Replaces `into` with the part of an area from `start` to what `len` says.
    fn copy(&self, area: Area, start: usize, len: &AtomicU32, into: &mut Vec<u8>) -> Option<usize> {
        let end =
            Some(len.load(Acquire) as usize).filter(|end| (start..=area.len()).contains(end))?;
        into.clear();
        into.reserve(end - start);
        // SAFETY: the bytes lie in the mapping, and there is room for them. If the program changes
        // them meanwhile, the copy is merely garbage.
        unsafe {
            let from = self.header.cast::<u8>().add(area.start + start);
            ptr::copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), end - start);
            into.set_len(end - start);
        }
        Some(end)
    }

    /// Copies out what is new in the log, unless its length is absurd.
    pub fn take_log(&self, into: &mut Vec<u8>) -> Option<()> {
        self.copy(LOG, self.taken.get(), &self.header().log_len, into)
            .map(|end| self.taken.set(end))
    }

    /// Copies out what the thread has said that it sleeps in.
    pub fn read_sleep(&self, into: &mut Vec<u8>) -> Option<()> {
        self.copy(SLEEP, 0, &self.header().sleep_len, into).map(drop)
    }

    pub fn has_announced_sleep(&self) -> bool {
        self.header().sleep_len.load(Relaxed) != 0
    }

    /// Whether the thread has said that a channel would end its sleep.
    pub fn awaits_channel(&self) -> bool {
        let mut bytes = Vec::new();
        self.read_sleep(&mut bytes);
        Reader(&bytes).get::<Sleep<'_>>().is_some_and(|sleep| sleep.sources[0].is_some())
    }

    pub fn take_turn_away(&self) {
        self.header().has_turn.store(0, Release);
    }

    /// Empties the log, and releases the thread with the turn.
    pub fn answer(&self, bytes: &[u8]) {
        assert!(bytes.len() <= ANSWER.len(), "an answer fits its area");
        let header = self.header();
        // SAFETY: the bytes fit the area.
        unsafe {
            let to = self.header.cast::<u8>().add(ANSWER.start);
            ptr::copy_nonoverlapping(bytes.as_ptr(), to.as_ptr(), bytes.len());
        }
        header.answer_len.store(bytes.len() as u32, Relaxed);
        header.log_len.store(0, Relaxed);
        header.has_turn.store(1, Relaxed);
        self.taken.set(0);
        self.answered.set(self.answered.get().wrapping_add(1));
        header.answered.store(self.answered.get(), Release);
        // SAFETY: the word is valid.
        unsafe { libc::syscall(libc::SYS_futex, header.answered.as_ptr(), libc::FUTEX_WAKE, 1) };
    }

    pub fn bell(&self) -> u32 {
        self.header().bell.load(Acquire)
    }

    /// Waits for the bell to move on from `heard`.
    pub fn await_bell(&self, heard: u32, most: Duration) {
        let (bell, most) = (self.header().bell.as_ptr(), timespec(most));
        // SAFETY: the word and the time are valid.
        unsafe { libc::syscall(libc::SYS_futex, bell, libc::FUTEX_WAIT, heard, &raw const most) };
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing refers to it any more.
        unsafe { libc::munmap(self.header.as_ptr().cast(), SIZE) };
    }
}
