//! One IP socket, and what it can tell of itself.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::*;
use verbsim_verbs::Instant;

use super::options::{Name, Options};
use super::pair::Pair;
use super::ports::Claim;
use super::queue::{Envelope, ReceiveQueue};
use super::stream::Stream;
use super::{Host, Id};

/// The two kinds of socket, each with port numbers of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transport {
    Stream,
    Datagram,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Kind {
    pub transport: Transport,
    pub family: Family,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    V4,
    V6,
    /// A datagram socket whose only peer is the kernel. `port` is its own address.
    Netlink {
        protocol: c_int,
        port: u32,
    },
}

/// IPv4 addresses are kept as such, whatever the socket's family.
pub(crate) struct Socket {
    pub kind: Kind,
    pub options: Options,
    /// The error that its next call gives.
    pub error: Option<c_int>,
    /// Whether the program has yet to learn from `connect` how its attempt ended.
    pub is_connect_pending: bool,
    /// Whether a thread waits in `connect`, so that no poll needs to be told of a failure.
    pub is_awaited: bool,
    /// Whether a hang-up may be less than a close.
    pub was_shut_down: bool,
    /// Whether a wait for a datagram ends at once.
    pub has_stopped_reading: bool,
    /// Whether an epoll set that tells only of changes has told that it is unconnected.
    pub was_polled: bool,
    /// How many calls wait on it. As in the kernel, they keep it open.
    pub users: u32,
    pub(super) host: Host,
    pub(super) state: State,
    pub(super) pair: Option<Pair>,
    /// That of the program's descriptor.
    pub(super) inode: Option<u64>,
    /// The port is 0 until it has one.
    pub(super) local: SocketAddr,
    /// What the program gave to `bind`.
    pub(super) bound_to: Option<SocketAddr>,
    pub(super) peer: Option<SocketAddr>,
    /// The socket that is to accept it.
    pub(super) listener: Option<Id>,
    pub(super) timer: Option<Instant>,
}

pub(super) enum State {
    Idle,
    Listening(Backlog),
    Stream(Box<Stream>),
    Datagrams(ReceiveQueue),
    /// A real socket has taken its place.
    Outside,
    /// It has no pair any more. If it `was_open`, it can never connect again.
    Closed {
        was_open: bool,
    },
}

#[derive(Default)]
pub(super) struct Backlog {
    pub most: usize,
    pub half_open: BTreeSet<Id>,
    pub ready: VecDeque<Id>,
    /// How many bytes the program's half holds, of which there is one for each that is ready.
    pub tokens: usize,
}

/// A socket's state, as far as its calls depend on that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Idle,
    Listening,
    Connecting,
    Connected,
    Datagrams,
    Outside,
    /// It never connected, and needs a new pair to try again.
    Spent,
    Closed,
}

/// How a poll of a socket differs from one of its pair.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Oddity {
    /// Linux has it writable and hung up.
    Unconnected,
    /// It has one to give. If it `is_empty`, what can be read is only there to wake a poll.
    Error { is_empty: bool },
    /// It is readable only with so many bytes.
    LowWater(u64),
}

impl Kind {
    pub fn domain(self) -> c_int {
        match self.family {
            Family::V4 => AF_INET,
            Family::V6 => AF_INET6,
            Family::Netlink { .. } => AF_NETLINK,
        }
    }

    pub fn is_v6(self) -> bool {
        self.family == Family::V6
    }

    pub fn is_netlink(self) -> bool {
        self.domain() == AF_NETLINK
    }

    pub fn protocol(self) -> c_int {
        match (self.family, self.transport) {
            (Family::Netlink { protocol, .. }, _) => protocol,
            (_, Transport::Stream) => IPPROTO_TCP,
            (_, Transport::Datagram) => IPPROTO_UDP,
        }
    }

    /// Whether it has options at this level.
    pub fn has_level(self, level: c_int) -> bool {
        match level {
            SOL_SOCKET => true,
            _ if self.is_netlink() => level == SOL_NETLINK,
            IPPROTO_IP => true,
            IPPROTO_IPV6 => self.is_v6(),
            _ => level == self.protocol(),
        }
    }

    pub fn socket_type(self) -> c_int {
        if self.transport == Transport::Stream { SOCK_STREAM } else { SOCK_DGRAM }
    }

    pub(super) fn wildcard(self) -> SocketAddr {
        let ip: IpAddr =
            if self.is_v6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        (ip, 0).into()
    }

    pub(super) fn first_state(self) -> State {
        match self.transport {
            Transport::Stream => State::Idle,
            Transport::Datagram => State::Datagrams(ReceiveQueue::default()),
        }
    }
}

impl Socket {
    pub(super) fn new(host: Host, kind: Kind, options: Options) -> Self {
        Self {
            kind,
            options,
            error: None,
            is_connect_pending: false,
            is_awaited: false,
            was_shut_down: false,
            has_stopped_reading: false,
            was_polled: false,
            users: 0,
            host,
            state: kind.first_state(),
            pair: None,
            inode: None,
            local: kind.wildcard(),
            bound_to: None,
            peer: None,
            listener: None,
            timer: None,
        }
    }

    pub fn status(&self) -> Status {
        match &self.state {
            State::Idle => Status::Idle,
            State::Listening(_) => Status::Listening,
            State::Stream(stream) if stream.is_open() => Status::Connected,
            State::Stream(_) => Status::Connecting,
            State::Datagrams(_) => Status::Datagrams,
            State::Outside => Status::Outside,
            State::Closed { was_open: false } => Status::Spent,
            State::Closed { was_open: true } => Status::Closed,
        }
    }

    pub fn local(&self) -> SocketAddr {
        self.local
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        self.peer.filter(|_| self.status() != Status::Connecting)
    }

