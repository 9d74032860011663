//! The hosts' addresses, and who may use which.

use std::cell::{OnceCell, RefCell, RefMut};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use verbsim_dropin::protocol::net::{self, Scope, Transport};
use verbsim_sim::guest::Interface;
use verbsim_verbs::Errno;

use super::table::{Host, Table};

/// The IP side of a run.
#[derive(Debug, Default)]
pub struct Network {
    /// Each transport's table, with the socket that keeps its real port from everybody else.
    tables: [OnceCell<(RefCell<Table>, OwnedFd)>; 2],
}

/// A run's hosts, as one of them sees them.
pub struct View<'a> {
    pub all: Vec<Interface>,
    pub own: &'a str,
}

fn v4(ip: IpAddr) -> Option<Ipv4Addr> {
    match ip {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    }
}

/// Whether every host has this address for itself. The ports have the rest of 127.0.0.0/8.
fn is_local(ip: IpAddr) -> bool {
    ip == Ipv6Addr::LOCALHOST || matches!(v4(ip).map(|ip| ip.octets()), Some([127, 0, ..]))
}

impl View<'_> {
    fn interfaces(&self, host: &str) -> impl Iterator<Item = (&str, Ipv4Addr)> {
        let ports = self.all.iter().filter(move |interface| interface.host == host);
        ports.filter_map(|interface| Some((&*interface.name, v4(interface.ip)?)))
    }

    fn first_address(&self, host: &str) -> Option<Host> {
        self.interfaces(host).next().map(|(_, ip)| ip)
    }

    fn own_host(&self) -> Result<Host, Errno> {
        self.first_address(self.own).ok_or(Errno::ENETUNREACH)
    }

    pub fn describe(&self) -> net::Host {
        let interfaces = self.interfaces(self.own).map(|(name, ip)| (name.into(), ip));
        net::Host { name: self.own.into(), interfaces: interfaces.collect() }
    }

    pub fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        self.first_address(name).or((name == "localhost").then_some(Ipv4Addr::LOCALHOST))
    }

    fn port_at(&self, ip: IpAddr) -> Option<&Interface> {
        self.all.iter().find(|interface| interface.ip == ip)
    }

    pub fn name_of(&self, ip: Ipv4Addr) -> Option<String> {
        let name = self.port_at(ip.into()).map(|port| &*port.host);
        name.or((ip == Ipv4Addr::LOCALHOST).then_some("localhost")).map(Into::into)
    }

    /// The host at `to`, and the address from which this host reaches it: that of its port on the
    /// same network, or else of its first.
    fn route(&self, to: IpAddr) -> Option<(Host, IpAddr)> {
        let own = self.own_host().ok()?;
        if is_local(to) {
            return Some((own, if to.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { to }));
        }
        let port = self.port_at(to)?;
        let source = self.interfaces(self.own).find(|(name, _)| *name == port.name);
        Some((self.first_address(&port.host)?, source.map_or(own, |(_, ip)| ip).into()))
    }
}

fn reserve_port(transport: Transport) -> io::Result<(SocketAddr, OwnedFd)> {
    let any_port = (Ipv4Addr::LOCALHOST, 0);
    match transport {
        Transport::Stream => {
            TcpListener::bind(any_port).and_then(|it| Ok((it.local_addr()?, it.into())))
        }
        Transport::Datagram => {
            UdpSocket::bind(any_port).and_then(|it| Ok((it.local_addr()?, it.into())))
        }
    }
}

