//! What an RC requester makes of responses, and of silence.

use verbsim_verbs::raw::SendOp;
use verbsim_verbs::{RnrTimer, WcStatus};

use crate::adapter::dma::Local;
use crate::adapter::{Discard, Qp, discard};
use crate::clock::Timer;
use crate::wire::{Operation, Packet, Syndrome, Traits};
use crate::world::Core;

const RNR_RETRY_FOR_EVER: u8 = 7;

impl Qp {
    #[inline(never)]
    pub(in crate::adapter) fn on_response(
        &mut self,
        core: &mut Core,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let sq = &self.requester;
        let ahead = u64::try_from(packet.psn.since(self.psn(sq.unacked)));
        let number = sq.unacked + ahead.map_err(|_| discard::OLD_ANSWER)?;
        if number >= sq.sent {
            return Err("it answers a packet that was never sent");
        }
        // An ACK covers its own PSN. Anything else covers only those before it.
        let is_ack = packet.operation == Operation::Ack && packet.syndrome == Syndrome::Ack;
        if !self.acknowledge(core, number + u64::from(is_ack)) {
            return self.on_implied_nak(core);
        }
        if is_ack || self.requester.started == 0 {
            return Ok(());
        }
        match packet.syndrome {
            Syndrome::Ack => self.on_fetched(core, packet),
            Syndrome::ReceiverNotReady(timer) => self.on_rnr_nak(core, timer),
            Syndrome::SequenceError => self.retry(core),
            Syndrome::InvalidRequest => self.fail_head(core, WcStatus::RemoteInvalidRequest),
            Syndrome::AccessError => self.fail_head(core, WcStatus::RemoteAccessError),
            Syndrome::OperationalError => self.fail_head(core, WcStatus::RemoteOperationError),
        }
        Ok(())
    }

    /// Takes the packets before `end` as delivered. It stops, and says false, at a READ or atomic,
    /// which only its own response completes.
    #[inline]
    fn acknowledge(&mut self, core: &mut Core, end: u64) -> bool {
        let sq = &self.requester;
        let mut reached = end;
        if sq.fetches > 0 {
            let covered = sq.queue.iter().take(sq.started).take_while(|wqe| wqe.first < end);
            reached =
                covered.filter(|wqe| wqe.is_fetch()).map(|wqe| wqe.first).next().unwrap_or(end);
        }
        if reached > sq.unacked {
            self.advance(core, reached);
        }
        reached.max(self.requester.unacked) >= end
    }

    #[inline]
    fn advance(&mut self, core: &mut Core, unacked: u64) {
        let sq = &mut self.requester;
        (sq.unacked, sq.next) = (unacked, sq.next.max(unacked));
        (sq.recovering, sq.was_not_ready) = (false, false);
        sq.skip_sent();
        self.refill_retries();
        self.restart_ack_timer(core);
        self.retire(core);
    }

    /// The responder has moved past a READ or atomic whose response never came.
    fn on_implied_nak(&mut self, core: &mut Core) -> Result<(), Discard> {
        let sq = &self.requester;
        if !sq.recovering && sq.next > sq.unacked {
            self.retry(core);
        }
        Err(discard::MISSING_RESPONSE)
    }

    /// The next packet of the response to the oldest request.
    #[inline(never)]
    fn on_fetched(&mut self, core: &mut Core, packet: &Packet) {
        let (number, wqe) = (self.requester.unacked, &self.requester.queue[0]);
        let offset = (number - wqe.first) * self.mtu() as u64;
        let old_value = packet.ext.operand.to_ne_bytes();
        let (bytes, suits) = if packet.operation == Operation::AtomicAck {
            (&old_value[..], wqe.is_fetch() && !matches!(wqe.op, SendOp::Read { .. }))
        } else {
            let expected = (wqe.len() - offset).min(self.mtu() as u64);
            let in_step = packet.payload.len() as u64 == expected
                && packet.operation.has(Traits::LAST) == (number + 1 == wqe.end);
            (&packet.payload[..], in_step && matches!(wqe.op, SendOp::Read { .. }))
        };
        if !suits {
            return self.fail_head(core, WcStatus::BadResponse);
        }
        if core.scatter(self.owner, Local { pd: self.pd, sges: &wqe.sges, offset }, bytes).is_none()
        {
            return self.fail_head(core, WcStatus::LocalProtectionError);
        }
        // A late response can arrive between going back and asking again. The rest must then be
        // asked for, and `next` is already there.
        self.advance(core, number + 1);
    }

    fn on_rnr_nak(&mut self, core: &mut Core, timer: RnrTimer) {
        let sq = &mut self.requester;
        // A duplicate of the NAK that it is already sitting out.
        if sq.paused_until > core.clock.now() {
            return;
        }
        if self.attr.rnr_retry != Some(RNR_RETRY_FOR_EVER) {
            let Some(left) = sq.rnr_retries_left.checked_sub(1) else {
                return self.fail_head(core, WcStatus::RnrRetryExceeded);
            };
            sq.rnr_retries_left = left;
        }
        (sq.paused_until, sq.was_not_ready) = (core.clock.now() + timer.duration(), true);
        core.note_rnr_wait(self.handle, timer);
        self.go_back();
    }

    pub(in crate::adapter) fn on_ack_timeout(&mut self, core: &mut Core) {
        if self.requester.ack_timer.rings(&mut core.clock, Timer::AckTimeout(self.handle)) {
            core.trace.counters.timeouts += 1;
            core.show_timeout(self.owner, self.qpn);
            self.retry(core);
        }
    }

    fn retry(&mut self, core: &mut Core) {
        let Some(left) = self.requester.retries_left.checked_sub(1) else {
            return self.fail_head(core, WcStatus::RetryExceeded);
        };
        self.requester.retries_left = left;
        self.go_back();
    }

    /// Go-back-N: everything from the oldest unacknowledged packet on is sent again.
    fn go_back(&mut self) {
        let sq = &mut self.requester;
        (sq.next, sq.awaited, sq.cursor, sq.recovering) = (sq.unacked, sq.unacked, 0, true);
        sq.ack_timer.cancel();
    }
}
