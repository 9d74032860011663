//! The responder: what a queue pair does with the requests that reach it.

mod datagram;
mod execute;
mod receive;
mod reply;
mod tear;

use std::collections::VecDeque;

pub(crate) use receive::{RecvQueue, RecvWqe};
pub(super) use reply::ACK_COALESCING;
use reply::{Reply, Response};
use verbsim_verbs::{AsyncEventKind, Psn, QpCaps, QpState, RemoteAddr, WcStatus};

use super::qp::QpContext;
use super::xrc::find_srq;
use super::{Io, Tables};
use crate::outbox::Event;
use crate::profile::Habits;
use crate::wire::{Discard, Operation, Packet, Syndrome, Traits, Transport};

#[derive(Default)]
pub(super) struct Responder {
    pub receives: RecvQueue,
    pub expected_psn: Psn,
    /// Messages completed.
    msn: u32,
    message: Message,
    /// A NAK has gone out for `expected_psn`, so later packets are discarded in silence.
    nak_sent: bool,
    heard_from_peer: bool,
    /// It has met a fatal error, and the queue pair has yet to follow.
    has_failed: bool,
    /// What is to be sent, in the order of the requests.
    responses: VecDeque<Response>,
    /// The last `max_dest_rd_atomic` READs and atomics. Only their duplicates are answered.
    fetches: VecDeque<Fetch>,
    reading: tear::Reading,
}

struct Fetch {
    psn: Psn,
    packets: u32,
    reply: Reply,
}

/// The message that is arriving.
#[derive(Debug, Clone, Copy, Default)]
enum Message {
    #[default]
    None,
    Send {
        received: u64,
        /// The number of its latest packet, among all of the run's.
        latest: u64,
    },
    Write {
        remote: RemoteAddr,
        len: u32,
        received: u32,
        latest: u64,
    },
}

/// Why a request in sequence was not executed.
#[derive(Debug, Clone, Copy)]
enum Refusal {
    NotReady,
    /// It must come again when its pages are there.
    PageFault,
    /// An opcode out of order, a wrong length, or an operation that the queue pair does not permit.
    Invalid(Discard),
    /// A misaligned atomic, or one READ or atomic too many.
    Excessive(Discard),
    BadRemoteKey,
    /// The claimed receive could not take it.
    Receive(WcStatus),
}

impl Refusal {
    fn reason(self) -> Discard {
        match self {
            Self::NotReady => Discard::NoReceive,
            Self::PageFault => Discard::PageFault,
            Self::Invalid(reason) | Self::Excessive(reason) => reason,
            Self::BadRemoteKey => Discard::BadRemoteKey,
            Self::Receive(WcStatus::LocalLengthError) => Discard::ReceiveTooShort,
            Self::Receive(WcStatus::LocalProtectionError) => Discard::BadReceiveKey,
            Self::Receive(_) => Discard::UnusableKey,
        }
    }
}

impl Responder {
    pub fn new(caps: &QpCaps) -> Self {
        Self { receives: RecvQueue::new(caps.max_recv_wr, caps.max_recv_sge), ..Self::default() }
    }

    /// Says whether the queue pair must now go to ERR.
    #[inline(always)]
    pub fn take_failure(&mut self) -> bool {
        self.has_failed && std::mem::take(&mut self.has_failed)
    }

    #[inline(always)]
    pub fn on_request(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if qp.transport != Transport::Rc || io.tables.keys.may_fault || io.holds_writes() {
            return self.on_uncommon_request(qp, io, packet);
        }
        self.hear_from_peer(qp, io);
        self.on_reliable_request::<false>(qp, io, packet)
    }

