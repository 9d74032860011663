//! The socket calls that take or give an address.

use std::ffi::{c_int, c_void};
use std::ptr;

use verbsim_abi as c;

use super::SockAddr;
use super::socket::{Socket, peer_name, real_name, real_peer};
use crate::sys::{self, Errno};

/// Outside a run, where there is no coordinator to ask, every call is the real one.
const OUTSIDE: Errno = sys::ENODEV;

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn bind(fd: c_int, addr: *const c::sockaddr, len: u32) -> c_int {
    if let Some(mut socket) = Socket::of(fd) {
        // SAFETY: the program vouches for its arguments.
        let mut wanted = unsafe { SockAddr::read(addr, len) };
        // Linux takes an IPv4 wildcard whose family was left out.
        if wanted.family() == 0 && socket.family() == c::AF_INET {
            wanted.set_family(c::AF_INET);
        }
        let wanted = wanted.canonical().filter(|_| wanted.family() == socket.family());
        match wanted.map(|wanted| socket.bind(wanted)) {
            Some(Ok(())) => return 0,
            None | Some(Err(OUTSIDE)) => {}
            Some(Err(errno)) => return sys::fail(errno),
        }
    }
    // SAFETY: as above.
    unsafe { real!(bind: fn(c_int, *const c::sockaddr, u32) -> c_int)(fd, addr, len) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
extern "C" fn listen(fd: c_int, backlog: c_int) -> c_int {
    // A caller who finds the backlog full would try again on the real clock.
    let socket = Socket::of(fd);
    let backlog =
        if socket.is_some() && crate::link::pace().is_some() { c_int::MAX } else { backlog };
    match socket.map(|mut socket| socket.bind_if_unbound()) {
        // SAFETY: it touches no memory.
        None | Some(Ok(()) | Err(OUTSIDE)) => unsafe {
            real!(listen: fn(c_int, c_int) -> c_int)(fd, backlog)
        },
        Some(Err(errno)) => sys::fail(errno),
    }
}

/// What these calls give: a count or a descriptor, or -1.
trait Status: Copy + Ord + From<i8> {}

impl<T: Copy + Ord + From<i8>> Status for T {}

/// Makes a call with the real address in place of a simulated destination.
///
/// # Safety
///
/// `to` must be null, or point to `len` bytes.
unsafe fn towards<T: Status>(
    fd: c_int,
    (to, len): (*const c::sockaddr, u32),
    call: impl FnOnce(*const c::sockaddr, u32) -> T,
) -> T {
    // SAFETY: the caller vouches for it.
    let wanted = unsafe { SockAddr::read(to, len) }.canonical();
    let real = match wanted.and_then(|wanted| Some(Socket::of(fd)?.route(wanted))) {
        Some(Ok(real)) => real,
        None | Some(Err(OUTSIDE)) => None,
        Some(Err(errno)) => return sys::fail(errno),
    };
    let (to, len) = real.as_ref().map_or((to, len), |real| (real.as_ptr(), real.len));
    call(to, len)
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn connect(fd: c_int, to: *const c::sockaddr, len: u32) -> c_int {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let real = real!(connect: fn(c_int, *const c::sockaddr, u32) -> c_int);
        towards(fd, (to, len), |to, len| real(fd, to, len))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sendto(
    fd: c_int,
    data: *const c_void,
    size: usize,
    flags: c_int,
    to: *const c::sockaddr,
    len: u32,
) -> isize {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let real =
            real!(sendto: fn(c_int, *const c_void, usize, c_int, *const c::sockaddr, u32) -> isize);
        towards(fd, (to, len), |to, len| real(fd, data, size, flags, to, len))
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn sendmsg(fd: c_int, message: *const c::msghdr, flags: c_int) -> isize {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let Some(&message) = message.as_ref() else { return sys::fail(sys::EFAULT) };
        let real = real!(sendmsg: fn(c_int, *const c::msghdr, c_int) -> isize);
        towards(fd, (message.msg_name, message.msg_namelen), |to, msg_namelen| {
            real(fd, &c::msghdr { msg_name: to.cast_mut(), msg_namelen, ..message }, flags)
        })
    }
}

/// Makes a call that gives a peer's address, and shows the program the simulated one. `socket`
/// gives the descriptor whose peer it is, from the call's result.
///
/// # Safety
///
/// `from` must be null, or have room for as many bytes as `len` says.
unsafe fn with_source<T: Status>(
    (from, len): (*mut c::sockaddr, *mut u32),
    call: impl FnOnce(*mut c::sockaddr, *mut u32) -> T,
    socket: impl FnOnce(T) -> c_int,
) -> T {
    if from.is_null() || len.is_null() {
        return call(from, len);
    }
    let mut real = SockAddr::ROOM;
    let result = call(real.as_mut_ptr(), &raw mut real.len);
    if result >= 0.into() {
        // SAFETY: the caller vouches for both.
        unsafe { peer_name(socket(result), real).write(from, len) };
    }
    result
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn accept(fd: c_int, from: *mut c::sockaddr, len: *mut u32) -> c_int {
    // SAFETY: the program vouches for its arguments.
    unsafe { accept4(fd, from, len, 0) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn accept4(
    fd: c_int,
    from: *mut c::sockaddr,
    len: *mut u32,
    flags: c_int,
) -> c_int {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let real = real!(accept4: fn(c_int, *mut c::sockaddr, *mut u32, c_int) -> c_int);
        let call = |from, len| real(fd, from, len, flags);
        with_source((from, len), call, |accepted| accepted)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn recvfrom(
    fd: c_int,
    data: *mut c_void,
    size: usize,
    flags: c_int,
    from: *mut c::sockaddr,
    len: *mut u32,
) -> isize {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let real = real!(
            recvfrom: fn(c_int, *mut c_void, usize, c_int, *mut c::sockaddr, *mut u32) -> isize
        );
        let call = |from, len| real(fd, data, size, flags, from, len);
        with_source((from, len), call, |_| fd)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn __recvfrom_chk(
    fd: c_int,
    data: *mut c_void,
    size: usize,
    room: usize,
    flags: c_int,
    from: *mut c::sockaddr,
    len: *mut u32,
) -> isize {
    // SAFETY: the program vouches for its arguments.
    unsafe {
        if size > room {
            real!(__chk_fail: fn())();
        }
        recvfrom(fd, data, size, flags, from, len)
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn recvmsg(fd: c_int, message: *mut c::msghdr, flags: c_int) -> isize {
    if message.is_null() {
        return sys::fail(sys::EFAULT);
    }
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let real = real!(recvmsg: fn(c_int, *mut c::msghdr, c_int) -> isize);
        let call = move |msg_name, len: *mut u32| {
            let mut copy = c::msghdr { msg_name, msg_namelen: *len, ..*message };
            let result = real(fd, ptr::from_mut(&mut copy), flags);
            *len = copy.msg_namelen;
            (*message).msg_controllen = copy.msg_controllen;
            (*message).msg_flags = copy.msg_flags;
            result
        };
        let name = ((*message).msg_name, &raw mut (*message).msg_namelen);
        with_source(name, call, |_| fd)
    }
}

/// # Safety
///
/// Unless either is null, `addr` must have room for as many bytes as `len` says.
unsafe fn give(name: Result<SockAddr, Errno>, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
    match name {
        Ok(_) if addr.is_null() || len.is_null() => sys::fail(sys::EFAULT),
        Ok(name) => {
            // SAFETY: the caller vouches for both.
            unsafe { name.write(addr, len) };
            0
        }
        Err(errno) => sys::fail(errno),
    }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn getsockname(fd: c_int, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
    let names = Socket::of(fd).and_then(|socket| socket.names(real_peer(fd).ok().as_ref()));
    let name = names.and_then(|[own, _]| own).map_or_else(|| real_name(fd), Ok);
    // SAFETY: the program vouches for its arguments.
    unsafe { give(name, addr, len) }
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn getpeername(fd: c_int, addr: *mut c::sockaddr, len: *mut u32) -> c_int {
    // SAFETY: the program vouches for its arguments.
    unsafe { give(real_peer(fd).map(|real| peer_name(fd, real)), addr, len) }
}
