//! What a fabric is made of.

use std::time::Duration;

use smallvec::{SmallVec, smallvec};
use verbsim_verbs::{DeviceLimits, LinkLayer, Mtu, PKey};

use super::{Network, Switches};
use crate::profile::{Model, Profile};

/// The most hosts in a fabric.
pub const MAX_HOSTS: usize = 16_384;
/// The most ports of one host, over all its devices. Each is on an IP network of its own.
pub const MAX_PORTS_PER_HOST: usize = 64;

/// The bytes that the switch holds for one port before link-level flow control stalls the senders.
pub const SWITCH_BUFFER: usize = 256 << 10;

/// The settings that hold for every host that has none of its own.
#[derive(Debug, Clone)]
pub(crate) struct FabricConfig {
    pub link_layer: LinkLayer,
    pub mtu: Mtu,
    pub latency: Duration,
    pub bandwidth: u64,
    pub device_name: String,
    pub network: Network,
    /// The management network's place after `network`, if there is one: past every port's.
    pub management: Option<u8>,
    pub switches: Option<Switches>,
    /// Whether RoCE ports list RoCE v1 and IPv6 too. By default only routed ones do.
    pub full_gid_tables: Option<bool>,
}

impl Default for FabricConfig {
    fn default() -> Self {
        Self {
            link_layer: LinkLayer::InfiniBand,
            mtu: Mtu::Mtu4096,
            latency: Duration::from_micros(1),
            bandwidth: 100_000_000_000,
            device_name: "verbsim0".into(),
            network: Network::default(),
            management: None,
            switches: None,
            full_gid_tables: None,
        }
    }
}

/// A host, and how it differs from the fabric's defaults. A name alone converts to one.
///
/// ```
/// # use verbsim_sim::*;
/// let slow = HostConfig::new("edge").bandwidth(10_000_000_000).memlock(64 << 20);
/// let sim = Sim::builder().host(slow).host("core").build()?;
/// # Ok::<(), SimError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct HostConfig {
    pub(crate) name: String,
    pub(crate) mtu: Option<Mtu>,
    pub(crate) latency: Option<Duration>,
    pub(crate) bandwidth: Option<u64>,
    pub(crate) memlock: Option<u64>,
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
            memlock: None,
            devices: SmallVec::new(),
        }
    }

    verbsim_abi::setters! { self:
        /// Sets its ports' MTU.
        mtu(mtu: Mtu) => self.mtu = Some(mtu);
        /// Sets its links' latency. Between two ports, the latency is the mean of theirs.
        latency(latency: Duration) => self.latency = Some(latency);
        /// Sets its links' rate in bits a second.
        bandwidth(bits_per_second: u64) => self.bandwidth = Some(bits_per_second);
        /// Sets how many bytes each of its processes may pin, as `ulimit -l` does. By default there
        /// is no limit.
        memlock(bytes: u64) => self.memlock = Some(bytes);
        /// Adds a device, in place of the default one.
        device(device: DeviceConfig) => self.devices.push(device);
    }

    pub(super) fn port_count(&self) -> usize {
        self.devices.iter().map(|device| usize::from(device.ports)).sum::<usize>().max(1)
    }
}

impl From<&str> for HostConfig {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// An adapter.
///
/// ```
/// # use verbsim_sim::*;
/// let small = DeviceConfig::new("tiny0").ports(2).limits(|limits| limits.max_cqe = 8);
/// let sim = Sim::builder().host(HostConfig::new("a").device(small)).build()?;
/// assert!(sim.context("a")?.create_cq(9).is_err());
/// # Ok::<(), SimError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct DeviceConfig {
    pub(crate) name: String,
    pub(crate) ports: u8,
    pub(crate) limits: DeviceLimits,
    pub(crate) max_inline: u32,
    pub(crate) profile: Option<Profile>,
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
            profile: None,
            pkeys: smallvec![PKey::DEFAULT],
        }
    }

    /// An adapter with the limits, missing features and quirks of a real kind.
    pub fn like(profile: Profile, name: impl Into<String>) -> Self {
        let (plain, model) = (Self::new(name), profile.model());
        let max_inline = model.max_inline.unwrap_or(plain.max_inline);
        Self { profile: Some(profile), max_inline, ..plain.limits(model.limits) }
    }

    pub(crate) fn model(&self) -> &'static Model {
        self.profile.map_or(&Model::DEFAULT, Profile::model)
    }

    verbsim_abi::setters! { self:
        /// Sets its number of ports.
        ports(ports: u8) => self.ports = ports;
        /// Changes the limits that it reports and enforces.
        limits(change: impl FnOnce(&mut DeviceLimits)) => change(&mut self.limits);
        /// Sets the most inline data that a queue pair may ask for. 512 bytes by default.
        max_inline(bytes: u32) => self.max_inline = bytes;
        /// Sets its ports' P_Key table. By default that holds only [`PKey::DEFAULT`].
        pkeys(pkeys: impl IntoIterator<Item = PKey>) => self.pkeys = pkeys.into_iter().collect();
    }
}
