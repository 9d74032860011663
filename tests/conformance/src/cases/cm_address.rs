//! The connection manager's addresses: who may share a port, families, scopes and localhost.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV6};

use CmEventKind::*;

use super::prelude::*;

const NOT_AVAILABLE: &[Errno] = &[Errno::EADDRNOTAVAIL];

fn bind_to(host: &Host, addr: impl Into<CmAddr>) -> Result<Id<'_>> {
    bind_with(host, &[], addr)
}

fn bind_with<'t>(host: &'t Host, options: &[CmOption], addr: impl Into<CmAddr>) -> Result<Id<'t>> {
    let id = host.id(PortSpace::Tcp)?;
    options.iter().try_for_each(|option| host.device().cm_set_option(id.handle, *option))?;
    host.device().cm_bind_addr(id.handle, addr.into())?;
    Ok(id)
}

fn listen<'t>(id: Id<'t>) -> Result<Id<'t>> {
    id.host.device().cm_listen(id.handle, 0).map(|()| id)
}

fn own_ipv4(host: &Host) -> Checked<std::net::IpAddr> {
    let ip = host.context.ip()?;
    require(ip.is_ipv4(), "IPv4").map(|()| ip)
}

/// The address in a RoCE port's first GID, with the index of the port's interface.
fn link_local(host: &Host) -> Checked<SocketAddrV6> {
    require(host.is_roce(), "RoCE")?;
    let first = present("a first GID", host.context.query_gid(host.context.port(), 0)?)?;
    let ip = Ipv6Addr::from(first.gid.0);
    let mut scoped = (1..64).map(|scope| SocketAddrV6::new(ip, 0, 0, scope));
    let found = scoped.find(|addr| bind_to(host, CmAddr::Ip((*addr).into())).is_ok());
    found.ok_or_else(|| Stop::NotApplicable("it needs a link-local IPv6 address".into()))
}

/// Sends a request from `a` to a port of `b`'s IPv4 address.
fn call_port(t: &Bench, port: u16) -> Checked<Id<'_>> {
    let client = t.a.bound_id(PortSpace::Tcp)?;
    client.resolve((own_ipv4(&t.b)?, port).into())?;
    client.call(&[])?;
    Ok(client)
}

