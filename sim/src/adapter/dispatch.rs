//! Between ports and queue pairs: who sends next, and whose packet has arrived.

use smallvec::SmallVec;
use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Instant, QpState, Qpn};

use super::{Discard, Qp};
use crate::Event;
use crate::adapter::discard;
use crate::clock::Timer;
use crate::net::{PortId, Target};
use crate::wire::{Packet, Traits, Transport};
use crate::world::{Core, World};

impl Qp {
    /// When it will next have a packet to send, unless something happens first.
    #[inline(always)]
    fn ready_at(&self) -> Instant {
        self.responder.ready_at().min(self.request_ready_at())
    }

    /// Says whether it has a packet now and must join its port's rotation. If it has none, it
    /// arranges to look again when it will.
    #[inline(always)]
    fn wants_turn(&mut self, core: &mut Core) -> bool {
        if self.in_rotation {
            return false;
        }
        let ready_at = self.ready_at();
        self.in_rotation = ready_at <= core.clock.now();
        if !self.in_rotation {
            self.doorbell.set(&mut core.clock, ready_at, Timer::Doorbell(self.handle));
        }
        self.in_rotation
    }

    /// Sends the packet that it has ready on a free link.
    #[inline(never)]
    fn take_turn(&mut self, core: &mut Core) {
        // An ACK goes first, even early, so that no reply overtakes it.
        if self.responder.may_send(core.clock.now()) {
            self.send_response(core);
        } else {
            self.send_request(core);
        }
        self.end_turn(core);
    }

    /// Goes to the back of the rotation if it has another packet.
    #[inline(always)]
    fn end_turn(&mut self, core: &mut Core) {
        self.in_rotation = false;
        if self.wants_turn(core) {
            core.ports[self.port].egress.ready.push_back(self.handle);
        }
    }

    /// Lets it send what a call, a packet or a timer has given it. Gives its port, if that has
    /// more to be [served](World::serve).
    #[inline(always)]
    #[must_use]
    pub(super) fn ring_doorbell(&mut self, core: &mut Core) -> Option<PortId> {
        if self.wants_turn(core) {
            let egress = &mut core.ports[self.port].egress;
            if egress.ready.is_empty() && egress.free_at <= core.clock.now() {
                self.take_turn(core);
            } else {
                egress.ready.push_back(self.handle);
            }
        }
        self.in_rotation.then_some(self.port)
    }

    #[inline(always)]
    fn receive(&mut self, core: &mut Core, port: PortId, packet: &Packet) -> Result<(), Discard> {
        match self.state {
            QpState::Reset => return Err("its QP is in RESET"),
            QpState::Init => return Err("its QP is still in INIT"),
            QpState::Error => return Err("its QP is in ERR"),
            _ if packet.transport != self.transport => return Err(discard::OTHER_TYPE),
            _ if port != self.port => return Err("its QP is on another port"),
            _ => {}
        }
        if !packet.pkey.admits(self.pkey) {
            let bad_pkeys = &mut core.ports[port].counters.bad_pkeys;
            *bad_pkeys = bad_pkeys.saturating_add(1);
            return Err("its P_Key does not match its QP's");
        }
        match self.transport {
            Transport::Ud => self.on_datagram(core, packet),
            _ if self.path.target != Target::Port(packet.from) => {
                Err("its QP is connected to another port")
            }
            _ if packet.operation.has(Traits::RESPONSE) => self.on_response(core, packet),
            _ => self.on_request(core, packet),
        }
    }
}

impl Core {
    /// Transmits, unless the port is dead. Its packets then vanish, taking no time.
    #[inline(always)]
    pub fn send(&mut self, packet: Box<Packet>, target: Target) {
        self.note_traffic(packet.from, target);
        let Some(outage) = self.outage(packet.from) else { return self.transmit(packet, target) };
        self.lose_at_dead_port(packet, target, outage);
    }

    #[cold]
    fn lose_at_dead_port(&mut self, packet: Box<Packet>, target: Target, outage: Discard) {
        self.note_undelivered(&packet, target, outage);
        // What the teardown of a crashed host would say, a real one never tries to.
        if !self.hosts[self.ports[packet.from].host].crashed {
            self.show_packet(&packet, target, |packet| Event::Unsent { packet, reason: outage });
        }
        self.trace.counters.dropped += u64::from(self.ports[packet.from].outages > 0);
        self.pool.give(packet);
    }
}

impl World {
    pub(super) fn kick(&mut self, handle: QpHandle) {
        if let Some(port) = self.qps[handle].ring_doorbell(&mut self.core) {
            self.serve(port);
        }
    }

