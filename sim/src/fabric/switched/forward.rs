//! What a switch does with a packet that comes in: picks its way, and queues it or drops it.

use super::buffer::Admission;
use super::frame::{Frame, Notes, Receiver, Tree};
use super::{Io, Network};
use crate::decision::Draw;
use crate::env::Env;
use crate::fabric::transmit::crossing_of;
use crate::fault::{Crossing, Verdict};
use crate::id::{LaneId, PortId, SwitchId};
use crate::observe;
use crate::outbox::{Event, Loss, Why};
use crate::topology::{End, Target};
use crate::wire::{Congestion, Packet, ecn};

impl Network {
    /// Takes a packet from its port, for one receiver or more.
    pub(in crate::fabric) fn inject(
        &mut self,
        io: &mut Io<'_>,
        packet: Box<Packet>,
        receivers: &[Receiver],
    ) {
        let (topology, grh) = (&io.env.topology, packet.route.grh.as_ref());
        let (to, lane) = (receivers[0].0, self.uplink(packet.from));
        let group = grh.filter(|grh| grh.dgid.is_multicast());
        let flow = match group {
            Some(grh) => self.draw.and(grh.dgid.interface_id()),
            None => {
                let label = u64::from(grh.map_or(0, |grh| grh.flow_label));
                self.flow([packet.from, to], label << 16 | u64::from(packet.source_port()))
            }
        };
        let tree = group
            .and(topology.graph())
            .map(|graph| Tree::new(&mut self.routes, graph, topology[packet.from].leaf, flow));
        let is_plain = tree.is_none() && receivers[0].1.fate.is_empty();
        let frame = Frame {
            notes: (!is_plain).then(|| Box::new(Notes { receivers: receivers.into(), tree })),
            to,
            leaf: topology[to].leaf.0 as u16,
            flow: flow.bits() as u32,
            ingress: lane,
            len: packet.wire_len as u16,
            priority: packet.route.priority(topology.link_layer()),
            hop_limit: grh.map_or(0, |grh| grh.hop_limit),
            can_be_marked: self.dcqcn.is_some()
                && packet.congestion == Congestion::None
                && grh.is_some_and(|grh| !grh.is_v1 && grh.traffic_class & ecn::MASK != 0),
            packet,
        };
        if self.lanes[lane].is_clear(io.env.now(), frame.priority) {
            return self.send(io, lane, frame);
        }
        self.queue(io, lane, frame);
    }

    fn flow(&self, [from, to]: [PortId; 2], ports: u64) -> Draw {
        self.draw.and(u64::from(from.0) << 32 | u64::from(to.0)).and(ports)
    }

    #[inline(always)]
    pub(super) fn arrive(&mut self, io: &mut Io<'_>, at: SwitchId, frame: Frame) {
        if let Some(root) = frame.tree().map(|tree| tree.root) {
            return self.replicate(io, at, root, frame);
        }
        let mut lane = self.next_lane(at, frame.to, frame.leaf(), frame.flow);
        if self.is_adaptive && at != frame.leaf() {
            lane = self.least_loaded(io.env, at, &frame, lane);
        }
        self.forward(io, at, lane, frame);
    }

    /// The lane that a flow's hash picks.
    #[inline(always)]
    pub(super) fn next_lane(
        &mut self,
        at: SwitchId,
        to: PortId,
        leaf: SwitchId,
        flow: u32,
    ) -> Option<LaneId> {
        if at == leaf {
            return Some(self.uplink(to).reverse());
        }
        self.trunk_toward(at, leaf, flow)
    }

    #[inline(always)]
    pub(super) fn trunk_toward(&mut self, at: SwitchId, to: SwitchId, flow: u32) -> Option<LaneId> {
        self.routes.pick(at, to, self.draw, flow)
    }

    /// A flow keeps to its own lane while that is as good as any.
    #[inline(never)]
    fn least_loaded(
        &mut self,
        env: &Env,
        at: SwitchId,
        frame: &Frame,
        own: Option<LaneId>,
    ) -> Option<LaneId> {
        let cost = |id: &LaneId| {
            let lane = &self.lanes[*id];
            (lane.is_down, lane.is_paused(frame.priority), lane.load(env.now()), Some(*id) != own)
        };
        self.routes.next_hops(at, frame.leaf()).iter().copied().min_by_key(cost)
    }

