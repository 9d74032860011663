//! This machine's TCP sockets, by handle. None of them blocks.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use socket2::{Domain, Type};

use super::os;
use super::table::{Owner, Table};
use crate::raw::SocketHandle;
use crate::{Errno, Error, Result};

static SOCKETS: Table<Socket> = Table::new("socket");

const BACKLOG: i32 = 1024;

struct Socket {
    inner: socket2::Socket,
    /// Every source is waited for by reading, so this one stands for its being writable.
    room: OwnedFd,
}

/// What is readable while it is readable, and while it is writable.
pub fn fds(socket: SocketHandle) -> Option<[RawFd; 2]> {
    SOCKETS.inspect(socket.0, |_, it| [it.inner.as_raw_fd(), it.room.as_raw_fd()])
}

fn failed(call: impl std::fmt::Display, error: &io::Error) -> Error {
    Error::new(error.raw_os_error().map_or(Errno::EIO, Errno), format!("{call}: {}", error.kind()))
}

fn adopt(inner: socket2::Socket) -> Result<SocketHandle> {
    let set_up = inner.set_nonblocking(true).and_then(|()| inner.set_tcp_nodelay(true));
    set_up.map_err(|error| failed("setsockopt", &error))?;
    let room = os::room_of(inner.as_raw_fd())?;
    SOCKETS.create(Owner::PROCESS, |_| Ok(Socket { inner, room })).map(SocketHandle)
}

fn open(
    call: &str,
    addr: SocketAddr,
    start: impl FnOnce(&socket2::Socket) -> io::Result<()>,
) -> Result<SocketHandle> {
    let socket = socket2::Socket::new(Domain::for_address(addr), Type::STREAM, None);
    let socket = socket.and_then(|socket| start(&socket).map(|()| socket));
    adopt(socket.map_err(|error| failed(format_args!("{call} {addr}"), &error))?)
}

/// Gives `None` if the call would block.
fn attempt<T>(
    call: &str,
    socket: SocketHandle,
    body: impl FnOnce(&socket2::Socket) -> io::Result<T>,
) -> Result<Option<T>> {
    match body(&SOCKETS.get(call, Owner::PROCESS, socket.0)?.inner) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some).map_err(|error| failed(call, &error)),
    }
}

pub fn tcp_listen(addr: SocketAddr) -> Result<SocketHandle> {
    open("listen on", addr, |socket| {
        socket.set_reuse_address(true)?;
        socket.bind(&addr.into())?;
        socket.listen(BACKLOG)
    })
}

pub fn tcp_connect(addr: SocketAddr) -> Result<SocketHandle> {
    open("connect to", addr, |socket| {
        socket.set_nonblocking(true)?;
        match socket.connect(&addr.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => Ok(()),
            result => result,
        }
    })
}

pub fn tcp_accept(listener: SocketHandle) -> Result<Option<SocketHandle>> {
    attempt("accept", listener, |it| it.accept())?.map(|(socket, _)| adopt(socket)).transpose()
}

pub fn tcp_query(socket: SocketHandle) -> Result<(SocketAddr, Option<SocketAddr>)> {
    let socket = &SOCKETS.get("getsockname", Owner::PROCESS, socket.0)?.inner;
    let peer = socket.peer_addr().ok().and_then(|addr| addr.as_socket());
    if peer.is_none()
        && let Ok(Some(error)) = socket.take_error()
    {
        return Err(failed("connect", &error));
    }
    let local = socket.local_addr().map_err(|error| failed("getsockname", &error))?;
    Ok((local.as_socket().expect("it is an IP socket"), peer))
}

pub fn tcp_read(socket: SocketHandle, into: &mut [u8]) -> Result<Option<usize>> {
    attempt("read", socket, |mut it| it.read(into))
}

pub fn tcp_write(socket: SocketHandle, bytes: &[u8]) -> Result<Option<usize>> {
    attempt("write", socket, |it| it.send_with_flags(bytes, libc::MSG_NOSIGNAL))
}

pub fn tcp_shutdown(socket: SocketHandle) -> Result<()> {
    attempt("shutdown", socket, |it| it.shutdown(Shutdown::Write)).map(drop)
}

pub fn tcp_close(socket: SocketHandle) -> Result<()> {
    SOCKETS.destroy("close", Owner::PROCESS, socket.0, |_| Ok(()))
}
