//! Paths through the switches, their failures, and routed RoCE.

use proptest::prelude::*;
use verbsim_sim::{Dcqcn, Fault, Routing, Sim, Switches, Wiring};
use verbsim_verbs::*;

use crate::fixture::*;
use crate::switched::*;

fn quick() -> ConnectOptions {
    ConnectOptions::default().timeout(AckTimeout(10))
}

fn spines_used(sim: &Sim, spines: usize) -> Vec<bool> {
    let stats = sim.stats();
    (1..=spines).map(|it| bytes_on(&stats, &format!("leaf1-spine{it}"))[0] > 0).collect()
}

#[test]
fn ecmp_keeps_a_queue_pair_to_one_path_and_spreads_many() {
    let sim = fabric(leaf_spine(2, 4), 2).build().unwrap();
    assert_delivered(&start(&sim, [[1, 2]], 256 << 10, quick()));
    assert_eq!(spines_used(&sim, 4).iter().filter(|it| **it).count(), 1);
    // The chance that 48 more miss one of four is 4 × (3/4)^48, or 4 in a million.
    assert_delivered(&start(&sim, [[1, 2]; 48], 64, quick()));
    assert_eq!(spines_used(&sim, 4), [true; 4]);
    assert_eq!(sim.stats().fabric.sequence_naks, 0);
}

#[test]
fn adaptive_routing_spreads_one_flow_and_its_reordering_is_taken_for_loss() {
    let switches = Switches {
        routing: Routing::Adaptive,
        uplink_bandwidth: Some(50 * GBPS),
        ..leaf_spine(2, 2)
    };
    let sim = fabric(switches, 2).fault(Fault::degrade("leaf2-spine1", 25 * GBPS)).build().unwrap();
    assert_delivered(&start(&sim, [[1, 2]], 128 << 10, quick()));
    assert_eq!(spines_used(&sim, 2), [true; 2]);
    let counters = sim.stats().fabric;
    assert!(counters.sequence_naks > 0 && counters.dropped + counters.overflowed == 0);
}

#[test]
fn a_spines_death_costs_a_retransmission_and_not_the_connection() {
    for (link_layer, by_link) in [(LinkLayer::Roce, false), (LinkLayer::InfiniBand, true)] {
        let sim = fabric(leaf_spine(2, 2), 2).link_layer(link_layer).build().unwrap();
        let flows = start(&sim, [[1, 2]], 1 << 20, quick());
        rates(&sim, 0, us(20));
        let spine = if spines_used(&sim, 2)[0] { "spine1" } else { "spine2" };
        let fault = if by_link {
            Fault::link_down(format!("{spine}-leaf2"))
        } else {
            Fault::switch_down(spine)
        };
        sim.injector().inject(fault.id("outage")).unwrap();
        assert_delivered(&flows);
        let counters = sim.stats().fabric;
        // One timeout of 4.2 ms outlasts the 1 ms that routes take.
        assert!(counters.dropped > 0 && counters.retransmits > 0 && counters.timeouts == 1);
        assert_eq!(spines_used(&sim, 2), [true; 2]);
        assert_cause(&sim, "the fault outage had taken the link leaf");
    }
}

#[test]
fn with_no_way_round_or_no_time_to_find_it_the_connection_fails() {
    let slow = Switches { reroute_after: ms(100), ..leaf_spine(2, 1) };
    for (switches, cause) in [
        (
            leaf_spine(2, 1),
            "all 8 tries died at leaf1: no working path leads to leaf2, where host2 is",
        ),
        (
            slow,
            "all 8 tries died at leaf1: the fault switch_down1 had taken the link leaf1-spine1 down",
        ),
    ] {
        let sim = fabric(switches, 2).fault(Fault::switch_down("spine1")).build().unwrap();
        rates(&sim, 0, ms(2));
        assert_eq!(start(&sim, [[1, 2]], 64, quick())[0].finish(), WcStatus::RetryExceeded);
        assert_cause(&sim, cause);
    }
}

#[test]
fn a_dead_leaf_takes_its_hosts_ports_down_and_a_flapping_one_does_so_each_time() {
    let fault = Fault::switch_down("leaf2").at(ms(1)).lasting(ms(1)).repeat(ms(3), 2);
    let sim = fabric(leaf_spine(2, 1), 2).fault(fault).build().unwrap();
    let [near, far] = ["host1", "host2"].map(|host| sim.context(host).unwrap());
    near.sleep(us(500)).unwrap();
    for is_down in [0, 1, 0, 0, 1, 0, 0, 0, 0].map(|it| it == 1) {
        let states = [&near, &far].map(|ctx| ctx.query_port(1).unwrap().state == PortState::Down);
        assert_eq!(states, [false, is_down]);
        near.sleep(ms(1)).unwrap();
    }
    assert_eq!(sim.stats().faults[0].hits, 2);
}

