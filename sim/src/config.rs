//! What a fabric is made of.

use std::net::Ipv4Addr;
use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use verbsim_verbs::{DeviceLimits, LinkLayer, Mtu, PKey};

use crate::check::{Checks, Rule};
use crate::{Fault, Network, Observer, Sim, SimError};

/// The most hosts in a fabric.
pub const MAX_HOSTS: usize = 16_384;
/// The most ports of one host, over all its devices. Each is on an IP network of its own.
pub const MAX_PORTS_PER_HOST: usize = 64;

/// The bytes that the switch holds for one port before link-level flow control stalls the senders.
#[doc(hidden)]
pub const SWITCH_BUFFER: usize = 256 << 10;

/// The settings that hold for every host that has none of its own.
#[derive(Debug, Clone)]
pub(crate) struct FabricConfig {
    pub seed: u64,
    pub link_layer: LinkLayer,
    pub mtu: Mtu,
    pub latency: Duration,
    pub bandwidth: u64,
    pub device_name: String,
    pub network: Network,
    /// The management network's place after `network`, if there is one: past every port's.
    pub management: Option<u8>,
    pub timeout: Duration,
}

/// Describes a simulation. [`Sim::builder`] makes one.
#[must_use]
pub struct SimBuilder {
    pub(crate) fabric: FabricConfig,
    pub(crate) hosts: Vec<HostConfig>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) checks: Checks,
    pub(crate) observers: Vec<Box<dyn Observer>>,
}

impl Default for SimBuilder {
    fn default() -> Self {
        let fabric = FabricConfig {
            seed: 1,
            link_layer: LinkLayer::InfiniBand,
            mtu: Mtu::Mtu4096,
            latency: Duration::from_micros(1),
            bandwidth: 100_000_000_000,
            device_name: "verbsim0".into(),
            network: Network::default(),
            management: None,
            timeout: Duration::from_secs(600),
        };
        Self {
            fabric,
            hosts: Vec::new(),
            faults: Vec::new(),
            checks: Checks::default(),
            observers: Vec::new(),
        }
    }
}

impl SimBuilder {
    /// Sets the seed that every random choice follows from. 1 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.fabric.seed = seed;
        self
    }

    /// Chooses InfiniBand, the default, or RoCEv2.
    pub fn link_layer(mut self, link_layer: LinkLayer) -> Self {
        self.fabric.link_layer = link_layer;
        self
    }

    /// Sets the ports' MTU. 4,096 by default.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.fabric.mtu = mtu;
        self
    }

    /// Sets the one-way latency from port to port. 1 µs by default.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.fabric.latency = latency;
        self
    }

    /// Sets the links' rate in bits a second. 100 Gb/s by default.
    pub fn bandwidth(mut self, bits_per_second: u64) -> Self {
        self.fabric.bandwidth = bits_per_second;
        self
    }

    /// Names the device of each host that lists none. `verbsim0` by default.
    pub fn device_name(mut self, name: impl Into<String>) -> Self {
        self.fabric.device_name = name.into();
        self
    }

    /// Sets the IP network of the hosts' first ports. 127.1.0.0/16 by default. Their second ports
    /// are on the next network of the same size, and so on.
    pub fn network(mut self, base: Ipv4Addr, prefix_len: u8) -> Self {
        self.fabric.network = Network { base, prefix_len };
        self
    }

    /// Adds a network that carries only the TCP and UDP of unmodified programs.
    #[doc(hidden)]
    pub fn management(mut self, is_wanted: bool) -> Self {
        self.fabric.management = is_wanted.then_some(1);
        self
    }

    /// Sets the simulated time at which an unfinished run fails. 10 minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.fabric.timeout = timeout;
        self
    }

    /// Adds a host. Hosts count from 1 in the order that they are first named, here or later:
    /// number N has LID N and the Nth address of the [network](Self::network), by default 127.1.0.N.
    pub fn host(mut self, host: impl Into<HostConfig>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Adds a fault. The hosts that it names must exist by the time of the first packet.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Adds an observer. It cannot change the run.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Makes warnings fail the run, as errors do.
    pub fn strict(mut self) -> Self {
        self.checks.strict = true;
        self
    }

    /// Leaves out the findings of these rules, or of [`Rule::ALL`]. Causes are still given.
    pub fn allow(mut self, rules: &[Rule]) -> Self {
        rules.iter().for_each(|rule| self.checks.allow(*rule));
        self
    }

    /// Switches the checker off, so that there are no findings and no causes. Programs see no
    /// difference.
    pub fn unchecked(mut self) -> Self {
        self.checks.on = false;
        self
    }

    /// Checks the description, and makes the simulation.
    pub fn build(self) -> Result<Sim, SimError> {
        Sim::new(self)
    }
}

