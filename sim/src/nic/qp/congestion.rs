//! A queue pair behind switches that push back: it waits out pauses, keeps to its rate, and answers
//! marks with CNPs.

use verbsim_verbs::Instant;

use super::Qp;
use super::rate::Rate;
use crate::clock::Timer;
use crate::id::PortId;
use crate::nic::Io;
use crate::topology::Target;
use crate::wire::{Congestion, Grh, Packet, Route, ecn};

/// DSCP 48, and so priority 6, as mlx5 has it.
const CNP_CLASS: u8 = 48 << 2 | ecn::CAPABLE;
const CNP_RESERVED: [u8; 16] = [0; 16];
const CNP_HOP_LIMIT: u8 = 64;

#[derive(Default)]
pub(super) struct Control {
    rate: Option<Rate>,
    next_cnp: Instant,
    /// It is on its port's list of those that a pause has stopped.
    awaits_resume: bool,
}

impl Qp {
    /// As [`take_turn`](Self::take_turn), which may have to wait.
    #[inline(never)]
    pub(super) fn take_controlled_turn(&mut self, io: &mut Io<'_>) -> bool {
        let (now, port) = (io.env.now(), self.port);
        let route = self.requester.next_route(&self.context);
        let priority = route.priority(io.env.topology.link_layer());
        let is_paused =
            io.fabric.network().is_some_and(|network| network.is_paused(port, priority));
        // A requester whose packets are stuck must still run out of tries. So it hands the port as
        // much as starts its timer, whether or not that can go.
        if is_paused && !self.requester.has_no_timer_to_run(&self.context, now) {
            if !std::mem::replace(&mut self.control.get_or_insert_default().awaits_resume, true) {
                io.tables.paused.entry(port).or_default().push(self.handle);
            }
            self.in_rotation = false;
            return false;
        }
        let send = if is_paused { Self::send_request } else { Self::send_next };
        let Some(rate) = self.control.as_ref().and_then(|it| it.rate.as_ref()) else {
            return send(self, io);
        };
        if rate.next_send > now && !self.responder.owes_ack() {
            self.in_rotation = false;
            self.doorbell.set(
                &mut io.env.clock,
                rate.next_send,
                Timer::Doorbell(self.context.handle),
            );
            return false;
        }
        let before = io.fabric.counters(port).sent_bytes;
        let has_more = send(self, io);
        let (sent, topology) = (io.fabric.counters(port).sent_bytes - before, &io.env.topology);
        if let Some((rate, config)) =
            self.control.as_mut().and_then(|it| it.rate.as_mut()).zip(topology.dcqcn())
        {
            rate.on_sent(config, topology[port].link.bandwidth, now, sent);
        }
        has_more
    }

    /// As [`send_next`](Self::send_next), but a READ's responses wait.
    fn send_request(&mut self, io: &mut Io<'_>) -> bool {
        while self.responder.owes_ack() {
            self.send_response(io);
        }
        if self.requester.ready_at(&self.context) <= io.env.now() {
            self.requester.send(&mut self.context, io);
            self.follow_requester(io);
        }
        self.in_rotation = false;
        self.wants_turn(io.env)
    }

    pub(in crate::nic) fn on_resumed(&mut self) {
        self.control.iter_mut().for_each(|control| control.awaits_resume = false);
    }

    /// Takes note of a mark or a CNP. Says whether there is more to the packet than that.
    #[cold]
    pub(in crate::nic) fn on_congestion(
        &mut self,
        io: &mut Io<'_>,
        port: PortId,
        packet: &Packet,
    ) -> bool {
        let (is_cnp, now) = (packet.congestion == Congestion::Notification, io.env.now());
        let (Some(config), Some(grh)) = (io.env.topology.dcqcn(), packet.route.grh) else {
            return !is_cnp;
        };
        let (control, counters) =
            (self.control.get_or_insert_default(), &mut io.tables.counters[port]);
        let own = &io.env.topology[port];
        if is_cnp {
            counters.rp_cnp_handled += 1;
            let line = own.link.bandwidth;
            control.rate.get_or_insert(Rate::new(line)).on_cnp(config, line, now);
            return false;
        }
        counters.np_ecn_marked_roce_packets += 1;
        // A group's address is no source, so a multicast gets no CNP.
        let Some(sgid_index) = own.gid_index(grh.dgid).filter(|_| control.next_cnp <= now) else {
            return true;
        };
        control.next_cnp = now + config.cnp_interval;
        counters.np_cnp_sent += 1;
        io.env.trace.counters.cnps += 1;
        let (sgid, dgid, traffic_class, hop_limit) = (grh.dgid, grh.sgid, CNP_CLASS, CNP_HOP_LIMIT);
        let back = Grh { sgid, sgid_index, dgid, traffic_class, hop_limit, ..grh };
        let mut cnp = io.fabric.new_packet(&Route { grh: Some(back), ..Route::default() });
        (cnp.from, cnp.src_qpn, cnp.dest_qpn) = (port, self.qpn, packet.src_qpn);
        (cnp.congestion, cnp.pkey, cnp.label) =
            (Congestion::Notification, packet.pkey, packet.label);
        cnp.payload.own().extend(CNP_RESERVED);
        io.fabric.transmit(io.env, cnp, Target::Port(packet.from));
        true
    }
}
