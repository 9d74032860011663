//! What programs ask of their sockets. None of it waits, and failures are errnos.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use libc::*;

use super::{Stack, errno};
use crate::ip::pair::Pair;
use crate::ip::ports::Role;
use crate::ip::socket::{Backlog, State};
use crate::ip::stream::Stream;
use crate::ip::wire::{Body, End, Flow};
use crate::ip::{Family, Id, Socket, Status, Transport, netlink};

/// Linux's default for `net.core.somaxconn`.
const LONGEST_BACKLOG: u32 = 4096;
/// What fits into an IPv4 packet, and into an IPv6 one.
const LONGEST_DATAGRAMS: [usize; 2] = [65_507, 65_527];

impl Stack {
    /// Whether what is sent to an address stays in the run.
    pub fn is_inside(&self, address: SocketAddr) -> bool {
        self.hosts.route(0, address.ip()).is_some() || self.hosts.is_vacant(address.ip())
    }

    pub fn bind(&mut self, id: Id, address: SocketAddr) -> Result<(), c_int> {
        let (now, socket) = (self.wire.now(), self.sockets.get(&id).ok_or(EBADF)?);
        let (ip, host, transport) = (address.ip(), socket.host, socket.kind.transport);
        if socket.is_v6_only() && ip.is_ipv4() {
            return Err(EINVAL);
        }
        if !self.hosts.may_bind(host, ip) && !socket.options.is_on((IPPROTO_IP, IP_FREEBIND)) {
            return Err(EADDRNOTAVAIL);
        }
        if socket.local.port() != 0 {
            return Err(EINVAL);
        }
        let claim = socket.claim(ip);
        if address.port() != 0 && !self.ports(host, transport).is_free(address.port(), &claim, now)
        {
            return Err(EADDRINUSE);
        }
        self.take_address(id, address, Role::Bound).ok_or(EADDRINUSE)?;
        self.socket(id)?.bound_to = Some(address);
        Ok(())
    }

    /// Gives a socket this address, or with port 0 an ephemeral one if any is left.
    fn take_address(&mut self, id: Id, mut address: SocketAddr, role: Role) -> Option<SocketAddr> {
        let socket = self.sockets.get_mut(&id)?;
        let ports = &mut self.kernels[socket.host].ports[socket.kind.transport as usize];
        if address.port() == 0 {
            address.set_port(ports.ephemeral()?);
        }
        ports.claim(address.port(), id, socket.claim(address.ip()), role);
        socket.local = address;
        Some(address)
    }

    pub fn listen(&mut self, id: Id, backlog: c_int) -> Result<(), c_int> {
        // Linux queues one more than it is asked to.
        let most = (backlog as u32).min(LONGEST_BACKLOG) as usize + 1;
        let socket = self.socket(id)?;
        let (host, local, claim) = (socket.host, socket.local, socket.claim(socket.local.ip()));
        match &mut socket.state {
            State::Idle => {}
            State::Listening(backlog) => {
                backlog.most = most;
                return Ok(());
            }
            State::Datagrams(_) => return Err(EOPNOTSUPP),
            _ => return Err(EINVAL),
        }
        if self.ports(host, Transport::Stream).is_held(local.port(), &claim, Role::Listening) {
            return Err(EADDRINUSE);
        }
        self.take_address(id, local, Role::Listening).ok_or(EADDRINUSE)?;
        self.socket(id)?.state = State::Listening(Backlog { most, ..Backlog::default() });
        Ok(())
    }

    /// The socket that a listener would accept next, with a pair for it and the program's descriptor.
    pub fn prepare_accept(&mut self, listener: Id) -> Result<(&Socket, Accepted, OwnedFd), c_int> {
        let State::Listening(backlog) = &self.socket(listener)?.state else { return Err(EINVAL) };
        let id = *backlog.ready.front().ok_or(EAGAIN)?;
        let (pair, theirs) = Pair::new(Transport::Stream, true).map_err(errno)?;
        Ok((self.socket(id)?, Accepted { listener, id, pair }, theirs))
    }

    /// Call it when the program has the descriptor, and has read one of the listener's bytes. Gives the
    /// caller's address.
    pub fn accept(&mut self, accepted: Accepted) -> Result<SocketAddr, c_int> {
        let Accepted { listener, id, pair } = accepted;
        if let State::Listening(backlog) = &mut self.socket(listener)?.state {
            backlog.ready.pop_front();
            backlog.tokens = backlog.tokens.saturating_sub(1);
        }
        self.advance(listener);
        self.attach(id, pair)?;
        let socket = self.socket(id)?;
        let caller = socket.peer.ok_or(ECONNABORTED)?;
        socket.listener = None;
        match socket.error.take() {
            Some(errno) => self.fail(id, errno),
            None => self.advance(id),
        }
        Ok(caller)
    }

