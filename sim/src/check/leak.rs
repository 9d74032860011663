//! Where objects were made, and which of them a program leaves behind.

use std::collections::{BTreeMap, BTreeSet};

use super::{Origin, Rule, Site};
use crate::arena::{Arena, Handle};
use crate::host::{Caller, ProcessId};
use crate::world::{Core, World};

#[derive(Default)]
pub(super) struct Births {
    /// By the kind of object, and its slot: its serial number, and the line that made it.
    sites: BTreeMap<(&'static str, usize), (u32, Site)>,
    excused: BTreeSet<ProcessId>,
}

impl super::Checker {
    /// A process was killed, or a fault failed one of its destroys, so it may leave objects behind.
    pub fn excuse_leaks(&mut self, process: ProcessId) {
        self.births.excused.insert(process);
    }
}

impl Core {
    pub fn note_birth<H: Handle>(&mut self, handle: H) -> H {
        if self.checker.checks.on {
            self.checker
                .births
                .sites
                .insert((H::NOUN, handle.slot()), (handle.serial(), self.checker.site));
        }
        handle
    }

    pub(super) fn birth_of<H: Handle>(
        &self,
        owner: Caller,
        handle: H,
        call: &'static str,
    ) -> Origin {
        let site = self.checker.births.sites.get(&(H::NOUN, handle.slot()));
        let site =
            site.filter(|(serial, _)| *serial == handle.serial()).and_then(|(_, site)| *site);
        Origin { process: owner.process, call, site }
    }

    /// How many objects of one kind a process has, and the call that made one of them.
    fn left_by<H: Handle, T>(
        &self,
        process: ProcessId,
        arena: &Arena<H, T>,
        call: &'static str,
    ) -> Option<(String, Origin)> {
        let handles = arena.owned_by(process);
        let (first, plural) = (*handles.first()?, if handles.len() > 1 { "s" } else { "" });
        let origin = self.birth_of(arena.owner(first), first, call);
        Some((format!("{} {}{plural}", handles.len(), H::NOUN), origin))
    }
}

impl World {
    /// A process exits with objects alive. The finding points at a child, which holds its parents.
    pub fn note_leaks(&mut self, id: ProcessId) {
        let core = &self.core;
        if !core.checker.checks.wants(Rule::Leak) || core.checker.births.excused.contains(&id) {
            return;
        }
        let left = [
            core.left_by(id, &self.qps, "ibv_create_qp"),
            core.left_by(id, &core.srqs, "ibv_create_srq"),
            core.left_by(id, &core.ahs, "ibv_create_ah"),
            core.left_by(id, &core.keys.windows, "ibv_alloc_mw"),
            core.left_by(id, &core.keys.regions, "ibv_reg_mr"),
            core.left_by(id, &self.cm.ids, "rdma_create_id"),
            core.left_by(id, &core.cqs, "ibv_create_cq"),
            core.left_by(id, &core.channels, "ibv_create_comp_channel"),
            core.left_by(id, &self.cm.channels, "rdma_create_event_channel"),
            core.left_by(id, &core.pds, "ibv_alloc_pd"),
        ];
        let (kinds, origins): (Vec<_>, Vec<_>) = left.into_iter().flatten().unzip();
        if let Some(origin) = origins.first() {
            self.core.report(Rule::Leak, *origin, "", |_| {
                format!("the program ended with these alive: {}", kinds.join(", "))
            });
        }
    }
}
