//! One end of a TCP connection.
//!
//! It is a reliable stream with Linux's timers, and has no segments or acknowledgements. The network
//! says at once whether a piece will arrive; one that will not is sent again after TCP's timeout,
//! and all else waits behind it.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::time::Duration;

use rustix::io::Errno;
use verbsim_verbs::Instant;

use super::options::Options;
use super::pair::Pair;
use super::wire::{Body, Flow, Wire};

/// The most that one piece carries, as with segmentation offload.
const PIECE: usize = 64 << 10;
/// How much may have been sent that the receiver's half of the pair has had no room for.
const WINDOW: usize = 2 << 20;
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an answer waits to be confirmed.
const ANSWER_PATIENCE: Duration = Duration::from_secs(63);
/// A loss with more behind it is noticed from the acknowledgements of that.
const FAST_RETRANSMISSION: Duration = Duration::from_micros(100);
const TIMEOUTS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(120)];
/// What Linux's 15 retransmissions take.
const PATIENCE: Duration = Duration::from_millis(924_600);

pub(super) struct Stream {
    pub flow: Flow,
    phase: Phase,
    outbox: VecDeque<Body>,
    /// How many pieces have left the outbox, and when the last of them arrives.
    sent: (u64, Instant),
    stall: Option<Stall>,
    credit: usize,
    /// What has arrived and does not fit into the pair yet.
    inbox: VecDeque<u8>,
    /// How much has left the inbox since the peer was last given credit.
    owed: usize,
    has_finished: bool,
    peer: Peer,
    /// Whether it finished before the peer did.
    closes_first: bool,
    heard_at: Instant,
    unanswered_probes: u32,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    Calling(Stall),
    Answering { until: Instant },
    Open,
}

/// Attempts that have come to nothing.
#[derive(Debug, Clone, Copy)]
struct Stall {
    since: Instant,
    attempts: u32,
    timeout: Duration,
    retry_at: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Peer {
    Sending,
    Finished,
    /// The program has been given all, and the end of the stream.
    Drained,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Opened,
    /// It is over, with no error to tell.
    Closed {
        waits: bool,
    },
    Failed(c_int),
}

impl Stall {
    fn new(now: Instant, timeout: Duration) -> Self {
        Self { since: now, attempts: 0, timeout, retry_at: now }
    }

    fn back_off(&mut self, now: Instant) {
        self.attempts += 1;
        self.retry_at = now + self.timeout;
        self.timeout = (self.timeout * 2).clamp(TIMEOUTS[0], TIMEOUTS[1]);
    }
}

impl Stream {
    fn new(flow: Flow, phase: Phase, now: Instant) -> Self {
        Self {
            flow,
            phase,
            outbox: VecDeque::new(),
            sent: (0, now),
            stall: None,
            credit: WINDOW,
            inbox: VecDeque::new(),
            owed: 0,
            has_finished: false,
            peer: Peer::Sending,
            closes_first: false,
            heard_at: now,
            unanswered_probes: 0,
        }
    }

    /// It calls when it is first [advanced](Self::advance).
    pub fn call(flow: Flow, now: Instant) -> Self {
        Self::new(flow, Phase::Calling(Stall::new(now, FIRST_CALL_TIMEOUT)), now)
    }