cases!(
    /// A wildcard shares its port with no address, and the refusal is EADDRNOTAVAIL.
    fn wildcard_takes_the_whole_port(t: &Bench) {
        let (own, any) = (own_ipv4(&t.b)?, Ipv4Addr::UNSPECIFIED.into());
        for (first, second) in [(any, any), (any, own), (own, any)] {
            let port = bind_to(&t.b, (first, 0))?.address()?.port();
            t.refused("bind_addr", bind_to(&t.b, (second, port)), NOT_AVAILABLE);
        }
    }

    /// Localhost takes a port as a wildcard does.
    fn localhost_takes_the_whole_port(t: &Bench) {
        let port = bind_to(&t.b, (Ipv4Addr::LOCALHOST, 0))?.address()?.port();
        t.refused("bind_addr", bind_to(&t.b, (own_ipv4(&t.b)?, port)), NOT_AVAILABLE);
    }

    /// An id that shares its port by REUSEADDR cannot listen.
    fn shared_port_has_no_listener(t: &Bench) {
        let reuse = [CmOption::ReuseAddr(true)];
        let one = bind_with(&t.b, &reuse, (t.b.context.ip()?, 0))?;
        bind_with(&t.b, &reuse, one.address()?)?;
        t.refused("listen", listen(one), &[Errno::EADDRINUSE]);
    }

    /// A listener shares its port with nobody, whatever REUSEADDR says.
    fn listener_does_not_share(t: &Bench) {
        let reuse = [CmOption::ReuseAddr(true)];
        let listener = listen(bind_with(&t.b, &reuse, (t.b.context.ip()?, 0))?)?;
        t.refused("bind_addr", bind_with(&t.b, &reuse, listener.address()?), &[Errno::EADDRINUSE]);
    }

    /// The wildcards of the two families share a port only if IPv6's has AFONLY.
    fn families_share_by_option(t: &Bench) {
        let port = bind_to(&t.b, (Ipv4Addr::UNSPECIFIED, 0))?.address()?.port();
        let six = |only| bind_with(&t.b, &[CmOption::AfOnly(only)], (Ipv6Addr::UNSPECIFIED, port));
        t.refused("bind_addr", six(false), NOT_AVAILABLE);
        six(true)?;
    }

    /// A listener on the IPv6 wildcard hears IPv4 requests, unless it has AFONLY.
    fn dual_stack_listener(t: &Bench) {
        for only in [false, true] {
            let any = (Ipv6Addr::UNSPECIFIED, 0);
            let listener = listen(bind_with(&t.b, &[CmOption::AfOnly(only)], any)?)?;
            let client = call_port(t, listener.address()?.port())?;
            if only {
                client.expect(Rejected, 28)?;
            } else {
                let peer = listener.request()?.0.info()?.peer;
                t.equal("the server's peer", peer, Some(client.address()?));
            }
        }
    }

    /// An id that is bound in one family cannot resolve an address of the other.
    fn families_do_not_mix(t: &Bench) {
        let (id, peer) = (bind_to(&t.a, (Ipv6Addr::UNSPECIFIED, 0))?, (own_ipv4(&t.b)?, 1).into());
        let resolved = t.a.device().cm_resolve_addr(id.handle, None, peer, PATIENCE);
        t.refused("resolve_addr", resolved, EINVAL);
    }

    /// An IPv4 address that is written as an IPv6 one cannot be bound.
    fn mapped_address(t: &Bench) {
        let std::net::IpAddr::V4(own) = own_ipv4(&t.a)? else { return Ok(()) };
        let mapped = CmAddr::Ip((own.to_ipv6_mapped(), 0).into());
        t.refused("bind_addr", bind_to(&t.a, mapped), NOT_AVAILABLE);
    }

    /// A link-local address without a scope gives EINVAL.
    fn link_local_needs_a_scope(t: &Bench) {
        let bare = (*link_local(&t.a)?.ip(), 0);
        t.refused("bind_addr", bind_to(&t.a, bare), EINVAL);
    }

    /// On RoCE, ids connect by the link-local addresses of their ports, and use those as GIDs.
    fn link_local_connection(t: &Bench) {
        let (near, far) = (link_local(&t.a)?, link_local(&t.b)?);
        let listener = listen(bind_to(&t.b, CmAddr::Ip(far.into()))?)?;
        let service = SocketAddrV6::new(*far.ip(), listener.address()?.port(), 0, near.scope_id());
        let client = bind_to(&t.a, CmAddr::Ip(near.into()))?;
        client.resolve(CmAddr::Ip(service.into()))?;
        let a = client.call(&[])?;
        let (server, request) = listener.request()?;
        let c = Connection { listener, client, server, a, b: server.end()?, request };
        c.establish(ConnParam::default(), &[])?;
        let dgid = c.a.query()?.av.and_then(|path| path.grh).map(|grh| grh.dgid.0);
        t.equal("the path's GID", dgid, Some(far.ip().octets()));
        c.a.reaches(&c.b)?;
    }

    /// On RoCE, localhost resolves and then has no route.
    fn localhost_has_no_route(t: &Bench) {
        require(t.a.is_roce(), "RoCE")?;
        let (id, localhost) = (t.a.id(PortSpace::Tcp)?, (Ipv4Addr::LOCALHOST, 1).into());
        t.a.device().cm_resolve_addr(id.handle, None, localhost, PATIENCE)?;
        id.expect(AddrResolved, 0)?;
        let routed = t.a.device().cm_resolve_route(id.handle, PATIENCE);
        t.refused("resolve_route", routed, &[Errno::ENODEV]);
    }

    /// Resolving a route with no time for it gives EINVAL, and can be tried again.
    fn route_without_time(t: &Bench) {
        let (id, peer) = (t.a.bound_id(PortSpace::Tcp)?, (t.b.context.ip()?, 1).into());
        t.a.device().cm_resolve_addr(id.handle, None, peer, PATIENCE)?;
        id.expect(AddrResolved, 0)?;
        let route = |timeout| t.a.device().cm_resolve_route(id.handle, timeout);
        t.refused("resolve_route", route(Duration::ZERO), EINVAL);
        route(PATIENCE)?;
        id.expect(RouteResolved, 0)?;
    }
);
