//! A run that tested nothing: its programs opened their devices, and then went round the fabric.
//!
//! Only unmodified programs count. A Rust program is handed its device, whether it wants one or not.

use std::collections::BTreeMap;

use verbsim_verbs::Instant;

use super::view::{Origin, View};
use crate::id::{HostId, ProcessId};
use crate::{Call, Finding, Rule};

/// Who first opened a device on each host, and when.
#[derive(Default)]
pub(super) struct Openers(BTreeMap<HostId, (ProcessId, Instant)>);

impl Openers {
    pub fn on_open(&mut self, view: View<'_>, process: ProcessId, at: Instant) {
        self.0.entry(view.hosts.process(process).host).or_insert((process, at));
    }

    /// A packet that is then lost still shows that the programs use RDMA.
    pub fn finding(&self, view: View<'_>) -> Option<Finding> {
        let hosts = self.0.len();
        let &(process, at) =
            self.0.values().next().filter(|_| hosts > 1 && !view.fabric.has_traffic())?;
        let detail = format!(
            "programs on {hosts} hosts opened a device, and none sent an RDMA packet to another host"
        );
        let origin = Origin { process, call: Call::OpenDevice.name(), site: None };
        Some(Finding { at, ..view.finding(Rule::IdleFabric, origin, detail) })
    }
}
