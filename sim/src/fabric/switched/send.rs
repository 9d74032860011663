//! Putting packets on links, as flow control allows, and marking those that leave a long queue.

use verbsim_verbs::LinkLayer;

use super::forward::lose;
use super::frame::Frame;
use super::{Io, Network, Task};
use crate::clock::After;
use crate::env::Env;
use crate::fabric::transmit::{crossing_of, judge};
use crate::id::{LaneId, SwitchId};
use crate::observe::Event;
use crate::topology::End;
use crate::wire::{Congestion, ecn};

impl Network {
    #[inline(always)]
    pub(super) fn queue(&mut self, io: &mut Io<'_>, id: LaneId, frame: Frame) {
        let (lane, priority) = (&mut self.lanes[id], frame.priority);
        lane.push(frame);
        io.env.show(|_| Event::Queue { hop: id.hop(), sent: 0, waiting: lane.waiting() });
        if lane.is_paused(priority) {
            self.watch(io.env);
        } else {
            self.await_turn(io.env, id);
        }
    }

    #[inline(always)]
    fn await_turn(&mut self, env: &mut Env, id: LaneId) {
        let lane = &mut self.lanes[id];
        if lane.has_ready() && !std::mem::replace(&mut lane.awaits_turn, true) {
            let wait = lane.free_at.as_nanos().saturating_sub(env.now().as_nanos());
            self.schedule(env, wait, Task::Turn(id));
        }
    }

    /// Sends a lane's next packet, if it is free and has one. A lane that is down loses them all.
    #[inline(always)]
    pub(super) fn serve(&mut self, io: &mut Io<'_>, id: LaneId) {
        while (self.lanes[id].free_at <= io.env.now() || self.lanes[id].is_down)
            && let Some(mut frame) = self.lanes[id].pop()
        {
            if let End::Switch(at) = self.lanes[id].from {
                frame.count_waiting(-1);
                if !frame.is_stored() {
                    if self.buffers.release(at, &frame) {
                        self.send_pause(io.env, frame.ingress, frame.priority, false);
                    }
                    self.give_credit(io.env, &frame);
                }
                if self.lanes[id].is_down {
                    lose(io, at, frame, self.outage(id.link()));
                    io.env.show(|_| Event::Queue {
                        hop: id.hop(),
                        sent: 0,
                        waiting: self.lanes[id].waiting(),
                    });
                    continue;
                }
                if frame.can_be_marked {
                    self.mark(io.env, at, self.lanes[id].depth(frame.priority), &mut frame);
                }
            }
            self.send(io, id, frame);
        }
        self.await_turn(io.env, id);
    }

    /// Marks a packet by the bytes that it leaves behind it.
    #[inline(never)]
    fn mark(&self, env: &mut Env, at: SwitchId, depth: u64, frame: &mut Frame) {
        let Some(dcqcn) = self.dcqcn.as_ref().filter(|dcqcn| depth > dcqcn.kmin) else { return };
        if depth <= dcqcn.kmax {
            let share = dcqcn.pmax * (depth - dcqcn.kmin) as f64 / (dcqcn.kmax - dcqcn.kmin) as f64;
            let key = crossing_of(&env.topology, &frame.packet, frame.to).key;
            if !self.draw.and(2).for_packet(&key).and(at.0.into()).chance(share) {
                return;
            }
        }
        (frame.packet.congestion, frame.can_be_marked) = (Congestion::Marked, false);
        frame.packet.route.grh.iter_mut().for_each(|grh| grh.traffic_class |= ecn::EXPERIENCED);
        env.trace.counters.ecn_marks += 1;
    }

    /// Puts a packet on a lane that is free.
    #[inline(always)]
    pub(super) fn send(&mut self, io: &mut Io<'_>, id: LaneId, mut frame: Frame) {
        let (lane, now, len) = (&mut self.lanes[id], io.env.now(), frame.len);
        let time = lane.link.time_for(len.into());
        (lane.free_at, frame.ingress) = (now.after(time), id);
        (lane.sent, lane.sent_bytes) = (lane.sent + 1, lane.sent_bytes + u64::from(len));
        io.env.show(|_| Event::Queue { hop: id.hop(), sent: len.into(), waiting: lane.waiting() });
        let wait = time.saturating_add(lane.latency());
        let End::Switch(next) = lane.to else {
            if self.is_routed {
                frame.packet.route.grh.iter_mut().for_each(|grh| grh.hop_limit = frame.hop_limit);
            }
            return self.schedule(io.env, wait, Task::Land(frame));
        };
        if io.env.faults.watch_links()
            && id.link().0 < self.trunks
            && !survives(io.env, id, &mut frame)
        {
            return io.pool.give(frame.packet);
        }
        if self.buffers.has_credits() {
            self.spend(io, id, frame.priority, len.into());
        }
        self.schedule(io.env, wait, Task::Arrive(next, frame));
    }

    /// A packet has left the switch that it came into.
    #[inline(always)]
    pub(super) fn give_credit(
        &mut self,
        env: &mut Env,
        &Frame { ingress: lane, priority, len, .. }: &Frame,
    ) {
        if self.buffers.has_credits() {
            self.schedule(env, self.lanes[lane].latency(), Task::Credit { lane, priority, len });
        }
    }

    #[inline(never)]
    pub(super) fn spend(&mut self, io: &mut Io<'_>, lane: LaneId, priority: u8, len: i64) {
        let Some(at) = self.lanes[lane].to.switch() else { return };
        let is_out = self.buffers.spend(at, lane, priority, len);
        self.set_paused(io, lane, priority, is_out);
    }

    /// Has a lane's receiver tell its sender to stop, or to go on.
    #[cold]
    pub(super) fn send_pause(
        &mut self,
        env: &mut Env,
        lane: LaneId,
        priority: u8,
        is_paused: bool,
    ) {
        env.trace.counters.pauses +=
            u64::from(is_paused && env.topology.link_layer() == LinkLayer::Roce);
        self.schedule(env, self.lanes[lane].latency(), Task::Pause { lane, priority, is_paused });
    }

    #[inline(never)]
    pub(super) fn set_paused(
        &mut self,
        io: &mut Io<'_>,
        id: LaneId,
        priority: u8,
        is_paused: bool,
    ) {
        let lane = &mut self.lanes[id];
        if !lane.set_paused(io.env.now(), priority, is_paused) {
            return;
        }
        if io.env.trace.is_observed() {
            let ends = &[lane.from, lane.to].map(|end| io.env.topology.end_name(end));
            io.env.show(|_| Event::Paused { hop: id.hop(), ends, priority, is_paused });
        }
        if is_paused {
            return self.watch(io.env);
        }
        if let End::Port(port) = lane.from {
            io.news.resumed.push(port);
        }
        self.await_turn(io.env, id);
    }
}

/// Has a packet meet the faults on a link. Says whether it still has a receiver.
#[cold]
fn survives(env: &mut Env, lane: LaneId, frame: &mut Frame) -> bool {
    let mut notes = frame.take_notes();
    notes.receivers.retain(|(to, verdict)| {
        judge(env, &frame.packet, *to, Some(lane.link())).map(|it| verdict.add(it)).is_some()
    });
    let Some(&(to, verdict)) = notes.receivers.first() else { return false };
    (frame.to, frame.leaf) = (to, env.topology[to].leaf.0 as u16);
    if notes.tree.is_some() || !verdict.fate.is_empty() {
        frame.notes = Some(Box::new(notes));
    }
    true
}
