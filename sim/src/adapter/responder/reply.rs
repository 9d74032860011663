//! An RC responder's answers, which leave in the order of the requests.

use std::time::Duration;

use verbsim_verbs::{Access, Instant, Psn, RemoteAddr};

use super::{Refusal, Responder};
use crate::adapter::Qp;
use crate::decision::Label;
use crate::wire::{Operation, Packet, Syndrome};
use crate::world::Core;

/// How long an ACK waits for later ones to merge with.
const ACK_COALESCING: Duration = Duration::from_nanos(200);
/// How long a READ or atomic takes to cross the host's bus.
const DMA_LATENCY: Duration = Duration::from_nanos(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    Ack(Syndrome),
    /// What is left of a READ.
    Read {
        remote: RemoteAddr,
        len: u32,
        begun: bool,
    },
    Atomic(u64),
}

impl Reply {
    pub fn read(request: &Packet) -> Self {
        Self::Read { remote: request.ext.remote, len: request.ext.dma_len, begun: false }
    }

    pub fn packets(&self, mtu: usize) -> u32 {
        match self {
            Self::Read { len, .. } => len.div_ceil(mtu as u32).max(1),
            _ => 1,
        }
    }
}

pub(super) struct Response {
    reply: Reply,
    psn: Psn,
    msn: u32,
    label: Label,
    ready_at: Instant,
    /// It answers a duplicate, and so holds none of the responder's resources.
    repeated: bool,
}

impl Responder {
    #[inline]
    pub fn ready_at(&self) -> Instant {
        self.responses.front().map_or(Instant::MAX, |response| response.ready_at)
    }

    #[inline]
    pub fn may_send(&self, now: Instant) -> bool {
        self.responses
            .front()
            .is_some_and(|next| next.ready_at <= now || matches!(next.reply, Reply::Ack(_)))
    }

    /// READs and atomics whose first response is not yet complete.
    pub(super) fn fetches_in_hand(&self) -> usize {
        self.responses.iter().filter(|r| !r.repeated && !matches!(r.reply, Reply::Ack(_))).count()
    }
}

impl Qp {
    #[inline]
    fn response(&self, core: &Core, request: &Packet, psn: Psn, reply: Reply) -> Response {
        let wait = match reply {
            Reply::Ack(Syndrome::Ack) => ACK_COALESCING,
            Reply::Ack(_) => Duration::ZERO,
            _ => DMA_LATENCY,
        };
        let (msn, label) = (self.responder.msn, request.label);
        Response { reply, psn, msn, label, ready_at: core.clock.now() + wait, repeated: false }
    }

    /// As `reply`, for the ACK of a request in sequence, which most often replaces the last.
    #[inline(always)]
    pub(super) fn acknowledge_request(&mut self, core: &mut Core, request: &Packet) {
        match self.responder.responses.back_mut() {
            Some(last) if matches!(last.reply, Reply::Ack(Syndrome::Ack)) => {
                (last.psn, last.msn, last.label) = (request.psn, self.responder.msn, request.label);
                last.ready_at = last.ready_at.min(core.clock.now() + ACK_COALESCING);
            }
            _ => self.reply(core, request, request.psn, Reply::Ack(Syndrome::Ack)),
        }
    }

    /// Queues an answer. An ACK or NAK acknowledges all before it, so it replaces a waiting ACK.
    #[inline]
    pub(super) fn reply(&mut self, core: &mut Core, request: &Packet, psn: Psn, reply: Reply) {
        let mut response = self.response(core, request, psn, reply);
        match (self.responder.responses.back_mut(), reply) {
            (Some(last), Reply::Ack(_)) if last.reply == Reply::Ack(Syndrome::Ack) => {
                *last = Response { ready_at: last.ready_at.min(response.ready_at), ..response };
            }
            _ => {
                if core.faults.has_timing && reply == Reply::Ack(Syndrome::Ack) {
                    // The requester's timer must not run out. Its own is the best guide to that.
                    let timeout = self.attr.timeout.and_then(|code| code.duration());
                    let (most, message) =
                        (timeout.unwrap_or(Duration::MAX) / 8, request.label.message);
                    response.ready_at += core.ack_lateness(self.owner, self.handle, message, most);
                }
                self.responder.responses.push_back(response);
            }
        }
    }

