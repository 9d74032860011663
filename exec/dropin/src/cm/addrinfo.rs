//! `rdma_getaddrinfo`, and its form that answers with an event.

use std::net::SocketAddr;
use std::ptr::null_mut;

use super::event::{self, ADDRINFO_RESOLVED};
use super::id::id_of;
use super::{address, given};
use crate::ffi;
use crate::net::{self, SockAddr};
use crate::prelude::*;
use crate::protocol::cm::{Address, WriteEvent};

// Flags that older headers lack: ask the subnet administrator, or the name service.
const RAI_SA: c_int = 0x10;
const RAI_DNS: c_int = 0x20;

unsafe extern "C" {
    fn freeaddrinfo(list: *mut c::addrinfo);
}

/// Each part of a result is an allocation of its own, since programs free and replace them.
fn allocate<T: Copy>(value: T) -> *mut T {
    ffi::made(ffi::allocate(&[value], 0)).expect("verbsim: out of memory")
}

fn member(addr: Option<SockAddr>) -> (*mut c::sockaddr, u32) {
    addr.map_or((null_mut(), 0), |addr| (allocate(addr.storage).cast(), addr.len))
}

/// What to ask `getaddrinfo` for.
fn ip_hints(hints: &c::rdma_addrinfo) -> c::addrinfo {
    let flag = |rdma, ip| if hints.ai_flags & rdma != 0 { ip } else { 0 };
    c::addrinfo {
        ai_flags: flag(c::RAI_PASSIVE, c::AI_PASSIVE) | flag(c::RAI_NUMERICHOST, c::AI_NUMERICHOST),
        ai_family: if hints.ai_family == c::AF_IB.into() { 0 } else { hints.ai_family },
        ai_socktype: match hints.ai_qp_type {
            0 => 0,
            c::IBV_QPT_UD => c::SOCK_DGRAM,
            _ => c::SOCK_STREAM,
        },
        ai_protocol: match hints.ai_port_space {
            c::RDMA_PS_TCP => c::IPPROTO_TCP,
            c::RDMA_PS_UDP | c::RDMA_PS_IPOIB => c::IPPROTO_UDP,
            _ => 0,
        },
        ..Default::default()
    }
}

/// Fills in what the hints left open from the first answer of `getaddrinfo`, and gives its address.
///
/// # Safety
///
/// The answer's address must be valid.
unsafe fn settle(info: &mut c::rdma_addrinfo, answer: &c::addrinfo) -> SockAddr {
    let (qp_type, space) = match answer.ai_socktype {
        c::SOCK_DGRAM => (c::IBV_QPT_UD, c::RDMA_PS_UDP),
        _ => (c::IBV_QPT_RC, c::RDMA_PS_TCP),
    };
    for (member, default) in [(&mut info.ai_qp_type, qp_type), (&mut info.ai_port_space, space)] {
        *member = if *member == 0 { default } else { *member };
    }
    // SAFETY: the caller vouches for it.
    let mut addr = unsafe { SockAddr::read(answer.ai_addr, answer.ai_addrlen) };
    // A GID is written as an IPv6 address is.
    let literal = c::RAI_FAMILY | c::RAI_NUMERICHOST;
    let is_native = info.ai_family == c::AF_IB.into() && info.ai_flags & literal == literal;
    if let Some(SocketAddr::V6(found)) = addr.ip().filter(|_| is_native) {
        let service = u64::from(info.ai_port_space) << 16 | u64::from(found.port());
        addr = address::encode(Address::Ib((found.ip().octets(), service)));
    }
    (info.ai_flags, info.ai_family) = (info.ai_flags & c::RAI_PASSIVE, addr.family().into());
    addr
}

