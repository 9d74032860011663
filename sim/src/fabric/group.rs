//! Multicast groups: which ports the switch copies a datagram to.

use std::collections::BTreeMap;

use verbsim_verbs::{Gid, JoinMode, Lid, LinkLayer};

use crate::id::PortId;
use crate::wire::Route;

#[derive(Default)]
pub(crate) struct Groups {
    groups: BTreeMap<Gid, Group>,
    created: u32,
}

struct Group {
    mlid: Lid,
    joins: u32,
    /// Full members, with their number of joins.
    receivers: BTreeMap<PortId, u32>,
}

impl Groups {
    /// Gives the group's LID. A group that is made anew gets another, so stale paths stop working.
    pub fn join(&mut self, link_layer: LinkLayer, gid: Gid, port: PortId, mode: JoinMode) -> Lid {
        let group = self.groups.entry(gid).or_insert_with(|| {
            self.created += 1;
            let mlid = match link_layer {
                LinkLayer::InfiniBand => Lid(0xC000 + (self.created % 0x3FFF) as u16),
                LinkLayer::Roce | LinkLayer::Iwarp => Lid(0),
            };
            Group { mlid, joins: 0, receivers: BTreeMap::new() }
        });
        group.joins += 1;
        if mode == JoinMode::Full {
            *group.receivers.entry(port).or_default() += 1;
        }
        group.mlid
    }

    pub fn leave(&mut self, gid: Gid, port: PortId, mode: JoinMode) {
        let Some(group) = self.groups.get_mut(&gid) else { return };
        if let (JoinMode::Full, Some(joins)) = (mode, group.receivers.get_mut(&port)) {
            *joins -= 1;
            if *joins == 0 {
                group.receivers.remove(&port);
            }
        }
        group.joins -= 1;
        if group.joins == 0 {
            self.groups.remove(&gid);
        }
    }

    pub fn receivers(&self, route: &Route) -> impl Iterator<Item = PortId> {
        let group = route.grh.and_then(|grh| self.groups.get(&grh.dgid));
        let group = group.filter(|group| group.mlid == route.dlid);
        group.into_iter().flat_map(|group| group.receivers.keys().copied())
    }
}
