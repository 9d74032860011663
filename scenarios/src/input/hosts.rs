//! Reading `fabric` and `hosts`, and the names that refer to them.

use std::collections::BTreeMap;

use verbsim_sim::{DeviceConfig, MAX_PORTS_PER_HOST};
use verbsim_verbs::{DeviceLimits, LinkLayer, Mtu, PKey};

use super::error::Result;
use super::node::{Fields, Node};
use super::suggest::{quote, unknown};
use super::units;
use crate::limits;
use crate::scenario::{Device, Fabric, Host, Link};

pub(super) fn fabric(node: Node<'_>) -> Result<Fabric> {
    let default = Fabric::default();
    let link_layers = [LinkLayer::InfiniBand, LinkLayer::Roce];
    node.object(|fields| {
        Ok(Fabric {
            link_layer: (fields.optional("link_layer", |n| n.one_of("link layer", link_layers))?)
                .unwrap_or(default.link_layer),
            link: link(fields, default.link)?,
            device_name: fields
                .optional("device_name", device_name)?
                .unwrap_or(default.device_name),
        })
    })
}

fn link(fields: &mut Fields<'_>, default: Link) -> Result<Link> {
    Ok(Link {
        mtu: fields.optional("mtu", mtu)?.unwrap_or(default.mtu),
        latency: fields.optional("latency", Node::time)?.unwrap_or(default.latency),
        bandwidth: fields.optional("bandwidth", bandwidth)?.unwrap_or(default.bandwidth),
    })
}

fn mtu(node: Node<'_>) -> Result<Mtu> {
    let bytes = node.quantity(units::bytes)?;
    (usize::try_from(bytes).ok().and_then(Mtu::from_bytes))
        .ok_or_else(|| node.invalid("is not an RDMA MTU; use 256, 512, 1024, 2048 or 4096"))
}

fn bandwidth(node: Node<'_>) -> Result<u64> {
    node.within(node.quantity(units::bits_per_second)?, 1_000..=1_000_000_000_000_000, " bps")
}

fn device_name(node: Node<'_>) -> Result<String> {
    node.name(&['/', ':']).map(String::from)
}

/// The hosts, to be found by name.
pub(super) struct Hosts {
    pub list: Vec<Host>,
    numbers: BTreeMap<String, usize>,
}

impl Hosts {
    pub fn read(node: Node<'_>, fabric: &Fabric) -> Result<Self> {
        let mut hosts = Self { list: Vec::new(), numbers: BTreeMap::new() };
        if node.is_list() {
            for item in node.items()? {
                hosts.add(item, host(item, fabric)?)?;
            }
        } else if node.quantity(units::number).is_ok() {
            for number in 1..=node.integer(1..=limits::HOSTS)? {
                hosts.add(node, fabric.plain_host(format!("host{number}")))?;
            }
        } else {
            return Err(node.invalid("should be a list of hosts, or a count"));
        }
        if hosts.list.iter().map(Host::port_count).sum::<usize>() > limits::PORTS {
            return Err(node.invalid(format!("is over the limit of {} ports", limits::PORTS)));
        }
        Ok(hosts)
    }

    /// Hosts that have been read already.
    pub fn of(list: &[Host]) -> Self {
        let numbers = list.iter().enumerate().map(|(index, host)| (host.name.clone(), index));
        Self { numbers: numbers.collect(), list: list.to_vec() }
    }

    fn add(&mut self, node: Node<'_>, host: Host) -> Result<()> {
        if self.list.len() == limits::HOSTS {
            return Err(node.problem(format!("this is over the limit of {} hosts", limits::HOSTS)));
        }
        if self.numbers.insert(host.name.clone(), self.list.len()).is_some() {
            return Err(node.problem(format!("duplicate host {}; rename one", quote(&host.name))));
        }
        self.list.push(host);
        Ok(())
    }

    /// The index of the host that `node` names.
    pub fn find(&self, node: Node<'_>) -> Result<usize> {
        self.number(node, node.text()?.trim())
    }

    fn number(&self, node: Node<'_>, name: &str) -> Result<usize> {
        let names = self.list.iter().map(|host| &host.name);
        self.numbers.get(name).copied().ok_or_else(|| node.problem(unknown("host", name, names)))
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

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

fn host(node: Node<'_>, fabric: &Fabric) -> Result<Host> {
    let named = |name: Node<'_>| Ok(fabric.plain_host(name.name(&['/'])?.into()));
    if !node.is_object() {
        return named(node);
    }
    node.object(|fields| {
        let plain = named(fields.required("name")?)?;
        Ok(Host {
            link: link(fields, plain.link)?,
            devices: fields.optional("devices", devices)?.unwrap_or(plain.devices),
            name: plain.name,
        })
    })
}

fn devices(node: Node<'_>) -> Result<Vec<Device>> {
    let mut devices: Vec<Device> = Vec::new();
    let mut ports = 0;
    for item in node.items()? {
        let device =
            if item.is_object() { item.object(device)? } else { Device::new(device_name(item)?) };
        if devices.iter().any(|other| other.name == device.name) {
            let name = quote(&device.name);
            return Err(item.problem(format!("duplicate device {name}; rename one")));
        }
        ports += usize::from(device.ports);
        if ports > MAX_PORTS_PER_HOST {
            let message = format!("this is over the limit of {MAX_PORTS_PER_HOST} ports on a host");
            return Err(item.problem(message));
        }
        devices.push(device);
    }
    Ok(devices)
}

fn device(fields: &mut Fields<'_>) -> Result<Device> {
    let name = device_name(fields.required("name")?)?;
    let ports = fields.optional("ports", |n| n.integer(1..=MAX_PORTS_PER_HOST as u8))?.unwrap_or(1);
    let mut config = DeviceConfig::new(&name).ports(ports);
    if let Some(node) = fields.take("limits") {
        config = node.object(|fields| device_limits(fields, config))?;
    }
    if let Some(node) = fields.take("pkeys") {
        let pkeys = node.items()?.into_iter().map(|key| key.integer(0..=u16::MAX).map(PKey));
        config = config.pkeys(pkeys.collect::<Result<Vec<_>>>()?);
    }
    Ok(Device { name, ports, config })
}

fn device_limits(fields: &mut Fields<'_>, mut config: DeviceConfig) -> Result<DeviceConfig> {
    macro_rules! counts {
        ($($limit:ident)*) => {
            [$((stringify!($limit), (|all| &mut all.$limit) as fn(&mut DeviceLimits) -> &mut u32)),*]
        };
    }
    let counts = counts!(
        max_pd max_mr max_mw max_cq max_cqe max_qp max_qp_wr max_sge max_qp_rd_atom
        max_qp_init_rd_atom max_ah max_srq max_srq_wr max_srq_sge max_mcast_grp max_mcast_qp_attach
    );
    for (key, limit) in counts {
        // The C structure holds them as `int`.
        if let Some(count) = fields.optional(key, |n| n.integer(0..=i32::MAX as u32))? {
            config = config.limits(|all| *limit(all) = count);
        }
    }
    if let Some(bytes) = fields.optional("max_mr_size", |n| n.size(0..=u64::MAX))? {
        config = config.limits(|all| all.max_mr_size = bytes);
    }
    if let Some(bytes) = fields.optional("max_inline", |n| n.size(0..=4096))? {
        config = config.max_inline(bytes);
    }
    Ok(config)
}
