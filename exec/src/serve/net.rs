//! Requests about hosts' names and addresses. They take no simulated time.

use std::net::{IpAddr, Ipv4Addr};

use verbsim_dropin::protocol::net::{AddressOf, NameOf, OwnHost};
use verbsim_verbs::Result;

use super::{Call, Serve};

dispatch!(OwnHost, AddressOf, NameOf);

impl Serve for OwnHost {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        Ok(call.process.host.to_string())
    }
}

impl Serve for AddressOf<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        let first = call.machine().interfaces().into_iter().find_map(|port| match port.ip {
            IpAddr::V4(ip) if port.known_as == self.name => Some(ip),
            _ => None,
        });
        Ok(first.or((self.name == "localhost").then_some(Ipv4Addr::LOCALHOST)))
    }
}

impl Serve for NameOf {
    fn serve(self, call: &Call<'_>) -> Result<Self::Reply> {
        let port = call.machine().interfaces().into_iter().find(|port| port.ip == self.ip);
        let local = || (self.ip == Ipv4Addr::LOCALHOST).then(|| "localhost".into());
        Ok(port.map(|port| port.known_as).or_else(local))
    }
}