    /// Takes one packet from each ready queue pair in turn, while the link is free.
    #[inline(never)]
    pub(super) fn serve(&mut self, port: PortId) {
        let core = &mut self.core;
        loop {
            let egress = &mut core.ports[port].egress;
            let Some(&handle) = egress.ready.front() else { return };
            if egress.free_at > core.clock.now() {
                return egress.alarm.set(&mut core.clock, egress.free_at, Timer::LinkFree(port));
            }
            egress.ready.pop_front();
            let Some(qp) = self.qps.get_mut(handle).filter(|qp| qp.port == port) else { continue };
            // What it had ready may have gone meanwhile.
            if qp.responder.may_send(core.clock.now()) || qp.request_ready_at() <= core.clock.now()
            {
                qp.take_turn(core);
            } else {
                qp.end_turn(core);
            }
        }
    }

    pub fn on_link_free(&mut self, port: PortId) {
        if self.core.ports[port].egress.alarm.rings(&mut self.core.clock, Timer::LinkFree(port)) {
            self.serve(port);
        }
    }

    #[inline(always)]
    pub fn on_doorbell(&mut self, handle: QpHandle) {
        let Some(qp) = self.qps.get_mut(handle) else { return };
        if qp.doorbell.rings(&mut self.core.clock, Timer::Doorbell(handle))
            && let Some(port) = qp.ring_doorbell(&mut self.core)
        {
            self.serve(port);
        }
    }

    pub fn on_ack_timeout(&mut self, handle: QpHandle) {
        let Some(qp) = self.qps.get_mut(handle) else { return };
        qp.on_ack_timeout(&mut self.core);
        self.kick(handle);
    }

    #[inline(always)]
    pub fn on_arrival(&mut self, port: PortId) {
        if !self.core.ports[port].ingress.alarm.rings(&mut self.core.clock, Timer::Arrival(port)) {
            return;
        }
        while let Some(packet) = self.core.next_arrival(port) {
            self.core.checker.sees_forgery = packet.forged;
            self.core.show_packet(&packet, Target::Port(port), Event::Arrived);
            match self.deliver(port, &packet) {
                Ok(()) => self.core.pool.give(packet),
                Err(reason) => {
                    self.core.note_refusal(port, &packet, reason);
                    self.core.discard(packet, Target::Port(port), reason);
                }
            }
        }
        self.core.checker.sees_forgery = false;
    }

    #[inline(always)]
    fn deliver(&mut self, id: PortId, packet: &Packet) -> Result<(), Discard> {
        if let Some(outage) = self.core.outage(id) {
            return Err(outage);
        }
        let link_layer = self.core.link_layer();
        let port = &mut self.core.ports[id];
        port.counters.received += u64::from(!packet.looped_back);
        if packet.corrupted {
            return Err("it failed its ICRC");
        }
        if packet.payload.len() > port.link.mtu.bytes() {
            return Err(discard::ABOVE_PORT_MTU);
        }
        if let Some(grh) = &packet.route.grh
            && port.gid_index(link_layer, grh.dgid).is_none()
        {
            return self.deliver_to_group(id, packet);
        }
        if packet.is_management() {
            return self.on_mad(id, packet);
        }
        let handle = self.core.devices[port.device].qpns.find(packet.dest_qpn);
        let qp = handle.and_then(|handle| self.qps.get_mut(handle)).ok_or(discard::NO_SUCH_QP)?;
        let result = qp.receive(&mut self.core, id, packet);
        if let Some(port) = qp.ring_doorbell(&mut self.core) {
            self.serve(port);
        }
        result
    }

    #[inline(never)]
    fn deliver_to_group(&mut self, port: PortId, packet: &Packet) -> Result<(), Discard> {
        let group = packet.route.grh.map(|grh| grh.dgid).filter(|gid| gid.is_multicast());
        let group = group.ok_or(discard::OTHER_GID)?;
        if packet.dest_qpn != Qpn::MULTICAST {
            return Err("it is a multicast to a QP other than 0xffffff");
        }
        let attached = self.core.devices[self.core.ports[port].device].attached.get(&group);
        let mut receivers: SmallVec<[QpHandle; 4]> =
            attached.into_iter().flatten().copied().collect();
        receivers.retain(|handle| self.qps[*handle].port == port);
        if receivers.is_empty() && !packet.looped_back {
            return Err("its port has joined the group, but no QP is attached");
        }
        for handle in receivers {
            let qp = &mut self.qps[handle];
            let blocked = qp.blocks_own_multicast && packet.looped_back && packet.src_qpn == qp.qpn;
            if !blocked && let Err(reason) = qp.receive(&mut self.core, port, packet) {
                self.core.note_refusal(port, packet, reason);
                self.core.note_discard(packet, Target::Port(port), reason);
            }
        }
        Ok(())
    }
}
