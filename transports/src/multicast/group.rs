//! Joining a group, and staying in it.

use std::collections::VecDeque;
use std::net::IpAddr;

use verbsim_verbs::{
    AsyncEvent, AsyncEventKind, CmChannel, CmEvent, CmEventKind, CmId, Element, Instant, JoinMode,
    PortSpace, PortState,
};

use super::Event;
use crate::backoff::Backoff;
use crate::datagram::{Destination, Shape, Socket};
use crate::driver::{Input, Machine};
use crate::resources::Resources;
use crate::{Error, Result};

/// The tag of its queue pair's work.
pub(crate) const TAG: u64 = 0;

#[derive(Debug)]
enum State {
    Joining,
    Joined(Destination),
    Out { retry_at: Instant },
}

#[derive(Debug)]
pub(crate) struct Group {
    address: IpAddr,
    id: CmId,
    socket: Socket,
    state: State,
    backoff: Backoff,
    events: VecDeque<Event>,
}

impl Group {
    pub fn join(
        res: &mut Resources,
        cm: &CmChannel,
        address: IpAddr,
        shape: Shape,
    ) -> Result<Self> {
        if !address.is_multicast() {
            return Err(Error::Invalid(format!("{address} is not a multicast address")));
        }
        let id = cm.create_id(PortSpace::Udp)?;
        id.bind((res.context().ip()?, 0))?;
        let socket = Socket::open(res, &id, TAG, shape)?;
        let (state, backoff) = (State::Out { retry_at: Instant::ZERO }, Backoff::default());
        let mut group = Self { address, id, socket, state, backoff, events: VecDeque::new() };
        group.try_join(res)?;
        Ok(group)
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        let to = if let State::Joined(to) = &self.state { Some(to) } else { None };
        self.socket.send(to, message)
    }

    pub fn is_joined(&self) -> bool {
        matches!(self.state, State::Joined(_))
    }

    pub fn in_flight(&self) -> usize {
        self.socket.pool.in_use()
    }

    pub fn malformed(&self) -> u64 {
        self.socket.malformed
    }

    fn try_join(&mut self, res: &Resources) -> Result<()> {
        let context = res.context();
        if context.query_port(context.port())?.state != PortState::Active {
            self.interrupt(res, Error::Async(AsyncEventKind::PortError));
            return Ok(());
        }
        self.id.join_multicast(self.address, JoinMode::Full)?;
        self.state = State::Joining;
        Ok(())
    }

    /// Gives up the join, and plans the next.
    fn interrupt(&mut self, res: &Resources, reason: Error) {
        if !matches!(self.state, State::Out { .. }) {
            // Even a join that failed must be left. If leaving fails, the next join says what ails
            // the id.
            let _ = self.id.leave_multicast(self.address);
        }
        if !self.backoff.is_failing() {
            self.events.push_back(Event::Interrupted(reason));
        }
        self.state = State::Out { retry_at: res.context().now() + self.backoff.fail() };
    }

    fn on_cm(&mut self, res: &Resources, event: &CmEvent) {
        match (event.kind, &self.state) {
            (CmEventKind::MulticastJoin, State::Joining) => match Destination::new(res, event.ud) {
                Ok(destination) => {
                    self.state = State::Joined(destination);
                    self.backoff.succeed();
                    self.events.push_back(Event::Joined);
                }
                Err(error) => self.interrupt(res, error),
            },
            (CmEventKind::MulticastError, State::Joining | State::Joined(_)) => {
                self.interrupt(res, Error::from_cm(event));
            }
            _ => {}
        }
    }

    /// RoCE has no subnet manager to void a join, so the port's own events count too.
    fn on_port(&mut self, res: &Resources, event: AsyncEvent) {
        if event.element != Element::Port(res.context().port()) {
            return;
        }
        match (event.kind, &mut self.state) {
            (AsyncEventKind::PortActive, State::Out { retry_at }) => *retry_at = Instant::ZERO,
            (AsyncEventKind::PortError | AsyncEventKind::GidChange, State::Joined(_)) => {
                self.interrupt(res, Error::Async(event.kind));
            }
            _ => {}
        }
    }
}

impl Machine for Group {
    type Event = Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()> {
        match input {
            Input::Completion(done) => {
                self.events.extend(self.socket.complete(res, done)?.map(Event::Message));
            }
            Input::Returned(returned) => self.socket.repost(returned.buffer)?,
            Input::Cm(notice) if notice.id == self.id.handle() => self.on_cm(res, &notice),
            Input::Cm(_) => {}
            Input::Async(event) => {
                self.socket.check(event)?;
                self.on_port(res, event);
            }
        }
        Ok(())
    }

    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>> {
        if matches!(self.state, State::Out { retry_at } if retry_at <= res.context().now())
            && let Err(error) = self.try_join(res)
        {
            self.interrupt(res, error);
        }
        if self.socket.pool.became_writable() {
            self.events.push_back(Event::Writable);
        }
        Ok(if let State::Out { retry_at } = self.state { Some(retry_at) } else { None })
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
