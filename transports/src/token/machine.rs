//! A node's group, its token service and its successor, on one set of resources.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use verbsim_verbs::{CmChannel, CmId, CmNotice, ConnParam, Context, Instant, PortSpace, Qpn};

use super::successor::Successor;
use super::{Config, Event};
use crate::datagram::{Shape, Socket};
use crate::driver::{Input, Machine, earliest};
use crate::multicast::group::{self, Group};
use crate::resources::Resources;
use crate::{Result, multicast};

const TAG: u64 = group::TAG + 1;
/// One token is about at a time, but its copies can pile up while a node does not poll.
const TOKEN_DEPTH: u32 = 32;

#[derive(Debug)]
pub(crate) struct NodeMachine {
    pub group: Group,
    pub address: SocketAddr,
    /// It keeps the listening id alive.
    tokens: Socket,
    successor: Option<Successor>,
    has_joined: bool,
    cm: CmChannel,
    events: VecDeque<Event>,
}

impl NodeMachine {
    pub fn open(context: &Context, group: IpAddr, config: &Config) -> Result<(Resources, Self)> {
        let messages = config.multicast.shape()?;
        let tokens = Shape {
            send_depth: TOKEN_DEPTH,
            recv_depth: TOKEN_DEPTH,
            max_message: config.max_token,
        };
        let (mut res, cm) = Resources::with_cm(context, messages.entries() + tokens.entries())?;
        let group = Group::join(&mut res, &cm, group, messages)?;

        let mut address = SocketAddr::new(context.ip()?, config.port);
        let listener = cm.create_id(PortSpace::Udp)?;
        listener.bind(address)?;
        let tokens = Socket::open(&mut res, &listener, TAG, tokens)?;
        listener.listen(0)?;
        address.set_port(listener.query()?.local.map_or(config.port, |local| local.port()));

        let events = VecDeque::new();
        Ok((res, Self { group, address, tokens, successor: None, has_joined: false, cm, events }))
    }

    pub fn set_successor(&mut self, address: SocketAddr) {
        use Event::{SuccessorReady, SuccessorUnreachable};
        self.events.retain(|event| !matches!(event, SuccessorReady(_) | SuccessorUnreachable(..)));
        self.successor = Some(Successor::new(address));
    }

    pub fn refresh_successor(&mut self) {
        if let Some(successor) = &mut self.successor {
            successor.refresh();
        }
    }

    pub fn verify_successor(&mut self, now: Instant) {
        self.successor.iter_mut().for_each(|successor| successor.verify(now));
    }

    /// Whether it can send both messages and tokens.
    pub fn is_ready(&self) -> bool {
        self.group.is_joined() && self.successor.as_ref().is_some_and(|s| s.destination.is_some())
    }

    pub fn send_token(&mut self, token: &[u8]) -> Result<()> {
        self.tokens.send(self.successor.as_ref().and_then(|s| s.destination.as_ref()), token)
    }

    /// The queue pair that takes tokens.
    pub fn qpn(&self) -> Qpn {
        self.tokens.qpn()
    }

    pub fn malformed(&self) -> u64 {
        self.group.malformed() + self.tokens.malformed
    }

    /// Tells whoever asks which queue pair takes tokens. Nothing is kept of the asker.
    fn answer_lookup(&self, request: &CmId) {
        // If this fails the asker is refused, and asks again.
        let _ = request.accept(&ConnParam { qpn: self.qpn(), ..ConnParam::default() }, &[]);
    }

    fn on_cm(&mut self, res: &mut Resources, notice: Box<CmNotice>) -> Result<()> {
        if let Some(request) = &notice.request {
            self.answer_lookup(request);
            return Ok(());
        }
        self.events.extend(self.successor.as_mut().and_then(|s| s.on_cm(res, &notice)));
        self.group.handle(res, Input::Cm(notice))
    }

    fn take_group_events(&mut self) {
        while let Some(event) = self.group.next_event() {
            // What made the fabric forget a join may have changed paths too.
            if matches!(event, multicast::Event::Joined)
                && std::mem::replace(&mut self.has_joined, true)
            {
                self.refresh_successor();
            }
            self.events.push_back(Event::Group(event));
        }
    }
}

impl Machine for NodeMachine {
    type Event = Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()> {
        match input {
            Input::Completion(done) if done.tag == TAG => {
                self.events.extend(self.tokens.complete(res, done)?.map(Event::Token));
            }
            Input::Returned(returned) if returned.owner == TAG => {
                self.tokens.repost(returned.buffer)?;
            }
            Input::Cm(notice) => self.on_cm(res, notice)?,
            Input::Async(event) => {
                self.tokens.check(event)?;
                self.group.handle(res, input)?;
            }
            _ => self.group.handle(res, input)?,
        }
        self.take_group_events();
        Ok(())
    }

    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>> {
        let rejoin = self.group.advance(res)?;
        self.take_group_events();
        self.events.extend(self.successor.as_mut().and_then(|s| s.advance(res, &self.cm)));
        if self.tokens.pool.became_writable() {
            self.events.push_back(Event::TokenWritable);
        }
        Ok(earliest(rejoin, self.successor.as_ref().and_then(Successor::due)))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
