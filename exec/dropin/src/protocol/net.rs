//! Requests about the hosts' names and addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};

requests! {
    family 3;

    /// The name of the caller's host.
    OwnHost {} -> String;
    /// The address of the host with this name.
    AddressOf<'a> { name: &'a str } -> Option<Ipv4Addr>;
    /// The name of the host with this address.
    NameOf { ip: Ipv4Addr } -> Option<String>;
}

sent_as! {
    Ipv4Addr => [u8; 4], |ip| ip.octets(), Self::from;

    SocketAddr => (IpAddr, u16, u32), |addr| match addr {
        SocketAddr::V4(_) => (addr.ip(), addr.port(), 0),
        SocketAddr::V6(v6) => (addr.ip(), addr.port(), v6.scope_id()),
    }, |(ip, port, scope)| match ip {
        IpAddr::V4(_) => Self::new(ip, port),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, scope).into(),
    };
    IpAddr => (bool, [u8; 16]), |ip| match ip {
        IpAddr::V4(ip) => (true, ip.to_ipv6_mapped().octets()),
        IpAddr::V6(ip) => (false, ip.octets()),
    }, |(is_v4, ip)| if is_v4 { Self::from(ip).to_canonical() } else { ip.into() };
}
