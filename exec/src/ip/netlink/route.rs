//! `NETLINK_ROUTE`: links, addresses and routes.

use std::ffi::c_int;
use std::net::Ipv4Addr;

use libc::*;
use verbsim_sim::Network;

use super::{Answer, Link, Message, Request};

/// The sizes of `ifinfomsg` and `rtmsg`.
const LINK_HEAD: usize = 16;
const ROUTE_HEAD: usize = 12;

pub(super) fn answer(links: &[Link], request: &Request<'_>) -> Answer {
    let family = request.body.first().map_or(AF_UNSPEC, |family| c_int::from(*family));
    let wants = |wanted| family == AF_UNSPEC || family == wanted;
    let with_v4 = links.iter().filter(|_| wants(AF_INET));
    match (request.kind, request.is_dump) {
        (RTM_GETLINK, true) => Ok(links.iter().map(link).collect()),
        (RTM_GETLINK, false) => Ok(vec![link(asked_link(links, request).ok_or(ENODEV)?)]),
        (RTM_GETADDR, true) => {
            let with_v6 = links.iter().filter(|_| wants(AF_INET6));
            Ok(with_v4.map(address).chain(with_v6.filter_map(v6_address)).collect())
        }
        (RTM_GETROUTE, true) => Ok(with_v4.flat_map(routes).collect()),
        (RTM_GETROUTE, false) if family == AF_INET => Ok(vec![look_up(links, request)?]),
        (RTM_GETROUTE, false) => Err(ENETUNREACH),
        // Each kind of object has four requests, of which the third reads.
        (kind, _) if kind % 4 != 2 => Err(EPERM),
        (_, true) => Ok(Vec::new()),
        (_, false) => Err(EOPNOTSUPP),
    }
}

fn asked_link<'a>(links: &'a [Link], request: &Request<'_>) -> Option<&'a Link> {
    let index = u32::from_ne_bytes(*request.body.get(4..)?.first_chunk()?);
    let name = request.attribute(LINK_HEAD, IFLA_IFNAME);
    let name = name.and_then(|name| name.split(|byte| *byte == 0).next());
    links.iter().find(|it| it.index == index || index == 0 && name == Some(it.name.as_bytes()))
}

fn link(link: &Link) -> Message {
    let (kind, address, mtu) = link.hardware();
    let numbers = [link.index, link.flags(), 0];
    Message::new(RTM_NEWLINK, &[&[0, 0], &kind.to_ne_bytes(), bytemuck::bytes_of(&numbers)])
        .with_text(IFLA_IFNAME, &link.name)
        .with_number(IFLA_TXQLEN, Link::QUEUE_LEN)
        .with(IFLA_OPERSTATE, &[link.state().0])
        .with_number(IFLA_MTU, mtu)
        .with(IFLA_ADDRESS, &address)
        .with(IFLA_BROADCAST, link.hardware_broadcast())
}

fn address(link: &Link) -> Message {
    let scope = if link.is_loopback() { RT_SCOPE_HOST } else { RT_SCOPE_UNIVERSE };
    let head = [AF_INET as u8, link.prefix_len, IFA_F_PERMANENT as u8, scope];
    Message::new(RTM_NEWADDR, &[&head, &link.index.to_ne_bytes()])
        .with(IFA_ADDRESS, &link.ip.octets())
        .with(IFA_LOCAL, &link.ip.octets())
        .and(link.broadcast(), |it, broadcast| it.with(IFA_BROADCAST, &broadcast.octets()))
        .with_text(IFA_LABEL, &link.name)
}

fn v6_address(link: &Link) -> Option<Message> {
    let (ip, prefix_len) = link.ipv6()?;
    let scope = if link.is_loopback() { RT_SCOPE_HOST } else { RT_SCOPE_LINK };
    let head = [AF_INET6 as u8, prefix_len, IFA_F_PERMANENT as u8, scope];
    let message = Message::new(RTM_NEWADDR, &[&head, &link.index.to_ne_bytes()]);
    Some(message.with(IFA_ADDRESS, &ip.octets()))
}

/// One to a network and its router, through the link with the index `via`.
fn route(
    (to, router): (Network, Option<Ipv4Addr>),
    source: Ipv4Addr,
    via: u32,
    is_local: bool,
) -> Message {
    let (table, scope, kind) = match (is_local, router) {
        (true, _) => (RT_TABLE_LOCAL, RT_SCOPE_HOST, RTN_LOCAL),
        (false, None) => (RT_TABLE_MAIN, RT_SCOPE_LINK, RTN_UNICAST),
        (false, Some(_)) => (RT_TABLE_MAIN, RT_SCOPE_UNIVERSE, RTN_UNICAST),
    };
    let origin = router.map_or(RTPROT_KERNEL, |_| RTPROT_STATIC);
    let head = [AF_INET as u8, to.prefix_len, 0, 0, table, origin, scope, kind];
    Message::new(RTM_NEWROUTE, &[&head, &[0; 4]])
        .with_number(RTA_TABLE, table.into())
        .with(RTA_DST, &to.base.octets())
        .with(RTA_PREFSRC, &source.octets())
        .and(router, |it, router| it.with(RTA_GATEWAY, &router.octets()))
        .with_number(RTA_OIF, via)
}

fn routes(link: &Link) -> impl Iterator<Item = Message> {
    let own = ((Network::around(link.ip, 32), None), true);
    let all = link.routes().map(|to| (to, link.is_loopback())).chain([own]);
    all.map(|(to, is_local)| route(to, link.ip, link.index, is_local))
}

fn look_up(links: &[Link], request: &Request<'_>) -> Result<Message, c_int> {
    let to = request.attribute(ROUTE_HEAD, RTA_DST).and_then(<[u8]>::first_chunk);
    let to = to.map_or(Ipv4Addr::LOCALHOST, |octets| Ipv4Addr::from(*octets));
    let all =
        links.iter().flat_map(|link| link.routes().map(move |(it, router)| (link, it, router)));
    let able = all.filter(|(_, network, _)| Network::around(to, network.prefix_len) == *network);
    let (link, _, router) =
        able.max_by_key(|(_, network, _)| network.prefix_len).ok_or(ENETUNREACH)?;
    let is_local = link.ip == to || link.is_loopback();
    Ok(route(
        (Network::around(to, 32), router),
        link.ip,
        if is_local { 1 } else { link.index },
        is_local,
    ))
}
