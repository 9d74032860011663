//! Queue pairs: a context, a requester and a responder, which take turns and fail together.

mod congestion;
mod context;
mod modify;
mod rate;

use std::ops::Deref;

pub(super) use context::QpContext;
use verbsim_verbs::{AsyncEventKind, Gid, Lid, QpAttr, QpState};

use super::requester::Requester;
use super::responder::{RecvQueue, Responder};
use super::{Io, Room};
use crate::clock::{Alarm, Timer};
use crate::env::Env;
use crate::id::{Caller, PortId, XrcdHandle};
use crate::outbox::{Audience, Event};
use crate::topology::Target;
use crate::wire::{Discard, Packet, Traits, Transport};

/// It dereferences to its context.
pub(crate) struct Qp {
    pub(super) context: QpContext,
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    pub groups: Vec<(Gid, Lid)>,
    /// The contexts that have the receiving half of XRC, each with the opening that it came through.
    pub(super) holders: Vec<(Caller, XrcdHandle)>,
    pub unacked_events: i64,
    in_rotation: bool,
    doorbell: Alarm,
    /// It has none until it meets congestion.
    control: Option<Box<congestion::Control>>,
}

impl Deref for Qp {
    type Target = QpContext;

    #[inline(always)]
    fn deref(&self) -> &QpContext {
        &self.context
    }
}

impl Qp {
    pub(super) fn new(context: QpContext) -> Self {
        let responder = Responder::new(&context.caps);
        let (requester, groups, holders, unacked_events, in_rotation, doorbell, control) =
            Default::default();
        Self {
            context,
            requester,
            responder,
            groups,
            holders,
            unacked_events,
            in_rotation,
            doorbell,
            control,
        }
    }

    pub fn requester(&self) -> &Requester {
        &self.requester
    }

    /// With a shared queue, it has at most the one receive that the arriving message fills.
    pub fn receives(&self) -> &RecvQueue {
        &self.responder.receives
    }

    pub(super) fn send_room(&self) -> Room {
        let open = matches!(self.state, QpState::Rts | QpState::Sqd);
        Room { open, slots: self.caps.max_send_wr, used: self.requester.slots_used() }
    }

    pub(super) fn receive_room(&self) -> Room {
        self.receives().room(!matches!(self.state, QpState::Reset | QpState::Error))
    }

    #[inline(always)]
    pub(super) fn is_in_rotation(&self) -> bool {
        self.in_rotation
    }

    #[inline(always)]
    pub(super) fn doorbell_rings(&mut self, env: &mut Env) -> bool {
        self.doorbell.rings(&mut env.clock, Timer::Doorbell(self.context.handle))
    }

    /// Says whether it has a packet now and must join its port's rotation. If it has none, it
    /// arranges to look again when it will.
    #[inline(always)]
    pub(super) fn wants_turn(&mut self, env: &mut Env) -> bool {
        if self.in_rotation {
            return false;
        }
        let ready_at = self.responder.ready_at().min(self.requester.ready_at(&self.context));
        self.in_rotation = ready_at <= env.now();
        if !self.in_rotation {
            self.doorbell.set(&mut env.clock, ready_at, Timer::Doorbell(self.context.handle));
        }
        self.in_rotation
    }

    /// Sends a packet on a free link, unless what it had ready has gone meanwhile. Says whether it
    /// has another, and so goes to the back of the rotation.
    #[inline(always)]
    pub(super) fn take_turn(&mut self, io: &mut Io<'_>) -> bool {
        if io.fabric.network().is_some() {
            self.take_controlled_turn(io)
        } else {
            self.send_next(io)
        }
    }

    #[inline(never)]
    fn send_next(&mut self, io: &mut Io<'_>) -> bool {
        // An ACK goes first, even early, so that no reply overtakes it.
        if self.responder.may_send(io.env.now()) {
            self.send_response(io);
        } else if self.requester.ready_at(&self.context) <= io.env.now() {
            self.requester.send(&mut self.context, io);
            self.follow_requester(io);
        }
        self.in_rotation = false;
        self.wants_turn(io.env)
    }