    /// Keeps the other transports, paging and torn WRITEs out of the code of plain RC.
    #[inline(never)]
    fn on_uncommon_request(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if qp.transport == Transport::Ud {
            return self.on_datagram(qp, io, packet);
        }
        if io.holds_writes()
            && (!packet.operation.has(Traits::WRITE) || packet.operation.has(Traits::IMM))
        {
            io.land(qp.handle);
        }
        self.hear_from_peer(qp, io);
        match qp.transport {
            Transport::Uc => return self.on_unreliable_request(qp, io, packet),
            Transport::Xrc => self.select_srq(qp, io, packet)?,
            _ => {}
        }
        self.on_reliable_request::<true>(qp, io, packet)
    }

    #[inline(always)]
    fn hear_from_peer(&mut self, qp: &QpContext, io: &mut Io<'_>) {
        if !self.heard_from_peer {
            self.heard_from_peer = true;
            if qp.state == QpState::Rtr {
                crate::seldom(|| qp.raise(io, AsyncEventKind::CommEstablished));
            }
        }
    }

    #[inline(always)]
    fn on_reliable_request<const MAY_FAULT: bool>(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if packet.psn == self.expected_psn {
            return self.on_expected::<MAY_FAULT>(qp, io, packet);
        }
        if packet.is_coalesced {
            self.expected_psn = packet.psn;
            return self.on_coalesced(qp, io, packet);
        }
        if packet.psn.since(self.expected_psn) < 0 {
            return self.on_duplicate(qp, io, packet);
        }
        if !std::mem::replace(&mut self.nak_sent, true) {
            self.reply(qp, io, packet, self.expected_psn, Reply::Ack(Syndrome::SequenceError));
        }
        Err(Discard::PsnAhead)
    }

    #[inline(never)]
    fn on_coalesced(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        self.on_expected::<false>(qp, io, packet)
    }

    /// Has the receiving half of XRC act for the shared queue that the expected request names.
    fn select_srq(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let (domain, Tables { srqs, xrcds, .. }) =
            (qp.domain.ok_or(Discard::OtherType)?, &*io.tables);
        if packet.psn != self.expected_psn {
            return Ok(());
        }
        let is_free =
            matches!(self.message, Message::None) && self.receives.oldest_serial().is_none();
        let found = packet.srq_number().and_then(|number| find_srq((srqs, xrcds), domain, number));
        let Some((srq, cq)) = found.filter(|(srq, _)| is_free || qp.srq == Some(*srq)) else {
            return Err(self.refuse(qp, io, packet, Refusal::Invalid(Discard::NoSuchSrq)));
        };
        (qp.addressee, qp.pd, qp.recv_cq, qp.srq) = (srqs.owner(srq), srqs[srq].pd, cq, Some(srq));
        Ok(())
    }

    #[inline(always)]
    fn on_expected<const MAY_FAULT: bool>(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        self.nak_sent = false;
        let traits = packet.operation.traits();
        if !traits.intersects(Traits::SEND | Traits::WRITE) {
            return self.on_fetch(qp, io, packet);
        }
        self.store::<MAY_FAULT>(qp, io, packet)
            .map_err(|refusal| self.refuse(qp, io, packet, refusal))?;
        self.expected_psn += 1;
        self.msn = (self.msn + u32::from(traits.contains(Traits::LAST))) & 0xFF_FFFF;
        if packet.ack_request {
            self.acknowledge_request(qp, io, packet);
        }
        Ok(())
    }

    /// Answers a READ or atomic, and notes it for its duplicates.
    #[inline(never)]
    fn on_fetch(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let reply = self.fetch(qp, io, packet).map_err(|it| self.refuse(qp, io, packet, it))?;
        let (psn, packets) = (packet.psn, reply.packets(qp.mtu));
        if self.fetches.len() >= qp.attr.max_dest_rd_atomic.unwrap_or(0).into() {
            self.fetches.pop_front();
        }
        self.fetches.push_back(Fetch { psn, packets, reply });
        (self.expected_psn, self.msn) = (psn + packets, (self.msn + 1) & 0xFF_FFFF);
        let may_tear = io.env.faults.has_timing() && matches!(reply, Reply::Read { .. });
        // READs of one queue pair keep their order, so one that waits behind another stays whole.
        let is_alone = may_tear && self.fetches_in_hand() == 0;
        qp.reads += u64::from(may_tear);
        self.reply(qp, io, packet, psn, reply);
        if is_alone && let Some(delay) = self.reading.read_early(qp, io, packet) {
            self.delay_last_response(delay);
        }
        Ok(())
    }

