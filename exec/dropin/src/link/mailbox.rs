//! A thread's end of its [mailbox](crate::protocol::mailbox).
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::protocol::mailbox::{ANSWER, Answer, Area, Header, LOG, MAGIC, SIZE};
use crate::protocol::system::Flush;
use crate::protocol::{Put, Reader, Request, Sink};
use crate::sys::{self, Errno};

/// The code, the time and the length of an entry's body.
const ENTRY_HEAD: usize = 2 + 8 + 4;

#[derive(Clone, Copy)]
pub struct Mailbox(NonNull<Header>);

/// Fills a buffer, and counts on past its end.
struct Cursor<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl Sink for Cursor<'_> {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        if let Some(room) = self.buffer.get_mut(self.len..end) {
            room.copy_from_slice(bytes);
        }
        self.len = end;
    }
}

impl Mailbox {
    /// Also gives the descriptor through which the coordinator maps it.
    pub fn create() -> Result<(Self, c_int), Errno> {
        const CLOEXEC_AND_SEALABLE: c_int = 3;
        const F_ADD_SEALS: c_int = 1033;
        const F_SEAL_SHRINK: c_int = 2;

        const MADV_DONTFORK: c_int = 10;
        // SAFETY: the name is a C string.
        let fd = unsafe { syscall!(MEMFD_CREATE, c"verbsim".as_ptr(), CLOEXEC_AND_SEALABLE) }?;
        // SAFETY: these calls concern only the new file and its new mapping.
        let map = || unsafe {
            syscall!(FTRUNCATE, fd, SIZE)?;
            syscall!(FCNTL, fd, F_ADD_SEALS, F_SEAL_SHRINK)?;
            let start = sys::map_shared(fd, 0, SIZE)?;
            syscall!(MADVISE, start, SIZE, MADV_DONTFORK)?;
            NonNull::new(std::ptr::with_exposed_provenance_mut(start)).ok_or(sys::EIO)
        };
        let mailbox = Self(map().inspect_err(|_| sys::close(fd as c_int))?);
        mailbox.header().magic.store(MAGIC, Relaxed);
        Ok((mailbox, fd as c_int))
    }

    /// # Safety
    ///
    /// No copy of it may be used again.
    pub unsafe fn destroy(self) {
        // SAFETY: this is the mapping that `create` made.
        let _ = unsafe { syscall!(MUNMAP, self.0.as_ptr(), SIZE) };
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the mapping begins with a header, all of whose fields are atomic.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn with_area<T>(self, area: Area, use_it: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: the area lies in the mapping. The coordinator writes only the answer, and only
        // while this thread waits for it.
        use_it(unsafe {
            slice::from_raw_parts_mut(self.0.cast().add(area.start).as_ptr(), area.len())
        })
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.header().is_current.load(Acquire) != 0
    }

    /// Says whether the request fitted. Room always remains for [`append_flush`](Self::append_flush).
    #[inline]
    pub fn append<R: Request>(self, now: u64, request: &R) -> bool {
        self.append_within(LOG.start..LOG.end - ENTRY_HEAD, now, request)
    }

    pub fn append_flush(self, now: u64) {
        self.append_within(LOG, now, &Flush {});
    }

    #[inline]
    fn append_within<R: Request>(self, area: Area, now: u64, request: &R) -> bool {
        let start = self.header().log_len.load(Relaxed) as usize;
        self.with_area(area, |buffer| {
            let mut cursor = Cursor { buffer, len: start + ENTRY_HEAD };
            request.put(&mut cursor);
            let end = std::mem::replace(&mut cursor.len, start);
            let fits = end <= cursor.buffer.len();
            if fits {
                (R::CODE, now, (end - start - ENTRY_HEAD) as u32).put(&mut cursor);
                self.header().log_len.store(end as u32, Release);
            }
            fits
        })
    }

    pub fn read_answer<T>(self, take: impl FnOnce(Answer<'_>) -> T) -> T {
        let len = self.header().answer_len.load(Acquire) as usize;
        self.with_area(ANSWER, |buffer| {
            let answer = buffer.get(..len).and_then(|bytes| Reader(bytes).get());
            take(
                answer.expect("the program has overwritten the memory that it shares with verbsim"),
            )
        })
    }
}
