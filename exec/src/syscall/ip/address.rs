//! Socket addresses, as calls take and give them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::ip::{Kind, Transport};
use crate::os::Memory;
use crate::syscall::prelude::*;

/// An IPv6 address may leave out its scope.
const SHORTEST_V6: usize = 24;

/// An address that a program gave.
pub(super) struct RawAddress(Vec<u8>);

impl RawAddress {
    pub fn read(memory: Memory, at: u64, len: u64) -> Result<Self> {
        let len = u64::from(len as u32);
        if !(size_of::<sa_family_t>()..=size_of::<sockaddr_storage>()).contains(&(len as usize)) {
            return Err(INVALID);
        }
        Ok(Self(memory.read_list(at, len)?))
    }

    pub fn family(&self) -> c_int {
        u16::from_ne_bytes([self.0[0], self.0[1]]).into()
    }

    /// Reads it as one of this family. An IPv4-mapped address becomes plain IPv4.
    fn parse(&self, is_v6: bool) -> Result<SocketAddr> {
        let bytes = &self.0;
        let ip: Option<IpAddr> = match (is_v6, bytes.len()) {
            (true, SHORTEST_V6..) => {
                bytes[8..].first_chunk().map(|ip| Ipv6Addr::from(*ip).to_canonical())
            }
            (false, 16..) => bytes[4..].first_chunk().map(|ip| Ipv4Addr::from(*ip).into()),
            _ => None,
        };
        Ok((ip.ok_or(INVALID)?, u16::from_be_bytes([bytes[2], bytes[3]])).into())
    }

    /// The port of a `sockaddr_nl`.
    pub fn netlink_port(&self) -> Result<u32> {
        let is_fit = self.family() == AF_NETLINK && self.0.len() >= size_of::<sockaddr_nl>();
        is_fit.then(|| bytemuck::pod_read_unaligned(&self.0[4..8])).ok_or(INVALID)
    }

    /// As the socket's own address.
    pub fn local(&self, kind: Kind) -> Result<SocketAddr> {
        let address = self.parse(kind.is_v6())?;
        // Linux takes an IPv4 wildcard whose family was left out.
        let is_wildcard =
            self.family() == AF_UNSPEC && !kind.is_v6() && address.ip().is_unspecified();
        let is_fit = self.family() == kind.domain() || is_wildcard;
        if is_fit { Ok(address) } else { Err(Abort::Errno(EAFNOSUPPORT)) }
    }

    /// As a destination. An IPv6 datagram socket takes plain IPv4 too.
    pub fn remote(&self, kind: Kind) -> Result<SocketAddr> {
        if kind.transport == Transport::Datagram && self.family() == AF_INET {
            return self.parse(false);
        }
        let address = self.parse(kind.is_v6())?;
        if self.family() == kind.domain() { Ok(address) } else { Err(Abort::Errno(EAFNOSUPPORT)) }
    }
}

pub(super) fn as_v6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

pub(super) fn encode_netlink(port: u32) -> Vec<u8> {
    bytemuck::bytes_of(&[AF_NETLINK as u32, port, 0]).into()
}

/// An address in the family of a socket of this kind. For netlink, it is the kernel's.
pub(super) fn encode(address: SocketAddr, kind: Kind) -> Vec<u8> {
    if kind.is_netlink() {
        return encode_netlink(0);
    }
    let head = [(kind.domain() as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address.ip() {
        IpAddr::V4(ip) if !kind.is_v6() => [&head[..], &ip.octets(), &[0; 8]].concat(),
        ip => [&head[..], &[0; 4], &as_v6(ip).octets(), &[0; 4]].concat(),
    }
}

/// The room that a program has for a result, with the place for that result's length.
#[derive(Clone, Copy)]
pub(super) struct ValueResult {
    at: u64,
    len: usize,
    len_at: u64,
}

impl ValueResult {
    pub fn read(memory: Memory, at: u64, len_at: u64) -> Result<Self> {
        let len = usize::try_from(memory.read::<c_int>(len_at)?).map_err(|_| INVALID)?;
        Ok(Self { at, len, len_at })
    }

    /// `None` for a null pointer.
    pub fn optional(memory: Memory, at: u64, len_at: u64) -> Result<Option<Self>> {
        (at != 0).then(|| Self::read(memory, at, len_at)).transpose()
    }

    /// As much of a value as fits.
    pub fn cut(self, value: &[u8]) -> &[u8] {
        &value[..value.len().min(self.len)]
    }

    /// Writes what fits, and the whole length.
    pub fn fill(self, memory: Memory, value: &[u8]) -> Result<()> {
        memory.write_bytes(self.at, self.cut(value))?;
        Ok(memory.write(self.len_at, &(value.len() as u32))?)
    }
}
