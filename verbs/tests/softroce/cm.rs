//! The connection manager, with this backend at both ends.

use verbsim_verbs::CmEventKind::*;
use verbsim_verbs::*;

use crate::support::*;

fn channels(a: &End, b: &End) -> [CmChannel; 2] {
    [a, b].map(|end| end.context.create_cm_channel().unwrap())
}

fn listen(channel: &CmChannel, space: PortSpace) -> (CmId, CmAddr) {
    let listener = channel.create_id(space).unwrap();
    listener.bind((channel.context().ip().unwrap(), 0)).unwrap();
    listener.listen(0).unwrap();
    let addr = listener.query().unwrap().local.unwrap();
    (listener, addr)
}

fn padded(bytes: &[u8], len: usize) -> Vec<u8> {
    [bytes, &vec![0; len - bytes.len()]].concat()
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_connection_carries_private_data_and_messages_and_ends() {
    let (a, b) = End::both();
    let [server, client] = channels(&a, &b);
    let (listener, addr) = listen(&server, PortSpace::Tcp);
    let id = routed_id(&client, PortSpace::Tcp, addr);
    let info = id.query().unwrap();
    assert_eq!((info.device, info.peer), (Some(("rxe1".into(), 1)), Some(addr)));
    assert_eq!(info.path_mtu, Some(Mtu::Mtu4096));
    let error = id.create_qp(&a.pd, a.init(QpType::Rc)).unwrap_err();
    assert_eq!(error.message(), "create_qp: the id is on rxe1, and the PD on rxe0");
    let qb = id.create_qp(&b.pd, b.init(QpType::Rc)).unwrap();
    let param = ConnParam { responder_resources: 2, initiator_depth: 4, ..Default::default() };
    for len in [57, 256] {
        assert_eq!(errno(id.connect(&param, &vec![1; len])), Errno::EINVAL);
    }
    drop((qb, id));

    let id = routed_id(&client, PortSpace::Tcp, addr);
    let qb = id.create_qp(&b.pd, b.init(QpType::Rc)).unwrap();
    id.set_option(CmOption::AckTimeout(AckTimeout(13))).unwrap();
    id.connect(&param, b"hello").unwrap();
    let mut request = expect(&server, ConnectRequest);
    assert_eq!(
        (request.listener, &request.private_data),
        (Some(listener.handle()), &padded(b"hello", 56))
    );
    let seen = ConnParam { responder_resources: 4, initiator_depth: 2, qpn: qb.qpn(), ..param };
    assert_eq!(request.conn, Some(seen));
    let (accepted, own) = (request.request.take().unwrap(), a.context.create_cm_channel().unwrap());
    accepted.migrate(&own).unwrap();
    let qa = accepted.create_qp(&a.pd, a.init(QpType::Rc)).unwrap();
    qa.post_recv(a.buffer(&[0; 8]), 0).unwrap();
    accepted.accept(&ConnParam::default(), b"welcome").unwrap();
    assert_eq!(expect(&client, Established).private_data, padded(b"welcome", 196));
    assert_eq!(expect(&own, Established).id, accepted.handle());
    assert_eq!(qb.query().unwrap().timeout, Some(AckTimeout(13)));

    qb.post_send(SendRequest::send(b.buffer(b"data"))).unwrap();
    assert_eq!(a.success().bytes(), b"data");
    drop((qb, id));
    expect(&own, Disconnected);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn refusals_give_their_reasons() {
    let (a, b) = End::both();
    let [server, client] = channels(&a, &b);
    let (listener, addr) = listen(&server, PortSpace::Tcp);
    let attempt = || {
        let id = routed_id(&client, PortSpace::Tcp, addr);
        let qp = id.create_qp(&b.pd, b.init(QpType::Rc)).unwrap();
        id.connect(&ConnParam::default(), &[]).map(|()| qp).unwrap()
    };
    let _qp = attempt();
    expect(&server, ConnectRequest).request.unwrap().reject(b"busy").unwrap();
    let refusal = expect(&client, Rejected);
    assert_eq!((refusal.status, &refusal.private_data), (28, &padded(b"busy", 148)));
    drop(listener);
    let _qp = attempt();
    assert_eq!(expect(&client, Rejected).status, 8);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn an_id_with_no_device_refuses_what_would_crash_librdmacm() {
    let end = End::new("rxe0");
    let id = end.context.create_cm_channel().unwrap().create_id(PortSpace::Tcp).unwrap();
    id.set_option(CmOption::ReuseAddr(true)).unwrap();
    id.set_option(CmOption::TypeOfService(8)).unwrap();
    for result in [
        id.resolve_route(PATIENCE),
        id.connect(&ConnParam::default(), &[]),
        id.accept(&ConnParam::default(), &[]),
        id.create_qp(&end.pd, end.init(QpType::Rc)).map(drop),
    ] {
        assert_eq!(errno(result), Errno::EINVAL);
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn queue_pairs_of_the_callers_own_connect() {
    let (a, b) = End::both();
    let [server, client] = channels(&a, &b);
    let (_listener, addr) = listen(&server, PortSpace::Tcp);
    let (qa, qb) = (a.qp(QpType::Rc), b.qp(QpType::Rc));
    let param = |qp: &QueuePair| ConnParam { qpn: qp.qpn(), ..Default::default() };
    let bring_up = |id: &CmId, qp: &QueuePair| {
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            qp.modify(&id.qp_attr(state).unwrap()).unwrap();
        }
    };
    let id = routed_id(&client, PortSpace::Tcp, addr);
    id.connect(&param(&qb), &[]).unwrap();
    let accepted = expect(&server, ConnectRequest).request.unwrap();
    bring_up(&accepted, &qa);
    qa.post_recv(a.buffer(&[0; 8]), 0).unwrap();
    accepted.accept(&param(&qa), &[]).unwrap();
    assert_eq!(expect(&client, ConnectResponse).conn.unwrap().qpn, qa.qpn());
    bring_up(&id, &qb);
    id.establish().unwrap();
    expect(&server, Established);
    qb.post_send(SendRequest::send(b.buffer(b"own"))).unwrap();
    assert_eq!(a.success().bytes(), b"own");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_lookup_finds_a_datagram_service() {
    let (a, b) = End::both();
    let [server, client] = channels(&a, &b);
    let (_listener, addr) = listen(&server, PortSpace::Udp);
    let id = routed_id(&client, PortSpace::Udp, addr);
    let qb = id.create_qp(&b.pd, b.init(QpType::Ud)).unwrap();
    id.connect(&ConnParam::default(), &[]).unwrap();
    let service = expect(&server, ConnectRequest).request.unwrap();
    let qa = service.create_qp(&a.pd, a.init(QpType::Ud)).unwrap();
    qa.post_recv(a.buffer(&[0; 64]), 0).unwrap();
    service.accept(&ConnParam::default(), b"here").unwrap();
    let found = expect(&client, Established);
    let ud = found.ud.unwrap();
    assert_eq!(
        (ud.qpn, ud.qkey, &found.private_data),
        (qa.qpn(), QKey::CM_UDP, &padded(b"here", 136))
    );
    let path = b.pd.create_ah(&ud.ah_attr).unwrap();
    qb.post_send(SendRequest::send(b.buffer(b"datagram")).to(&path, ud.qpn, ud.qkey)).unwrap();
    let datagram = a.success();
    assert_eq!((&datagram.bytes()[GRH_LEN..], datagram.wc.src_qpn), (&b"datagram"[..], qb.qpn()));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_member_hears_its_group_until_it_leaves() {
    const GROUP: &str = "239.1.2.3";
    let (a, b) = End::both();
    let (listener, sender) = (Member::join(&a, GROUP), Member::join(&b, GROUP));
    for tag in [0, 1] {
        listener.qp.post_recv(a.buffer(&[0; 64]), tag).unwrap();
    }
    sender.post(SendRequest::send(b.buffer(b"all")));
    assert_eq!(&a.success().bytes()[GRH_LEN..], b"all");
    listener.id.leave_multicast(GROUP.parse().unwrap()).unwrap();
    sender.post(SendRequest::send(b.buffer(b"gone")));
    assert!(a.cq.wait_until(a.context.now() + A_WHILE).unwrap().is_none());
    assert_eq!(errno(listener.id.leave_multicast(GROUP.parse().unwrap())), Errno::EADDRNOTAVAIL);
}

/// On RoCE, Linux finds no route to a native address, so no connection can be tried.
#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_native_address_reaches_the_kernel_intact() {
    let channel = open("rxe0").create_cm_channel().unwrap();
    let addr = CmAddr::Ib { gid: Gid::default(), service_id: PortSpace::Ib.service_id(0x1234) };
    let [first, second] = [(); 2].map(|()| channel.create_id(PortSpace::Ib).unwrap());
    first.bind(addr).unwrap();
    first.listen(0).unwrap();
    assert_eq!(first.query().unwrap().local, Some(addr));
    // Linux answers so when a wildcard holds the port.
    assert_eq!(errno(second.bind(addr)), Errno::EADDRNOTAVAIL);
    second.bind(CmAddr::Ib { gid: Gid::default(), service_id: 0 }).unwrap();
    assert_ne!(second.query().unwrap().local.unwrap().port(), 0);

    let peer = CmAddr::Ib { gid: channel.context().gid().unwrap(), service_id: 0x013F_1234 };
    let client = channel.create_id(PortSpace::Ib).unwrap();
    let refusal = channel.create_id(PortSpace::Ib).unwrap().bind(peer).unwrap_err();
    assert_eq!(refusal.errno(), Errno::ENODEV);
    assert!(refusal.message().contains("needs an InfiniBand port"), "{refusal}");
    client.resolve_addr(peer, PATIENCE).unwrap();
    expect(&channel, AddrResolved);
    let info = client.query().unwrap();
    assert_eq!((info.device, info.peer), (Some(("rxe0".into(), 1)), Some(peer)));
    assert_eq!(errno(client.resolve_route(PATIENCE)), Errno::ENODEV);
}
