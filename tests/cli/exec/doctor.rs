//! `verbsim doctor`, on this machine and under filters that refuse one thing or another.

use serde_json::Value;

use crate::fixture::{Output, Running, Sandbox, claims_replay};

/// Runs verbsim under a filter that is compiled from this source, with these options.
fn confined(source: &str, options: &[&str], args: &[&str]) -> Output {
    let sandbox = Sandbox::new();
    sandbox.write("filter.c", source);
    let cc = [&["-o", "filter", "filter.c"], options].concat();
    Running::start(sandbox.command("cc").args(cc)).finish().exits(0);
    Running::start(sandbox.command("./filter").arg("verbsim").args(args)).finish()
}

fn refused(report: &Value) -> Vec<&str> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks.filter(|it| it["allowed"] == false).map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn it_agrees_with_a_run_and_with_util_linux() {
    let sandbox = Sandbox::new();
    let replays = claims_replay(&sandbox.exec(&["true"]).passes());
    let report = sandbox.verbsim(&["doctor", "--json"]).exits((!replays).into()).json();
    assert_eq!([&report["runs_programs"], &report["replays"]], [true, replays]);
    assert_eq!(refused(&report).iter().all(|it| *it == "descriptors"), replays, "{report:#}");
}

#[test]
fn a_container_loses_replay_and_is_told_the_mend() {
    let docker = |args| confined(include_str!("../../../.ci/confine.c"), &[], args).exits(1);
    let report = docker(&["doctor", "--json"]).json();
    assert_eq!(refused(&report), ["namespaces", "fixed_addresses", "descriptors"]);
    assert_eq!([&report["runs_programs"], &report["replays"]], [true, false]);
    let text = docker(&["doctor"]).stdout;
    assert!(text.contains("--security-opt seccomp=unconfined") && text.contains("do not replay"));
}

#[test]
fn each_call_that_programs_cannot_do_without_is_named() {
    for (call, need) in [
        ("seccomp", "seccomp"),
        ("ptrace", "tracing"),
        ("process_vm_readv", "memory"),
        ("process_vm_writev", "memory"),
        ("memfd_create", "trial_run"),
    ] {
        let option = format!("-DREFUSED=SYS_{call}");
        let without = |args| confined(include_str!("refuse.c"), &[&option], args);
        let report = without(&["doctor", "--json"]).exits(3).json();
        let mut checks = report["checks"].as_array().unwrap().iter();
        let first = checks.find(|it| it["allowed"] == false && it["essential"] == true);
        assert_eq!(first.unwrap()["name"], need, "{report:#}");
        assert_eq!(report["runs_programs"], false);
        without(&["exec", "true"]).exits(3);
    }
}
