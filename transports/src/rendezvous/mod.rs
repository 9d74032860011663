//! Reliable messages of any size, over queue pairs that are brought up by hand.
//!
//! Each end [opens](Endpoint::open) a peer, hands the [`Address`] to the other in any way that it
//! likes, and [connects](Endpoint::connect) to the address that it gets. Small messages go eagerly,
//! through registered buffers. For a larger one the sender says that it is ready, the receiver
//! registers memory and clears it to send, the sender WRITEs, and both deregister. Many transfers
//! run at once in each direction, and messages of both kinds are delivered in the order sent.
//!
//! On iWARP the calls are the same, and the connection manager brings the queue pairs up.
//!
//! A message may have up to 2 GiB. The device must allow 24 bytes of inline data. With no CM id, a
//! removed device shows as `Async(DeviceFatal)`.
//!
//! # Wire format
//!
//! Fields are big-endian, and sizes are in bytes. The address is `V`, version 1, the MTU's code
//! (1), `max_transfers` (1), QPN (4), first PSN (4), LID (2), credits granted (2), `eager_limit`
//! (4) and GID (16). Frames are those of `rc`, and four more. Their terms are the message's number
//! from 0 (8), its length (4), a key (4) and an address (8).
//!
//! | Kind | Body | Spends a credit |
//! |---|---|---|
//! | 4, ready | the terms, with key and address 0 | yes, until the message is dropped or refused |
//! | 5, clear | the same terms, with the key and address | no |
//! | 6, refuse | the same terms | no |
//! | 7, written | the message, as a WRITE with immediate | no |
//!
//! Answers and WRITEs come in the order of the offers. They use the extra receives, so a transfer
//! that has begun never waits for a credit.
//!
//! # On iWARP
//!
//! Only the connection manager can connect iWARP. So `open` listens on a free TCP port of the
//! device's IP address, and the end with the lower address and port dials the other.
//!
//! - Messages wait until both ends have called `connect` and polled. The driver limits how long the
//!   dialling end waits. The other end gives up after 60 `probe_interval`s, if it has something to
//!   send or probes.
//! - `Sent` means only that TCP has the message.
//! - `close` disconnects the peer, and a removed device can show as `DeviceRemoved`.
//! - `ack_timeout`, `retry_count` and `hop_limit` have no effect. The device must allow 28 bytes of
//!   inline data.
//! - `connect` gives `Invalid` if only one end is on iWARP.
//!
//! The address is `W`, version 1, a zero (1), `max_transfers` (1), zeros (8), the TCP port (2),
//! credits granted (2), `eager_limit` (4) and the IP address (16, with IPv4 mapped). The request's
//! private data is the dialling end's address, and any other request is rejected. That end first
//! sends an empty SEND. Each frame's header follows its body, in place of immediate data. *Written*
//! is a plain WRITE, and then a SEND whose body is the length (4).

mod address;
mod inbox;
mod machine;
mod meeting;
mod outbox;
mod peer;
mod terms;

use std::time::Duration;

use verbsim_verbs::{AckTimeout, AsyncEventKind, Context};

pub use self::address::Address;
use self::machine::Peers;
use crate::config::{INTERVALS, check};
use crate::driver::Driver;
use crate::link::{CONTROL_LEN, MAX_MESSAGE, Shape};
use crate::resources::Resources;
use crate::transport::transport;
use crate::{Message, Result, SendBuffer};

/// How an endpoint learns of completions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Completions {
    /// By polling alone, for the lowest latency. The endpoint is always ready, so waiting spins.
    Poll,
    /// By a completion channel, so that waiting sleeps.
    Events,
}

