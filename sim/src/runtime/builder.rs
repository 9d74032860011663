//! Describing a simulation.

use std::net::Ipv4Addr;
use std::time::Duration;

use verbsim_verbs::{LinkLayer, Mtu};

use super::Sim;
use crate::world::Plan;
use crate::{Fault, HostConfig, Network, Observer, Rule, SimError};

/// Describes a simulation. [`Sim::builder`] makes one.
#[derive(Default)]
#[must_use]
pub struct SimBuilder(pub(crate) Plan);

impl SimBuilder {
    /// Sets the seed that every random choice follows from. 1 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// Chooses InfiniBand, the default, or RoCEv2.
    pub fn link_layer(mut self, link_layer: LinkLayer) -> Self {
        self.0.fabric.link_layer = link_layer;
        self
    }

    /// Sets the ports' MTU. 4,096 by default.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.0.fabric.mtu = mtu;
        self
    }

    /// Sets the one-way latency from port to port. 1 µs by default.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.0.fabric.latency = latency;
        self
    }

    /// Sets the links' rate in bits a second. 100 Gb/s by default.
    pub fn bandwidth(mut self, bits_per_second: u64) -> Self {
        self.0.fabric.bandwidth = bits_per_second;
        self
    }

    /// Names the device of each host that lists none. `verbsim0` by default.
    pub fn device_name(mut self, name: impl Into<String>) -> Self {
        self.0.fabric.device_name = name.into();
        self
    }

    /// Sets the IP network of the hosts' first ports. 127.1.0.0/16 by default. Their second ports
    /// are on the next network of the same size, and so on.
    pub fn network(mut self, base: Ipv4Addr, prefix_len: u8) -> Self {
        self.0.fabric.network = Network { base, prefix_len };
        self
    }

    /// Adds a network that carries only the TCP and UDP of unmodified programs.
    pub fn management(mut self, is_wanted: bool) -> Self {
        self.0.fabric.management = is_wanted.then_some(1);
        self
    }

    /// Sets the simulated time at which an unfinished run fails. 10 minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Adds a host. Hosts count from 1 in the order that they are first named, here or later:
    /// number N has LID N and the Nth address of the [network](Self::network), by default 127.1.0.N.
    pub fn host(mut self, host: impl Into<HostConfig>) -> Self {
        self.0.hosts.push(host.into());
        self
    }

    /// Adds a fault. The hosts that it names must exist by the time of the first packet.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.0.faults.push(fault);
        self
    }

    /// Adds an observer. It cannot change the run.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.0.observers.push(Box::new(observer));
        self
    }

    /// Makes warnings fail the run, as errors do.
    pub fn strict(mut self) -> Self {
        self.0.checks.strict = true;
        self
    }

    /// Leaves out the findings of these rules, or of [`Rule::ALL`]. Causes are still given.
    pub fn allow(mut self, rules: &[Rule]) -> Self {
        rules.iter().for_each(|rule| self.0.checks.allow(*rule));
        self
    }

    /// Switches the checker off, so that there are no findings and no causes. Programs see no
    /// difference.
    pub fn unchecked(mut self) -> Self {
        self.0.checks.on = false;
        self
    }

    /// Checks the description, and makes the simulation.
    pub fn build(self) -> Result<Sim, SimError> {
        Sim::new(self.0)
    }
}

impl std::fmt::Debug for SimBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SimBuilder")
            .field("seed", &self.0.seed)
            .field("fabric", &self.0.fabric)
            .field("hosts", &self.0.hosts)
            .field("faults", &self.0.faults)
            .finish_non_exhaustive()
    }
}
