//! A reliable, flow-controlled link over one RC queue pair: what `rc` and `rendezvous` stand on.
//!
//! Nothing here returns a failure. The link notes it, and [`Link::outcome`] gives it in due course.

mod credit;
mod framing;
mod receive;
mod table;

use std::collections::VecDeque;

use verbsim_verbs::{
    AsyncEvent, AsyncEventKind, Buffer, Buffers, Element, QpInit, QpType, QueuePair, RemoteAddr,
    SendRequest, WcStatus,
};

use self::credit::Credits;
pub(crate) use self::credit::{Kind, MAX_WINDOW};
use self::framing::Framing;
pub(crate) use self::receive::Report;
pub(crate) use self::table::Table;
use crate::config::check;
use crate::pool::Pool;
use crate::resources::Resources;
use crate::{Error, Result};

/// The largest message that RC carries.
pub(crate) const MAX_MESSAGE: usize = 1 << 31;

/// The body of a `Ready`, `Clear` or `Refuse` frame.
pub(crate) type Control = [u8; CONTROL_LEN];
pub(crate) const CONTROL_LEN: usize = 24;

/// How many probe intervals an end waits for its peer to connect, or to speak first.
const MUTE_TICKS: u8 = 60;

/// The sizes of a link.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub send_depth: u32,
    /// Receives for paid frames, and one for updates.
    pub recv_depth: u32,
    /// Further receives, for `Clear`, `Refuse` and `Written`. Without any, none is sent.
    pub spare: u32,
    pub buffer_size: usize,
}

impl Shape {
    pub fn check(self) -> Result<Self> {
        check("send_depth", self.send_depth, 1..=MAX_WINDOW + 1)?;
        check("recv_depth", self.recv_depth, 2..=MAX_WINDOW + 1)?;
        Ok(self)
    }

    /// The credits that the peer starts with.
    pub fn window(&self) -> u16 {
        (self.recv_depth - 1) as u16
    }

    pub fn entries(&self) -> u32 {
        self.send_depth + self.receives()
    }

    fn receives(&self) -> u32 {
        self.recv_depth + self.spare
    }
}

/// A frame that waits to be posted.
#[derive(Debug)]
pub(crate) enum Frame {
    Data(Buffer),
    Empty(Kind),
    Control(Kind, Control),
    Written(Buffer, RemoteAddr),
    /// With no immediate data, the SEND that follows a WRITE to give its length.
    Wrote([u8; 4]),
}

impl Frame {
    fn kind(&self) -> Kind {
        match self {
            Self::Data(_) => Kind::Data,
            Self::Empty(kind) | Self::Control(kind, _) => *kind,
            Self::Written(..) | Self::Wrote(_) => Kind::Written,
        }
    }
}

/// An operation on the peer's memory, which its program does not notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OneSided {
    Read,
    Write,
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd { add: u64 },
}

/// What a request in the send queue is.
#[derive(Debug, Clone, Copy)]
enum Work {
    Frame(Kind),
    OneSided,
    /// A probe, an opening, or the plain WRITE of a transfer.
    Other,
}

/// How far this end's orderly close has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Close {
    No,
    /// It takes no more messages, and sends `Finish` once the rest are acknowledged.
    Draining,
    FinishQueued,
    /// On iWARP, it confirms the peer's `Finish` once that has come.
    OwesReceipt,
    ReceiptQueued,
    /// It has no more to say.
    Done,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub qp: QueuePair,
    pub pool: Pool,
    tag: u64,
    shape: Shape,
    framing: Framing,
    /// On iWARP the end that accepted must not send until the other has.
    is_muted: bool,
    credits: Credits,
    /// Frames that wait for a credit, and those that wait only for the send queue.
    paid: VecDeque<Frame>,
    free: VecDeque<Frame>,
    /// Operations that wait for the send queue. They go before messages that were sent later.
    operations: VecDeque<(OneSided, Buffer, RemoteAddr)>,
    /// What the send queue holds, in order.
    posted: VecDeque<Work>,
    /// Whether the last request was a READ, whose bytes the peer may fetch after it has taken the next.
    follows_read: bool,
    /// Messages and operations that were taken, and are neither acknowledged nor refused.
    unfinished: usize,
    close: Close,
    /// On iWARP only the peer can tell that all has arrived.
    awaits_receipt: bool,
    failure: Option<Error>,
    /// Ticks since the last completion.
    silence: u8,
    /// Whether the peer is known to have connected.
    pub has_met: bool,
}

