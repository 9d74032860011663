//! The TCP of Rust programs. It rides the simulated IP network, with its latency and faults.

mod stream;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use stream::Stream;
use verbsim_verbs::raw::{SocketHandle, WaitSource};
use verbsim_verbs::{Errno, Error, Result};

use crate::env::Env;
use crate::id::{Caller, HostId, ProcessId};
use crate::topology::Topology;

const EPHEMERAL_PORTS: std::ops::RangeInclusive<u16> = 32768..=60999;

#[derive(Default)]
pub(crate) struct Sockets {
    /// An accepted end has the odd handle after its peer's.
    all: BTreeMap<SocketHandle, Socket>,
    issued: u64,
    /// How many connections each pair of hosts has had.
    connections: BTreeMap<(HostId, HostId), u32>,
}

struct Socket {
    /// Absent once it is closed, while it sends what is left.
    process: Option<ProcessId>,
    host: HostId,
    local: SocketAddr,
    role: Role,
}

enum Role {
    Listener(VecDeque<SocketHandle>),
    Stream(Box<Stream>),
}

fn host_at(topology: &Topology, own: HostId, ip: IpAddr) -> Option<HostId> {
    let by_port = topology.port_by_ip(ip).map(|port| topology[port].host);
    by_port.or(topology.managed_at(ip)).or((ip.is_loopback() || ip.is_unspecified()).then_some(own))
}

fn failure(call: &str, peer: SocketAddr, errno: Errno) -> Error {
    let why = match errno {
        Errno::ECONNREFUSED => "nothing listens there",
        Errno::ECONNRESET => "the peer has closed the connection, or restarted",
        Errno::ETIMEDOUT => "no answer came",
        _ => "this end has shut down",
    };
    Error::new(errno, format!("{call}, with {peer}: {why}"))
}

impl Sockets {
    pub fn listen(&mut self, env: &Env, caller: Caller, addr: SocketAddr) -> Result<SocketHandle> {
        let host = env.topology[caller.device].host;
        let is_own = host_at(&env.topology, host, addr.ip()) == Some(host);
        ensure!(is_own, EADDRNOTAVAIL, "listen on {addr}: it is not an address of this host");
        ensure!(
            self.listener_at(host, addr).is_none(),
            EADDRINUSE,
            "listen on {addr}: it is taken"
        );
        self.add(host, caller, addr, Role::Listener(VecDeque::new()))
    }

    /// `own` is the address of the caller's port.
    pub fn connect(
        &mut self,
        env: &mut Env,
        caller: Caller,
        own: IpAddr,
        peer: SocketAddr,
    ) -> Result<SocketHandle> {
        let host = env.topology[caller.device].host;
        let other = host_at(&env.topology, host, peer.ip())
            .ok_or_else(|| error!(EHOSTUNREACH, "connect to {peer}: no host has that address"))?;
        let count = self.connections.entry((host.min(other), host.max(other))).or_default();
        let stream = Box::new(Stream::new(peer, std::mem::replace(count, *count + 1), false));
        let handle = self.add(host, caller, (own, 0).into(), Role::Stream(stream))?;
        self.pump(env, handle);
        Ok(handle)
    }

    fn add(
        &mut self,
        host: HostId,
        caller: Caller,
        mut local: SocketAddr,
        role: Role,
    ) -> Result<SocketHandle> {
        self.issued += 2;
        if local.port() == 0 {
            let is_free = |port: &u16| {
                !self.all.values().any(|it| (it.host, it.local.port()) == (host, *port))
            };
            let start = self.issued as usize / 2 % EPHEMERAL_PORTS.len();
            let free = EPHEMERAL_PORTS.skip(start).chain(EPHEMERAL_PORTS).find(is_free);
            local.set_port(free.ok_or_else(|| error!(EADDRINUSE, "no TCP port is free"))?);
        }
        let handle = SocketHandle(self.issued);
        self.all.insert(handle, Socket { process: Some(caller.process), host, local, role });
        Ok(handle)
    }

    fn listener_at(&self, host: HostId, addr: SocketAddr) -> Option<SocketHandle> {
        let overlaps = |local: SocketAddr| {
            let is_wild = local.ip().is_unspecified() || addr.ip().is_unspecified();
            local.port() == addr.port() && (is_wild || local.ip() == addr.ip())
        };
        let listens = |it: &Socket| it.host == host && matches!(it.role, Role::Listener(_));
        self.all.iter().find(|(_, it)| listens(it) && overlaps(it.local)).map(|(handle, _)| *handle)
    }

    fn find(&self, caller: Caller, handle: SocketHandle, call: &str) -> Result<&Socket> {
        let own = self.all.get(&handle).filter(|it| it.process == Some(caller.process));
        own.ok_or_else(|| error!(EINVAL, "{call}: the socket is closed, or another program's"))
    }

