//! Turning requests into packets.

use verbsim_verbs::raw::{SendFlags, SendOp};
use verbsim_verbs::{AckTimeout, Instant, QpState, WcOpcode, WcStatus};

use super::{Requester, SendWqe, psn};
use crate::clock::{After, Timer};
use crate::env::Env;
use crate::fabric::LONGEST_TRAIN;
use crate::nic::Io;
use crate::nic::dma::Local;
use crate::nic::paging::{Need, Paging};
use crate::nic::qp::QpContext;
use crate::wire::{COALESCED, Label, Operation, Packet, Payload, Route, Slack, Transport};

/// A long message asks for an ACK this often, so that the timer sees its progress.
const ACK_REQUEST_INTERVAL: u32 = COALESCED;
/// Packets in flight must stay well within half the PSN space, or old would pass for new.
pub(super) const MOST_IN_FLIGHT: u64 = 1 << 22;
/// A shorter message is cheaper to copy twice.
const SHORTEST_LOAN: u64 = 512;

impl SendWqe {
    /// Sets the operation and the extended headers of the packet that starts `offset` bytes into it.
    #[inline(always)]
    pub(super) fn fill_headers(&self, packet: &mut Packet, offset: u64, is_last: bool) {
        use Operation::*;
        let (ext, mut trailer) = (&mut packet.ext, None);
        // Only, first, middle and last.
        let operations = match self.op {
            Some(SendOp::Send { imm: None }) => [SendOnly, SendFirst, SendMiddle, SendLast],
            Some(SendOp::Send { imm }) => {
                trailer = imm;
                [SendOnlyImm, SendFirst, SendMiddle, SendLastImm]
            }
            Some(SendOp::SendWithInvalidate { rkey }) => {
                trailer = Some(rkey.0);
                [SendOnlyInv, SendFirst, SendMiddle, SendLastInv]
            }
            Some(SendOp::Write { remote, imm }) => {
                trailer = imm;
                if offset == 0 {
                    (ext.remote, ext.dma_len) = (remote, self.len as u32);
                }
                let [only, last] =
                    imm.map_or([WriteOnly, WriteLast], |_| [WriteOnlyImm, WriteLastImm]);
                [only, WriteFirst, WriteMiddle, last]
            }
            // After a loss, a READ asks only for the rest.
            Some(SendOp::Read { remote }) => {
                (ext.remote, ext.dma_len) = (remote.offset(offset), (self.len - offset) as u32);
                [ReadRequest; 4]
            }
            Some(SendOp::CompareSwap { remote, compare, swap }) => {
                (ext.remote, ext.compare, ext.operand) = (remote, compare, swap);
                [CompareSwap; 4]
            }
            Some(SendOp::FetchAdd { remote, add }) => {
                (ext.remote, ext.operand) = (remote, add);
                [FetchAdd; 4]
            }
            _ => unreachable!("it has no packets"),
        };
        packet.operation = operations
            [if is_last { 3 * usize::from(offset > 0) } else { 1 + usize::from(offset > 0) }];
        if is_last {
            ext.imm = trailer.unwrap_or(0);
            if self.flags.contains(SendFlags::SOLICITED) {
                packet.solicited = self.opcode == WcOpcode::Send || trailer.is_some();
            }
        }
    }

    /// Sets the PSN, and the simulator's notes, of the packet with this number.
    #[inline(always)]
    pub(super) fn label(&self, packet: &mut Packet, qp: &QpContext, number: u64, retries: u8) {
        (packet.psn, packet.site) = (psn(qp, number), self.site);
        packet.has_follower = self.has_follower;
        let slack = Slack { retries, timeout: qp.attr.timeout.unwrap_or(AckTimeout(0)) };
        let (message, segment) = (self.message, (number - self.first) as u32);
        packet.label = Label { connection: qp.connection, message, segment, attempt: 0, slack };
    }

