//! Work requests that own their buffers, and the completions that hand them back.

use super::ledger::KeepAlive;
use crate::raw::{SendFlags, SendOp};
use crate::{
    AddressHandle, Buffer, Buffers, Errno, Error, QKey, Qpn, RKey, RemoteAddr, Result, WcOpcode,
    WcStatus, WorkCompletion,
};

/// The bytes of a SEND or WRITE.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(qp: &QueuePair) -> Result<()> {
/// qp.post_send(SendRequest::send(Payload::Inline(b"ping")))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Registered buffers, which come back with the completion.
    Buffers(Buffers),
    /// Bytes that are copied while posting: at most the queue pair's `max_inline_data`.
    Inline(&'a [u8]),
}

impl<T: Into<Buffers>> From<T> for Payload<'_> {
    #[inline]
    fn from(buffers: T) -> Self {
        Self::Buffers(buffers.into())
    }
}

/// Work for a send queue. It is signaled unless told otherwise.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(pd: &ProtectionDomain, qp: &QueuePair, cq: &CompletionQueue, remote: RemoteAddr) -> Result<()> {
/// qp.post_send(SendRequest::read(pd.alloc_buffer(64)?, remote).tag(7))?;
/// let done = cq.wait()?.ok()?;
/// assert_eq!((done.tag, done.bytes().len()), (7, 64));
/// # Ok(()) }
/// ```
#[doc(alias = "ibv_send_wr")]
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct SendRequest<'a> {
    pub(super) op: SendOp,
    pub(super) buffers: Buffers,
    pub(super) inline: Option<&'a [u8]>,
    pub(super) flags: SendFlags,
    pub(super) tag: u64,
    pub(super) dest: Option<(&'a AddressHandle, Qpn, QKey)>,
}

impl<'a> SendRequest<'a> {
    #[inline]
    fn new(op: SendOp, payload: impl Into<Payload<'a>>) -> Self {
        let (buffers, inline) = match payload.into() {
            Payload::Buffers(buffers) => (buffers, None),
            Payload::Inline(bytes) => (Buffers::new(), Some(bytes)),
        };
        Self { op, buffers, inline, flags: SendFlags::SIGNALED, tag: 0, dest: None }
    }

    /// Fills a receive at the peer.
    #[inline]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(SendOp::Send { imm: None }, payload)
    }

    /// Fills a receive at the peer, whose completion also carries `imm`.
    #[inline]
    pub fn send_with_imm(payload: impl Into<Payload<'a>>, imm: u32) -> Self {
        Self::new(SendOp::Send { imm: Some(imm) }, payload)
    }

    /// Fills a receive at the peer, and revokes the peer's type 2 window with this key.
    pub fn send_with_invalidate(payload: impl Into<Payload<'a>>, rkey: RKey) -> Self {
        Self::new(SendOp::SendWithInvalidate { rkey }, payload)
    }

    /// Stores into the peer's memory, unnoticed by its program.
    #[inline]
    pub fn write(payload: impl Into<Payload<'a>>, remote: RemoteAddr) -> Self {
        Self::new(SendOp::Write { remote, imm: None }, payload)
    }

    /// Stores into the peer's memory, then completes one of its receives with `imm`.
    pub fn write_with_imm(payload: impl Into<Payload<'a>>, remote: RemoteAddr, imm: u32) -> Self {
        Self::new(SendOp::Write { remote, imm: Some(imm) }, payload)
    }

    /// Fills `into` from the peer's memory.
    #[inline]
    pub fn read(into: impl Into<Buffers>, remote: RemoteAddr) -> Self {
        Self::new(SendOp::Read { remote }, into)
    }

    /// Stores `swap` in the peer's aligned word if it holds `compare`. The 8 bytes of `old` get
    /// what it held.
    pub fn compare_swap(old: Buffer, remote: RemoteAddr, compare: u64, swap: u64) -> Self {
        Self::new(SendOp::CompareSwap { remote, compare, swap }, old)
    }

    /// Adds to the peer's aligned word. The 8 bytes of `old` get what it held.
    pub fn fetch_add(old: Buffer, remote: RemoteAddr, add: u64) -> Self {
        Self::new(SendOp::FetchAdd { remote, add }, old)
    }

    /// Revokes a local type 2 window.
    pub fn local_invalidate(rkey: RKey) -> Self {
        Self::new(SendOp::LocalInvalidate { rkey }, Buffers::new())
    }

    verbsim_abi::setters! { self:
        /// Addresses a datagram.
        #[inline]
        to(path: &'a AddressHandle, qpn: Qpn, qkey: QKey) => self.dest = Some((path, qpn, qkey));
        /// Sets a number of the caller's own, which comes back in the completion.
        #[inline]
        #[doc(alias = "wr_id")]
        tag(tag: u64) => self.tag = tag;
        /// Whether its success makes an entry in the completion queue. An unsignaled request keeps
        /// its buffers and its slot in the send queue until a later one's entry is polled.
        #[inline]
        signaled(signaled: bool) => self.flags.set(SendFlags::SIGNALED, signaled);
        /// Wakes a receiver that is armed for solicited completions only.
        solicited() => self.flags |= SendFlags::SOLICITED;
        /// Holds it until earlier READs and atomics have completed.
        fence() => self.flags |= SendFlags::FENCE;
    }

    /// Gives back the buffers of a request that was not posted.
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }
}

