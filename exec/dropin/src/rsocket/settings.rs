//! An rsocket's options, which those that it accepts start with.

use crate::prelude::*;

const SOL_SOCKET: c_int = 1;
const IPPROTO_IPV6: c_int = 41;
const SOL_RDMA: c_int = 0x10000;

/// A level and a name.
pub type Name = (c_int, c_int);

pub const SO_REUSEADDR: Name = (SOL_SOCKET, 2);
pub const SO_ERROR: Name = (SOL_SOCKET, 4);
const SO_SNDBUF: Name = (SOL_SOCKET, 7);
const SO_RCVBUF: Name = (SOL_SOCKET, 8);
const SO_KEEPALIVE: Name = (SOL_SOCKET, 9);
const SO_OOBINLINE: Name = (SOL_SOCKET, 10);
pub const SO_LINGER: Name = (SOL_SOCKET, 13);
const TCP_NODELAY: Name = (c::IPPROTO_TCP, 1);
pub const TCP_MAXSEG: Name = (c::IPPROTO_TCP, 2);
const TCP_KEEPIDLE: Name = (c::IPPROTO_TCP, 4);
const TCP_KEEPINTVL: Name = (c::IPPROTO_TCP, 5);
const TCP_KEEPCNT: Name = (c::IPPROTO_TCP, 6);
pub const IPV6_V6ONLY: Name = (IPPROTO_IPV6, 26);
const RDMA_SQSIZE: Name = (SOL_RDMA, 0);
const RDMA_RQSIZE: Name = (SOL_RDMA, 1);
const RDMA_INLINE: Name = (SOL_RDMA, 2);
const RDMA_IOMAPSIZE: Name = (SOL_RDMA, 3);
const RDMA_ROUTE: Name = (SOL_RDMA, 4);

const FLAGS: [Name; 6] =
    [SO_LINGER, SO_REUSEADDR, SO_KEEPALIVE, SO_OOBINLINE, TCP_NODELAY, IPV6_V6ONLY];
/// The largest buffer whose size fits in a message.
pub const LARGEST_BUFFER: u32 = 1 << 28;

#[derive(Clone, Copy)]
pub struct Settings {
    pub send_buffer: u32,
    pub receive_buffer: u32,
    pub sends: u32,
    pub receives: u32,
    pub inline: u32,
    /// How many of its buffers the peer may map.
    pub maps: u32,
    keepalive_seconds: u32,
    flags: [bool; FLAGS.len()],
}

impl Default for Settings {
    /// Those of rsocket(7).
    fn default() -> Self {
        Self {
            send_buffer: 1 << 17,
            receive_buffer: 1 << 17,
            sends: 384,
            receives: 384,
            inline: 64,
            maps: 0,
            keepalive_seconds: 0,
            flags: FLAGS.map(|name| name == SO_LINGER),
        }
    }
}

impl Settings {
    /// Sizes can change only while the socket `is_unused`.
    pub fn set(&mut self, name: Name, value: u32, is_unused: bool) -> Result<(), Errno> {
        let (doubled, count) = (value.saturating_mul(2).min(LARGEST_BUFFER), value.min(0xFFFE));
        match name {
            (SOL_RDMA, _) if !is_unused => return Err(sys::EINVAL),
            SO_SNDBUF if is_unused => self.send_buffer = doubled.max(4096),
            SO_RCVBUF if is_unused => self.receive_buffer = doubled.max(2),
            SO_SNDBUF | SO_RCVBUF | TCP_MAXSEG | TCP_KEEPINTVL | TCP_KEEPCNT => {}
            TCP_KEEPIDLE if value.cast_signed() <= 0 => return Err(sys::EINVAL),
            TCP_KEEPIDLE => self.keepalive_seconds = value,
            RDMA_SQSIZE => self.sends = count,
            RDMA_RQSIZE => self.receives = count,
            RDMA_INLINE => self.inline = count,
            RDMA_IOMAPSIZE => self.maps = count,
            RDMA_ROUTE => return Err(link::unsupported("rsetsockopt with RDMA_ROUTE")),
            _ => self.flags[flag(name)?] = value != 0,
        }
        Ok(())
    }

    pub fn get(&self, name: Name) -> Result<u32, Errno> {
        Ok(match name {
            SO_SNDBUF => self.send_buffer,
            SO_RCVBUF => self.receive_buffer,
            TCP_KEEPINTVL | TCP_KEEPCNT => 1,
            TCP_KEEPIDLE => self.keepalive_seconds,
            RDMA_SQSIZE => self.sends,
            RDMA_RQSIZE => self.receives,
            RDMA_INLINE => self.inline,
            RDMA_IOMAPSIZE => self.maps,
            RDMA_ROUTE => return Err(link::unsupported("rgetsockopt with RDMA_ROUTE")),
            _ => self.flags[flag(name)?].into(),
        })
    }

    /// After how many seconds of silence to find out whether the peer is alive, if at all.
    pub fn keepalive(&self) -> Option<u32> {
        const LINUX_DEFAULT: u32 = 7200;
        let seconds = Some(self.keepalive_seconds).filter(|it| *it > 0).unwrap_or(LINUX_DEFAULT);
        (self.get(SO_KEEPALIVE) == Ok(1)).then_some(seconds)
    }
}

fn flag(name: Name) -> Result<usize, Errno> {
    FLAGS.iter().position(|flag| *flag == name).ok_or(sys::EOPNOTSUPP)
}
