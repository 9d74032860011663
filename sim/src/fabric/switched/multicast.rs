//! Multicast trees. Each group has one, made of the shortest paths to a root that its hash picks.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::frame::{Frame, Notes, Receiver, Tree};
use super::routes::Routes;
use super::{Io, Network};
use crate::decision::Draw;
use crate::id::{LaneId, SwitchId};
use crate::topology::Graph;

impl Tree {
    /// Its root is in the top tier, if the sender's leaf can reach that.
    pub fn new(routes: &mut Routes, graph: &Graph, leaf: SwitchId, group: Draw) -> Self {
        let first = group.up_to(graph.top_tier.len().saturating_sub(1) as u64) as usize;
        let roots = graph.top_tier.clone().cycle().skip(first).take(graph.top_tier.len());
        let root = roots.map(SwitchId).find(|root| routes.distance(leaf, *root) < u16::MAX);
        Self { root: root.unwrap_or(leaf), waiting: Default::default() }
    }
}

impl Network {
    /// Sends one copy down each branch that leads to a receiver.
    #[cold]
    pub(super) fn replicate(
        &mut self,
        io: &mut Io<'_>,
        at: SwitchId,
        root: SwitchId,
        mut frame: Frame,
    ) {
        let mut branches = BTreeMap::<_, SmallVec<[Receiver; 1]>>::new();
        for receiver @ (to, _) in frame.take_notes().receivers {
            let lane = match io.env.topology[to].leaf {
                leaf if leaf == at => Some(self.uplink(to).reverse()),
                leaf => self.branch(at, leaf, root, frame.flow),
            };
            branches.entry(lane).or_default().push(receiver);
        }
        let tree = Tree { root, waiting: Default::default() };
        for (lane, receivers) in branches {
            let (to, packet) = (receivers[0].0, io.pool.copy(&frame.packet));
            let notes = Some(Box::new(Notes { receivers, tree: Some(tree.clone()) }));
            let leaf = io.env.topology[to].leaf.0 as u16;
            self.forward(io, at, lane, Frame { packet, notes, to, leaf, ..frame });
        }
        if tree.waiting.get() == 0 {
            self.give_credit(io.env, &frame);
        }
        io.pool.give(frame.packet);
    }

    /// Down, if the way from the leaf to the root passes this switch, and otherwise up.
    fn branch(
        &mut self,
        at: SwitchId,
        mut below: SwitchId,
        root: SwitchId,
        flow: u32,
    ) -> Option<LaneId> {
        while below != root {
            let up = self.trunk_toward(below, root, flow)?;
            below = self.lanes[up].to.switch()?;
            if below == at {
                return Some(up.reverse());
            }
        }
        self.trunk_toward(at, root, flow)
    }
}
