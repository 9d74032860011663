//! An RC responder's answers, which leave in the order of the requests.

use std::time::Duration;

use verbsim_verbs::{Access, Instant, Psn, RemoteAddr};

use super::execute::{locate, page_in};
use super::{Refusal, Responder};
use crate::Quirk;
use crate::nic::Io;
use crate::nic::qp::QpContext;
use crate::outbox::{Event, Failure};
use crate::wire::{Label, Operation, Packet, Syndrome};

/// How long an ACK waits for later ones to merge with.
pub(in crate::nic) const ACK_COALESCING: Duration = Duration::from_nanos(200);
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

    pub fn packets(&self, mtu: u32) -> u32 {
        match self {
            Self::Read { len, .. } => len.div_ceil(mtu).max(1),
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
    /// It was asked for again, so the requester may have finished with what was sent before.
    may_be_stray: bool,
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

    /// Whether an ACK is next, which nothing holds back.
    pub fn owes_ack(&self) -> bool {
        self.responses.front().is_some_and(|next| matches!(next.reply, Reply::Ack(_)))
    }

    pub(super) fn owes_only_acks(&self) -> bool {
        self.responses.iter().all(|it| it.reply == Reply::Ack(Syndrome::Ack))
    }

    pub fn forget_responses(&mut self) {
        self.responses.clear();
    }

    #[inline]
    fn response(&self, io: &Io<'_>, request: &Packet, psn: Psn, reply: Reply) -> Response {
        let wait = match reply {
            Reply::Ack(Syndrome::Ack) => ACK_COALESCING,
            Reply::Ack(_) => Duration::ZERO,
            _ => DMA_LATENCY,
        };
        let (msn, label) = (self.msn, request.label);
        Response {
            reply,
            psn,
            msn,
            label,
            ready_at: io.env.now() + wait,
            repeated: false,
            may_be_stray: false,
        }
    }

    /// As `reply`, for the ACK of a request in sequence, which most often replaces the last.
    #[inline(always)]
    pub(super) fn acknowledge_request(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        request: &Packet,
    ) {
        match self.responses.back_mut() {
            Some(last) if matches!(last.reply, Reply::Ack(Syndrome::Ack)) => {
                (last.psn, last.msn, last.label) = (request.psn, self.msn, request.label);
                if io.env.faults.has_timing() {
                    let soon = last.ready_at.min(io.env.now() + ACK_COALESCING);
                    last.ready_at = soon.max(io.landing_time(qp.handle).unwrap_or(soon));
                }
            }
            _ => self.reply(qp, io, request, request.psn, Reply::Ack(Syndrome::Ack)),
        }
    }

    /// Queues an answer. An ACK or NAK acknowledges all before it, so it replaces a waiting ACK.
    #[inline]
    pub(super) fn reply(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        request: &Packet,
        psn: Psn,
        reply: Reply,
    ) {
        let mut response = self.response(io, request, psn, reply);
        match (self.responses.back_mut(), reply) {
            (Some(last), Reply::Ack(_)) if last.reply == Reply::Ack(Syndrome::Ack) => {
                *last = Response { ready_at: last.ready_at.min(response.ready_at), ..response };
            }
            _ => {
                if io.env.faults.has_timing() && reply == Reply::Ack(Syndrome::Ack) {
                    let (most, nth) = (qp.longest_hold_up(), request.label.message);
                    let late = qp.offer_quirk(io.env, Quirk::LateAck, nth.saturating_add(1));
                    response.ready_at += late.map_or(Duration::ZERO, |late| late.within(most));
                    let landing = io.landing_time(qp.handle).unwrap_or(Instant::ZERO);
                    response.ready_at = response.ready_at.max(landing);
                }
                self.responses.push_back(response);
            }
        }
    }

    pub(super) fn delay_last_response(&mut self, delay: Duration) {
        self.responses.back_mut().into_iter().for_each(|last| last.ready_at += delay);
    }

    /// Queues the answer to a duplicate READ or atomic, in its place by PSN. If the first answer is
    /// still going out, it starts over from where the requester asks.
    pub(super) fn reply_again(
        &mut self,
        qp: &QpContext,
        io: &Io<'_>,
        request: &Packet,
        reply: Reply,
    ) {
        let response =
            Response { may_be_stray: true, ..self.response(io, request, request.psn, reply) };
        let mtu = qp.mtu;
        let end = |response: &Response| match response.reply {
            Reply::Ack(_) => None,
            reply => Some(response.psn + reply.packets(mtu)),
        };
        let queue = &mut self.responses;
        if let Some(first) = queue.iter_mut().find(|queued| end(queued) == end(&response)) {
            *first = Response { repeated: first.repeated, ready_at: first.ready_at, ..response };
        } else {
            let place = queue.iter().position(|queued| queued.psn.since(request.psn) >= 0);
            queue.insert(place.unwrap_or(queue.len()), Response { repeated: true, ..response });
        }
    }

    #[inline(always)]
    pub fn next_response(&mut self, qp: &QpContext, io: &mut Io<'_>) -> Option<Box<Packet>> {
        let response = self.responses.pop_front()?;
        let mut packet = qp.new_packet(io);
        packet.operation = Operation::Ack;
        (packet.psn, packet.ext.msn, packet.label) = (response.psn, response.msn, response.label);
        match response.reply {
            Reply::Ack(syndrome) => {
                packet.syndrome = syndrome;
                let counters = &mut io.env.trace.counters;
                counters.sequence_naks += u64::from(syndrome == Syndrome::SequenceError);
                counters.rnr_naks += u64::from(matches!(syndrome, Syndrome::ReceiverNotReady(_)));
            }
            Reply::Atomic(old) => {
                (packet.operation, packet.ext.operand) = (Operation::AtomicAck, old)
            }
            Reply::Read { remote, len, begun } => {
                if self.continue_read(qp, io, &mut packet, &response, (remote, len, begun)).is_err()
                {
                    packet.syndrome = Syndrome::AccessError;
                    self.abandon_read(qp, io, &response);
                }
            }
        }
        Some(packet)
    }

    /// Makes `packet` the next response of a READ, and queues what remains.
    #[inline(never)]
    fn continue_read(
        &mut self,
        qp: &QpContext,
        io: &mut Io<'_>,
        packet: &mut Packet,
        response: &Response,
        (remote, len, begun): (RemoteAddr, u32, bool),
    ) -> Result<(), Refusal> {
        let here = len.min(qp.mtu);
        // XRC may have gone on to a request for another shared queue since it admitted this one.
        let pd = qp.domain.and_then(|_| io.tables.keys.pd_of(remote.rkey)).unwrap_or(qp.pd);
        let span = locate((qp, pd), io, (remote, here), Access::REMOTE_READ)?;
        if let Some(span) = span.filter(|_| io.tables.keys.may_fault)
            && let Err(unmapped @ Refusal::BadRemoteKey) =
                page_in(io, remote.rkey, span, here, Access::REMOTE_READ)
        {
            return Err(unmapped);
        }
        let memory = io.tables.keys.memory(qp.addressee);
        match response.may_be_stray {
            true => memory.gather_quietly(span.as_slice(), packet.payload.own()),
            false => memory.gather(span.as_slice(), packet.payload.own()),
        }
        self.reading.follow((qp, pd), io, packet, (remote, len, begun));
        packet.operation = match (begun, here == len) {
            (false, true) => Operation::ReadResponseOnly,
            (false, false) => Operation::ReadResponseFirst,
            (true, false) => Operation::ReadResponseMiddle,
            (true, true) => Operation::ReadResponseLast,
        };
        if here < len {
            self.responses.push_front(Response {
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
    fn abandon_read(&mut self, qp: &QpContext, io: &mut Io<'_>, response: &Response) {
        if !response.repeated {
            io.env.emit(Event::QpFailing(qp.handle, Some(Failure::KeyRevoked)));
            self.responses.clear();
            qp.raise(io, verbsim_verbs::AsyncEventKind::QpAccessError);
            self.has_failed = true;
        }
    }
}
