//! The objects that a program leaves behind.

use super::{Origin, Rule};
use crate::arena::{Arena, Handle};
use crate::host::ProcessId;
use crate::world::World;

impl super::Checker {
    /// A process was killed, or a fault failed one of its destroys, so it may leave objects behind.
    pub fn excuse_leaks(&mut self, process: ProcessId) {
        self.excused.insert(process);
    }
}

/// How many objects of one kind a process has, and the call that made one of them.
fn left_by<H: Handle, T>(
    process: ProcessId,
    arena: &Arena<H, T>,
    call: &'static str,
) -> Option<(String, Origin)> {
    let handles = arena.owned_by(process);
    let (first, plural) = (*handles.first()?, if handles.len() > 1 { "s" } else { "" });
    Some((format!("{} {}{plural}", handles.len(), H::NOUN), arena.birth_of(first, call)))
}

impl World {
    /// A process exits with objects alive. The finding points at a child, which holds its parents.
    pub fn note_leaks(&mut self, id: ProcessId) {
        let core = &self.core;
        if !core.checker.checks.wants(Rule::Leak) || core.checker.excused.contains(&id) {
            return;
        }
        let left = [
            left_by(id, &self.qps, "ibv_create_qp"),
            left_by(id, &core.srqs, "ibv_create_srq"),
            left_by(id, &core.ahs, "ibv_create_ah"),
            left_by(id, &core.keys.windows, "ibv_alloc_mw"),
            left_by(id, &core.keys.regions, "ibv_reg_mr"),
            left_by(id, &self.cm.ids, "rdma_create_id"),
            left_by(id, &core.cqs, "ibv_create_cq"),
            left_by(id, &core.channels, "ibv_create_comp_channel"),
            left_by(id, &self.cm.channels, "rdma_create_event_channel"),
            left_by(id, &core.pds, "ibv_alloc_pd"),
        ];
        let (kinds, origins): (Vec<_>, Vec<_>) = left.into_iter().flatten().unzip();
        if let Some(origin) = origins.first() {
            self.core.report(Rule::Leak, *origin, "", |_| {
                format!("the program ended with these alive: {}", kinds.join(", "))
            });
        }
    }
}
