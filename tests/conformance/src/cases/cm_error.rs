//! The connection manager's refusals, timeouts and recovery from loss.

use std::net::Ipv4Addr;

use CmEventKind::*;

use super::prelude::*;

const TIMED_OUT: i32 = -Errno::ETIMEDOUT.0;

/// Waits for an event that comes only after 16 tries of about 4 s each.
fn gives_up(t: &Bench, id: &Id<'_>, kind: CmEventKind) -> Checked {
    let start = id.host.context.now();
    id.expect_within(Duration::from_secs(200), kind, TIMED_OUT)?;
    t.at_least("the time taken", id.host.context.now() - start, Duration::from_secs(60));
    Ok(())
}

fn fails_with_errno(t: &Bench, event: &CmEvent, kind: CmEventKind) {
    t.one_of("the event", event.kind, &[kind]);
    t.equal("the status is a negative errno", event.status < 0, true);
}

/// A client whose request finds the listener's backlog of 1 taken.
fn overflow_backlog(t: &Bench) -> Checked<(Id<'_>, Id<'_>)> {
    let listener = t.b.listener(PortSpace::Tcp, 1)?;
    t.a.connector(&listener)?.call(&[])?;
    listener.await_event(PATIENCE)?;
    let late = t.a.connector(&listener)?;
    late.call(&[])?;
    Ok((listener, late))
}

