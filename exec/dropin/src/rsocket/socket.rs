//! An rsocket, from its making to its connection.

use std::collections::VecDeque;
use std::ffi::c_short;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::linux::*;
use super::queues::{Channel, Id};
use super::settings::Settings;
use super::stream::{Hello, Stream};
use crate::cm::{self, done};
use crate::prelude::*;
use crate::protocol::system::What;

const RESOLVE_TIMEOUT_MS: c_int = 2000;

/// Each part goes before those that it rests on.
pub struct Socket {
    phase: Phase,
    pub id: Id,
    pub channel: Channel,
    pub family: u16,
    pub settings: Settings,
    /// Those of `F_SETFL`.
    pub flags: c_int,
    /// Why it could not connect, until the program asks for `SO_ERROR`.
    error: Option<Errno>,
    last_probe: Option<Instant>,
    /// The threads that wait for it. Another may take the completion that they wait for.
    pub sleepers: Vec<Arc<Bell>>,
}

// SAFETY: the C objects are its own, and any thread may use them.
unsafe impl Send for Socket {}

enum Phase {
    Unused,
    /// The connections that it has accepted, and those of them that are established.
    Listening(Vec<(Stream, Id)>, VecDeque<Socket>),
    Resolving,
    Connecting(Stream),
    Open(Stream),
    Failed,
}

/// Connects or accepts, by `call`.
fn greet(
    id: &Id,
    stream: &Stream,
    call: unsafe extern "C" fn(*mut c::rdma_cm_id, *mut c::rdma_conn_param) -> c_int,
) -> Result<(), Errno> {
    let hello = stream.own.encode();
    let mut param = c::rdma_conn_param {
        private_data: hello.as_ptr().cast(),
        private_data_len: hello.len() as u8,
        flow_control: 1,
        retry_count: 7,
        rnr_retry_count: 7,
        ..Default::default()
    };
    // SAFETY: the id is live, and the data has that length.
    done(unsafe { call(id.0, &mut param) })
}

impl Socket {
    pub fn new(family: u16) -> Result<Self, Errno> {
        let channel = Channel::new()?;
        Ok(Self::of(Phase::Unused, Id::new(&channel)?, channel, family, Settings::default()))
    }

    fn of(phase: Phase, id: Id, channel: Channel, family: u16, settings: Settings) -> Self {
        let (flags, error, last_probe, sleepers) = Default::default();
        Self { phase, id, channel, family, settings, flags, error, last_probe, sleepers }
    }

    /// Whether it has yet to connect or be accepted.
    pub fn is_unconnected(&self) -> bool {
        matches!(self.phase, Phase::Unused | Phase::Listening(..))
    }

