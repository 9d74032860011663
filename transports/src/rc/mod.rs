//! Reliable connections through the connection manager.
//!
//! One [`Endpoint`] listens and connects, and holds any number of connections. Each delivers its
//! messages once, in order and intact, or closes with the reason. Only a lazy connection's first
//! message can come twice. Credits keep a sender within the receiver's buffers, so a slow
//! application slows its peer and never causes an RNR NAK.
//!
//! # The boot link
//!
//! A loader with no IP stack and little memory uses the same endpoint with [`Config::boot_link`],
//! a [`CmAddr::Ib`] address and [`Endpoint::connect_lazily`]. Its first message rides in the
//! connection request, and the first answer in the reply. The first message must be safe to repeat:
//! see [`Endpoint::connect_lazily`].
//!
//! On real devices it uses rdma_cm's `AF_IB` addressing, which Linux binds to InfiniBand ports
//! only. So Soft-RoCE tests the lazy handshake by IP, and addressing by GID has run on the
//! simulator alone.
//!
//! # Dead peers
//!
//! A queue pair with nothing to send never notices a dead or restarted peer. So a connection sends
//! an empty WRITE after one to two `probe_interval`s of silence, and closes with `RetryExceeded` if
//! that fails. A short `ack_timeout` recovers a lost last packet sooner, but with code 14 an outage
//! of about 0.5 s uses up the retries.
//!
//! # Flow control
//!
//! An end grants `recv_depth` − 1 credits, and a credit goes back when the application drops the
//! message. Credits ride on any frame. They get an update of their own when that would at least
//! double what the peer has. The last receive is kept for updates, so only one may be
//! unacknowledged, and the next frame of any kind acknowledges it. An update grants at least one
//! credit, so the peer cannot run dry again without acknowledging it. Hence there is no RNR NAK, no
//! deadlock, and no update when idle.
//!
//! An end with no credit sends its finish to that last receive too, where it is acknowledged like
//! an update. If its own update is in the way, the peer frees it with a *nudge*: at once if the
//! peer has finished, and otherwise after one to two `probe_interval`s of silence. So while an
//! application holds every credit, a nudge and an update may pass that often. After an unpaid
//! finish an end returns no credits until it is acknowledged, and a peer that needs them
//! acknowledges it with an update, which may then be empty.
//!
//! # Wire format
//!
//! Fields are big-endian, and offsets and sizes are in bytes. The private data of the request and
//! of the reply:
//!
//! | Offset | Size | |
//! |---|---|---|
//! | 0 | 4 | 0, 0, `C`, version 1. Linux reads a native request as an IP header unless it starts with two zeros |
//! | 4 | 4 | `max_message` |
//! | 8 | 2 | credits granted, at least 1 |
//! | 10 | 2 | 1 and the length of a first message; or 0, 0 |
//! | 12 | | that message |
//!
//! Each frame is a SEND whose immediate data is its header: the kind in bits 31–24, zeros in bits
//! 23–17, the acknowledgement of an update or unpaid finish in bit 16, and returned credits in bits
//! 15–0.
//!
//! | Kind | Body | Spends a credit |
//! |---|---|---|
//! | 1, data | the message | yes |
//! | 2, update | none | no |
//! | 3, finish | none. It is sent once all of the sender's messages are acknowledged, and is answered in kind | yes |
//! | 8, unpaid finish | none. The same, from an end with no credit | no |
//! | 9, nudge | none | yes, and it comes back at once |
//! | 10, receipt | none. On iWARP alone, each end sends one when both have finished, and closes when it has the other's | no |

mod connection;
mod hello;
mod machine;

use std::time::Duration;

use verbsim_verbs::{AckTimeout, Buffer, CmAddr, Context, ProtectionDomain, RemoteAddr};

pub use self::hello::{MAX_FIRST_ANSWER, MAX_FIRST_MESSAGE_GID, MAX_FIRST_MESSAGE_IP};
use self::machine::Connections;
use crate::config::check;
use crate::driver::Driver;
use crate::link::{Link, MAX_MESSAGE, OneSided, Shape};
use crate::loan::Purpose;
use crate::resources::Resources;
use crate::transport::transport;
use crate::{Error, Message, Result, SendBuffer};

