//! How workloads end when things go wrong.

use serde_json::{Value, json};

use crate::{pair, pass, rc, run, with};

/// An `rc` workload that would take 100 ms.
fn slow_rc(outcome: &str) -> Value {
    rc(json!({ "interval": "1ms", "ack_timeout": 8, "retry_count": 2, "outcome": outcome }))
}

#[test]
fn the_end_that_gives_up_sets_the_outcome_and_not_the_one_that_it_disconnects() {
    // The server acknowledges nothing, but the client's disconnection reaches it.
    pass(pair(
        slow_rc("retry_exceeded"),
        json!([{ "type": "loss", "packets": "data" }]),
        json!({}),
    ));
    let large = with(slow_rc("retry_exceeded"), json!({ "size": "1MiB", "interval": 0 }));
    pass(pair(large, json!([{ "type": "loss", "packets": "ack" }]), json!({})));
}

#[test]
fn messages_that_arrive_but_are_never_acknowledged_are_no_success() {
    let workload = with(slow_rc("retry_exceeded"), json!({ "messages": 1 }));
    let expect = json!({ "workloads.rc.delivered": 1 });
    pass(pair(workload, json!([{ "type": "loss", "packets": "ack" }]), expect));
}

#[test]
fn a_server_that_never_answers_is_unreachable() {
    let faults = json!([{ "type": "loss", "packets": "cm_req" }]);
    // The request and 15 retries.
    pass(pair(slow_rc("unreachable"), faults, json!({ "fabric.dropped": 16 })));
}

#[test]
fn a_devices_limits_and_its_removal_have_their_outcomes() {
    let small = json!({ "name": "b", "devices": [{ "name": "x", "limits": { "max_qp_wr": 16 } }] });
    pass(json!({ "hosts": ["a", small], "workloads": [slow_rc("call_failed")] }));
    for at in ["0", "200us", "10ms"] {
        let faults = json!([{ "type": "device_remove", "host": "b", "at": at }]);
        pass(pair(slow_rc("device_error"), faults, json!({})));
    }
}

#[test]
fn a_crash_ends_its_hosts_workloads_at_once_and_leaves_the_rest_alone() {
    pass(json!({
        "hosts": ["a", "b", "c"],
        "workloads": [
            slow_rc("crashed"),
            with(slow_rc("ok"), json!({ "id": "other", "server": "c" })),
            rc(json!({ "id": "next", "server": "c", "after": "rc" })),
        ],
        "faults": [{ "type": "crash", "host": "b", "at": "20ms" }],
        "expect": {
            "workloads.rc.finished_ns": "20ms", "workloads.rc.sent": 20,
            "workloads.next.finished_ns": { "min": "20ms", "max": "25ms" },
        },
    }));
}

#[test]
fn a_restarted_participant_runs_anew() {
    let reboot =
        |host| json!([{ "type": "crash", "host": host, "at": "20ms", "restart_after": "5ms" }]);
    pass(pair(slow_rc("ok"), reboot("a"), json!({ "workloads.rc.delivered": 120 })));
    // The new server knows nothing of the old connection.
    pass(pair(slow_rc("retry_exceeded"), reboot("b"), json!({ "workloads.rc.delivered": 20 })));
    let feed = json!({ "id": "w", "type": "multicast", "senders": ["a"], "interval": "1ms" });
    let expect = json!({ "workloads.w.delivered": 240, "workloads.w.duplicates": 0 });
    pass(pair(feed, reboot("a"), expect));
}

#[test]
fn teardown_does_not_change_the_outcome() {
    let faults = json!([{ "type": "crash", "host": "b", "after": { "packets": "cm_dreq" } }]);
    pass(pair(rc(json!({})), faults, json!({})));
    pass(pair(rc(json!({})), json!([{ "type": "loss", "packets": "cm_dreq" }]), json!({})));
}

