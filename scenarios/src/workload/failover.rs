//! The `rc` workload with `failover`: when its connection fails, the client makes another through
//! both hosts' next ports. The server's reply says how many messages it has, and the stream goes on
//! from there.

use std::net::SocketAddr;

use verbsim_transports::rc::{Config, ConnId, Endpoint, Event};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::raw::WaitSource;
use verbsim_verbs::{Context, Instant, WaitSet, Waitable};

use super::failure::{accepted, closed};
use super::stream::{Inbox, Outbox};
use super::{Behaviour, Failure, Participant, SERVER, Stage};
use crate::Counter;
use crate::scenario::RcSettings;

/// An endpoint on each port of the host that has an IP address, starting with the context's own.
pub(super) struct Ports {
    /// One whose device has failed is `None`.
    endpoints: Vec<Option<Endpoint>>,
    all: WaitSet,
}

impl Ports {
    fn open(ctx: &Context, config: &Config) -> Result<Self, Failure> {
        let room = config.max_message.max(size_of::<u64>());
        let config = config.clone().max_message(room).probe_idle(true);
        let mut endpoints = vec![Endpoint::new(ctx, &config)?];
        for device in ctx.devices()? {
            for port in 1..=ctx.open(&device, None)?.query_device()?.ports {
                let other = ctx.open(&device, Some(port))?;
                if (other.name(), port) != (ctx.name(), ctx.port()) && other.ip().is_ok() {
                    endpoints.push(Endpoint::new(&other, &config)?);
                }
            }
        }
        let members: Vec<_> = endpoints.iter().map(|each| each as &dyn Waitable).collect();
        let all = ctx.create_wait_set(&members)?;
        Ok(Self { endpoints: endpoints.into_iter().map(Some).collect(), all })
    }

    fn get(&mut self, port: usize) -> Result<&mut Endpoint, Error> {
        self.endpoints[port].as_mut().ok_or(Error::DeviceRemoved)
    }

    fn disconnect(&mut self, link: Option<Link>) -> bool {
        link.is_some_and(|(port, conn)| self.get(port).and_then(|e| e.disconnect(conn)).is_ok())
    }
}

/// A port's index, and a connection through it.
type Link = (usize, ConnId);
/// A port's index, and its next event or why it has stopped.
type PortEvent = (usize, Result<Event, Error>);

impl Waitable for Ports {
    fn context(&self) -> &Context {
        self.all.context()
    }

    fn wait_source(&self) -> WaitSource {
        self.all.wait_source()
    }
}

impl Transport for Ports {
    type Event = PortEvent;

    /// It stops when the last port does.
    fn poll(&mut self) -> Result<Option<Self::Event>, Error> {
        for port in 0..self.endpoints.len() {
            match self.endpoints[port].as_mut().map_or(Ok(None), Endpoint::poll) {
                Ok(None) => {}
                Ok(Some(event)) => return Ok(Some((port, Ok(event)))),
                Err(error) if self.endpoints.iter().flatten().count() == 1 => return Err(error),
                Err(error) => {
                    self.endpoints[port] = None;
                    return Ok(Some((port, Err(error))));
                }
            }
        }
        Ok(None)
    }
}

pub(super) struct Client<'a> {
    settings: &'a RcSettings,
    ports: Ports,
    outbox: Outbox,
    link: Option<Link>,
    /// The server has said where to go on from.
    resumed: bool,
    /// Connections that were tried, and how many of them since the server last had more messages.
    tries: usize,
    fruitless: usize,
    delivered: u64,
}

impl<'a> Client<'a> {
    pub fn new(me: &mut Participant<'_>, settings: &'a RcSettings) -> Result<Self, Failure> {
        let ports = Ports::open(me.ctx, &settings.config)?;
        me.reach(Stage::Ready);
        let outbox = Outbox::new(me, me.payloads(1), 0);
        let (link, resumed) = (None, false);
        Ok(Self { settings, ports, outbox, link, resumed, tries: 0, fruitless: 0, delivered: 0 })
    }

    /// Connects through the next ports, or gives the last failure once every pair has failed.
    fn fail_over(&mut self, me: &Participant<'_>, mut cause: Failure) -> Result<(), Failure> {
        let listeners: String = me.parse_address_of(SERVER)?;
        let listeners: Vec<SocketAddr> = listeners.split(' ').flat_map(str::parse).collect();
        let ports = self.ports.endpoints.len();
        (self.link, self.resumed) = (None, false);
        while !listeners.is_empty() && self.fruitless < ports.max(listeners.len()) {
            let (port, listener) = (self.tries % ports, listeners[self.tries % listeners.len()]);
            (self.tries, self.fruitless) = (self.tries + 1, self.fruitless + 1);
            match self.ports.get(port).and_then(|endpoint| endpoint.connect(listener)) {
                Ok(conn) => {
                    self.link = Some((port, conn));
                    return Ok(());
                }
                Err(error) => cause = error.into(),
            }
        }
        Err(cause)
    }

