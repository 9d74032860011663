//! Turning requests into packets.

use verbsim_verbs::raw::{SendFlags, SendOp};
use verbsim_verbs::{Instant, QpState, WcStatus};

use super::{Requester, SendWqe, psn};
use crate::clock::Timer;
use crate::env::Env;
use crate::nic::Io;
use crate::nic::device::MAX_MESSAGE;
use crate::nic::dma::Local;
use crate::nic::qp::QpContext;
use crate::wire::{Label, Operation, Packet, Traits, Transport};

/// A long message asks for an ACK this often, so that the timer sees its progress.
const ACK_REQUEST_INTERVAL: u32 = 16;
/// Packets in flight must stay well within half the PSN space, or old would pass for new.
const MOST_IN_FLIGHT: u64 = 1 << 22;

impl SendWqe {
    /// The operation of one of its packets.
    #[inline(always)]
    fn operation(&self, first: bool, last: bool) -> Operation {
        use Operation::*;
        let [only, opening, middle, closing] = match self.op {
            SendOp::Send { imm: None } => [SendOnly, SendFirst, SendMiddle, SendLast],
            SendOp::Send { imm: Some(_) } => [SendOnlyImm, SendFirst, SendMiddle, SendLastImm],
            SendOp::SendWithInvalidate { .. } => [SendOnlyInv, SendFirst, SendMiddle, SendLastInv],
            SendOp::Write { imm: None, .. } => [WriteOnly, WriteFirst, WriteMiddle, WriteLast],
            SendOp::Write { imm: Some(_), .. } => {
                [WriteOnlyImm, WriteFirst, WriteMiddle, WriteLastImm]
            }
            SendOp::CompareSwap { .. } => [CompareSwap; 4],
            SendOp::FetchAdd { .. } => [FetchAdd; 4],
            _ => [ReadRequest; 4],
        };
        match (first, last) {
            (true, true) => only,
            (true, false) => opening,
            (false, false) => middle,
            (false, true) => closing,
        }
    }

    /// Fills the extended headers of the packet that starts `offset` bytes into it.
    #[inline(always)]
    fn fill_headers(&self, packet: &mut Packet, offset: u64) {
        let (traits, ext) = (packet.operation.traits(), &mut packet.ext);
        let mut trailer = None;
        match self.op {
            SendOp::Send { imm } => trailer = imm,
            SendOp::SendWithInvalidate { rkey } => trailer = Some(rkey.0),
            SendOp::Write { remote, imm } => {
                trailer = imm;
                if traits.contains(Traits::RETH) {
                    (ext.remote, ext.dma_len) = (remote, self.len() as u32);
                }
            }
            // After a loss, a READ asks only for the rest.
            SendOp::Read { remote } => {
                (ext.remote, ext.dma_len) = (remote.offset(offset), (self.len() - offset) as u32);
            }
            SendOp::CompareSwap { remote, compare, swap } => {
                (ext.remote, ext.compare, ext.operand) = (remote, compare, swap);
            }
            SendOp::FetchAdd { remote, add } => (ext.remote, ext.operand) = (remote, add),
            _ => {}
        }
        if traits.contains(Traits::LAST) {
            ext.imm = trailer.unwrap_or(0);
            let completes_receive = traits.intersects(Traits::SEND | Traits::IMM);
            packet.solicited = completes_receive && self.flags.contains(SendFlags::SOLICITED);
        }
    }

    /// Counts another transmission of a packet. A READ has one request, wherever that resumes.
    #[cold]
    fn count_resend(&mut self, segment: u32) -> u32 {
        let index = if self.is_fetch() { 0 } else { segment as usize };
        if self.resends.len() <= index {
            self.resends.resize(index + 1, 0);
        }
        self.resends[index] += 1;
        self.resends[index]
    }
}

impl Requester {
    /// When the send queue can next move, unless something happens first.
    #[inline(always)]
    pub(in crate::nic) fn ready_at(&self, qp: &QpContext) -> Instant {
        let Some(wqe) = self.queue.get(self.cursor) else { return Instant::MAX };
        let may_go = if self.cursor < self.started {
            wqe.error.is_none()
        } else {
            let fenced = wqe.flags.contains(SendFlags::FENCE) && self.fetches > 0;
            let too_deep =
                wqe.is_fetch() && qp.attr.max_rd_atomic.is_some_and(|most| self.fetches >= most);
            qp.state == QpState::Rts && !fenced && !too_deep
        };
        let in_window = self.next - self.unacked < MOST_IN_FLIGHT;
        if may_go && in_window { wqe.posted_at.max(self.paused_until) } else { Instant::MAX }
    }

    /// Takes the send queue one step: a packet, a local operation or a failure.
    #[inline]
    pub(in crate::nic) fn send(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        let index = self.cursor;
        let started = if index == self.started { self.start(qp, io) } else { Ok(()) };
        let wqe = &self.queue[index];
        let has_packets = wqe.first < wqe.end;
        match started.and_then(|()| if has_packets { self.send_packet(qp, io) } else { Ok(()) }) {
            Ok(()) => self.skip_sent(),
            Err(status) => self.queue[index].error = Some(status),
        }
        let head = &self.queue[0];
        if head.error.is_some() || head.end <= self.unacked {
            self.retire(qp, io);
        }
    }

