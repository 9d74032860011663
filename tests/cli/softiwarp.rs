//! The commands on the kernel's Soft-iWARP. `.ci/guest` runs these tests.

#![cfg(all(target_os = "linux", feature = "ibverbs"))]

use std::process::{Command, Output};

use serde_json::{Value, json};

const BOTH: [&str; 4] = ["--device", "siw0", "--device", "siw1"];

fn verbsim(args: &[&str], devices: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbsim"));
    command.args(args).args(["--backend", "ibverbs", "--json"]).args(devices).output().unwrap()
}

fn run(workloads: Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    let scenario = json!({ "timeout": "100s", "hosts": ["a", "b"], "workloads": workloads });
    std::fs::write(&file, scenario.to_string()).unwrap();
    verbsim(&["run", file.path().to_str().unwrap()], &BOTH)
}

#[track_caller]
fn report(output: Output) -> Value {
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn the_ports_are_iwarp() {
    let listed = report(verbsim(&["info"], &[])).to_string();
    assert_eq!(listed.matches(r#""link_layer":"iwarp""#).count(), 2, "{listed}");
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn every_case_passes_or_does_not_apply() {
    let report = report(verbsim(&["conformance"], &BOTH));
    let cases = report["cases"].as_array().unwrap();
    let outcome = |name: &str| &cases.iter().find(|case| case["name"] == name).unwrap()["outcome"];
    for name in ["cm.connects", "rc.send_lengths", "rc.write_lengths", "rc.read_lengths"] {
        assert_eq!(outcome(name), "pass", "{name}");
    }
    assert_eq!(outcome("ud.empty"), "not_applicable");
    eprintln!("{}", report["totals"]);
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn the_rc_transport_carries_messages_both_ways() {
    let rc = json!({
        "type": "rc", "client": "a", "server": "b", "messages": 500, "size": "10KiB", "echo": true,
    });
    assert_eq!(report(run(json!([rc])))["passed"], true);
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn what_iwarp_cannot_do_is_the_machines_lack() {
    let rendezvous = run(json!([{ "type": "rendezvous", "client": "a", "server": "b" }]));
    for output in [rendezvous, verbsim(&["perf", "send", "--sizes", "64"], &BOTH)] {
        assert_eq!(output.status.code(), Some(3), "{output:?}");
        assert!(format!("{output:?}").contains("is iWARP"), "{output:?}");
    }
}
