//! One connection, from its handshake to its end.

use std::collections::VecDeque;
use std::sync::Arc;

use verbsim_verbs::{
    Buffer, CmAddr, CmEvent, CmEventKind, CmId, CmOption, Completion, ConnParam, PortSpace,
    RemoteAddr, WcStatus,
};

use super::hello::Hello;
use super::{
    Config, ConnId, Event, MAX_FIRST_ANSWER, MAX_FIRST_MESSAGE_GID, MAX_FIRST_MESSAGE_IP, OpId,
};
use crate::link::{Frame, Link, OneSided, Report, Shape};
use crate::resources::Resources;
use crate::{Error, Message, RESOLVE_TIMEOUT, Result};

/// What all of an endpoint's connections are made from.
#[derive(Debug)]
pub(super) struct Settings {
    pub config: Config,
    pub shape: Shape,
}

#[derive(Debug, PartialEq, Eq)]
enum State {
    /// It waits for its first message.
    Lazy(CmAddr),
    /// It looks for the peer, with the message that will ride in the request.
    Resolving(Option<Vec<u8>>),
    Connecting,
    /// It waits for the application to answer the peer's request.
    Requested(Hello),
    Accepting,
    Connected,
    /// It failed before it was connected.
    Failed(Error),
}

#[derive(Debug)]
pub(super) struct Connection {
    pub id: CmId,
    pub peer: Option<CmAddr>,
    /// Present from the request or reply on.
    pub link: Option<Link>,
    settings: Arc<Settings>,
    state: State,
    /// The largest message that both ends take.
    limit: usize,
    /// The connection manager has nothing more to tell the peer.
    settled: bool,
    /// How many one-sided operations it has taken, and how many of those are done.
    operations: (u64, u64),
    /// Whether the handshake has allowed READs and atomics, once that was looked up.
    may_fetch: Option<bool>,
}

impl Connection {
    fn new(settings: &Arc<Settings>, id: CmId, peer: Option<CmAddr>, state: State) -> Self {
        let (limit, settings) = (settings.config.max_message, Arc::clone(settings));
        Self {
            id,
            peer,
            link: None,
            settings,
            state,
            limit,
            settled: false,
            operations: (0, 0),
            may_fetch: None,
        }
    }

    pub fn outgoing(settings: &Arc<Settings>, id: CmId, peer: CmAddr) -> Self {
        Self::new(settings, id, Some(peer), State::Lazy(peer))
    }

    pub fn incoming(settings: &Arc<Settings>, id: CmId, hello: Hello) -> Self {
        let peer = id.query().ok().and_then(|info| info.peer);
        Self::new(settings, id, peer, State::Requested(hello))
    }

    pub fn is_lazy(&self) -> bool {
        matches!(self.state, State::Lazy(_))
    }

    /// Starts the handshake of a connection that [is lazy](Self::is_lazy).
    pub fn dial(&mut self, res: &Resources, first: Option<&[u8]>) -> Result<()> {
        let State::Lazy(peer) = self.state else { return Ok(()) };
        let room = if peer.ip().is_some() { MAX_FIRST_MESSAGE_IP } else { MAX_FIRST_MESSAGE_GID };
        Error::check_size(first.map_or(0, <[u8]>::len), room.min(self.limit))?;
        self.state = State::Resolving(first.map(<[u8]>::to_vec));
        // Unbound, the id would take whichever device the routing table prefers.
        let context = res.context();
        let own = match peer {
            CmAddr::Ip(_) => context.ip().map(|ip| (ip, 0).into()),
            _ => {
                context.gid().map(|gid| CmAddr::Ib { gid, service_id: PortSpace::Ib.service_id(0) })
            }
        };
        let class = self.settings.config.traffic_class.map(CmOption::TypeOfService);
        let started = own
            .and_then(|own| self.id.bind(own))
            .and_then(|()| class.map_or(Ok(()), |class| self.id.set_option(class)))
            .and_then(|()| self.id.resolve_addr(peer, RESOLVE_TIMEOUT));
        started.map_err(Error::from).inspect_err(|error| self.fail(error.clone()))
    }

    pub fn check_requested(&self) -> Result<Hello> {
        match self.state {
            State::Requested(hello) => Ok(hello),
            State::Failed(_) => Err(Error::Closed),
            _ => {
                Err(Error::Invalid("the connection is not a request that awaits an answer".into()))
            }
        }
    }