    pub fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|bell| bell.ring());
    }

    pub fn listen(&mut self, backlog: c_int) -> Result<(), Errno> {
        if !matches!(self.phase, Phase::Listening(..)) {
            // SAFETY: the id is live.
            done(unsafe { cm::rdma_listen(self.id.0, backlog) })?;
            self.phase = Phase::Listening(Vec::new(), VecDeque::new());
        }
        Ok(())
    }

    pub fn accept(&mut self) -> Result<Self, Errno> {
        let Phase::Listening(_, established) = &mut self.phase else { return Err(EBADF) };
        established.pop_front().ok_or(EAGAIN)
    }

    /// Starts to connect, unless it has.
    ///
    /// # Safety
    ///
    /// `to` must be a whole address of its family.
    pub unsafe fn connect(&mut self, to: *mut c::sockaddr) -> Result<(), Errno> {
        if let Phase::Failed = self.phase {
            return Err(ENOTCONN);
        }
        if let Phase::Unused = self.phase {
            // SAFETY: the id is live, and the caller vouches for the address.
            let started = unsafe {
                cm::rdma_resolve_addr(self.id.0, ptr::null_mut(), to, RESOLVE_TIMEOUT_MS)
            };
            done(started)?;
            self.phase = Phase::Resolving;
        }
        Ok(())
    }

    /// How its connecting has turned out.
    pub fn outcome(&mut self) -> Result<(), Errno> {
        match self.phase {
            Phase::Open(_) => Ok(()),
            Phase::Resolving | Phase::Connecting(_) => Err(EAGAIN),
            Phase::Failed => Err(self.error.unwrap_or(ENOTCONN)),
            Phase::Unused | Phase::Listening(..) => Err(sys::EINVAL),
        }
    }

    pub fn take_error(&mut self) -> Option<Errno> {
        match &mut self.phase {
            Phase::Open(stream) => stream.take_error(),
            _ => self.error.take(),
        }
    }

    /// Its connection, with all completions taken in.
    pub fn stream(&mut self) -> Result<&mut Stream, Errno> {
        self.catch_up();
        match &mut self.phase {
            Phase::Open(stream) => Ok(stream),
            Phase::Resolving | Phase::Connecting(_) => Err(EAGAIN),
            _ => Err(ENOTCONN),
        }
    }

    pub fn catch_up(&mut self) {
        if let Phase::Open(stream) = &mut self.phase
            && stream.poll()
        {
            self.wake_sleepers();
        }
    }

    /// Counts a call that got nowhere as a lap of a loop, unless its poll of the CQ has been counted.
    pub fn note_idle_call(&self) -> impl FnOnce() + use<> {
        let (has_polled, fd) = (matches!(self.phase, Phase::Open(_)), self.channel.fd());
        move || {
            if !has_polled {
                link::spin(What::Other(fd as u64));
            }
        }
    }

    /// Gives the descriptor that its next completion makes readable, if it can have one.
    pub fn arm(&mut self) -> Option<c_int> {
        if let Phase::Open(stream) = &mut self.phase { stream.arm() } else { None }
    }

    /// As `poll` would give it.
    pub fn readiness(&mut self) -> c_short {
        self.catch_up();
        match &self.phase {
            Phase::Open(stream) => stream.readiness(),
            Phase::Listening(_, established) if !established.is_empty() => POLLIN,
            Phase::Failed => POLLIN | POLLOUT | POLLERR,
            _ => 0,
        }
    }

    /// Probes the peer if that is due, and says when it next will be.
    pub fn keep_alive(&mut self) -> Option<Duration> {
        let period = Duration::from_secs(self.settings.keepalive()?.into());
        let Phase::Open(stream) = &mut self.phase else { return None };
        let now = Instant::now();
        if now - *self.last_probe.get_or_insert(now) >= period {
            self.last_probe = Some(now);
            stream.probe();
        }
        Some(period - (now - self.last_probe?))
    }

    /// Acts on all that its channel holds.
    pub fn handle_events(&mut self) {
        while let Some((event, data)) = self.channel.next_event() {
            if event.id != self.id.0 {
                // A request that fails is rejected, when its id is destroyed.
                let _ = self.on_callers_event(&event, &data);
            } else if let Err(errno) = self.on_own_event(&event, &data) {
                (self.phase, self.error) = (Phase::Failed, Some(errno));
            }
        }
        self.wake_sleepers();
    }

    fn on_own_event(&mut self, event: &c::rdma_cm_event, data: &[u8]) -> Result<(), Errno> {
        self.phase = match (mem::replace(&mut self.phase, Phase::Failed), event.event) {
            (Phase::Resolving, c::RDMA_CM_EVENT_ADDR_RESOLVED) => {
                // SAFETY: the id is live.
                done(unsafe { cm::rdma_resolve_route(self.id.0, RESOLVE_TIMEOUT_MS) })?;
                Phase::Resolving
            }
            (Phase::Resolving, c::RDMA_CM_EVENT_ROUTE_RESOLVED) => {
                let stream = Stream::new(&self.id, &self.settings)?;
                greet(&self.id, &stream, cm::rdma_connect)?;
                Phase::Connecting(stream)
            }
            (Phase::Connecting(mut stream), c::RDMA_CM_EVENT_ESTABLISHED) => {
                stream.meet(Hello::parse(data)?);
                Phase::Open(stream)
            }
            (Phase::Open(mut stream), c::RDMA_CM_EVENT_DISCONNECTED) => {
                disconnect(&self.id, &mut stream);
                Phase::Open(stream)
            }
            (Phase::Connecting(_), c::RDMA_CM_EVENT_REJECTED) => return Err(sys::ECONNREFUSED),
            (Phase::Resolving | Phase::Connecting(_), _) => {
                return Err(if event.status < -1 { -event.status } else { ECONNRESET });
            }
            (_, c::RDMA_CM_EVENT_DEVICE_REMOVAL) => return Err(sys::ENODEV),
            (phase, _) => phase,
        };
        Ok(())
    }

    /// A connection stays on its listener's channel until it is established.
    fn on_callers_event(&mut self, event: &c::rdma_cm_event, data: &[u8]) -> Result<(), Errno> {
        let new = (event.event == c::RDMA_CM_EVENT_CONNECT_REQUEST).then(|| Id(event.id));
        let Phase::Listening(accepted, established) = &mut self.phase else { return Ok(()) };
        if let Some(id) = new {
            let peer = Hello::parse(data)?;
            let mut stream = Stream::new(&id, &self.settings)?;
            stream.meet(peer);
            greet(&id, &stream, cm::rdma_accept)?;
            accepted.push((stream, id));
            return Ok(());
        }
        let place = accepted.iter().position(|(_, id)| id.0 == event.id).ok_or(sys::ENOENT)?;
        let mut pair = accepted.swap_remove(place);
        match event.event {
            c::RDMA_CM_EVENT_ESTABLISHED => {}
            // The peer has come and gone, and its RTU was lost.
            c::RDMA_CM_EVENT_DISCONNECTED => disconnect(&pair.1, &mut pair.0),
            _ => return Err(ECONNRESET),
        }
        let channel = Channel::new()?;
        // SAFETY: both are live.
        done(unsafe { cm::rdma_migrate_id(pair.1.0, channel.0) })?;
        established.push_back(Self::of(
            Phase::Open(pair.0),
            pair.1,
            channel,
            self.family,
            self.settings,
        ));
        Ok(())
    }
}

/// Answers the peer. The stream ends when its receives are flushed, behind all its data.
fn disconnect(id: &Id, stream: &mut Stream) {
    stream.is_disconnected = true;
    // SAFETY: the id is live.
    unsafe { cm::rdma_disconnect(id.0) };
}
