//! Requests about hosts' names and addresses. They take no simulated time.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_dropin::protocol::net::{AddressOf, NameOf, OwnHost};
use verbsim_sim::guest::Machine;
use verbsim_verbs::Result;

use crate::serve::handlers;

handlers! { |(machine, host): (&Machine, &str)|
    OwnHost {} => Ok(host.into()),
    AddressOf { name } => {
        let first = machine.interfaces().into_iter().find_map(|port| match port.ip {
            IpAddr::V4(ip) if port.known_as == name => Some(ip),
            _ => None,
        });
        Ok(first.or((name == "localhost").then_some(Ipv4Addr::LOCALHOST)))
    },
    NameOf { ip } => {
        let port = machine.interfaces().into_iter().find(|port| port.ip == ip);
        let local = || (ip == Ipv4Addr::LOCALHOST).then(|| "localhost".into());
        Ok(port.map(|port| port.known_as).or_else(local))
    },
}
