//! The hosts' names.

use std::net::{IpAddr, Ipv4Addr};

use super::SockAddr;
use crate::ffi::strdup;
use crate::prelude::*;
use crate::protocol::net::{AddressOf, NameOf, OwnHost};

/// Copies as much of `text` as fits, and says whether all did, with its final zero.
///
/// # Safety
///
/// `to` must have room for `room` bytes.
pub unsafe fn copy_text(text: &str, to: *mut c_char, room: usize) -> bool {
    // SAFETY: neither write goes beyond the room.
    unsafe {
        ptr::copy(text.as_ptr().cast(), to, text.len().min(room));
        if text.len() < room {
            to.add(text.len()).write(0);
        }
    }
    text.len() < room
}

/// The address of a simulated host.
///
/// # Safety
///
/// `name` must be null or a C string.
pub unsafe fn address_of(name: *const c_char) -> Option<Ipv4Addr> {
    // SAFETY: the caller vouches for it.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    ask(&AddressOf { name: name.to_str().ok()? }).ok()?
}

/// The name of a simulated host.
pub fn name_of(ip: IpAddr) -> Option<String> {
    let IpAddr::V4(ip) = ip.to_canonical() else { return None };
    ask(&NameOf { ip }).ok()?
}

exports! {
    unsafe extern "C" fn gethostname(name: *mut c_char, room: usize) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe {
            match ask(&OwnHost {}) {
                Ok(host) if copy_text(&host, name, room) => 0,
                Ok(_) => sys::fail(sys::ENAMETOOLONG),
                Err(_) => real!(gethostname: fn(*mut c_char, usize) -> c_int)(name, room),
            }
        }
    }

    unsafe extern "C" fn __gethostname_chk(name: *mut c_char, len: usize, room: usize) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe {
            if len > room {
                real!(__chk_fail: fn())();
            }
            gethostname(name, len)
        }
    }

    unsafe extern "C" fn uname(names: *mut c::utsname) -> c_int {
        // SAFETY: the program vouches for its argument, and the last byte of the name stays zero.
        unsafe {
            let result = real!(uname: fn(*mut c::utsname) -> c_int)(names);
            if let (0, Ok(host)) = (result, ask(&OwnHost {})) {
                let node = &mut (*names).nodename;
                node.fill(0);
                copy_text(&host, node.as_mut_ptr().cast(), node.len() - 1);
            }
            result
        }
    }

    /// A host's name becomes its address as text, so that the result is still glibc's to free.
    pub unsafe extern "C" fn getaddrinfo(
        node: *const c_char,
        service: *const c_char,
        hints: *const c::addrinfo,
        result: *mut *mut c::addrinfo,
    ) -> c_int {
        // SAFETY: the program vouches for its arguments, and a result's name is from `malloc`.
        unsafe {
            let real = real!(getaddrinfo: fn(
                *const c_char, *const c_char, *const c::addrinfo, *mut *mut c::addrinfo
            ) -> c_int);
            let default = c::addrinfo { ai_flags: c::AI_V4MAPPED, ..Default::default() };
            let mut hints = hints.as_ref().copied().unwrap_or(default);
            // The machine's own interfaces say nothing of the simulated host's.
            hints.ai_flags &= !c::AI_ADDRCONFIG;
            let ip = if hints.ai_flags & c::AI_NUMERICHOST == 0 { address_of(node) } else { None };
            let is_v6 = hints.ai_family == c::AF_INET6.into();
            let Some(ip) = ip.filter(|ip| !(is_v6 && *ip == Ipv4Addr::LOCALHOST)) else {
                return real(node, service, &hints, result);
            };
            let status = real(format!("{ip}\0").as_ptr().cast(), service, &hints, result);
            if status == 0 && hints.ai_flags & c::AI_CANONNAME != 0 {
                free(std::mem::replace(&mut (**result).ai_canonname, strdup(node)).cast());
            }
            status
        }
    }

    unsafe extern "C" fn getnameinfo(
        addr: *const c::sockaddr,
        len: u32,
        host: *mut c_char,
        host_room: u32,
        service: *mut c_char,
        service_room: u32,
        flags: c_int,
    ) -> c_int {
        // SAFETY: the program vouches for its arguments.
        unsafe {
            let real = real!(getnameinfo: fn(
                *const c::sockaddr, u32, *mut c_char, u32, *mut c_char, u32, c_int
            ) -> c_int);
            let wants_name = !host.is_null() && host_room > 0 && flags & c::NI_NUMERICHOST == 0;
            let ip = SockAddr::read(addr, len).ip().filter(|_| wants_name);
            match ip.and_then(|addr| name_of(addr.ip())) {
                None => real(addr, len, host, host_room, service, service_room, flags),
                Some(name) if !copy_text(&name, host, host_room as usize) => c::EAI_OVERFLOW,
                Some(_) if service.is_null() => 0,
                Some(_) => {
                    let flags = flags & !c::NI_NAMEREQD;
                    real(addr, len, ptr::null_mut(), 0, service, service_room, flags)
                }
            }
        }
    }
}
