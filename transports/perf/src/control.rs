//! The connection over which a client gives orders, and a server answers.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use verbsim_verbs::*;

use crate::dial::{GREETING, Handshake, port_name};
use crate::lane::Address;
use crate::plan::Step;
use crate::{Error, Operation, PATIENCE, RETRY_COUNT, Result, Row};

const MESSAGE_BYTES: usize = 2048;
const DEPTH: u32 = 8;
/// How often a waiting end makes sure that its peer is still there.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long an end whose step has failed waits to learn whether its peer is the cause.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

/// Each travels as JSON, in one SEND.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The client's first message, and the server's answer.
    Hello { operation: Operation, port: String, mtu: usize },
    /// The client asks for a lane.
    Open { step: Step, address: Address },
    /// The server's end of it is ready.
    Opened(Address),
    /// The client's stream has ended.
    Close,
    /// What the server saw of it.
    Closed { received: u32, span: Duration },
    /// The client's figures, for the server to report too.
    Measured(Row),
    /// The client has no more steps. The server disconnects.
    Goodbye,
    /// Either end gives up.
    Failed(Error),
}

impl Message {
    pub fn hello(context: &Context, operation: Operation) -> Result<Self> {
        let mtu = context.query_port(context.port())?.active_mtu.bytes();
        Ok(Self::Hello { operation, port: port_name(context), mtu })
    }

    pub fn unexpected(&self) -> Error {
        Error::Failed(format!("the peer sent {self:?} out of turn"))
    }
}

/// The smaller of our MTU and the one that the peer states.
pub fn path_mtu(context: &Context, theirs: usize) -> Result<Mtu> {
    let invalid = || Error::Failed(format!("the peer states an MTU of {theirs}"));
    let theirs = Mtu::from_bytes(theirs).ok_or_else(invalid)?;
    Ok(context.query_port(context.port())?.active_mtu.min(theirs))
}

pub struct Control {
    pub pd: ProtectionDomain,
    /// "client" or "server".
    peer: &'static str,
    id: CmId,
    events: CmChannel,
    wakeups: CompletionChannel,
    cq: CompletionQueue,
    qp: QueuePair,
    spare: Vec<Buffer>,
    probing: bool,
    /// On iWARP the end that accepted must not send until the other has.
    is_muted: bool,
    next_probe: Instant,
    /// When the peer's adapter last showed that it is there.
    answered: Instant,
    /// Whether the peer is known to have failed or gone.
    ended: bool,
}

impl Control {
    pub fn connect(context: &Context, server: CmAddr) -> Result<Self> {
        let events = context.create_cm_channel()?;
        let handshake = Handshake::start(&events);
        let id = handshake.route(server)?;
        let control = Self::new(context, "server", id, events)?;
        let param = ConnParam { retry_count: RETRY_COUNT, ..ConnParam::default() };
        control.id.connect(&param, GREETING)?;
        handshake.expect(CmEventKind::Established).map_err(|error| handshake.advise(error))?;
        Ok(control)
    }

    pub fn accept(context: &Context, request: CmId) -> Result<Self> {
        let events = context.create_cm_channel()?;
        request.migrate(&events)?;
        let mut control = Self::new(context, "client", request, events)?;
        control.is_muted = context.is_iwarp();
        control.id.accept(&ConnParam::default(), &[])?;
        Handshake::start(&control.events).expect(CmEventKind::Established)?;
        Ok(control)
    }

    fn new(context: &Context, peer: &'static str, id: CmId, events: CmChannel) -> Result<Self> {
        let (pd, wakeups) = (context.alloc_pd()?, context.create_completion_channel()?);
        let cq = wakeups.create_cq(2 * DEPTH + 1)?;
        let qp = id.create_qp(&pd, QpInit::new(QpType::Rc, &cq).depth(DEPTH + 1, DEPTH))?;
        let mut spare = pd.alloc_buffers(2 * DEPTH as usize, MESSAGE_BYTES)?;
        for buffer in spare.drain(DEPTH as usize..) {
            qp.post_recv(buffer, 0)?;
        }
        let next_probe = context.now() + PROBE_INTERVAL;
        Ok(Self {
            pd,
            peer,
            id,
            events,
            wakeups,
            cq,
            qp,
            spare,
            probing: false,
            is_muted: false,
            next_probe,
            answered: context.now(),
            ended: false,
        })
    }

    pub fn own_address(&self) -> Result<CmAddr> {
        self.id.query()?.local.ok_or_else(|| Error::Failed("this end has no address".into()))
    }