    pub fn answer(flow: Flow, wire: &mut Wire) -> Self {
        wire.send(flow, Body::Answer);
        Self::new(flow, Phase::Answering { until: wire.now() + ANSWER_PATIENCE }, wire.now())
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether the program, and its peer, have finished sending.
    pub fn finishes(&self) -> (bool, bool) {
        (self.has_finished, self.peer != Peer::Sending)
    }

    /// How many bytes have been taken from the program and have not got through.
    pub fn unsent(&self) -> usize {
        self.outbox
            .iter()
            .map(|body| if let Body::Data(bytes) = body { bytes.len() } else { 0 })
            .sum()
    }

    pub fn receive(&mut self, body: Body, wire: &mut Wire) -> Option<Change> {
        (self.heard_at, self.unanswered_probes) = (wire.now(), 0);
        match (self.phase, body) {
            (Phase::Calling(_), Body::Reset) => return Some(Change::Failed(libc::ECONNREFUSED)),
            (Phase::Calling(_), Body::Answer) => {
                self.outbox.push_back(Body::Confirm);
                self.phase = Phase::Open;
                return Some(Change::Opened);
            }
            (Phase::Answering { .. }, Body::Call) => _ = wire.send(self.flow, Body::Answer),
            (Phase::Answering { .. }, Body::Confirm) => {
                self.phase = Phase::Open;
                return Some(Change::Opened);
            }
            (_, Body::Reset) => {
                return match self.peer {
                    Peer::Sending => Some(Change::Failed(libc::ECONNRESET)),
                    // A real peer would still have the rest in its own buffer, and be there.
                    Peer::Finished => None,
                    Peer::Drained if self.has_finished => Some(Change::Closed { waits: false }),
                    Peer::Drained => Some(Change::Failed(libc::EPIPE)),
                };
            }
            (Phase::Open, Body::Data(bytes)) => self.inbox.extend(&bytes),
            (Phase::Open, Body::Credit(bytes)) => self.credit += bytes,
            (Phase::Open, Body::Finish) => self.peer = Peer::Finished,
            (Phase::Open, Body::Probe) => _ = wire.send(self.flow, Body::Alive),
            _ => {}
        }
        None
    }

    /// For when a piece that was on its way met a crash, or its reset was lost. TCP would go on
    /// sending it.
    pub fn ask_again(&mut self, now: Instant) {
        if self.is_open() && self.outbox.is_empty() {
            self.outbox.push_back(Body::Confirm);
            self.stall.insert(Stall::new(now, TIMEOUTS[0])).back_off(now);
        }
    }

    /// Tells the peer that this end is no more.
    pub fn reset(&self, wire: &mut Wire) {
        if !matches!(self.phase, Phase::Calling(_)) {
            wire.send_after(self.flow, Body::Reset, self.sent.1);
        }
    }

    /// Does all that can be done now. There is no pair until the connection is accepted.
    pub fn advance(
        &mut self,
        pair: Option<&mut Pair>,
        options: &Options,
        wire: &mut Wire,
    ) -> Option<Change> {
        let (now, is_gone) = (wire.now(), pair.as_ref().is_some_and(|pair| pair.has_hung_up()));
        if self.deadline(options).is_some_and(|deadline| deadline <= now) {
            return Some(Change::Failed(libc::ETIMEDOUT));
        }
        match &mut self.phase {
            Phase::Calling(_) if is_gone => return Some(Change::Closed { waits: false }),
            Phase::Calling(stall) if stall.retry_at <= now => {
                stall.back_off(now);
                wire.send(self.flow, Body::Call);
            }
            _ => {}
        }
        if !self.is_open() {
            return None;
        }
        let (mut aborts, had_finished) = (false, self.has_finished);
        if let Some(pair) = pair {
            let is_unread = pair.was_abandoned() || !self.inbox.is_empty();
            let is_over = had_finished && self.peer != Peer::Sending;
            aborts = is_gone && (is_unread || options.resets_on_close() && !is_over);
            self.deliver(pair);
            self.collect(pair, !aborts);
        }
        self.flush(wire);
        if aborts {
            self.reset(wire);
            return Some(Change::Closed { waits: false });
        }
        if self.next_probe(options).is_some_and(|due| due <= now) {
            self.unanswered_probes += 1;
            wire.send(self.flow, Body::Probe);
        }
        let is_done = self.has_finished && self.outbox.is_empty();
        (is_done && (is_gone || self.peer == Peer::Drained))
            .then_some(Change::Closed { waits: self.closes_first })
    }

    /// Gives the program what has arrived.
    pub fn deliver(&mut self, pair: &Pair) {
        while !self.inbox.is_empty() {
            let len = match pair.put(self.inbox.as_slices().0) {
                Ok(len) => len,
                // It has shut its reading down.
                Err(Errno::PIPE) => self.inbox.len(),
                Err(_) => break,
            };
            self.inbox.drain(..len);
            self.owed += len;
        }
        if self.owed >= WINDOW / 4 && self.peer == Peer::Sending {
            self.outbox.push_back(Body::Credit(std::mem::take(&mut self.owed)));
        }
        if self.inbox.is_empty() {
            self.inbox.shrink_to(PIECE);
            if self.peer == Peer::Finished {
                pair.put_end();
                self.peer = Peer::Drained;
            }
        }
    }

    /// Takes what the program has written.
    fn collect(&mut self, pair: &mut Pair, may_finish: bool) {
        while !self.has_finished {
            let bytes = pair.take(self.credit.min(PIECE));
            if bytes.is_empty() {
                break;
            }
            self.credit -= bytes.len();
            match self.outbox.back_mut() {
                Some(Body::Data(last)) if last.len() + bytes.len() <= PIECE => last.extend(bytes),
                _ => self.outbox.push_back(Body::Data(bytes)),
            }
        }
        if may_finish && !self.has_finished && pair.is_exhausted() {
            (self.has_finished, self.closes_first) = (true, self.peer == Peer::Sending);
            self.outbox.push_back(Body::Finish);
        }
    }

    fn flush(&mut self, wire: &mut Wire) {
        let now = wire.now();
        while self.stall.is_none_or(|stall| stall.retry_at <= now)
            && let Some(body) = self.outbox.pop_front()
        {
            let (count, last) = self.sent;
            let attempt = self.stall.map_or(0, |stall| stall.attempts);
            match wire.send_in_order(self.flow, body, (count, attempt), last) {
                Ok(arrival) => (self.sent, self.stall) = ((count + 1, arrival), None),
                Err(body) => {
                    let has_more = self.outbox.iter().any(|it| matches!(it, Body::Data(_)));
                    let timeout = if has_more { FAST_RETRANSMISSION } else { TIMEOUTS[0] };
                    self.stall.get_or_insert(Stall::new(now, timeout)).back_off(now);
                    self.outbox.push_front(body);
                }
            }
        }
    }

    /// When the next keepalive is due, if one is.
    fn next_probe(&self, options: &Options) -> Option<Instant> {
        let is_idle = self.is_open() && self.outbox.is_empty() && self.peer == Peer::Sending;
        let keepalive = options.keepalive().filter(|_| is_idle)?;
        Some(self.heard_at + keepalive.idle + keepalive.interval * self.unanswered_probes)
    }

    /// When it gives up, unless it hears from the peer or gets through to it.
    fn deadline(&self, options: &Options) -> Option<Instant> {
        let limit = options.user_timeout();
        match (self.phase, self.stall) {
            (Phase::Calling(stall), _) => {
                let spent = (stall.attempts > options.call_retries()).then_some(stall.retry_at);
                spent.into_iter().chain(limit.map(|limit| stall.since + limit)).min()
            }
            (Phase::Answering { until }, _) => Some(until),
            (Phase::Open, Some(stall)) => Some(stall.since + limit.unwrap_or(PATIENCE)),
            (Phase::Open, None) => {
                let (due, probes) = (self.next_probe(options)?, self.unanswered_probes);
                let is_spent = match limit {
                    Some(limit) => probes > 0 && due >= self.heard_at + limit,
                    None => probes >= options.keepalive()?.count,
                };
                is_spent.then_some(due)
            }
        }
    }

    /// When it is next to be [advanced](Self::advance), though nothing else happens.
    pub fn next_timer(&self, options: &Options) -> Option<Instant> {
        let stall = if let Phase::Calling(stall) = self.phase { Some(stall) } else { self.stall };
        let times = [stall.map(|it| it.retry_at), self.next_probe(options), self.deadline(options)];
        times.into_iter().flatten().min()
    }
}