    /// Queues the answer to a duplicate READ or atomic, in its place by PSN. If the first answer is
    /// still going out, it starts over from where the requester asks.
    pub(super) fn reply_again(&mut self, core: &Core, request: &Packet, reply: Reply) {
        let response = self.response(core, request, request.psn, reply);
        let mtu = self.mtu();
        let end = |response: &Response| match response.reply {
            Reply::Ack(_) => None,
            reply => Some(response.psn + reply.packets(mtu)),
        };
        let queue = &mut self.responder.responses;
        if let Some(first) = queue.iter_mut().find(|queued| end(queued) == end(&response)) {
            *first = Response { repeated: first.repeated, ready_at: first.ready_at, ..response };
        } else {
            let place = queue.iter().position(|queued| queued.psn.since(request.psn) >= 0);
            queue.insert(place.unwrap_or(queue.len()), Response { repeated: true, ..response });
        }
    }

    #[inline(never)]
    pub(in crate::adapter) fn send_response(&mut self, core: &mut Core) {
        let Some(response) = self.responder.responses.pop_front() else { return };
        let mut packet = self.new_packet(core, Operation::Ack);
        (packet.psn, packet.ext.msn, packet.label) = (response.psn, response.msn, response.label);
        match response.reply {
            Reply::Ack(syndrome) => {
                packet.syndrome = syndrome;
                let counters = &mut core.trace.counters;
                counters.sequence_naks += u64::from(syndrome == Syndrome::SequenceError);
                counters.rnr_naks += u64::from(matches!(syndrome, Syndrome::ReceiverNotReady(_)));
            }
            Reply::Atomic(old) => {
                (packet.operation, packet.ext.operand) = (Operation::AtomicAck, old)
            }
            Reply::Read { remote, len, begun } => {
                if self.continue_read(core, &mut packet, &response, remote, len, begun).is_err() {
                    packet.syndrome = Syndrome::AccessError;
                    self.abandon_read(core, &response);
                }
            }
        }
        core.send(packet, self.path.target);
    }

    /// Makes `packet` the next response of a READ, and queues what remains.
    #[inline(never)]
    fn continue_read(
        &mut self,
        core: &Core,
        packet: &mut Packet,
        response: &Response,
        remote: RemoteAddr,
        len: u32,
        begun: bool,
    ) -> Result<(), Refusal> {
        let here = len.min(self.mtu() as u32);
        let span = self.locate(core, remote, here as usize, Access::REMOTE_READ)?;
        self.memory(core).gather(span.as_slice(), &mut packet.payload);
        packet.operation = match (begun, here == len) {
            (false, true) => Operation::ReadResponseOnly,
            (false, false) => Operation::ReadResponseFirst,
            (true, false) => Operation::ReadResponseMiddle,
            (true, true) => Operation::ReadResponseLast,
        };
        if here < len {
            self.responder.responses.push_front(Response {
                reply: Reply::Read {
                    remote: remote.offset(here.into()),
                    len: len - here,
                    begun: true,
                },
                psn: response.psn + 1,
                label: Label { segment: response.label.segment + 1, ..response.label },
                ..*response
            });
        }
        Ok(())
    }

    /// The key was revoked in mid-READ. A stray duplicate of one that is long complete must not
    /// fail the connection, so there the NAK alone goes out, and means nothing to the requester.
    #[cold]
    fn abandon_read(&mut self, core: &mut Core, response: &Response) {
        if !response.repeated {
            core.note_qp_failure(self.handle, "a key was revoked while its peer read with it");
            self.responder.responses.clear();
            self.raise(core, verbsim_verbs::AsyncEventKind::QpAccessError);
            self.enter_error(core);
        }
    }

    /// Sends at once the ACKs that nothing holds back, and forgets the other responses.
    pub(in crate::adapter) fn send_owed_acks(&mut self, core: &mut Core) {
        while self
            .responder
            .responses
            .front()
            .is_some_and(|next| matches!(next.reply, Reply::Ack(_)))
        {
            self.send_response(core);
        }
        self.responder.responses.clear();
    }
}
