//! The addresses that these calls take, which come with no length.

use crate::net::SockAddr;
use crate::prelude::*;
use crate::protocol::cm::Address;

const DEFAULT_PKEY: u16 = 0xFFFF;

/// Gives `None` for a null address.
///
/// # Safety
///
/// `addr` must be null, or a whole address of its family.
pub unsafe fn read(addr: *const c::sockaddr) -> Result<Option<Address>, Errno> {
    if addr.is_null() {
        return Ok(None);
    }
    // SAFETY: any address starts with its family, which gives its length.
    let addr = unsafe {
        let len = match SockAddr::read(addr, 2).family() {
            c::AF_INET => size_of::<c::sockaddr_in>(),
            c::AF_INET6 => size_of::<c::sockaddr_in6>(),
            c::AF_IB => size_of::<c::sockaddr_ib>(),
            _ => {
                return Err(link::because(
                    sys::EINVAL,
                    "the address is not of AF_INET, AF_INET6 or AF_IB",
                ));
            }
        };
        SockAddr::read(addr, len as u32)
    };
    Ok(Some(addr.ip().map(Address::Ip).unwrap_or_else(|| {
        let native: c::sockaddr_ib = addr.view();
        Address::Ib((native.sib_addr, u64::from_be(native.sib_sid)))
    })))
}

/// As [`read`], where there has to be an address.
///
/// # Safety
///
/// As for [`read`].
pub unsafe fn require(addr: *const c::sockaddr) -> Result<Address, Errno> {
    // SAFETY: the caller vouches for it.
    unsafe { read(addr) }?.ok_or_else(|| link::because(sys::EINVAL, "it was given no address"))
}

pub fn encode(addr: Address) -> SockAddr {
    match addr {
        Address::Ip(addr) => addr.into(),
        Address::Ib((gid, service)) => {
            let mask = if service as u16 == 0 { c::RDMA_IB_IP_PS_MASK } else { u64::MAX };
            SockAddr::of(c::sockaddr_ib {
                sib_family: c::AF_IB,
                sib_pkey: DEFAULT_PKEY,
                sib_addr: gid,
                sib_sid: service.to_be(),
                sib_sid_mask: mask.to_be(),
                ..Default::default()
            })
        }
    }
}

impl Address {
    pub(super) fn port(self) -> u16 {
        match self {
            Self::Ip(addr) => addr.port(),
            Self::Ib((_, service)) => service as u16,
        }
    }
}

/// The port number, big-endian, or 0 if there is no address.
pub fn port(addr: &c::sockaddr_storage) -> u16 {
    // SAFETY: the storage holds any address.
    unsafe { require(addr.as_ptr().cast()) }.map_or(0, Address::port).to_be()
}
