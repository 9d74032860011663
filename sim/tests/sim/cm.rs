//! The connection manager when its messages are lost or repeated, or the fabric changes under it.

use std::time::Duration;

use proptest::prelude::*;
use verbsim_sim::{Fault, HostConfig, Packets, Sim, SimBuilder};
use verbsim_verbs::CmEventKind::*;
use verbsim_verbs::*;

use crate::fixture::*;

const PORT: u16 = 7471;

pub struct Link {
    pub end: End,
    pub id: CmId,
    pub channel: CmChannel,
}

impl Link {
    fn new(ctx: &Context, channel: CmChannel, id: CmId, qp_type: QpType) -> Result<Self> {
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(256)?);
        let qp = id.create_qp(&pd, QpInit::new(qp_type, &cq))?;
        Ok(Self { end: End { ctx: ctx.clone(), pd, cq, qp }, id, channel })
    }
}

fn listen(ctx: &Context, backlog: u32) -> Result<(CmChannel, CmId)> {
    let channel = ctx.create_cm_channel()?;
    let listener = channel.create_id(PortSpace::Tcp)?;
    listener.bind((ctx.ip()?, PORT))?;
    listener.listen(backlog)?;
    Ok((channel, listener))
}

fn answer(ctx: &Context, channel: &CmChannel) -> Result<Link> {
    let id = channel.expect(ConnectRequest)?.request.unwrap();
    let link = Link::new(ctx, channel.clone(), id, QpType::Rc)?;
    link.id.accept(&ConnParam::default(), &[])?;
    Ok(link)
}

pub fn request(ctx: &Context, host: &str) -> Result<Link> {
    let channel = ctx.create_cm_channel()?;
    let id = channel.create_id(PortSpace::Tcp)?;
    id.resolve_addr((ctx.lookup_host(host)?, PORT), ms(100))?;
    channel.expect(AddrResolved)?;
    id.resolve_route(ms(100))?;
    channel.expect(RouteResolved)?;
    let link = Link::new(ctx, channel, id, QpType::Rc)?;
    link.id.connect(&ConnParam::default(), &[])?;
    Ok(link)
}

pub fn accept(ctx: &Context) -> Result<Link> {
    let (channel, _listener) = listen(ctx, 0)?;
    let link = answer(ctx, &channel)?;
    channel.expect(Established).map(|_| link)
}

pub fn connect(ctx: &Context, host: &str) -> Result<Link> {
    let link = request(ctx, host)?;
    link.channel.expect(Established).map(|_| link)
}

/// A listener on `b`, and a context on `a`.
struct Scene {
    tap: Tap,
    sim: Sim,
    a: Context,
    b: Context,
    channel: CmChannel,
    _listener: CmId,
}

impl Scene {
    fn new(builder: SimBuilder, backlog: u32) -> Self {
        let tap = Tap::default();
        let sim = tap.on(builder).build().unwrap();
        let (a, b) = (sim.context("a").unwrap(), sim.context("b").unwrap());
        let (channel, _listener) = listen(&b, backlog).unwrap();
        Self { tap, sim, a, b, channel, _listener }
    }

    fn with(fault: Fault) -> Self {
        Self::new(Sim::builder().fault(fault), 0)
    }

    /// The client has seen ESTABLISHED, and the server has accepted.
    fn handshake(&self) -> (Link, Link) {
        let client = request(&self.a, "b").unwrap();
        let server = answer(&self.b, &self.channel).unwrap();
        client.channel.expect(Established).unwrap();
        (client, server)
    }

    fn gaps(&self, kind: &str) -> Vec<u128> {
        self.tap
            .of_kind(kind)
            .windows(2)
            .map(|pair| (pair[1].at - pair[0].at).as_millis())
            .collect()
    }
}

fn next(channel: &CmChannel) -> (CmEventKind, i32) {
    channel.wait_event().map(|event| (event.kind, event.status)).unwrap()
}

const TIMED_OUT: i32 = -Errno::ETIMEDOUT.0;