    /// Sends a packet on by this lane, or queues it, or drops it.
    #[inline(always)]
    pub(super) fn forward(
        &mut self,
        io: &mut Io<'_>,
        at: SwitchId,
        id: Option<LaneId>,
        mut frame: Frame,
    ) {
        let Some(id) = id else { return self.refuse(io, at, frame, Loss::NoRoute) };
        if self.is_routed
            && let Err(loss) = self.route(io.env, id, &mut frame)
        {
            return self.refuse(io, at, frame, loss);
        }
        let lane = &self.lanes[id];
        if lane.is_down {
            return self.refuse(io, at, frame, self.outage(id.link()));
        }
        if lane.is_clear(io.env.now(), frame.priority) {
            self.buffers.pass(at, &frame);
            if frame.tree().is_none() {
                self.give_credit(io.env, &frame);
            }
            return self.send(io, id, frame);
        }
        let (toward, priority) = (lane.to, frame.priority);
        let luck = || {
            self.draw
                .and(1)
                .for_packet(&crossing_of(&io.env.topology, &frame.packet, frame.to).key)
                .and(at.0.into())
        };
        match self.buffers.admit(at, &frame, lane.depth(priority), luck) {
            Admission::Refused => {
                return self.refuse(io, at, frame, Loss::Overflow { toward, priority });
            }
            Admission::HeldAndFull => self.send_pause(io.env, frame.ingress, priority, true),
            Admission::Held => {}
        }
        frame.count_waiting(1);
        self.queue(io, id, frame);
    }

    /// Does a router's work, unless the packet stays on its leaf.
    fn route(&mut self, env: &Env, egress: LaneId, frame: &mut Frame) -> Result<(), Loss> {
        let is_of_a_port = |lane: LaneId| lane.link().0 >= self.trunks;
        if is_of_a_port(frame.ingress) {
            match frame.packet.route.grh.map(|grh| (grh, grh.sgid_index, grh.is_link_local())) {
                _ if is_of_a_port(egress) => return Ok(()),
                Some((grh, sgid_index, is_link_local)) if grh.is_v1 => {
                    return Err(Loss::RoceV1 { sgid_index, is_link_local });
                }
                Some((_, sgid_index, true)) => return Err(Loss::LinkLocal { sgid_index }),
                _ => {}
            }
        }
        if frame.hop_limit <= 1 {
            let links = self.routes.distance(env.topology[frame.packet.from].leaf, frame.leaf());
            let limit = frame.packet.route.grh.map_or(0, |grh| grh.hop_limit);
            return Err(Loss::HopLimit { limit, hops: links.saturating_add(1) });
        }
        frame.hop_limit -= 1;
        Ok(())
    }

    /// Drops a packet that has just come in.
    #[cold]
    fn refuse(&mut self, io: &mut Io<'_>, at: SwitchId, frame: Frame, loss: Loss) {
        if frame.tree().is_none() {
            self.give_credit(io.env, &frame);
        }
        lose(io, at, frame, loss);
    }

    /// Follows TCP or UDP through the switches as they are now, past the faults on their links.
    /// Gives the nanoseconds that those add.
    pub(in crate::fabric) fn cross(
        &mut self,
        env: &mut Env,
        crossing: &mut Crossing,
        bytes: usize,
        verdict: &mut Verdict,
    ) -> Result<u64, Why> {
        let flow = self.flow([crossing.from, crossing.to], crossing.key.connection.into());
        let [mut at, leaf] = [crossing.from, crossing.to].map(|port| env.topology[port].leaf);
        let mut time = 0u64;
        loop {
            let id = self.next_lane(at, crossing.to, leaf, flow.bits() as u32);
            let id = id.ok_or(Why::InSwitch(at, Loss::NoRoute))?;
            let lane = &self.lanes[id];
            let End::Switch(next) = lane.to else { return Ok(time) };
            if lane.is_down {
                return Err(Why::InSwitch(at, self.outage(id.link())));
            }
            (at, time) = (next, time.saturating_add(lane.link.time_for(bytes) + lane.latency()));
            if env.faults.watch_links() {
                crossing.link = Some(id.link());
                verdict.add(env.faults.judge(
                    &mut env.clock,
                    &env.topology,
                    &mut env.trace,
                    crossing,
                ));
            }
            if let Some(fault) = verdict.destroyer {
                return Err(Why::Lost(fault));
            }
        }
    }
}

#[cold]
pub(super) fn lose(io: &mut Io<'_>, at: SwitchId, mut frame: Frame, loss: Loss) {
    let env = &mut *io.env;
    for (to, _) in frame.take_notes().receivers {
        let (counters, packet) = (&mut env.trace.counters, &*frame.packet);
        *match loss {
            Loss::Overflow { .. } => &mut counters.overflowed,
            Loss::LinkDown(..) | Loss::NoRoute => &mut counters.dropped,
            _ => &mut counters.discarded,
        } += 1;
        env.record(packet.digest());
        env.emit(Event::Dropped {
            packet: packet.into(),
            to: Some(to),
            why: Why::InSwitch(at, loss),
        });
        if env.trace.is_observed() {
            let reason = &format!("at {}, {}", env.topology.switch_name(at), loss.text());
            env.show_packet(packet, Target::Port(to), |packet| observe::Event::Discarded {
                packet,
                reason,
            });
        }
    }
    io.pool.give(frame.packet);
}