config! {
    /// The settings of an [`Endpoint`]. The two ends need not agree.
    ///
    /// ```
    /// # use verbsim_transports::{rendezvous::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let endpoint = Endpoint::new(ctx, &Config::default().eager_limit(4096).room(16 << 20))?;
    /// # Ok(()) }
    /// ```
    pub struct Config {
        /// The largest message that goes eagerly, and so the size of each buffer. The smaller of
        /// the two ends' limits holds. 32 KiB by default.
        eager_limit: usize = 32 << 10,
        /// Eager messages that are sent and not yet acknowledged. 32 by default.
        send_depth: u32 = 32,
        /// Receives for messages of either kind: at least 2, since one is kept for flow control.
        /// 64 by default.
        recv_depth: u32 = 64,
        /// Large messages under way at once in each direction. The smaller of the two ends'
        /// limits holds. 8 by default.
        max_transfers: u8 = 8,
        /// Bytes of one peer's large messages that may be arriving or held by the application.
        /// A message that does not fit once all before it are delivered is refused. 256 MiB by
        /// default.
        room: usize = 256 << 20,
        /// How it learns of completions. By events, by default.
        completions: Completions = Completions::Events,
        /// How long to wait for an acknowledgement. 14 by default, which is 67 ms.
        ack_timeout: AckTimeout = AckTimeout(14),
        /// On RoCE: the DSCP times 4. 0 by default.
        traffic_class: u8 = 0,
        /// On RoCE: one more than the routers that a packet may pass. 64 by default.
        hop_limit: u8 = 64,
        /// Resends after timeouts, from 0 to 7. 7 by default.
        retry_count: u8 = 7,
        /// As [`rc::Config::probe_interval`](crate::rc::Config#structfield.probe_interval).
        probe_interval: Duration = Duration::from_secs(1),
        /// Whether peers that it waits for nothing from are probed too. One that has never been
        /// heard from is first given 60 `probe_interval`s to connect. True by default.
        probe_idle: bool = true,
    }
}

impl Config {
    fn shape(&self) -> Result<Shape> {
        check("eager_limit", self.eager_limit, 0..=MAX_MESSAGE)?;
        check("max_transfers", self.max_transfers, 1..=u8::MAX)?;
        check("ack_timeout", self.ack_timeout.0, 0..=31)?;
        check("retry_count", self.retry_count, 0..=7)?;
        check("probe_interval", self.probe_interval, INTERVALS)?;
        let Self { send_depth, recv_depth, .. } = *self;
        // An answer for each transfer out, and a WRITE for each transfer in.
        let spare = 2 * u32::from(self.max_transfers);
        Shape { send_depth, recv_depth, spare, buffer_size: self.eager_limit.max(CONTROL_LEN) }
            .check()
    }
}

/// Names one of an endpoint's peers. The endpoint never gives the same name to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId(u64);

verbsim_abi::prints!(Display for PeerId: |it, f| write!(f, "peer {}", it.0));

/// A message's place among those sent to one peer, from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SendId(pub u64);

/// What an [`Endpoint`] tells its caller.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message arrived. Its credit, and its share of `room`, come back when it is dropped.
    #[non_exhaustive]
    Message {
        /// Its sender.
        peer: PeerId,
        /// The message.
        message: Message,
        /// Whether it came eagerly, rather than by WRITE.
        eager: bool,
    },
    /// This end had no room for a large message, and refused it. It comes in the message's place.
    #[non_exhaustive]
    Skipped {
        /// Its sender, who hears [`Refused`](Self::Refused).
        peer: PeerId,
        /// Its length.
        len: usize,
    },
    /// The peer's adapter has the whole of a message. An eager one can get there before a large one
    /// that was sent earlier, and is still delivered after it. On iWARP it means only that TCP has
    /// the message.
    #[non_exhaustive]
    Sent {
        /// Its receiver.
        peer: PeerId,
        /// The message.
        id: SendId,
    },
    /// The peer had no room for a large message, and will not deliver it. Later ones go on.
    #[non_exhaustive]
    Refused {
        /// Its receiver.
        peer: PeerId,
        /// The message.
        id: SendId,
    },
    /// There is room again for the kind of message that met
    /// [`Error::WouldBlock`](crate::Error::WouldBlock).
    #[non_exhaustive]
    Writable {
        /// The peer.
        peer: PeerId,
    },
    /// The connection to a peer has ended. This is its last event.
    #[non_exhaustive]
    Closed {
        /// The peer.
        peer: PeerId,
        /// `Ok` after an orderly close, in which every message arrived or was refused.
        reason: Result<()>,
    },
    /// The endpoint's port went down, came up or changed. Connections may well survive it.
    Port(AsyncEventKind),
}

impl Event {
    /// The peer that it is about, if any.
    pub fn peer(&self) -> Option<PeerId> {
        match self {
            Self::Message { peer, .. }
            | Self::Skipped { peer, .. }
            | Self::Sent { peer, .. }
            | Self::Refused { peer, .. }
            | Self::Writable { peer }
            | Self::Closed { peer, .. } => Some(*peer),
            Self::Port(_) => None,
        }
    }
}

