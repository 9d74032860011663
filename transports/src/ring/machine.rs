//! Runs the ordering protocol on a token node, and keeps the token's timers.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;

use verbsim_verbs::{Context, Gid, Instant};

use super::order::{Membership, Order};
use super::packet::{HEADER_LEN, MAX_MISSING, MAX_TOKEN_LEN, RingId, Token};
use super::{Config, Counters, Event};
use crate::config::check;
use crate::driver::{Input, Machine, earliest};
use crate::resources::Resources;
use crate::token::machine::NodeMachine;
use crate::{Error, Message, Result, multicast, token};

/// The wait for the token doubles this many times, and then stays.
const DOUBLINGS: u32 = 4;
/// After this many resends in a row, the way to the successor may have changed.
const RESENDS_PER_LOOKUP: u32 = 8;

#[derive(Debug)]
enum TokenState {
    /// The token has yet to come for the first time.
    Awaited,
    Held {
        token: Token,
        since: Instant,
    },
    Passed {
        datagram: Vec<u8>,
        resend_at: Instant,
        resends: u32,
    },
}

#[derive(Debug)]
pub(super) struct Ring {
    node: NodeMachine,
    order: Order,
    token: TokenState,
    config: Config,
    members: u32,
    ready: bool,
    blocked: bool,
    events: VecDeque<Event>,
}

fn membership(
    own: IpAddr,
    group: IpAddr,
    members: &[IpAddr],
    config: &Config,
) -> Result<Membership> {
    check("the number of members", members.len(), 1..=u16::MAX.into())?;
    let mut seen = BTreeSet::new();
    if let Some(twice) = members.iter().find(|member| !seen.insert(*member)) {
        return Err(Error::Invalid(format!("{twice} is in the list of members twice")));
    }
    let index = members.iter().position(|member| *member == own).ok_or_else(|| {
        Error::Invalid(format!("this port's address, {own}, is not in the list of members"))
    })?;
    let mut settings = config.port.to_be_bytes().to_vec();
    settings
        .extend([config.window, config.max_message as u32].into_iter().flat_map(u32::to_be_bytes));
    settings.extend([&group].into_iter().chain(members).flat_map(|ip| Gid::from(*ip).0));
    Ok(Membership {
        ring: RingId::new(&settings),
        index: index as u16,
        members: members.len() as u16,
        window: config.window.into(),
        burst: config.burst,
    })
}

/// A datagram that cannot go now is as good as lost, and the token's resending makes up for it.
fn sent_or_lost(sent: Result<()>) -> Result<()> {
    if matches!(sent, Err(Error::WouldBlock | Error::NotConnected)) { Ok(()) } else { sent }
}

impl Ring {
    pub fn open(
        context: &Context,
        group: IpAddr,
        members: &[IpAddr],
        config: &Config,
    ) -> Result<(Resources, Self)> {
        let place = membership(context.ip()?, group, members, config)?;
        let multicast = multicast::Config {
            max_message: config.max_message.saturating_add(HEADER_LEN),
            send_depth: config.burst + MAX_MISSING as u32,
            recv_depth: 2 * config.window,
        };
        let below = token::Config { multicast, port: config.port, max_token: MAX_TOKEN_LEN };
        let (res, mut node) = NodeMachine::open(context, group, &below)?;
        let successor = members[(usize::from(place.index) + 1) % members.len()];
        node.set_successor((successor, config.port).into());

        // The clock tells apart the members that have had this rank since the host started.
        let nonce = context.now().as_nanos() ^ u64::from(node.qpn().get()) << 40;
        let mut order = Order::new(place, nonce);
        let held = |token| TokenState::Held { token, since: Instant::ZERO };
        let token = order.found().map_or(TokenState::Awaited, held);
        let (config, members, events) = (config.clone(), place.members.into(), VecDeque::new());
        let ring =
            Self { node, order, token, config, members, ready: false, blocked: false, events };
        Ok((res, ring))
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        Error::check_size(message.len(), self.config.max_message)?;
        if self.is_full() {
            self.blocked = true;
            return Err(Error::WouldBlock);
        }
        self.order.pending.push_back(message.to_vec());
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.order.pending.len() >= self.config.send_depth as usize
    }