#[test]
fn a_request_is_sent_sixteen_times_before_the_peer_counts_as_unreachable() {
    // 4,096 ms, and twice a packet lifetime of 2^10 ms on InfiniBand or 2^8 ms on RoCE.
    for (link_layer, wait) in [(LinkLayer::InfiniBand, 6144), (LinkLayer::Roce, 4608)] {
        let scene = Scene::new(Sim::builder().link_layer(link_layer).fault(Fault::loss(1.0)), 0);
        let client = request(&scene.a, "b").unwrap();
        assert_eq!(next(&client.channel), (Unreachable, TIMED_OUT));
        assert_eq!(scene.gaps("cm_req"), [wait; 15]);
    }
}

#[test]
fn an_unanswered_reply_is_sent_sixteen_times() {
    let scene = Scene::with(Fault::loss(1.0).packets("cm_rtu".parse().unwrap()));
    let (_client, server) = scene.handshake();
    assert_eq!(next(&server.channel), (Unreachable, TIMED_OUT));
    assert_eq!(scene.gaps("cm_rep"), [4096; 15]);
}

#[test]
fn data_precedes_established_when_the_rtu_is_lost() {
    for notify in [false, true] {
        let scene = Scene::with(lose("cm_rtu", [1]));
        let (client, server) = scene.handshake();
        server.end.expect_messages(1, 8);
        client.end.send(b"early");
        assert_eq!(server.end.next().bytes(), b"early");
        assert!(server.channel.poll_event().unwrap().is_none());
        if notify {
            server.id.notify_established().unwrap();
        }
        assert_eq!(next(&server.channel), (Established, 0));
        let again: &[&str] = if notify { &[] } else { &["cm_rep", "cm_rtu"] };
        let kinds: Vec<_> = scene.tap.of_kind("cm_").into_iter().map(|seen| seen.kind).collect();
        assert_eq!(kinds, [&["cm_req", "cm_rep", "cm_rtu"], again].concat());
    }
}

#[test]
fn a_repeated_request_earns_an_mra_and_no_second_event() {
    let scene = Scene::new(Sim::builder(), 0);
    let client = request(&scene.a, "b").unwrap();
    scene.a.sleep(Duration::from_secs(60)).unwrap();
    assert_eq!(scene.tap.kinds(), ["cm_req", "cm_req", "cm_mra"]);
    let _server = answer(&scene.b, &scene.channel).unwrap();
    assert_eq!(next(&client.channel), (Established, 0));
    assert_eq!(next(&scene.channel), (Established, 0));
}

#[test]
fn a_request_whose_refusal_is_lost_comes_again_and_each_refusal_has_its_own_fate() {
    let scene = Scene::with(lose("cm_rej", [1, 2]));
    let client = request(&scene.a, "b").unwrap();
    (0..3).for_each(|_| drop(scene.channel.expect(ConnectRequest).unwrap()));
    assert_eq!(next(&client.channel), (Rejected, CmEvent::REJECT_CONSUMER));
    scene.tap.assert_keys_distinct();
}

#[test]
fn a_full_backlog_drops_the_request_until_one_is_fetched() {
    let scene = Scene::new(Sim::builder(), 1);
    let clients = [request(&scene.a, "b").unwrap(), request(&scene.a, "b").unwrap()];
    scene.a.sleep(ms(1)).unwrap();
    assert_eq!(*scene.tap.discards.borrow(), ["the listener's backlog is full"]);
    let _first = scene.channel.expect(ConnectRequest).unwrap();
    let _second = answer(&scene.b, &scene.channel).unwrap();
    assert_eq!(next(&clients[1].channel), (Established, 0));
    assert!(scene.tap.of_kind("cm_rej").is_empty());
}