    /// Counts another transmission of a packet. A READ has one request, wherever that resumes.
    #[cold]
    fn count_resend(&mut self, segment: u32) -> u32 {
        let index = if self.is_fetch { 0 } else { segment as usize };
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
                wqe.is_fetch && qp.attr.max_rd_atomic.is_some_and(|most| self.fetches >= most);
            qp.state == QpState::Rts && !fenced && !too_deep
        };
        let in_window = self.next - self.unacked < MOST_IN_FLIGHT;
        if may_go && in_window { wqe.posted_at.max(self.paused_until) } else { Instant::MAX }
    }

    /// The addresses of the queue pair's next packet.
    pub(in crate::nic) fn next_route<'a>(&'a self, qp: &'a QpContext) -> &'a Route {
        &self.destinations.get(self.cursor).map_or(&qp.path, |dest| &dest.path).route
    }

    /// Whether it is RC's and has something to send, but awaits no answer that could time out.
    pub(in crate::nic) fn has_no_timer_to_run(&self, qp: &QpContext, now: Instant) -> bool {
        qp.transport == Transport::Rc && self.awaited <= self.unacked && self.ready_at(qp) <= now
    }

    /// Takes a turn on the link. The requests of one list leave as a train, since an adapter
    /// fetches them together.
    #[inline]
    pub(in crate::nic) fn send(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        match io.tables.keys.may_fault {
            true => crate::seldom(|| self.send_train::<true>(qp, io)),
            false => self.send_train::<false>(qp, io),
        }
    }

    #[inline(always)]
    fn send_train<const MAY_FAULT: bool>(&mut self, qp: &mut QpContext, io: &mut Io<'_>) {
        let (now, train_end) = (io.env.now(), io.env.now().after(LONGEST_TRAIN));
        while self.step::<MAY_FAULT>(qp, io)
            && io.fabric.free_at(qp.port) < train_end
            && self.ready_at(qp) <= now
        {}
    }

    /// Takes the send queue one step: a packet, a local operation or a failure. Says whether a
    /// train may go on.
    #[inline(always)]
    fn step<const MAY_FAULT: bool>(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> bool {
        let wqe = &mut self.queue[self.cursor];
        let has_follower = wqe.has_follower;
        if self.cursor == self.started {
            (wqe.first, wqe.end) = (self.numbered, self.numbered + u64::from(wqe.packets));
            (wqe.message, self.numbered) = (qp.messages, wqe.end);
            qp.messages += 1;
            self.started += 1;
            self.fetches += u8::from(wqe.is_fetch);
        }
        let is_local = wqe.packets == 0;
        let done = if is_local {
            execute(qp, io, wqe)
        } else {
            match if MAY_FAULT { self.page_in(qp, io) } else { Paging::Present } {
                Paging::Present => self.send_packet(qp, io),
                Paging::Until(_) => return false,
                Paging::Unmapped => Err(WcStatus::LocalProtectionError),
            }
        };
        match done {
            Ok(()) => self.skip_sent(),
            Err(status) => self.queue[self.cursor].error = Some(status),
        }
        // What RC has just sent is finished only by an answer.
        if is_local || done.is_err() || qp.transport != Transport::Rc {
            self.retire(qp, io);
        }
        has_follower && !self.has_failed
    }

    /// A fault holds up the send queue. What a READ or atomic will fill is faulted in before it is sent.
    #[cold]
    fn page_in(&mut self, qp: &QpContext, io: &Io<'_>) -> Paging {
        let wqe = &mut self.queue[self.cursor];
        let offset = (self.next - wqe.first) * u64::from(qp.mtu);
        let len = if wqe.is_fetch { wqe.len } else { qp.mtu.into() };
        let need = Need { len, writes: wqe.is_fetch, now: io.env.now() };
        let paging =
            io.tables.keys.page_in_local(Local { pd: qp.pd, sges: &wqe.sges, offset }, need);
        if let Paging::Until(time) = paging {
            wqe.posted_at = time;
        }
        paging
    }

    #[inline(always)]
    fn send_packet(&mut self, qp: &mut QpContext, io: &mut Io<'_>) -> Result<(), WcStatus> {
        let (number, index) = (self.next, self.cursor);
        let wqe = &mut self.queue[index];
        let segment = (number - wqe.first) as u32;
        let offset = u64::from(segment) * u64::from(qp.mtu);
        let next = if wqe.is_fetch { wqe.end } else { number + 1 };
        let mut packet = qp.new_packet(io);
        if !wqe.is_fetch && !Self::load_payload(qp, io, wqe, offset, &mut packet.payload) {
            io.fabric.recycle(packet);
            return Err(WcStatus::LocalProtectionError);
        }
        wqe.fill_headers(&mut packet, offset, next == wqe.end);
        wqe.label(&mut packet, qp, number, self.retries_left);
        let wants_answer = next == wqe.end || (segment + 1).is_multiple_of(ACK_REQUEST_INTERVAL);

        let mut target = qp.path.target;
        if number < self.sent {
            packet.label.attempt = wqe.count_resend(segment);
            io.env.trace.counters.retransmits += 1;
        }
        (self.next, self.sent) = (next, self.sent.max(next));
        if let Some(dest) = self.destinations.get(index) {
            if qp.transport == Transport::Ud {
                (packet.route, packet.dest_qpn, target) =
                    (dest.path.route, dest.qpn, dest.path.target);
            }
            let own = qp.attr.qkey.unwrap_or_default();
            packet.ext.qkey = if dest.qkey.is_controlled() { own } else { dest.qkey };
        }
        if !qp.transport.is_reliable() {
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
        wqe: &mut SendWqe,
        offset: u64,
        into: &mut Payload,
    ) -> bool {
        let len = (wqe.len - offset).min(u64::from(qp.mtu)) as usize;
        if wqe.inline.is_empty() {
            let from = Local { pd: qp.pd, sges: &wqe.sges, offset };
            let (keys, lender) = (&io.tables.keys, &mut wqe.lender);
            // An unreliable request completes before its packets arrive.
            let may_lend = wqe.len >= SHORTEST_LOAN && qp.transport.is_reliable();
            return may_lend && keys.lend(qp.owner, from, len, lender, into)
                || keys.gather(qp.owner, from, len, into.own()).is_some();
        }
        into.own().extend_from_slice(&wqe.inline[offset as usize..][..len]);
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

/// Carries out a request that has no packets, unless the post already found fault with it.
#[cold]
fn execute(qp: &QpContext, io: &mut Io<'_>, wqe: &SendWqe) -> Result<(), WcStatus> {
    wqe.error.map_or(Ok(()), Err)?;
    let executed = match &wqe.op {
        Some(SendOp::BindMw(bind)) => io.tables.keys.bind(qp.pd, qp.handle, bind),
        Some(SendOp::LocalInvalidate { rkey }) => {
            io.tables.keys.invalidate(qp.pd, *rkey, qp.handle)
        }
        _ => Some(()),
    };
    executed.ok_or(WcStatus::MwBindError)
}
