//! The descriptor that a program holds for an IP socket: half of a pair, or for the world outside
//! the run, a real socket.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::Handle;
use crate::ip::{Family, Kind, Options, Status, Transport};
use crate::syscall::prelude::*;

/// The options that the kernel acts on, in the reads and writes that stay real.
pub(super) fn is_the_kernels((level, name): (c_int, c_int)) -> bool {
    level == SOL_SOCKET && matches!(name, SO_RCVTIMEO | SO_SNDTIMEO | SO_RCVLOWAT)
}

/// Sets up a half of a pair for a socket with these options.
pub(super) fn inherit(half: &OwnedFd, options: &Options) {
    let inherited = options.all().filter(|(name, _)| is_the_kernels(*name));
    inherited.for_each(|(name, value)| os::socket::set_option(half.as_fd(), name, value));
}

fn set_blocking(socket: &OwnedFd, flags: c_int) -> Result<()> {
    Ok(rustix::io::ioctl_fionbio(socket, flags & O_NONBLOCK != 0)?)
}

/// Gives the thread's process a socket, with these flags of `socket` or `accept4`.
pub(super) fn give(thread: &Thread, socket: OwnedFd, flags: c_int) -> Result<i64> {
    set_blocking(&socket, flags)?;
    thread.tracee.give(socket.as_fd(), flags & SOCK_CLOEXEC != 0)
}

pub(crate) fn socket(thread: &Thread, [family, kind, protocol, ..]: Args) -> Outcome {
    const TYPE: c_int = 0xF;
    let (flags, protocol) = (kind as c_int & !TYPE, protocol as c_int);
    if flags & !(SOCK_CLOEXEC | SOCK_NONBLOCK) != 0 {
        return Err(INVALID);
    }
    let (family, transport) = match (family as c_int, kind as c_int & TYPE, protocol) {
        (AF_NETLINK, SOCK_RAW | SOCK_DGRAM, NETLINK_ROUTE | NETLINK_RDMA) => {
            let port = thread.process.group.own_pid as u32;
            (Family::Netlink { protocol, port }, Transport::Datagram)
        }
        // It would list the real machine's sockets. Programs then read `/proc/net`.
        (AF_NETLINK, _, NETLINK_SOCK_DIAG) => return Err(Abort::Errno(EPROTONOSUPPORT)),
        (AF_NETLINK, ..) => return RESUME,
        (AF_INET, kind, _) => (Family::V4, transport(kind, protocol)?),
        (_, kind, _) => (Family::V6, transport(kind, protocol)?),
    };
    thread.run.start_network();
    let kind = Kind { transport, family };
    let half = thread.run.ip.stack().open(&thread.process.host, kind).map_err(Abort::Errno)?;
    give(thread, half, flags).map(Reply::Value)
}

/// Any other IP socket would be a real one, whose packets could leave the run.
fn transport(kind: c_int, protocol: c_int) -> Result<Transport> {
    match (kind, protocol) {
        (SOCK_STREAM, 0 | IPPROTO_TCP) => Ok(Transport::Stream),
        (SOCK_DGRAM, 0 | IPPROTO_UDP) => Ok(Transport::Datagram),
        (SOCK_DGRAM, IPPROTO_ICMP | IPPROTO_ICMPV6) => Err(Abort::Errno(EACCES)),
        (SOCK_STREAM | SOCK_DGRAM, _) => Err(Abort::Errno(EPROTONOSUPPORT)),
        (SOCK_RAW, _) => Err(Abort::Errno(EPERM)),
        _ => Err(Abort::Errno(ESOCKTNOSUPPORT)),
    }
}

impl Handle<'_> {
    fn substitute(self, socket: &OwnedFd) -> Result<()> {
        let flags = self.flags();
        set_blocking(socket, flags)?;
        self.thread.tracee.give_as(socket.as_fd(), Some(self.fd), flags & O_CLOEXEC != 0).map(drop)
    }

    /// Gives the socket a new pair, if it has none and may yet be used in the run.
    pub(super) fn renew(self) -> Result<()> {
        if !matches!(self.status()?, Status::Outside | Status::Spent) {
            return Ok(());
        }
        // A signal's handler may come first, and must find the socket as it was.
        self.thread.tracee.reissue()?;
        let half = self.act(|stack, id| stack.renew(id))?;
        inherit(&half, &self.socket()?.options);
        self.substitute(&half)
    }

    /// Makes the socket the right kind for a destination, and says whether that is in the run.
    pub(super) fn aim_at(self, to: SocketAddr) -> Result<bool> {
        if self.thread.run.ip.stack().is_inside(to) {
            return self.renew().map(|()| true);
        }
        let socket = self.socket()?;
        if socket.status() == Status::Outside {
            return Ok(false);
        }
        // Its address is one of the run's, which means nothing outside.
        if socket.is_bound() && socket.status() != Status::Spent {
            return Err(Abort::Errno(ENETUNREACH));
        }
        let family = AddressFamily::from_raw(socket.kind.domain() as u16);
        let kind = SocketType::from_raw(socket.kind.socket_type() as u32);
        let real = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        socket.options.all().for_each(|(name, it)| os::socket::set_option(real.as_fd(), name, it));
        drop(socket);
        let inode = rustix::fs::fstat(&real)?.st_ino;
        self.substitute(&real)?;
        self.act(|stack, id| stack.replace(id, inode)).map(|()| false)
    }
}
