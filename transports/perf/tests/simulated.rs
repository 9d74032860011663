//! The figures follow from the modelled link, and failures end with their cause.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use verbsim_perf::{DEFAULT_PORT, Error, Operation, Plan, Report, Result, Server};
use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim, SimBuilder};
use verbsim_verbs::LinkLayer;

const GIGABIT: u64 = 1_000_000_000;

fn plan(operation: Operation, sizes: &[u32], messages: u32) -> Plan {
    let mut plan = Plan::new(operation);
    (plan.sizes, plan.messages, plan.samples) = (sizes.to_vec(), Some(messages), Some(20));
    plan
}

fn measure(fabric: SimBuilder, plan: &Plan) -> Result<Report> {
    let sim = fabric.host("client").host("server").build().unwrap();
    let (client, server) = (sim.context("client").unwrap(), sim.context("server").unwrap());
    verbsim_perf::between(&client, &server, plan, |_| {})
}

/// What each of two programs made of a session, unless it was cut short.
fn session(fabric: SimBuilder, served: Operation, plan: Plan) -> [Option<Result<Report>>; 2] {
    let mut sim = fabric.host("client").host("server").build().unwrap();
    let results = Rc::new(RefCell::new([None, None]));
    let (ours, theirs) = (Rc::clone(&results), Rc::clone(&results));
    sim.host("server", move |context| {
        let server = Server::listen(&context, (context.ip().unwrap(), DEFAULT_PORT)).unwrap();
        let result = server.serve(served, |_| {});
        theirs.borrow_mut()[1] = Some(result);
    });
    sim.host("client", move |context| {
        context.sleep(Duration::from_millis(1)).unwrap();
        let server = (context.lookup_host("server").unwrap(), DEFAULT_PORT);
        let result = verbsim_perf::measure(&context, server, &plan, |_| {});
        ours.borrow_mut()[0] = Some(result);
    });
    sim.run().unwrap();
    results.take()
}

#[track_caller]
fn assert_between(measured: u64, least: f64, most: f64) {
    assert!((least..=most).contains(&(measured as f64)), "{measured} is not in {least}..{most}");
}

#[test]
fn full_packets_fill_the_link_but_for_their_headers() {
    use {LinkLayer::*, Operation::*};
    for (link_layer, rate) in [(InfiniBand, 10 * GIGABIT), (Roce, 25 * GIGABIT)] {
        for operation in [Send, Write, Read, Multicast] {
            let fabric = Sim::builder().link_layer(link_layer).bandwidth(rate);
            let row = measure(fabric, &plan(operation, &[4096], 1000)).unwrap().rows[0];
            // A packet has at least LRH, BTH and two CRCs. The most is a WRITE on Ethernet, with
            // its preamble and gap. Starting and ending the stream costs under 1%.
            let payload_rate = |headers: f64| rate as f64 * 4096.0 / (4096.0 + headers);
            assert_between(row.bits_per_second, 0.99 * payload_rate(98.0), payload_rate(26.0));
            assert_eq!((row.messages, row.lost), (1000, 0));
            assert!(row.messages_per_second.abs_diff(row.bits_per_second / (8 * 4096)) <= 1);
        }
    }
}

#[test]
fn latency_is_the_links_own_once_or_twice() {
    for &operation in <Operation as strum::VariantArray>::VARIANTS {
        let fabric = Sim::builder().latency(Duration::from_micros(50));
        let report = measure(fabric, &plan(operation, &[8], 1)).unwrap();
        let round_trip = matches!(operation, Operation::Read | Operation::Atomic);
        let (latency, wire) = (report.rows[0].latency, if round_trip { 100e3 } else { 50e3 });
        assert_eq!((latency.samples, report.latency_is_one_way), (20, !round_trip));
        assert_between(latency.min_ns, wire, wire * 1.02);
        assert_between(latency.max_ns, wire, wire * 1.02);
    }
}

#[test]
fn a_large_messages_latency_is_its_time_on_the_wire() {
    let plan = plan(Operation::Write, &[1 << 18], 1);
    let row = measure(Sim::builder().bandwidth(GIGABIT), &plan).unwrap().rows[0];
    let wire = f64::from(8 << 18);
    assert_between(row.latency.p50_ns, wire, wire * 1.04);
}

#[test]
fn on_a_long_link_the_rate_is_one_window_a_round_trip() {
    // The adapter, not the depth, bounds READs and atomics: to 16.
    use Operation::*;
    for (operation, depth, window) in
        [(Send, 1, 1.0), (Write, 32, 32.0), (Read, 4, 4.0), (Atomic, 64, 16.0)]
    {
        let mut plan = plan(operation, &[8], 10 * window as u32);
        (plan.depth, plan.inline, plan.samples) = (depth, 8, Some(1));
        let row =
            measure(Sim::builder().latency(Duration::from_micros(500)), &plan).unwrap().rows[0];
        assert_between(row.messages_per_second, window * 980.0, window * 1000.0);
    }
}

