//! Finding a successor by the connection manager's UD service lookup.

use std::net::SocketAddr;

use verbsim_verbs::{CmChannel, CmEvent, CmEventKind, CmId, ConnParam, Instant, PortSpace};

use super::Event;
use crate::backoff::Backoff;
use crate::datagram::Destination;
use crate::resources::Resources;
use crate::{Error, RESOLVE_TIMEOUT, Result};

#[derive(Debug)]
enum Lookup {
    Due(Instant),
    Running(CmId),
    Done,
}

#[derive(Debug)]
pub(super) struct Successor {
    address: SocketAddr,
    /// What the last lookup found. It stays in use while the next one runs.
    pub destination: Option<Destination>,
    lookup: Lookup,
    backoff: Backoff,
}

impl Successor {
    pub fn new(address: SocketAddr) -> Self {
        let lookup = Lookup::Due(Instant::ZERO);
        Self { address, destination: None, lookup, backoff: Backoff::default() }
    }

    /// Looks it up again, in case its path or queue pair has changed.
    pub fn refresh(&mut self) {
        if !matches!(self.lookup, Lookup::Running(_)) {
            self.lookup = Lookup::Due(Instant::ZERO);
        }
    }

    pub fn due(&self) -> Option<Instant> {
        if let Lookup::Due(at) = self.lookup { Some(at) } else { None }
    }

    /// Starts a lookup if one is due.
    pub fn advance(&mut self, res: &Resources, cm: &CmChannel) -> Option<Event> {
        self.due().filter(|at| *at <= res.context().now())?;
        self.start(res, cm).err().and_then(|error| self.fail(res, error))
    }

    fn start(&mut self, res: &Resources, cm: &CmChannel) -> Result<()> {
        let id = cm.create_id(PortSpace::Udp)?;
        id.bind((res.context().ip()?, 0))?;
        id.resolve_addr(self.address, RESOLVE_TIMEOUT)?;
        self.lookup = Lookup::Running(id);
        Ok(())
    }

    pub fn on_cm(&mut self, res: &Resources, event: &CmEvent) -> Option<Event> {
        self.step(res, event).unwrap_or_else(|error| self.fail(res, error))
    }

    fn step(&mut self, res: &Resources, event: &CmEvent) -> Result<Option<Event>> {
        let Lookup::Running(id) = &self.lookup else { return Ok(None) };
        match event.kind {
            _ if event.id != id.handle() => {}
            CmEventKind::AddrResolved => id.resolve_route(RESOLVE_TIMEOUT)?,
            CmEventKind::RouteResolved => id.connect(&ConnParam::default(), &[])?,
            CmEventKind::Established => {
                self.destination = Some(Destination::new(res, event.ud)?);
                self.lookup = Lookup::Done;
                self.backoff.succeed();
                return Ok(Some(Event::SuccessorReady(self.address)));
            }
            _ => return Err(Error::from_cm(event)),
        }
        Ok(None)
    }

    /// Plans the next lookup. Only the first failure in a row is news.
    fn fail(&mut self, res: &Resources, error: Error) -> Option<Event> {
        let news = !self.backoff.is_failing();
        self.lookup = Lookup::Due(res.context().now() + self.backoff.fail());
        news.then_some(Event::SuccessorUnreachable(self.address, error))
    }
}
