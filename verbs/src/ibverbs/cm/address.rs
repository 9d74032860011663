//! Socket addresses, as librdmacm takes and gives them.
#![allow(unsafe_code)]

use std::net::{SocketAddr, SocketAddrV6};

use verbsim_abi as c;

use crate::{CmAddr, Gid, PKey};

/// An address of any family. All of its bytes are initialised.
#[repr(C)]
pub union SockAddr {
    storage: c::sockaddr_storage,
    any: c::sockaddr,
    v4: c::sockaddr_in,
    v6: c::sockaddr_in6,
    ib: c::sockaddr_ib,
}

impl SockAddr {
    pub fn new(addr: CmAddr) -> Self {
        let mut raw = Self { storage: Default::default() };
        match addr {
            CmAddr::Ip(SocketAddr::V4(addr)) => {
                raw.v4 = c::sockaddr_in {
                    sin_family: c::AF_INET,
                    sin_port: addr.port().to_be(),
                    sin_addr: addr.ip().octets(),
                    sin_zero: [0; 2],
                }
            }
            CmAddr::Ip(SocketAddr::V6(addr)) => {
                raw.v6 = c::sockaddr_in6 {
                    sin6_family: c::AF_INET6,
                    sin6_port: addr.port().to_be(),
                    sin6_flowinfo: addr.flowinfo(),
                    sin6_addr: addr.ip().octets(),
                    sin6_scope_id: addr.scope_id(),
                }
            }
            CmAddr::Ib { gid, service_id } => {
                raw.ib = c::sockaddr_ib {
                    sib_family: c::AF_IB,
                    sib_pkey: PKey::DEFAULT.0.to_be(),
                    sib_addr: gid.0,
                    sib_sid: service_id.to_be(),
                    // With no mask, the kernel picks the id's own space and a free port.
                    sib_sid_mask: if service_id == 0 { 0 } else { u64::MAX },
                    ..Default::default()
                }
            }
        }
        raw
    }

    pub fn as_ptr(&mut self) -> *mut c::sockaddr {
        std::ptr::from_mut(self).cast()
    }

    /// `None` if no address is set.
    pub fn parse(storage: c::sockaddr_storage) -> Option<CmAddr> {
        // SAFETY: `storage` fills the union, and every member is plain integers.
        let (any, v4, v6, ib) = unsafe {
            let raw = Self { storage };
            (raw.any, raw.v4, raw.v6, raw.ib)
        };
        Some(match any.sa_family {
            c::AF_INET => (v4.sin_addr, u16::from_be(v4.sin_port)).into(),
            c::AF_INET6 => {
                let (ip, port) = (v6.sin6_addr.into(), u16::from_be(v6.sin6_port));
                CmAddr::Ip(SocketAddrV6::new(ip, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            c::AF_IB => CmAddr::Ib { gid: Gid(ib.sib_addr), service_id: u64::from_be(ib.sib_sid) },
            _ => return None,
        })
    }
}