    /// The one place where an RC refusal becomes a NAK, and an event or a completion.
    #[cold]
    fn refuse(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
        refusal: Refusal,
    ) -> Discard {
        let (syndrome, event) = match refusal {
            Refusal::NotReady | Refusal::PageFault => {
                (Syndrome::ReceiverNotReady(qp.attr.min_rnr_timer.unwrap_or_default()), None)
            }
            Refusal::Invalid(_) => (Syndrome::InvalidRequest, Some(AsyncEventKind::QpRequestError)),
            Refusal::Excessive(_) => {
                (Syndrome::InvalidRequest, Some(AsyncEventKind::QpAccessError))
            }
            Refusal::BadRemoteKey => (Syndrome::AccessError, Some(AsyncEventKind::QpAccessError)),
            Refusal::Receive(WcStatus::LocalLengthError) => (Syndrome::InvalidRequest, None),
            Refusal::Receive(WcStatus::LocalAccessError) => (Syndrome::AccessError, None),
            Refusal::Receive(_) => (Syndrome::OperationalError, None),
        };
        self.nak_sent = true;
        self.reply(qp, io, packet, packet.psn, Reply::Ack(syndrome));
        if let Refusal::Receive(status) = refusal {
            self.receives.fail(qp, io, status);
        }
        if let Some(kind) = event.filter(|_| !qp.model.does(Habits::REFUSES_QUIETLY)) {
            qp.raise(io, kind);
        }
        if matches!(refusal, Refusal::NotReady) {
            io.env.emit(Event::NotReady(qp.handle));
        } else if matches!(refusal, Refusal::PageFault) {
            io.env.emit(Event::PageFault(qp.handle));
        } else {
            let (packet, reason) = (packet.into(), refusal.reason());
            io.env.emit(Event::RefusedForGood { qp: qp.handle, packet, reason });
            self.has_failed = true;
        }
        refusal.reason()
    }

    /// Nothing is executed twice but a READ.
    #[inline(never)]
    fn on_duplicate(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if packet.operation.traits().intersects(Traits::SEND | Traits::WRITE) {
            if packet.ack_request {
                let latest = self.expected_psn - 1;
                self.reply(qp, io, packet, latest, Reply::Ack(Syndrome::Ack));
            }
            return Err(Discard::Duplicate);
        }
        let covers =
            |fetch: &&Fetch| (0..fetch.packets as i32).contains(&packet.psn.since(fetch.psn));
        let original = self.fetches.iter().rfind(covers).map(|fetch| fetch.reply);
        let reply = match (original, packet.operation) {
            (Some(Reply::Read { .. }), Operation::ReadRequest) => Reply::read(packet),
            (Some(saved @ Reply::Atomic(_)), Operation::CompareSwap | Operation::FetchAdd) => saved,
            _ => return Err(Discard::ForgottenFetch),
        };
        self.reply_again(qp, io, packet, reply);
        Ok(())
    }

    /// UC drops a message that has a gap, and starts afresh at the next one, whatever its PSN. A
    /// receive that was partly filled is used again.
    #[inline(never)]
    fn on_unreliable_request(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let in_sequence = packet.psn == self.expected_psn;
        if packet.operation.has(Traits::FIRST) || !in_sequence {
            self.message = Message::None;
        }
        self.expected_psn = packet.psn + 1;
        let Err(refusal) = self.store::<true>(qp, io, packet) else { return Ok(()) };
        self.message = Message::None;
        if let Refusal::Receive(status @ WcStatus::LocalProtectionError) = refusal {
            self.receives.fail(qp, io, status);
            self.has_failed = true;
        }
        Err(refusal.reason())
    }
}
