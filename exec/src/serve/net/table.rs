//! Which real socket address stands for which of a host's, for one protocol.
//!
//! A run holds one real port, and gives each simulated endpoint a loopback address of its own on
//! that port. The kernel therefore decides who may bind an endpoint and who answers there, and an
//! entry whose socket has gone leads to nothing, since nobody outside the run can have that port.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;

use verbsim_dropin::protocol::net::Scope;

/// Linux's default range.
const EPHEMERAL_PORTS: Range<u16> = 32_768..61_000;
/// Real addresses count up within 127.0.0.0/8, from a start in 127.64.0.0/10.
const FIRST_ADDRESS: u32 = 0x7F40_0000;
const STARTS: u32 = 1 << 22;
const LAST_ADDRESS: u32 = 0x7FFF_FFFE;

/// A host, by the address of its first port.
pub type Host = Ipv4Addr;

fn covers(scope: Scope, ip: IpAddr) -> bool {
    match scope.ip {
        own if !own.is_unspecified() => own == ip,
        IpAddr::V4(_) => ip.is_ipv4(),
        IpAddr::V6(_) => ip.is_ipv6() || !scope.v6_only,
    }
}

fn overlap(one: Scope, other: Scope) -> bool {
    covers(one, other.ip) || covers(other, one.ip)
}

#[derive(Debug)]
struct Endpoint {
    host: Host,
    port: u16,
    scope: Scope,
}

#[derive(Debug)]
pub struct Table {
    pub real_port: u16,
    next_address: u32,
    endpoints: BTreeMap<Ipv4Addr, Endpoint>,
    /// The endpoints on each port of a host, with the one that was bound last at the front.
    by_port: BTreeMap<(Host, u16), Vec<Ipv4Addr>>,
    /// What two endpoints call each other, which a wildcard leaves open until one of them sends.
    flows: BTreeMap<[Ipv4Addr; 2], [SocketAddr; 2]>,
    /// How many ephemeral ports each host has gone through.
    ephemeral: BTreeMap<Host, usize>,
}

impl Table {
    /// `salt` keeps it clear of what an earlier holder of the port left in TIME_WAIT.
    pub fn new(real_port: u16, salt: u32) -> Self {
        Self {
            real_port,
            next_address: FIRST_ADDRESS + salt % STARTS,
            endpoints: BTreeMap::new(),
            by_port: BTreeMap::new(),
            flows: BTreeMap::new(),
            ephemeral: BTreeMap::new(),
        }
    }

    /// The host's next ephemeral port. Once all have been used they come round again, and the real
    /// bind shows which are still taken.
    pub fn ephemeral_port(&mut self, host: Host) -> u16 {
        let taken = self.ephemeral.entry(host).or_default();
        loop {
            let port = EPHEMERAL_PORTS.start + (*taken % EPHEMERAL_PORTS.len()) as u16;
            *taken += 1;
            if *taken > EPHEMERAL_PORTS.len() || !self.by_port.contains_key(&(host, port)) {
                return port;
            }
        }
    }

    /// The real address to bind. Rivals get the same one. `None` if no address is left.
    pub fn place(&mut self, host: Host, port: u16, scope: Scope) -> Option<SocketAddrV4> {
        let places = self.by_port.entry((host, port)).or_default();
        let rival = places.iter().find(|real| overlap(self.endpoints[*real].scope, scope));
        let real = match rival {
            Some(real) => *real,
            None if self.next_address > LAST_ADDRESS => return None,
            None => {
                let real = Ipv4Addr::from_bits(self.next_address);
                self.next_address += 1;
                places.push(real);
                self.endpoints.insert(real, Endpoint { host, port, scope });
                real
            }
        };
        Some(SocketAddrV4::new(real, self.real_port))
    }

    /// Notes that the real bind succeeded, so that any earlier holder of the endpoint has gone.
    pub fn bound(&mut self, real: SocketAddrV4, scope: Scope) {
        let Some(endpoint) = self.endpoints.get_mut(real.ip()) else { return };
        endpoint.scope = scope;
        let places = self.by_port.entry((endpoint.host, endpoint.port)).or_default();
        places.retain(|other| other != real.ip());
        places.insert(0, *real.ip());
    }

    /// The real address that reaches `to`, whether or not anything is bound there yet.
    pub fn locate(&mut self, host: Host, to: SocketAddr) -> Option<SocketAddrV4> {
        self.place(host, to.port(), Scope { ip: to.ip(), v6_only: false })
    }

    /// Notes that `from` sends to `real`, which it knows as `to`. If it is bound to a wildcard,
    /// its address is `source`.
    pub fn link(&mut self, from: SocketAddrV4, source: IpAddr, real: SocketAddrV4, to: SocketAddr) {
        let Some(mut own) = self.name(from) else { return };
        if own.ip().is_unspecified() {
            own.set_ip(source);
        }
        self.flows.insert([*from.ip(), *real.ip()], [own, to]);
        self.flows.insert([*real.ip(), *from.ip()], [to, own]);
    }

