//! The management network: an Ethernet interface on each host, with no RDMA device behind it.
//!
//! It shares no link or switch with the fabric. Only what befalls whole hosts reaches it.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_verbs::Gid;

use super::ip::Lane;
use super::{Passage, PortId};
use crate::PacketKind;
use crate::host::HostId;
use crate::world::Core;

impl Core {
    pub fn management_address(&self, host: HostId) -> Option<Ipv4Addr> {
        Some(self.config.network.address(host.number(), self.config.management?))
    }

    /// The host that has this address on the management network.
    pub fn managed_at(&self, ip: IpAddr) -> Option<HostId> {
        let wanted = self.config.management?;
        let (number, ordinal) = self.config.network.place_of(Gid::from(ip).to_ipv4()?)?;
        self.port_by_place(number, 0).filter(|_| ordinal == wanted).map(|it| self.ports[it].host)
    }

    /// Sends so many bytes now. `None` if they never arrive.
    pub(super) fn carry_management(
        &mut self,
        kind: PacketKind,
        hosts: [HostId; 2],
        bytes: usize,
    ) -> Option<Passage> {
        let ports = hosts.map(|host| self.hosts[host].ports.clone());
        // A host's first port stands for it, and lends its latency and bandwidth.
        let ends = ports.each_ref().map(|ports| PortId(ports.start));
        if let Some(end) = ends.into_iter().find(|end| self.hosts[self.ports[*end].host].crashed) {
            self.note_ip_outage(kind, ends, end, "the host has crashed");
            return None;
        }
        if let Some(fault) = self.faults.part_hosts(&mut self.trace, self.clock.now(), ports) {
            self.note_ip_loss(kind, ends, fault);
            return None;
        }
        let arrival = self.queue_ip(Lane::Management, ends, bytes);
        Some(Passage { arrival, is_duplicated: false })
    }
}
