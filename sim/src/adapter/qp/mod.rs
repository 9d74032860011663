//! Queue pairs: their making, failure and end.

mod modify;
mod numbers;

pub(crate) use numbers::QpnTable;
use verbsim_verbs::raw::*;
use verbsim_verbs::{
    AsyncEventKind, Element, Gid, Lid, Mtu, PKey, QpAttr, QpCaps, QpState, Qpn, Result,
};

use super::device::{Resource, check_limit};
use super::receive::RecvQueue;
use super::requester::Requester;
use super::responder::Responder;
use super::watch::Watch;
use crate::check::QpNotes;
use crate::clock::Alarm;
use crate::host::{AddressSpace, Caller, Series, Stir};
use crate::net::{Path, PortId};
use crate::wire::{Operation, Packet, Transport};
use crate::world::{Core, World};

pub(crate) struct Qp {
    pub handle: QpHandle,
    pub owner: Caller,
    pub qpn: Qpn,
    pub state: QpState,
    pub groups: Vec<(Gid, Lid)>,
    pub unacked_events: u32,
    pub notes: QpNotes,

    pub transport: Transport,
    pub pd: PdHandle,
    pub send_cq: CqHandle,
    pub recv_cq: CqHandle,
    pub srq: Option<SrqHandle>,
    pub caps: QpCaps,
    pub(super) signals_all: bool,
    pub(super) blocks_own_multicast: bool,

    /// What the program has set, and what follows from it.
    pub attr: QpAttr,
    pub port: PortId,
    pub(super) pkey: PKey,
    pub path: Path,
    /// Its connection's number, and its count of messages, in the keys of decisions.
    pub(super) connection: u32,
    pub(super) messages: u64,

    pub(super) requester: Requester,
    pub(super) responder: Responder,
    /// With a shared queue, at most the one receive that the arriving message fills.
    pub receives: RecvQueue,
    pub(super) in_rotation: bool,
    pub(super) doorbell: Alarm,
    pub(super) watch: Watch,
}

impl Qp {
    #[inline]
    pub(super) fn mtu(&self) -> usize {
        self.attr.path_mtu.unwrap_or(Mtu::Mtu4096).bytes()
    }

    #[inline]
    pub(super) fn memory<'a>(&self, core: &'a Core) -> &'a AddressSpace {
        &core.processes[self.owner.process].memory
    }

    /// A packet to its peer.
    #[inline(always)]
    pub(super) fn new_packet(&self, core: &mut Core, operation: Operation) -> Box<Packet> {
        let mut packet = core.pool.take();
        (packet.from, packet.route) = (self.port, self.path.route);
        (packet.transport, packet.operation, packet.pkey) = (self.transport, operation, self.pkey);
        (packet.src_qpn, packet.dest_qpn) = (self.qpn, self.attr.dest_qpn.unwrap_or_default());
        packet
    }

    pub(super) fn raise(&self, core: &mut Core, kind: AsyncEventKind) {
        let event = verbsim_verbs::AsyncEvent { kind, element: Element::Qp(self.handle) };
        core.raise_about(self.owner, event, Some(self.qpn));
    }

    /// Moves to ERR. An ACK that it owes still goes out.
    pub fn fail(&mut self, core: &mut Core) {
        self.send_owed_acks(core);
        self.enter_error(core);
    }

    /// Moves to ERR and flushes all work, leaving the responses that are queued to go out.
    pub(super) fn enter_error(&mut self, core: &mut Core) {
        if matches!(self.state, QpState::Reset | QpState::Error) {
            return;
        }
        core.note_qp_error(self.handle);
        self.state = QpState::Error;
        self.note_change(core);
        self.flush_sends(core);
        self.flush_receives(core);
        if self.srq.is_some() {
            self.raise(core, AsyncEventKind::QpLastWqeReached);
        }
        core.stir(self.owner.process, Stir::Quiet);
    }

    /// Drops all work, without completions.
    fn reset(&mut self, core: &mut Core) {
        self.send_owed_acks(core);
        core.note_reset(self);
        self.notes = QpNotes::default();
        // An entry holds a slot, so an idle queue need not search a CQ that many others fill.
        if self.requester.slots_used > 0 {
            core.purge(self.send_cq, self.handle);
        }
        if self.receives.used > 0 || self.srq.is_some() {
            core.purge(self.recv_cq, self.handle);
        }
        if let Some(srq) = self.srq {
            core.srqs[srq].queue.used -= u32::from(!self.receives.waiting.is_empty());
            core.note_srq_change(srq);
        }
        self.receives = RecvQueue::new(self.caps.max_recv_wr, self.caps.max_recv_sge);
        (self.requester, self.responder) = Default::default();
        (self.state, self.attr, self.in_rotation) = (QpState::Reset, QpAttr::new(), false);
    }
}

