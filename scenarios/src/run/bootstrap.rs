//! Which host a process plays, and where the others are.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use super::RunError;
use crate::Scenario;
use crate::input::suggest::quote;

pub(super) const DEFAULT_PORT: u16 = 18_530;

/// A host, and where its process listens. It parses from `HOST=ADDR` or `HOST=ADDR:PORT`.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{host}={addr}")]
pub struct Peer {
    host: String,
    addr: SocketAddr,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, addr) = text.rsplit_once('=').ok_or("write HOST=ADDR or HOST=ADDR:PORT")?;
        let found = match addr.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => (ip, DEFAULT_PORT).to_socket_addrs().map(Vec::from_iter),
            Err(_) if addr.contains(':') => addr.to_socket_addrs().map(Vec::from_iter),
            Err(_) => (addr, DEFAULT_PORT).to_socket_addrs().map(Vec::from_iter),
        };
        let found = found.map_err(|why| format!("{} is no address: {why}", quote(addr)))?;
        match found.into_iter().min() {
            Some(addr) if addr.port() != 0 => Ok(Self { host: host.into(), addr }),
            _ => Err(format!("{} needs an address, and a port from 1 to 65535", quote(addr))),
        }
    }
}

/// Which host a process plays, and how it finds the others.
#[derive(Debug, Clone)]
pub struct Bootstrap {
    host: String,
    peers: Vec<Peer>,
    timeout: Duration,
}

/// A [`Bootstrap`] that suits its scenario. Hosts are indices.
pub(super) struct Addresses {
    pub host: usize,
    pub own: Option<SocketAddr>,
    pub peers: BTreeMap<usize, SocketAddr>,
    pub timeout: Duration,
}

impl Bootstrap {
    /// The process plays `host`, and waits up to `timeout` for all the others. It listens on its
    /// device's address, unless `peers` has an entry for `host` itself.
    pub fn new(host: impl Into<String>, peers: Vec<Peer>, timeout: Duration) -> Self {
        Self { host: host.into(), peers, timeout }
    }

    pub(super) fn addresses(&self, scenario: &Scenario) -> Result<Addresses, RunError> {
        let host = scenario.active_host(&self.host)?;
        let mut peers = BTreeMap::new();
        for Peer { host, addr } in &self.peers {
            if peers.insert(scenario.active_host(host)?, *addr).is_some() {
                return Err(RunError::Usage(format!("--peer gives {} twice", quote(host))));
            }
        }
        let own = peers.remove(&host);
        let unplaced = |other: &usize| *other != host && !peers.contains_key(other);
        if let Some(other) = scenario.active_hosts().into_iter().find(unplaced) {
            let name = quote(&scenario.hosts[other].name);
            return Err(RunError::Usage(format!("host {name} needs an address: --peer HOST=ADDR")));
        }
        Ok(Addresses { host, own, peers, timeout: self.timeout })
    }
}