    pub fn peer_address(&self) -> Result<CmAddr> {
        let unknown = || Error::Failed(format!("the {} has no address", self.peer));
        self.id.query()?.peer.ok_or_else(unknown)
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        let bytes = serde_json::to_vec(message).expect("a message is plain data");
        let Some(mut buffer) = self.spare.pop().filter(|_| bytes.len() <= MESSAGE_BYTES) else {
            return Err(Error::Failed(format!("there is no room to send {message:?}")));
        };
        buffer.set(&bytes);
        Ok(self.qp.post_send(SendRequest::send(buffer))?)
    }

    /// The peer's next message, if there is one. Cheap enough for a polling loop.
    pub fn poll(&mut self) -> Result<Option<Message>> {
        while let Some(completion) = self.cq.poll_one()? {
            let mut completion = completion.ok().map_err(|error| self.lost(error))?;
            (self.answered, self.is_muted) = (self.pd.context().now(), false);
            match (completion.is_recv(), completion.buffers.pop()) {
                (true, Some(buffer)) => return self.read(buffer).map(Some),
                (_, Some(buffer)) => self.spare.push(buffer),
                (_, None) => self.probing = false,
            }
        }
        let now = self.pd.context().now();
        if now >= self.next_probe {
            self.next_probe = now + PROBE_INTERVAL;
            self.probe()?;
        }
        Ok(None)
    }

    /// Sleeps until the peer's next message. While the peer's adapter answers, that may take any time.
    pub fn receive(&mut self) -> Result<Message> {
        self.answer_by(Instant::MAX)
    }

    /// Sends a message that the peer answers at once, and gives the answer.
    pub fn ask(&mut self, message: &Message) -> Result<Message> {
        self.send(message)?;
        self.answer_by(self.pd.context().now() + PATIENCE)
    }

    /// Puts the peer's failure or death, if any, before the `error` of a step. A lane shows either
    /// only as a completion's status, and sooner than this connection does.
    pub fn diagnose(&mut self, error: Error) -> Error {
        if self.ended || !matches!(error, Error::Failed(_)) {
            return error;
        }
        let start = self.pd.context().now();
        self.next_probe = start;
        let cause = match self.receive_by(start + DIAGNOSIS_TIMEOUT) {
            Err(cause) => cause,
            Ok(None) if self.answered < start => self.lost("it does not answer"),
            Ok(_) => return error,
        };
        cause.followed_by(format_args!("at this end, {error}"))
    }

    fn answer_by(&mut self, deadline: Instant) -> Result<Message> {
        let message = self.receive_by(deadline)?;
        let silence = || format!("the {} did not answer in {PATIENCE:?}", self.peer);
        message.ok_or_else(|| Error::Failed(silence()))
    }

    fn receive_by(&mut self, deadline: Instant) -> Result<Option<Message>> {
        let context = self.pd.context().clone();
        while context.now() < deadline {
            self.cq.arm(Notify::Any)?;
            if let Some(message) = self.poll()? {
                return Ok(Some(message));
            }
            let until = Some(self.next_probe.min(deadline));
            if context.wait(&[&self.wakeups, &self.events], until)? == Some(1) {
                // After one more look for the peer's last words.
                self.next_probe = Instant::ZERO;
            }
            self.wakeups.poll_event()?;
        }
        Ok(None)
    }

    /// Sends the last message, and gives the peer a while to act on it by disconnecting.
    pub fn finish(mut self, last: &Message) {
        let context = self.pd.context().clone();
        if self.send(last).is_ok() {
            let _ = context.wait(&[&self.events], Some(context.now() + PROBE_INTERVAL));
        }
    }

    fn read(&mut self, buffer: Buffer) -> Result<Message> {
        let message = serde_json::from_slice(&buffer);
        self.qp.post_recv(buffer, 0)?;
        match message {
            Ok(Message::Failed(error)) => {
                self.ended = true;
                Err(error.within(format_args!("the {}", self.peer)))
            }
            Ok(message) => Ok(message),
            Err(error) => Err(Error::Failed(format!("the {} sent nonsense: {error}", self.peer))),
        }
    }

    /// A peer that exits says so. One whose machine dies is found out only by writing to it.
    fn probe(&mut self) -> Result<()> {
        if let Some(notice) = self.events.poll_event()? {
            return Err(self.lost(notice.to_error()));
        }
        if self.is_muted && self.pd.context().now() - self.answered > PATIENCE {
            return Err(self.lost("it never spoke"));
        }
        if !self.is_muted && !std::mem::replace(&mut self.probing, true) {
            self.qp.post_send(SendRequest::write(Buffers::new(), RemoteAddr::default()))?;
        }
        Ok(())
    }

    fn lost(&mut self, cause: impl Display) -> Error {
        self.ended = true;
        Error::Failed(format!("the {} went away, or the link to it failed: {cause}", self.peer))
    }
}
