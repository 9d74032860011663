//! The connection manager when all goes well: events, private data and the attributes it sets.

use CmEventKind::*;

use super::prelude::*;

fn depths(responder_resources: u8, initiator_depth: u8) -> ConnParam {
    ConnParam { responder_resources, initiator_depth, ..ConnParam::default() }
}

/// Checks that private data arrived padded with zeros to `size`.
fn carries(t: &Bench, event: &CmEvent, sent: &[u8], size: usize) {
    let mut padded = sent.to_vec();
    padded.resize(size, 0);
    t.equal("the private data", &event.private_data, &padded);
}

/// A connection in which `a` has disconnected, and `b` has seen it and not yet answered.
fn half_closed(t: &Bench) -> Checked<Connection<'_>> {
    let c = t.connection()?;
    c.client.disconnect()?;
    c.server.expect(Disconnected, 0)?;
    Ok(c)
}

cases!(
    /// The client sees ADDR_RESOLVED, ROUTE_RESOLVED and ESTABLISHED; the server CONNECT_REQUEST on
    /// a new id, then ESTABLISHED. Data then flows both ways.
    fn connects(t: &Bench) {
        let c = t.connection()?;
        t.equal("the listener's id is reused", c.server.handle == c.listener.handle, false);
        c.a.reaches(&c.b)?;
        c.b.reaches(&c.a)?;
    }

    /// Each end knows the other's address and port.
    fn addresses(t: &Bench) {
        let c = t.connection()?;
        t.equal("the client's peer", c.client.info()?.peer, Some(c.listener.address()?));
        t.equal("the server's peer", c.server.info()?.peer, Some(c.client.address()?));
    }

    /// Binding to port 0 picks a free port, and binding to a taken one gives EADDRINUSE.
    fn ports(t: &Bench) {
        let taken = t.b.bound_id(PortSpace::Tcp)?.address()?;
        t.at_least("the port", taken.port(), 1);
        let bind = |space| t.b.device().cm_bind_addr(t.b.id(space)?.handle, taken);
        t.refused("bind_addr", bind(PortSpace::Tcp), &[Errno::EADDRINUSE]);
        bind(PortSpace::Udp)?;
    }

    /// Ids with REUSEADDR may share a port.
    fn reuse_address(t: &Bench) {
        let (one, other) = (t.b.id(PortSpace::Tcp)?, t.b.id(PortSpace::Tcp)?);
        for id in [one, other] {
            t.b.device().cm_set_option(id.handle, CmOption::ReuseAddr(true))?;
        }
        t.b.device().cm_bind_addr(one.handle, (t.b.context.ip()?, 0).into())?;
        t.b.device().cm_bind_addr(other.handle, one.address()?)?;
    }

    /// Migrating an id takes its unfetched events to the new channel.
    fn migration(t: &Bench) {
        let (old, peer) = (t.a.bound_id(PortSpace::Tcp)?, (t.b.context.ip()?, 1).into());
        let channel = t.a.id(PortSpace::Tcp)?.channel;
        t.a.device().cm_resolve_addr(old.handle, None, peer, PATIENCE)?;
        old.await_event(PATIENCE)?;
        t.a.device().cm_migrate_id(old.handle, channel)?;
        old.is_quiet()?;
        Id { channel, ..old }.expect(AddrResolved, 0)?;
    }

    /// A queue pair made for an id starts in INIT if it is RC, and in RTS if it is UD.
    fn initial_states(t: &Bench) {
        t.a.bound_id(PortSpace::Tcp)?.end()?.is_in(Init)?;
        t.a.bound_id(PortSpace::Udp)?.end()?.is_in(Rts)?;
    }

    /// A request's private data arrives padded with zeros to 56 bytes.
    fn request_private_data(t: &Bench) {
        for sent in [&b"hello"[..], &[7; 56]] {
            carries(t, &t.requested(ConnParam::default(), sent)?.request, sent, 56);
        }
    }

    /// A reply's private data arrives padded with zeros to 196 bytes.
    fn reply_private_data(t: &Bench) {
        for sent in [&b"hello"[..], &[7; 196]] {
            let c = t.requested(ConnParam::default(), &[])?;
            carries(t, &c.establish(ConnParam::default(), sent)?, sent, 196);
        }
    }

    /// A reject's private data arrives padded with zeros to 148 bytes.
    fn reject_private_data(t: &Bench) {
        for sent in [&b"hello"[..], &[7; 148]] {
            let c = t.requested(ConnParam::default(), &[])?;
            c.server.reject(sent)?;
            carries(t, &c.client.expect(Rejected, 28)?, sent, 148);
        }
    }

    /// A request by native InfiniBand address has all 92 bytes of private data.
    fn native_address(t: &Bench) {
        require(t.a.is_infiniband(), "InfiniBand")?;
        let (listener, client) = (t.b.id(PortSpace::Ib)?, t.a.id(PortSpace::Ib)?);
        let service_id = PortSpace::Ib.service_id(18_515);
        let service = CmAddr::Ib { gid: t.b.context.gid()?, service_id };
        t.b.device().cm_bind_addr(listener.handle, service)?;
        t.b.device().cm_listen(listener.handle, 0)?;
        client.resolve(service)?;
        let sent = [&[0, 0][..], &[7; 90]].concat();
        client.call(&sent)?;
        carries(t, &listener.request()?.1, &sent, 92);
    }

    /// A request shows the connector's queue pair and retry counts, and its depths swapped.
    fn request_parameters(t: &Bench) {
        let c =
            t.requested(ConnParam { retry_count: 5, rnr_retry_count: 3, ..depths(1, 2) }, &[])?;
        let expected =
            ConnParam { retry_count: 5, rnr_retry_count: 3, qpn: c.a.qpn, ..depths(2, 1) };
        t.equal("the parameters", c.request.conn, Some(expected));
    }

    /// The acceptor's READ depths hold, mirrored at the connector.
    fn read_depths(t: &Bench) {
        let c = t.requested(depths(4, 4), &[])?;
        let reply = present("the reply's parameters", c.establish(depths(2, 1), &[])?.conn)?;
        t.equal("the event's depths", (reply.responder_resources, reply.initiator_depth), (1, 2));
        for (end, serves, issues) in [(&c.b, 2, 1), (&c.a, 1, 2)] {
            let set = end.query()?;
            t.equal(
                "the depths",
                (set.max_dest_rd_atomic, set.max_rd_atomic),
                (Some(serves), Some(issues)),
            );
        }
    }

    /// The default parameters give both retry counts 7 and the device's greatest depths.
    fn default_parameters(t: &Bench) {
        let set = t.connection()?.a.query()?;
        t.equal("the retry counts", (set.retry_count, set.rnr_retry), (Some(7), Some(7)));
        let most = t.a.attr.limits.max_qp_init_rd_atom.min(t.b.attr.limits.max_qp_rd_atom);
        t.equal("max_rd_atomic", set.max_rd_atomic.map(u32::from), Some(most));
    }

    /// Both ends get the connector's retry_count, and each gets the peer's rnr_retry_count.
    fn retry_counts(t: &Bench) {
        let counts = |retry_count, rnr_retry_count| ConnParam {
            retry_count,
            rnr_retry_count,
            ..ConnParam::default()
        };
        let c = t.connection_with(counts(5, 3), counts(1, 2))?;
        let (a, b) = (c.a.query()?, c.b.query()?);
        t.equal("retry_cnt", (a.retry_count, b.retry_count), (Some(5), Some(5)));
        t.equal("rnr_retry", (a.rnr_retry, b.rnr_retry), (Some(2), Some(3)));
    }

    /// A connection's min_rnr_timer is 0, which is 655.36 ms, and its PSNs match crosswise.
    fn timer_and_psns(t: &Bench) {
        let c = t.connection()?;
        let (a, b) = (c.a.query()?, c.b.query()?);
        t.equal("min_rnr_timer", [a.min_rnr_timer, b.min_rnr_timer], [Some(RnrTimer(0)); 2]);
        t.equal("the PSNs", (a.sq_psn, a.rq_psn), (b.rq_psn, b.sq_psn));
    }

    /// On RoCE the timeout is one more than a packet lifetime of 16 or, in older kernels, 18.
    fn roce_timeout(t: &Bench) {
        require(t.a.is_roce(), "RoCE")?;
        let timeout = present("a timeout", t.connection()?.a.query()?.timeout)?;
        t.one_of("timeout", timeout.0, &[17, 18, 19, 20]);
    }

    /// The ACK_TIMEOUT option replaces the timeout that follows from the path.
    fn timeout_option(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        t.a.device().cm_set_option(c.client.handle, CmOption::AckTimeout(AckTimeout(21)))?;
        c.establish(ConnParam::default(), &[])?;
        t.equal("timeout", c.a.query()?.timeout, Some(AckTimeout(21)));
    }

    /// A connection allows WRITEs, READs and atomics when it has responder resources.
    fn access_with_resources(t: &Bench) {
        let access = t.connection()?.b.query()?.access;
        t.equal("the access", access.map(|access| access & Access::REMOTE), Some(Access::REMOTE));
    }

    /// Zeroed parameters give no retries, and allow WRITEs but no READs.
    fn zeroed_parameters(t: &Bench) {
        let zeroed = ConnParam { retry_count: 0, rnr_retry_count: 0, ..depths(0, 0) };
        let c = t.connection_with(zeroed, zeroed)?;
        let set = c.b.query()?;
        t.equal("the retry counts", (set.retry_count, set.rnr_retry), (Some(0), Some(0)));
        let access = set.access.map(|access| access & Access::REMOTE);
        t.equal("the access", access, Some(Access::REMOTE_WRITE));
    }

    /// Accepting takes the server's queue pair to RTS. The client's gets there, and the RTU leaves,
    /// only when the client fetches its event.
    fn fetching_completes_connection(t: &Bench) {
        let c = t.requested(ConnParam::default(), &[])?;
        c.server.accept(ConnParam::default(), &[])?;
        c.b.is_in(Rts)?;
        c.client.await_event(PATIENCE)?;
        c.server.is_quiet()?;
        c.a.is_in(Init)?;
        c.client.expect(Established, 0)?;
        c.a.is_in(Rts)?;
        c.server.expect(Established, 0)?;
    }

    /// An id without a queue pair gets CONNECT_RESPONSE, and completes with rdma_establish.
    fn own_queue_pair(t: &Bench) {
        let (client, a, server, b) = t.responded()?;
        server.is_quiet()?;
        t.a.device().cm_establish(client.handle)?;
        server.expect(Established, 0)?;
        a.reaches(&b)?;
    }

    /// Data can arrive before the RTU, and rdma_notify then establishes the connection.
    fn data_before_rtu(t: &Bench) {
        let (_client, a, server, b) = t.responded()?;
        a.reaches(&b)?;
        server.is_quiet()?;
        t.b.device().cm_notify_established(server.handle)?;
        server.expect(Established, 0)?;
    }

    /// Disconnecting moves only the local queue pair to ERR: the peer's stays in RTS.
    fn disconnect_is_local(t: &Bench) {
        let c = half_closed(t)?;
        c.a.is_in(ERR)?;
        c.b.noticed_nothing()?;
    }

    /// The first to disconnect gets DISCONNECTED only once its peer has disconnected too.
    fn disconnect_awaits_peer(t: &Bench) {
        let c = half_closed(t)?;
        c.client.is_quiet()?;
        c.server.disconnect()?;
        c.client.expect(Disconnected, 0)?;
        c.b.is_in(ERR)?;
    }

    /// Destroying an id answers the peer's disconnection.
    fn destroy_answers_disconnect(t: &Bench) {
        let c = half_closed(t)?;
        c.b.destroy()?;
        t.b.destroy(c.server.handle)?;
        c.client.expect(Disconnected, 0)?;
    }

    /// Destroying a connected id disconnects its peer.
    fn destroy_disconnects(t: &Bench) {
        let c = t.connection()?;
        c.a.destroy()?;
        t.a.destroy(c.client.handle)?;
        c.server.expect(Disconnected, 0)?;
    }

    /// After disconnection, both ends get TIMEWAIT_EXIT.
    fn timewait(t: &Bench) {
        let c = half_closed(t)?;
        c.server.disconnect()?;
        c.client.expect(Disconnected, 0)?;
        c.client.expect(TimewaitExit, 0)?;
        c.server.expect(TimewaitExit, 0)?;
    }

    /// Destroying an id blocks until its fetched events are acknowledged.
    fn destroy_awaits_acknowledgement(t: &Bench) {
        let (id, peer) = (t.a.bound_id(PortSpace::Tcp)?, (t.b.context.ip()?, 1).into());
        t.a.device().cm_resolve_addr(id.handle, None, peer, PATIENCE)?;
        let event = present("ADDR_RESOLVED", id.fetch(PATIENCE)?)?;
        t.a.destroy_awaits(id.handle, move |device| device.cm_ack_event(&event))?;
    }

    /// A UD lookup gives only the client ESTABLISHED, with an address that reaches the service.
    fn datagram_lookup(t: &Bench) {
        let (client, a, server, _) = t.looked_up(&[])?;
        let b = server.end()?;
        server.accept(ConnParam::default(), &[])?;
        let found = a.aim_by(&client.expect(Established, 0)?)?;
        t.equal("the QPN and Q_Key", (found.qpn, found.qkey), (b.qpn, QKey(0x0123_4567)));
        a.reaches(&b)?;
        server.is_quiet()?;
    }

    /// A UD lookup's private data is padded to 180 bytes, and its answer's to 136.
    fn datagram_private_data(t: &Bench) {
        let (client, _a, server, request) = t.looked_up(b"who")?;
        carries(t, &request, b"who", 180);
        server.end()?;
        server.accept(ConnParam::default(), b"me")?;
        carries(t, &client.expect(Established, 0)?, b"me", 136);
    }

    /// A request tells whether the connector has an SRQ and wants flow control.
    fn request_flags(t: &Bench) {
        let listener = t.b.listener(PortSpace::Tcp, 0)?;
        for (srq, flow_control) in [(true, false), (false, true)] {
            let asked = ConnParam { qpn: t.a.end(Rc)?.qpn, srq, flow_control, ..depths(1, 1) };
            t.a.connector(&listener)?.connect(asked, &[])?;
            let seen = present("the request's parameters", listener.request()?.1.conn)?;
            t.equal("the flags", (seen.srq, seen.flow_control), (srq, flow_control));
        }
    }

    /// Disconnecting a UD id succeeds, and moves its queue pair to ERR.
    fn datagram_disconnect(t: &Bench) {
        let (client, a, server, _) = t.looked_up(&[])?;
        server.end()?;
        server.accept(ConnParam::default(), &[])?;
        client.expect(Established, 0)?;
        client.disconnect()?;
        a.is_in(ERR)?;
    }

    /// Disconnecting a listener succeeds, and it goes on listening.
    fn listener_disconnect(t: &Bench) {
        let listener = t.b.listener(PortSpace::Tcp, 0)?;
        listener.disconnect()?;
        t.a.connector(&listener)?.call(&[])?;
        listener.request()?;
    }
);