#[test]
fn what_has_not_finished_by_the_timeout_fails() {
    let report = run(json!({
        "timeout": "50ms",
        "hosts": ["a", "b"],
        "workloads": [slow_rc("ok"), rc(json!({ "id": "quick" })), rc(json!({ "id": "never", "after": "rc" }))],
    }));
    let outcomes = ["rc", "quick", "never"].map(|id| &report["workloads"][id]["outcome"]);
    assert_eq!(outcomes, ["timeout", "ok", "timeout"]);
    assert_eq!(report["workloads"]["rc"]["finished_ns"], 50_000_000);
    assert_eq!(report["workloads"]["rc"]["delivered"], 50);
    assert_eq!(report["workloads"]["never"]["cause"], "it never started, as rc never ended");
    assert_eq!(report["failures"].as_array().unwrap().len(), 2);
}

#[test]
fn a_requester_that_waits_for_ever_times_out() {
    let workload = rc(json!({ "ack_timeout": 0, "messages": 1, "outcome": "timeout" }));
    let expect = json!({ "simulated_ns": "10min", "fabric.retransmits": 0 });
    pass(pair(workload, json!([{ "type": "loss", "packets": "data" }]), expect));
}

#[test]
fn a_ring_stalls_without_a_member() {
    let ring = |outcome| json!({ "type": "ring", "interval": "1ms", "outcome": outcome });
    let cut = json!([{ "type": "partition", "groups": [["a"], ["b"]], "at": "20ms" }]);
    let expect = json!({ "workloads.ring.delivered": { "min": 1, "max": 84 } });
    pass(with(pair(ring("timeout"), cut, expect), json!({ "timeout": "1s" })));
}

#[test]
fn no_workload_waits_for_ever_on_a_peer_that_restarts() {
    let ends = json!({ "client": "a", "server": "b", "messages": 6 });
    for (workload, server_outcomes) in [
        (json!({ "type": "ring", "messages": 3 }), &["ok"][..]),
        (with(ends.clone(), json!({ "type": "rendezvous", "size": "64KiB" })), &["ok"]),
        (with(ends, json!({ "type": "rc", "echo": true, "window": 2 })), &["ok", "retry_exceeded"]),
    ] {
        for (host, down, nth) in [("a", "1ms"), ("b", "1ms"), ("a", "40s")]
            .into_iter()
            .flat_map(|(host, down)| (1..=9).step_by(2).map(move |nth| (host, down, nth)))
        {
            let after = json!({ "from": host, "nth": nth });
            let crash =
                json!([{ "type": "crash", "host": host, "after": after, "restart_after": down }]);
            let workload = with(workload.clone(), json!({ "id": "w", "outcome": "any" }));
            let report = run(pair(workload, crash, json!({})));
            let outcome = report["workloads"]["w"]["outcome"].as_str().unwrap();
            let is_fair = outcome == "ok" || host == "b" && server_outcomes.contains(&outcome);
            assert!(is_fair && report["passed"] == true, "{host}, {down}, {nth}: {report}");
        }
    }
}

#[test]
fn a_polling_rendezvous_notices_a_dead_peer() {
    let workload =
        rc(json!({ "type": "rendezvous", "interval": "1ms", "outcome": "retry_exceeded" }));
    let cut = json!([{ "type": "partition", "groups": [["a"], ["b"]], "at": "20ms" }]);
    // Eight timeouts of 67.1 ms.
    let expect = json!({ "workloads.rendezvous.finished_ns": { "min": "556ms", "max": "560ms" } });
    pass(pair(workload, cut, expect));
}

#[test]
fn a_refused_message_is_no_breach_of_order() {
    let outcomes = (1..=6).map(|nth| {
        let workload = json!({
            "type": "rendezvous", "client": "a", "server": "b", "messages": 4, "size": "1MiB",
            "outcome": "any",
        });
        let fault = json!({ "type": "fail_call", "host": "b", "call": "ibv_reg_mr", "nth": nth });
        let report = run(pair(workload, json!([fault]), json!({})));
        assert_eq!(report["passed"], true, "{report}");
        report["workloads"]["rendezvous"]["outcome"].clone()
    });
    assert!(outcomes.collect::<Vec<_>>().contains(&json!("rejected")));
}