    #[inline(never)]
    fn send_response(&mut self, io: &mut Io<'_>) {
        if io.holds_writes() && io.landing_time(self.handle).is_some() {
            io.land(self.handle);
        }
        let Some(packet) = self.responder.next_response(&self.context, io) else { return };
        self.follow_responder(io);
        io.fabric.transmit(io.env, packet, self.path.target);
    }

    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        io: &mut Io<'_>,
        port: PortId,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let qp = &mut self.context;
        match qp.state {
            QpState::Reset => Err(Discard::InReset),
            QpState::Init => Err(Discard::InInit),
            QpState::Error => Err(Discard::InError),
            _ if packet.transport != qp.transport => Err(Discard::OtherType),
            _ if port != qp.port => Err(Discard::OtherPort),
            _ if !packet.pkey.admits(qp.pkey) => Err(Discard::WrongPkey),
            _ if qp.transport != Transport::Ud && qp.path.target != Target::Port(packet.from) => {
                Err(Discard::OtherPeer)
            }
            _ if packet.operation.has(Traits::RESPONSE) => {
                let result = self.requester.on_response(qp, io, packet);
                self.follow_requester(io);
                result
            }
            _ => {
                let result = self.responder.on_request(qp, io, packet);
                self.follow_responder(io);
                result
            }
        }
    }

    pub(super) fn on_ack_timeout(&mut self, io: &mut Io<'_>) {
        self.requester.on_ack_timeout(&mut self.context, io);
        self.follow_requester(io);
    }

    #[inline(always)]
    fn follow_requester(&mut self, io: &mut Io<'_>) {
        if self.requester.take_failure() {
            self.fail(io);
        }
    }

    /// A responder that has failed still sends its NAK.
    #[inline(always)]
    fn follow_responder(&mut self, io: &mut Io<'_>) {
        if self.responder.take_failure() {
            self.enter_error(io);
        }
    }

    /// Fails it for a reason that no completion can report.
    pub(super) fn fail_fatally(&mut self, io: &mut Io<'_>) {
        self.raise(io, AsyncEventKind::QpFatal);
        self.fail(io);
    }

    /// Moves to ERR. An ACK that it owes still goes out.
    #[cold]
    pub(super) fn fail(&mut self, io: &mut Io<'_>) {
        self.send_owed_acks(io);
        self.enter_error(io);
    }

    /// Sends at once the ACKs that nothing holds back, and forgets the other responses.
    fn send_owed_acks(&mut self, io: &mut Io<'_>) {
        while self.responder.owes_ack() {
            self.send_response(io);
        }
        self.responder.forget_responses();
    }

    /// Moves to ERR and flushes all work, leaving the responses that are queued to go out.
    #[cold]
    fn enter_error(&mut self, io: &mut Io<'_>) {
        let qp = &mut self.context;
        if matches!(qp.state, QpState::Reset | QpState::Error) {
            return;
        }
        io.env.emit(Event::QpFailing(qp.handle, None));
        io.land(qp.handle);
        qp.state = QpState::Error;
        qp.note_change(io);
        self.requester.flush(qp, io);
        self.responder.receives.flush(qp, io);
        if qp.srq.is_some() && qp.domain.is_none() {
            qp.raise(io, AsyncEventKind::QpLastWqeReached);
        }
        io.env.wake(qp.owner.process, Audience::Pollers);
    }

    /// The shared queue that its last XRC request was for is going away.
    pub(super) fn lose_srq(&mut self) {
        (self.responder.receives, self.context.srq) = (RecvQueue::default(), None);
    }

    /// Tells the checker of the completions that its end is about to take out of its CQs.
    pub(super) fn note_orphans(&self, io: &mut Io<'_>) {
        let has_entries =
            self.requester.slots_used() > 0 || self.receives().used() > 0 || self.srq.is_some();
        // The safe API gives a Rust program its buffers back, whatever the driver does.
        if has_entries && self.domain.is_none() && io.tables.keys.is_guest(self.owner) {
            io.note_orphans(self.send_cq, self.handle, self.qpn);
            if self.recv_cq != self.send_cq {
                io.note_orphans(self.recv_cq, self.handle, self.qpn);
            }
        }
    }

    /// Drops all work, without completions.
    pub(super) fn reset(&mut self, io: &mut Io<'_>) {
        self.send_owed_acks(io);
        io.land(self.handle);
        io.env.emit(Event::QpReset(self.handle));
        // An entry holds a slot, so an idle queue need not search a CQ that many others fill.
        if self.requester.slots_used() > 0 {
            io.purge(self.owner, self.send_cq, self.handle);
        }
        if self.receives().used() > 0 || self.srq.is_some() && self.domain.is_none() {
            io.purge(self.owner, self.recv_cq, self.handle);
        }
        self.responder.receives.drop_claim(&self.context, io);
        self.requester.reset();
        self.responder = Responder::new(&self.caps);
        (self.context.state, self.context.attr) = (QpState::Reset, QpAttr::new());
        (self.in_rotation, self.control) = (false, None);
    }
}