    /// Whether others in the run may know it by an address.
    pub fn is_bound(&self) -> bool {
        self.bound_to.is_some() || self.local.port() != 0 && self.peer.is_none()
    }

    pub fn is_v6_only(&self) -> bool {
        self.kind.is_v6() && self.options.is_on((IPPROTO_IPV6, IPV6_V6ONLY))
    }

    pub(super) fn claim(&self, ip: IpAddr) -> Claim {
        Claim {
            ip,
            v6_only: self.is_v6_only(),
            reuses_address: self.options.is_on((SOL_SOCKET, SO_REUSEADDR)),
            reuses_port: self.options.is_on((SOL_SOCKET, SO_REUSEPORT)),
        }
    }

    /// Whether `accept` has a connection to give.
    pub fn has_connection(&self) -> bool {
        matches!(&self.state, State::Listening(backlog) if !backlog.ready.is_empty())
    }

    /// Whether no descriptor leads to it any more.
    pub fn is_orphan(&self) -> bool {
        self.pair.as_ref().is_none_or(Pair::has_hung_up)
    }

    pub fn oddity(&mut self) -> Option<Oddity> {
        let mark = self.options.number((SOL_SOCKET, SO_RCVLOWAT)) as u32;
        match &self.state {
            State::Idle => Some(Oddity::Unconnected),
            State::Stream(stream) if mark > 1 => {
                Some(Oddity::LowWater(if stream.takes_more() { mark.into() } else { 0 }))
            }
            State::Closed { .. } => self.error.map(|_| Oddity::Error { is_empty: false }),
            State::Datagrams(_) if self.error.is_some() => Some(Oddity::Error {
                is_empty: matches!(self.next_datagram(), Some(Envelope::Wakeup)),
            }),
            _ => None,
        }
    }

    pub fn next_datagram(&mut self) -> Option<Envelope> {
        let State::Datagrams(queue) = &mut self.state else { return None };
        queue.first(self.pair.as_ref()?)
    }

    pub(super) fn receive_netlink(&mut self, datagrams: &[Vec<u8>]) {
        if let (State::Datagrams(queue), Some(pair)) = (&mut self.state, &self.pair) {
            let (from, to) = (self.local, self.local.ip());
            for bytes in datagrams {
                queue.post(pair, Envelope::Datagram { from, to, len: bytes.len() }, bytes);
            }
        }
    }

    /// How many bytes the program has written that have not got through.
    pub fn unsent(&self) -> usize {
        let State::Stream(stream) = &self.state else { return 0 };
        stream.unsent() + self.pair.as_ref().map_or(0, Pair::waiting)
    }

    pub fn set_option(&mut self, name: Name, value: &[u8]) -> Result<(), c_int> {
        match name {
            (level, _) if !self.kind.has_level(level) => Err(ENOPROTOOPT),
            (IPPROTO_IPV6, IPV6_V6ONLY) if self.local.port() != 0 => Err(EINVAL),
            _ => self.options.set(name, value),
        }
    }

    pub fn option(&mut self, name: Name) -> Result<Vec<u8>, c_int> {
        let number = match name {
            (level, _) if !self.kind.has_level(level) => return Err(EOPNOTSUPP),
            (SOL_SOCKET, SO_TYPE) => self.kind.socket_type(),
            (SOL_SOCKET, SO_DOMAIN) => self.kind.domain(),
            (SOL_SOCKET, SO_PROTOCOL) => self.kind.protocol(),
            (SOL_SOCKET, SO_ERROR) => self.error.take().unwrap_or(0),
            (SOL_SOCKET, SO_ACCEPTCONN) => (self.status() == Status::Listening).into(),
            (SOL_SOCKET, SO_SNDLOWAT) => 1,
            (IPPROTO_IP, IP_MTU) | (IPPROTO_IPV6, IPV6_MTU) => {
                self.peer.map(|_| 1500).ok_or(ENOTCONN)?
            }
            // No process is known to be at the other end of an IP socket.
            (SOL_SOCKET, SO_PEERCRED) => return Ok(bytemuck::bytes_of(&[0, -1, -1]).into()),
            (IPPROTO_TCP, TCP_INFO) => return Ok(self.tcp_info()),
            _ => return self.options.get(name).ok_or(ENOPROTOOPT),
        };
        Ok(number.to_ne_bytes().into())
    }

    /// The kernel's number for its state.
    pub(super) fn kernel_state(&self) -> u8 {
        const ESTABLISHED: u8 = 1;
        const SYN_SENT: u8 = 2;
        const FIN_WAIT2: u8 = 5;
        const CLOSE: u8 = 7;
        const CLOSE_WAIT: u8 = 8;
        const LAST_ACK: u8 = 9;
        const LISTEN: u8 = 10;
        match &self.state {
            State::Stream(stream) if stream.is_open() => match stream.finishes() {
                (false, false) => ESTABLISHED,
                (true, false) => FIN_WAIT2,
                (false, true) => CLOSE_WAIT,
                (true, true) => LAST_ACK,
            },
            State::Stream(_) => SYN_SENT,
            State::Listening(_) => LISTEN,
            State::Datagrams(_) if self.peer.is_some() => ESTABLISHED,
            _ => CLOSE,
        }
    }

    /// A `tcp_info` with the state and the size of a segment. There is nothing for the rest to count.
    fn tcp_info(&self) -> Vec<u8> {
        const LEN: usize = 232;
        const SEGMENT_SIZES: [usize; 2] = [16, 20];
        let mut info = vec![0; LEN];
        info[0] = self.kernel_state();
        let size = self.options.get((IPPROTO_TCP, TCP_MAXSEG)).unwrap_or_default();
        SEGMENT_SIZES.into_iter().for_each(|at| info[at..][..size.len()].copy_from_slice(&size));
        info
    }
}