#[test]
fn a_lost_drep_is_made_up_for_even_after_the_id_is_gone() {
    let scene = Scene::with(lose("cm_drep", [1]));
    let (client, server) = scene.handshake();
    client.id.disconnect().unwrap();
    assert_eq!(
        [next(&server.channel), next(&server.channel)],
        [(Established, 0), (Disconnected, 0)]
    );
    drop(server);
    assert_eq!(
        [next(&client.channel), next(&client.channel)],
        [(Disconnected, 0), (TimewaitExit, 0)]
    );
    assert_eq!(scene.tap.of_kind("cm_drep").len(), 2);
}

#[test]
fn a_restarted_peer_is_refused_as_stale_and_its_old_connection_ends() {
    let scene = Scene::with(Fault::crash("a").at(ms(10)).restart_after(ms(1)));
    let (_client, server) = scene.handshake();
    assert_eq!(next(&server.channel), (Established, 0));
    scene.b.sleep(ms(20)).unwrap();
    let reborn = scene.sim.context("a").unwrap();
    assert_eq!(next(&request(&reborn, "b").unwrap().channel), (Rejected, CmEvent::REJECT_STALE));
    assert_eq!(next(&server.channel), (Disconnected, 0));
}

#[test]
fn a_reply_that_names_a_queue_pair_still_connected_is_refused_as_stale() {
    let scene = Scene::with(Fault::crash("b").at(ms(10)).restart_after(ms(1)));
    let (old, _server) = scene.handshake();
    scene.a.sleep(ms(20)).unwrap();
    let reborn = scene.sim.context("b").unwrap();
    let (channel, _listener) = listen(&reborn, 0).unwrap();
    let _new = request(&scene.a, "b").unwrap();
    let _accepted = answer(&reborn, &channel).unwrap();
    assert_eq!(next(&channel), (Rejected, CmEvent::REJECT_STALE));
    assert_eq!(next(&old.channel), (Disconnected, 0));
}

#[test]
fn only_infiniband_finds_the_smaller_mtu_of_a_path() {
    for (link_layer, mtu) in
        [(LinkLayer::InfiniBand, Mtu::Mtu1024), (LinkLayer::Roce, Mtu::Mtu4096)]
    {
        let small = HostConfig::new("b").mtu(Mtu::Mtu1024);
        let scene = Scene::new(Sim::builder().link_layer(link_layer).host(small), 0);
        let (client, server) = scene.handshake();
        assert_eq!(
            [client, server].map(|link| link.end.qp.query().unwrap().path_mtu),
            [Some(mtu); 2]
        );
    }
}

#[test]
fn a_subnet_manager_restart_voids_joins_until_the_programs_join_again() {
    let sim = Sim::builder().fault(Fault::sm_restart().at(ms(10))).build().unwrap();
    let group = [239, 1, 2, 3].into();
    let [a, b] = ["a", "b"].map(|host| {
        let ctx = sim.context(host).unwrap();
        let channel = ctx.create_cm_channel().unwrap();
        let id = channel.create_id(PortSpace::Udp).unwrap();
        id.bind((ctx.ip().unwrap(), 0)).unwrap();
        Link::new(&ctx, channel, id, QpType::Ud).unwrap()
    });
    let join = |link: &Link| {
        link.id.join_multicast(group, JoinMode::Full).unwrap();
        link.channel.expect(MulticastJoin).unwrap().ud.unwrap()
    };
    let heard = |to: &UdParam| {
        let path = a.end.pd.create_ah(&to.ah_attr).unwrap();
        a.end.post(SendRequest::send(Buffers::new()).to(&path, to.qpn, to.qkey));
        b.end.drain(us(100)).len()
    };
    b.end.expect_messages(4, 64);
    let (old, _) = (join(&a), join(&b));
    assert_eq!(heard(&old), 1);

    for link in [&a, &b] {
        assert_eq!(next(&link.channel), (MulticastError, -Errno::ENETRESET.0));
        assert_eq!(
            link.end.ctx.poll_async_event().unwrap().unwrap().kind,
            AsyncEventKind::ClientReregister
        );
    }
    assert_eq!(heard(&old), 0);
    [&a, &b].into_iter().for_each(|link| link.id.leave_multicast(group).unwrap());
    let (new, _) = (join(&a), join(&b));
    assert_eq!((heard(&old), heard(&new)), (0, 1), "the group has a new LID");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_connection_comes_up_and_goes_down_once_whatever_befalls_its_messages(
        seed: u64, link_layer in prop::sample::select(&LINK_LAYERS), loss in 0.0..0.25,
    ) {
        let faults = [Fault::loss(loss), Fault::duplicate(0.3), Fault::reorder(0.3, us(10))];
        let builder = Sim::builder().seed(seed).link_layer(link_layer);
        let scene = Scene::new(faults.into_iter().fold(builder, |b, f| b.fault(f.packets(Packets::Cm))), 0);
        let (client, server) = scene.handshake();
        prop_assert_eq!(next(&server.channel), (Established, 0));
        client.id.disconnect().unwrap();
        prop_assert_eq!(next(&server.channel), (Disconnected, 0));
        server.id.disconnect().unwrap();
        prop_assert_eq!(next(&client.channel), (Disconnected, 0));
        for link in [&client, &server] {
            prop_assert_eq!(next(&link.channel), (TimewaitExit, 0));
            prop_assert_eq!(link.channel.wait_event().unwrap_err().errno(), Errno::EDEADLK);
        }
        scene.tap.assert_keys_distinct();
    }
}