#[test]
fn a_silently_lossy_link_hurts_only_the_queue_pairs_that_cross_it() {
    let fault = Fault::loss(1.0).link("spine1-leaf2");
    let sim = fabric(leaf_spine(2, 2), 4).fault(fault).build().unwrap();
    assert_delivered(&start(&sim, [[1, 2], [3, 4]], 64, quick()));
    let statuses = Vec::from_iter(start(&sim, [[1, 3]; 32], 64, quick()).iter().map(Flow::finish));
    assert!(statuses.contains(&WcStatus::Success) && statuses.contains(&WcStatus::RetryExceeded));
    assert_cause(&sim, "tries were lost to the fault loss1");
}

#[test]
fn a_multicast_crosses_each_link_of_its_tree_once() {
    for link_layer in LINK_LAYERS {
        let switches = Switches { buffer: Some(256 << 10), ..leaf_spine(3, 2) };
        let sim = fabric(switches, 6).link_layer(link_layer).build().unwrap();
        let members = Vec::from_iter(
            (1..=6).map(|it| Member::join(sim.context(&format!("host{it}")).unwrap())),
        );
        let before = sim.stats();
        members[0].send_to_all(100);
        members[1..].iter().for_each(|it| assert_eq!(it.end.drain(ms(1)).len(), 100));
        let stats = sim.stats();
        let sent = |(link, before): (&verbsim_sim::LinkStats, &verbsim_sim::LinkStats)| {
            link.bytes[0] + link.bytes[1] - before.bytes[0] - before.bytes[1]
        };
        let all =
            Vec::from_iter(stats.links.iter().zip(&before.links).map(sent).filter(|it| *it > 0));
        // Six hosts, and three leaves under one of the spines.
        assert_eq!(all, [all[0]; 6 + 3]);
    }
}

#[test]
fn a_group_whose_members_all_send_loses_nothing_and_keeps_to_one_tree() {
    let switches = Vec::from_iter((1..=5).map(|number| format!("s{number}")));
    let links = Vec::from_iter((0..5).map(|it| [&switches[it], &switches[(it + 1) % 5]].into()));
    // A tree has one link fewer than switches: all five of the ring, or four leaves and one spine.
    let wirings = [Wiring::Listed { switches, links }, Wiring::LeafSpine { leaves: 4, spines: 4 }];
    for (wiring, link_layer) in
        wirings.into_iter().flat_map(|it| LINK_LAYERS.map(|layer| (it.clone(), layer)))
    {
        let switches = Switches { wiring, buffer: Some(256 << 10), ..Switches::default() };
        let sim = fabric(switches, 10).link_layer(link_layer).build().unwrap();
        let members = Vec::from_iter(
            (1..=10).map(|it| Member::join(sim.context(&format!("host{it}")).unwrap())),
        );
        members.iter().for_each(|it| it.end.expect_messages(900, GRH_LEN + 4096));
        members.iter().for_each(|it| it.send_to_all(100));
        members.iter().for_each(|it| assert_eq!(it.end.drain(ms(1)).len(), 100 + 10 * 100));
        let stats = sim.stats();
        assert!(stats.switches.iter().all(|it| it.peak_buffer <= 256 << 10));
        assert!(stats.links.iter().any(|it| !it.paused[0].is_zero()));
        assert_eq!(
            stats.links.iter().filter(|it| it.is_between_switches && it.bytes != [0; 2]).count(),
            4
        );
    }
}

struct Member {
    end: End,
    path: AddressHandle,
    _id: CmId,
}

impl Member {
    fn join(ctx: Context) -> Self {
        let channel = ctx.create_cm_channel().unwrap();
        let (id, group) =
            (channel.create_id(PortSpace::Udp).unwrap(), std::net::IpAddr::from([239, 1, 1, 1]));
        id.bind((ctx.ip().unwrap(), 0)).unwrap();
        id.join_multicast(group, JoinMode::Full).unwrap();
        let joined = channel.wait_event().unwrap().ud.unwrap();
        let end = End::new(ctx, QpType::Ud);
        end.qp.activate(QKEY).unwrap();
        end.qp.attach_multicast(joined.ah_attr.grh.unwrap().dgid, joined.ah_attr.dlid).unwrap();
        end.expect_messages(100, GRH_LEN + 4096);
        Self { path: end.pd.create_ah(&joined.ah_attr).unwrap(), end, _id: id }
    }

    fn send_to_all(&self, count: usize) {
        for buffer in self.end.pd.alloc_buffers(count, 4096).unwrap() {
            self.end.post(SendRequest::send(buffer).to(&self.path, Qpn::MULTICAST, QKEY));
        }
    }
}

fn routed() -> Sim {
    fabric(Switches { subnet_per_leaf: true, ..leaf_spine(2, 1) }, 4).build().unwrap()
}

#[test]
fn each_router_takes_one_from_the_hop_limit() {
    // Two leaves and a spine route it, and a router drops what it would take to 0.
    for (to, hop_limit, arrives) in [(2, 1, true), (3, 1, false), (3, 3, false), (3, 4, true)] {
        let sim = routed();
        let flows = start(&sim, [[1, to]], 64, quick().hop_limit(hop_limit));
        assert_eq!(flows[0].finish() == WcStatus::Success, arrives);
        if !arrives {
            assert_cause(
                &sim,
                &format!(
                    "all 8 tries died at leaf{}: hop limit {hop_limit}, and host3 is 3 hops away",
                    1 + hop_limit / 3
                ),
            );
        }
    }
}

