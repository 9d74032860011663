//! Calls on IP sockets, which the [stack](crate::ip) answers. Those on other sockets go on to the
//! kernel.

mod address;
mod connection;
mod datagram;
mod descriptor;
mod interface;
mod option;
pub(super) mod readiness;
mod stream;

use std::cell::RefMut;

pub(super) use self::connection::{accept, bind, connect, listen, name, shutdown};
pub(super) use self::descriptor::socket;
pub(super) use self::option::{get_option, ioctl, set_option};
pub(super) use self::stream::{attempt, keep_error};
use super::block;
use super::prelude::*;
use super::transfer::{self, message_flags};
use crate::ip::{Id, Socket, Status};
use crate::signals::Accepts;
use crate::tracee::ERESTARTSYS;

/// On the real clock, how often a thread that waits here is checked for a signal.
const SIGNAL_CHECK: Duration = Duration::from_millis(10);

/// An IP socket, as a thread that makes a call on it has it.
#[derive(Clone, Copy)]
struct Handle<'a> {
    thread: &'a Thread,
    fd: c_int,
    id: Id,
}

impl<'a> Handle<'a> {
    /// It may be one that has [gone outside](Status::Outside).
    fn of(thread: &'a Thread, fd: u64) -> Option<Self> {
        let file = thread.run.ip.is_used().then(|| thread.descriptor(fd));
        Self::of_file(thread, fd, &file?.ok()?)
    }

    fn of_file(thread: &'a Thread, fd: u64, file: &Metadata) -> Option<Self> {
        let inode = file.file_type().is_socket().then(|| file.ino())?;
        Some(Self { thread, fd: fd as c_int, id: thread.run.ip.stack().find(inode)? })
    }

    /// The same, for one that is in the run.
    fn inside(thread: &'a Thread, fd: u64) -> Option<Self> {
        Self::of(thread, fd).filter(|handle| handle.status() != Ok(Status::Outside))
    }

    fn socket(self) -> Result<RefMut<'a, Socket>> {
        let found = RefMut::filter_map(self.thread.run.ip.stack(), |it| it.socket(self.id).ok());
        found.map_err(|_| Abort::Errno(EBADF))
    }

    fn status(self) -> Result<Status> {
        Ok(self.socket()?.status())
    }

    /// Has the stack do something with the socket, and all that follows from that at once.
    fn act<T>(
        self,
        action: impl FnOnce(&mut crate::ip::Stack, Id) -> Result<T, c_int>,
    ) -> Result<T> {
        let result = action(&mut self.thread.run.ip.stack(), self.id);
        self.thread.run.relay();
        result.map_err(Abort::Errno)
    }

    /// Whether the descriptor still leads to the socket.
    fn is_open(self) -> bool {
        Self::of(self.thread, self.fd as u64).is_some_and(|now| now.id == self.id)
    }

    /// Keeps the socket open for a call that may wait, whatever becomes of its descriptor.
    #[must_use]
    fn keep(self) -> impl Drop {
        self.socket().iter_mut().for_each(|socket| socket.users += 1);
        scopeguard::guard(self, |it| {
            it.socket().iter_mut().for_each(|socket| socket.users -= 1);
            it.thread.run.ip.stack().advance(it.id);
        })
    }

    fn flags(self) -> c_int {
        procfs::descriptor_flags(self.thread.tid(), self.fd).unwrap_or(0)
    }

    /// Waits until `is_over`, as a call with these `MSG_` flags and this option for its timeout does.
    /// It fails with `EAGAIN` if it may wait no longer.
    fn wait(
        self,
        (flags, timeout): (c_int, c_int),
        is_over: impl Fn(&mut Socket) -> bool,
    ) -> Result<()> {
        let thread = self.thread;
        if !is_over(&mut *self.socket()?) {
            if flags & MSG_DONTWAIT != 0 || self.flags() & O_NONBLOCK != 0 {
                if thread.run.is_virtual() {
                    thread.note_empty_poll(thread.poll_key(self.fd), || None);
                }
                return Err(Abort::Errno(EAGAIN));
            }
            let timeout = self.socket()?.options.timeout(timeout);
            let deadline = timeout.map_or(Instant::MAX, |timeout| thread.time() + timeout);
            let _joined = thread.run.ip.waiters.join(&thread.task.waker);
            // Another thread may close the descriptor. While a copy is open, that has what comes.
            let has_ended = || {
                let is_open = self.is_open();
                self.socket().is_ok_and(|mut it| {
                    (is_open || it.is_orphan() || it.has_stopped_reading) && is_over(&mut it)
                })
            };
            while !has_ended() {
                match sleep(thread, deadline) {
                    Wake::Woken => {}
                    Wake::TimedOut => return Err(Abort::Errno(EAGAIN)),
                    Wake::Signalled if timeout.is_some() => return Err(Abort::Errno(EINTR)),
                    Wake::Signalled => return Err(Abort::Errno(ERESTARTSYS as c_int)),
                }
            }
        }
        thread.pace.progress();
        Ok(())
    }

    /// Has the thread make a call on its real descriptor, which must not block. It is held after that.
    fn call(self, number: c_long, args: &[u64]) -> Result<i64> {
        self.thread.tracee.inject_call(number, self.fd as u64, args)
    }
}