    /// A lack of resources ends this connection alone, so it comes as its `Closed` event.
    pub fn accept(
        &mut self,
        res: &mut Resources,
        conn: ConnId,
        answer: Option<&[u8]>,
    ) -> Result<()> {
        let hello = self.check_requested()?;
        let limit = MAX_FIRST_ANSWER.min(self.limit).min(hello.max_message as usize);
        Error::check_size(answer.map_or(0, <[u8]>::len), limit)?;
        let accepted = self.open_link(res, conn).and_then(|()| {
            self.meet(hello);
            Ok(self.id.accept(&self.param(res), &self.hello().encode(answer))?)
        });
        match accepted {
            Ok(()) => self.state = State::Accepting,
            Err(error) => self.fail(error),
        }
        Ok(())
    }

    fn open_link(&mut self, res: &mut Resources, conn: ConnId) -> Result<()> {
        if let Some(timeout) = self.settings.config.ack_timeout {
            self.id.set_option(CmOption::AckTimeout(timeout))?;
        }
        self.link = Some(Link::open(res, conn.0, self.settings.shape, |res, init| {
            Ok(self.id.create_qp(&res.pd, init)?)
        })?);
        Ok(())
    }

    fn hello(&self) -> Hello {
        let Settings { config, shape } = &*self.settings;
        Hello { window: shape.window(), max_message: config.max_message as u32 }
    }

    fn param(&self, res: &Resources) -> ConnParam {
        let Config { retry_count, rnr_retry, .. } = self.settings.config;
        // On iWARP a READ's sink must be open to peers, which a `Buffer` never is.
        let depth = if res.context().is_iwarp() { 0 } else { ConnParam::MAX_DEPTH };
        let reads = ConnParam {
            responder_resources: depth,
            initiator_depth: depth,
            ..ConnParam::default()
        };
        ConnParam { retry_count, rnr_retry_count: rnr_retry, ..reads }
    }

    fn meet(&mut self, peer: Hello) {
        self.limit = self.limit.min(peer.max_message as usize);
        if let Some(link) = &mut self.link {
            link.start(peer.window);
            link.has_met = true;
        }
    }

    fn open_for_sending(&mut self) -> Result<&mut Link> {
        match (&self.state, &mut self.link) {
            (State::Connected, Some(link)) => link.check_open().map(|()| link),
            (State::Failed(_), _) => Err(Error::Closed),
            _ => Err(Error::NotConnected),
        }
    }

    pub fn window(&self) -> usize {
        let open = |link: &&Link| self.state == State::Connected && link.check_open().is_ok();
        self.link.as_ref().filter(open).map_or(0, |link| link.pool.available())
    }

    pub fn alloc(&mut self, len: usize) -> Result<Buffer> {
        Error::check_size(len, self.limit)?;
        self.open_for_sending()?.pool.take(len)
    }

    pub fn send(&mut self, buffer: Buffer) -> Result<()> {
        self.open_for_sending()?.send(Frame::Data(buffer));
        Ok(())
    }

    pub fn operate(&mut self, what: OneSided, buffer: Buffer, at: RemoteAddr) -> Result<OpId> {
        let is_atomic = !matches!(what, OneSided::Read | OneSided::Write);
        if is_atomic && (buffer.len() != 8 || !at.addr.is_multiple_of(8)) {
            let why = "an atomic needs a buffer of 8 bytes, and an address that is a multiple of 8";
            return Err(Error::Invalid(why.into()));
        }
        self.open_for_sending()?;
        if what != OneSided::Write && !self.may_fetch()? {
            let why =
                "the connection has no READs or atomics: it is iWARP, or the peer allows none";
            return Err(Error::Invalid(why.into()));
        }
        self.open_for_sending()?.operate(what, buffer, at);
        self.operations.0 += 1;
        Ok(OpId(self.operations.0))
    }

    fn may_fetch(&mut self) -> Result<bool> {
        if let (None, Some(Link { qp, .. })) = (self.may_fetch, &self.link) {
            self.may_fetch = Some(!qp.context().is_iwarp() && qp.query()?.max_rd_atomic > Some(0));
        }
        Ok(self.may_fetch == Some(true))
    }

