//! Requests about the hosts' names, interfaces and IP sockets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use super::{Get, Put, Reader, Sink};

choices! {
    /// The two kinds of socket, each with port numbers of its own.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    Transport { Stream, Datagram }
}

records! {
    /// The addresses on which a socket receives.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    Scope {
        ip: IpAddr,
        /// Whether the IPv6 wildcard leaves IPv4 out.
        v6_only: bool,
    }

    /// A host, as its own programs see it.
    Host {
        name: String,
        /// The name and the address of each port's interface.
        interfaces: Vec<(String, Ipv4Addr)>,
    }
}

requests! {
    family 3;

    /// Describes the caller's host.
    OwnHost {} -> Host;
    /// The address of the host with this name.
    AddressOf<'a> { name: &'a str } -> Option<Ipv4Addr>;
    /// The name of the host with this address.
    NameOf { ip: Ipv4Addr } -> Option<String>;
    /// The real address to bind. Port 0 takes the next ephemeral one.
    Place { transport: Transport, scope: Scope, port: u16 } -> SocketAddrV4;
    /// That bind succeeded.
    Bound { transport: Transport, scope: Scope, real: SocketAddrV4 } -> ();
    /// The real address that reaches `to`, unless that is outside the run. `from` is the sender's
    /// real address, if it is bound.
    Route { transport: Transport, from: Option<SocketAddrV4>, to: SocketAddr }
        -> Option<SocketAddrV4>;
    /// What a socket's real address, and its peer's, stand for.
    Names { transport: Transport, own: SocketAddrV4, peer: Option<SocketAddrV4> }
        -> (Option<SocketAddr>, Option<SocketAddr>);
}

/// Sends a type as another that it converts to and from.
macro_rules! sent_as {
    ($($type:ty => $wire:ty, $encode:expr, $decode:expr;)*) => {$(
        impl Put for $type {
            fn put(&self, sink: &mut impl Sink) {
                let encode: fn(Self) -> $wire = $encode;
                encode(*self).put(sink);
            }
        }

        impl Get<'_> for $type {
            fn get(reader: &mut Reader<'_>) -> Option<Self> {
                reader.get::<$wire>().map($decode)
            }
        }
    )*};
}

sent_as! {
    Ipv4Addr => [u8; 4], |ip| ip.octets(), Self::from;
    Ipv6Addr => [u8; 16], |ip| ip.octets(), Self::from;
    SocketAddr => (IpAddr, u16), |addr| (addr.ip(), addr.port()), Self::from;
    SocketAddrV4 => (Ipv4Addr, u16), |addr| (*addr.ip(), addr.port()), |(ip, port)| Self::new(ip, port);
}

impl Put for IpAddr {
    fn put(&self, sink: &mut impl Sink) {
        self.is_ipv4().put(sink);
        match self {
            Self::V4(ip) => ip.put(sink),
            Self::V6(ip) => ip.put(sink),
        }
    }
}

impl Get<'_> for IpAddr {
    fn get(reader: &mut Reader<'_>) -> Option<Self> {
        if reader.get()? { reader.get().map(Self::V4) } else { reader.get().map(Self::V6) }
    }
}