    fn resume(&mut self, answer: &[u8]) -> Result<(), Failure> {
        let delivered = answer.try_into().map(u64::from_le_bytes).ok();
        let delivered = delivered.filter(|delivered| self.outbox.go_back_to(*delivered));
        let delivered = delivered.ok_or_else(|| Failure::other("the server's count is wrong"))?;
        if std::mem::replace(&mut self.delivered, delivered) < delivered {
            self.fruitless = 0;
        }
        self.resumed = true;
        Ok(())
    }
}

impl Behaviour for Client<'_> {
    type Transport = Ports;

    fn transport(&mut self) -> &mut Ports {
        &mut self.ports
    }

    fn handle(
        &mut self,
        me: &mut Participant<'_>,
        (port, event): PortEvent,
    ) -> Result<(), Failure> {
        match event {
            _ if self.link.is_none_or(|(used, _)| used != port) => Ok(()),
            Ok(Event::Message { message, .. }) => self.resume(&message),
            Ok(Event::Closed { reason, .. }) if me.all_reached(Stage::Done) => Err(closed(reason)),
            Ok(Event::Closed { reason, .. }) => self.fail_over(me, closed(reason)),
            Ok(_) => Ok(()),
            Err(error) => self.fail_over(me, error.into()),
        }
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if self.tries == 0 && me.all_reached(Stage::Ready) {
            self.fail_over(me, Failure::other("the server gave no usable address"))?;
        }
        let Some((port, conn)) = self.link.filter(|_| self.resumed) else { return Ok(None) };
        let (endpoint, window) = (self.ports.get(port)?, self.settings.window as usize);
        let due = self.outbox.flush(me, |_, message| {
            // If sending fails, the event that follows starts the next connection.
            Ok(endpoint.in_flight(conn) < window && endpoint.send(conn, message).is_ok())
        })?;
        if self.outbox.is_empty(me) && endpoint.window(conn) > 0 && endpoint.in_flight(conn) == 0 {
            me.reach(Stage::Done);
        }
        Ok(due)
    }

    fn start_closing(&mut self) -> bool {
        self.ports.disconnect(self.link)
    }
}

pub(super) struct Server {
    ports: Ports,
    link: Option<Link>,
    inbox: Inbox,
}

impl Server {
    pub fn listen(me: &mut Participant<'_>, settings: &RcSettings) -> Result<Self, Failure> {
        let (mut ports, mut addresses) = (Ports::open(me.ctx, &settings.config)?, Vec::new());
        for endpoint in ports.endpoints.iter_mut().flatten() {
            addresses.push(endpoint.listen((endpoint.context().ip()?, 0))?.to_string());
        }
        me.publish(addresses.join(" ").into_bytes());
        me.reach(Stage::Ready);
        Ok(Self { ports, link: None, inbox: Inbox::new(me) })
    }

    fn accept(&mut self, port: usize, conn: ConnId) -> Result<(), Failure> {
        // Once the old connection is closed, nothing can add to the count.
        if let Some((port, old)) = self.link.replace((port, conn))
            && let Ok(endpoint) = self.ports.get(port)
        {
            endpoint.close(old);
        }
        let count = self.inbox.received.to_le_bytes();
        accepted(self.ports.get(port)?.accept_with(conn, &count)).map(drop)
    }
}

impl Behaviour for Server {
    type Transport = Ports;

    fn transport(&mut self) -> &mut Ports {
        &mut self.ports
    }

    /// A connection that fails is the client's to replace, or to report.
    fn handle(
        &mut self,
        me: &mut Participant<'_>,
        (port, event): PortEvent,
    ) -> Result<(), Failure> {
        match event {
            Ok(Event::Request { conn, .. }) => self.accept(port, conn),
            Ok(Event::Message { message, .. }) => self.inbox.take(me, &message, Counter::Delivered),
            Ok(Event::Closed { reason, .. }) if me.all_reached(Stage::Done) => Err(closed(reason)),
            _ => Ok(()),
        }
    }

    fn act(&mut self, me: &mut Participant<'_>) -> Result<Option<Instant>, Failure> {
        if self.inbox.is_full(me) {
            me.reach(Stage::Done);
        }
        Ok(None)
    }

    fn start_closing(&mut self) -> bool {
        self.ports.disconnect(self.link)
    }
}