config! {
    /// The settings of an [`Endpoint`]'s connections. The two ends need not agree.
    ///
    /// ```
    /// # use verbsim_transports::{rc::*, Result, Transport};
    /// # use verbsim_verbs::{AckTimeout, Context};
    /// # fn example(ctx: &Context) -> Result<()> {
    /// let config = Config::default().max_message(256).ack_timeout(Some(AckTimeout(14)));
    /// let endpoint = Endpoint::new(ctx, &config)?;
    /// # Ok(()) }
    /// ```
    pub struct Config {
        /// The largest message, and so the size of each buffer. A connection carries the smaller
        /// of its two ends' limits. 4,096 bytes by default.
        max_message: usize = 4096,
        /// Messages that are sent and not yet acknowledged. 256 by default.
        send_depth: u32 = 256,
        /// Posted receives: at least 2, since one is kept for flow control. 1,024 by default.
        recv_depth: u32 = 1024,
        /// How long to wait for an acknowledgement. By default it follows from the path, which on
        /// InfiniBand makes a lost last packet cost about 2 s. `AckTimeout(14)` makes that 67 ms.
        ack_timeout: Option<AckTimeout> = None,
        /// Resends after timeouts, from 0 to 7. The connecting end's value holds for both. 7 by
        /// default.
        retry_count: u8 = 7,
        /// The peer's resends after this end's RNR NAKs, from 0 to 7, where 7 is without end. Only
        /// a peer that ignores its credits meets one. 6 by default.
        rnr_retry: u8 = 6,
        /// On RoCE: the DSCP times 4, of the connections that this end makes. By default, the
        /// system's.
        traffic_class: Option<u8> = None,
        /// Connections and unanswered requests at once. Further requests are rejected. 1,024 by
        /// default.
        max_connections: usize = 1024,
        /// A connection that waits for its peer, and has heard nothing for between one and two of
        /// these, checks that the peer is alive. 1 s by default.
        probe_interval: Duration = Duration::from_secs(1),
        /// Whether connections that wait for nothing check too. Without that, one that only
        /// receives waits for ever on a peer that has died or restarted. True by default.
        probe_idle: bool = true,
    }
}

impl Config {
    /// The smallest useful queues: 4 sends and 2 receives, which a completion queue of 8 holds.
    pub fn boot_link() -> Self {
        Self::default().send_depth(4).recv_depth(2)
    }

    fn shape(&self) -> Result<Shape> {
        check("max_message", self.max_message, 0..=MAX_MESSAGE)?;
        check("ack_timeout", self.ack_timeout.map_or(0, |code| code.0), 0..=31)?;
        check("retry_count", self.retry_count, 0..=7)?;
        check("rnr_retry", self.rnr_retry, 0..=7)?;
        check("probe_interval", self.probe_interval, crate::config::INTERVALS)?;
        let Self { send_depth, recv_depth, max_message, .. } = *self;
        Shape { send_depth, recv_depth, spare: 0, buffer_size: max_message }.check()
    }
}

/// Names one of an endpoint's connections. The endpoint never gives the same name to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);

verbsim_abi::prints!(Display for ConnId: |it, f| write!(f, "connection {}", it.0));

/// Names one of a connection's one-sided operations. They are done in the order of their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(u64);

/// What an [`Endpoint`] tells its caller.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A peer asks to connect. Answer with [`Endpoint::accept`] or [`Endpoint::reject`].
    #[non_exhaustive]
    Request {
        /// The new connection.
        conn: ConnId,
        /// The message that rode in the request, if the peer connected lazily. The same one can
        /// come again in another request.
        message: Option<Message>,
    },
    /// The connection is up, and can send. This comes before its first `Message`.
    #[non_exhaustive]
    Connected {
        /// The connection.
        conn: ConnId,
    },
    /// A message arrived. Its sender gets the credit back when it is dropped.
    #[non_exhaustive]
    Message {
        /// The connection.
        conn: ConnId,
        /// The message.
        message: Message,
    },
    /// A one-sided operation has succeeded. One that fails closes the connection instead.
    #[non_exhaustive]
    Done {
        /// The connection.
        conn: ConnId,
        /// The operation.
        op: OpId,
        /// Its buffer, with what a READ or an atomic has fetched.
        buffer: Buffer,
    },
    /// There is room again after [`Error::WouldBlock`].
    #[non_exhaustive]
    Writable {
        /// The connection.
        conn: ConnId,
    },
    /// The connection has ended, or could not be made. This is its last event.
    #[non_exhaustive]
    Closed {
        /// The connection.
        conn: ConnId,
        /// `Ok` after an orderly close, in which every message arrived both ways.
        reason: Result<()>,
    },
}