#[test]
fn a_routed_port_has_its_leafs_subnet_and_each_address_as_both_versions_of_roce() {
    let sim = routed();
    let ctx = sim.context("host4").unwrap();
    let entry = |index| {
        ctx.query_gid(1, index)
            .unwrap()
            .map(|it| (std::net::Ipv6Addr::from(it.gid.0).to_string(), it.gid_type))
    };
    let addresses = ["fe80::ff:fe01:4", "::ffff:127.1.1.2", "fd00::1:0:ff:fe01:4"];
    let expected = addresses
        .into_iter()
        .flat_map(|it| [GidType::RoceV1, GidType::RoceV2].map(|kind| Some((it.into(), kind))));
    assert_eq!(Vec::from_iter((0..8).map(entry)), Vec::from_iter(expected.chain([None, None])));
    assert_eq!(ctx.gid_index(), 3);
}

#[test]
fn only_roce_v2_with_a_global_address_leaves_its_subnet() {
    for (index, to) in (0..6).flat_map(|index| [(index, "host2"), (index, "host3")]) {
        let sim = routed();
        let [a, b] = ["host1", to].map(|host| End::new(sim.context(host).unwrap(), QpType::Ud));
        [&a, &b].iter().for_each(|end| end.qp.activate(QKEY).unwrap());
        b.expect_messages(1, GRH_LEN + 8);
        let grh = Some(GlobalRoute::new(b.ctx.query_gid(1, index).unwrap().unwrap().gid, index));
        let path = match a.pd.create_ah(&AhAttr { port: 1, grh, ..AhAttr::default() }) {
            Ok(path) => path,
            Err(error) => {
                assert_eq!((index, to, error.errno()), (1, "host3", Errno::ETIMEDOUT));
                assert!(a.ctx.wait(&[], None).is_err());
                assert!(sim.findings()[0].detail.contains("a link-local GID is not routed"));
                continue;
            }
        };
        a.post(SendRequest::send(Payload::Inline(b"hello")).to(&path, b.qp.qpn(), QKEY));
        let arrived = b.drain(ms(1));
        assert_eq!(arrived.len() == 1, to == "host2" || [3, 5].contains(&index), "{index} to {to}");
        match (arrived.first().map(Completion::bytes), index) {
            // The TTL of IPv4's header, in the last 20 bytes, or the hop limit of IPv6's.
            (Some(bytes), _) => assert_eq!(
                bytes[if index == 3 { 28 } else { 7 }],
                if to == "host2" { 64 } else { 61 }
            ),
            (None, 0) => assert_cause(
                &sim,
                "GID index 0 is a link-local GID of RoCE v1, which is not routed",
            ),
            (None, _) => {
                assert_cause(&sim, &format!("GID index {index} is RoCE v1, which is not routed"))
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    /// Flow control that lost a resume or a credit would leave a flow stuck, and a run that leaned
    /// on its observers would differ without them.
    #[test]
    fn every_flow_is_delivered_on_any_tree_and_watching_changes_nothing(
        (seed, is_roce, is_adaptive, has_dcqcn, is_lossy) in any::<(u64, bool, bool, bool, bool)>(),
        buffer in prop::option::of(256u64 << 10..1 << 20),
        flows in prop::collection::vec((1..=8usize, 1..=8usize, 0..4u8), 1..10),
    ) {
        let run = |tap: Option<Tap>| {
            let switches = Switches {
                wiring: Wiring::FatTree { k: 4 },
                uplink_bandwidth: Some(40 * GBPS),
                routing: if is_adaptive { Routing::Adaptive } else { Routing::Ecmp },
                buffer,
                dcqcn: (is_roce && has_dcqcn).then(Dcqcn::default),
                lossless: (is_roce && is_lossy).then(|| vec![1]),
                ..Switches::default()
            };
            let builder = fabric(switches, 8).seed(seed).link_layer(LINK_LAYERS[usize::from(is_roce)]);
            let flap = Fault::link_down("leaf1-spine1").lasting(us(30)).repeat(us(100), 100);
            let builder = builder.fault(flap).fault(Fault::duplicate(0.05).link("spine3-core1"));
            let sim = tap.iter().fold(builder, |builder, tap| tap.on(builder)).build().unwrap();
            let flow = |&(from, to, level): &(usize, usize, u8)| {
                Flow::new(&sim, [from, to], 200 << 10, quick().service_level(level).traffic_class(level << 5))
            };
            let mut flows = Vec::from_iter(flows.iter().map(flow));
            flows.iter_mut().for_each(Flow::start);
            assert_delivered(&flows);
            sim.stats()
        };
        let stats = run(None);
        prop_assert!(stats.fabric.overflowed == 0 || is_roce && is_lossy);
        prop_assert_eq!(stats, run(Some(Tap::default())));
    }
}
