//! Reading `fabric` and `hosts`, and the names that refer to them.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::{Value, json};
use verbsim_sim::guest::MANAGEMENT_SUFFIX;
use verbsim_sim::{MAX_PORTS_PER_HOST, Network, Profile};
use verbsim_verbs::{LinkLayer, Mtu};

use super::devices::{self, DeviceList, DeviceName};
use super::error::Result;
use super::node::Node;
use super::object::{Inline, keys};
use super::scalars::{Bandwidth, Flag, Integer, Size, Time};
use super::schema::{self, Definitions};
use super::shape::{List, NameOr, Placed, Shape, as_printed, keywords, shapes};
use super::suggest::{quote, unknown};
use super::switches::{GidTable, Switching};
use super::units;
use crate::limits;
use crate::scenario::{self, Device, Link, Parts, Profiles};

keys! {
    pub(super) struct Fabric {
        /// The kind of fabric. By default infiniband, unless a profile has only roce.
        link_layer: Option<Placed<LinkLayerName>>,
        /// The most payload in a packet, in bytes.
        mtu: MtuSize = 4096,
        /// One way, from port to port.
        latency: Time = "1us",
        /// Of each link.
        bandwidth: Bandwidth = "100Gbps",
        /// The first device of a host that lists none.
        device_name: DeviceName = "verbsim0",
        /// How many devices a host has that lists none. Their names count on from the first's.
        devices: Placed<Integer<usize, 1, { MAX_PORTS_PER_HOST as u64 }>> = 1,
        /// The addresses of the hosts' first ports. Further ports are on the networks after it.
        network: Placed<Cidr> = "127.1.0.0/16",
        /// Adds a network for programs' TCP and UDP alone, which outlives the RDMA links.
        management: Placed<Flag> = false,
        /// The memory that each process may pin, as with `ulimit -l`.
        memlock: Memlock = "unlimited",
        /// The adapter that devices are like, unless they name their own. `all` tries each.
        profile: Option<ProfileChoice>,
        /// On RoCE, `full` adds RoCE v1 and IPv6. By default a profile decides, or else routing.
        gid_table: Option<GidTable>,
        switching: Inline<Switching<'a>>,
    }

    pub(super) struct Host {
        /// What workloads, faults and programs call it.
        name: HostName,
        /// In place of the fabric's.
        mtu: Option<MtuSize>,
        /// In place of the fabric's. The latency between two hosts is the mean of theirs.
        latency: Option<Time>,
        /// In place of the fabric's.
        bandwidth: Option<Bandwidth>,
        /// In place of the fabric's.
        memlock: Option<Memlock>,
        /// Names and objects. Workloads use the first port of the first.
        devices: Option<DeviceList<'a>>,
    }
}

keywords! {
    LinkLayerName: LinkLayer = "link layer", as_printed([LinkLayer::InfiniBand, LinkLayer::Roce]);
    ProfileChoice: Profiles = "profile", as_printed(Profiles::choices());
}

shapes! {
    HostName: &'a str = |node| node.name(&['/']), schema::name("/");
    MtuSize: Mtu = mtu, json!({ "anyOf": [
        { "enum": MTUS }, schema::quantity(units::SIZES, &["4KiB"]),
    ] });
    Memlock: Option<u64> = memlock, json!({ "anyOf": [
        { "type": "integer", "minimum": 0 },
        schema::quantity(units::SIZES, &["8MiB"]),
        schema::in_any_case(["unlimited"]),
    ] });
    Cidr: Network = |node| node.text()?.parse().map_err(|why| node.invalid(why)), json!({
        "type": "string",
        "pattern": r"^\s*([0-9]{1,3}\.){3}[0-9]{1,3}/[0-9]{1,2}\s*$",
    });
}

const MTUS: [usize; 5] = [256, 512, 1024, 2048, 4096];

fn mtu(node: Node<'_>) -> Result<Mtu> {
    let bytes = node.quantity(units::bytes)?;
    (usize::try_from(bytes).ok().and_then(Mtu::from_bytes))
        .ok_or_else(|| node.invalid("is not an RDMA MTU; use 256, 512, 1024, 2048 or 4096"))
}