    /// How many messages are stable, and its counters.
    pub fn tally(&self) -> (u64, Counters) {
        let malformed = self.order.counters.malformed + self.node.malformed();
        let Order { log, counters, .. } = &self.order;
        (log.released(), Counters { malformed, retained: log.retained(), ..*counters })
    }

    fn take_node_events(&mut self, now: Instant) -> Result<()> {
        use multicast::Event::{Interrupted, Joined, Message};
        use token::Event::{Group, SuccessorUnreachable};
        while let Some(event) = self.node.next_event() {
            match event {
                Group(Message(datagram)) => {
                    if let Some(reply) = self.order.on_multicast(&datagram) {
                        sent_or_lost(self.node.send_token(&reply))?;
                    }
                }
                token::Event::Token(datagram) => self.on_token(&datagram, now),
                Group(Joined) => self.events.push_back(Event::Joined),
                Group(Interrupted(why)) | SuccessorUnreachable(_, why) => {
                    self.events.push_back(Event::Interrupted(why));
                }
                _ => {}
            }
        }
        while self.node.group.is_joined()
            && let Some(datagram) =
                self.order.take_join_request().or_else(|| self.order.take_restart_notice())
        {
            sent_or_lost(self.node.group.send(&datagram))?;
        }
        Ok(())
    }

    fn on_token(&mut self, datagram: &[u8], now: Instant) {
        if let Some(token) = self.order.on_unicast(datagram) {
            self.token = TokenState::Held { token, since: now };
        }
    }

    fn deliver(&mut self) {
        if !self.order.has_formed() {
            return;
        }
        if !std::mem::replace(&mut self.ready, true) {
            self.events.push_back(Event::Ready);
        }
        while let Some(message) = self.order.log.deliver() {
            let sender = message.sender.into();
            self.events.push_back(Event::Message { sender, message: Message::owned(message) });
        }
    }

    /// When the token next needs attention. One that cannot be used waits for the node.
    fn token_due(&self) -> Option<Instant> {
        match &self.token {
            TokenState::Held { token, since } if self.node.is_ready() => {
                Some(if self.order.may_hold(token) {
                    *since + self.config.token_hold
                } else {
                    *since
                })
            }
            TokenState::Passed { resend_at, .. } => Some(*resend_at),
            TokenState::Awaited | TokenState::Held { .. } => None,
        }
    }

    /// Passes the token on, for the first time or again.
    fn pass_token(&mut self, now: Instant) -> Result<()> {
        let (datagram, resends) = match std::mem::replace(&mut self.token, TokenState::Awaited) {
            TokenState::Awaited => return Ok(()),
            TokenState::Held { token, .. } => {
                (self.order.visit(token, |datagram| self.node.group.send(datagram))?, 0)
            }
            TokenState::Passed { datagram, resends, .. } => {
                self.order.counters.tokens_resent += 1;
                (datagram, resends.saturating_add(1))
            }
        };
        if resends > 0 && resends % RESENDS_PER_LOOKUP == 0 {
            self.node.refresh_successor();
        }
        sent_or_lost(self.node.send_token(&datagram))?;
        let patience = self.config.token_timeout + self.config.token_hold * self.members;
        let resend_at = now + patience * (1 << resends.min(DOUBLINGS));
        self.token = TokenState::Passed { datagram, resend_at, resends };
        Ok(())
    }
}

impl Machine for Ring {
    type Event = Event;

    fn handle(&mut self, res: &mut Resources, input: Input) -> Result<()> {
        self.node.handle(res, input)
    }

    fn advance(&mut self, res: &mut Resources) -> Result<Option<Instant>> {
        let now = res.context().now();
        self.take_node_events(now)?;
        self.deliver();
        if self.token_due().is_some_and(|due| due <= now) {
            self.pass_token(now)?;
        }
        let node_due = self.node.advance(res)?;
        self.take_node_events(now)?;
        self.deliver();
        if let Some(member) = self.order.restarted {
            return Err(Error::MemberRestarted(member.into()));
        }
        if !self.is_full() && std::mem::take(&mut self.blocked) {
            self.events.push_back(Event::Writable);
        }
        Ok(earliest(node_due, self.token_due()))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
