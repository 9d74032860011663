//! Which port has an address, and where an address vector leads.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_verbs::{AhAttr, AsyncEventKind, Gid, GidType, GlobalRoute, Lid, LinkLayer, Result};

use super::{GID_TABLE_LEN, MAX_HOSTS, Network, Port, Topology};
use crate::id::{DeviceId, HostId, PortId};
use crate::wire::{Grh, Route, ecn};

/// A host's first port has the host's number for a LID. Further ports count from here.
pub(super) const FIRST_EXTRA_LID: usize = MAX_HOSTS + 1;

/// Where the switch sends a packet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Target {
    #[default]
    Nowhere,
    Port(PortId),
    Group,
}

impl Target {
    pub fn port(self) -> Option<PortId> {
        if let Self::Port(port) = self { Some(port) } else { None }
    }
}

/// An address vector, checked and looked up.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Path {
    pub route: Route,
    pub target: Target,
}

impl Topology {
    fn port_by_suffix(&self, suffix: u32) -> Option<PortId> {
        self.port_by_place(suffix as u16, ((suffix >> 16) as u8).checked_sub(1)?)
    }

    pub fn port_by_place(&self, host: u16, ordinal: u8) -> Option<PortId> {
        let host = self.hosts.get(usize::from(host.checked_sub(1)?))?;
        host.ports.clone().nth(ordinal.into()).map(PortId)
    }

    pub fn port_by_ip(&self, ip: IpAddr) -> Option<PortId> {
        let Some(ip) = Gid::from(ip).to_ipv4() else {
            // A RoCE port's link-local GID is an address of its interface.
            return self.port_by_gid(ip.into()).filter(|_| self.link_layer() == LinkLayer::Roce);
        };
        if self.is_routed() {
            return self.by_address.get(&ip).copied();
        }
        let (host, ordinal) = self.config.network.place_of(ip)?;
        self.port_by_place(host, ordinal)
    }

    /// Whether each leaf is a subnet.
    pub fn is_routed(&self) -> bool {
        self.graph().is_some_and(|graph| graph.config.subnet_per_leaf)
    }

    /// The addresses that a port reaches without a router.
    pub fn subnet_of(&self, port: PortId) -> Network {
        let bits = self.graph().and_then(|graph| graph.leaves.subnet_bits);
        let prefix_len = bits.map_or(self.config.network.prefix_len, |bits| 32 - bits as u8);
        Network::around(self[port].address, prefix_len)
    }

    pub fn port_by_gid(&self, gid: Gid) -> Option<PortId> {
        let port = match gid.to_ipv4() {
            Some(ip) => self.port_by_ip(ip.into()),
            None => self.port_by_suffix(gid.interface_id() as u32),
        }?;
        self.ports[port].gid_index(gid).map(|_| port)
    }

    pub fn port_by_lid(&self, lid: Lid) -> Option<PortId> {
        let port = match usize::from(lid.0).checked_sub(FIRST_EXTRA_LID) {
            Some(extra) => self.extra_lids.get(extra).copied(),
            None => self.port_by_suffix(1 << 16 | u32::from(lid.0)),
        };
        port.filter(|port| self.ports[*port].lid == lid)
    }

    pub fn management_address(&self, host: HostId) -> Option<Ipv4Addr> {
        Some(self.config.network.address(host.number(), self.config.management?))
    }

    /// The host that has this address on the management network.
    pub fn managed_at(&self, ip: IpAddr) -> Option<HostId> {
        let wanted = self.config.management?;
        let (number, ordinal) = self.config.network.place_of(Gid::from(ip).to_ipv4()?)?;
        self.port_by_place(number, 0).filter(|_| ordinal == wanted).map(|it| self.ports[it].host)
    }

    pub fn lookup_host(&self, own: HostId, name: &str) -> Result<IpAddr> {
        let host = self.host_named(name).or((name == "localhost").then_some(own));
        let ip = host.map(|host| self[self[host].first_port()].ip());
        ip.or_else(|| name.parse().ok())
            .ok_or_else(|| error!(ENOENT, "there is no host \"{name}\""))
    }

