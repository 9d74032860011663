//! An IP socket, which has a real loopback address behind the one that its program sees.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use verbsim_abi as c;

use super::{SockAddr, ask};
use crate::protocol::net::{Bound, Names, Place, Route, Scope, Transport};
use crate::sys::{self, Errno};

/// All that is known of a socket is asked of the kernel, so it survives `dup`, `fork` and `exec`.
#[derive(Clone, Copy)]
pub struct Socket {
    fd: c_int,
    transport: Transport,
    /// Its real address. The port is 0 until it is bound.
    real: SockAddr,
}

fn status(result: c_int) -> Result<(), Errno> {
    if result == 0 { Ok(()) } else { Err(sys::errno()) }
}

fn option(fd: c_int, level: c_int, name: c_int) -> c_int {
    let (mut value, mut len) = (0, size_of::<c_int>() as u32);
    // SAFETY: the value has that length.
    unsafe {
        real!(getsockopt: fn(c_int, c_int, c_int, *mut c_int, *mut u32) -> c_int)(
            fd, level, name, &mut value, &mut len,
        )
    };
    value
}

fn set_option(fd: c_int, level: c_int, name: c_int, on: bool) {
    let (value, len) = (c_int::from(on), size_of::<c_int>() as u32);
    // SAFETY: the value has that length.
    unsafe {
        real!(setsockopt: fn(c_int, c_int, c_int, *const c_int, u32) -> c_int)(
            fd, level, name, &value, len,
        )
    };
}

pub fn real_name(fd: c_int) -> Result<SockAddr, Errno> {
    let mut name = SockAddr::ROOM;
    // SAFETY: there is as much room as the length says.
    let get = unsafe { real!(getsockname: fn(c_int, *mut c::sockaddr, *mut u32) -> c_int) };
    // SAFETY: as above.
    status(unsafe { get(fd, name.as_mut_ptr(), &mut name.len) }).map(|()| name)
}

pub fn real_peer(fd: c_int) -> Result<SockAddr, Errno> {
    let mut name = SockAddr::ROOM;
    // SAFETY: there is as much room as the length says.
    let get = unsafe { real!(getpeername: fn(c_int, *mut c::sockaddr, *mut u32) -> c_int) };
    // SAFETY: as above.
    status(unsafe { get(fd, name.as_mut_ptr(), &mut name.len) }).map(|()| name)
}

/// A real address that may stand for a simulated one.
fn stand_in(addr: &SockAddr) -> Option<SocketAddrV4> {
    match addr.canonical()? {
        SocketAddr::V4(addr) if addr.ip().is_loopback() => Some(addr),
        _ => None,
    }
}

impl Socket {
    /// `None` for anything but an IP socket that has port numbers.
    pub fn of(fd: c_int) -> Option<Self> {
        let real = real_name(fd).ok().filter(|real| real.ip().is_some())?;
        let transport = match option(fd, c::SOL_SOCKET, c::SO_TYPE) {
            c::SOCK_STREAM | c::SOCK_SEQPACKET => Transport::Stream,
            c::SOCK_DGRAM => Transport::Datagram,
            _ => return None,
        };
        Some(Self { fd, transport, real })
    }

    pub fn family(&self) -> u16 {
        self.real.family()
    }

    fn is_bound(&self) -> bool {
        self.real.ip().is_some_and(|real| real.port() != 0)
    }

    /// `addr` in the socket's own family.
    fn express(&self, addr: impl Into<SocketAddr>) -> SockAddr {
        match addr.into() {
            SocketAddr::V4(addr) if self.family() == c::AF_INET6 => {
                SocketAddr::from((addr.ip().to_ipv6_mapped(), addr.port())).into()
            }
            addr => addr.into(),
        }
    }

    pub fn bind(&mut self, addr: SocketAddr) -> Result<(), Errno> {
        let Self { fd, transport, .. } = *self;
        let v6_only =
            self.family() == c::AF_INET6 && option(fd, c::IPPROTO_IPV6, c::IPV6_V6ONLY) != 0;
        let scope = Scope { ip: addr.ip(), v6_only };
        let mut tries = if addr.port() == 0 { u16::MAX } else { 1 };
        loop {
            let real = ask(&Place { transport, scope, port: addr.port() })?;
            tries -= 1;
            match self.bind_real(real, v6_only) {
                Ok(()) => return ask(&Bound { transport, scope, real }),
                Err(sys::EADDRINUSE) if tries > 0 => {}
                Err(errno) => return Err(errno),
            }
        }
    }

    fn bind_real(&mut self, real: SocketAddrV4, v6_only: bool) -> Result<(), Errno> {
        let (fd, real) = (self.fd, self.express(real));
        // IPv6 has only one loopback address, so every real one is IPv4.
        if v6_only {
            set_option(fd, c::IPPROTO_IPV6, c::IPV6_V6ONLY, false);
        }
        // SAFETY: the address has that length.
        let bound = status(unsafe {
            real!(bind: fn(c_int, *const c::sockaddr, u32) -> c_int)(fd, real.as_ptr(), real.len)
        });
        if bound.is_err() && v6_only {
            set_option(fd, c::IPPROTO_IPV6, c::IPV6_V6ONLY, true);
        }
        bound?;
        self.real = real;
        if self.transport == Transport::Stream {
            // Nagle's algorithm waits on real timers. Accepted sockets inherit this.
            set_option(fd, c::IPPROTO_TCP, c::TCP_NODELAY, true);
        }
        Ok(())
    }

    /// Takes an ephemeral port, where the kernel would pick a real one by itself.
    pub fn bind_if_unbound(&mut self) -> Result<(), Errno> {
        let wildcard: IpAddr = match self.family() {
            c::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        if self.is_bound() { Ok(()) } else { self.bind((wildcard, 0).into()) }
    }

    /// The real address that reaches `to` from this socket, unless `to` is outside the run.
    pub fn route(&mut self, to: SocketAddr) -> Result<Option<SockAddr>, Errno> {
        let request =
            |socket: &Self| Route { transport: socket.transport, from: stand_in(&socket.real), to };
        let mut real = ask(&request(self))?;
        if real.is_some() && !self.is_bound() {
            self.bind_if_unbound()?;
            real = ask(&request(self))?;
        }
        Ok(real.map(|real| self.express(real)))
    }

    /// The addresses that the program is to see: its own and that of `peer`, where they differ
    /// from the real ones.
    pub fn names(&self, peer: Option<&SockAddr>) -> Option<[Option<SockAddr>; 2]> {
        let (own, peer) = (stand_in(&self.real)?, peer.and_then(stand_in));
        let (own, peer) = ask(&Names { transport: self.transport, own, peer }).ok()?;
        Some([own, peer].map(|name| name.map(|name| self.express(name))))
    }
}

/// The address that the program is to see for a peer of `fd`.
pub fn peer_name(fd: c_int, real: SockAddr) -> SockAddr {
    let names = stand_in(&real).and_then(|_| Socket::of(fd)?.names(Some(&real)));
    names.and_then(|[_, peer]| peer).unwrap_or(real)
}
