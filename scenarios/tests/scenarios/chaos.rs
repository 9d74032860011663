//! The fault `chaos`: what it does, and that it is survived.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{pair, parse, rc, with};

fn link(more: Value) -> Value {
    let small = json!({ "messages": 30, "size": "5KiB", "send_depth": 8, "recv_depth": 16 });
    rc(with(small, more))
}

/// The reports of so many seeds, all of which must pass.
#[track_caller]
fn survive(scenario: &Value, seeds: u64) -> Vec<Value> {
    let scenario = parse(scenario);
    let run = |seed| {
        let report = scenario.clone().with_seed(seed).simulate().unwrap();
        assert!(report.passed(), "{report}");
        report.to_json()
    };
    (1..=seeds).map(run).collect()
}

fn total(reports: &[Value], path: &str) -> u64 {
    reports.iter().filter_map(|report| report.pointer(path)?.as_u64()).sum()
}

fn chaos(workload: Value, expect: Value) -> Value {
    pair(workload, json!([{ "type": "chaos" }]), expect)
}

#[test]
fn seeds_draw_different_mixes_and_the_report_says_which() {
    let reports = survive(&chaos(link(json!({ "echo": true })), json!({})), 40);
    let mixes =
        reports.iter().map(|report| report["faults"]["chaos1"]["drew"].as_object().unwrap());
    let parts: BTreeSet<Vec<_>> = mixes.map(|mix| mix.keys().collect()).collect();
    assert!(parts.len() > 10, "{parts:?}");
    let hits = |part| total(&reports, &format!("/faults/chaos1/drew/{part}/hits"));
    let each = ["loss", "corrupt", "duplicate", "reorder", "delay", "cm", "timing"].map(hits);
    assert!(!each.contains(&0), "{each:?}");
    assert_eq!(each.iter().sum::<u64>(), total(&reports, "/faults/chaos1/hits"));
    assert_eq!(hits("reorder"), total(&reports, "/fabric/reordered"));
}

#[test]
fn a_connection_is_harmed_only_as_far_as_its_own_settings_mend() {
    // A timeout of 0 never runs out, and one of 25 takes over two minutes.
    for (retries, timeout, resends) in
        [(0, 14, false), (2, 14, false), (7, 0, false), (7, 25, false), (3, 6, true), (7, 19, true)]
    {
        let link = link(json!({ "retry_count": retries, "ack_timeout": timeout, "window": 2 }));
        let reports = survive(&chaos(link, json!({ "simulated_ns": { "max": "11s" } })), 25);
        assert_eq!(total(&reports, "/fabric/retransmits") > 0, resends, "{retries} {timeout}");
    }
}

#[test]
fn its_waiting_fits_the_scenarios_timeout_or_what_it_is_given() {
    let link = link(json!({ "ack_timeout": 14, "window": 1 }));
    let brief = with(chaos(link.clone(), json!({})), json!({ "timeout": "300ms" }));
    assert!(total(&survive(&brief, 25), "/fabric/timeouts") > 0);
    let faults = json!([{ "type": "chaos", "by": "1ms" }]);
    survive(&pair(link, faults, json!({ "fabric.dropped": 0, "fabric.timeouts": 0 })), 25);
}

#[test]
fn datagrams_are_only_delayed() {
    let feed = json!({ "type": "multicast", "messages": 50, "size": 8, "recv_depth": 128 });
    let intact = ["lost", "duplicates", "out_of_order"]
        .map(|count| (format!("workloads.multicast.{count}"), json!(0)));
    let reports = survive(&chaos(feed, intact.into_iter().collect()), 25);
    assert!(total(&reports, "/faults/chaos1/drew/delay/hits") > 0);
}

#[test]
fn the_other_transports_survive_it() {
    survive(&chaos(json!({ "type": "ring", "messages": 20 }), json!({})), 10);
    let large = json!({
        "type": "rendezvous", "client": "a", "server": "b", "messages": 4, "size": "64KiB",
    });
    survive(&chaos(large, json!({})), 10);
}
