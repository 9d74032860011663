//! Buffers, flow control and DCQCN. The figures follow from the links' rates, or from the paper.

use verbsim_sim::{Cable, Dcqcn, Fault, Sim, Switches, Wiring};
use verbsim_verbs::*;

use crate::fixture::*;
use crate::switched::*;

const MIB: usize = 1 << 20;

fn usual() -> ConnectOptions {
    ConnectOptions::default()
}

fn with_buffer(bytes: usize, switches: Switches) -> Switches {
    Switches { buffer: Some(bytes as u64), ..switches }
}

fn incast(sim: &Sim, len: usize, options: ConnectOptions) -> Vec<Flow> {
    start(sim, (1..=8).map(|from| [from, 9]), len, options)
}

#[test]
fn four_flows_share_an_oversubscribed_uplink_evenly() {
    for link_layer in LINK_LAYERS {
        let switches =
            Switches { uplink_bandwidth: Some(40 * GBPS), ..with_buffer(MIB, leaf_spine(2, 1)) };
        let sim = fabric(switches, 8).link_layer(link_layer).build().unwrap();
        let flows = start(&sim, (1..=4).map(|from| [from, from + 4]), 6 * MIB, usual());
        rates(&sim, 0, us(200));
        let rates = rates(&sim, 4, ms(3));
        assert!(rates.iter().all(|rate| (rate - 10.0).abs() < 0.05 * 40.0), "{rates:?}");
        assert_within_5_percent(rates.iter().sum(), 40.0);
        assert_delivered(&flows);
    }
}

#[test]
fn an_incast_loses_nothing_with_pfc_or_credits_and_keeps_the_link_full() {
    for (link_layer, buffer) in LINK_LAYERS.into_iter().flat_map(|it| [(it, MIB / 4), (it, MIB)]) {
        let sim = fabric(with_buffer(buffer, Switches::default()), 9)
            .link_layer(link_layer)
            .build()
            .unwrap();
        let flows = incast(&sim, MIB, usual());
        assert_within_5_percent(
            rates(&sim, 8, us(600)).iter().sum(),
            100.0 + buffer as f64 / 2.0 * 8.0 / 6e5,
        );
        assert_delivered(&flows);
        let stats = sim.stats();
        assert_eq!((stats.fabric.overflowed, stats.fabric.retransmits), (0, 0));
        assert_eq!(stats.fabric.pauses > 0, link_layer == LinkLayer::Roce);
        assert!(stats.switches[0].peak_buffer <= buffer as u64);
        assert!(stats.links[0].paused[0] > us(300), "a sender may use an eighth of its link");
    }
}

#[test]
fn an_incast_on_a_lossy_priority_drops_retransmits_and_still_delivers() {
    let switches = Switches { lossless: Some(vec![3]), ..with_buffer(MIB, Switches::default()) };
    for (class, is_lossy) in [(0, true), (106, false)] {
        let sim = fabric(switches.clone(), 9).build().unwrap();
        assert_delivered(&incast(&sim, MIB, usual().traffic_class(class).timeout(AckTimeout(8))));
        let stats = sim.stats();
        let counts = [
            stats.fabric.overflowed,
            stats.fabric.retransmits,
            stats.ports[8].counters.out_of_sequence,
        ];
        assert_eq!(counts.map(|count| count > 0), [is_lossy; 3]);
        assert_eq!(stats.fabric.pauses > 0, !is_lossy);
        assert!(stats.switches[0].peak_buffer <= MIB as u64);
        if is_lossy {
            assert_cause(
                &sim,
                "died at switch1: the buffer was full on the way to host9, and priority 0 is not lossless; traffic classes 96 to 127 are",
            );
        }
    }
}

#[test]
fn a_buffer_without_room_for_headroom_is_named() {
    // Eight links each have 12.5 kB on their way in the microsecond that a pause takes.
    let sim = fabric(with_buffer(64 << 10, Switches::default()), 9).build().unwrap();
    assert_delivered(&incast(&sim, MIB / 8, usual().timeout(AckTimeout(8))));
    assert_cause(&sim, "too small for PFC");
}

/// Hosts 1 to 3 send to host6, and host4 to host7, which nobody else wants. All cross one uplink
/// that has room for them: 25 Gb/s for host6, and 25 for host7.
fn victim_rate(dcqcn: Option<Dcqcn>, class: u8) -> f64 {
    let switches = Switches {
        uplink_bandwidth: Some(100 * GBPS),
        dcqcn,
        ..with_buffer(12 * MIB, leaf_spine(2, 1))
    };
    let sim = fabric(switches, 8).bandwidth(25 * GBPS).build().unwrap();
    let mut victim = Flow::new(&sim, [4, 7], 48 * MIB, usual().traffic_class(class));
    let _others = start(&sim, (1..=3).map(|from| [from, 6]), 24 * MIB, usual());
    victim.start();
    rates(&sim, 0, ms(8));
    rates(&sim, 4, ms(4))[3]
}

