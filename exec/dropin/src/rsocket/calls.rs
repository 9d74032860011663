//! Making, connecting, setting up and closing rsockets.

use super::linux::*;
use super::settings::{IPV6_V6ONLY, SO_ERROR, SO_LINGER, SO_REUSEADDR, TCP_MAXSEG};
use super::socket::Socket;
use super::table::{self, Shared, find};
use super::{service, wait};
use crate::cm::{self, done};
use crate::prelude::*;

const SHUT_WR: c_int = 1;
const SHUT_RDWR: c_int = 2;

/// Returns once the peer has all that was sent.
fn shut(shared: &Shared, how: c_int) -> Result<(), Errno> {
    let is_open = shared.with(|socket| {
        let stops_writing = matches!(how, SHUT_WR | SHUT_RDWR);
        let is_open = socket.stream().map(|it| it.shut(how != SHUT_WR, stops_writing));
        // librdmacm's readers wake only for a completion, which takes a message to the peer.
        if stops_writing {
            socket.wake_sleepers();
        }
        Ok(is_open.is_ok())
    })?;
    let settled = |socket: &mut Socket| socket.stream()?.settle().then_some(()).ok_or(EAGAIN);
    if is_open { wait::block(shared, settled) } else { Ok(()) }
}

/// Gives as much of an id's own address, or of its peer's, as there is room for.
///
/// # Safety
///
/// `to` must have room for `*len` bytes.
pub unsafe fn name(
    fd: c_int,
    of_peer: bool,
    to: *mut c::sockaddr,
    len: *mut u32,
) -> Result<(), Errno> {
    let (route, family) =
        find(fd)?.with(|socket| Ok((socket.id.get().route.addr, socket.family)))?;
    let mut storage = if of_peer { route.dst_storage } else { route.src_storage };
    if storage[0] == 0 {
        storage[0] = family.into();
    }
    let whole = match storage[0] as u16 {
        c::AF_INET => size_of::<c::sockaddr_in>(),
        c::AF_INET6 => size_of::<c::sockaddr_in6>(),
        _ => size_of::<c::sockaddr_ib>(),
    };
    // SAFETY: the caller vouches for both.
    unsafe {
        let room = len.as_mut().filter(|_| !to.is_null()).ok_or(sys::EINVAL)?;
        to.cast::<u8>().copy_from(storage.as_ptr().cast(), whole.min(*room as usize));
        *room = whole as u32;
    }
    Ok(())
}