/// A queue pair for each peer, all on one completion queue.
///
/// Dropping it ends its connections at once, as [`close`](Self::close) does.
///
/// ```
/// # use verbsim_transports::{rendezvous::*, Result, Transport};
/// # use verbsim_verbs::{AckTimeout, Context};
/// # fn example(ctx: &Context, swap: fn(String) -> String) -> Result<()> {
/// let mut endpoint = Endpoint::new(ctx, &Config::default())?;
/// let (peer, own) = endpoint.open()?;
/// endpoint.connect(peer, &swap(own.to_string()).parse()?)?; // over TCP, say
/// endpoint.send(peer, &vec![7; 1 << 20])?;
/// while !matches!(endpoint.wait()?, Event::Sent { .. } | Event::Refused { .. } | Event::Closed { .. }) {}
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Endpoint(Driver<Peers>);

transport!(Endpoint, Event);

impl Endpoint {
    /// An endpoint on the context's port, with no peers.
    pub fn new(context: &Context, config: &Config) -> Result<Self> {
        let shape = config.shape()?;
        let channel = match config.completions {
            Completions::Poll => None,
            Completions::Events => Some(context.create_completion_channel()?),
        };
        let cm = context.is_iwarp().then(|| context.create_cm_channel()).transpose()?;
        let res = Resources::new(context, shape.entries(), channel, cm)?;
        Ok(Self(Driver::new(res, Peers::new(config.clone(), shape))))
    }

    /// Makes a queue pair for one more peer, and gives the address which that peer connects to.
    pub fn open(&mut self) -> Result<(PeerId, Address)> {
        self.0.call(Peers::open)
    }

    /// Connects to the address that the peer's [`open`](Self::open) gave. It can send at once, and
    /// the peer then has `retry_count + 1` times `ack_timeout` to connect too.
    ///
    /// On iWARP messages wait until both ends have connected and polled.
    pub fn connect(&mut self, peer: PeerId, address: &Address) -> Result<()> {
        self.0.call(|all, _| all.table.touch(peer.0)?.connect(&all.config, address))
    }

    /// Sends a copy of `message`. [`Event::Sent`], [`Event::Refused`] or [`Event::Closed`] follows.
    ///
    /// It fails as [`rc::Endpoint::send`](crate::rc::Endpoint::send) does.
    pub fn send(&mut self, peer: PeerId, message: &[u8]) -> Result<SendId> {
        let mut buffer = self.alloc(peer, message.len())?;
        buffer.copy_from_slice(message);
        self.send_buffer(buffer)
    }

    /// Lends a buffer of `len` bytes to build a message in. `len` decides whether it goes eagerly.
    pub fn alloc(&mut self, peer: PeerId, len: usize) -> Result<SendBuffer> {
        self.0.call(|all, res| {
            let (purpose, buffer) = all.table.touch(peer.0)?.alloc(res, len)?;
            Ok(SendBuffer(res.lender.lend(peer.0, purpose, buffer)))
        })
    }

    /// Sends a buffer to the peer that it was lent for. This never finds the window full.
    pub fn send_buffer(&mut self, buffer: SendBuffer) -> Result<SendId> {
        self.0.call(|all, res| {
            let returned = res.lender.redeem(buffer)?;
            all.table.touch(returned.owner)?.send(returned)
        })
    }

    /// How many messages are neither [sent](Event::Sent) nor [refused](Event::Refused) yet.
    pub fn in_flight(&self, peer: PeerId) -> usize {
        self.0.machine().and_then(|all| all.table.get(peer.0)).map_or(0, |p| p.link.unfinished())
    }

    /// Starts an orderly close, as [`rc::Endpoint::disconnect`](crate::rc::Endpoint::disconnect)
    /// does.
    pub fn disconnect(&mut self, peer: PeerId) -> Result<()> {
        self.0.call(|all, _| all.table.touch(peer.0)?.disconnect())
    }

    /// Forgets a peer at once, with the events that were waiting. The peer is not told, and finds
    /// out when it next sends or probes. On iWARP it is disconnected.
    pub fn close(&mut self, peer: PeerId) {
        // An endpoint that has stopped has closed everything already.
        let _ = self.0.call(|all, res| {
            all.close(res, peer);
            Ok(())
        });
    }
}