#[test]
fn a_victim_flow_slows_under_pfc_and_recovers_with_dcqcn_or_a_priority_of_its_own() {
    // Behind the paused uplink it gets what each of the others does: a third of host6's link.
    assert!((victim_rate(None, 0) / (25.0 / 3.0) - 1.0).abs() < 0.15);
    assert_within_5_percent(victim_rate(Some(Dcqcn::default()), 0), 25.0);
    assert_within_5_percent(victim_rate(None, 106), 25.0);
}

#[test]
fn dcqcn_brings_long_flows_to_fair_shares_of_a_full_link() {
    let switches =
        Switches { dcqcn: Some(Dcqcn::default()), ..with_buffer(12 * MIB, Switches::default()) };
    let sim = fabric(switches, 5).bandwidth(40 * GBPS).build().unwrap();
    // Each has the link to fewer others than the next, so they begin far from fair.
    let mut flows =
        Vec::from_iter((1..=4).map(|from| Flow::new(&sim, [from, 5], 96 * MIB, usual())));
    for flow in &mut flows {
        flow.start();
        rates(&sim, 0, ms(1));
    }
    rates(&sim, 0, ms(20));
    let (pauses, rates) = (sim.stats().fabric.pauses, rates(&sim, 4, ms(10)));
    let (sum, squares): (f64, f64) = (rates.iter().sum(), rates.iter().map(|it| it * it).sum());
    assert!(sum * sum / (4.0 * squares) > 0.95 && sum * EFFICIENCY > 0.85 * 40.0, "{rates:?}");

    let stats = sim.stats();
    assert_eq!(stats.fabric.pauses, pauses, "marks alone hold the queue");
    let (receiver, senders) = (stats.ports[4].counters, &stats.ports[..4]);
    assert_eq!(receiver.np_cnp_sent, stats.fabric.cnps);
    assert!(receiver.np_cnp_sent <= receiver.np_ecn_marked_roce_packets);
    assert!(receiver.np_ecn_marked_roce_packets <= stats.fabric.ecn_marks);
    assert!(senders.iter().all(|port| port.counters.rp_cnp_handled > 0));
    // At most one for each flow in 50 µs.
    assert!(stats.fabric.cnps <= 4 * (34_000 / 50 + 1));
}

/// Five switches in a ring, each with a host that sends two steps on. Every link then carries
/// packets that wait for the next link.
fn ring(link_layer: LinkLayer, lossless: Option<Vec<u8>>) -> (Sim, Vec<Flow>) {
    let switches = Vec::from_iter((1..=5).map(|number| format!("s{number}")));
    let links =
        Vec::from_iter((0..5).map(|it| Cable::from([&switches[it], &switches[(it + 1) % 5]])));
    let switches =
        Switches { wiring: Wiring::Listed { switches, links }, lossless, ..Switches::default() };
    let sim = fabric(with_buffer(MIB / 2, switches), 5).link_layer(link_layer).build().unwrap();
    let flows = start(
        &sim,
        (1..=5).map(|from| [from, (from + 1) % 5 + 1]),
        4 * MIB,
        usual().timeout(AckTimeout(8)),
    );
    (sim, flows)
}

#[test]
fn a_cyclic_buffer_dependency_deadlocks_and_the_cycle_is_drawn() {
    const CYCLE: &str = "deadlock on priority 0, with each switch waiting for room in the next: s1 -> s2 -> s3 -> s4 -> s5 -> s1";
    for link_layer in LINK_LAYERS {
        let (sim, flows) = ring(link_layer, None);
        flows.iter().for_each(|flow| assert_eq!(flow.finish(), WcStatus::RetryExceeded));
        assert_eq!(rates(&sim, 5, ms(1)), [0.0; 5]);
        assert_cause(&sim, CYCLE);
    }
    let (sim, flows) = ring(LinkLayer::Roce, Some(vec![]));
    assert_delivered(&flows);
    assert!(sim.causes().iter().all(|cause| !cause.message.contains("deadlock")));
}

