//! Requests about hosts' names and addresses. They take no simulated time.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_dropin::protocol::net::{AddressOf, Host, NameOf, OwnHost};
use verbsim_verbs::Result;

use super::{Call, Serve};

dispatch!(OwnHost, AddressOf, NameOf);

/// The name and the address of each of a host's ports.
fn interfaces(call: &Call<'_>, host: &str) -> impl Iterator<Item = (String, Ipv4Addr)> {
    let ports = call.machine().interfaces().into_iter().filter(move |port| port.host == host);
    ports.filter_map(|port| if let IpAddr::V4(ip) = port.ip { Some((port.name, ip)) } else { None })
}

impl Serve for OwnHost {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        let own = &*call.process.host;
        Ok(Host { name: own.into(), interfaces: interfaces(call, own).collect() })
    }
}

impl Serve for AddressOf<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        let first = interfaces(call, self.name).next().map(|(_, ip)| ip);
        Ok(first.or((self.name == "localhost").then_some(Ipv4Addr::LOCALHOST)))
    }
}

impl Serve for NameOf {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        let port = call.machine().interfaces().into_iter().find(|port| port.ip == self.ip);
        let local = || (self.ip == Ipv4Addr::LOCALHOST).then(|| "localhost".into());
        Ok(port.map(|port| port.host).or_else(local))
    }
}