exports! {
    extern "C" fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
        let family = [c::AF_INET, c::AF_INET6, c::AF_IB].into_iter().find(|it| domain == c_int::from(*it));
        let socket = match (family, kind, protocol) {
            (Some(family), c::SOCK_STREAM, 0 | c::IPPROTO_TCP) => Socket::new(family),
            (Some(_), c::SOCK_DGRAM, 0 | c::IPPROTO_UDP) => Err(link::unsupported("rsocket with SOCK_DGRAM")),
            _ => Err(sys::EOPNOTSUPP),
        };
        socket.map_or_else(sys::fail, table::insert)
    }

    unsafe extern "C" fn rbind(fd: c_int, addr: *mut c::sockaddr, _len: u32) -> c_int {
        // SAFETY: the id is live, and the program vouches for the address.
        let bind = |socket: &mut Socket| done(unsafe { cm::rdma_bind_addr(socket.id.0, addr) });
        or_minus_one(find(fd).and_then(|shared| shared.with(bind)))
    }

    extern "C" fn rlisten(fd: c_int, backlog: c_int) -> c_int {
        let listening = find(fd).and_then(|shared| shared.with(|socket| socket.listen(backlog)));
        or_minus_one(listening.and_then(|()| service::notify()))
    }

    unsafe extern "C" fn raccept(fd: c_int, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
        let accepted = find(fd).and_then(|shared| wait::block_unless(&shared, false, Socket::accept));
        accepted.map(table::insert).map_or_else(sys::fail, |fd| {
            let _ = service::notify();
            // SAFETY: the program vouches for both, unless it wants no address.
            let _ = unsafe { name(fd, true, addr, len) };
            fd
        })
    }

    unsafe extern "C" fn rconnect(fd: c_int, addr: *mut c::sockaddr, _len: u32) -> c_int {
        let connected = find(fd).and_then(|shared| {
            // SAFETY: the program vouches for the address.
            shared.with(|socket| unsafe { socket.connect(addr) })?;
            service::notify()?;
            wait::block_unless(&shared, false, Socket::outcome)
        });
        or_minus_one(connected.map_err(|errno| if errno == EAGAIN { EINPROGRESS } else { errno }))
    }

    extern "C" fn rshutdown(fd: c_int, how: c_int) -> c_int {
        or_minus_one(find(fd).and_then(|shared| shut(&shared, how)))
    }

    extern "C" fn rclose(fd: c_int) -> c_int {
        let closed = find(fd).and_then(|shared| {
            let _ = shut(&shared, SHUT_RDWR);
            table::close(fd)
        });
        // librdmacm returns this error, and not -1.
        or_errno(closed.inspect(|()| _ = service::notify()))
    }

    unsafe extern "C" fn rgetpeername(fd: c_int, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
        // SAFETY: the program vouches for both.
        or_minus_one(unsafe { name(fd, true, addr, len) })
    }

    unsafe extern "C" fn rgetsockname(fd: c_int, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
        // SAFETY: the program vouches for both.
        or_minus_one(unsafe { name(fd, false, addr, len) })
    }

    /// On x86-64, a variadic call passes its third argument as any other does.
    extern "C" fn rfcntl(fd: c_int, command: c_int, flags: c_int) -> c_int {
        let control = |socket: &mut Socket| match command {
            F_GETFL => Ok(socket.flags),
            F_SETFL => {
                socket.flags = flags;
                Ok(0)
            }
            _ => Err(sys::EOPNOTSUPP),
        };
        find(fd).and_then(|shared| shared.with(control)).unwrap_or_else(sys::fail)
    }

    unsafe extern "C" fn rsetsockopt(fd: c_int, level: c_int, name: c_int, value: *mut u32, len: u32) -> c_int {
        let set = |socket: &mut Socket| {
            let value = Some(value).filter(|value| !value.is_null() && len >= 4).ok_or(sys::EINVAL)?;
            let of_id = match (level, name) {
                SO_REUSEADDR => Some(c::RDMA_OPTION_ID_REUSEADDR),
                IPV6_V6ONLY => Some(c::RDMA_OPTION_ID_AFONLY),
                _ => None,
            };
            // SAFETY: the id is live, and every option's value starts with an integer.
            unsafe {
                let set = |option| cm::rdma_set_option(socket.id.0, c::RDMA_OPTION_ID, option, value.cast(), 4);
                // It is no error to ask for reuse too late.
                done(of_id.map_or(0, set)).or_else(|it| ((level, name) == SO_REUSEADDR).then_some(()).ok_or(it))?;
                let is_unused = socket.is_unconnected();
                socket.settings.set((level, name), value.read_unaligned(), is_unused)?;
                Ok(!is_unused && socket.settings.keepalive().is_some())
            }
        };
        let probes = find(fd).and_then(|shared| shared.with(set));
        or_minus_one(probes.and_then(|probes| if probes { service::notify() } else { Ok(()) }))
    }

    unsafe extern "C" fn rgetsockopt(fd: c_int, level: c_int, name: c_int, value: *mut u8, len: *mut u32) -> c_int {
        let get = |socket: &mut Socket| match (level, name) {
            SO_ERROR => Ok(socket.take_error().unwrap_or(0) as u32),
            // SAFETY: the id owns its path.
            TCP_MAXSEG => Ok(unsafe { socket.id.get().route.path_rec.as_ref() }.map_or(2048, |it| 128 << it.mtu)),
            name => socket.settings.get(name),
        };
        or_minus_one(find(fd).and_then(|shared| shared.with(get)).and_then(|found| {
            let size = if (level, name) == SO_LINGER { 8 } else { 4 };
            // SAFETY: the program vouches for the length, and for that much room.
            unsafe {
                *len.as_mut().filter(|room| **room >= size && !value.is_null()).ok_or(sys::EINVAL)? = size;
                value.copy_from([found, 0].as_ptr().cast(), size as usize);
            }
            Ok(())
        }))
    }
}