fn memlock(node: Node<'_>) -> Result<Option<u64>> {
    match node.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case("unlimited")) {
        true => Ok(None),
        false => Size::<u64, { u64::MAX }>::read(node).map(Some),
    }
}

/// A list of hosts, or a count.
pub(super) enum HostList {}

type Listed<'a> = List<Placed<NameOr<HostName, Host<'a>>>, 1, { limits::HOSTS }>;
type Count = Integer<usize, 1, { limits::HOSTS as u64 }>;

pub(super) enum Written<'a> {
    Listed(Vec<(Node<'a>, NameOr<&'a str, Host<'a>>)>),
    Counted(usize),
}

impl<'a> Shape<'a> for HostList {
    type Value = Written<'a>;

    fn read(node: Node<'a>) -> Result<Written<'a>> {
        if node.is_list() {
            return Listed::read(node).map(Written::Listed);
        }
        if node.quantity(units::number).is_err() {
            return Err(node.invalid("should be a list of hosts, or a count"));
        }
        let over = format!("is over the limit of {} hosts", limits::HOSTS);
        match node.quantity(units::integer)? > limits::HOSTS as u128 {
            true => Err(node.invalid(over)),
            false => Count::read(node).map(Written::Counted),
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({ "anyOf": [Listed::schema(definitions), Count::schema(definitions)] })
    }
}

impl Fabric<'_> {
    pub fn link(&self) -> Link {
        Link { mtu: self.mtu, latency: self.latency, bandwidth: self.bandwidth }
    }

    fn plain_host(&self, name: String) -> scenario::Host {
        let link = self.link();
        let devices = (0..self.devices.1).map(|index| devices::nth_name(self.device_name, index));
        scenario::Host {
            name,
            link,
            memlock: self.memlock,
            devices: devices.map(|name| Device::new(name, self.one_profile())).collect(),
        }
    }

    fn one_profile(&self) -> Option<Profile> {
        self.profile.and_then(Profiles::one)
    }

    /// Its link layer, if every device exists for that.
    pub fn link_layer_for(&self, hosts: &Hosts) -> Result<LinkLayer> {
        let mut profiles = hosts.list.iter().flat_map(|it| &it.devices).filter_map(|it| it.profile);
        match (self.link_layer, profiles.find(|it| !it.has(LinkLayer::InfiniBand))) {
            (Some((node, LinkLayer::InfiniBand)), Some(profile)) => {
                Err(node.problem(format!("{profile} has no InfiniBand; use roce")))
            }
            (Some((_, given)), _) => Ok(given),
            (None, Some(_)) => Ok(LinkLayer::Roce),
            (None, None) => Ok(LinkLayer::InfiniBand),
        }
    }

    /// Its network, if that has an address for every port.
    pub fn network_for(&self, hosts: &Hosts) -> Result<Network> {
        let (node, network) = self.network;
        let ports = hosts.list.iter().map(scenario::Host::port_count).max().unwrap_or(1);
        network
            .check(hosts.list.len(), ports, self.management.1)
            .map_err(|why| node.invalid(why))?;
        Ok(network)
    }

    /// Whether it has a management network, if each host's name on that is free.
    pub fn management_for(&self, hosts: &Hosts) -> Result<bool> {
        let (node, is_wanted) = self.management;
        let owner =
            |name: &str| name.strip_suffix(MANAGEMENT_SUFFIX).is_some_and(|it| hosts.has(it));
        match hosts.list.iter().find(|host| is_wanted && owner(&host.name)) {
            Some(host) => Err(node.problem(format!(
                "{} is a host, and another's name on the management network; rename one",
                quote(&host.name)
            ))),
            None => Ok(is_wanted),
        }
    }

    fn host(&self, written: NameOr<&str, Host<'_>>) -> Result<scenario::Host> {
        let host = match written {
            NameOr::Name(name) => return Ok(self.plain_host(name.into())),
            NameOr::Object(host) => host,
        };
        let plain = self.plain_host(host.name.into());
        let link = Link {
            mtu: host.mtu.unwrap_or(self.mtu),
            latency: host.latency.unwrap_or(self.latency),
            bandwidth: host.bandwidth.unwrap_or(self.bandwidth),
        };
        let devices =
            host.devices.map_or(Ok(plain.devices), |it| devices::check(it, self.one_profile()))?;
        Ok(scenario::Host {
            name: plain.name,
            link,
            memlock: host.memlock.unwrap_or(self.memlock),
            devices,
        })
    }
}

/// The hosts, to be found by name.
pub(super) struct Hosts {
    pub list: Vec<scenario::Host>,
    numbers: BTreeMap<String, usize>,
    /// What joins them.
    pub parts: Parts,
}

impl Hosts {
    pub fn new(written: Written<'_>, fabric: &Fabric<'_>) -> Result<Self> {
        let listed = match written {
            Written::Listed(listed) => listed,
            Written::Counted(count) => {
                let (node, devices) = fabric.devices;
                check_further_ports(node, count * (devices - 1))?;
                let hosts = (1..=count).map(|number| fabric.plain_host(format!("host{number}")));
                return Ok(Self::of(hosts.collect()));
            }
        };
        let (mut hosts, mut ports) = (Self::of(Vec::new()), 0);
        for (node, host) in listed {
            let host = fabric.host(host)?;
            ports += host.port_count() - 1;
            check_further_ports(node, ports)?;
            if hosts.numbers.insert(host.name.clone(), hosts.list.len()).is_some() {
                let name = quote(&host.name);
                return Err(node.problem(format!("duplicate host {name}; rename one")));
            }
            hosts.list.push(host);
        }
        Ok(hosts)
    }

    /// Hosts that have been read already.
    pub fn of(list: Vec<scenario::Host>) -> Self {
        let numbers = list.iter().enumerate().map(|(index, host)| (host.name.clone(), index));
        Self { numbers: numbers.collect(), list, parts: Parts::default() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.numbers.contains_key(name)
    }

    /// The index of the host that `node` names.
    pub fn find(&self, node: Node<'_>) -> Result<usize> {
        self.number(node, node.text()?.trim())
    }

    fn number(&self, node: Node<'_>, name: &str) -> Result<usize> {
        let names = self.list.iter().map(|host| &host.name);
        self.numbers.get(name).copied().ok_or_else(|| node.problem(unknown("host", name, names)))
    }

    /// Checks the name of a switch.
    pub fn switch(&self, node: Node<'_>) -> Result<String> {
        part(node, "switch", &self.parts.switches)
    }

    /// Checks the name of a link between switches, which may begin with either end.
    pub fn link(&self, node: Node<'_>) -> Result<String> {
        match self.parts.reversed_links.get_index_of(node.text()?.trim()) {
            Some(index) => Ok(self.parts.links[index].clone()),
            None => part(node, "link", &self.parts.links),
        }
    }

    /// Checks a `host`, `host/device` or `host/device:port`.
    pub fn place(&self, node: Node<'_>) -> Result<String> {
        let place = node.text()?.trim();
        let (host, rest) = split(place, '/');
        let devices = &self.list[self.number(node, host)?].devices;
        let Some((name, port)) = rest.map(|rest| split(rest, ':')) else { return Ok(place.into()) };
        let device = devices.iter().find(|device| device.name == name).ok_or_else(|| {
            node.problem(unknown("device", name, devices.iter().map(|device| &device.name)))
        })?;
        let ports = || (1..=device.ports).map(|port| port.to_string());
        match port {
            Some(port) if !ports().any(|known| known == port) => {
                Err(node.problem(unknown("port", port, ports())))
            }
            _ => Ok(place.into()),
        }
    }
}

fn part(node: Node<'_>, thing: &str, all: &IndexSet<String>) -> Result<String> {
    let name = node.text()?.trim();
    match all.get(name) {
        Some(known) => Ok(known.clone()),
        None if all.is_empty() => Err(node
            .problem(format!("there is no {thing} {}; give the fabric a topology", quote(name)))),
        None => Err(node.problem(unknown(thing, name, all))),
    }
}

fn check_further_ports(node: Node<'_>, ports: usize) -> Result<()> {
    if ports <= limits::FURTHER_PORTS {
        return Ok(());
    }
    let limit = format!("{} ports beyond each host's first", limits::FURTHER_PORTS);
    Err(node.problem(format!("this is over the limit of {limit}")))
}

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)))
}
