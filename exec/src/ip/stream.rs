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
const FIRST_SYN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an answer waits to be confirmed.
const SYN_ACK_TIMEOUT: Duration = Duration::from_secs(63);
/// A loss with more behind it is noticed from the acknowledgements of that.
const FAST_RETRANSMISSION: Duration = Duration::from_micros(100);
const TIMEOUTS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(120)];
/// What Linux's 15 retransmissions take.
const RETRANSMISSION_LIMIT: Duration = Duration::from_millis(924_600);

pub(super) struct Stream {
    pub flow: Flow,
    phase: Phase,
    outbox: VecDeque<Body>,
    /// How many pieces have left the outbox, and when the last of them arrives.
    sent: (u64, Instant),
    backoff: Option<Backoff>,
    /// How much has been sent that the peer's half of its pair is not known to have had room for.
    in_flight: usize,
    /// The most of that, and the peer's.
    windows: [usize; 2],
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
    SynSent(Backoff),
    SynReceived { until: Instant },
    Open,
}

/// Attempts that have come to nothing.
#[derive(Debug, Clone, Copy)]
struct Backoff {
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

impl Backoff {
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
            backoff: None,
            in_flight: 0,
            windows: [PIECE; 2],
            inbox: VecDeque::new(),
            owed: 0,
            has_finished: false,
            peer: Peer::Sending,
            closes_first: false,
            heard_at: now,
            unanswered_probes: 0,
        }
    }

    /// It sends its SYN when it is first [advanced](Self::advance).
    pub fn connect(flow: Flow, now: Instant) -> Self {
        Self::new(flow, Phase::SynSent(Backoff::new(now, FIRST_SYN_TIMEOUT)), now)
    }

    pub fn answer(flow: Flow, wire: &mut Wire) -> Self {
        wire.send(flow, Body::SynAck);
        Self::new(flow, Phase::SynReceived { until: wire.now() + SYN_ACK_TIMEOUT }, wire.now())
    }

    pub fn set_windows(&mut self, windows: [usize; 2]) {
        self.windows = windows;
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether the program, and its peer, have finished sending.
    pub fn finishes(&self) -> (bool, bool) {
        (self.has_finished, self.peer != Peer::Sending)
    }

    /// Whether more may yet reach the program before it reads.
    pub fn takes_more(&self) -> bool {
        self.peer == Peer::Sending && self.inbox.is_empty()
    }

    /// How many bytes have been taken from the program and have not got through.
    pub fn unsent(&self) -> usize {
        self.outbox.iter().map(Body::len).sum()
    }

    pub fn receive(&mut self, body: Body, wire: &mut Wire) -> Option<Change> {
        (self.heard_at, self.unanswered_probes) = (wire.now(), 0);
        match (self.phase, body) {
            (Phase::SynSent(_), Body::Reset) => return Some(Change::Failed(libc::ECONNREFUSED)),
            (Phase::SynSent(_), Body::SynAck) => {
                self.outbox.push_back(Body::Ack);
                self.phase = Phase::Open;
                return Some(Change::Opened);
            }
            (Phase::SynReceived { .. }, Body::Syn) => _ = wire.send(self.flow, Body::SynAck),
            (Phase::SynReceived { .. }, Body::Ack) => {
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
            (Phase::Open, Body::Credit(bytes)) => {
                self.in_flight = self.in_flight.saturating_sub(bytes)
            }
            (Phase::Open, Body::Fin) => self.peer = Peer::Finished,
            (Phase::Open, Body::Probe) => _ = wire.send(self.flow, Body::Alive),
            _ => {}
        }
        None
    }

    /// Call it when a piece that was on its way met a crash, or its reset was lost. TCP would go on
    /// sending it.
    pub fn retransmit(&mut self, now: Instant) {
        if self.is_open() && self.outbox.is_empty() {
            self.outbox.push_back(Body::Ack);
            self.backoff.insert(Backoff::new(now, TIMEOUTS[0])).back_off(now);
        }
    }

    /// Tells the peer that this end is no more.
    pub fn reset(&self, wire: &mut Wire) {
        if !matches!(self.phase, Phase::SynSent(_)) {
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
            Phase::SynSent(_) if is_gone => return Some(Change::Closed { waits: false }),
            Phase::SynSent(backoff) if backoff.retry_at <= now => {
                backoff.back_off(now);
                wire.send(self.flow, Body::Syn);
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
            pair.fit(options);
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
        if self.owed >= self.windows[1] / 4 && self.peer == Peer::Sending {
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
            let bytes = pair.take(self.windows[0].saturating_sub(self.in_flight).min(PIECE));
            if bytes.is_empty() {
                break;
            }
            self.in_flight += bytes.len();
            match self.outbox.back_mut() {
                Some(Body::Data(last)) if last.len() + bytes.len() <= PIECE => last.extend(bytes),
                _ => self.outbox.push_back(Body::Data(bytes)),
            }
        }
        if may_finish && !self.has_finished && pair.is_exhausted() {
            (self.has_finished, self.closes_first) = (true, self.peer == Peer::Sending);
            self.outbox.push_back(Body::Fin);
        }
    }

    fn flush(&mut self, wire: &mut Wire) {
        let now = wire.now();
        while self.backoff.is_none_or(|backoff| backoff.retry_at <= now)
            && let Some(body) = self.outbox.pop_front()
        {
            let (count, last) = self.sent;
            let attempt = self.backoff.map_or(0, |backoff| backoff.attempts);
            match wire.send_in_order(self.flow, body, (count, attempt), last) {
                Ok(arrival) => (self.sent, self.backoff) = ((count + 1, arrival), None),
                Err(body) => {
                    let has_more = self.outbox.iter().any(|it| matches!(it, Body::Data(_)));
                    let timeout = if has_more { FAST_RETRANSMISSION } else { TIMEOUTS[0] };
                    self.backoff.get_or_insert(Backoff::new(now, timeout)).back_off(now);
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
        match (self.phase, self.backoff) {
            (Phase::SynSent(backoff), _) => {
                let spent = (backoff.attempts > options.syn_retries()).then_some(backoff.retry_at);
                spent.into_iter().chain(limit.map(|limit| backoff.since + limit)).min()
            }
            (Phase::SynReceived { until }, _) => Some(until),
            (Phase::Open, Some(backoff)) => {
                Some(backoff.since + limit.unwrap_or(RETRANSMISSION_LIMIT))
            }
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
        let backoff =
            if let Phase::SynSent(backoff) = self.phase { Some(backoff) } else { self.backoff };
        let times =
            [backoff.map(|it| it.retry_at), self.next_probe(options), self.deadline(options)];
        times.into_iter().flatten().min()
    }
}