impl Network {
    fn table(&self, transport: Transport) -> Result<RefMut<'_, Table>, Errno> {
        let cell = &self.tables[transport as usize];
        let (table, _) = match cell.get() {
            Some(made) => made,
            None => {
                let (addr, socket) = reserve_port(transport)
                    .map_err(|error| error.raw_os_error().map_or(Errno::EIO, Errno))?;
                // No program sees a real address, so this may differ from run to run.
                let salt = RandomState::new().hash_one(addr) as u32;
                cell.get_or_init(|| (Table::new(addr.port(), salt).into(), socket))
            }
        };
        Ok(table.borrow_mut())
    }

    /// Whether this real port is the one that stands in for all of the hosts' own.
    pub fn holds_port(&self, port: u16) -> bool {
        self.tables
            .iter()
            .filter_map(OnceCell::get)
            .any(|(table, _)| table.borrow().real_port == port)
    }

    pub fn place(&self, view: &View<'_>, request: net::Place) -> Result<SocketAddrV4, Errno> {
        let net::Place { transport, scope: scope @ Scope { ip, .. }, port } = request;
        let is_own = view.port_at(ip).is_some_and(|port| port.host == view.own);
        if !(is_own || ip.is_unspecified() || is_local(ip)) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        let (host, mut table) = (view.own_host()?, self.table(transport)?);
        let port = if port == 0 { table.ephemeral_port(host) } else { port };
        table.place(host, port, scope).ok_or(Errno::EADDRNOTAVAIL)
    }

    pub fn bound(&self, request: net::Bound) -> Result<(), Errno> {
        self.table(request.transport).map(|mut table| table.bound(request.real, request.scope))
    }

    pub fn route(
        &self,
        view: &View<'_>,
        net::Route { transport, from, mut to }: net::Route,
    ) -> Result<Option<SocketAddrV4>, Errno> {
        // As a destination, a wildcard means the host itself.
        match to.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => to.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => to.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let Some((host, source)) = view.route(to.ip()) else { return Ok(None) };
        let mut table = self.table(transport)?;
        let real = table.locate(host, to).ok_or(Errno::EADDRNOTAVAIL)?;
        if let Some(from) = from {
            table.link(from, source, real, to);
        }
        Ok(Some(real))
    }

    pub fn names(&self, request: net::Names) -> (Option<SocketAddr>, Option<SocketAddr>) {
        let table = self.tables[request.transport as usize].get();
        table.map_or([None; 2], |(table, _)| table.borrow().names(request.own, request.peer)).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn view(own: &str) -> View<'_> {
        let port = |host: &str, name: &str, ip: [u8; 4]| Interface {
            host: host.into(),
            name: name.into(),
            ip: ip.into(),
            device: "verbsim0".into(),
            port: 1,
        };
        let a = [port("a", "ib0", [127, 1, 0, 1]), port("a", "ib1", [127, 2, 0, 1])];
        let b = [port("b", "ib0", [127, 1, 0, 2]), port("b", "ib1", [127, 2, 0, 2])];
        View { all: [&a[..], &b, &[port("c", "ib0", [127, 1, 0, 3])]].concat(), own }
    }

    fn place(network: &Network, ip: IpAddr, port: u16) -> Result<SocketAddrV4, Errno> {
        let scope = Scope { ip, v6_only: false };
        network.place(&view("a"), net::Place { transport: Transport::Stream, scope, port })
    }

    #[test]
    fn a_host_reaches_a_port_from_the_same_network_if_it_can() {
        let source = |own, to: [u8; 4]| view(own).route(to.into()).map(|(_, ip)| ip.to_string());
        assert_eq!(source("a", [127, 2, 0, 2]).unwrap(), "127.2.0.1");
        assert_eq!(source("c", [127, 2, 0, 2]).unwrap(), "127.1.0.3");
        assert_eq!(source("c", [127, 0, 0, 9]).unwrap(), "127.0.0.1");
        assert_eq!(source("a", [127, 1, 0, 9]), None);
    }

    #[test]
    fn two_runs_never_share_a_real_port() {
        let runs = [Network::default(), Network::default()];
        let [one, other] = runs.each_ref().map(|run| place(run, [0; 4].into(), 80).unwrap());
        assert_ne!(one.port(), other.port());
        // It is held against others, and is still free for the run's own sockets.
        assert!(TcpListener::bind((Ipv4Addr::LOCALHOST, one.port())).is_err());
        assert!(TcpListener::bind(one).is_ok());
    }

    fn ip() -> impl Strategy<Value = IpAddr> {
        let near = (0..3u8, 0..4u8).prop_map(|(net, host)| IpAddr::from([127, net, 0, host]));
        let wildcards = prop_oneof![Just([0u8; 4].into()), Just([0u8; 16].into())];
        prop_oneof![3 => near, 1 => wildcards, 1 => any::<IpAddr>()]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

        #[test]
        fn any_requests_give_only_loopback_addresses(
            steps in prop::collection::vec((ip(), ip(), 0..3u16, any::<SocketAddrV4>()), 1..20),
        ) {
            let (network, transport) = (Network::default(), Transport::Stream);
            for (ip, other, port, forged) in steps {
                let own = place(&network, ip, port).inspect(|real| assert!(real.ip().is_loopback()));
                let (own, scope) = (own.unwrap_or(forged), Scope { ip: other, v6_only: port == 1 });
                network.bound(net::Bound { transport, scope, real: own }).unwrap();
                let route = net::Route { transport, from: Some(own), to: (other, port).into() };
                let peer = network.route(&view("b"), route).unwrap();
                prop_assert!(peer.is_none_or(|real| real.ip().is_loopback()));
                let (_, name) = network.names(net::Names { transport, own, peer });
                prop_assert_eq!(name.map(|name| name.port()), peer.map(|_| port));
            }
        }
    }
}