impl Core {
    fn check_caps(&self, caller: Caller, init: &QpInitAttr) -> Result<QpCaps> {
        let (call, config) = ("create_qp", &self.devices[caller.device].config);
        let (mut caps, limits) = (init.caps, &config.limits);
        if init.srq.is_some() {
            (caps.max_recv_wr, caps.max_recv_sge) = (0, 0);
        }
        check_limit(call, "max_send_wr", caps.max_send_wr, limits.max_qp_wr)?;
        check_limit(call, "max_recv_wr", caps.max_recv_wr, limits.max_qp_wr)?;
        check_limit(call, "max_send_sge", caps.max_send_sge, limits.max_sge)?;
        check_limit(call, "max_recv_sge", caps.max_recv_sge, limits.max_sge)?;
        check_limit(call, "max_inline_data", caps.max_inline_data, config.max_inline)?;
        Ok(caps)
    }
}

impl World {
    /// The queues hold exactly what was asked for, which is all that a program may count on.
    pub fn create_plain_qp(
        &mut self,
        caller: Caller,
        pd: PdHandle,
        init: &QpInitAttr,
    ) -> Result<QpInfo> {
        let (call, core) = ("create_qp", &mut self.core);
        let transport = Transport::of(init.qp_type)
            .ok_or_else(|| error!(EOPNOTSUPP, "{call}: the device has no {} QPs", init.qp_type))?;
        core.cqs.check(caller, init.send_cq, call)?;
        core.cqs.check(caller, init.recv_cq, call)?;
        init.srq.map(|srq| core.srqs.check(caller, srq, call)).transpose()?;
        let caps = core.check_caps(caller, init)?;
        core.claim(caller, Resource::Qp, Some(pd), call)?;
        let (handle, device) = (self.qps.next_handle(), &mut core.devices[caller.device]);
        let Some(qpn) = device.qpns.assign(handle, |other| self.qps.get(other).is_some()) else {
            core.release(caller, Resource::Qp, Some(pd));
            return Err(error!(ENOMEM, "{call}: the device has no QP numbers left"));
        };
        let (port, host) = (PortId(device.ports.start), &mut core.hosts[device.host]);
        let connection =
            if transport == Transport::Ud { host.next_ordinal(Series::DatagramQps) } else { 0 };
        core.cqs[init.send_cq].users += 1;
        core.cqs[init.recv_cq].users += 1;
        if let Some(srq) = init.srq {
            core.srqs[srq].users += 1;
        }
        let qp = Qp {
            handle,
            owner: caller,
            qpn,
            state: QpState::Reset,
            groups: Vec::new(),
            unacked_events: 0,
            notes: QpNotes::default(),
            transport,
            pd,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            caps,
            signals_all: init.signal_all,
            blocks_own_multicast: init.block_self_multicast,
            attr: QpAttr::new(),
            port,
            pkey: PKey::DEFAULT,
            path: Path::default(),
            connection,
            messages: 0,
            requester: Requester::default(),
            responder: Responder::default(),
            receives: RecvQueue::new(caps.max_recv_wr, caps.max_recv_sge),
            in_rotation: false,
            doorbell: Alarm::default(),
            watch: Watch::Off,
        };
        self.qps.insert(caller, qp);
        self.qps.note_birth(handle, &core.checker);
        core.note_new_qp(handle, caller, qpn);
        Ok(QpInfo { handle, qpn, caps })
    }

    pub fn destroy_qp(&mut self, caller: Caller, handle: QpHandle) -> Result<()> {
        let (qp, core) = (self.qps.check(caller, handle, "destroy_qp")?, &mut self.core);
        if let Some((group, _)) = qp.groups.first() {
            return Err(error!(EBUSY, "destroy_qp: QP {} is still attached to {group}", qp.qpn));
        }
        qp.reset(core);
        core.cqs[qp.send_cq].users -= 1;
        core.cqs[qp.recv_cq].users -= 1;
        if let Some(srq) = qp.srq {
            core.srqs[srq].users -= 1;
        }
        core.forget_events(caller, Element::Qp(handle));
        core.release(caller, Resource::Qp, Some(qp.pd));
        core.note_destroyed(handle);
        self.qps.remove(handle);
        Ok(())
    }
}