impl std::fmt::Debug for SimBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SimBuilder")
            .field("fabric", &self.fabric)
            .field("hosts", &self.hosts)
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}

/// A host, and how it differs from the fabric's defaults. A name alone converts to one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct HostConfig {
    pub(crate) name: String,
    pub(crate) mtu: Option<Mtu>,
    pub(crate) latency: Option<Duration>,
    pub(crate) bandwidth: Option<u64>,
    pub(crate) devices: SmallVec<[DeviceConfig; 1]>,
}

impl HostConfig {
    /// A host with one device of one port. Its name is not empty, and has no `/`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            mtu: None,
            latency: None,
            bandwidth: None,
            devices: SmallVec::new(),
        }
    }

    /// Sets its ports' MTU.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = Some(mtu);
        self
    }

    /// Sets its links' latency. Between two ports, the latency is the mean of theirs.
    pub fn latency(mut self, latency: Duration) -> Self {
        self.latency = Some(latency);
        self
    }

    /// Sets its links' rate in bits a second.
    pub fn bandwidth(mut self, bits_per_second: u64) -> Self {
        self.bandwidth = Some(bits_per_second);
        self
    }

    /// Adds a device, in place of the default one.
    pub fn device(mut self, device: DeviceConfig) -> Self {
        self.devices.push(device);
        self
    }
}

impl From<&str> for HostConfig {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// An adapter.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct DeviceConfig {
    pub(crate) name: String,
    pub(crate) ports: u8,
    pub(crate) limits: DeviceLimits,
    pub(crate) max_inline: u32,
    pub(crate) pkeys: SmallVec<[PKey; 4]>,
}

impl DeviceConfig {
    /// An adapter with one port. Its name is not empty, and has no `/` or `:`.
    pub fn new(name: impl Into<String>) -> Self {
        let mut limits = DeviceLimits::default();
        limits.max_mr_size = 1 << 47;
        limits.max_pd = 1 << 23;
        limits.max_mr = 1 << 22;
        limits.max_mw = 1 << 22;
        limits.max_cq = 1 << 24;
        limits.max_cqe = (1 << 22) - 1;
        limits.max_qp = 1 << 17;
        limits.max_qp_wr = 1 << 15;
        limits.max_sge = 30;
        limits.max_qp_rd_atom = 16;
        limits.max_qp_init_rd_atom = 16;
        limits.max_ah = 1 << 24;
        limits.max_srq = 1 << 23;
        limits.max_srq_wr = (1 << 15) - 1;
        limits.max_srq_sge = 30;
        limits.max_mcast_grp = 8192;
        limits.max_mcast_qp_attach = 240;
        Self {
            name: name.into(),
            ports: 1,
            limits,
            max_inline: 512,
            pkeys: smallvec![PKey::DEFAULT],
        }
    }

    /// Sets its number of ports.
    pub fn ports(mut self, ports: u8) -> Self {
        self.ports = ports;
        self
    }

    /// Changes the limits that it reports and enforces.
    pub fn limits(mut self, change: impl FnOnce(&mut DeviceLimits)) -> Self {
        change(&mut self.limits);
        self
    }

    /// Sets the most inline data that a queue pair may ask for. 512 bytes by default.
    pub fn max_inline(mut self, bytes: u32) -> Self {
        self.max_inline = bytes;
        self
    }

    /// Sets its ports' P_Key table. By default that holds only [`PKey::DEFAULT`].
    pub fn pkeys(mut self, pkeys: impl IntoIterator<Item = PKey>) -> Self {
        self.pkeys = pkeys.into_iter().collect();
        self
    }
}