    /// Gives a port a LID that was never used, or moves its IP GID to the next index. Gives the
    /// event that tells of it, unless the subnet has run out of LIDs.
    pub fn change_address(&mut self, id: PortId) -> Option<AsyncEventKind> {
        let (link_layer, port) = (self.link_layer(), &mut self.ports[id]);
        if link_layer == LinkLayer::Roce {
            port.move_ip_gid();
            return Some(AsyncEventKind::GidChange);
        }
        let lid = Lid((FIRST_EXTRA_LID + self.extra_lids.len()) as u16);
        if lid.is_multicast() {
            return None;
        }
        port.lid = lid;
        self.extra_lids.push(id);
        Some(AsyncEventKind::LidChange)
    }

    /// Checks an address vector as the kernel does. A LID that nobody has passes, and its packets
    /// vanish; on RoCE, resolving the Ethernet address fails first.
    pub fn resolve_path(&self, device: DeviceId, attr: &AhAttr, call: &str) -> Result<Path> {
        let (port, link_layer) =
            (&self.ports[self.port(device, attr.port, call)?], self.link_layer());
        ensure!(attr.sl < 16, EINVAL, "{call}: service level {} is above 15", attr.sl);
        let mut route = Route { slid: port.lid, dlid: attr.dlid, sl: attr.sl, grh: None };
        if let Some(GlobalRoute { dgid, sgid_index, hop_limit, traffic_class, flow_label }) =
            attr.grh
        {
            ensure!(
                sgid_index < GID_TABLE_LEN,
                EINVAL,
                "{call}: sgid_index {sgid_index} is beyond the GID table"
            );
            let sgid = port.gid(sgid_index);
            let sgid = sgid.ok_or_else(|| error!(ENODATA, "{call}: GID {sgid_index} is empty"))?;
            let is_v1 = port.gid_type(sgid_index) == GidType::RoceV1;
            let traffic_class = match self.dcqcn() {
                Some(_) if !is_v1 => traffic_class & !ecn::MASK | ecn::CAPABLE,
                _ => traffic_class,
            };
            route.grh =
                Some(Grh { sgid, sgid_index, is_v1, dgid, flow_label, hop_limit, traffic_class });
        }
        let target = match (link_layer, route.grh) {
            (LinkLayer::InfiniBand, Some(_)) if attr.dlid.is_multicast() => Target::Group,
            (LinkLayer::InfiniBand, _) => {
                self.port_by_lid(attr.dlid).map_or(Target::Nowhere, Target::Port)
            }
            (LinkLayer::Roce | LinkLayer::Iwarp, None) => {
                return Err(error!(
                    EINVAL,
                    "{call}: RoCE addresses by GID, so the path needs a GRH"
                ));
            }
            (LinkLayer::Roce | LinkLayer::Iwarp, Some(grh @ Grh { sgid, dgid, .. })) => {
                route.dlid = Lid(0);
                let one_family = sgid.to_ipv4().is_some() == dgid.to_ipv4().is_some();
                ensure!(one_family, EINVAL, "{call}: {sgid} and {dgid} are not of one IP version");
                match self.port_by_gid(dgid) {
                    Some(peer) => self.check_neighbour(port, peer, &grh, call).map(Target::Port)?,
                    None if dgid.is_multicast() => Target::Group,
                    None => return Err(error!(ETIMEDOUT, "{call}: no port answers for {dgid}")),
                }
            }
        };
        Ok(Path { route, target })
    }

    /// Neighbour discovery for a link-local address ends at the router. RoCE v1 does without it.
    fn check_neighbour(&self, own: &Port, peer: PortId, grh: &Grh, call: &str) -> Result<PortId> {
        let Grh { dgid, sgid_index, .. } = grh;
        ensure!(
            own.subnet == self[peer].subnet || grh.is_v1 || !grh.is_link_local(),
            ETIMEDOUT,
            "{call}: {dgid} is in another subnet, and a link-local GID is not routed: it has \
             sgid_index {sgid_index}, and the RoCE v2 GID of this port's IP address is at {}",
            own.ip_gid_index
        );
        Ok(peer)
    }
}
