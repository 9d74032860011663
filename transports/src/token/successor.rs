//! Finding a successor by the connection manager's UD service lookup.

use std::net::SocketAddr;
use std::time::Duration;

use verbsim_verbs::{CmChannel, CmEvent, CmEventKind, CmId, ConnParam, Errno, Instant, PortSpace};

use super::Event;
use crate::backoff::Backoff;
use crate::datagram::Destination;
use crate::resources::Resources;
use crate::{Error, RESOLVE_TIMEOUT, Result};

/// The connection manager repeats a lookup for a minute, all on the path that it first found. So
/// one that goes unanswered for this long starts anew, and has twice the time, up to the most.
const PATIENCE: Duration = Duration::from_millis(500);
const MOST_PATIENCE: Duration = Duration::from_secs(8);
/// Nothing answers a token, so only another lookup shows that the successor has restarted.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Lookup {
    Due(Instant),
    /// With the time at which it is given up.
    Running(CmId, Instant),
    Done(Instant),
}

#[derive(Debug)]
pub(super) struct Successor {
    address: SocketAddr,
    /// What the last lookup found. It stays in use while the next one runs.
    pub destination: Option<Destination>,
    lookup: Lookup,
    backoff: Backoff,
    patience: Duration,
    /// The lookup is routine, so its result is news only if it differs.
    is_routine: bool,
}

impl Successor {
    pub fn new(address: SocketAddr) -> Self {
        let lookup = Lookup::Due(Instant::ZERO);
        let backoff = Backoff::default();
        Self { address, destination: None, lookup, backoff, patience: PATIENCE, is_routine: false }
    }

    /// Looks it up again, in case its path or queue pair has changed.
    pub fn refresh(&mut self) {
        self.is_routine = false;
        if !matches!(self.lookup, Lookup::Running(..)) {
            self.lookup = Lookup::Due(Instant::ZERO);
        }
    }

    /// Looks it up again, if the last answer is old.
    pub fn verify(&mut self, now: Instant) {
        if matches!(self.lookup, Lookup::Done(at) if now >= at + TRUSTED_FOR) {
            (self.lookup, self.is_routine) = (Lookup::Due(Instant::ZERO), true);
        }
    }

    pub fn due(&self) -> Option<Instant> {
        if let Lookup::Due(at) | Lookup::Running(_, at) = self.lookup { Some(at) } else { None }
    }

    /// Starts a lookup if one is due, or gives up one that is overdue.
    pub fn advance(&mut self, res: &Resources, cm: &CmChannel) -> Option<Event> {
        self.due().filter(|at| *at <= res.context().now())?;
        if let Lookup::Running(..) = self.lookup {
            let why = format!("{} did not answer a lookup in {:?}", self.address, self.patience);
            self.patience = MOST_PATIENCE.min(self.patience * 2);
            return self
                .fail(res, Error::Unreachable(verbsim_verbs::Error::new(Errno::ETIMEDOUT, why)));
        }
        self.start(res, cm).err().and_then(|error| self.fail(res, error))
    }

    fn start(&mut self, res: &Resources, cm: &CmChannel) -> Result<()> {
        let id = cm.create_id(PortSpace::Udp)?;
        id.bind((res.context().ip()?, 0))?;
        id.resolve_addr(self.address, RESOLVE_TIMEOUT)?;
        self.lookup = Lookup::Running(id, res.context().now() + self.patience);
        Ok(())
    }

    pub fn on_cm(&mut self, res: &Resources, event: &CmEvent) -> Option<Event> {
        self.step(res, event).unwrap_or_else(|error| self.fail(res, error))
    }

    fn step(&mut self, res: &Resources, event: &CmEvent) -> Result<Option<Event>> {
        let Lookup::Running(id, _) = &self.lookup else { return Ok(None) };
        match event.kind {
            _ if event.id != id.handle() => {}
            CmEventKind::AddrResolved => id.resolve_route(RESOLVE_TIMEOUT)?,
            CmEventKind::RouteResolved => id.connect(&ConnParam::default(), &[])?,
            CmEventKind::Established => {
                let old = self.destination.replace(Destination::new(res, event.ud)?);
                let is_same = old.is_some_and(|old| Some(old.found) == event.ud);
                let is_news = !self.is_routine || !is_same || self.backoff.is_failing();
                (self.lookup, self.patience) = (Lookup::Done(res.context().now()), PATIENCE);
                self.backoff.succeed();
                return Ok(is_news.then_some(Event::SuccessorReady(self.address)));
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
