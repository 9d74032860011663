//! A socket's options. Those that only tune a real network are kept and read back, and do nothing.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::Duration;

use libc::*;

use super::pair::BUFFER;

/// A level and a name.
pub(crate) type Name = (c_int, c_int);

/// The most that the buffers' sizes can be set to, and the least, with Linux's defaults.
const MOST_BUFFER: u32 = BUFFER as u32;
const LEAST_SEND_BUFFER: c_int = 4608;
const LEAST_RECEIVE_BUFFER: c_int = 2304;
const TCP_TIMES: Shape = Shape::Within(1, 32_767);
const ANY: Shape = Shape::Within(c_int::MIN, c_int::MAX);
const SO_MAX_PACING_RATE: c_int = 47;

#[derive(Debug, Clone, Default)]
pub(crate) struct Options(BTreeMap<Name, Vec<u8>>);

pub(super) struct Keepalive {
    pub idle: Duration,
    pub interval: Duration,
    pub count: u32,
}

/// Which values an option takes.
#[derive(Clone, Copy)]
enum Shape {
    Flag,
    Within(c_int, c_int),
    /// A size that is doubled, and is at least this.
    Buffer(c_int),
    /// A structure of this size, which starts as zeros.
    Record(usize),
    /// A name in a field of this size, and its default.
    Text(usize, &'static str),
}

/// An option's shape, and its default if it is a number.
fn describe((level, name): Name) -> Option<(Shape, c_int)> {
    use Shape::{Buffer, Flag, Record, Text, Within};
    Some(match (level, name) {
        (SOL_SOCKET, SO_REUSEADDR | SO_REUSEPORT | SO_KEEPALIVE | SO_BROADCAST | SO_OOBINLINE)
        | (SOL_SOCKET, SO_DONTROUTE | SO_DEBUG | SO_NO_CHECK | SO_TIMESTAMP | SO_TIMESTAMPNS)
        | (SOL_SOCKET, SO_RXQ_OVFL | SO_PASSCRED)
        | (SOL_NETLINK, NETLINK_EXT_ACK | NETLINK_CAP_ACK | NETLINK_NO_ENOBUFS)
        | (IPPROTO_TCP, TCP_NODELAY | TCP_CORK | TCP_THIN_LINEAR_TIMEOUTS)
        | (IPPROTO_IP, IP_PKTINFO | IP_RECVERR | IP_RECVTOS | IP_RECVTTL | IP_FREEBIND)
        | (IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT)
        | (IPPROTO_IPV6, IPV6_V6ONLY | IPV6_RECVPKTINFO | IPV6_RECVERR | IPV6_RECVTCLASS)
        | (IPPROTO_IPV6, IPV6_RECVHOPLIMIT | IPV6_DONTFRAG) => (Flag, 0),
        (IPPROTO_TCP, TCP_QUICKACK)
        | (IPPROTO_IP, IP_MULTICAST_LOOP | IP_MULTICAST_ALL)
        | (IPPROTO_IPV6, IPV6_MULTICAST_LOOP | IPV6_MULTICAST_ALL) => (Flag, 1),
        (SOL_SOCKET, SO_SNDBUF) => (Buffer(LEAST_SEND_BUFFER), BUFFER as c_int),
        (SOL_SOCKET, SO_RCVBUF) => (Buffer(LEAST_RECEIVE_BUFFER), BUFFER as c_int),
        (SOL_SOCKET, SO_RCVLOWAT) => (ANY, 1),
        (SOL_SOCKET, SO_PRIORITY | SO_MARK | SO_BUSY_POLL)
        | (IPPROTO_TCP, TCP_DEFER_ACCEPT | TCP_WINDOW_CLAMP | TCP_NOTSENT_LOWAT | TCP_FASTOPEN)
        | (IPPROTO_IP, IP_TOS | IP_MULTICAST_IF)
        | (IPPROTO_IPV6, IPV6_TCLASS | IPV6_MULTICAST_IF) => (ANY, 0),
        (SOL_SOCKET, SO_INCOMING_CPU | SO_MAX_PACING_RATE) => (ANY, -1),
        (SOL_SOCKET, SO_LINGER) => (Record(size_of::<linger>()), 0),
        (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO) => (Record(size_of::<timeval>()), 0),
        (SOL_SOCKET, SO_BINDTODEVICE) => (Text(IFNAMSIZ, ""), 0),
        (IPPROTO_TCP, TCP_CONGESTION) => (Text(16, "cubic"), 0),
        (IPPROTO_TCP, TCP_MAXSEG) => (Within(0, 32_767), 1448),
        (IPPROTO_TCP, TCP_KEEPIDLE) => (TCP_TIMES, 7200),
        (IPPROTO_TCP, TCP_KEEPINTVL) => (TCP_TIMES, 75),
        (IPPROTO_TCP, TCP_KEEPCNT) => (Within(1, 127), 9),
        (IPPROTO_TCP, TCP_SYNCNT) => (Within(1, 127), 6),
        (IPPROTO_TCP, TCP_LINGER2) => (ANY, 60),
        (IPPROTO_TCP, TCP_USER_TIMEOUT) => (Within(0, c_int::MAX), 0),
        (IPPROTO_IP, IP_OPTIONS) => (Record(0), 0),
        (IPPROTO_IP, IP_TTL) | (IPPROTO_IPV6, IPV6_UNICAST_HOPS) => (Within(-1, 255), 64),
        (IPPROTO_IP, IP_MULTICAST_TTL) | (IPPROTO_IPV6, IPV6_MULTICAST_HOPS) => {
            (Within(-1, 255), 1)
        }
        (IPPROTO_IP, IP_MTU_DISCOVER) | (IPPROTO_IPV6, IPV6_MTU_DISCOVER) => (Within(0, 5), 1),
        _ => return None,
    })
}

impl Options {
    pub fn set(&mut self, name: Name, given: &[u8]) -> Result<(), c_int> {
        let (shape, _) = describe(name).ok_or(ENOPROTOOPT)?;
        let number = || match (given.first_chunk(), given.first()) {
            (Some(bytes), _) => Ok(c_int::from_ne_bytes(*bytes)),
            (None, Some(byte)) if name.0 == IPPROTO_IP => Ok(c_int::from(*byte)),
            _ => Err(EINVAL),
        };
        let number = match shape {
            Shape::Flag => Ok(c_int::from(number()? != 0)),
            Shape::Within(least, most) => {
                Ok(Some(number()?).filter(|it| (least..=most).contains(it)).ok_or(EINVAL)?)
            }
            Shape::Buffer(least) => Ok(least.max((number()? as u32).min(MOST_BUFFER) as c_int * 2)),
            Shape::Record(len) => Err(given.get(..len).ok_or(EINVAL)?),
            Shape::Text(len, _) => Err(&given[..given.len().min(len - 1)]),
        };
        let value = number.map_or_else(Vec::from, |number| number.to_ne_bytes().into());
        if let (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO) = name
            && !(0..1_000_000).contains(&bytemuck::pod_read_unaligned::<[i64; 2]>(&value)[1])
        {
            return Err(EDOM);
        }
        self.0.insert(name, value);
        Ok(())
    }