#[test]
fn lost_datagrams_are_counted_and_carry_no_payload() {
    let fabric = Sim::builder().bandwidth(10 * GIGABIT).fault(Fault::loss(0.1));
    let row = measure(fabric, &plan(Operation::Multicast, &[4096], 2000)).unwrap().rows[0];
    // Four standard deviations either side of 200.
    assert_between(row.lost.into(), 146.0, 254.0);
    let arriving = 10e9 * f64::from(2000 - row.lost) / 2000.0;
    assert_between(row.bits_per_second, 0.96 * arriving, arriving);
    assert_between(row.latency.max_ns, 1e3, 10e3);
}

#[test]
fn both_ends_give_the_same_report() {
    let [client, server] =
        session(Sim::builder(), Operation::Send, plan(Operation::Send, &[1, 5000], 50));
    let report = client.unwrap().unwrap();
    assert_eq!(report.rows.iter().map(|row| row.size).collect::<Vec<_>>(), [1, 5000]);
    assert_eq!(server, Some(Ok(report)));
}

#[test]
fn both_ends_learn_that_they_disagree() {
    for result in session(Sim::builder(), Operation::Read, plan(Operation::Send, &[8], 1)) {
        let Some(Err(Error::Plan(message))) = result else { panic!("{result:?}") };
        assert!(message.ends_with("one end measures read, and the other send"), "{message}");
    }
}

#[test]
fn an_end_whose_peer_crashes_says_that_it_went_away() {
    for operation in [Operation::Send, Operation::Read, Operation::Multicast] {
        for (victim, survivor) in [("client", 1), ("server", 0)] {
            // Among the single operations, and then in a stream that would last for days.
            for samples in [1000, 1] {
                let crash = Fault::crash(victim).at(Duration::from_millis(600));
                let fabric = Sim::builder().link_layer(LinkLayer::Roce);
                let fabric = fabric.bandwidth(GIGABIT / 500).fault(crash);
                let mut plan = plan(operation, &[4096], u32::MAX);
                (plan.samples, plan.depth) = (Some(samples), 2);
                let result = &session(fabric, operation, plan)[survivor];
                let Some(Err(Error::Failed(message))) = result else { panic!("{result:?}") };
                assert!(message.contains(&format!("the {victim} went away")), "{message}");
            }
        }
    }
}

#[test]
fn connecting_has_a_deadline_and_says_what_to_check() {
    let silent = Fault::loss(1.0);
    let sim = Sim::builder().host("client").host("server").fault(silent).build().unwrap();
    let client = sim.context("client").unwrap();
    for ip in [client.lookup_host("server").unwrap(), [192, 0, 2, 77].into()] {
        let (start, plan) = (client.now(), plan(Operation::Send, &[8], 1));
        let error = verbsim_perf::measure(&client, (ip, DEFAULT_PORT), &plan, |_| {}).unwrap_err();
        assert!(error.to_string().contains("check that the server is running"), "{error}");
        assert!(client.now() - start < Duration::from_secs(11));
    }
}

#[test]
fn the_servers_inline_limit_is_named_and_earlier_sizes_are_kept() {
    let server = HostConfig::new("server").device(DeviceConfig::new("small").max_inline(100));
    let sim = Sim::builder().host("client").host(server).build().unwrap();
    let (client, server) = (sim.context("client").unwrap(), sim.context("server").unwrap());
    let (mut plan, mut sizes) = (plan(Operation::Send, &[8, 100, 101], 1), Vec::new());
    plan.inline = 128;
    let result = verbsim_perf::between(&client, &server, &plan, |report| {
        sizes = report.rows.iter().map(|row| row.size).collect();
    });
    let Err(Error::Plan(message)) = result else { panic!("{result:?}") };
    assert!(message.contains("small:1 sends at most 100 bytes inline"), "{message}");
    assert_eq!(sizes, [8, 100]);
}

#[test]
fn an_impossible_plan_says_what_is_allowed() {
    let small = || Sim::builder().mtu(verbsim_verbs::Mtu::Mtu1024);
    for (plan, expected) in [
        (plan(Operation::Atomic, &[16], 1), "the size of atomic messages must be 8, not 16"),
        (plan(Operation::Send, &[0], 1), "must be from 1 to 1073741824, not 0"),
        (plan(Operation::Send, &[8], 0), "the number of messages must be from 1"),
        (plan(Operation::Multicast, &[8, 2048], 1), "must be from 1 to 1024, not 2048"),
    ] {
        let result = measure(small(), &plan);
        assert!(matches!(&result, Err(Error::Plan(it)) if it.contains(expected)), "{result:?}");
    }
    let report = measure(small(), &plan(Operation::Multicast, &[], 1)).unwrap();
    assert!(report.rows.iter().map(|row| row.size).eq([8, 16, 32, 64, 128, 256, 512, 1024]));
}
