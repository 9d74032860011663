//! Binding, listening, connecting and shutting down.

use super::address::{self, RawAddress, ValueResult};
use super::{Handle, begin, descriptor, note_poll, pass_on};
use crate::ip::{Family, Socket, Status};
use crate::syscall::prelude::*;
use crate::syscall::socket;

pub(crate) fn bind(thread: &Thread, args @ [fd, at, len, ..]: Args) -> Outcome {
    let Some(handle) = Handle::of(thread, fd) else { return pass_on(thread, args, socket::bind) };
    begin(thread);
    let given = RawAddress::read(thread.memory(), at, len)?;
    if let Family::Netlink { port, .. } = &mut handle.socket()?.kind.family {
        *port = Some(given.netlink_port()?).filter(|asked| *asked != 0).unwrap_or(*port);
        return DONE;
    }
    let address = given.local(handle.socket()?.kind)?;
    handle.renew()?;
    handle.act(|stack, id| stack.bind(id, address)).and(DONE)
}

pub(crate) fn listen(thread: &Thread, [fd, backlog, ..]: Args) -> Outcome {
    let Some(handle) = Handle::of(thread, fd) else { return RESUME };
    begin(thread);
    handle.renew()?;
    handle.act(|stack, id| stack.listen(id, backlog as c_int)).and(DONE)
}

pub(crate) fn accept(thread: &Thread, args @ [fd, at, len_at, ..]: Args) -> Outcome {
    let Some(handle) = Handle::inside(thread, fd) else {
        return pass_on(thread, args, socket::accept);
    };
    let flags = if thread.number() == SYS_accept4 { args[3] as c_int } else { 0 };
    if flags & !(SOCK_CLOEXEC | SOCK_NONBLOCK) != 0 {
        return Err(INVALID);
    }
    if handle.status()? == Status::Datagrams {
        return Err(Abort::Errno(EOPNOTSUPP));
    }
    let _kept = handle.keep();
    begin(thread);
    handle.wait((0, SO_RCVTIMEO), |it| it.has_connection() || it.status() != Status::Listening)?;
    let room = ValueResult::optional(thread.memory(), at, len_at)?;
    let (kind, accepted, half) = handle.act(|stack, id| {
        let (socket, accepted, half) = stack.prepare_accept(id)?;
        descriptor::inherit(&half, &socket.options);
        Ok((socket.kind, accepted, half))
    })?;
    let is_open = handle.is_open();
    let given = descriptor::give(thread, half, flags)?;
    if is_open {
        read_token(handle)?;
    }
    let caller = handle.act(|stack, _| stack.accept(accepted))?;
    room.map_or(Ok(()), |room| room.fill(thread.memory(), &address::encode(caller, kind)))?;
    Ok(Reply::Value(given))
}

/// Has the thread take the byte that made a listener readable.
fn read_token(handle: Handle<'_>) -> Result<()> {
    let (tracee, memory) = (&handle.thread.tracee, handle.thread.memory());
    tracee.hold()?;
    // The top of its stack is the one place that no other thread uses.
    let top = tracee.registers()?.rsp;
    let kept: u8 = memory.read(top)?;
    handle.call(SYS_recvfrom, &[top, 1, MSG_DONTWAIT as u64])?;
    Ok(memory.write(top, &kept)?)
}

