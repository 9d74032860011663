//! The scheduler's half of the Unix socket pair that stands in for an IP socket.
//!
//! Bytes that this half leaves unread are how the other is made to look like TCP. A *plug* of them
//! keeps it from being writable until it is connected. And if any are left when this half closes,
//! the kernel reports an error there, as after a reset.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};

use super::{Options, Transport};
use crate::os;

/// What each half can have written and not yet read. It is Linux's usual default, set here because
/// the points at which programs block must be the same on every machine.
pub(super) const BUFFER: usize = 212_992;
/// A socket is writable while no more than a quarter of its buffer is taken.
static PLUG: [u8; BUFFER / 4] = [0; BUFFER / 4];

pub(super) struct Pair {
    end: OwnedFd,
    /// The inode of the program's half.
    pub inode: u64,
    /// How many bytes at the front of the queue are not, or no longer, the program's data.
    skip: usize,
    /// How many have been taken since the queue was last empty.
    burst: usize,
    /// How many were written with the byte that is left.
    pinned: usize,
    /// The sizes of the program's send buffer and of this half's.
    buffers: [usize; 2],
    /// All that epoll has reported.
    events: EventFlags,
}

impl Pair {
    /// Gives the program's half too. A stream's starts out plugged unless it `is_connected`.
    pub fn new(transport: Transport, is_connected: bool) -> io::Result<(Self, OwnedFd)> {
        let kind = match transport {
            Transport::Stream => SocketType::STREAM,
            // Unlike a pair of datagram sockets, this one tells of a close.
            Transport::Datagram => SocketType::SEQPACKET,
        };
        let (end, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        // The kernel doubles it.
        sockopt::set_socket_send_buffer_size(&end, BUFFER / 2)?;
        sockopt::set_socket_send_buffer_size(&theirs, BUFFER / 2)?;
        let mut skip = 0;
        if transport == Transport::Stream {
            let plug = if is_connected { &[][..] } else { &PLUG };
            for bytes in [plug, &[0]] {
                skip += rustix::net::send(&theirs, bytes, SendFlags::DONTWAIT)?;
            }
        }
        let inode = rustix::fs::fstat(&theirs)?.st_ino;
        let (buffers, events) = ([BUFFER; 2], EventFlags::empty());
        Ok((Self { end, inode, skip, burst: 0, pinned: 0, buffers, events }, theirs))
    }

    /// Follows a stream's buffer sizes. The program's half must have been given its own.
    pub fn fit(&mut self, options: &Options) {
        let wanted = [libc::SO_SNDBUF, libc::SO_RCVBUF].map(|name| options.pair_buffer(name));
        let [_, received] = std::mem::replace(&mut self.buffers, wanted);
        if self.pinned > self.most_pinned() {
            self.discard(0);
        }
        if wanted[1] != received {
            let _ = sockopt::set_socket_send_buffer_size(&self.end, wanted[1] / 2);
        }
    }

    /// An unread byte pins all that was written with it, which must not amount to a plug. In a small
    /// buffer the kernel's overhead counts for more.
    fn most_pinned(&self) -> usize {
        self.buffers[0] / if self.buffers[0] == BUFFER { 6 } else { 32 }
    }

    pub fn note(&mut self, events: EventFlags) {
        self.events |= events;
    }

    /// Whether the program can neither send nor receive any more.
    pub fn has_hung_up(&self) -> bool {
        self.events.contains(EventFlags::HUP)
    }

    /// Whether the program closed its half with something unread.
    pub fn was_abandoned(&self) -> bool {
        self.events.contains(EventFlags::ERR)
    }

    /// Whether all that the program will ever write has been taken.
    pub fn is_exhausted(&self) -> bool {
        self.events.contains(EventFlags::RDHUP) && self.waiting() == 0
    }

    /// How many bytes the program has written that have not been taken.
    pub fn waiting(&self) -> usize {
        (rustix::io::ioctl_fionread(&self.end).unwrap_or(0) as usize).saturating_sub(self.skip)
    }

    fn read(&self, mut into: &mut [u8], flags: RecvFlags) -> usize {
        let room = into.len();
        // A read stops short at descriptors that were passed, which TCP would have ignored.
        while !into.is_empty()
            && let Ok((len @ 1.., _)) =
                rustix::net::recv(&self.end, &mut *into, flags | RecvFlags::DONTWAIT)
        {
            into = &mut into[len..];
        }
        room - into.len()
    }

    fn discard(&mut self, keep: usize) {
        if self.skip > keep {
            self.read(&mut vec![0; self.skip - keep], RecvFlags::empty());
            self.skip = keep;
        }
    }

    pub fn unplug(&mut self) {
        self.discard(1);
    }

    /// Takes at most so many bytes of a stream.
    pub fn take(&mut self, most: usize) -> Vec<u8> {
        let waiting = self.waiting();
        let mut bytes = vec![0; waiting.min(most)];
        if bytes.is_empty() {
            return bytes;
        }
        self.discard(0);
        self.burst += bytes.len();
        let is_all = bytes.len() == waiting;
        self.pinned = if is_all { std::mem::take(&mut self.burst) } else { 0 };
        let leaves_one = is_all && self.pinned <= self.most_pinned();
        let (taken, left) = bytes.split_at_mut(waiting.min(most) - usize::from(leaves_one));
        let len = self.read(taken, RecvFlags::empty());
        self.skip = self.read(left, RecvFlags::PEEK);
        bytes.truncate(len + self.skip);
        bytes
    }

    /// Takes a datagram that the program has written with a call that is not caught.
    pub fn take_message(&mut self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(self.waiting()).filter(|len| *len > 0)?];
        let (len, _) = rustix::net::recv(&self.end, &mut bytes, RecvFlags::DONTWAIT).ok()?;
        bytes.truncate(len);
        Some(bytes)
    }

    /// Gives the program what fits.
    pub fn put(&self, bytes: &[u8]) -> Result<usize, Errno> {
        rustix::net::send(&self.end, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
    }

    /// The kernel's memory for what the program has been given and has not read.
    pub fn memory_unread(&self) -> usize {
        os::socket::memory_sent(self.end.as_fd())
    }

    /// Has the program read the end of the stream, after what it has been given.
    pub fn put_end(&self) {
        let _ = rustix::net::shutdown(&self.end, Shutdown::Write);
    }

    /// Closes this half. Merely dropping it looks like a reset.
    pub fn close_gently(mut self) {
        self.skip += self.waiting();
        self.discard(0);
    }
}

impl AsFd for Pair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.end.as_fd()
    }
}
