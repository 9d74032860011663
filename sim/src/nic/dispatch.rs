//! Between ports and queue pairs: who sends next, whose packet has arrived, and whose timer is up.

use smallvec::SmallVec;
use verbsim_verbs::raw::{CqHandle, QpHandle};
use verbsim_verbs::{AsyncEvent, QpState, Qpn};

use super::device::PortState;
use super::{Io, Nic, Qp};
use crate::arena::Arena;
use crate::env::Env;
use crate::fabric::{self, Fabric, PortNews};
use crate::id::{DeviceId, PortId};
use crate::outbox::{Event, Failure};
use crate::wire::{Congestion, Discard, Packet};

/// Gives the queue pairs of each port their turns on its link.
pub(super) struct Arbiter<'a> {
    pub qps: &'a mut Arena<QpHandle, Qp>,
    ports: &'a mut Vec<PortState>,
    pub io: Io<'a>,
}

impl Arbiter<'_> {
    /// Lets a queue pair send what a call, a packet or a timer has given it.
    #[inline(always)]
    pub fn ring_doorbell(&mut self, handle: QpHandle) {
        let (qp, io) = (&mut self.qps[handle], &mut self.io);
        if qp.wants_turn(io.env) {
            let ready = &mut self.ports[qp.port].ready;
            let is_free = ready.is_empty() && io.fabric.free_at(qp.port) <= io.env.now();
            if !is_free || qp.take_turn(io) {
                ready.push_back(handle);
            }
        }
        if qp.is_in_rotation() {
            let port = qp.port;
            self.serve(port);
        }
    }

    /// Takes one packet from each ready queue pair in turn, while the link is free.
    #[inline(never)]
    fn serve(&mut self, id: PortId) {
        let (port, io) = (&mut self.ports[id], &mut self.io);
        while let Some(&handle) = port.ready.front() {
            if io.fabric.free_at(id) > io.env.now() {
                return io.fabric.await_free(io.env, id);
            }
            port.ready.pop_front();
            if self.qps.get_mut(handle).is_some_and(|qp| qp.port == id && qp.take_turn(io)) {
                port.ready.push_back(handle);
            }
        }
    }

    #[inline(always)]
    fn deliver(&mut self, port: PortId, qp: QpHandle, packet: &Packet) -> Result<(), Discard> {
        let qp = self.qps.get_mut(qp).ok_or(Discard::NoSuchQp)?;
        if packet.congestion != Congestion::None && !qp.on_congestion(&mut self.io, port, packet) {
            return Ok(());
        }
        let result = qp.receive(&mut self.io, port, packet);
        result.inspect_err(|why| self.ports[port].count(*why, &mut self.io.tables.counters[port]))
    }
}

