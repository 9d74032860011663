//! What makes a run pass or fail, and the shape of its report.

use serde_json::{Value, json};

use crate::{pair, parse, pass, rc, run, with};

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_report_has_its_documented_keys() {
    let report = pass(pair(rc(json!({})), json!([{ "type": "duplicate", "nth": 5 }]), json!({})));
    assert_eq!(
        keys(&report),
        "version name seed passed failures simulated_ns trace_hash replayable fabric ports faults \
         workloads findings causes refused_calls"
    );
    assert_eq!(
        keys(&report["fabric"]),
        "packets dropped discarded duplicated reordered retransmits sequence_naks rnr_naks timeouts \
         overflowed pauses ecn_marks cnps"
    );
    assert_eq!(
        keys(&report["workloads"]["rc"]),
        "outcome sent delivered duplicates out_of_order corrupted echoed in_request finished_ns"
    );
    assert_eq!(keys(&report["ports"]), "a/verbsim0:1 b/verbsim0:1");
    assert_eq!(report["faults"], json!({ "duplicate1": { "hits": 1 } }));
    assert_eq!((&report["findings"], &report["replayable"]), (&json!([]), &json!(true)));
}

#[test]
fn each_unmet_expectation_is_a_failure_and_bounds_are_inclusive() {
    let expect = json!({
        "workloads.rc.sent": { "min": 100, "max": 100 },
        "workloads.rc.delivered": 99,
        "workloads.rc.echoed": { "min": 1 },
        "seed": { "max": 0 },
        "workloads.rc.outcome": "crashed",
        "findings": [],
    });
    let report = run(pair(rc(json!({})), json!([]), expect));
    let failures = json!([
        "workloads.rc.delivered is 100; expected 99",
        "workloads.rc.echoed is 0; expected at least 1",
        "seed is 1; expected at most 0",
        "workloads.rc.outcome is \"ok\"; expected \"crashed\"",
    ]);
    assert_eq!((&report["passed"], &report["failures"]), (&json!(false), &failures));
}

#[test]
fn a_workload_passes_only_with_an_outcome_that_it_names() {
    let passes = |outcome| {
        run(pair(rc(json!({ "outcome": outcome })), json!([]), json!({})))["passed"] == true
    };
    assert!(passes(json!("ok")) && passes(json!("any")) && passes(json!(["crashed", "ok"])));
    assert!(!passes(json!("crashed")) && !passes(json!(["timeout", "failed"])));
}

#[test]
fn a_fault_that_never_fires_is_a_warning() {
    let idle =
        pair(rc(json!({})), json!([{ "type": "loss", "packets": "rc_read_request" }]), json!({}));
    let report = run(idle.clone());
    assert_eq!(report["passed"], true);
    let finding = &report["findings"][0];
    assert_eq!([&finding["rule"], &finding["severity"]], ["fault_never_fired", "warning"]);
    assert!(!parse(&idle).strict().simulate().unwrap().passed());
    for rule in ["fault_never_fired", "all"] {
        assert_eq!(pass(with(idle.clone(), json!({ "allow": [rule] })))["findings"], json!([]));
    }
}

#[test]
fn without_faults_their_hits_are_not_checked() {
    let expect = json!({ "faults.loss1.hits": { "min": 1 }, "fabric.dropped": 0 });
    let scenario = parse(&pair(rc(json!({})), json!([{ "type": "loss" }]), expect));
    let report = scenario.without_faults().simulate().unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(report.to_json()["not_checked"], json!(["faults.loss1.hits"]));
}