    /// Asking twice is no error.
    pub fn disconnect(&mut self) -> Result<()> {
        match self.open_for_sending() {
            Ok(link) => link.finish(),
            Err(Error::Closed) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn fail(&mut self, error: Error) {
        match (&self.state, &mut self.link) {
            (State::Connected, Some(link)) => link.fail(error),
            (State::Failed(_), _) => {}
            _ => self.state = State::Failed(error),
        }
    }

    pub fn on_cm(
        &mut self,
        res: &mut Resources,
        conn: ConnId,
        event: &CmEvent,
        events: &mut VecDeque<Event>,
    ) {
        use CmEventKind::*;
        let step = match (event.kind, &mut self.state) {
            (AddrResolved, State::Resolving(_)) => {
                self.id.resolve_route(RESOLVE_TIMEOUT).map_err(Error::from)
            }
            (RouteResolved, State::Resolving(first)) => {
                let first = first.take();
                self.request(res, conn, first.as_deref())
            }
            (Established, State::Connecting) => self.on_reply(conn, &event.private_data, events),
            (Established, State::Accepting) => {
                self.connected(conn, events);
                Ok(())
            }
            (AddrError | RouteError | ConnectError | Unreachable | Rejected | Disconnected, _) => {
                self.settled = true;
                Err(Error::from_cm(event))
            }
            _ => Ok(()),
        };
        step.unwrap_or_else(|error| self.fail(error));
    }

    fn request(&mut self, res: &mut Resources, conn: ConnId, first: Option<&[u8]>) -> Result<()> {
        self.open_link(res, conn)?;
        self.id.connect(&self.param(res), &self.hello().encode(first))?;
        self.state = State::Connecting;
        Ok(())
    }

    fn on_reply(&mut self, conn: ConnId, data: &[u8], events: &mut VecDeque<Event>) -> Result<()> {
        let (hello, answer) = Hello::decode(data).ok_or(Error::Protocol("a malformed reply"))?;
        if answer.is_some_and(|answer| answer.len() > self.limit) {
            return Err(Error::Protocol("a first answer above the limit"));
        }
        self.meet(hello);
        self.link.iter_mut().for_each(Link::speak_first);
        self.connected(conn, events);
        let message = answer.map(|answer| Message::owned(answer.to_vec()));
        events.extend(message.map(|message| Event::Message { conn, message }));
        Ok(())
    }

    fn connected(&mut self, conn: ConnId, events: &mut VecDeque<Event>) {
        self.state = State::Connected;
        events.push_back(Event::Connected { conn });
    }

    pub fn on_completion(
        &mut self,
        res: &Resources,
        done: Completion,
        events: &mut VecDeque<Event>,
    ) {
        let conn = ConnId(done.tag);
        if self.state == State::Accepting && done.status() == WcStatus::Success {
            // Data has overtaken the handshake's last message, which may be lost. If this call
            // fails, the repeated reply still completes the handshake.
            let _ = self.id.notify_established();
            self.connected(conn, events);
        }
        let (State::Connected, Some(link)) = (&self.state, &mut self.link) else {
            return self.fail(Error::Completion(done.status()));
        };
        match link.complete(res, done) {
            Some(Report::Data(loan)) => {
                events.push_back(Event::Message { conn, message: Message::lent(loan, 0) });
            }
            Some(Report::Done(buffer)) => {
                self.operations.1 += 1;
                events.push_back(Event::Done { conn, op: OpId(self.operations.1), buffer });
            }
            None | Some(Report::Sent(_)) => {}
            Some(_) => link.fail(Error::Protocol("a frame of the rendezvous protocol")),
        }
    }

    pub fn tick(&mut self) {
        if let (State::Connected, Some(link)) = (&self.state, &mut self.link) {
            link.tick(self.settings.config.probe_idle);
        }
    }

    pub fn wants_tick(&self) -> bool {
        let idle_too = self.settings.config.probe_idle;
        self.link.as_ref().is_some_and(|link| idle_too || link.awaits_peer())
    }

    /// Does what is due, and gives its outcome if it has ended.
    pub fn advance(&mut self, conn: ConnId, events: &mut VecDeque<Event>) -> Option<Result<()>> {
        match (&self.state, &mut self.link) {
            (State::Failed(error), _) => Some(Err(error.clone())),
            (State::Connected, Some(link)) => {
                link.advance();
                if link.check_open().is_ok() && link.pool.became_writable() {
                    events.push_back(Event::Writable { conn });
                }
                link.outcome()
            }
            _ => None,
        }
    }

    /// Ends it, and gives its id if that must live on to see the disconnection through.
    pub fn release(self, res: &mut Resources) -> Option<CmId> {
        // Dropping the id answers a request or a disconnection, and abandons a handshake.
        let up = matches!(self.state, State::Connected | State::Accepting);
        let linger = up && self.id.disconnect().is_ok() && !self.settled;
        if let Some(link) = self.link {
            link.release(res);
        }
        linger.then_some(self.id)
    }
}