impl Nic {
    #[inline(always)]
    pub(super) fn arbiter<'a>(
        &'a mut self,
        env: &'a mut Env,
        fabric: &'a mut Fabric,
    ) -> Arbiter<'a> {
        let io = Io { tables: &mut self.tables, fabric, env };
        Arbiter { qps: &mut self.qps, ports: &mut self.ports, io }
    }

    #[inline(always)]
    pub fn on_link_free(&mut self, env: &mut Env, fabric: &mut Fabric, port: PortId) {
        let ready = &self.ports[port].ready;
        if let (1, Some(&only)) = (ready.len(), ready.front())
            && self
                .qps
                .get(only)
                .is_some_and(|qp| qp.requester.is_amid_long_message() && qp.port == port)
        {
            self.coalesce(env, fabric, only);
        }
        self.arbiter(env, fabric).serve(port);
    }

    /// Begins to fetch the queue pairs that the news concerns, so that those waits for memory overlap.
    #[inline(never)]
    pub fn prefetch(&self, env: &Env, news: &PortNews) {
        let numbered =
            |(port, qpn): (PortId, Qpn)| self.qp_numbered(env.topology[port].device, qpn);
        let senders = news.freed.iter().filter_map(|port| self.ports[*port].ready.front());
        senders
            .copied()
            .chain(news.addressees().filter_map(numbered))
            .for_each(|qp| self.qps.prefetch(qp));
    }

    /// Flow control lets a port send one of its priorities again.
    pub fn on_resumed(&mut self, env: &mut Env, fabric: &mut Fabric, port: PortId) {
        for handle in self.tables.paused.remove(&port).unwrap_or_default() {
            if self.qps.get_mut(handle).map(Qp::on_resumed).is_some() {
                self.arbiter(env, fabric).ring_doorbell(handle);
            }
        }
    }

    #[inline(always)]
    pub fn on_doorbell(&mut self, env: &mut Env, fabric: &mut Fabric, qp: QpHandle) {
        if self.qps.get_mut(qp).is_some_and(|qp| qp.doorbell_rings(env)) {
            self.arbiter(env, fabric).ring_doorbell(qp);
        }
    }

    pub fn on_ack_timeout(&mut self, env: &mut Env, fabric: &mut Fabric, handle: QpHandle) {
        let mut arbiter = self.arbiter(env, fabric);
        let Some(qp) = arbiter.qps.get_mut(handle) else { return };
        qp.on_ack_timeout(&mut arbiter.io);
        arbiter.ring_doorbell(handle);
    }

    /// The queue pairs of an overrun CQ fail.
    pub fn on_overrun(&mut self, env: &mut Env, fabric: &mut Fabric, cq: CqHandle) {
        let uses_it = |qp: &Qp| qp.send_cq == cq || qp.recv_cq == cq;
        self.fail_fatally(env, fabric, Some(Failure::CqOverran), uses_it);
    }

    pub fn on_late_completion(&mut self, env: &mut Env, fabric: &mut Fabric, cq: CqHandle) {
        self.arbiter(env, fabric).io.surface_completions(cq);
    }

    pub fn on_landing(&mut self, env: &mut Env, fabric: &mut Fabric, qp: QpHandle) {
        let io = &mut self.arbiter(env, fabric).io;
        if io.landing_time(qp).is_some_and(|due| due <= io.env.now()) {
            io.land(qp);
        }
    }

    pub fn on_late_event(&mut self, env: &mut Env) {
        self.tables.events.surface(env);
    }

    /// Takes a packet that is addressed to a port.
    #[inline(always)]
    pub fn receive(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        port: PortId,
        packet: &Packet,
    ) -> Result<(), Discard> {
        let qp = self.qp_numbered(env.topology[port].device, packet.dest_qpn);
        let (qp, mut arbiter) = (qp.ok_or(Discard::NoSuchQp)?, self.arbiter(env, fabric));
        let result = arbiter.deliver(port, qp, packet);
        if result == Err(Discard::NoSuchQp) {
            return result;
        }
        if !packet.has_follower {
            arbiter.ring_doorbell(qp);
        } else if self.in_train != Some(qp) {
            self.end_train(env, fabric);
            self.in_train = Some(qp);
        }
        result
    }

    /// A port has taken all that has arrived, so the queue pair that a train was for may answer.
    #[inline(always)]
    pub fn end_train(&mut self, env: &mut Env, fabric: &mut Fabric) {
        if let Some(qp) = self.in_train.take() {
            crate::seldom(|| self.arbiter(env, fabric).ring_doorbell(qp));
        }
    }

    /// Takes a packet that is addressed to a group.
    #[inline(never)]
    pub fn receive_multicast(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        port: PortId,
        packet: &Packet,
    ) -> Result<(), Discard> {
        if packet.dest_qpn != Qpn::MULTICAST {
            return Err(Discard::NotMulticastQpn);
        }
        let device = &self.devices[env.topology[port].device];
        let attached = packet.route.grh.and_then(|grh| device.attached.get(&grh.dgid));
        let mut receivers: SmallVec<[_; 4]> = attached.into_iter().flatten().copied().collect();
        receivers.retain(|qp| self.qps[*qp].port == port);
        if receivers.is_empty() && !packet.looped_back {
            return Err(Discard::NotAttached);
        }
        let mut arbiter = self.arbiter(env, fabric);
        for handle in receivers {
            let qp = &arbiter.qps[handle];
            let blocked = qp.blocks_own_multicast && packet.looped_back && packet.src_qpn == qp.qpn;
            if !blocked && let Err(reason) = arbiter.deliver(port, handle, packet) {
                fabric::refuse(arbiter.io.env, port, packet, reason);
            }
        }
        Ok(())
    }

    /// Fails the working queue pairs that `pick` picks, with `QP_FATAL`. Says whether there was any.
    pub fn fail_fatally(
        &mut self,
        env: &mut Env,
        fabric: &mut Fabric,
        why: Option<Failure>,
        pick: impl Fn(&Qp) -> bool,
    ) -> bool {
        let Arbiter { qps, io, .. } = &mut self.arbiter(env, fabric);
        let victims =
            qps.select(|_, qp| !matches!(qp.state, QpState::Reset | QpState::Error) && pick(qp));
        for &qp in &victims {
            io.env.emit(Event::QpFailing(qp, why));
            qps[qp].fail_fatally(io);
        }
        !victims.is_empty()
    }

    /// Moves a queue pair to ERR, with no event.
    pub fn fail_qp(&mut self, env: &mut Env, fabric: &mut Fabric, qp: QpHandle) {
        let Arbiter { qps, io, .. } = &mut self.arbiter(env, fabric);
        qps[qp].fail(io);
    }

    /// Tells every context of a device that has not failed.
    pub fn announce(&mut self, env: &mut Env, device: DeviceId, event: AsyncEvent) {
        self.tables.events.announce(env, device, event);
    }
}
