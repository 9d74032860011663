//! The objects that a program leaves behind.

use std::collections::BTreeSet;

use super::log::Findings;
use super::view::Origin;
use crate::arena::{Arena, Handle};
use crate::id::{Caller, ProcessId};
use crate::{Call, Rule};

/// The processes that may leave objects behind.
#[derive(Default)]
pub(super) struct Leaks(BTreeSet<ProcessId>);

/// A process, and the one context of it that is meant, if not all are.
type Scope = (ProcessId, Option<Caller>);

/// How many objects of one kind are left, and the call that made one of them.
fn left_by<H: Handle, T>(
    (process, context): Scope,
    arena: &Arena<H, T>,
    call: Call,
) -> Option<(String, Origin)> {
    let mut handles = arena.owned_by(process);
    handles.retain(|it| context.is_none_or(|one| !H::PROGRAM_WIDE && arena.owner(*it) == one));
    let (first, plural) = (*handles.first()?, if handles.len() > 1 { "s" } else { "" });
    Some((format!("{} {}{plural}", handles.len(), H::NOUN), Origin::birth(arena, first, call)))
}

impl Leaks {
    pub fn excuse(&mut self, process: ProcessId) {
        self.0.insert(process);
    }

    pub fn on_exit(&self, to: &mut Findings<'_>, process: ProcessId) {
        self.report(to, (process, None), "ended");
    }

    pub fn on_close(&self, to: &mut Findings<'_>, context: Caller) {
        self.report(to, (context.process, Some(context)), "closed its device");
    }

    /// The finding points at a child, which holds its parents.
    fn report(&self, to: &mut Findings<'_>, id: Scope, how: &'static str) {
        let (nic, cm) = (to.view.nic, to.view.cm);
        let left = [
            left_by(id, nic.qps(), Call::CreateQp),
            left_by(id, nic.srqs(), Call::CreateSrq),
            left_by(id, nic.ahs(), Call::CreateAh),
            left_by(id, nic.keys().windows(), Call::AllocMw),
            left_by(id, nic.keys().regions(), Call::RegMr),
            left_by(id, cm.ids(), Call::CreateId),
            left_by(id, nic.cqs(), Call::CreateCq),
            left_by(id, nic.channels(), Call::CreateCompChannel),
            left_by(id, cm.channels(), Call::CreateEventChannel),
            left_by(id, nic.pds(), Call::AllocPd),
        ];
        let (kinds, origins): (Vec<_>, Vec<_>) = left.into_iter().flatten().unzip();
        if let Some(origin) = origins.first().filter(|_| !self.0.contains(&id.0)) {
            to.report(Rule::Leak, *origin, how, || {
                format!("the program {how} with these alive: {}", kinds.join(", "))
            });
        }
    }
}
