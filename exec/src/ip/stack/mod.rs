//! All of a run's sockets: how they come and go, and the loop that moves them on.

mod calls;
mod traffic;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_int;
use std::io;

use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::event::epoll::{self, EventData, EventFlags};
use verbsim_sim::guest::Machine;
use verbsim_verbs::Instant;

use super::hosts::Hosts;
use super::pair::Pair;
use super::ports::Ports;
use super::socket::State;
use super::wire::{Flow, Wire};
use super::{Host, Id, Kind, Options, Socket, Transport};

/// Once a pair is closed, nothing tells when the program closes its half. So many such sockets are
/// remembered.
const MOST_CLOSED: usize = 1 << 16;

pub(crate) struct Stack {
    machine: Machine,
    hosts: Hosts,
    kernels: Vec<Kernel>,
    sockets: BTreeMap<Id, Socket>,
    next_id: Id,
    inodes: BTreeMap<u64, Id>,
    /// Each connected socket, by the flow that it sends on.
    connections: BTreeMap<Flow, Id>,
    closed: VecDeque<Id>,
    /// Those that may have an [`Oddity`](super::Oddity).
    odd: BTreeSet<(Host, Id)>,
    wire: Wire,
    timers: BTreeSet<(Instant, Id)>,
    alarm: Option<Instant>,
    epoll: Rc<OwnedFd>,
    news: News,
    /// Whether any connection has ended in an error.
    has_failures: bool,
}

/// What a host forgets in a crash.
#[derive(Default)]
struct Kernel {
    /// Which of the host's lives this is for. `None` while it is down.
    life: Option<u32>,
    ports: [Ports; 2],
}

/// What has happened since the last pump.
#[derive(Default)]
pub(super) struct News {
    pub is_any: bool,
    /// A connection has been made or has failed, or a datagram has come.
    pub ends_waits: bool,
}

fn errno(error: io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::ENOBUFS)
}

impl Stack {
    pub(super) fn new(machine: Machine, epoll: Rc<OwnedFd>) -> Self {
        let hosts = Hosts::new(machine.interfaces(), machine.prefix_len());
        Self {
            kernels: (0..hosts.count()).map(|_| Kernel::default()).collect(),
            wire: Wire::new(machine.clone()),
            machine,
            hosts,
            sockets: BTreeMap::new(),
            next_id: 0,
            inodes: BTreeMap::new(),
            connections: BTreeMap::new(),
            closed: VecDeque::new(),
            odd: BTreeSet::new(),
            timers: BTreeSet::new(),
            alarm: None,
            epoll,
            news: News::default(),
            has_failures: false,
        }
    }

    /// The socket whose descriptor has this inode.
    pub fn find(&self, inode: u64) -> Option<Id> {
        self.inodes.get(&inode).copied()
    }

    /// It fails if the socket has been closed since it was found.
    pub fn socket(&mut self, id: Id) -> Result<&mut Socket, c_int> {
        self.sockets.get_mut(&id).ok_or(libc::EBADF)
    }

    /// A host's sockets that listen, are connected, or take datagrams.
    pub(super) fn bound_on(&mut self, host: &str) -> impl Iterator<Item = &Socket> {
        let host = self.hosts.named(host).filter(|host| self.is_up(*host));
        self.sockets.values().filter(move |it| {
            let is_live =
                matches!(it.state, State::Listening(_) | State::Stream(_) | State::Datagrams(_));
            is_live && Some(it.host) == host && it.local.port() != 0
        })
    }

    pub fn has_failures(&self) -> bool {
        self.has_failures
    }

    /// Call it when a socket may have got an oddity.
    pub fn note_oddity(&mut self, id: Id) {
        self.odd.extend(self.sockets.get(&id).map(|socket| (socket.host, id)));
    }

    pub fn has_oddities(&mut self, host: &str) -> bool {
        let Some(host) = (!self.odd.is_empty()).then(|| self.hosts.named(host)).flatten() else {
            return false;
        };
        while let Some(&(_, id)) = self.odd.range((host, 0)..=(host, Id::MAX)).next() {
            if self.sockets.get_mut(&id).and_then(Socket::oddity).is_some() {
                return true;
            }
            self.odd.remove(&(host, id));
        }
        false
    }

    /// Makes a socket, and gives the program's descriptor for it.
    pub fn open(&mut self, host: &str, kind: Kind) -> Result<OwnedFd, c_int> {
        let host = self.hosts.named(host).filter(|host| self.is_up(*host)).ok_or(libc::ENETDOWN)?;
        let (pair, theirs) = Pair::new(kind.transport, false).map_err(errno)?;
        let id = self.add(Socket::new(host, kind, Options::default()));
        self.attach(id, pair).map(|()| theirs)
    }

