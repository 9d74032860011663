//! What joins a scenario's hosts.

use std::time::Duration;

use indexmap::IndexSet;
use verbsim_sim::{
    HostConfig, Network, SWITCH_BUFFER, Sim, SimBuilder, SimError, Switches, Wiring,
};
use verbsim_verbs::LinkLayer;

use super::{Faults, Host, Link};

#[derive(Debug, Clone)]
pub(crate) struct Fabric {
    pub link_layer: LinkLayer,
    /// What holds for the links between switches, and for each host that does not say otherwise.
    pub link: Link,
    pub network: Network,
    pub management: bool,
    pub full_gid_tables: Option<bool>,
    pub switches: Option<Switches>,
}

/// The names that a topology has.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parts {
    pub switches: IndexSet<String>,
    /// The links between switches.
    pub links: IndexSet<String>,
    /// The same, each named from its other end.
    pub reversed_links: IndexSet<String>,
}

impl Fabric {
    pub fn builder(&self, hosts: &[Host]) -> SimBuilder {
        let builder = Sim::builder().link_layer(self.link_layer).management(self.management);
        let builder = builder.latency(self.link.latency).bandwidth(self.link.bandwidth);
        let builder = builder.network(self.network.base, self.network.prefix_len);
        let builder = self.full_gid_tables.into_iter().fold(builder, SimBuilder::full_gid_tables);
        let builder = self.switches.clone().into_iter().fold(builder, SimBuilder::switches);
        hosts.iter().map(host_config).fold(builder, SimBuilder::host)
    }

    /// Lays out its switches, which shows whether they can be.
    pub fn parts(&self, hosts: &[Host]) -> Result<Parts, SimError> {
        if self.switches.is_none() && self.full_gid_tables.is_none() {
            return Ok(Parts::default());
        }
        let stats = self.builder(hosts).build()?.stats();
        let links = stats.links.into_iter().filter(|link| link.is_between_switches);
        let (links, reversed_links) =
            links.map(|it| (it.name, format!("{}-{}", it.ends[1], it.ends[0]))).unzip();
        Ok(Parts {
            switches: stats.switches.into_iter().map(|switch| switch.name).collect(),
            links,
            reversed_links,
        })
    }

    /// The longest that a packet which is not lost can take, with a millisecond for its sender.
    pub fn longest_flight(&self, hosts: &[Host], faults: &Faults) -> Duration {
        const LARGEST_PACKET: usize = 4200;
        // It may wait out a full buffer twice: at its own port, stalled by other traffic, and then
        // in the switch. Each sender can add a packet to a buffer that is full.
        let ideal = (SWITCH_BUFFER + LARGEST_PACKET * hosts.len()) as u64;
        let (held, waits, crossings) = match &self.switches {
            Some(switches) => {
                let links = longest_path(&switches.wiring);
                (switches.buffer.unwrap_or(Switches::MOST_FROM_A_LINK), links, links)
            }
            None => (ideal, 2, 1),
        };
        let one_way = |Link { latency, bandwidth, .. }: Link| {
            let bandwidth = faults.slowest_link.map_or(bandwidth, |it| it.min(bandwidth));
            let nanos =
                u128::from(waits) * u128::from(held) * 8_000_000_000 / u128::from(bandwidth);
            latency * crossings + Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
        };
        let links = hosts.iter().map(|host| host.link).chain(self.trunks());
        links.map(one_way).max().unwrap_or_default()
            + faults.longest_delay
            + Duration::from_millis(1)
    }

    /// The settings that its links between switches have.
    fn trunks(&self) -> impl Iterator<Item = Link> {
        self.switches.iter().flat_map(|switches| {
            let bandwidth = switches.uplink_bandwidth.unwrap_or(self.link.bandwidth);
            let usual = Link { bandwidth, ..self.link };
            let listed =
                if let Wiring::Listed { links, .. } = &switches.wiring { &links[..] } else { &[] };
            let listed = listed.iter().map(move |cable| Link {
                latency: cable.latency.unwrap_or(usual.latency),
                bandwidth: cable.bandwidth.unwrap_or(bandwidth),
                ..usual
            });
            listed.chain([usual])
        })
    }
}

/// In links, from port to port.
fn longest_path(wiring: &Wiring) -> u32 {
    match wiring {
        Wiring::OneSwitch => 2,
        Wiring::Listed { switches, .. } => switches.len() as u32 + 1,
        _ => 6,
    }
}

fn host_config(host: &Host) -> HostConfig {
    let Link { mtu, latency, bandwidth } = host.link;
    let config = HostConfig::new(&host.name).mtu(mtu).latency(latency).bandwidth(bandwidth);
    let config = host.memlock.into_iter().fold(config, HostConfig::memlock);
    host.devices.iter().map(|device| device.config.clone()).fold(config, HostConfig::device)
}