    pub fn get(&self, name: Name) -> Option<Vec<u8>> {
        let set = self.0.get(&name).cloned();
        Some(match describe(name)? {
            (Shape::Record(len), _) => set.unwrap_or_else(|| vec![0; len]),
            (Shape::Text(len, default), _) => {
                let mut text = set.unwrap_or_else(|| default.into());
                text.resize(if text.is_empty() { 0 } else { len }, 0);
                text
            }
            (_, default) => set.unwrap_or_else(|| default.to_ne_bytes().into()),
        })
    }

    /// Those that the program has set.
    pub fn all(&self) -> impl Iterator<Item = (Name, &[u8])> {
        self.0.iter().map(|(name, value)| (*name, &value[..]))
    }

    pub fn number(&self, name: Name) -> c_int {
        match self.0.get(&name).and_then(|value| value.first_chunk()) {
            Some(bytes) => c_int::from_ne_bytes(*bytes),
            None => describe(name).map_or(0, |(_, default)| default),
        }
    }

    pub fn is_on(&self, name: Name) -> bool {
        self.number(name) != 0
    }

    /// The size of `SO_SNDBUF` or `SO_RCVBUF`, as far as a half of a pair follows it.
    pub fn pair_buffer(&self, name: c_int) -> usize {
        (self.number((SOL_SOCKET, name)) as usize).min(BUFFER)
    }

    /// How much may be on its way to a peer with these options. Linux lets a send buffer grow, unless
    /// the program has given it a size.
    pub(super) fn window_to(&self, peer: &Self) -> usize {
        const GROWN: usize = 2 << 20;
        let (sent, received) = ((SOL_SOCKET, SO_SNDBUF), (SOL_SOCKET, SO_RCVBUF));
        if self.0.contains_key(&sent) {
            (self.number(sent) + peer.number(received)) as usize
        } else {
            GROWN
        }
    }

    /// `SO_RCVTIMEO` or `SO_SNDTIMEO`, unless that is for ever.
    pub fn timeout(&self, name: c_int) -> Option<Duration> {
        let [seconds, micros]: [i64; 2] =
            bytemuck::pod_read_unaligned(self.0.get(&(SOL_SOCKET, name))?);
        let time = Duration::from_secs(seconds.clamp(0, u32::MAX.into()) as u64);
        (seconds != 0 || micros != 0).then(|| time + Duration::from_micros(micros as u64))
    }

    pub(super) fn resets_on_close(&self) -> bool {
        let linger = self.0.get(&(SOL_SOCKET, SO_LINGER));
        linger.is_some_and(|linger| linger[..4] != [0; 4] && linger[4..] == [0; 4])
    }

    pub(super) fn keepalive(&self) -> Option<Keepalive> {
        let number = |name| self.number((IPPROTO_TCP, name)) as u32;
        self.is_on((SOL_SOCKET, SO_KEEPALIVE)).then(|| Keepalive {
            idle: Duration::from_secs(number(TCP_KEEPIDLE).into()),
            interval: Duration::from_secs(number(TCP_KEEPINTVL).into()),
            count: number(TCP_KEEPCNT),
        })
    }

    pub(super) fn user_timeout(&self) -> Option<Duration> {
        let millis = self.number((IPPROTO_TCP, TCP_USER_TIMEOUT));
        (millis > 0).then(|| Duration::from_millis(millis as u64))
    }

    pub(super) fn syn_retries(&self) -> u32 {
        self.number((IPPROTO_TCP, TCP_SYNCNT)) as u32
    }
}
