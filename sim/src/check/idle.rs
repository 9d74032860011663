//! A run that tested nothing: its programs opened their devices, and then went round the fabric.
//!
//! Only unmodified programs count. A Rust program is handed its device, whether it wants one or not.

use std::collections::BTreeMap;

use verbsim_verbs::Instant;

use super::{Finding, Origin, Rule};
use crate::host::{HostId, ProcessId};
use crate::net::{PortId, Target};
use crate::world::Core;

#[derive(Default)]
pub(super) struct Usage {
    /// Who first opened a device on each host, and when.
    openers: BTreeMap<HostId, (ProcessId, Instant)>,
    has_traffic: bool,
}

impl Core {
    pub fn note_opened(&mut self, process: ProcessId) {
        let (host, now) = (self.processes[process].host, self.thread_time());
        self.checker.usage.openers.entry(host).or_insert((process, now));
    }

    /// A packet that is then lost still shows that the programs use RDMA.
    #[inline(always)]
    pub fn note_traffic(&mut self, from: PortId, target: Target) {
        if !self.checker.usage.has_traffic {
            let is_own = |to: PortId| self.ports[to].host == self.ports[from].host;
            self.checker.usage.has_traffic = !matches!(target, Target::Port(to) if is_own(to));
        }
    }

    pub(super) fn idle_finding(&self) -> Option<Finding> {
        let Usage { openers, has_traffic } = &self.checker.usage;
        if *has_traffic || openers.len() < 2 || !self.checker.checks.wants(Rule::IdleFabric) {
            return None;
        }
        let &(process, at) = openers.values().next()?;
        let detail = format!(
            "programs on {} hosts opened a device, and none sent an RDMA packet to another host",
            openers.len()
        );
        let origin = Origin::new(process, "ibv_open_device", None);
        Some(Finding { at, ..self.finding(Rule::IdleFabric, origin, detail) })
    }
}
