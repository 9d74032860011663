//! Causes of trouble with TCP and UDP.

use super::drops::Why;
use super::log::{Topic, Way};
use crate::PacketKind;
use crate::host::HostId;
use crate::net::PortId;
use crate::world::Core;

impl Core {
    pub fn note_ip_loss(&mut self, kind: PacketKind, ends: [PortId; 2], fault: usize) {
        self.note_ip_drop(kind, ends, Why::Lost(fault), |core| {
            format!("lost to the fault {}", core.faults.id(fault))
        });
    }

    /// The port `at`, which is one of the ends, carries nothing.
    pub fn note_ip_outage(&mut self, kind: PacketKind, ends: [PortId; 2], at: PortId, reason: Way) {
        self.note_ip_drop(kind, ends, Why::Undelivered(reason), |core| {
            format!("dropped by {}'s port, because {reason}", core.hosts[core.ports[at].host].name)
        });
    }

    fn note_ip_drop(
        &mut self,
        kind: PacketKind,
        ends: [PortId; 2],
        why: Why,
        fate: impl FnOnce(&Self) -> String,
    ) {
        let [from, to] = ends.map(|port| self.ports[port].host);
        if self.checker.checks.on {
            self.record_cause(from, Topic::IpDrop { kind, to, why }, |core| {
                let (from, to) = (&core.hosts[from].name, &core.hosts[to].name);
                format!("{kind} from {from} to {to} was {}", fate(core))
            });
        }
    }

    pub fn note_failed_connection(
        &mut self,
        [host, to]: [HostId; 2],
        way: Way,
        message: impl FnOnce() -> String,
    ) {
        if self.checker.checks.on {
            self.record_cause(host, Topic::Connection { to, way }, |_| message());
        }
    }
}