    /// The ends of what a socket would send to an address. It takes a port if it has none.
    fn ends(&mut self, id: Id, to: SocketAddr) -> Result<(End, End), c_int> {
        let socket = self.sockets.get(&id).ok_or(EBADF)?;
        let (host, mut local) = (socket.host, socket.local);
        let unreachable = if self.hosts.is_vacant(to.ip()) { EHOSTUNREACH } else { ENETUNREACH };
        let route = self.hosts.route(host, to.ip()).ok_or(unreachable)?;
        let is_dual = socket.kind.is_v6() && local.ip().is_unspecified() && !socket.is_v6_only();
        if local.is_ipv4() != to.is_ipv4() && !is_dual {
            return Err(ENETUNREACH);
        }
        if route.host != host && self.hosts.is_local(local.ip()) {
            return Err(EINVAL);
        }
        if local.port() == 0 {
            let exhausted = if socket.status() == Status::Idle { EADDRNOTAVAIL } else { EAGAIN };
            local = self.take_address(id, local, Role::Bound).ok_or(exhausted)?;
        }
        if local.ip().is_unspecified() {
            local = (route.source, local.port()).into();
        }
        let to = End { host: route.host, address: (route.to, to.port()).into() };
        Ok((End { host, address: local }, to))
    }

    /// Gives a datagram socket its peer, or has an idle stream socket begin to connect.
    pub fn connect(&mut self, id: Id, to: SocketAddr) -> Result<(), c_int> {
        let (from, to) = self.ends(id, to)?;
        let is_stream = self.socket(id)?.kind.transport == Transport::Stream;
        let same_ends = |connection| Flow { from, to, connection };
        if is_stream && self.connections.range(same_ends(0)..=same_ends(u32::MAX)).next().is_some()
        {
            return Err(EADDRNOTAVAIL);
        }
        self.take_address(id, from.address, Role::Bound);
        self.socket(id)?.peer = Some(to.address);
        if is_stream {
            let (flow, now) = (self.wire.open(from, to), self.wire.now());
            self.connections.insert(flow, id);
            let socket = self.socket(id)?;
            (socket.state, socket.error) = (State::Stream(Stream::connect(flow, now).into()), None);
            self.advance(id);
        }
        Ok(())
    }

    /// Has a socket forget its peer, and as much of its own address as it did not ask for.
    pub fn disconnect(&mut self, id: Id) -> Result<(), c_int> {
        let socket = self.socket(id)?;
        let (host, transport, port) = (socket.host, socket.kind.transport, socket.local.port());
        (socket.peer, socket.local) = (None, socket.bound_to.unwrap_or(socket.kind.wildcard()));
        let local = socket.local;
        self.ports(host, transport).release(port, id);
        if local.port() != 0 {
            self.take_address(id, local, Role::Bound);
        }
        Ok(())
    }

    /// Ends a stream socket's connection, or its listening, at once.
    pub fn abort(&mut self, id: Id) {
        match self.sockets.get(&id).map(|socket| &socket.state) {
            Some(State::Stream(stream)) => {
                stream.reset(&mut self.wire);
                self.fail(id, ECONNRESET);
            }
            Some(State::Listening(_)) => self.close(id, true),
            _ => {}
        }
    }

    /// The same, after which it may connect again.
    pub fn dissolve(&mut self, id: Id) -> Result<(), c_int> {
        self.abort(id);
        let socket = self.socket(id)?;
        socket.is_connect_pending = false;
        if let State::Closed { was_open } = &mut socket.state {
            *was_open = false;
        }
        Ok(())
    }

    /// Sends a datagram to an address, or else to the socket's peer.
    pub fn send(&mut self, id: Id, to: Option<SocketAddr>, bytes: Vec<u8>) -> Result<(), c_int> {
        let socket = self.socket(id)?;
        if let Family::Netlink { protocol, port } = socket.kind.family {
            let host = socket.host;
            let answer =
                netlink::answer(protocol, (&self.machine, self.hosts.name(host)), port, &bytes);
            self.socket(id)?.receive_netlink(&answer);
            (self.news.is_any, self.news.ends_waits) = (true, true);
            return Ok(());
        }
        let to = to.or(socket.peer).ok_or(EDESTADDRREQ)?;
        if to.port() == 0 {
            return Err(EINVAL);
        }
        if bytes.len() > LONGEST_DATAGRAMS[usize::from(to.is_ipv6())] {
            return Err(EMSGSIZE);
        }
        socket.error.take().map_or(Ok(()), Err)?;
        match self.ends(id, to) {
            Ok((from, to)) => {
                _ = self.wire.send(Flow { from, to, connection: 0 }, Body::Datagram(bytes))
            }
            // It is sent, and nobody is there.
            Err(EHOSTUNREACH) => {}
            Err(errno) => return Err(errno),
        }
        Ok(())
    }
}

/// A connection that is about to be accepted.
pub(crate) struct Accepted {
    listener: Id,
    id: Id,
    pair: Pair,
}