fn sleep(thread: &Thread, deadline: Instant) -> Wake {
    let (run, process) = (&thread.run, &thread.process);
    let why = block::waits_in(thread);
    if run.is_virtual() {
        return thread.sleep(why, deadline);
    }
    // Nothing tells of signals here.
    let _waiting = run.processes.note_wait(process);
    process.guest.pause(why, deadline.min(run.machine.now() + SIGNAL_CHECK));
    if procfs::status(thread.tid()).is_none_or(|it| Accepts::Unblocked.takes_any(&it)) {
        thread.task.waker.interrupt();
        return Wake::Signalled;
    }
    if run.machine.now() >= deadline { Wake::TimedOut } else { Wake::Woken }
}

/// Lets a call take effect at its time, and after all that its thread has done before.
fn begin(thread: &Thread) {
    if thread.run.is_virtual() {
        block::begin(thread);
    }
    thread.run.relay();
}

/// Notes a call that changes nothing, since programs poll with those.
fn note_poll(thread: &Thread, fd: u64) {
    if thread.run.is_virtual() {
        thread.note_poll(fd);
    }
    thread.run.relay();
}

/// Serves a call as for any other descriptor. On the real clock, that is the kernel's business.
fn pass_on(thread: &Thread, args: Args, serve: fn(&Thread, Args) -> Outcome) -> Outcome {
    if thread.run.is_virtual() { serve(thread, args) } else { RESUME }
}

pub(super) fn receive(thread: &Thread, args: Args) -> Outcome {
    let served = Handle::of(thread, args[0]).map(Handle::receive).transpose()?.flatten();
    served.map_or_else(|| pass_on(thread, args, transfer::receive), Ok)
}

pub(super) fn send(thread: &Thread, args: Args) -> Outcome {
    let served = Handle::of(thread, args[0]).map(Handle::send).transpose()?.flatten();
    served.map_or_else(|| pass_on(thread, args, transfer::send), Ok)
}

/// Serves a `read` or its kin, unless the kernel is to.
pub(super) fn read(thread: &Thread, fd: u64, file: &Metadata) -> Result<Option<Reply>> {
    Handle::of_file(thread, fd, file).map_or(Ok(None), Handle::receive)
}

/// The same for a `write`.
pub(super) fn write(thread: &Thread, fd: u64, file: &Metadata) -> Result<Option<Reply>> {
    Handle::of_file(thread, fd, file).map_or(Ok(None), Handle::send)
}

impl Handle<'_> {
    fn receive(self) -> Result<Option<Reply>> {
        match self.status()? {
            Status::Outside => Ok(None),
            _ if message_flags(self.thread) & MSG_ERRQUEUE != 0 => {
                note_poll(self.thread, self.fd as u64);
                Err(Abort::Errno(EAGAIN))
            }
            Status::Datagrams => datagram::receive(self).map(Some),
            _ => stream::receive(self).map(|()| None),
        }
    }

    fn send(self) -> Result<Option<Reply>> {
        let transport = self.socket()?.kind.transport;
        match transport {
            crate::ip::Transport::Datagram => datagram::send(self),
            crate::ip::Transport::Stream => stream::send(self),
        }
    }
}
