//! Socket addresses, as C has them.

use std::net::{SocketAddr, SocketAddrV6};
use std::ptr;

use verbsim_abi as c;

/// An address of any family, with its length.
#[derive(Clone, Copy)]
pub struct SockAddr {
    pub storage: c::sockaddr_storage,
    pub len: u32,
}

impl SockAddr {
    /// Room for a call to fill.
    pub const ROOM: Self = Self { storage: [0; 16], len: size_of::<c::sockaddr_storage>() as u32 };

    /// `addr` is one of the `sockaddr` types, none of which has padding.
    pub fn of<T: Copy>(addr: T) -> Self {
        // SAFETY: it has this size.
        unsafe { Self::read((&raw const addr).cast(), size_of::<T>() as u32) }
    }

    /// # Safety
    ///
    /// `addr` must be null, or point to `len` bytes.
    pub unsafe fn read(addr: *const c::sockaddr, len: u32) -> Self {
        let mut copy = Self::ROOM;
        copy.len = if addr.is_null() { 0 } else { len.min(copy.len) };
        // SAFETY: both have room for that much.
        unsafe { ptr::copy(addr.cast::<u8>(), copy.as_mut_ptr().cast(), copy.len as usize) };
        copy
    }

    pub fn as_ptr(&self) -> *const c::sockaddr {
        self.storage.as_ptr().cast()
    }

    pub fn as_mut_ptr(&mut self) -> *mut c::sockaddr {
        self.storage.as_mut_ptr().cast()
    }

    pub fn family(&self) -> u16 {
        self.view::<c::sockaddr>().sa_family
    }

    /// Reads it as one of the `sockaddr` types, which are plain integers.
    pub fn view<T: Copy>(&self) -> T {
        const { assert!(size_of::<T>() <= size_of::<c::sockaddr_storage>()) };
        // SAFETY: the storage is large enough, and aligned for any address.
        unsafe { self.as_ptr().cast::<T>().read() }
    }

    /// The IP address and port, if it is one.
    pub fn ip(&self) -> Option<SocketAddr> {
        // An IPv6 address may leave out its scope.
        match (self.family(), self.len) {
            (c::AF_INET, 16..) => {
                let v4: c::sockaddr_in = self.view();
                Some((v4.sin_addr, u16::from_be(v4.sin_port)).into())
            }
            (c::AF_INET6, 24..) => {
                let v6: c::sockaddr_in6 = self.view();
                let (ip, port) = (v6.sin6_addr.into(), u16::from_be(v6.sin6_port));
                Some(SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for SockAddr {
    fn from(addr: SocketAddr) -> Self {
        match addr {
            SocketAddr::V4(addr) => Self::of(c::sockaddr_in {
                sin_family: c::AF_INET,
                sin_port: addr.port().to_be(),
                sin_addr: addr.ip().octets(),
                ..Default::default()
            }),
            SocketAddr::V6(addr) => Self::of(c::sockaddr_in6 {
                sin6_family: c::AF_INET6,
                sin6_port: addr.port().to_be(),
                sin6_addr: addr.ip().octets(),
                sin6_scope_id: addr.scope_id(),
                ..Default::default()
            }),
        }
    }
}
