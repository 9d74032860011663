//! Picks a device, a port, a GID and an IP address, or says what the machine lacks.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::sync::Arc;

use super::adapter::{self, Adapter};
use super::{cm, os};
use crate::{Errno, Error, Gid, GidEntry, GidType, LinkLayer, PortState, Result};

const NO_DEVICE: &str = "load the adapter's driver and ib_uverbs, and install ibverbs-providers; \
    or make a software device with `rdma link add rxe0 type rxe netdev INTERFACE`";

/// Opens the device of this name.
pub fn adapter(name: &str) -> Result<Arc<Adapter>> {
    if let Some(adapter) = Adapter::open(name)? {
        return Ok(adapter);
    }
    let names = adapter::names()?;
    if names.iter().any(|known| known == name) {
        let advice = "check that this user may read and write /dev/infiniband/uverbs*, and that \
                      `ulimit -l` is not 0";
        return Err(Error::environment(Errno::EACCES, format!("cannot open {name}; {advice}")));
    }
    let advice =
        if names.is_empty() { NO_DEVICE.into() } else { format!("choose {}", names.join(" or ")) };
    Err(Error::environment(Errno::ENODEV, format!("there is no RDMA device \"{name}\"; {advice}")))
}

/// The first active port that suits what was asked for.
pub fn active_port(device: Option<&str>, wanted: Option<u8>) -> Result<(Arc<Adapter>, u8)> {
    let names = device.map_or_else(adapter::names, |name| Ok(vec![name.into()]))?;
    let mut problems = Vec::new();
    for name in &names {
        let found = adapter(name).and_then(|adapter| {
            let port = port(&adapter, wanted)?;
            check_active(&adapter, port).map(|()| (adapter, port))
        });
        match found {
            Ok(found) => return Ok(found),
            Err(problem) => problems.push(problem),
        }
    }
    let Some(first) = problems.first() else {
        let message = format!("this machine has no RDMA device; {NO_DEVICE}");
        return Err(Error::environment(Errno::ENODEV, message));
    };
    let messages: Vec<&str> = problems.iter().map(Error::message).collect();
    Err(Error::environment(first.errno(), messages.join(". ")))
}

/// The wanted port, or the first that is active, or else port 1.
pub fn port(adapter: &Adapter, wanted: Option<u8>) -> Result<u8> {
    let ports = 1..=adapter.query_device()?.ports;
    match wanted {
        Some(port) if ports.contains(&port) => Ok(port),
        Some(port) => {
            let (name, last) = (&adapter.name, ports.end());
            let message = format!("{name} has no port {port}; choose one from 1 to {last}");
            Err(Error::environment(Errno::EINVAL, message))
        }
        None => Ok(ports.into_iter().find(|&it| check_active(adapter, it).is_ok()).unwrap_or(1)),
    }
}

fn check_active(adapter: &Adapter, port: u8) -> Result<()> {
    let attr = adapter.query_port(port)?;
    let advice = match (attr.state, attr.link_layer) {
        (PortState::Active | PortState::ActiveDefer, _) => return Ok(()),
        (_, LinkLayer::Roce | LinkLayer::Iwarp) => {
            "check its cable, and run `ip link set INTERFACE up`"
        }
        (PortState::Down, _) => "check its cable and its switch port",
        _ => "start a subnet manager, such as opensm",
    };
    let message = format!("port {}:{port} is {}; {advice}", adapter.name, attr.state);
    Err(Error::environment(Errno::ENETDOWN, message))
}

/// The wanted entry of the port's GID table, or the best.
pub fn gid_index(adapter: &Adapter, port: u8, wanted: Option<u8>) -> Result<u8> {
    let mut entries = Vec::new();
    for index in (0..=u8::MAX).take(adapter.query_port(port)?.gid_table_len as usize) {
        entries.extend(adapter.query_gid(port, index)?.map(|entry| (index, entry)));
    }
    match wanted {
        None => Ok(best_gid(&entries)),
        Some(wanted) if entries.iter().any(|(index, _)| *index == wanted) => Ok(wanted),
        Some(wanted) => {
            let describe = |(index, it): &(u8, GidEntry)| format!("{index} is {}", it.gid);
            let known = entries.iter().map(describe).collect::<Vec<_>>().join(", ");
            let message = format!("{}:{port} has no GID {wanted}; choose another", adapter.name);
            Err(Error::environment(Errno::ENODATA, format!("{message}: {known}")))
        }
    }
}

