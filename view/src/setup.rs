//! What is known of a run before it starts, such as the names behind the simulator's numbers.

use std::collections::BTreeMap;

use verbsim_sim::Adapter;
use verbsim_verbs::LinkLayer;

/// What is known of a run before it starts.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    pub(crate) name: String,
    pub(crate) seed: u64,
    pub(crate) link_layer: LinkLayer,
    pub(crate) hosts: Vec<Host>,
    numbers: BTreeMap<String, u16>,
}

#[derive(Debug, Clone)]
pub(crate) struct Host {
    pub name: String,
    devices: Vec<String>,
    ports: usize,
}

/// Stands for a host that joined the simulation after it was built, and for that host's devices.
const UNKNOWN: &str = "?";

impl Setup {
    /// `ports` has every port as `host/device:port`, in the simulation's order.
    pub fn new(name: &str, seed: u64, link_layer: LinkLayer, ports: &[String]) -> Self {
        let ports =
            Vec::from_iter(ports.iter().filter_map(|it| it.rsplit_once(':')?.0.rsplit_once('/')));
        let host = |ports: &[(&str, &str)]| {
            let devices = ports.chunk_by(PartialEq::eq).map(|same| same[0].1.into()).collect();
            Host { name: ports[0].0.into(), devices, ports: ports.len() }
        };
        let hosts = Vec::from_iter(ports.chunk_by(|one, next| one.0 == next.0).map(host));
        let numbers = hosts.iter().map(|host| host.name.clone()).zip(1..=u16::MAX).collect();
        Self { name: name.into(), seed, link_layer, hosts, numbers }
    }

    pub(crate) fn number(&self, name: &str) -> u16 {
        self.numbers.get(name).copied().unwrap_or(u16::MAX)
    }

    fn entry(&self, number: u16) -> Option<&Host> {
        self.hosts.get(usize::from(number) - 1)
    }

    pub(crate) fn host(&self, number: u16) -> &str {
        self.entry(number).map_or(UNKNOWN, |host| &host.name)
    }

    pub(crate) fn device(&self, Adapter { host, device, .. }: Adapter) -> &str {
        self.entry(host).map_or(UNKNOWN, |host| &host.devices[usize::from(device)])
    }

    pub(crate) fn has_one_port(&self, host: u16) -> bool {
        self.entry(host).is_none_or(|host| host.ports == 1)
    }
}