impl Event {
    /// The connection that it is about.
    pub fn conn(&self) -> ConnId {
        match self {
            Self::Request { conn, .. }
            | Self::Connected { conn }
            | Self::Message { conn, .. }
            | Self::Done { conn, .. }
            | Self::Writable { conn }
            | Self::Closed { conn, .. } => *conn,
        }
    }
}

/// Listens and connects on one port of one device.
///
/// Dropping it ends its connections at once, as [`close`](Self::close) does.
///
/// ```
/// # use verbsim_transports::{rc::*, Result, Transport};
/// # use verbsim_verbs::{AckTimeout, Context};
/// # fn example(ctx: &Context) -> Result<()> {
/// let mut server = Endpoint::new(ctx, &Config::default())?;
/// server.listen((ctx.ip()?, 4379))?;
/// loop {
///     match server.wait()? {
///         Event::Request { conn, .. } => server.accept(conn)?,
///         Event::Connected { conn, .. } => server.send(conn, b"welcome")?,
///         Event::Message { conn, message, .. } => println!("{conn} says {:?}", &*message),
///         Event::Closed { reason, .. } => break reason?,
///         _ => {}
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Endpoint(Driver<Connections>);

transport!(Endpoint, Event);

impl Endpoint {
    /// An endpoint with no connections.
    pub fn new(context: &Context, config: &Config) -> Result<Self> {
        let shape = config.shape()?;
        let (res, cm) = Resources::with_cm(context, shape.entries())?;
        Ok(Self(Driver::new(res, Connections::new(cm, config.clone(), shape))))
    }

    /// Where to register the regions that peers may reach, and the buffers of one-sided operations.
    /// Every peer that learns a region's key can use it.
    pub fn pd(&mut self) -> Result<ProtectionDomain> {
        self.0.call(|_, res| Ok(res.pd.clone()))
    }

    /// Listens on an address of the context's port, beside any earlier ones. Gives the address,
    /// with the port number that was picked if that was 0. A service ID must lie in the IB port
    /// space, as `PortSpace::Ib.service_id(port)` does.
    pub fn listen(&mut self, address: impl Into<CmAddr>) -> Result<CmAddr> {
        self.0.call(|all, _| all.listen(address.into()))
    }

    /// Starts a connection. [`Event::Connected`] or [`Event::Closed`] follows.
    pub fn connect(&mut self, address: impl Into<CmAddr>) -> Result<ConnId> {
        self.0.call(|all, res| all.connect(res, address.into(), false))
    }

    /// Makes a connection that stays silent until its first [`send`](Self::send), whose message
    /// rides in the request: at most [`MAX_FIRST_MESSAGE_GID`] or [`MAX_FIRST_MESSAGE_IP`] bytes.
    ///
    /// **That message must be safe to repeat.** The connection manager forgets a request that was
    /// rejected, or whose connection has ended. So if the rejection is lost, or a copy of the
    /// request is very late, the listener gets a second [`Event::Request`] with the same message.
    pub fn connect_lazily(&mut self, address: impl Into<CmAddr>) -> Result<ConnId> {
        self.0.call(|all, res| all.connect(res, address.into(), true))
    }

    /// Accepts a request. [`Event::Connected`] or [`Event::Closed`] follows.
    pub fn accept(&mut self, conn: ConnId) -> Result<()> {
        self.0.call(|all, res| all.table.touch(conn.0)?.accept(res, conn, None))
    }

    /// Accepts a request, with a first message of at most [`MAX_FIRST_ANSWER`] bytes in the reply.
    pub fn accept_with(&mut self, conn: ConnId, answer: &[u8]) -> Result<()> {
        self.0.call(|all, res| all.table.touch(conn.0)?.accept(res, conn, Some(answer)))
    }

    /// Refuses a request. It has no further events.
    pub fn reject(&mut self, conn: ConnId) -> Result<()> {
        self.0.call(|all, _| all.table.touch(conn.0)?.check_requested())?;
        self.close(conn);
        Ok(())
    }

    /// The peer's address, while the connection lasts.
    pub fn peer(&self, conn: ConnId) -> Option<CmAddr> {
        self.0.machine()?.table.get(conn.0)?.peer
    }