#[test]
fn ids_connect_by_the_ipv6_addresses_of_a_full_gid_table() {
    let mut sim = Sim::builder().link_layer(LinkLayer::Roce).full_gid_tables(true).build().unwrap();
    let gids = ["a", "b"].map(|host| sim.context(host).unwrap().query_gid(1, 5).unwrap().unwrap());
    let service = (std::net::Ipv6Addr::from(gids[1].gid.0), PORT);
    sim.host("b", move |ctx| {
        let channel = ctx.create_cm_channel()?;
        let listener = channel.create_id(PortSpace::Tcp)?;
        listener.bind(service).and_then(|()| listener.listen(0))?;
        let link = answer(&ctx, &channel)?;
        let peer = link.id.query()?.peer.and_then(|peer| peer.ip());
        assert_eq!(peer.map(Gid::from), Some(gids[0].gid));
        channel.expect(Established).map(drop)
    });
    sim.host("a", move |ctx| {
        let channel = ctx.create_cm_channel()?;
        let id = channel.create_id(PortSpace::Tcp)?;
        id.resolve_addr(service, ms(100)).and_then(|()| channel.expect(AddrResolved))?;
        id.resolve_route(ms(100)).and_then(|()| channel.expect(RouteResolved))?;
        let link = Link::new(&ctx, channel, id, QpType::Rc)?;
        link.id.connect(&ConnParam::default(), &[])?;
        link.channel.expect(Established)?;
        let route = link.end.qp.query()?.av.and_then(|path| path.grh).unwrap();
        assert_eq!((route.sgid_index, route.dgid), (5, gids[1].gid));
        ctx.sleep(ms(1))
    });
    sim.run().unwrap();
}

#[test]
fn a_request_that_nothing_listens_for_has_that_as_its_cause() {
    let sim = Sim::builder().host("a").host("b").build().unwrap();
    let (a, b) = (sim.context("a").unwrap(), sim.context("b").unwrap());
    let channel = a.create_cm_channel().unwrap();
    let id = channel.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr((b.ip().unwrap(), 7471), ms(10)).unwrap();
    drop(channel.expect(CmEventKind::AddrResolved).unwrap());
    id.resolve_route(ms(10)).unwrap();
    drop(channel.expect(CmEventKind::RouteResolved).unwrap());
    id.connect(&ConnParam::default(), &[]).unwrap();
    drop(channel.expect(CmEventKind::Rejected).unwrap());
    let cause = "a's rdma_cm request to port 7471 of b was rejected: nothing listens on that port";
    assert_eq!(sim.causes()[0].message, cause);
}
