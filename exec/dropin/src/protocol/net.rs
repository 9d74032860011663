//! Requests about the hosts' names and addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Get, Put, Reader, Sink};

requests! {
    family 3;

    /// The name of the caller's host.
    OwnHost {} -> String;
    /// The address of the host with this name.
    AddressOf<'a> { name: &'a str } -> Option<Ipv4Addr>;
    /// The name of the host with this address.
    NameOf { ip: Ipv4Addr } -> Option<String>;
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