#[test]
fn a_pause_storm_spreads_to_bystanders_and_ends() {
    for link_layer in LINK_LAYERS {
        let storm = Fault::pause_storm("host3").lasting(ms(5));
        let sim = fabric(with_buffer(MIB, leaf_spine(2, 1)), 4)
            .link_layer(link_layer)
            .fault(storm)
            .build()
            .unwrap();
        let flows = start(&sim, [[1, 3], [2, 4]], 8 * MIB, usual());
        rates(&sim, 0, ms(1));
        assert_eq!(rates(&sim, 2, ms(2)), [0.0; 2]);
        assert_cause(&sim, "host3's port keeps pausing its link (the fault pause_storm1)");
        assert_delivered(&flows);
        assert_eq!(sim.stats().fabric.overflowed + sim.stats().fabric.retransmits, 0);
    }
}

#[test]
fn a_request_behind_a_storm_runs_out_of_tries_on_time_whether_or_not_its_port_is_paused() {
    let switches = Switches::default;
    for (switches, link_layer) in [switches(), with_buffer(MIB / 4, switches())]
        .into_iter()
        .flat_map(|it| LINK_LAYERS.map(|layer| (it.clone(), layer)))
    {
        let sim = fabric(switches, 2)
            .link_layer(link_layer)
            .fault(Fault::pause_storm("host2"))
            .build()
            .unwrap();
        // The second flow finds its port paused before it has sent anything.
        for _ in 0..2 {
            let flows = start(&sim, [[1, 2]], MIB / 2, usual().timeout(AckTimeout(8)));
            let start = flows[0].from.ctx.now();
            assert_eq!(flows[0].finish(), WcStatus::RetryExceeded);
            assert_within_5_percent(
                (flows[0].from.ctx.now() - start).as_nanos() as f64,
                8.0 * 4096.0 * 256.0,
            );
        }
        assert_cause(&sim, "their answers are held up: host2's port keeps pausing its link");
    }
}

#[test]
fn taking_a_storming_port_down_frees_the_fabric_until_it_comes_back() {
    let sim = fabric(with_buffer(MIB, leaf_spine(2, 1)), 4)
        .fault(Fault::pause_storm("host3"))
        .build()
        .unwrap();
    let flows = start(&sim, [[1, 3], [2, 4]], 8 * MIB, usual());
    rates(&sim, 0, ms(1));
    let outage = sim.injector().inject(Fault::link_down("host3")).unwrap();
    assert_delivered(&flows[1..]);
    sim.injector().heal(&outage).unwrap();
    assert_eq!(flows[0].finish(), WcStatus::RetryExceeded);
    assert_cause(&sim, "held up: host3's port keeps pausing");
}

#[test]
fn a_request_that_times_out_behind_a_slow_link_names_it() {
    let slow = |place| Fault::degrade(place, 100_000);
    let buffered = fabric(with_buffer(MIB / 4, leaf_spine(2, 1)), 2);
    for (builder, len, words) in [
        (
            fabric(leaf_spine(2, 1), 2).fault(slow("leaf1-spine1")),
            64,
            "they wait for the link from leaf1 to spine1",
        ),
        (
            buffered.fault(slow("host2")),
            64 << 10,
            "flow control holds them behind the link from leaf2 to host2",
        ),
        (
            Sim::builder().host("host1").host("host2").fault(slow("host2")),
            64,
            "they cross host2's link",
        ),
    ] {
        let sim = builder.build().unwrap();
        assert_eq!(
            start(&sim, [[1, 2]], len, usual().timeout(AckTimeout(8)))[0].finish(),
            WcStatus::RetryExceeded
        );
        assert_cause(
            &sim,
            &format!("{words}, which the fault degrade1 has slowed to 100000 bits a second"),
        );
    }
}

#[test]
fn a_degraded_link_carries_its_new_rate_until_it_heals() {
    for (place, switches) in
        [("leaf2-spine1", true), ("host2", true), ("host1", true), ("host2", false)]
    {
        let builder = Sim::builder().link_layer(LinkLayer::Roce).host("host1").host("host2");
        let builder = if switches { builder.switches(leaf_spine(2, 1)) } else { builder };
        let sim = builder.build().unwrap();
        let time = || {
            let mut flow = Flow::new(&sim, [1, 2], 2 * MIB, usual());
            let start = flow.from.ctx.now();
            flow.start();
            let _done = flow.from.next().ok().unwrap();
            (flow.to.ctx.now() - start).as_nanos() as f64
        };
        let bits = 8.0 * 2.0 * MIB as f64 / EFFICIENCY;
        let fault = sim.injector().inject(Fault::degrade(place, 5 * GBPS)).unwrap();
        assert_within_5_percent(time(), bits / 5.0);
        sim.injector().heal(&fault).unwrap();
        assert_within_5_percent(time(), bits / 100.0);
    }
}
