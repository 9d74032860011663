//! A multicast group, and beside it a token that goes by unicast to one successor.
//!
//! This is the unreliable layer under [`ring`](crate::ring), for those who bring their own
//! protocol. Each node offers a UD service on a port number, and finds its successor's through the
//! connection manager. Tokens have a queue pair to themselves, so a flood of messages cannot crowd
//! them out.
//!
//! After rejoining its group, a node looks its successor up again, and uses the old path meanwhile.
//! A lookup that gets no answer starts anew after 0.5 s, doubling up to 8 s.
//!
//! # Wire format
//!
//! A token is the whole payload of one UD SEND, of at most `max_token`. The lookup and its answer
//! carry no private data.

pub(crate) mod machine;
mod successor;

use std::net::{IpAddr, SocketAddr};

use verbsim_verbs::Context;

use self::machine::NodeMachine;
use crate::driver::Driver;
use crate::transport::transport;
use crate::{Error, Message, Result, multicast};

config! {
    /// The settings of a [`Node`].
    ///
    /// ```
    /// # use verbsim_transports::{token::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let node = Node::join(ctx, [239, 1, 2, 3].into(), &Config::default().port(0).max_token(64))?;
    /// # Ok(()) }
    /// ```
    pub struct Config {
        /// The group's settings.
        multicast: multicast::Config = multicast::Config::default(),
        /// The port number at which it takes tokens; 0 picks a free one. 5405 by default.
        port: u16 = 5405,
        /// The largest token, which the port's MTU must hold. 256 bytes by default.
        max_token: usize = 256,
    }
}

/// What a [`Node`] tells its caller.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something happened in the group.
    Group(multicast::Event),
    /// A token arrived, from whoever has this node as its successor.
    Token(Message),
    /// The successor was found, and takes tokens. This comes again after the node has rejoined its
    /// group, and when the successor is found in another place.
    SuccessorReady(SocketAddr),
    /// Looking the successor up failed, for this reason. It keeps trying.
    SuccessorUnreachable(SocketAddr, Error),
    /// There is room for a token again after [`Error::WouldBlock`].
    TokenWritable,
}

/// A member of a multicast group that also passes tokens.
///
/// ```
/// # use verbsim_transports::{token::*, Result, Transport};
/// # use verbsim_verbs::{AckTimeout, Context};
/// # fn example(ctx: &Context) -> Result<()> {
/// let mut node = Node::join(ctx, [239, 1, 2, 3].into(), &Config::default())?;
/// node.set_successor((ctx.lookup_host("next")?, 5405))?;
/// while !matches!(node.wait()?, Event::SuccessorReady(_)) {}
/// node.send_token(b"your turn")?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Node(Driver<NodeMachine, u64>);

transport!(Node, Event);

impl Node {
    /// Starts joining `group`, and takes tokens at once. It has no successor yet.
    pub fn join(context: &Context, group: IpAddr, config: &Config) -> Result<Self> {
        let (res, node) = NodeMachine::open(context, group, config)?;
        Ok(Self(Driver::with_tally(res, node, NodeMachine::malformed)))
    }

    /// Where it takes tokens, unless it has stopped.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.machine().map(|node| node.address)
    }

    /// As [`multicast::Member::send`].
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.call(|node, _| node.group.send(message))
    }

    /// Forgets the old successor at once, and starts looking for this one.
    /// [`Event::SuccessorReady`] follows.
    pub fn set_successor(&mut self, successor: impl Into<SocketAddr>) -> Result<()> {
        self.0.call(|node, _| {
            node.set_successor(successor.into());
            Ok(())
        })
    }

    /// Sends a copy of `token` to the successor. Gives [`Error::NotConnected`] until that is ready.
    ///
    /// Tokens for a successor that has restarted are lost with no error. So while it sends tokens,
    /// a node looks its successor up again each second.
    pub fn send_token(&mut self, token: &[u8]) -> Result<()> {
        self.0.call(|node, res| {
            node.verify_successor(res.context().now());
            node.send_token(token)
        })
    }

    /// How many messages and tokens it has dropped for their size.
    pub fn malformed(&self) -> u64 {
        self.0.tally()
    }
}