    /// Has a socket start afresh, with its options and its `bind`. Gives its new descriptor.
    pub fn renew(&mut self, id: Id) -> Result<OwnedFd, c_int> {
        let kind = self.socket(id)?.kind;
        let (pair, theirs) = Pair::new(kind.transport, false).map_err(errno)?;
        self.disconnect(id)?;
        let socket = self.socket(id)?;
        (socket.state, socket.error, socket.was_shut_down) = (kind.first_state(), None, false);
        self.attach(id, pair).map(|()| theirs)
    }

    /// Notes that a real socket with this inode has taken a socket's place.
    pub fn replace(&mut self, id: Id, inode: u64) -> Result<(), c_int> {
        self.disconnect(id)?;
        let socket = self.socket(id)?;
        (socket.state, socket.pair) = (State::Outside, None);
        self.rename(id, inode)?;
        self.remember(id);
        Ok(())
    }

    fn add(&mut self, socket: Socket) -> Id {
        self.next_id += 1;
        self.sockets.insert(self.next_id, socket);
        self.next_id
    }

    fn attach(&mut self, id: Id, pair: Pair) -> Result<(), c_int> {
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        if let Err(error) = epoll::add(&*self.epoll, &pair, EventData::new_u64(id), events) {
            self.remove(id);
            return Err(error.raw_os_error());
        }
        self.rename(id, pair.inode)?;
        self.note_oddity(id);
        self.socket(id)?.pair = Some(pair);
        Ok(())
    }

    fn rename(&mut self, id: Id, inode: u64) -> Result<(), c_int> {
        if let Some(old) = self.socket(id)?.inode.replace(inode) {
            self.inodes.remove(&old);
        }
        self.inodes.insert(inode, id);
        Ok(())
    }

    fn ports(&mut self, host: Host, transport: Transport) -> &mut Ports {
        &mut self.kernels[host].ports[transport as usize]
    }

    /// Keeps a socket that has no pair, for the calls that the program may still make on it.
    fn remember(&mut self, id: Id) {
        self.closed.push_back(id);
        if self.closed.len() > MOST_CLOSED
            && let Some(oldest) = self.closed.pop_front()
            && self.sockets.get(&oldest).is_some_and(|socket| socket.pair.is_none())
        {
            self.remove(oldest);
        }
    }

    /// Forgets a socket, and sends nothing.
    fn remove(&mut self, id: Id) {
        self.detach(id);
        if let Some(Socket { host, inode, .. }) = self.sockets.remove(&id) {
            inode.inspect(|inode| _ = self.inodes.remove(inode));
            self.odd.remove(&(host, id));
        }
    }

    /// Takes a socket out of the network, and gives the state that it was in.
    fn detach(&mut self, id: Id) -> Option<State> {
        self.set_timer(id, None);
        let socket = self.sockets.get_mut(&id)?;
        let state = std::mem::replace(&mut socket.state, State::Closed { was_open: false });
        let (host, transport, port) = (socket.host, socket.kind.transport, socket.local.port());
        self.ports(host, transport).release(port, id);
        if let State::Stream(stream) = &state {
            self.connections.remove(&stream.flow);
        }
        self.news.ends_waits = true;
        Some(state)
    }

    /// Whether a host is running. If it has crashed since this was last asked, its sockets vanish.
    fn is_up(&mut self, host: Host) -> bool {
        let life = self.machine.life_of(self.hosts.name(host));
        if self.kernels[host].life != life {
            let lost = self.sockets.iter().filter(|(_, socket)| socket.host == host);
            lost.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
            self.kernels[host] = Kernel { life, ..Kernel::default() };
        }
        life.is_some()
    }

    fn set_timer(&mut self, id: Id, due: Option<Instant>) {
        let Some(socket) = self.sockets.get_mut(&id).filter(|it| it.timer != due) else { return };
        if let Some(old) = std::mem::replace(&mut socket.timer, due) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
    }

    pub fn note_alarm(&mut self) {
        self.alarm = None;
    }

    pub(super) fn pump(&mut self) -> News {
        // What a program did comes before what arrives for it, and may itself arrive at once.
        self.poll_pairs();
        let now = self.wire.now();
        loop {
            if let Some((flow, body)) = self.wire.receive() {
                self.arrive(flow, body);
            } else if let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
                self.set_timer(id, None);
                self.advance(id);
            } else {
                break;
            }
        }
        let timer = self.timers.first().map(|(due, _)| *due);
        let due = timer.into_iter().chain(self.wire.next_arrival()).min();
        if std::mem::replace(&mut self.alarm, due) != due {
            self.machine.set_alarm(due);
        }
        std::mem::take(&mut self.news)
    }

    fn poll_pairs(&mut self) {
        for (id, events) in crate::os::epoll_events(&self.epoll) {
            if let Some(pair) = self.sockets.get_mut(&id).and_then(|socket| socket.pair.as_mut()) {
                pair.note(events);
                self.advance(id);
            }
        }
    }
}
