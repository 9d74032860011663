//! `verbsim conformance`, on the simulator.

use std::process::{Command, Output};

use serde_json::Value;

fn conformance(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_verbsim")).arg("conformance").args(args).output().unwrap()
}

fn json(args: &[&str]) -> Value {
    serde_json::from_slice(&conformance(args).stdout).unwrap()
}

fn fails_with(args: &[&str], code: i32, cause: &str) {
    let output = conformance(args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(message.contains(cause), "{message}");
}

#[test]
fn every_listed_case_is_run_and_counted() {
    let (listed, report) = (json(&["--list", "--json"]), json(&["--json"]));
    let count = |key: &str| report["totals"][key].as_u64().unwrap() as usize;
    assert_eq!((&report["passed"], count("differs")), (&true.into(), 0));
    assert_eq!(count("pass") + count("not_applicable"), listed.as_array().unwrap().len());
    assert_eq!(report["cases"][0]["statement"], listed[0]["statement"]);
    assert!(listed[0].get("outcome").is_none());
}

#[test]
fn a_case_of_the_other_link_layer_is_not_a_pass() {
    let output = conformance(&["--link-layer", "roce", "device.roce_addr", "infiniband_addr"]);
    assert!(output.status.success());
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "not applicable  device.infiniband_addresses: it needs InfiniBand\n\
         1 pass, 0 differ, 1 not applicable\n"
    );
}

#[test]
fn a_run_that_shows_nothing_does_not_pass() {
    fails_with(&["device.roce_addresses"], 3, "no chosen case applies");
}

#[test]
fn a_name_that_matches_nothing_is_refused() {
    fails_with(&["atomic", "atmoic"], 2, "\"atmoic\"");
}

#[test]
fn options_of_the_other_backend_are_refused() {
    fails_with(&["--backend", "ibverbs", "--link-layer", "roce"], 2, "--link-layer");
    fails_with(&["--device", "rxe0"], 2, "--backend ibverbs");
}
