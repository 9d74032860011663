//! Each fault's keys reach the simulator, and workloads count what comes of them.

use serde_json::{Value, json};

use crate::{pair, parse, pass, rc, with};

/// 100 datagrams from a, one a millisecond from just after 0, to b and to a itself.
fn feed(fault: Value, expect: Value) -> Value {
    let workload = json!({ "id": "w", "type": "multicast", "senders": ["a"], "interval": "1ms" });
    pair(workload, json!([fault]), expect)
}

#[track_caller]
fn loses(fault: Value, lost: u64) {
    pass(feed(fault, json!({ "workloads.w.lost": lost, "workloads.w.delivered": 200 - lost })));
}

#[test]
fn loss_hits_what_its_filters_and_its_window_pick() {
    loses(
        json!({ "type": "loss", "packets": "ud_send_only", "from": "a", "to": "b/verbsim0:1" }),
        100,
    );
    loses(json!({ "type": "loss", "nth": [1, 50, 100, 101] }), 3);
    loses(json!({ "type": "loss", "at": "10ms", "for": "20ms" }), 20);
    loses(json!({ "type": "loss", "after": { "from": "a", "packets": "data", "nth": 90 } }), 10);
    loses(json!({ "type": "corrupt", "nth": 7 }), 1);
    let spared = feed(json!({ "type": "loss", "from": "b" }), json!({ "workloads.w.lost": 0 }));
    pass(with(spared, json!({ "allow": "all" })));
}

#[test]
fn a_partition_may_be_one_way() {
    loses(json!({ "type": "partition", "groups": [["b"], ["a"]], "at": "60ms" }), 40);
    loses(json!({ "type": "partition", "groups": [["a"], ["b"]], "one_way": true }), 100);
    let other_way = json!({ "type": "partition", "groups": [["b"], ["a"]], "one_way": true });
    pass(with(feed(other_way, json!({ "workloads.w.lost": 0 })), json!({ "allow": "all" })));
}

#[test]
fn duplicates_are_counted_apart_from_deliveries() {
    let expect = json!({ "workloads.w.duplicates": 100, "workloads.w.delivered": 200 });
    pass(feed(json!({ "type": "duplicate" }), expect));
}

#[test]
fn a_late_datagram_is_not_taken_for_lost() {
    let expect = json!({ "workloads.w.lost": 0, "workloads.w.out_of_order": 0 });
    pass(feed(json!({ "type": "delay", "by": "2s", "jitter": "1s" }), expect));
    let expect = json!({ "workloads.w.lost": 0, "workloads.w.out_of_order": { "min": 1 } });
    pass(feed(json!({ "type": "reorder", "by": "50ms", "rate": 0.5 }), expect));
}

#[test]
fn multicast_goes_on_after_a_member_loses_its_join() {
    let expect = json!({ "workloads.w.sent": 100, "workloads.w.lost": { "min": 10, "max": 60 } });
    pass(feed(json!({ "type": "link_down", "host": "b", "at": "10ms", "for": "10ms" }), expect));
    let expect = json!({ "workloads.w.sent": 100, "workloads.w.lost": { "max": 50 } });
    pass(feed(json!({ "type": "sm_restart", "at": "10ms" }), expect));
}

/// 100 messages over a connection, one every 100 µs, which end with this outcome.
#[track_caller]
fn stream_ends(outcome: &str, fault: Value) -> Value {
    let stream = json!({ "interval": "100us", "ack_timeout": 10, "outcome": outcome });
    let scenario = pair(rc(stream), json!([with(json!({ "id": "f" }), fault)]), json!({}));
    let report = parse(&scenario).simulate().unwrap().to_json();
    assert_eq!(report["workloads"]["rc"]["outcome"], outcome, "{report}");
    assert_ne!(report["faults"]["f"]["hits"], 0);
    report
}

#[test]
fn faults_of_hosts_and_queue_pairs_end_a_stream_as_they_should() {
    stream_ends("device_error", json!({ "type": "qp_error", "host": "a", "nth": 1, "at": "5ms" }));
    stream_ends("device_error", json!({ "type": "device_fatal", "host": "b", "at": "5ms" }));
    let moved = json!({ "type": "address_change", "host": "b/verbsim0:1", "after": { "nth": 50 } });
    stream_ends("retry_exceeded", moved);
    let paused =
        stream_ends("ok", json!({ "type": "pause", "host": "b", "at": "5ms", "for": "1s" }));
    assert!(paused["workloads"]["rc"]["finished_ns"].as_u64().unwrap() > 1_005_000_000);
}

#[test]
fn a_call_fails_by_its_count_or_its_key() {
    let by_count =
        json!({ "type": "fail_call", "host": "a", "call": "post_send", "nth": 8, "errno": "EIO" });
    let by_key = json!({ "type": "fail_call", "only": ["ibv_post_send host=a nth=8"] });
    for fault in [by_count, by_key] {
        assert_eq!(stream_ends("call_failed", fault)["workloads"]["rc"]["delivered"], 7);
    }
}

#[test]
fn decisions_pick_and_spare_packets() {
    let datagram = |number: u8| format!("ud_send_only from=a to=b message={number}");
    loses(json!({ "type": "loss", "only": [datagram(3), datagram(9)] }), 2);
    loses(json!({ "type": "loss", "except": [datagram(3)] }), 99);
}

#[test]
fn every_bundled_workload_keeps_its_outcome_and_its_promise_under_awkward_timing() {
    for mut scenario in crate::transports().map(|it| it.to_json()) {
        // Its few packets may all escape a rare fault.
        scenario["allow"] = json!("fault_never_fired");
        let report = parse(&scenario).with_fault("timing").unwrap().strict().simulate().unwrap();
        assert!(report.passed(), "{report}");
    }
}

/// A stream that can fail over, between hosts with two devices each.
fn two_paths(link_layer: &str, outcome: &str, faults: Value) -> Value {
    let host = |name| json!({ "name": name, "devices": [{ "name": "d0" }, { "name": "d1" }] });
    let stream = json!({
        "failover": true, "size": 4, "interval": "100us", "ack_timeout": 8, "outcome": outcome,
    });
    let fabric = json!({ "hosts": [host("a"), host("b")], "fabric": { "link_layer": link_layer } });
    with(pair(rc(stream), faults, json!({})), with(fabric, json!({ "allow": "all" })))
}

#[test]
fn failover_loses_and_repeats_nothing_whatever_ends_the_first_path() {
    for (link_layer, fault) in [
        ("roce", json!({ "type": "link_down", "host": "b/d0", "at": "5ms" })),
        ("infiniband", json!({ "type": "link_down", "host": "a/d0" })),
        ("infiniband", json!({ "type": "device_remove", "host": "b/d0", "at": "5ms" })),
        ("roce", json!({ "type": "device_fatal", "host": "a/d0", "at": "5ms" })),
        // Messages arrive, and the client never learns of it.
        ("infiniband", json!({ "type": "loss", "from": "b/d0", "at": "5ms" })),
    ] {
        for seed in 1..=5 {
            let scenario = two_paths(link_layer, "ok", json!([fault, { "type": "timing" }]));
            let report = pass(with(scenario, json!({ "seed": seed })));
            let counts = ["sent", "delivered"].map(|key| &report["workloads"]["rc"][key]);
            assert_eq!(counts, [100, 100]);
            assert_ne!(report["ports"]["b/d1:1"]["received"], 0);
        }
    }
}

#[test]
fn failover_gives_up_when_every_path_has_failed() {
    let cut = json!([{ "type": "link_down", "host": "b", "at": "5ms" }]);
    pass(two_paths("infiniband", "unreachable", cut));
}