cases!(
    /// An address that nobody has gives ADDR_ERROR, with a negative errno.
    fn unknown_address(t: &Bench) {
        // Reserved for documentation.
        let (id, nobody) = (t.a.bound_id(PortSpace::Tcp)?, Ipv4Addr::new(192, 0, 2, 254));
        require(t.a.context.ip()?.is_ipv4(), "IPv4")?;
        t.a.device().cm_resolve_addr(id.handle, None, (nobody, 1).into(), QUIET * 4)?;
        let event = present("an event", id.next_event(PATIENCE)?)?;
        require(event.kind != AddrResolved, "a network without a default router")?;
        fails_with_errno(t, &event, AddrError);
    }

    /// On InfiniBand, a GID that no port has gives ROUTE_ERROR, with a negative errno.
    fn unknown_route(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        let gid = Gid::new(t.a.context.gid()?.subnet_prefix(), 0x0200_0000_DEAD_BEEF);
        let nobody = CmAddr::Ib { gid, service_id: PortSpace::Ib.service_id(1) };
        let id = t.a.id(PortSpace::Ib)?;
        t.a.device().cm_resolve_addr(id.handle, None, nobody, PATIENCE)?;
        id.expect(AddrResolved, 0)?;
        t.a.device().cm_resolve_route(id.handle, AFTERMATH)?;
        fails_with_errno(t, &present("an event", id.next_event(PATIENCE)?)?, RouteError);
    }

    /// Binding to an address that is not the host's is refused.
    fn foreign_address(t: &Bench) {
        let foreign = (Ipv4Addr::new(192, 0, 2, 254), 0).into();
        let bound = t.a.device().cm_bind_addr(t.a.id(PortSpace::Tcp)?.handle, foreign);
        t.refused("bind_addr", bound, &[Errno::EADDRNOTAVAIL, Errno::ENODEV]);
    }

    /// Steps taken out of order give EINVAL.
    fn steps_out_of_order(t: &Bench) {
        let id = t.a.bound_id(PortSpace::Tcp)?;
        id.end()?;
        t.refused("resolve_route", t.a.device().cm_resolve_route(id.handle, PATIENCE), EINVAL);
        t.refused("connect", id.connect(ConnParam::default(), &[]), EINVAL);
        t.refused("disconnect", id.disconnect(), EINVAL);
    }

    /// More than 56 bytes of private data in a request give EINVAL.
    fn excess_request_data(t: &Bench) {
        let client = t.a.connector(&t.b.listener(PortSpace::Tcp, 0)?)?;
        t.refused("connect", client.call(&[7; 57]), EINVAL);
    }

    /// More than 196 bytes of private data in a reply give EINVAL.
    fn excess_reply_data(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        t.refused("accept", c.server.accept(ConnParam::default(), &[7; 197]), EINVAL);
    }

    /// More than 148 bytes of private data in a reject give EINVAL.
    fn excess_reject_data(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        t.refused("reject", c.server.reject(&[7; 149]), EINVAL);
    }

    /// More than 180 bytes of private data in a UD lookup give EINVAL.
    fn excess_lookup_data(t: &Bench) {
        let client = t.a.connector(&t.b.listener(PortSpace::Udp, 0)?)?;
        t.refused("connect", client.call(&[7; 181]), EINVAL);
    }

    /// A READ depth above the device's limit gives EINVAL.
    fn excess_depth(t: &Bench) {
        let depth = t.a.attr.limits.max_qp_init_rd_atom + 1;
        require(depth < 255, "a limit below 254")?;
        let client = t.a.connector(&t.b.listener(PortSpace::Tcp, 0)?)?;
        client.end()?;
        let param = ConnParam { initiator_depth: depth as u8, ..ConnParam::default() };
        t.refused("connect", client.connect(param, &[]), EINVAL);
    }

    /// A port where nobody listens gives REJECTED with reason 8, and the queue pair goes to ERR.
    fn no_listener(t: &Bench) {
        let client = t.a.connector(&t.b.bound_id(PortSpace::Tcp)?)?;
        let a = client.call(&[])?;
        client.expect(Rejected, 8)?;
        a.is_in(ERR)?;
    }

    /// rdma_reject gives REJECTED with reason 28, and no event at the server.
    fn rejected(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.server.reject(&[])?;
        c.client.expect(Rejected, 28)?;
        c.server.is_quiet()?;
    }

    /// Destroying an id that was not accepted gives REJECTED with reason 28.
    fn request_destroyed(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.b.destroy()?;
        t.b.destroy(c.server.handle)?;
        c.client.expect(Rejected, 28)?;
    }

    /// Destroying a listener rejects its unfetched requests with reason 28.
    fn listener_destroyed(t: &Bench) {
        let listener = t.b.listener(PortSpace::Tcp, 0)?;
        let client = t.a.connector(&listener)?;
        client.call(&[])?;
        listener.await_event(PATIENCE)?;
        t.b.destroy(listener.handle)?;
        client.expect(Rejected, 28)?;
    }

    /// An id gets no events before it is accepted, so a server learns that the connector has given
    /// up only when its accept fails.
    fn connector_gives_up(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.a.destroy()?;
        t.a.destroy(c.client.handle)?;
        t.b.context.sleep(AFTERMATH)?;
        c.server.is_quiet()?;
        t.refused("accept", c.server.accept(ConnParam::default(), &[]), EINVAL);
    }

    /// A connector that gives up while the reply is on its way gives REJECTED with reason 4.
    #[needs(Needs::Fault(|| lose("cm_rep")))]
    fn connector_gives_up_late(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.server.accept(ConnParam::default(), &[])?;
        c.a.destroy()?;
        t.a.destroy(c.client.handle)?;
        c.server.expect(Rejected, 4)?;
    }

    /// A request from a queue pair that is still connected gets REJECTED with reason 10, and the
    /// old connection is ended.
    fn stale_connection(t: &Bench) {
        let c = t.connection()?;
        let again = t.a.connector(&c.listener)?;
        again.connect(ConnParam { qpn: c.a.qpn, ..ConnParam::default() }, &[])?;
        again.expect(Rejected, 10)?;
        c.client.expect(Disconnected, 0)?;
    }

    /// A UD lookup where nobody listens gives UNREACHABLE with status 1.
    fn lookup_without_listener(t: &Bench) {
        let client = t.a.connector(&t.b.bound_id(PortSpace::Udp)?)?;
        client.call(&[])?;
        client.expect(Unreachable, 1)?;
    }

    /// A UD lookup that is rejected gives UNREACHABLE with status 2.
    fn lookup_rejected(t: &Bench) {
        let (client, _a, server, _) = t.looked_up(&[])?;
        server.reject(&[])?;
        client.expect(Unreachable, 2)?;
    }

    /// A request beyond the backlog is dropped without a reject, and gets in when it is resent.
    fn backlog(t: &Bench) {
        let (listener, late) = overflow_backlog(t)?;
        t.a.context.sleep(AFTERMATH)?;
        late.is_quiet()?;
        listener.request()?;
        listener.is_quiet()?;
        listener.expect_within(PATIENCE * 2, ConnectRequest, 0)?;
    }

    /// A request that is never answered gives UNREACHABLE with -ETIMEDOUT, after over a minute.
    #[needs(Needs::Time)]
    fn request_unanswered(t: &Bench) {
        gives_up(t, &overflow_backlog(t)?.1, Unreachable)?;
    }

    /// A UD lookup that is never answered gives UNREACHABLE with -ETIMEDOUT, and one event.
    #[needs(Needs::Time)]
    fn lookup_unanswered(t: &Bench) {
        let (client, _a, server, _) = t.looked_up(&[])?;
        gives_up(t, &client, Unreachable)?;
        server.is_quiet()?;
    }

    /// A disconnection that is never answered gives DISCONNECTED with -ETIMEDOUT.
    #[needs(Needs::Time)]
    fn disconnect_unanswered(t: &Bench) {
        let c = t.connection()?;
        c.client.disconnect()?;
        gives_up(t, &c.client, Disconnected)?;
    }

    /// A resent request makes no second event, and earns an MRA, so a server may take longer than
    /// the connector would wait in silence.
    #[needs(Needs::Time)]
    fn slow_acceptor(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        t.b.context.sleep(Duration::from_secs(105))?;
        c.listener.is_quiet()?;
        c.establish(ConnParam::default(), &[])?;
    }

    /// A reply that is never answered gives the server UNREACHABLE with -ETIMEDOUT.
    #[needs(Needs::Fault(|| lose("cm_rep")))]
    fn reply_unanswered(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.server.accept(ConnParam::default(), &[])?;
        gives_up(t, &c.server, Unreachable)?;
    }

    /// A lost request is resent.
    #[needs(Needs::Fault(|| lose("cm_req").nth([1])))]
    fn lost_request(t: &Bench) {
        let c = t.connection()?;
        c.a.reaches(&c.b)?;
    }

    /// A lost RTU heals: the reply is resent, and earns another RTU but no second event.
    #[needs(Needs::Fault(|| lose("cm_rtu").nth([1])))]
    fn lost_rtu(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.server.accept(ConnParam::default(), &[])?;
        c.client.expect(Established, 0)?;
        c.server.expect_within(Duration::from_secs(100), Established, 0)?;
        c.client.is_quiet()?;
    }

    /// A DREQ for a connection that its receiver has forgotten still earns a DREP.
    #[needs(Needs::Fault(|| lose("cm_dreq").from("b")))]
    fn disconnect_of_forgotten_connection(t: &Bench) {
        let c = t.connection()?;
        c.b.destroy()?;
        t.b.destroy(c.server.handle)?;
        c.client.disconnect()?;
        c.client.expect(Disconnected, 0)?;
    }

    /// An accept that the kernel refuses is final: the queue pair fails and the request is rejected.
    fn refused_accept_is_final(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        t.refused("accept", c.server.accept(ConnParam::default(), &[7; 200]), EINVAL);
        c.b.is_in(ERR)?;
        c.client.expect(Rejected, 28)?;
        t.refused("another accept", c.server.accept(ConnParam::default(), &[]), EINVAL);
    }

    /// An accept with a READ depth above the device's limit gives EINVAL, and can be tried again.
    fn accept_after_excess_depth(t: &Bench) {
        let depth = t.b.attr.limits.max_qp_rd_atom + 1;
        require(depth < 255, "a limit below 254")?;
        let c = t.requested(ConnParam::default(), &[])?;
        let param = ConnParam { responder_resources: depth as u8, ..ConnParam::default() };
        t.refused("accept", c.server.accept(param, &[]), EINVAL);
        c.establish(ConnParam::default(), &[])?;
    }

    /// A connector may reject its own request while that has no answer.
    fn connector_withdraws(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.client.reject(&[])?;
        c.client.is_quiet()?;
    }

    /// A connection that ends in REJECTED gives no TIMEWAIT_EXIT.
    fn no_timewait_after_reject(t: &Bench) {
        let (client, _a, server, _b) = t.responded()?;
        t.b.device().cm_notify_established(server.handle)?;
        server.expect(Established, 0)?;
        client.reject(&[])?;
        server.expect(Rejected, 28)?;
        t.equal("the next event", server.next_event(PATIENCE / 2)?.map(|it| it.kind), None);
    }
);
