//! One end of a TCP connection. It has one segment on its way at a time, until that is answered.

use std::collections::VecDeque;
use std::net::SocketAddr;

use verbsim_verbs::{Errno, Instant};

/// The most that each of an end's two buffers holds.
const BUFFER: usize = 256 << 10;
/// The most that one segment holds, as with segmentation offload.
const SEGMENT: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Segment {
    Syn,
    Data(Vec<u8>),
    Fin,
    Reset,
}

/// What the other host says to a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Taken,
    NoRoom,
    Reset,
}

/// What happens to a segment when its timer runs out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    Send,
    Arrive,
    Hear(Answer),
}

pub(super) struct Flight {
    pub segment: Segment,
    /// How often it has been sent, and how many of those in a row met silence.
    pub attempts: u32,
    pub silences: u32,
    pub next: Next,
    pub due: Instant,
}

pub(super) struct Stream {
    pub peer: SocketAddr,
    /// Which of the connections between the two hosts it belongs to.
    pub connection: u32,
    pub is_connected: bool,
    pub error: Option<Errno>,
    pub flight: Option<Flight>,
    /// How many of its own segments are done with, and how many of the peer's it has taken.
    pub sent: u64,
    received: u64,
    outbox: VecDeque<u8>,
    inbox: VecDeque<u8>,
    /// The segment that goes before any data, and the one that follows it all.
    first: Option<Segment>,
    last: Option<Segment>,
    is_shut: bool,
    has_peer_finished: bool,
}

impl Stream {
    pub fn new(peer: SocketAddr, connection: u32, is_accepted: bool) -> Self {
        Self {
            peer,
            connection,
            is_connected: is_accepted,
            error: None,
            flight: None,
            sent: 0,
            received: is_accepted.into(),
            outbox: VecDeque::new(),
            inbox: VecDeque::new(),
            first: (!is_accepted).then_some(Segment::Syn),
            last: None,
            is_shut: false,
            has_peer_finished: false,
        }
    }

    pub fn is_readable(&self) -> bool {
        !self.inbox.is_empty() || self.has_peer_finished || self.error.is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.is_connected && self.outbox.len() < BUFFER || self.is_shut || self.error.is_some()
    }

    pub fn read(&mut self, into: &mut [u8]) -> Result<Option<usize>, Errno> {
        match self.error {
            Some(errno) if self.inbox.is_empty() && !self.has_peer_finished => Err(errno),
            _ if self.is_readable() => Ok(std::io::Read::read(&mut self.inbox, into).ok()),
            _ => Ok(None),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<Option<usize>, Errno> {
        if let Some(errno) = self.error.or(self.is_shut.then_some(Errno::EPIPE)) {
            return Err(errno);
        }
        let len = self.is_writable().then(|| bytes.len().min(BUFFER - self.outbox.len()));
        self.outbox.extend(&bytes[..len.unwrap_or(0)]);
        Ok(len)
    }

    pub fn shut_down(&mut self) {
        if !std::mem::replace(&mut self.is_shut, true) {
            self.last = Some(Segment::Fin);
        }
    }

    /// As in Linux, closing with unread bytes resets the connection, and loses what is unsent.
    pub fn close(&mut self) {
        self.shut_down();
        if !self.inbox.is_empty() {
            self.abort();
        }
    }

    pub fn abort(&mut self) {
        (self.outbox, self.last, self.is_shut) = (VecDeque::new(), Some(Segment::Reset), true);
    }

    pub fn fail(&mut self, errno: Errno) {
        (self.error, self.flight) = (Some(errno), None);
    }

    pub fn next_segment(&mut self) -> Option<Segment> {
        if self.error.is_some() {
            return None;
        }
        let len = self.outbox.len().min(SEGMENT);
        let data = || (len > 0).then(|| Segment::Data(self.outbox.drain(..len).collect()));
        self.first.take().or_else(data).or_else(|| self.last.take())
    }

    /// Takes the peer's segment of this number.
    pub fn receive(&mut self, number: u64, segment: &Segment, is_closed: bool) -> Answer {
        self.is_connected = true;
        match segment {
            _ if self.error.is_some() => return Answer::Reset,
            _ if number < self.received => return Answer::Taken,
            Segment::Data(_) if is_closed => return Answer::Reset,
            Segment::Data(_) if self.inbox.len() >= BUFFER => return Answer::NoRoom,
            Segment::Data(bytes) => self.inbox.extend(bytes),
            Segment::Fin => self.has_peer_finished = true,
            Segment::Reset => self.fail(Errno::ECONNRESET),
            Segment::Syn => {}
        }
        self.received += 1;
        Answer::Taken
    }
}
