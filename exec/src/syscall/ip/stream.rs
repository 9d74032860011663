//! Reads and writes on TCP sockets. The kernel makes them; this adds what a Unix socket would do
//! otherwise.

use std::mem::offset_of;

use super::{Handle, begin, message_flags};
use crate::ip::Status;
use crate::syscall::prelude::*;
use crate::syscall::transfer;

pub(super) fn receive(handle: Handle<'_>) -> Result<()> {
    match handle.status()? {
        Status::Idle | Status::Listening => Err(Abort::Errno(ENOTCONN)),
        _ => Ok(()),
    }
}

/// Gives no reply if the call is to go on as any other would.
pub(super) fn send(handle: Handle<'_>) -> Result<Option<Reply>> {
    let (thread, flags) = (handle.thread, message_flags(handle.thread));
    if flags & MSG_FASTOPEN != 0 {
        return Err(Abort::Errno(EOPNOTSUPP));
    }
    if handle.status()? == Status::Connecting {
        begin(thread);
        handle.wait((flags, SO_SNDTIMEO), |socket| socket.status() != Status::Connecting)?;
    }
    match handle.status()? {
        Status::Outside => Ok(None),
        Status::Idle | Status::Listening => {
            if flags & MSG_NOSIGNAL == 0 {
                os::signal_process(thread.process.group.pid, SIGPIPE);
                thread.run.route_signals(&thread.process, None);
            }
            Err(Abort::Errno(EPIPE))
        }
        _ if flags & MSG_OOB != 0 => {
            thread.run.report.name_unsupported("TCP's urgent data");
            Err(Abort::Errno(EOPNOTSUPP))
        }
        _ if thread.run.is_virtual() => send_without_address(thread),
        _ => match handle.socket()?.error.take_if(|errno| *errno != EPIPE) {
            Some(errno) => Err(Abort::Errno(errno)),
            None => Ok(None),
        },
    }
}

/// TCP ignores a destination, which a Unix socket would refuse.
fn send_without_address(thread: &Thread) -> Result<Option<Reply>> {
    let (tracee, memory, call) = (&thread.tracee, thread.memory(), thread.tracee.call());
    let [fd, data, len, flags, to, to_len] = call.args;
    match call.number {
        SYS_sendto if to != 0 => {
            let args = [fd, data, len, flags, 0, 0];
            tracee.hold()?;
            tracee.replace_call(SYS_sendto, args)?;
            let reply = transfer::send(thread, args)?;
            tracee.replace_call(SYS_sendto, [fd, data, len, flags, to, to_len])?;
            Ok(Some(reply))
        }
        SYS_sendmsg => {
            let len_at = data.wrapping_add(offset_of!(msghdr, msg_namelen) as u64);
            let Ok(len @ 1..) = memory.read::<u32>(len_at) else { return Ok(None) };
            memory.write(len_at, &0u32)?;
            let reply = transfer::send(thread, call.args);
            memory.write(len_at, &len)?;
            reply.map(Some)
        }
        _ => Ok(None),
    }
}

/// [Attempts](transfer::attempt) a thread's call. If that is on a connection which has
/// failed, it gives TCP's error, once.
pub(crate) fn attempt(thread: &Thread) -> Result<i64> {
    let (tracee, call) = (&thread.tracee, thread.tracee.call());
    let writes = match call.number {
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile => true,
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg => false,
        _ => return transfer::attempt(thread),
    };
    let Some(handle) = ended(thread, call.args[0]) else { return transfer::attempt(thread) };
    let errno = if writes {
        // The kernel gives `EPIPE` itself, with its signal.
        let error = handle.socket()?.error.take().filter(|errno| *errno != EPIPE);
        let Some(errno) = error else { return transfer::attempt(thread) };
        handle.clear_pairs_error()?;
        errno
    } else {
        let result = transfer::attempt(thread)?;
        if result != 0 && result != -i64::from(ECONNRESET) {
            return Ok(result);
        }
        handle.socket()?.error.take_if(|errno| *errno != EPIPE).unwrap_or(0)
    };
    tracee.set_result(-i64::from(errno)).map(|()| -i64::from(errno))
}

/// Keeps the error that an [attempt] gave for the next call, since this one has moved some bytes.
pub(crate) fn keep_error(thread: &Thread, fd: u64, result: i64) {
    if let errno @ (ECONNRESET | ETIMEDOUT) = -result as c_int
        && let Some(Ok(mut socket)) = ended(thread, fd).map(Handle::socket)
    {
        socket.error = Some(errno);
    }
}

/// The socket, if its connection is over and may have failed.
fn ended(thread: &Thread, fd: u64) -> Option<Handle<'_>> {
    let is_possible = thread.run.ip.stack().has_failures();
    let handle = is_possible.then(|| Handle::of(thread, fd)).flatten();
    handle.filter(|handle| matches!(handle.status(), Ok(Status::Closed | Status::Spent)))
}
