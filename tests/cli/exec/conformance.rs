//! The drop-in libibverbs, and our own `ibverbs` backend on it.

use std::process::Command;

use serde_json::{Value, json};

use crate::cm::compiled;
use crate::fixture::{LINK_LAYERS, Sandbox, claims_replay};
use crate::tools::Tool;

/// It never strikes, but since it might, the library must put every post and poll to the simulator.
const NO_LOGGING: [&str; 2] = ["--fault", "fail_call rate=0"];

/// The run's report, and the suite's own.
fn conformance(sandbox: &Sandbox, layer: &str, options: &[&str]) -> (Value, Value) {
    let suite = "verbsim conformance --backend ibverbs --json > cases.json";
    let args = [&["--link-layer", layer, "--no-checker"], options, &["--", "sh", "-c", suite]];
    let report = sandbox.exec(&args.concat()).json();
    (report, serde_json::from_str(&sandbox.read("cases.json")).unwrap())
}

#[test]
fn the_backend_conforms_whether_calls_are_logged_or_not() {
    let sandbox = Sandbox::new();
    for layer in LINK_LAYERS {
        let (logged, suite) = conformance(&sandbox, layer, &[]);
        let cases = suite["cases"].as_array().unwrap();
        let differing: Vec<_> = cases.iter().filter(|it| it.get("differences").is_some()).collect();
        assert!(differing.is_empty(), "{layer}: {differing:#?}");
        let passed = suite["totals"]["pass"].as_u64().unwrap() as usize;
        assert!(passed * 4 > cases.len() * 3, "{layer}: {}", suite["totals"]);

        let (unlogged, same_suite) = conformance(&sandbox, layer, &NO_LOGGING);
        assert_eq!(suite, same_suite);
        if claims_replay(&logged) {
            assert_eq!(logged["trace_hash"].as_str().unwrap(), unlogged["trace_hash"]);
        }
    }
}

#[test]
#[ignore = "needs ibverbs-utils and perftest"]
fn logging_calls_changes_no_trace() {
    let sandbox = Sandbox::new();
    for tool in [
        Tool::pingpong("rc", "-e"),
        Tool::pingpong("rc", "-N"),
        Tool::pingpong("ud", "-s 1024"),
        Tool::pingpong("srq", ""),
        Tool::perftest("send_bw", "-s 64 -n 2000"),
        Tool::perftest("send_bw", "-s 64 -n 2000 -c UD -b"),
        Tool::perftest("read_bw", "-s 64 -n 1000 -q 3 -l 4"),
    ] {
        let run = |options| tool.run(&sandbox, "infiniband", options).json();
        let (logged, unlogged) = (run(&[]), run(&NO_LOGGING));
        if claims_replay(&logged) {
            assert_eq!(logged["trace_hash"].as_str().unwrap(), unlogged["trace_hash"], "{tool:?}");
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn batches_errors_files_and_forks_are_as_the_manual_has_them() {
    let sandbox = compiled(include_str!("verbs.c"));
    let inherited = "use of a queue that was inherited through fork";
    let raw_packets = "ibv_create_qp (the device has no RAW_PACKET QPs)";
    for layer in LINK_LAYERS {
        for clock in ["virtual", "real"] {
            let report =
                sandbox.exec(&["--link-layer", layer, "--clock", clock, "program"]).passes();
            let named = json!([inherited, "ibv_alloc_null_mr", "ibv_import_pd", raw_packets]);
            assert_eq!(report["unsupported_calls"], named);
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev and iproute2"]
fn closing_a_device_destroys_its_objects_and_names_the_leak() {
    let report = compiled(include_str!("verbs.c")).exec(&["program close"]).passes();
    assert!(report["findings"].to_string().contains("closed its device"), "{report:#}");
}

#[test]
#[ignore = "needs libibverbs1 and binutils"]
fn every_symbol_of_the_real_library_is_listed_under_its_version() {
    let library = "/usr/lib/x86_64-linux-gnu/libibverbs.so.1";
    let table = Command::new("nm").args(["-D", "--defined-only", library]).output().unwrap();
    let table = String::from_utf8(table.stdout).unwrap();
    let defaults = table.split_whitespace().filter_map(|word| word.split_once("@@"));
    let real: Vec<_> = defaults.map(|(symbol, node)| format!("{node} {symbol}")).collect();
    let ours = include_str!("../../../exec/dropin/symbols/ibverbs.txt");
    let is_listed = |entry: &str| {
        let covers = |(start, end)| entry.starts_with(start) && entry.ends_with(end);
        ours.lines().any(|line| line == entry || line.split_once('*').is_some_and(covers))
    };
    let missing: Vec<_> = real.iter().filter(|it| !is_listed(it)).collect();
    assert!(real.len() > 100 && missing.is_empty(), "{missing:?} of {}", real.len());
}
