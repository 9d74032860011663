//! The `rc` workload: a client streams messages to a server, which may echo them.

use std::collections::VecDeque;
use std::net::{Ipv6Addr, SocketAddr};

use verbsim_transports::rc::{ConnId, Endpoint, Event};
use verbsim_transports::{Error, Message};
use verbsim_verbs::{CmAddr, CmEvent, Gid, Instant, PortSpace};

use super::failure::{accepted, closed};
use super::stream::{Inbox, Outbox};
use super::{Behaviour, CLIENT, Failure, Participant, SERVER, Stage};
use crate::Counter;
use crate::scenario::{Connect, RcSettings};

impl Connect {
    fn any_port(self, me: &Participant<'_>) -> Result<CmAddr, Failure> {
        Ok(match self {
            Self::Ip => (me.ctx.ip()?, 0).into(),
            Self::Gid => native(me.ctx.gid()?, 0),
        })
    }
}

/// A listener's address is published as a socket's, with a GID written as an IPv6 address.
fn encode(address: CmAddr) -> String {
    match address {
        CmAddr::Ib { gid, .. } => format!("[{}]:{}", Ipv6Addr::from(gid.0), address.port()),
        _ => address.to_string(),
    }
}

fn native(gid: Gid, port: u16) -> CmAddr {
    CmAddr::Ib { gid, service_id: PortSpace::Ib.service_id(port) }
}

pub(super) struct Client<'a> {
    settings: &'a RcSettings,
    endpoint: Endpoint,
    conn: Option<ConnId>,
    outbox: Outbox,
    echoes: Inbox,
}

impl<'a> Client<'a> {
    pub fn new(me: &mut Participant<'_>, settings: &'a RcSettings) -> Result<Self, Failure> {
        let endpoint = Endpoint::new(me.ctx, &settings.config)?;
        me.reach(Stage::Ready);
        let (outbox, echoes) = (Outbox::new(me, me.payloads(1), 0), Inbox::new(me));
        Ok(Self { settings, endpoint, conn: None, outbox, echoes })
    }

    fn connect(&mut self, me: &Participant<'_>) -> Result<ConnId, Failure> {
        let server: SocketAddr = me.parse_address_of(SERVER)?;
        Ok(match self.settings.connect {
            Connect::Ip => self.endpoint.connect(server)?,
            Connect::Gid => {
                self.endpoint.connect_lazily(native(server.ip().into(), server.port()))?
            }
        })
    }
}

impl Behaviour for Client<'_> {
    type Transport = Endpoint;

    fn transport(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    fn handle(&mut self, me: &mut Participant<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Message { message, .. } => self.echoes.take(me, &message, Counter::Echoed)?,
            // After a restart its queue pair can have the number of one that the server still
            // knows. The refusal clears that away, so the next attempt gets further.
            Event::Closed {
                reason: Err(Error::Rejected { reason: CmEvent::REJECT_STALE }),
                ..
            } => {
                self.conn = None;
                self.outbox = Outbox::new(me, me.payloads(1), 0);
            }
            Event::Closed { reason, .. } => return Err(closed(reason)),
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if self.conn.is_none() && me.all_reached(Stage::Ready) {
            self.conn = Some(self.connect(me)?);
        }
        let Some(conn) = self.conn else { return Ok(None) };
        let RcSettings { echo, window, .. } = *self.settings;
        let due = self.outbox.flush(me, |sent, message| {
            let unanswered = if echo { sent.saturating_sub(self.echoes.received) } else { 0 };
            let open = unanswered.max(self.endpoint.in_flight(conn) as u64) < window.into();
            Ok(open && accepted(self.endpoint.send(conn, message))?)
        })?;
        // A connection that has failed has nothing in flight either, but it has no window.
        let acknowledged = self.endpoint.window(conn) > 0 && self.endpoint.in_flight(conn) == 0;
        if self.outbox.is_empty(me) && acknowledged && (!echo || self.echoes.is_full(me)) {
            me.reach(Stage::Done);
        }
        Ok(due)
    }

    fn start_closing(&mut self) -> bool {
        self.conn.is_some_and(|conn| self.endpoint.disconnect(conn).is_ok())
    }
}

pub(super) struct Server {
    echo: bool,
    endpoint: Endpoint,
    conn: Option<ConnId>,
    /// Which of the client's lives made the connection.
    client_life: u64,
    inbox: Inbox,
    /// Messages that wait for room to go back. Holding them holds the client back.
    unanswered: VecDeque<Message>,
}

impl Server {
    pub fn listen(me: &mut Participant<'_>, settings: &RcSettings) -> Result<Self, Failure> {
        let mut endpoint = Endpoint::new(me.ctx, &settings.config)?;
        let address = endpoint.listen(settings.connect.any_port(me)?)?;
        me.publish(encode(address).into_bytes());
        me.reach(Stage::Ready);
        let (inbox, unanswered) = (Inbox::new(me), VecDeque::new());
        Ok(Self { echo: settings.echo, endpoint, conn: None, client_life: 0, inbox, unanswered })
    }

    /// A client that has restarted connects again, and starts from its first message.
    fn start_over(&mut self, me: &mut Participant<'_>) {
        self.unanswered.clear();
        self.conn.take().into_iter().for_each(|old| self.endpoint.close(old));
        self.inbox.received = 0;
        me.reach(Stage::Ready);
    }

    fn has_client_crashed(&self, me: &Participant<'_>) -> bool {
        let is_down = me.control.stage(me.role.workload, CLIENT) == Stage::Absent;
        is_down || self.client_life < client_life(me)
    }

    fn accept(
        &mut self,
        me: &mut Participant<'_>,
        conn: ConnId,
        first: Option<Message>,
    ) -> Result<(), Failure> {
        self.start_over(me);
        (self.conn, self.client_life) = (Some(conn), client_life(me));
        if let Some(message) = &first {
            self.inbox.take(me, message, Counter::Delivered)?;
            me.count(Counter::InRequest);
        }
        let answered = match first.filter(|_| self.echo) {
            Some(message) => self.endpoint.accept_with(conn, &message),
            None => self.endpoint.accept(conn),
        };
        accepted(answered).map(drop)
    }
}

fn client_life(me: &Participant<'_>) -> u64 {
    me.control.lives(me.role.workload, CLIENT)
}

impl Behaviour for Server {
    type Transport = Endpoint;

    fn transport(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    fn handle(&mut self, me: &mut Participant<'_>, event: Event) -> Result<(), Failure> {
        match event {
            Event::Request { conn, message, .. } => self.accept(me, conn, message)?,
            Event::Message { message, .. } => {
                self.inbox.take(me, &message, Counter::Delivered)?;
                self.unanswered.extend(self.echo.then_some(message));
            }
            Event::Closed { .. } if self.has_client_crashed(me) => self.start_over(me),
            Event::Closed { reason, .. } => return Err(closed(reason)),
            _ => {}
        }
        Ok(())
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        while let (Some(conn), Some(message)) = (self.conn, self.unanswered.front())
            && accepted(self.endpoint.send(conn, message))?
        {
            self.unanswered.pop_front();
        }
        if self.inbox.is_full(me) && self.unanswered.is_empty() {
            me.reach(Stage::Done);
        }
        Ok(None)
    }

    fn start_closing(&mut self) -> bool {
        self.conn.is_some_and(|conn| self.endpoint.disconnect(conn).is_ok())
    }
}