    fn stream_at(&mut self, handle: SocketHandle) -> Option<&mut Stream> {
        if let Role::Stream(stream) = &mut self.all.get_mut(&handle)?.role {
            Some(stream)
        } else {
            None
        }
    }

    /// Makes a call on a stream, and then sends what that has made due.
    fn on_stream<T>(
        &mut self,
        env: &mut Env,
        (caller, handle): (Caller, SocketHandle),
        call: &str,
        body: impl FnOnce(&mut Stream) -> Result<T, Errno>,
    ) -> Result<T> {
        self.find(caller, handle, call)?;
        let stream =
            self.stream_at(handle).ok_or_else(|| error!(ENOTCONN, "{call}: it listens"))?;
        let result = body(stream).map_err(|errno| failure(call, stream.peer, errno));
        self.pump(env, handle);
        result
    }

    pub fn accept(&mut self, caller: Caller, handle: SocketHandle) -> Result<Option<SocketHandle>> {
        self.find(caller, handle, "accept")?;
        match self.all.get_mut(&handle).map(|it| &mut it.role) {
            Some(Role::Listener(waiting)) => Ok(waiting.pop_front()),
            _ => Err(error!(EINVAL, "accept: the socket does not listen")),
        }
    }

    pub fn query(
        &self,
        caller: Caller,
        handle: SocketHandle,
    ) -> Result<(SocketAddr, Option<SocketAddr>)> {
        let socket = self.find(caller, handle, "getsockname")?;
        let Role::Stream(stream) = &socket.role else { return Ok((socket.local, None)) };
        match stream.error.filter(|_| !stream.is_connected) {
            Some(errno) => Err(failure("connect", stream.peer, errno)),
            None => Ok((socket.local, stream.is_connected.then_some(stream.peer))),
        }
    }

    pub fn read(
        &mut self,
        env: &mut Env,
        socket: (Caller, SocketHandle),
        into: &mut [u8],
    ) -> Result<Option<usize>> {
        let len = self.on_stream(env, socket, "read", |stream| stream.read(into))?;
        Ok(len.inspect(|_| self.offer_room(env, socket.1)))
    }

    pub fn write(
        &mut self,
        env: &mut Env,
        socket: (Caller, SocketHandle),
        bytes: &[u8],
    ) -> Result<Option<usize>> {
        self.on_stream(env, socket, "write", |stream| stream.write(bytes))
    }

    pub fn shut_down(&mut self, env: &mut Env, socket: (Caller, SocketHandle)) -> Result<()> {
        self.on_stream(env, socket, "shutdown", |stream| {
            stream.shut_down();
            Ok(())
        })
    }

    pub fn close(&mut self, env: &mut Env, caller: Caller, handle: SocketHandle) -> Result<()> {
        self.find(caller, handle, "close")?;
        self.release(env, handle);
        Ok(())
    }

    fn release(&mut self, env: &mut Env, handle: SocketHandle) {
        let Some(socket) = self.all.get_mut(&handle) else { return };
        socket.process = None;
        match &mut socket.role {
            Role::Listener(waiting) => {
                for unaccepted in std::mem::take(waiting) {
                    self.stream_at(unaccepted).into_iter().for_each(Stream::abort);
                    self.release(env, unaccepted);
                }
                self.all.remove(&handle);
            }
            Role::Stream(stream) => {
                stream.close();
                self.pump(env, handle);
            }
        }
    }

    /// Closes those that a process left.
    pub fn close_all(&mut self, env: &mut Env, process: ProcessId) {
        let own = self.all.iter().filter(|(_, it)| it.process == Some(process));
        Vec::from_iter(own.map(|(handle, _)| *handle))
            .into_iter()
            .for_each(|it| self.release(env, it));
    }

    /// Forgets those of a host that has crashed. Nothing is sent.
    pub fn forget(&mut self, host: HostId) {
        self.all.retain(|_, socket| socket.host != host);
    }

    pub fn is_ready(
        &self,
        caller: Caller,
        handle: SocketHandle,
        source: WaitSource,
    ) -> Result<bool> {
        let reads = matches!(source, WaitSource::Readable(_));
        Ok(match &self.find(caller, handle, "wait")?.role {
            Role::Listener(waiting) => reads && !waiting.is_empty(),
            Role::Stream(stream) if reads => stream.is_readable(),
            Role::Stream(stream) => stream.is_writable(),
        })
    }

    /// What a thread waits for, if it waits on this source.
    pub fn describe(&self, handle: SocketHandle, source: WaitSource) -> String {
        let Some(socket) = self.all.get(&handle) else { return "a socket that is closed".into() };
        match (&socket.role, source) {
            (Role::Listener(_), _) => format!("a TCP connection to {}", socket.local),
            (Role::Stream(it), _) if !it.is_connected => format!("{} to answer by TCP", it.peer),
            (Role::Stream(it), WaitSource::Readable(_)) => format!("bytes by TCP from {}", it.peer),
            (Role::Stream(it), _) => format!("room to write by TCP to {}", it.peer),
        }
    }
}
