//! Reliable, totally ordered multicast among a fixed set of members.
//!
//! Every member delivers every message once, its own included, and all deliver them in one order.
//! A token goes round the members. Its holder numbers and multicasts its own messages, sends again
//! those that others ask for, and asks for those that it lacks.
//!
//! Membership never changes. If a member stops polling or cannot be reached, the ring stalls, and
//! it resumes when that member is back. If one restarts once the ring has formed, the others stop
//! with [`Error::MemberRestarted`]. When they join again, in any order, all form a new ring, which
//! takes nothing from the old.
//!
//! Each member resends the token until it comes back, waiting up to 16 times as long as at first.
//! Keep polling after your last message, since others may need it again: see [`Member::stable`].
//!
//! # Restarts
//!
//! A member that restarts before the ring has formed takes its place. After that, it answers the
//! old token with a *restart notice*, and the others stop with `MemberRestarted`. They join again,
//! in any order, while it waits. All then form a new ring with a new *epoch*, and drop the old
//! ring's messages and tokens, counting them as `foreign`.
//!
//! The epoch is the first member's nonce, which comes from its clock and queue pair number. The
//! token may be a late one of an old ring, so no member takes the epoch from it. On the first
//! rotation each member multicasts a *join request* with a nonce of its own, and its predecessor
//! sends a *join reply* with that nonce and the epoch. When the token comes back to a member, it
//! says `Ready`, starts to deliver, and admits nobody any more. Before that it can still move to a
//! newer epoch.
//!
//! # Wire format
//!
//! Fields are big-endian, and offsets and sizes are in bytes.
//!
//! | Offset | Message (multicast) | Token | Join request (multicast) | Join reply |
//! |---|---|---|---|---|
//! | 0 | `M`, version 1 | `T`, version 1 | `K`, version 1 | `W`, version 1 |
//! | 2 | the sender's place in the list | the number of requests, at most 26 | the sender's place | 0 |
//! | 4 | ring id | ring id | ring id | ring id |
//! | 8 | epoch | epoch | nonce | epoch |
//! | 16 | sequence number, from 1 | hop: how often it has been passed on | | the request's nonce |
//! | 24 | the payload | the last sequence number given out | | |
//! | 32 | | low: the members so far in this rotation have all up to here | | |
//! | 40 | | stable: the last rotation's low, set by the first member | | |
//! | 48 | | the requested sequence numbers, 8 each | | |
//!
//! A restart notice is multicast, and laid out as a join request with `S` for `K` and the old epoch
//! for the nonce. The ring id is the 32-bit FNV-1a hash of the port (2), window (4), `max_message`
//! (4), and the group's and each member's address (16, IPv4 mapped). Members that disagree on those
//! never form a ring, and count each other's datagrams as malformed.

mod log;
mod machine;
mod order;
mod packet;

use std::net::IpAddr;
use std::time::Duration;

use verbsim_verbs::Context;

use self::machine::Ring;
pub use self::packet::HEADER_LEN;
use crate::config::{INTERVALS, check};
use crate::driver::Driver;
use crate::transport::transport;
use crate::{Error, Message, Result};

config! {
    /// The settings of a [`Member`]. All members need the same `port`, `max_message` and `window`.
    ///
    /// ```
    /// # use verbsim_transports::{ring::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let config = Config::default().max_message(200).window(64);
    /// # Ok(()) }
    /// ```
    pub struct Config {
        /// The port number at which each member takes the token. 5405 by default.
        port: u16 = 5405,
        /// The largest message. The port's MTU must hold it and [`HEADER_LEN`] more. 1,000 bytes
        /// by default, which suits an MTU of 1,024.
        max_message: usize = 1024 - HEADER_LEN,
        /// Messages that wait for the token. 256 by default.
        send_depth: u32 = 256,
        /// Messages of the whole ring that some member may still lack. A member keeps at most
        /// twice as many. 256 by default.
        window: u32 = 256,
        /// New messages that a member sends each time that it has the token. 32 by default.
        burst: u32 = 32,
        /// How long each member keeps the token while the ring has nothing to do. Sending ends the
        /// member's own wait. 500 µs by default.
        token_hold: Duration = Duration::from_micros(500),
        /// How long to wait for the token's return, beyond every member's `token_hold`, before
        /// sending it again. 2 ms by default.
        token_timeout: Duration = Duration::from_millis(2),
    }
}

impl Config {
    fn check(&self) -> Result<()> {
        check("port", self.port, 1..=u16::MAX)?;
        check("send_depth", self.send_depth, 1..=1 << 20)?;
        check("window", self.window, 1..=1 << 16)?;
        check("burst", self.burst, 1..=1 << 16)?;
        check("token_hold", self.token_hold, INTERVALS)?;
        check("token_timeout", self.token_timeout, INTERVALS)
    }
}

/// What a [`Member`] tells its caller.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The token has been all the way round, so every member is there. This comes once.
    Ready,
    /// The next message in the ring's order.
    #[non_exhaustive]
    Message {
        /// Its sender's place in the list of members.
        sender: usize,
        /// The message. Holding it holds nobody back.
        message: Message,
    },
    /// There is room again after [`Error::WouldBlock`].
    Writable,
    /// It has joined the multicast group, for the first time or again.
    Joined,
    /// It lost the group or cannot find its successor, for this reason. It keeps trying, and no
    /// message is lost.
    Interrupted(Error),
}

/// What a [`Member`] has counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages that it sent again on request.
    pub retransmitted: u64,
    /// Times that it sent the token again.
    pub tokens_resent: u64,
    /// Others' messages, and tokens, that it already had.
    pub duplicates: u64,
    /// Datagrams that it dropped as malformed, impossible, or of a ring with other settings.
    pub malformed: u64,
    /// Messages and tokens that it dropped as those of an earlier or later life of this ring.
    pub foreign: u64,
    /// Messages that it keeps now, for delivery or to send again.
    pub retained: usize,
}

/// One member of a ring.
///
/// ```
/// # use verbsim_transports::{ring::*, Result, Transport};
/// # use verbsim_verbs::{AckTimeout, Context};
/// # fn example(ctx: &Context) -> Result<()> {
/// let members = [ctx.lookup_host("a")?, ctx.lookup_host("b")?];
/// let mut member = Member::join(ctx, [239, 1, 2, 3].into(), &members, &Config::default())?;
/// member.send(b"hello")?;
/// loop {
///     if let Event::Message { sender, message, .. } = member.wait()? {
///         println!("member {sender} says {:?}", &*message);
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Member(Driver<Ring, (u64, Counters)>);

transport!(Member, Event);

impl Member {
    /// Starts joining the ring of `members`, whose messages go to `group`. Every member gives the
    /// same list in the same order, and this context's IP address is in it.
    pub fn join(
        context: &Context,
        group: IpAddr,
        members: &[IpAddr],
        config: &Config,
    ) -> Result<Self> {
        config.check()?;
        let (res, ring) = Ring::open(context, group, members, config)?;
        Ok(Self(Driver::with_tally(res, ring, Ring::tally)))
    }

    /// Queues a copy of `message`, even before [`Event::Ready`]. Gives [`Error::WouldBlock`] while
    /// `send_depth` messages wait.
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.0.call(|ring, _| ring.send(message))
    }

    /// How many messages it knows that every member has received. Once that covers the last one,
    /// leaving deprives nobody of a message, though the others may not learn as much.
    pub fn stable(&self) -> u64 {
        self.0.tally().0
    }

    /// Its counters. Like [`stable`](Self::stable), they keep their last values once it has stopped.
    pub fn counters(&self) -> Counters {
        self.0.tally().1
    }
}