pub(crate) fn connect(thread: &Thread, args @ [fd, at, len, ..]: Args) -> Outcome {
    let really = || pass_on(thread, args, socket::connect);
    let Some(handle) = Handle::of(thread, fd) else { return really() };
    begin(thread);
    let given = RawAddress::read(thread.memory(), at, len)?;
    let (status, kind) = handle.socket().map(|socket| (socket.status(), socket.kind))?;
    match status {
        _ if kind.is_netlink() => return given.netlink_port().and(DONE),
        Status::Outside if given.family() == AF_UNSPEC => return really(),
        Status::Datagrams if given.family() == AF_UNSPEC => {
            return handle.act(|stack, id| stack.disconnect(id)).and(DONE);
        }
        _ if given.family() == AF_UNSPEC => {
            return handle.act(|stack, id| stack.dissolve(id)).and(DONE);
        }
        _ if handle.socket()?.is_connect_pending => return await_connection(handle, EALREADY),
        Status::Listening | Status::Connecting | Status::Connected | Status::Closed => {
            return Err(Abort::Errno(EISCONN));
        }
        Status::Idle | Status::Spent | Status::Datagrams | Status::Outside => {}
    }
    let to = given.remote(kind)?;
    if !handle.aim_at(to)? {
        return really();
    }
    if handle.status()? == Status::Datagrams {
        return handle.act(|stack, id| stack.connect(id, to)).and(DONE);
    }
    let blocks = handle.flags() & O_NONBLOCK == 0;
    handle.act(|stack, id| {
        stack.connect(id, to)?;
        let socket = stack.socket(id)?;
        (socket.is_connect_pending, socket.is_awaited) = (true, blocks);
        Ok(())
    })?;
    thread.pace.progress();
    if blocks { await_connection(handle, EINPROGRESS) } else { Err(Abort::Errno(EINPROGRESS)) }
}

/// Gives the outcome of an attempt to connect, or the errno `unfinished`.
fn await_connection(handle: Handle<'_>, unfinished: c_int) -> Outcome {
    handle.socket()?.is_awaited = handle.flags() & O_NONBLOCK == 0;
    let waited = handle.wait((0, SO_SNDTIMEO), |it| it.status() != Status::Connecting);
    let socket: &mut Socket = &mut *handle.socket()?;
    socket.is_awaited = false;
    waited.map_err(|it| if it == Abort::Errno(EAGAIN) { Abort::Errno(unfinished) } else { it })?;
    socket.is_connect_pending = false;
    match socket.status() {
        Status::Connected | Status::Closed => DONE,
        _ => Err(Abort::Errno(socket.error.take().unwrap_or(ECONNABORTED))),
    }
}

fn abort(handle: Handle<'_>) -> Outcome {
    handle.act(|stack, id| {
        stack.abort(id);
        Ok(Reply::Value(0))
    })
}

pub(crate) fn shutdown(thread: &Thread, [fd, how, ..]: Args) -> Outcome {
    let Some(handle) = Handle::inside(thread, fd) else { return RESUME };
    if !(SHUT_RD..=SHUT_RDWR).contains(&(how as c_int)) {
        return Err(INVALID);
    }
    begin(thread);
    let (status, has_peer) = handle.socket().map(|it| (it.status(), it.peer().is_some()))?;
    match status {
        Status::Listening if how as c_int == SHUT_WR => DONE,
        Status::Listening | Status::Connecting => abort(handle),
        // Linux shuts even an unconnected one down, which programs use to end a wait.
        Status::Datagrams => {
            handle.socket()?.was_shut_down = true;
            handle.call(SYS_shutdown, &[how])?;
            handle.socket()?.has_stopped_reading |= how as c_int != SHUT_WR;
            thread.run.ip.waiters.wake_all();
            if has_peer { DONE } else { Err(Abort::Errno(ENOTCONN)) }
        }
        _ if has_peer => {
            handle.socket()?.was_shut_down = true;
            RESUME
        }
        _ => Err(Abort::Errno(ENOTCONN)),
    }
}

/// `getsockname` and `getpeername`.
pub(crate) fn name(thread: &Thread, args @ [fd, at, len_at, ..]: Args) -> Outcome {
    note_poll(thread, fd);
    let Some(handle) = Handle::inside(thread, fd) else {
        return pass_on(thread, args, socket::name);
    };
    let socket = handle.socket()?;
    let name = match (thread.number() == SYS_getsockname, socket.kind.family) {
        (is_own, Family::Netlink { port, .. }) => {
            address::encode_netlink(if is_own { port } else { 0 })
        }
        (true, _) => address::encode(socket.local(), socket.kind),
        (false, _) => address::encode(socket.peer().ok_or(Abort::Errno(ENOTCONN))?, socket.kind),
    };
    ValueResult::read(thread.memory(), at, len_at)?.fill(thread.memory(), &name).and(DONE)
}
