//! The two ends of one sender's stream of messages.

use verbsim_verbs::{Errno, Error, Instant};

use super::payload::Payloads;
use super::{Failure, Participant};
use crate::Counter;

/// The most messages to send before receiving gets its turn.
const SEND_BATCH: usize = 16;

/// One sender's messages, at the workload's pace.
#[derive(Default)]
pub(super) struct Outbox {
    payloads: Payloads,
    /// The number of its first message. The rest follow on.
    first: u64,
    sent: u64,
    /// The most that `sent` has been. A message that is sent again counts once.
    counted: u64,
    due: Instant,
    /// The message that was built last, and its number.
    message: Vec<u8>,
    built: Option<u64>,
}

impl Outbox {
    /// The sender of one of the `payloads`' streams.
    pub fn new(me: &Participant<'_>, payloads: Payloads, stream: u64) -> Self {
        Self { payloads, first: stream * me.workload.traffic.messages, ..Self::default() }
    }

    pub fn is_empty(&self, me: &Participant<'_>) -> bool {
        self.sent == me.workload.traffic.messages
    }

    /// Goes on from an earlier message. Says false if that many were never sent.
    pub fn go_back_to(&mut self, sent: u64) -> bool {
        self.sent = sent.min(self.counted);
        sent <= self.counted
    }

    /// The number of the message that is next.
    fn number(&self) -> u64 {
        self.first + self.sent
    }

    fn build(&mut self, size: usize) -> Result<&[u8], Error> {
        if self.built != Some(self.number()) {
            self.message.try_reserve_exact(size - self.message.len()).map_err(|_| {
                Error::environment(
                    Errno::ENOMEM,
                    format!("no memory for a message of {size} bytes"),
                )
            })?;
            self.message.resize(size, 0);
            self.payloads.write(self.number(), &mut self.message);
            self.built = Some(self.number());
        }
        Ok(&self.message)
    }

    /// Offers the messages that are due to `send`, with how many went before, until it turns one
    /// down. Gives when to be called again, unless that is up to the transport.
    pub fn flush(
        &mut self,
        me: &Participant<'_>,
        mut send: impl FnMut(u64, &[u8]) -> Result<bool, Failure>,
    ) -> Result<Option<Instant>, Failure> {
        self.pace(me, |outbox| send(outbox.sent, outbox.build(me.workload.traffic.size)?))
    }

    /// As `flush`, for a transport that lends a buffer: `send` gets a function that fills it, which
    /// spares a copy of each message.
    pub fn flush_in_place(
        &mut self,
        me: &Participant<'_>,
        mut send: impl FnMut(&dyn Fn(&mut [u8])) -> Result<bool, Failure>,
    ) -> Result<Option<Instant>, Failure> {
        self.pace(me, |outbox| send(&|buffer| outbox.payloads.write(outbox.number(), buffer)))
    }

    fn pace(
        &mut self,
        me: &Participant<'_>,
        mut send_next: impl FnMut(&mut Self) -> Result<bool, Failure>,
    ) -> Result<Option<Instant>, Failure> {
        for _ in 0..SEND_BATCH {
            let now = me.ctx.now();
            if self.is_empty(me) || now < self.due {
                break;
            }
            if !send_next(self)? {
                return Ok(None);
            }
            if self.sent == self.counted {
                self.counted += 1;
                me.count(Counter::Sent);
            }
            // Keep to the beat, but never make up for a stall with a burst.
            let interval = me.workload.traffic.interval;
            let on_the_beat = self.sent > 0 && now < self.due + interval;
            self.due = if on_the_beat { self.due } else { now } + interval;
            self.sent += 1;
        }
        Ok((!self.is_empty(me)).then_some(self.due))
    }
}

/// One sender's messages, which must arrive once each and in order.
pub(super) struct Inbox {
    payloads: Payloads,
    pub received: u64,
}

impl Inbox {
    pub fn new(me: &Participant<'_>) -> Self {
        Self { payloads: me.payloads(1), received: 0 }
    }

    /// Checks a message, and counts it under `counter`.
    pub fn take(
        &mut self,
        me: &Participant<'_>,
        message: &[u8],
        counter: Counter,
    ) -> Result<(), Failure> {
        self.payloads.check(self.received, message).map_err(|breach| me.breach(breach))?;
        self.received += 1;
        me.count(counter);
        Ok(())
    }

    pub fn is_full(&self, me: &Participant<'_>) -> bool {
        self.received == me.workload.traffic.messages
    }
}