    /// Numbers the next request's packets, or executes it if it has none.
    #[inline(always)]
    fn start(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> Result<(), WcStatus> {
        let packets = Self::check_request(qp, io, &self.queue[self.started]);
        let wqe = &mut self.queue[self.started];
        (wqe.first, wqe.end, wqe.message) =
            (self.numbered, self.numbered + packets.unwrap_or(0), qp.messages);
        qp.messages += 1;
        self.numbered = wqe.end;
        self.started += 1;
        self.fetches += u8::from(wqe.is_fetch());
        packets?;
        let executed = match &wqe.op {
            SendOp::BindMw(bind) => io.tables.keys.bind(qp.pd, qp.handle, bind),
            SendOp::LocalInvalidate { rkey } => io.tables.keys.invalidate(qp.pd, *rkey, None),
            _ => Some(()),
        };
        executed.ok_or(WcStatus::MwBindError)
    }

    /// How many packet numbers a request takes, if this queue pair can carry it out.
    #[inline(always)]
    fn check_request(qp: &QpContext, io: &Io<'_>, wqe: &SendWqe) -> Result<u64, WcStatus> {
        if let Some(status) = wqe.error {
            return Err(status);
        }
        let fits =
            |most: u64| if wqe.len() <= most { Ok(()) } else { Err(WcStatus::LocalLengthError) };
        match (qp.transport, wqe.op) {
            (Transport::Ud, SendOp::Send { .. }) => {
                fits(io.env.topology[qp.port].link.mtu.bytes() as u64).map(|()| 1)
            }
            (Transport::Rc | Transport::Uc, SendOp::BindMw(_) | SendOp::LocalInvalidate { .. }) => {
                Ok(0)
            }
            (Transport::Rc, SendOp::CompareSwap { .. } | SendOp::FetchAdd { .. }) => {
                if wqe.len() == 8 { Ok(1) } else { Err(WcStatus::LocalLengthError) }
            }
            (Transport::Rc | Transport::Uc, SendOp::Send { .. } | SendOp::Write { .. })
            | (Transport::Rc, SendOp::SendWithInvalidate { .. } | SendOp::Read { .. }) => {
                fits(MAX_MESSAGE)?;
                Ok((wqe.len().saturating_sub(1) >> qp.mtu.trailing_zeros()) + 1)
            }
            _ => Err(WcStatus::LocalQpOperationError),
        }
    }

    #[inline(always)]
    fn send_packet(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> Result<(), WcStatus> {
        let (number, index) = (self.next, self.cursor);
        let wqe = &self.queue[index];
        let segment = (number - wqe.first) as u32;
        let offset = u64::from(segment) * u64::from(qp.mtu);
        let next = if wqe.is_fetch() { wqe.end } else { number + 1 };
        let mut packet = qp.new_packet(io, wqe.operation(segment == 0, next == wqe.end));
        if !wqe.is_fetch() && !Self::load_payload(qp, io, wqe, offset, &mut packet.payload) {
            io.fabric.recycle(packet);
            return Err(WcStatus::LocalProtectionError);
        }
        wqe.fill_headers(&mut packet, offset);
        (packet.psn, packet.site) = (psn(qp, number), wqe.site);
        packet.label =
            Label { connection: qp.connection, message: wqe.message, segment, attempt: 0 };
        let wants_answer = next == wqe.end || (segment + 1).is_multiple_of(ACK_REQUEST_INTERVAL);

        let mut target = qp.path.target;
        if number < self.sent {
            packet.label.attempt = self.queue[index].count_resend(segment);
            io.env.trace.counters.retransmits += 1;
        }
        (self.next, self.sent) = (next, self.sent.max(next));
        if let Some(dest) = self.destinations.get(index) {
            (packet.route, packet.dest_qpn, target) = (dest.path.route, dest.qpn, dest.path.target);
            let own = qp.attr.qkey.unwrap_or_default();
            packet.ext.qkey = if dest.qkey.is_controlled() { own } else { dest.qkey };
        }
        if qp.transport != Transport::Rc {
            self.unacked = next;
        } else if wants_answer {
            (packet.ack_request, self.awaited) = (true, next);
            if !self.ack_timer.is_set() {
                self.restart_ack_timer(qp, io.env);
            }
        }
        io.fabric.transmit(io.env, packet, target);
        Ok(())
    }

    /// Memory is read now, and again for each retransmission. Says whether the keys allowed it.
    #[inline(always)]
    fn load_payload(
        qp: &QpContext,
        io: &Io<'_>,
        wqe: &SendWqe,
        offset: u64,
        into: &mut Vec<u8>,
    ) -> bool {
        let len = (wqe.len() - offset).min(u64::from(qp.mtu)) as usize;
        if wqe.inline.is_empty() {
            let from = Local { pd: qp.pd, sges: &wqe.sges, offset };
            return io.tables.keys.gather(qp.owner, from, len, into).is_some();
        }
        into.extend_from_slice(&wqe.inline[offset as usize..][..len]);
        true
    }

    /// The timer runs while a packet that asked for an answer has none.
    #[inline]
    pub(super) fn restart_ack_timer(&mut self, qp: &QpContext, env: &mut Env) {
        match qp.attr.timeout.and_then(|code| code.duration()) {
            Some(wait) if self.awaited > self.unacked => {
                let due = env.now() + wait;
                self.ack_timer.set(&mut env.clock, due, Timer::AckTimeout(qp.handle));
            }
            _ => self.ack_timer.cancel(),
        }
    }

    /// Moves the cursor past the started requests that have nothing left to send.
    #[inline(always)]
    pub(super) fn skip_sent(&mut self) {
        while self.cursor < self.started {
            let wqe = &self.queue[self.cursor];
            if wqe.end > self.next || wqe.error.is_some() {
                return;
            }
            self.cursor += 1;
        }
    }
}
