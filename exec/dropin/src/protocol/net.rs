//! Requests about the hosts' names and addresses.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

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

    SocketAddr => (IpAddr, u16), |addr| (addr.ip(), addr.port()), Self::from;
    IpAddr => (bool, [u8; 16]), |ip| match ip {
        IpAddr::V4(ip) => (true, ip.to_ipv6_mapped().octets()),
        IpAddr::V6(ip) => (false, ip.octets()),
    }, |(is_v4, ip)| if is_v4 { Self::from(ip).to_canonical() } else { ip.into() };
}