/// A finished request, with its buffers.
///
/// Every request that was posted yields exactly one, in its queue's order. That of a successful
/// unsignaled send comes just before the next entry from its queue.
#[derive(Debug)]
pub struct Completion {
    /// The request's tag.
    pub tag: u64,
    /// Its buffers. Those of a receive are as long as what arrived in them, which for a datagram
    /// includes the [`GRH_LEN`](crate::GRH_LEN) bytes before the payload.
    pub buffers: Buffers,
    /// What the device reported. The safe layer owns its `wr_id`.
    pub wc: WorkCompletion,
    /// What was posted. A failure's own opcode is undefined.
    pub(super) posted: WcOpcode,
    pub(super) signaled: bool,
    pub(super) _keep_alive: KeepAlive,
}

impl Completion {
    /// How the request ended.
    #[inline]
    pub fn status(&self) -> WcStatus {
        self.wc.status
    }

    /// Whether the request was a receive. Unlike the opcode, this holds for failures too.
    #[inline]
    pub fn is_recv(&self) -> bool {
        self.posted == WcOpcode::Recv
    }

    /// Whether the request asked for an entry in the completion queue. Receives always do.
    pub fn is_signaled(&self) -> bool {
        self.signaled
    }

    /// When the adapter made it, if its queue [has timestamps](crate::Context::create_timestamped_cq)
    /// and it has an entry of its own. Each adapter's clock starts at a time of its own, so only
    /// differences mean anything.
    #[doc(alias = "ibv_wc_read_completion_ts")]
    pub fn timestamp(&self) -> Option<std::time::Duration> {
        self.wc.timestamp.map(|nanos| std::time::Duration::from_nanos(nanos.get()))
    }

    /// The bytes of the first buffer, or none if there is no buffer.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.buffers.first().map_or(&[], |buffer| buffer)
    }

    /// Turns a failure into an error, which drops the buffers.
    #[inline]
    pub fn ok(self) -> Result<Self> {
        if self.wc.status == WcStatus::Success { Ok(self) } else { Err(self.into_error()) }
    }

    #[cold]
    fn into_error(self) -> Error {
        let WorkCompletion { status, qpn, .. } = self.wc;
        let request = match self.posted {
            WcOpcode::Send => "a SEND",
            WcOpcode::Write => "a WRITE",
            WcOpcode::Read => "a READ",
            WcOpcode::CompareSwap => "a compare-and-swap",
            WcOpcode::FetchAdd => "a fetch-and-add",
            WcOpcode::BindMw => "a window's bind",
            WcOpcode::LocalInvalidate => "a local invalidate",
            WcOpcode::Recv | WcOpcode::RecvWriteWithImm => "a receive",
        };
        let code = status.to_raw();
        let message = format!("{request} on QP {qpn} failed with status {code}, {status}");
        Error::new(Errno::EIO, message)
    }
}

/// A request that was not posted, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused {
    /// Why.
    pub error: Error,
    /// The request's buffers.
    pub buffers: Buffers,
}

verbsim_abi::prints!(Display for Refused: |it, f| std::fmt::Display::fmt(&it.error, f));

impl std::error::Error for Refused {}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}