    /// How many messages it would take now. That is 0 until it is connected, and once it is closing.
    pub fn window(&self, conn: ConnId) -> usize {
        self.0.machine().and_then(|all| all.table.get(conn.0)).map_or(0, |one| one.window())
    }

    /// How many sent messages and operations the peer's adapter has yet to acknowledge. It falls inside
    /// [`poll`](crate::Transport::poll), with no event.
    pub fn in_flight(&self, conn: ConnId) -> usize {
        let link = self.0.machine().and_then(|all| all.table.get(conn.0)?.link.as_ref());
        link.map_or(0, Link::unfinished)
    }

    /// Sends a copy of `message`.
    ///
    /// Gives [`Error::NotConnected`] before [`Event::Connected`], [`Error::WouldBlock`] while the
    /// window is full, and [`Error::Closed`] once the connection is ending.
    pub fn send(&mut self, conn: ConnId, message: &[u8]) -> Result<()> {
        self.0.call(|all, res| all.send(res, conn, message))
    }

    /// Lends a buffer of `len` bytes to build a message in. It fails as [`send`](Self::send) does,
    /// and cannot give a lazy connection its first message.
    pub fn alloc(&mut self, conn: ConnId, len: usize) -> Result<SendBuffer> {
        self.0.call(|all, res| {
            let buffer = all.table.touch(conn.0)?.alloc(len)?;
            Ok(SendBuffer(res.lender.lend(conn.0, Purpose::Send, buffer)))
        })
    }

    /// Sends a buffer on the connection that lent it. This never gives [`Error::WouldBlock`].
    pub fn send_buffer(&mut self, buffer: SendBuffer) -> Result<()> {
        self.0.call(|all, res| {
            let returned = res.lender.redeem(buffer)?;
            all.table.touch(returned.owner)?.send(returned.buffer)
        })
    }

    /// Starts filling `into` from the peer's memory. [`Event::Done`] hands the buffer back.
    ///
    /// One-sided operations need no credit and never give [`Error::WouldBlock`]. Each goes before
    /// any message that is sent after it. If the peer refuses the address, the connection closes.
    pub fn read(&mut self, conn: ConnId, into: Buffer, from: RemoteAddr) -> Result<OpId> {
        self.operate(conn, OneSided::Read, into, from)
    }

    /// Starts storing `bytes` in the peer's memory, as [`read`](Self::read) starts a READ.
    pub fn write(&mut self, conn: ConnId, bytes: Buffer, to: RemoteAddr) -> Result<OpId> {
        self.operate(conn, OneSided::Write, bytes, to)
    }

    /// Starts storing `swap` in the peer's aligned word, if it holds `compare`. The 8 bytes of `old`
    /// get what it held.
    pub fn compare_swap(
        &mut self,
        conn: ConnId,
        old: Buffer,
        at: RemoteAddr,
        compare: u64,
        swap: u64,
    ) -> Result<OpId> {
        self.operate(conn, OneSided::CompareSwap { compare, swap }, old, at)
    }

    /// Starts adding to the peer's aligned word. The 8 bytes of `old` get what it held.
    pub fn fetch_add(
        &mut self,
        conn: ConnId,
        old: Buffer,
        at: RemoteAddr,
        add: u64,
    ) -> Result<OpId> {
        self.operate(conn, OneSided::FetchAdd { add }, old, at)
    }

    fn operate(
        &mut self,
        conn: ConnId,
        what: OneSided,
        own: Buffer,
        at: RemoteAddr,
    ) -> Result<OpId> {
        self.0.call(|all, _| all.table.touch(conn.0)?.operate(what, own, at))
    }

    /// Starts an orderly close. All that either end has sent still arrives, and then both get
    /// [`Event::Closed`]. The peer can send until it has polled past this end's last message.
    ///
    /// Either end may go on holding the messages that it has received. If one holds all that it has
    /// room for, the close can take two of its `probe_interval`s, and messages that have yet to be
    /// sent to it still wait for that room.
    pub fn disconnect(&mut self, conn: ConnId) -> Result<()> {
        self.0.call(|all, _| all.table.touch(conn.0)?.disconnect())
    }

    /// Ends a connection at once, in whatever state it is. Messages on their way may be lost, and
    /// it has no further events, not even those that were already waiting.
    pub fn close(&mut self, conn: ConnId) {
        // An endpoint that has stopped has closed everything already.
        let _: Result<(), Error> = self.0.call(|all, res| {
            all.close(res, conn);
            Ok(())
        });
    }
}
