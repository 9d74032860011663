//! Carrying out the faults of links and switches.

use std::collections::BTreeMap;

use super::Fabric;
use crate::env::Env;
use crate::id::{FaultId, LinkId, PortId};

/// A port's own link, or one between switches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AnyLink {
    Port(PortId),
    Trunk(LinkId),
}

/// The full rates of the links that have been degraded, and the faults that now slow each.
pub(super) type Degraded = BTreeMap<LinkId, (u64, BTreeMap<FaultId, u64>)>;

impl Fabric {
    /// Has a fault hold a link between switches down, or let go of it.
    pub fn hold_down(&mut self, env: &mut Env, link: LinkId, fault: FaultId, is_held: bool) {
        self.in_switches(env, |network, io| network.hold_down(io, link, fault, is_held));
    }

    /// Has a port begin or end a pause storm. Says whether its switch heeds pauses at all.
    pub fn storm(&mut self, env: &mut Env, port: PortId, fault: FaultId, is_on: bool) -> bool {
        self.in_switches(env, |network, io| network.storm(io, port, fault, is_on)) == Some(true)
    }

    /// A port's link has gone down or come up.
    pub fn on_port_change(&mut self, env: &mut Env, port: PortId) {
        self.in_switches(env, |network, io| network.on_port_change(io, port));
    }

    /// The fault that slows a link most, and the rate that it leaves.
    pub fn degraded_by(&self, link: LinkId) -> Option<(FaultId, u64)> {
        let (full, limits) = self.degraded.get(&link)?;
        let slowest = limits.iter().map(|(fault, limit)| (*fault, *limit)).min_by_key(|it| it.1);
        slowest.filter(|(_, limit)| limit < full)
    }

    /// Has a fault limit a link's rate, or no longer. Says whether the limit is below its full rate.
    pub fn degrade(
        &mut self,
        env: &mut Env,
        link: AnyLink,
        fault: FaultId,
        limit: Option<u64>,
    ) -> bool {
        let (id, rate) = match (link, env.topology.graph()) {
            (AnyLink::Trunk(id), graph) => (id, graph.map_or(0, |it| it.trunks[id].link.bandwidth)),
            (AnyLink::Port(port), _) => {
                (env.topology.link_of(port), env.topology[port].link.bandwidth)
            }
        };
        let (full, limits) = self.degraded.entry(id).or_insert((rate, BTreeMap::new()));
        limits.insert(fault, limit.unwrap_or(u64::MAX));
        let rate = limits.values().fold(*full, |rate, limit| rate.min(*limit));
        if let AnyLink::Port(port) = link {
            env.topology.set_bandwidth(port, rate);
        }
        self.network.iter_mut().for_each(|network| network.set_bandwidth(id, rate));
        limit.is_some_and(|limit| limit < *full)
    }
}
