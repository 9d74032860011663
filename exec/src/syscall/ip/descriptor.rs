//! The descriptor that a program holds for an IP socket: half of a pair, or for the world outside
//! the run, a real socket.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::Handle;
use crate::ip::{Family, Kind, Options, Status, Transport};
use crate::syscall::prelude::*;
use crate::tracee::Injector;

/// The options that the kernel acts on, in the reads and writes that stay real.
pub(super) fn is_the_kernels((level, name): (c_int, c_int)) -> bool {
    level == SOL_SOCKET && matches!(name, SO_RCVTIMEO | SO_SNDTIMEO | SO_RCVLOWAT)
}

/// Sets up a half of a pair for a socket with these options.
pub(super) fn inherit(half: &OwnedFd, options: &Options) {
    let inherited = options.all().filter(|(name, _)| is_the_kernels(*name));
    inherited.for_each(|(name, value)| os::socket::set_option(half.as_fd(), name, value));
    if rustix::net::sockopt::socket_type(half) == Ok(SocketType::STREAM) {
        os::socket::set_option(
            half.as_fd(),
            (SOL_SOCKET, SO_SNDBUF),
            &send_buffer_request(options),
        );
    }
}

/// The kernel doubles what it is asked for.
fn send_buffer_request(options: &Options) -> [u8; 4] {
    (options.pair_buffer(SO_SNDBUF) as c_int / 2).to_ne_bytes()
}

/// Has the thread make a call that uses some bytes, which are on its stack for that long.
fn with_argument(
    thread: &Thread,
    bytes: &[u8],
    call: impl FnOnce(&Injector<'_>, u64) -> Result<i64>,
) -> Result<i64> {
    let (tracee, memory) = (&thread.tracee, thread.memory());
    tracee.inject_before_call(|injector| {
        let top = tracee.registers()?.rsp;
        let kept: Vec<u8> = memory.read_list(top, bytes.len() as u64)?;
        memory.write_bytes(top, bytes)?;
        let result = call(injector, top)?;
        Ok(memory.write_bytes(top, &kept).map(|()| result)?)
    })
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
    /// Puts another file in the place of the socket's: under each number that its process has for
    /// that, and in its epoll sets.
    fn substitute(self, socket: &OwnedFd) -> Result<()> {
        let (thread, tid) = (self.thread, self.thread.tid());
        let old = thread.descriptor(self.fd as u64)?;
        let (mut copies, mut places) = (Vec::new(), Vec::new());
        for fd in procfs::descriptors(tid) {
            let Ok(file) = procfs::descriptor(tid, fd) else { continue };
            if (file.dev(), file.ino()) == (old.dev(), old.ino()) {
                copies.push(fd);
            } else if file.mode() & S_IFMT == 0 {
                places.extend(procfs::epoll_members(tid, fd).into_iter().map(|it| (fd, it)));
            }
        }
        places.retain(|(_, member)| member.inode == old.ino() && copies.contains(&member.fd));
        set_blocking(socket, self.flags())?;
        for fd in copies {
            let flags = procfs::descriptor_flags(tid, fd).unwrap_or(0);
            thread.tracee.give_as(socket.as_fd(), Some(fd), flags & O_CLOEXEC != 0)?;
        }
        for (set, procfs::Member { fd, events, data, .. }) in places {
            let event = [&events.to_ne_bytes()[..], &data.to_ne_bytes()].concat();
            with_argument(thread, &event, |it, at| {
                it.call(SYS_epoll_ctl, &[set as u64, EPOLL_CTL_ADD as u64, fd as u64, at])
            })?;
        }
        Ok(())
    }

    /// Gives the program's half the room that the socket's options now ask for.
    pub(super) fn resize(self) -> Result<()> {
        let asked = send_buffer_request(&self.socket()?.options);
        with_argument(self.thread, &asked, |it, at| {
            it.call_unfiltered(
                SYS_setsockopt,
                self.fd,
                &[SOL_SOCKET as u64, SO_SNDBUF as u64, at, 4],
            )
        })
        .map(drop)
    }

    /// Ends the error which the program's half shows to a poll. The thread is held after that.
    pub(super) fn clear_pairs_error(self) -> Result<()> {
        let args = |at| [SOL_SOCKET as u64, SO_ERROR as u64, at, at + 4];
        with_argument(self.thread, bytemuck::bytes_of(&[0, 4]), |it, at| {
            it.call_unfiltered(SYS_getsockopt, self.fd, &args(at))
        })
        .map(drop)
    }

    /// How many bytes wait in the program's half.
    pub(super) fn unread(self) -> Result<u64> {
        let count = with_argument(self.thread, &[0; 4], |it, at| {
            it.call_unfiltered(SYS_ioctl, self.fd, &[FIONREAD, at])?;
            Ok(self.thread.memory().read::<u32>(at)?.into())
        });
        count.map(|count| count as u64)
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