    /// What a socket's real addresses stand for: its own, and its peer's.
    pub fn names(&self, own: SocketAddrV4, peer: Option<SocketAddrV4>) -> [Option<SocketAddr>; 2] {
        let names = [self.name(own), peer.and_then(|peer| self.name(peer))];
        let peer = peer.filter(|_| names.iter().all(Option::is_some));
        let flow = peer.and_then(|peer| self.flows.get(&[*own.ip(), *peer.ip()]));
        flow.map_or(names, |flow| flow.map(Some))
    }

    fn name(&self, real: SocketAddrV4) -> Option<SocketAddr> {
        let endpoint = self.endpoints.get(real.ip()).filter(|_| real.port() == self.real_port)?;
        Some(SocketAddr::new(endpoint.scope.ip, endpoint.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Host = Ipv4Addr::new(127, 1, 0, 1);
    const B: Host = Ipv4Addr::new(127, 1, 0, 2);

    fn bind(table: &mut Table, host: Host, addr: &str, v6_only: bool) -> SocketAddrV4 {
        let addr: SocketAddr = addr.parse().unwrap();
        let scope = Scope { ip: addr.ip(), v6_only };
        let real = table.place(host, addr.port(), scope).unwrap();
        table.bound(real, scope);
        real
    }

    fn locate(table: &mut Table, host: Host, addr: &str) -> SocketAddrV4 {
        table.locate(host, addr.parse().unwrap()).unwrap()
    }

    #[test]
    fn binds_are_rivals_exactly_where_linux_has_them_conflict() {
        for (first, v6_only, second, rivals) in [
            ("0.0.0.0:7", false, "127.1.0.1:7", true),
            ("127.1.0.1:7", false, "0.0.0.0:7", true),
            ("127.1.0.1:7", false, "127.2.0.1:7", false),
            ("127.1.0.1:7", false, "127.1.0.1:8", false),
            ("0.0.0.0:7", false, "[::]:7", true),
            ("0.0.0.0:7", false, "[::1]:7", false),
            ("[::]:7", false, "127.0.0.1:7", true),
            ("[::]:7", true, "0.0.0.0:7", false),
            ("[::]:7", true, "[::1]:7", true),
        ] {
            let table = &mut Table::new(1, 0);
            let same = bind(table, A, first, v6_only) == bind(table, A, second, false);
            assert_eq!(same, rivals, "{first} and {second}");
        }
    }

    #[test]
    fn hosts_share_a_port_number_and_every_real_address_is_loopback() {
        let table = &mut Table::new(1, u32::MAX);
        let [a, b] = [A, B].map(|host| bind(table, host, "0.0.0.0:7", false));
        assert!(a != b && a.ip().is_loopback() && b.ip().is_loopback());
        assert_eq!(locate(table, B, "127.1.0.2:7"), b);
    }

    #[test]
    fn a_socket_on_localhost_is_out_of_other_hosts_reach() {
        let table = &mut Table::new(1, 0);
        let local = bind(table, A, "127.0.0.1:7", false);
        assert_ne!(locate(table, A, "127.1.0.1:7"), local);
        let wildcard = bind(table, A, "0.0.0.0:7", false);
        assert_eq!(locate(table, A, "127.1.0.1:7"), wildcard);
    }

    #[test]
    fn an_accepted_socket_has_the_address_that_was_dialled() {
        let table = &mut Table::new(1, 0);
        let server = bind(table, A, "[::]:7", false);
        let client = bind(table, B, "0.0.0.0:9", false);
        let [dialled, caller] = ["127.2.0.1:7", "127.2.0.2:9"].map(|addr| addr.parse().ok());
        table.link(client, [127, 2, 0, 2].into(), server, dialled.unwrap());
        assert_eq!(table.names(server, Some(client)), [dialled, caller]);
        assert_eq!(table.names(client, Some(server)), [caller, dialled]);
        assert_eq!(table.names(server, None), ["[::]:7".parse().ok(), None]);
        assert_eq!(table.names(SocketAddrV4::new(*server.ip(), 2), None), [None, None]);
    }

    #[test]
    fn ephemeral_ports_skip_those_in_use_and_come_round_again() {
        let table = &mut Table::new(1, 0);
        bind(table, A, "0.0.0.0:32769", false);
        let ports: Vec<u16> = EPHEMERAL_PORTS.map(|_| table.ephemeral_port(A)).collect();
        assert_eq!(ports[..2], [32_768, 32_770]);
        assert_eq!(ports[ports.len() - 2..], [60_999, 32_768]);
        assert_eq!(table.ephemeral_port(B), 32_768);
    }
}
