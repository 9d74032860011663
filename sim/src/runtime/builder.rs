//! Describing a simulation.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use verbsim_verbs::{LinkLayer, Mtu};

use super::Sim;
use crate::world::{Calls, Plan};
use crate::{Fault, HostConfig, Network, Observer, Rule, SimError, Switches};

/// Describes a simulation. [`Sim::builder`] makes one.
///
/// ```
/// # use verbsim_sim::*;
/// # use verbsim_verbs::LinkLayer;
/// let builder = Sim::builder().seed(7).link_layer(LinkLayer::Roce).host("a").host("b");
/// let sim = builder.fault(Fault::loss(0.01)).strict().build()?;
/// # Ok::<(), SimError>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct SimBuilder(pub(crate) Plan, pub(crate) Extras);

/// What concerns the runtime, and not the world.
#[derive(Default)]
pub(crate) struct Extras {
    /// Where to leave a [view](Sim::view) of the simulation, for whoever judges it afterwards.
    pub judge: Option<Rc<Cell<Option<Sim>>>>,
    allows_blocking: bool,
}

impl SimBuilder {
    verbsim_abi::setters! {
        self:
        /// Sets the seed that every random choice follows from. 1 by default.
        seed(seed: u64) => self.0.seed = seed;
        /// Chooses InfiniBand, the default, or RoCEv2.
        link_layer(link_layer: LinkLayer) => self.0.fabric.link_layer = link_layer;
        /// Sets the ports' MTU. 4,096 by default.
        mtu(mtu: Mtu) => self.0.fabric.mtu = mtu;
        /// Sets the one-way latency from port to port. 1 µs by default.
        latency(latency: Duration) => self.0.fabric.latency = latency;
        /// Sets the links' rate in bits a second. 100 Gb/s by default.
        bandwidth(bits_per_second: u64) => self.0.fabric.bandwidth = bits_per_second;
        /// Names the device of each host that lists none. `verbsim0` by default.
        device_name(name: impl Into<String>) => self.0.fabric.device_name = name.into();
        /// Sets the IP network of the hosts' first ports. 127.1.0.0/16 by default. Their second
        /// ports are on the next network of the same size, and so on.
        network(base: Ipv4Addr, prefix_len: u8)
            => self.0.fabric.network = Network { base, prefix_len };
        /// Adds a network that carries only the TCP and UDP of unmodified programs.
        management(is_wanted: bool) => self.0.fabric.management = is_wanted.then_some(1);
        /// Joins the hosts by these switches, rather than by an ideal one.
        switches(switches: Switches) => self.0.fabric.switches = Some(switches);
        /// Has RoCE ports list each address as RoCE v1 and v2, and an IPv6 address too. By default
        /// they do so only where the leaves are subnets.
        full_gid_tables(is_wanted: bool) => self.0.fabric.full_gid_tables = Some(is_wanted);
        /// Sets the simulated time at which an unfinished run fails. 10 minutes by default.
        timeout(timeout: Duration) => self.0.timeout = timeout;
        /// Adds a host. Hosts count from 1 in the order that they are first named, here or later:
        /// number N has LID N and the Nth address of the [network](Self::network), by default
        /// 127.1.0.N.
        host(host: impl Into<HostConfig>) => self.0.hosts.push(host.into());
        /// Adds a fault. The hosts that it names must exist by the time of the first packet.
        fault(fault: Fault) => self.0.faults.push(fault);
        /// Adds an observer. It cannot change the run.
        observer(observer: impl Observer + 'static) => self.0.observers.push(Box::new(observer));
        /// Makes warnings fail the run, as errors do.
        strict() => self.0.checks.strict = true;
        /// Leaves out the findings of these rules, or of [`Rule::ALL`]. Causes are still given.
        allow(rules: &[Rule]) => rules.iter().for_each(|rule| self.0.checks.allow(*rule));
        /// Switches the checker off, so that there are no findings and no causes. Programs see no
        /// difference.
        unchecked() => self.0.checks.off = true;
        /// Lets programs block on `std` primitives for as long as they like, for those that wait
        /// for other OS threads. By default a watchdog thread takes that for a mistake.
        allow_blocking() => self.1.allows_blocking = true;
    }

    /// With `true`, takes a stack at every call, which is slow, so that findings and causes have
    /// theirs. By default only the threads of a hang have one, and with `false` not even those.
    pub fn stacks(mut self, are_wanted: bool) -> Self {
        self.0.stacks.want(if are_wanted { Calls::All } else { Calls::None });
        self.0.stacks.spares_rust = !are_wanted;
        self
    }

    /// Checks the description, and makes the simulation.
    pub fn build(self) -> Result<Sim, SimError> {
        let sim = Sim::new(self.0)?;
        if self.1.allows_blocking {
            sim.shared.runtime().allow_blocking();
        }
        self.1.judge.inspect(|judge| judge.set(Some(sim.view())));
        Ok(sim)
    }
}

verbsim_abi::prints!(Debug for SimBuilder: |it, f| {
    f.debug_struct("SimBuilder")
        .field("seed", &it.0.seed)
        .field("fabric", &it.0.fabric)
        .field("hosts", &it.0.hosts)
        .field("faults", &it.0.faults)
        .finish_non_exhaustive()
});
