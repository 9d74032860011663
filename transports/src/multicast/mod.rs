//! Unreliable datagrams to a multicast group.
//!
//! A message may be lost, duplicated or overtaken, and is never altered. A member hears its own
//! messages. When the fabric forgets the join, as after a subnet manager restart or a port flap,
//! the member says so and joins again.
//!
//! It waits from 1 ms up to 500 ms between tries. Its receive buffers hold the MTU and 40 bytes
//! more, since an overflowing datagram fails some adapters' queue pairs.
//!
//! # Wire format
//!
//! A message is the whole payload of one UD SEND, in the CM's UDP port space (Q_Key `0x01234567`).
//! There is no header, so a message of exactly the MTU fits.

pub(crate) mod group;

use std::net::IpAddr;

use verbsim_verbs::Context;

use self::group::Group;
use crate::config::check;
use crate::datagram::Shape;
use crate::driver::Driver;
use crate::resources::Resources;
use crate::transport::transport;
use crate::{Error, Message, Result};

config! {
    /// The settings of a [`Member`].
    ///
    /// ```
    /// # use verbsim_transports::{multicast::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let member = Member::join(ctx, [239, 1, 2, 3].into(), &Config::default().max_message(256))?;
    /// # Ok(()) }
    /// ```
    pub struct Config {
        /// The largest message, which the port's MTU must hold. 1,024 bytes by default.
        max_message: usize = 1024,
        /// Messages on their way out at once. 128 by default.
        send_depth: u32 = 128,
        /// Messages that have arrived and are not yet dropped; further ones are lost. 1,024 by
        /// default.
        recv_depth: u32 = 1024,
    }
}

impl Config {
    pub(crate) fn shape(&self) -> Result<Shape> {
        let Self { max_message, send_depth, recv_depth } = *self;
        check("send_depth", send_depth, 1..=1 << 20)?;
        check("recv_depth", recv_depth, 1..=1 << 20)?;
        Ok(Shape { send_depth, recv_depth, max_message })
    }
}

/// What a [`Member`] tells its caller.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It has joined the group, for the first time or again, and can send.
    Joined,
    /// The join failed or was lost, for this reason. It keeps trying until the next `Joined`.
    Interrupted(Error),
    /// A message arrived.
    Message(Message),
    /// There is room again after [`Error::WouldBlock`].
    Writable,
}

/// A member of one multicast group.
///
/// ```
/// # use verbsim_transports::{multicast::*, Result, Transport};
/// # use verbsim_verbs::{AckTimeout, Context};
/// # fn example(ctx: &Context) -> Result<()> {
/// let mut member = Member::join(ctx, [239, 1, 2, 3].into(), &Config::default())?;
/// loop {
///     match member.wait()? {
///         Event::Joined => member.send(b"hello")?,
///         Event::Message(message) if *message == *b"bye" => break,
///         _ => {}
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Member(Driver<Group, u64>);

transport!(Member, Event);

impl Member {
    /// Starts joining `group` on the context's port, which needs an IP address. Gives
    /// [`Error::MtuTooSmall`] if that port cannot carry `max_message` bytes.
    pub fn join(context: &Context, group: IpAddr, config: &Config) -> Result<Self> {
        let shape = config.shape()?;
        let (mut res, cm) = Resources::with_cm(context, shape.entries())?;
        let group = Group::join(&mut res, &cm, group, shape)?;
        Ok(Self(Driver::with_tally(res, group, Group::malformed)))
    }

    /// Sends a copy of `message` to the group. Gives [`Error::NotConnected`] while it is not
    /// joined, and [`Error::WouldBlock`] while the send queue is full.
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.call(|group, _| group.send(message))
    }

    /// Whether it is in the group now.
    pub fn is_joined(&self) -> bool {
        self.0.machine().is_some_and(Group::is_joined)
    }

    /// How many sent messages have yet to leave the port. It falls inside
    /// [`poll`](crate::Transport::poll), with no event.
    pub fn in_flight(&self) -> usize {
        self.0.machine().map_or(0, Group::in_flight)
    }

    /// How many datagrams it has dropped for being above `max_message`.
    pub fn malformed(&self) -> u64 {
        self.0.tally()
    }
}