impl Link {
    /// Makes a link around the queue pair that `create` makes and leaves in INIT.
    pub fn open(
        res: &mut Resources,
        tag: u64,
        mut shape: Shape,
        create: impl FnOnce(&Resources, QpInit<'_>) -> Result<QueuePair>,
    ) -> Result<Self> {
        let framing = if res.context().is_iwarp() { Framing::Trailer } else { Framing::Immediate };
        let inline = framing.overhead() + if shape.spare > 0 { CONTROL_LEN } else { 0 };
        // Two more receives take the connector's opening and the receipt.
        shape.spare += 2 * u32::from(res.context().is_iwarp());
        shape.buffer_size += framing.overhead();
        res.reserve(shape.entries())?;
        let init = QpInit::new(QpType::Rc, &res.cq).depth(shape.send_depth, shape.receives());
        let qp = create(res, init.max_inline(inline as u32));
        let link = qp.and_then(|qp| Self::new(res, qp, tag, shape, framing));
        link.inspect_err(|_| res.release(shape.entries()))
    }

    fn new(
        res: &Resources,
        qp: QueuePair,
        tag: u64,
        shape: Shape,
        framing: Framing,
    ) -> Result<Self> {
        for buffer in res.pd.alloc_buffers(shape.receives() as usize, shape.buffer_size)? {
            qp.post_recv(buffer, tag)?;
        }
        Ok(Self {
            qp,
            pool: Pool::new(&res.pd, shape.send_depth, shape.buffer_size)?,
            tag,
            shape,
            framing,
            is_muted: res.context().is_iwarp(),
            credits: Credits::new(shape.window().into()),
            paid: VecDeque::new(),
            free: VecDeque::new(),
            operations: VecDeque::new(),
            posted: VecDeque::new(),
            follows_read: false,
            unfinished: 0,
            close: Close::No,
            awaits_receipt: res.context().is_iwarp(),
            failure: None,
            silence: 0,
            has_met: false,
        })
    }

    /// Destroys the queue pair.
    pub fn release(self, res: &mut Resources) {
        res.release(self.shape.entries());
    }

    /// Takes the credits that the peer's handshake grants.
    pub fn start(&mut self, window: u16) {
        self.credits.start(window.into());
    }

    /// Lets the peer speak, on a link that this end has asked for.
    pub fn speak_first(&mut self) {
        if std::mem::take(&mut self.is_muted) {
            self.post(Work::Other, SendRequest::send(Buffers::new()));
        }
    }

    /// Messages that it has taken, and that are neither acknowledged nor refused.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Gives an error if it takes no more messages.
    pub fn check_open(&self) -> Result<()> {
        if self.close == Close::No && self.failure.is_none() { Ok(()) } else { Err(Error::Closed) }
    }

    /// Queues a frame, and posts what can be posted.
    pub fn send(&mut self, frame: Frame) {
        let kind = frame.kind();
        self.unfinished += usize::from(matches!(kind, Kind::Data | Kind::Ready));
        (if kind.is_paid() { &mut self.paid } else { &mut self.free }).push_back(frame);
        self.flush();
    }

    /// Queues an operation, and posts what can be posted.
    pub fn operate(&mut self, operation: OneSided, buffer: Buffer, remote: RemoteAddr) {
        self.unfinished += 1;
        self.operations.push_back((operation, buffer, remote));
        self.flush();
    }

    /// Notes that the peer refused a message that a `Ready` frame offered.
    pub fn refused(&mut self) {
        self.unfinished -= 1;
    }

    /// Frames that need no credit, and wait for the send queue.
    pub fn backlog(&self) -> usize {
        self.free.len()
    }

    /// Starts an orderly close.
    pub fn finish(&mut self) {
        if self.close == Close::No {
            self.close = Close::Draining;
        }
    }

    /// Notes a failure. The first one stands, unless it was only a flush.
    pub fn fail(&mut self, error: Error) {
        if self.failure.is_none() || self.is_flushing() {
            self.failure = Some(error);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether the peer has said that it sends no more messages.
    pub fn peer_finished(&self) -> bool {
        self.credits.peer_finished()
    }

    fn is_flushing(&self) -> bool {
        self.failure == Some(Error::Completion(WcStatus::Flushed))
    }

    /// Whether `event` says that its queue pair failed.
    pub fn is_failed_by(&self, event: AsyncEvent) -> bool {
        use AsyncEventKind::*;
        event.element == Element::Qp(self.qp.handle())
            && matches!(event.kind, QpFatal | QpRequestError | QpAccessError)
    }

    /// Posts what has become due. The application has seen every message so far, and so has had
    /// its chance to answer those that came before the peer's `Finish`.
    pub fn advance(&mut self) {
        if self.peer_finished() {
            self.finish();
        }
        if self.close == Close::Draining && self.unfinished == 0 {
            self.close = Close::FinishQueued;
            self.paid.push_back(Frame::Empty(Kind::Finish));
        }
        if self.close == Close::OwesReceipt && self.peer_finished() {
            self.close = Close::ReceiptQueued;
            self.free.push_back(Frame::Empty(Kind::Receipt));
        }
        self.flush();
    }

    /// How the link ended, once it has.
    pub fn outcome(&self) -> Option<Result<()>> {
        // Every message has then arrived both ways, whatever becomes of our own `Finish`.
        let complete = self.peer_finished() && self.unfinished == 0 && !self.awaits_receipt;
        match &self.failure {
            None => (complete && self.close == Close::Done).then_some(Ok(())),
            Some(error @ Error::Protocol(_)) => Some(Err(error.clone())),
            Some(_) if complete => Some(Ok(())),
            // Flushed receives can come before the send that has the reason.
            Some(_) if self.is_flushing() && !self.posted.is_empty() && self.silence < 2 => None,
            Some(error) => Some(Err(error.clone())),
        }
    }

    /// Whether it waits for something that only a living peer will do, or the peer may wait for it.
    pub fn awaits_peer(&self) -> bool {
        self.unfinished > 0 || self.check_open().is_err() || self.credits.owes_nudge()
    }

    /// Marks the passing of one probe interval. An idle queue pair never notices that its peer has
    /// died, so after a whole interval of silence this asks with an empty WRITE, which needs
    /// neither a receive nor a key.
    pub fn tick(&mut self, probe_anyway: bool) {
        self.silence = self.silence.saturating_add(1);
        let probe_anyway = probe_anyway && (self.has_met || self.silence >= MUTE_TICKS);
        // A nudge that has become due serves as the probe.
        self.flush();
        let silent = self.silence >= 2 && self.posted.is_empty() && self.failure.is_none();
        if silent && self.is_muted && self.silence >= MUTE_TICKS {
            self.fail(Error::Protocol("a connection on which the peer never spoke"));
        } else if silent && !self.is_muted && (probe_anyway || self.awaits_peer()) {
            self.post(Work::Other, SendRequest::write(Buffers::new(), RemoteAddr::default()));
        }
    }

    fn flush(&mut self) {
        while self.failure.is_none()
            && !self.is_muted
            && self.posted.len() < self.shape.send_depth as usize
        {
            if let Some((operation, buffer, at)) = self.operations.pop_front() {
                let is_read = matches!(operation, OneSided::Read);
                self.follows_read &= !is_read;
                let request = match operation {
                    OneSided::Read => SendRequest::read(buffer, at),
                    OneSided::Write => SendRequest::write(buffer, at),
                    OneSided::CompareSwap { compare, swap } => {
                        SendRequest::compare_swap(buffer, at, compare, swap)
                    }
                    OneSided::FetchAdd { add } => SendRequest::fetch_add(buffer, at, add),
                };
                self.post(Work::OneSided, request);
                self.follows_read = is_read;
                continue;
            }
            let Some(frame) = self.next_frame() else { break };
            let frame = match frame {
                Frame::Written(buffer, to) if self.framing == Framing::Trailer => {
                    self.free.push_front(Frame::Wrote((buffer.len() as u32).to_be_bytes()));
                    self.post(Work::Other, SendRequest::write(buffer, to));
                    continue;
                }
                frame => frame,
            };
            let kind = frame.kind();
            let header = self.credits.send(kind);
            let (bytes, mut scratch) = (header.to_be_bytes(), Vec::new());
            let request = match frame {
                Frame::Data(buffer) => self.framing.send(Some(buffer), &bytes),
                Frame::Empty(_) => self.framing.send(None, &bytes),
                Frame::Control(_, ref body) => self.framing.send_inline(body, header, &mut scratch),
                Frame::Wrote(ref len) => self.framing.send_inline(len, header, &mut scratch),
                Frame::Written(buffer, to) => SendRequest::write_with_imm(buffer, to, header),
            };
            self.post(Work::Frame(kind), request);
        }
    }

    fn next_frame(&mut self) -> Option<Frame> {
        if let Some(frame) = self.free.pop_front() {
            return Some(frame);
        }
        let waiting = self.paid.front().map(Frame::kind);
        if let Some(kind) = waiting.and_then(|kind| self.credits.afford(kind)) {
            let frame = self.paid.pop_front();
            return if kind.is_finish() { Some(Frame::Empty(kind)) } else { frame };
        }
        let starved = waiting.is_some_and(|kind| kind != Kind::Finish);
        self.credits.upkeep(starved, self.silence >= 2).map(Frame::Empty)
    }

    fn post(&mut self, work: Work, request: SendRequest<'_>) {
        let request =
            if std::mem::take(&mut self.follows_read) { request.fence() } else { request };
        match self.qp.post_send(request.tag(self.tag)) {
            Ok(()) => self.posted.push_back(work),
            Err(refused) => self.fail(refused.into()),
        }
    }
}
