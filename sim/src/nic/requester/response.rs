//! What an RC requester makes of responses, and of silence.

use verbsim_verbs::{RnrTimer, WcOpcode, WcStatus};

use super::{Requester, psn};
use crate::clock::Timer;
use crate::nic::Io;
use crate::nic::dma::Local;
use crate::nic::paging::{Need, Paging};
use crate::nic::qp::QpContext;
use crate::outbox::Event;
use crate::profile::Habits;
use crate::wire::{Discard, Operation, Packet, Syndrome, Traits};
use crate::{Adapter, observe};

const RNR_RETRY_FOR_EVER: u8 = 7;

impl Requester {
    #[inline(never)]
    pub(in crate::nic) fn on_response(
        &mut self,
        qp: &mut QpContext,
        io: &mut Io<'_>,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let ahead = u64::try_from(packet.psn.since(psn(qp, self.unacked)));
        let number = self.unacked + ahead.map_err(|_| Discard::OldAnswer)?;
        if number >= self.sent {
            return Err(Discard::UnsentAnswer);
        }
        // An ACK covers its own PSN. Anything else covers only those before it.
        let is_ack = packet.operation == Operation::Ack && packet.syndrome == Syndrome::Ack;
        if !self.acknowledge(qp, io, number + u64::from(is_ack)) && !self.has_failed {
            return self.on_implied_nak(qp, io);
        }
        if is_ack || self.started == 0 || self.has_failed {
            return Ok(());
        }
        match packet.syndrome {
            Syndrome::Ack => self.on_fetched(qp, io, packet),
            Syndrome::ReceiverNotReady(timer) => self.on_rnr_nak(qp, io, timer),
            Syndrome::SequenceError => {
                io.tables.counters[qp.port].packet_seq_err += 1;
                self.retry(qp, io);
            }
            Syndrome::InvalidRequest => self.fail_head(qp, io, WcStatus::RemoteInvalidRequest),
            Syndrome::AccessError => self.fail_head(qp, io, WcStatus::RemoteAccessError),
            Syndrome::OperationalError => self.fail_head(qp, io, WcStatus::RemoteOperationError),
        }
        Ok(())
    }

    /// Takes the packets before `end` as delivered. It stops, and says false, at a READ or atomic,
    /// which only its own response completes.
    #[inline]
    fn acknowledge(&mut self, qp: &mut QpContext, io: &mut Io<'_>, end: u64) -> bool {
        let mut reached = end;
        if self.fetches > 0 {
            let covered = self.queue.iter().take(self.started).take_while(|wqe| wqe.first < end);
            reached = covered.filter(|wqe| wqe.is_fetch).map(|wqe| wqe.first).next().unwrap_or(end);
        }
        if reached > self.unacked {
            self.advance(qp, io, reached);
        }
        reached.max(self.unacked) >= end
    }

    #[inline]
    fn advance(&mut self, qp: &mut QpContext, io: &mut Io<'_>, unacked: u64) {
        (self.unacked, self.next) = (unacked, self.next.max(unacked));
        (self.recovering, self.was_not_ready) = (false, false);
        self.skip_sent();
        self.refill_retries(qp);
        self.restart_ack_timer(qp, io.env);
        self.retire(qp, io);
    }

    /// The responder has moved past a READ or atomic whose response never came.
    fn on_implied_nak(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> Result<(), Discard> {
        if !self.recovering && self.next > self.unacked {
            io.tables.counters[qp.port].implied_nak_seq_err += 1;
            self.retry(qp, io);
        }
        Err(Discard::MissingResponse)
    }

    /// The next packet of the response to the oldest request.
    #[inline(never)]
    fn on_fetched(&mut self, qp: &mut QpContext, io: &mut Io<'_>, packet: &Packet) {
        let (number, wqe) = (self.unacked, &self.queue[0]);
        let offset = (number - wqe.first) * u64::from(qp.mtu);
        let old_value = packet.ext.operand.to_ne_bytes();
        let (bytes, suits) = if packet.operation == Operation::AtomicAck {
            (&old_value[..], wqe.is_fetch && wqe.opcode != WcOpcode::Read)
        } else {
            let expected = (wqe.len - offset).min(u64::from(qp.mtu));
            let in_step = packet.payload.len() as u64 == expected
                && packet.operation.has(Traits::LAST) == (number + 1 == wqe.end);
            (&packet.payload[..], in_step && wqe.opcode == WcOpcode::Read)
        };
        if !suits {
            return self.fail_head(qp, io, WcStatus::BadResponse);
        }
        let (keys, into) = (&mut io.tables.keys, Local { pd: qp.pd, sges: &wqe.sges, offset });
        let is_guarded = keys.guards.are_active();
        let found =
            is_guarded.then(|| keys.before_filling((wqe.serial, io.env.now()), into, bytes));
        let need = || Need { len: bytes.len() as u64, writes: true, now: io.env.now() };
        if keys.may_fault && keys.page_in_local(into, need()) == Paging::Unmapped
            || keys.scatter(qp.owner, into, bytes).is_none()
        {
            return self.fail_head(qp, io, WcStatus::LocalProtectionError);
        }
        io.note_trespass(found.flatten(), || wqe.request(qp));
        // A late response can arrive between going back and asking again. The rest must then be
        // asked for, and `next` is already there.
        self.advance(qp, io, number + 1);
    }

    fn on_rnr_nak(&mut self, qp: &mut QpContext, io: &mut Io<'_>, timer: RnrTimer) {
        io.tables.counters[qp.port].rnr_nak_retry_err += 1;
        // A duplicate of the NAK that it is already sitting out.
        if self.paused_until > io.env.now() {
            return;
        }
        if qp.attr.rnr_retry != Some(RNR_RETRY_FOR_EVER) {
            let Some(left) = self.rnr_retries_left.checked_sub(1) else {
                return self.fail_head(qp, io, WcStatus::RnrRetryExceeded);
            };
            self.rnr_retries_left = left;
        }
        (self.paused_until, self.was_not_ready) = (io.env.now() + timer.duration(), true);
        io.env.emit(Event::RnrWait(qp.handle, timer));
        self.go_back();
    }

    pub(in crate::nic) fn on_ack_timeout(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        if self.ack_timer.rings(&mut io.env.clock, Timer::AckTimeout(qp.handle)) {
            io.env.trace.counters.timeouts += 1;
            io.tables.counters[qp.port].local_ack_timeout_err += 1;
            io.env.show(|topology| {
                let (device, qpn) = (qp.owner.device, qp.qpn);
                let (host, adapter) = (topology.host_name(device), Adapter::of(topology, device));
                observe::Event::TimedOut { host, adapter, qpn }
            });
            self.retry(qp, io);
        }
    }

    fn retry(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        let Some(left) = self.retries_left.checked_sub(1) else {
            return self.fail_head(qp, io, WcStatus::RetryExceeded);
        };
        if qp.attr.retry_count != Some(7) || !qp.model.does(Habits::RETRIES_FOR_EVER) {
            self.retries_left = left;
        }
        self.go_back();
    }

    /// Go-back-N: everything from the oldest unacknowledged packet on is sent again.
    fn go_back(&mut self) {
        (self.next, self.awaited, self.cursor, self.recovering) =
            (self.unacked, self.unacked, 0, true);
        self.ack_timer.cancel();
    }
}