calls! {
    unsafe fn rdma_resolve_addrinfo(
        id: *mut c::rdma_cm_id,
        node: *const c_char,
        service: *const c_char,
        hints: *const c::rdma_addrinfo,
    ) {
        let id = id_of(id)?;
        if !(*id).resolved.is_null() {
            return Err(link::because(sys::EBUSY, "the last result has not been fetched"));
        }
        match hints.as_ref().map_or(0, |hints| hints.ai_flags & (RAI_SA | RAI_DNS)) {
            0 | RAI_DNS => {}
            RAI_SA if node.is_null() => {
                return Err(link::unsupported("rdma_resolve_addrinfo with RAI_SA"));
            }
            _ => return Err(link::because(sys::EOPNOTSUPP, "RAI_SA goes with neither RAI_DNS nor a node")),
        }
        let mut found = null_mut();
        match rdma_getaddrinfo(node, service, hints, &mut found) {
            0 => {}
            -1 => return Err(sys::errno()),
            // librdmacm leaves the name service's own code in errno.
            code => return Err(code),
        }
        // Another thread may fetch the event before this one runs again.
        (*id).resolved = found;
        let (kind, private_data) = (ADDRINFO_RESOLVED, &[][..]);
        let written = ask(&WriteEvent { id: (*id).handle, kind, status: 0, private_data });
        written.inspect_err(|_| rdma_freeaddrinfo((&raw mut (*id).resolved).replace(null_mut())))?;
        event::complete(id)
    }

    unsafe fn rdma_query_addrinfo(id: *mut c::rdma_cm_id, result: *mut *mut c::rdma_addrinfo) {
        let (id, result) = (id_of(id)?, given(result)?);
        let found = std::mem::replace(&mut (*id).resolved, null_mut());
        result.write(given(found).map_err(|_| link::because(sys::ENOENT, "nothing has been resolved"))?);
        Ok(())
    }
}

/// Gives 0, an error of `getaddrinfo`, or -1 with errno.
#[cfg_attr(preloaded, unsafe(no_mangle))]
unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const c::rdma_addrinfo,
    result: *mut *mut c::rdma_addrinfo,
) -> c_int {
    let has_name = !(node.is_null() && service.is_null());
    if result.is_null() || !has_name && hints.is_null() {
        return sys::fail(refuse(
            "rdma_getaddrinfo",
            sys::EINVAL,
            "it needs a result, and a name or hints",
        ));
    }
    // SAFETY: the program vouches for its arguments.
    unsafe {
        let hints = hints.as_ref().copied().unwrap_or_default();
        let c::rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, .. } = hints;
        let blank = c::rdma_addrinfo::default();
        let mut info = c::rdma_addrinfo { ai_flags, ai_family, ai_qp_type, ai_port_space, ..blank };
        let hinted = |addr, len| (len > 0).then(|| SockAddr::read(addr, len));
        let mut src = hinted(hints.ai_src_addr, hints.ai_src_len);
        let mut dst = hinted(hints.ai_dst_addr, hints.ai_dst_len);
        if has_name {
            let mut answers = null_mut();
            match net::getaddrinfo(node, service, &ip_hints(&hints), &mut answers) {
                0 => {}
                error => return error,
            }
            let addr = Some(settle(&mut info, &*answers));
            freeaddrinfo(answers);
            (src, dst) = if ai_flags & c::RAI_PASSIVE != 0 { (addr, None) } else { (src, addr) };
        }
        (info.ai_src_addr, info.ai_src_len) = member(src);
        (info.ai_dst_addr, info.ai_dst_len) = member(dst);
        *result = allocate(info);
    }
    0
}

#[cfg_attr(preloaded, unsafe(no_mangle))]
pub unsafe extern "C" fn rdma_freeaddrinfo(mut list: *mut c::rdma_addrinfo) {
    // SAFETY: the list and all of its parts are from `malloc`.
    unsafe {
        while let Some(&info) = list.as_ref() {
            free(info.ai_src_addr.cast());
            free(info.ai_dst_addr.cast());
            free(info.ai_src_canonname.cast());
            free(info.ai_dst_canonname.cast());
            free(info.ai_route);
            free(info.ai_connect);
            free(list.cast());
            list = info.ai_next;
        }
    }
}
