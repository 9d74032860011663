//! What faults do to the switches' links.

use std::collections::BTreeMap;

use super::{Io, Network, Task};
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
        let priorities: Vec<_> = (0..8).filter(|it| self.buffers.is_lossless(*it)).collect();
        if !priorities.is_empty() && hold(&mut self.storms, port, fault, is_on) {
            for priority in &priorities {
                self.send_pause(io.env, self.uplink(port).reverse(), *priority, is_on);
            }
        }
        !priorities.is_empty()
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