fn best_gid(entries: &[(u8, GidEntry)]) -> u8 {
    let rank = |entry: &GidEntry| {
        let ip = ip_of(entry.gid);
        // An InfiniBand port's own GID comes first, and its prefix says nothing about routing.
        (entry.gid_type != GidType::InfiniBand).then_some((
            entry.gid_type != GidType::RoceV2,
            !is_routable(ip),
            ip.is_ipv6(),
        ))
    };
    entries.iter().min_by_key(|(_, entry)| rank(entry)).map_or(0, |(index, _)| *index)
}

fn ip_of(gid: Gid) -> IpAddr {
    Ipv6Addr::from(gid.0).to_canonical()
}

fn is_routable(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    }
}

/// An address that the connection manager binds to the port, and its interface: that of the GID, or
/// else IPv4 if there is any. Asking works alike for RoCE, IP over InfiniBand, bonds and VLANs.
pub fn address(adapter: &Adapter, port: u8, gid_index: u8) -> Result<Option<(IpAddr, String)>> {
    let preferred = adapter.query_gid(port, gid_index)?.map(|entry| ip_of(entry.gid));
    let mut addresses = os::interface_addresses()?;
    // A link-local IPv6 address is of no use without its scope.
    addresses.retain(|&(ip, _)| ip.is_ipv4() || is_routable(ip));
    addresses.sort_by_key(|&(ip, _)| (Some(ip) != preferred, !is_routable(ip), ip.is_ipv6()));
    let found = cm::first_bound_to(&adapter.name, port, addresses.iter().map(|(ip, _)| *ip))?;
    Ok(addresses.into_iter().find(|(ip, _)| Some(*ip) == found))
}

pub fn interface(adapter: &Adapter, port: u8, gid_index: u8) -> Result<Option<String>> {
    match adapter.gid_interface(port, gid_index)? {
        Some(name) => Ok(Some(name)),
        None => Ok(address(adapter, port, gid_index)?.map(|(_, name)| name)),
    }
}

pub fn lookup_host(host: &str) -> Result<IpAddr> {
    let unknown = |cause: &dyn std::fmt::Display| {
        Error::new(Errno::ENOENT, format!("cannot find the host \"{host}\": {cause}"))
    };
    let addresses = (host, 0).to_socket_addrs().map_err(|error| unknown(&error))?;
    let best = addresses.map(|addr| addr.ip()).min_by_key(IpAddr::is_ipv6);
    best.ok_or_else(|| unknown(&"it has no address"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use GidType::{InfiniBand, RoceV1, RoceV2};

    fn best(table: &[(&str, GidType)]) -> u8 {
        let entry = |&(ip, gid_type): &(&str, GidType)| GidEntry {
            gid: ip.parse::<IpAddr>().unwrap().into(),
            gid_type,
        };
        best_gid(&(0..).zip(table.iter().map(entry)).collect::<Vec<_>>())
    }

    #[test]
    fn the_best_gid_is_rocev2_then_routable_then_ipv4() {
        let table = [
            ("fe80::1", RoceV1),
            ("fe80::1", RoceV2),
            ("192.0.2.1", RoceV1),
            ("2001:db8::1", RoceV2),
            ("169.254.0.1", RoceV2),
            ("192.0.2.1", RoceV2),
            ("192.0.2.9", RoceV2),
        ];
        assert_eq!([1, 2, 3, 5, 7].map(|len| best(&table[..len])), [0, 1, 1, 3, 5]);
        assert_eq!(best(&[("fe80::1", InfiniBand), ("fec0::2", InfiniBand)]), 0);
    }
}
