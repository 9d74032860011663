//! What faults do to the switches' links.

use std::collections::BTreeMap;

use super::{Io, Network, Task};
use crate::env::Env;
use crate::id::{FaultId, LaneId, LinkId, PortId, SwitchId};
use crate::observe::Event;
use crate::outbox::Loss;

impl Network {
    /// A switch's links to others.
    pub fn links_of(&self, switch: SwitchId) -> Vec<LinkId> {
        self.routes.links_of(switch)
    }

    /// Has a fault hold a link between switches down, or let go of it.
    pub(in crate::fabric) fn hold_down(
        &mut self,
        io: &mut Io<'_>,
        link: LinkId,
        fault: FaultId,
        is_held: bool,
    ) {
        if !hold(&mut self.down, link, fault, is_held) {
            return;
        }
        let Some(graph) = io.env.topology.graph() else { return };
        let (name, wait, is_up) =
            (&graph.link_name(link), graph.config.reroute_after.as_nanos(), !is_held);
        io.env.show(|_| Event::Link { link: link.0 as usize, name, is_up });
        self.schedule(io.env, wait.try_into().unwrap_or(u64::MAX), Task::Reroute { link, is_up });
        for lane in [0, 1].map(|end| LaneId::of(link, end)) {
            self.lanes[lane].is_down = is_held;
            self.serve(io, lane);
        }
    }

    /// Why a link that is down loses a packet.
    pub(super) fn outage(&self, link: LinkId) -> Loss {
        Loss::LinkDown(link, self.down[&link][0])
    }

    pub(in crate::fabric) fn set_bandwidth(&mut self, link: LinkId, bandwidth: u64) {
        for lane in [0, 1].map(|end| LaneId::of(link, end)) {
            self.lanes[lane].link = self.lanes[lane].link.at(bandwidth);
        }
    }

    /// Has a port begin or end a pause storm. Says whether its switch heeds pauses at all.
    pub(in crate::fabric) fn storm(
        &mut self,
        io: &mut Io<'_>,
        port: PortId,
        fault: FaultId,
        is_on: bool,
    ) -> bool {
        let is_heeded = (0..8).any(|priority| self.buffers.is_lossless(priority));
        if is_heeded
            && hold(&mut self.storms, port, fault, is_on)
            && io.env.topology[port].is_link_up()
        {
            self.pause_all(io.env, port, is_on);
        }
        is_heeded
    }

    /// A port's link has gone down or come up. One that is down carries no pauses.
    pub(in crate::fabric) fn on_port_change(&mut self, io: &mut Io<'_>, port: PortId) {
        let (lane, is_up) = (self.uplink(port), io.env.topology[port].is_link_up());
        let name = &[self.lanes[lane].from, self.lanes[lane].to]
            .map(|end| io.env.topology.end_name(end))
            .join("-");
        io.env.show(|_| Event::Link { link: lane.hop().link, name, is_up });
        if self.storms.contains_key(&port) {
            self.pause_all(io.env, port, is_up);
        }
    }

    fn pause_all(&mut self, env: &mut Env, port: PortId, is_paused: bool) {
        for priority in 0..8 {
            if self.buffers.is_lossless(priority) {
                self.send_pause(env, self.uplink(port).reverse(), priority, is_paused);
            }
        }
    }
}

/// Adds a fault to those that hold something, or takes it away. Says whether it was the only one.
fn hold<K: Ord + Copy>(
    all: &mut BTreeMap<K, Vec<FaultId>>,
    key: K,
    fault: FaultId,
    is_held: bool,
) -> bool {
    let holders = all.entry(key).or_default();
    if is_held {
        holders.push(fault);
        return holders.len() == 1;
    }
    holders.retain(|holder| *holder != fault);
    holders.is_empty() && all.remove(&key).is_some()
}
