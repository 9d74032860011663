//! Sweeping, exploring and shrinking.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;
use verbsim_scenarios::search::{Probe, Progress, Results, Scope, Search, Seeds, Shrunk};

use crate::{pair, parse, rc, transports};

fn seeds(text: &str) -> Seeds {
    text.parse().unwrap()
}

fn sweep(scenario: &Value, range: &str) -> Results {
    Search::new(&parse(scenario)).sweep(seeds(range), None).unwrap()
}

fn explore(scenario: &Value, probe: Probe, depth: usize) -> Results {
    let scope = Scope { probes: vec![probe], depth, sample: None };
    Search::new(&parse(scenario)).explore(&scope).unwrap()
}

/// The only failure's shrunk form, once its file has been seen to fail.
#[track_caller]
fn shrunk(results: &Results) -> &Shrunk {
    let [failure] = &results.failures[..] else { panic!("{results}") };
    let shrunk = failure.shrunk.as_ref().unwrap_or_else(|| panic!("{results}"));
    let report = Scenario::parse("shrunk", shrunk.file().as_bytes()).unwrap().simulate().unwrap();
    assert!(!report.passed() && shrunk.minimal, "{results}\n{report}");
    shrunk
}

fn decisions(shrunk: &Shrunk) -> Vec<&str> {
    let only = shrunk.scenario["faults"][0]["only"].as_array().unwrap();
    only.iter().map(|decision| decision.as_str().unwrap()).collect()
}

/// A connection with few queue entries, which gives up after one retry.
fn fragile(messages: u64) -> Value {
    rc(json!({ "messages": messages, "retry_count": 1, "send_depth": 4, "recv_depth": 4 }))
}

#[test]
fn two_losses_that_end_a_connection_are_found_among_a_thousand() {
    let feed = json!({ "type": "multicast", "messages": 700, "size": 8, "interval": "2us" });
    let link = rc(json!({ "after": "multicast", "retry_count": 1, "ack_timeout": 4 }));
    let faults = json!([{ "type": "loss", "packets": "data", "rate": 0.8 }, { "type": "timing" }]);
    let scenario = json!({ "hosts": ["a", "b"], "workloads": [feed, link], "faults": faults });
    let results = sweep(&scenario, "1");
    assert!(results.fault_hits["loss1"] > 1000, "{results}");
    assert_eq!(results.failures[0].cause, "workload rc ended retry_exceeded");
    // One retry allows two tries, so two losses are needed and enough.
    let shrunk = shrunk(&results);
    assert_eq!((shrunk.size, decisions(shrunk).len()), (2, 2), "{results}");
}

#[test]
fn a_sweep_says_what_its_programs_met_and_what_they_never_did() {
    let faults = json!([
        { "type": "loss", "rate": 0.3, "packets": "data" },
        { "type": "fail_call", "call": "ibv_create_qp", "rate": 0.2 },
    ]);
    let mut scenario = pair(fragile(3), faults, json!({}));
    // What is met does not depend on the checker.
    let results = Search::new(&parse(&scenario).unchecked()).sweep(seeds("30"), None).unwrap();
    let met = results.met.as_ref().unwrap();
    let gave_up = results.failures.iter().find(|it| it.cause.ends_with("retry_exceeded")).unwrap();
    let exceeded = met.statuses["RETRY_EXC_ERR"];
    assert_eq!((exceeded.runs, exceeded.seed), (gave_up.runs, Some(gave_up.seed)), "{results}");
    assert_eq!(met.failed_calls["ibv_create_qp"].runs, results.failed - gave_up.runs, "{results}");
    assert!(met.cm_events["ESTABLISHED"].runs >= 30 - results.failed + gave_up.runs);
    let never = [
        met.statuses["REM_ACCESS_ERR"],
        met.cm_events["MULTICAST_JOIN"],
        met.failed_calls["ibv_post_send"],
    ];
    assert!(never.iter().all(|it| (it.runs, it.seed) == (0, None)));
    assert!(!met.failed_calls.contains_key("ibv_create_srq"));
    assert!(results.to_string().contains(&format!("RETRY_EXC_ERR {}", gave_up.runs)));

    scenario["faults"] = json!([]);
    let text = sweep(&scenario, "2").to_string();
    assert!(text.contains("failed calls none\n    never      ibv_"), "{text}");
}

#[test]
fn chaos_shrinks_to_its_decisions() {
    let link = rc(json!({ "messages": 40, "send_depth": 8, "recv_depth": 8 }));
    let scenario = pair(link, json!([{ "type": "chaos" }]), json!({ "fabric.dropped": 0 }));
    let results = sweep(&scenario, "20");
    assert!(results.failures[0].mixes[0].starts_with("chaos1 drew "), "{results}");
    let shrunk = shrunk(&results);
    assert!(decisions(shrunk).len() == 1 && shrunk.original_size > 1, "{results}");
}

#[test]
fn a_range_of_starts_shrinks_to_the_packet_that_the_fault_followed() {
    let link = rc(json!({ "messages": 50, "window": 1, "send_depth": 4, "recv_depth": 4 }));
    let crash = |start: Value| json!([crate::with(json!({ "type": "crash", "host": "b" }), start)]);
    let scenario = pair(link.clone(), crash(json!({ "at": "0..3ms" })), json!({}));
    let sent = |scenario: &Value, seed| {
        parse(scenario).with_seed(seed).simulate().unwrap().to_json()["fabric"]["packets"].as_u64()
    };
    let whole = sent(&pair(link, json!([]), json!({})), 1);
    let is_midway =
        |seed: &u64| (Some(10)..whole.map(|it| it - 10)).contains(&sent(&scenario, *seed));
    let seed = (1..200).find(is_midway).unwrap();
    let results = sweep(&scenario, &format!("{seed}..{seed}"));
    let fault = &shrunk(&results).scenario["faults"][0];
    // Only the client's DREQ follows the crash.
    let before = sent(&scenario, seed).map(|all| all - 1);
    assert_eq!((fault["after"]["nth"].as_u64(), fault.get("at")), (before, None));
}

#[test]
fn a_chain_of_resends_shrinks_to_one_loss_for_each_try() {
    let link = rc(
        json!({ "messages": 12, "send_depth": 16, "recv_depth": 16, "size": "9KiB", "retry_count": 3, "ack_timeout": 4 }),
    );
    let scenario =
        pair(link, json!([{ "type": "loss", "packets": "data", "rate": 0.4 }]), json!({}));
    for seed in ["1..1", "2..2"] {
        let results = sweep(&scenario, seed);
        assert_eq!(shrunk(&results).size, 4, "{results}");
    }
}

#[test]
fn a_shrunk_file_keeps_only_the_expectation_that_failed() {
    let faults = json!([{ "type": "duplicate", "rate": 0.2 }, { "type": "loss", "rate": 0.2 }]);
    let expect = json!({ "faults.duplicate1.hits": { "min": 1 }, "Fabric.Dropped": { "max": 2 } });
    let results = sweep(&pair(rc(json!({ "recv_depth": 8 })), faults, expect), "1");
    assert_eq!(results.failures[0].cause, "fabric.dropped is too high");
    let shrunk = shrunk(&results);
    assert_eq!(shrunk.scenario["expect"], json!({ "Fabric.Dropped": { "max": 2 } }));
    assert_eq!((shrunk.size, &shrunk.scenario["faults"][0]["id"]), (3, &json!("loss1")));
}

#[test]
fn a_failure_for_want_of_a_fault_is_not_shrunk() {
    let faults = json!([{ "type": "duplicate", "packets": "cm_req" }]);
    let doomed = crate::with(fragile(1), json!({ "outcome": "retry_exceeded" }));
    for scenario in [
        pair(fragile(1), faults.clone(), json!({ "fabric.dropped": { "min": 1 } })),
        pair(doomed, faults, json!({})),
    ] {
        let results = sweep(&scenario, "1");
        let why = results.failures[0].not_shrunk_because.as_deref();
        assert!(why.is_some_and(|why| why.contains("may need its faults")), "{results}");
    }
}

#[test]
fn a_sweep_counts_what_running_each_seed_does() {
    let faults = json!([{ "type": "loss", "rate": 0.15 }]);
    let scenario = pair(fragile(4), faults, json!({ "fabric.dropped": { "min": 1, "max": 4 } }));
    let results = sweep(&scenario, "100");
    let fails = |seed: &u64| !parse(&scenario).with_seed(*seed).simulate().unwrap().passed();
    assert_eq!(results.failed, (1..=100).filter(fails).count() as u64);
    assert_eq!(results.failed, results.failures.iter().map(|failure| failure.runs).sum::<u64>());
    assert!(results.failures.iter().all(|failure| failure.seeds.iter().all(fails)));
    let causes: Vec<_> = results.failures.iter().map(|failure| &failure.cause).collect();
    let wanted = ["fabric.dropped is too high", "fabric.dropped is too low"];
    assert_eq!(causes, [wanted[0], wanted[1], "workload rc ended retry_exceeded"]);
}

#[test]
fn safety_excuses_a_clean_failure_but_not_a_hang() {
    let safety = |fault: Value| {
        let scenario = parse(&pair(fragile(4), json!([fault]), json!({ "fabric.dropped": 0 })));
        Search::new(&scenario).safety_only(true).sweep(seeds("2"), None).unwrap()
    };
    let clean = safety(json!({ "type": "loss", "packets": "data" }));
    assert_eq!((clean.passed, clean.excused), (true, 2), "{clean}");
    let hung = safety(json!({ "type": "pause", "host": "a" }));
    assert_eq!(hung.failures[0].cause, "workload rc ended timeout");
    // The hang's file takes a clean failure for a cure.
    let mut mended = shrunk(&hung).scenario.clone();
    mended["faults"] = json!([{ "type": "loss", "packets": "data" }]);
    assert_eq!(crate::run(mended)["passed"], true);
}

/// A workload that fails cleanly with no fault at all.
fn doomed() -> Value {
    json!({ "type": "multicast", "size": "8KiB" })
}

fn sweep_safely(scenario: &Value) -> Results {
    Search::new(&parse(scenario)).safety_only(true).sweep(seeds("2"), None).unwrap()
}

#[test]
fn safety_excuses_nothing_until_a_fault_other_than_timing_has_fired() {
    let link = rc(json!({ "after": "multicast" }));
    let late_loss = json!({ "type": "loss", "packets": "cm_req", "nth": 1 });
    for faults in [json!([]), json!([{ "type": "timing" }]), json!([late_loss])] {
        let scenario =
            json!({ "hosts": ["a", "b"], "workloads": [doomed(), link], "faults": faults });
        let results = sweep_safely(&scenario);
        assert!(results.fault_hits.values().all(|hits| *hits > 0), "{results}");
        assert_eq!((results.failed, results.excused), (2, 0), "{results}");
        assert_eq!(results.failures[0].cause, "workload multicast ended mtu_too_small");
        // With no fault left, the file takes no other failure for a cure.
        let shrunk = shrunk(&results);
        assert_eq!((shrunk.size, &shrunk.scenario["workloads"]), (0, &scenario["workloads"]));
    }
    let scenario = parse(&pair(doomed(), json!([]), json!({})));
    let scope = Scope { probes: Probe::ALL.into(), depth: 1, sample: None };
    let results = Search::new(&scenario).safety_only(true).explore(&scope).unwrap();
    assert_eq!((results.runs, results.failed), (1, 1));
}

#[test]
fn safety_takes_a_failed_call_or_a_crash_for_an_excuse_and_success_needs_none() {
    for fault in [json!({ "type": "fail_call" }), json!({ "type": "crash", "host": "b" })] {
        let results = sweep_safely(&pair(fragile(1), json!([fault]), json!({})));
        assert_eq!((results.passed, results.excused), (true, 2), "{results}");
    }
    let lucky = pair(rc(json!({ "outcome": "retry_exceeded" })), json!([]), json!({}));
    assert!(sweep_safely(&lucky).passed);
}

#[test]
fn shrinking_keeps_no_fault_only_as_an_excuse() {
    let link = rc(json!({ "after": "multicast" }));
    let faults = json!([
        { "type": "sm_restart" },
        { "type": "pause", "host": "a", "after": { "packets": "cm_req", "nth": 1 } },
    ]);
    let scenario = json!({ "hosts": ["a", "b"], "workloads": [doomed(), link], "faults": faults });
    let results = sweep_safely(&scenario);
    assert_eq!(results.failures[0].cause, "workload rc ended timeout");
    assert_eq!(results.failures[0].failures.len(), 1, "{results}");
    assert_eq!(shrunk(&results).size, 1, "{results}");
}

#[test]
fn a_fault_must_fire_in_some_run_of_a_strict_sweep() {
    let strict = |fault: Value| {
        let scenario = parse(&pair(fragile(1), json!([fault]), json!({}))).strict();
        Search::new(&scenario).sweep(seeds("30"), None).unwrap()
    };
    let rare = strict(json!({ "type": "duplicate", "packets": "cm_req", "rate": 0.3 }));
    assert!(rare.passed && rare.fault_hits["duplicate1"] < 30, "{rare}");
    let never = strict(json!({ "type": "duplicate", "packets": "rc_read_request" }));
    assert_eq!((never.passed, never.never_fired), (false, vec!["duplicate1".into()]));
}

#[test]
fn a_sweep_that_is_stopped_keeps_what_it_found() {
    let scenario =
        parse(&pair(fragile(1), json!([{ "type": "loss", "packets": "data" }]), json!({})));
    let stop = Arc::new(AtomicBool::new(false));
    let scenario = scenario.until(&stop);
    let watcher = |progress: Progress| _ = stop.fetch_or(progress.done >= 5, Ordering::Relaxed);
    let search = Search::new(&scenario).jobs(1.try_into().unwrap());
    let results = search.watched_by(&watcher).sweep(seeds("1000000"), None).unwrap();
    assert!(results.interrupted && !results.passed && results.runs >= 5);
    assert_eq!(results.failures[0].runs, results.runs);
    let left = seeds(&format!("{}..1000000", results.runs + 1));
    assert_eq!(results.sweep.unwrap().not_run, [left]);
}

#[test]
fn exploring_loses_each_packet_and_then_each_pair() {
    let scenario = pair(fragile(1), json!([]), json!({ "fabric.dropped": 0 }));
    let packets = crate::run(scenario.clone())["fabric"]["packets"].as_u64().unwrap();
    let single = explore(&scenario, Probe::Packets, 1);
    assert_eq!((single.passed, single.runs), (true, 1 + packets), "{single}");

    let pairs = explore(&scenario, Probe::Packets, 2);
    assert!(pairs.coverage.iter().flatten().all(|row| row.tried == row.total));
    assert!(pairs.runs > 1 + packets + packets * (packets - 1) / 4, "{pairs}");
    assert_eq!(pairs.failures[0].cause, "workload rc ended retry_exceeded");
    assert_eq!(shrunk(&pairs).size, 2);
    // What it found can be explored in its turn, once it has been mended.
    let mut mended = shrunk(&pairs).scenario.clone();
    mended["workloads"][0]["retry_count"] = json!(7);
    assert!(explore(&mended, Probe::Packets, 1).passed);
}

#[test]
fn exploring_stops_at_a_scenario_that_fails_by_itself() {
    let scenario = pair(fragile(1), json!([]), json!({ "fabric.dropped": 1 }));
    let results = explore(&scenario, Probe::Timing, 2);
    assert_eq!((results.runs, results.failed, shrunk(&results).size), (1, 1, 0));
}

#[test]
fn a_sample_has_every_kind_and_does_not_depend_on_the_jobs() {
    let scenario = parse(&pair(fragile(3), json!([]), json!({})));
    let scope = Scope { probes: Probe::ALL.into(), depth: 2, sample: NonZeroU64::new(3) };
    let [one, five] = [1, 5]
        .map(|jobs| Search::new(&scenario).jobs(jobs.try_into().unwrap()).explore(&scope).unwrap());
    assert_eq!(one.to_string(), five.to_string());
    assert_eq!(one.coverage, five.coverage);
    let coverage = one.coverage.unwrap();
    assert!(coverage.iter().all(|row| row.tried == row.total.min(3)), "{coverage:?}");
    for kind in ["cm_req", "rdma_connect", "late_cm_event"] {
        assert!(coverage.iter().any(|row| row.kind == kind), "{kind}");
    }
}

#[test]
fn the_bundled_transports_stay_safe_under_awkward_timing() {
    for scenario in transports() {
        let scenario = scenario.with_fault("timing id=awkward").unwrap();
        let results = Search::new(&scenario).safety_only(true).sweep(seeds("3"), None).unwrap();
        assert!(results.passed && results.fault_hits["awkward"] > 0, "{results}");
    }
}

#[test]
fn the_bundled_transports_leak_nothing_when_a_call_fails() {
    let scope = Scope { probes: vec![Probe::Calls], depth: 1, sample: NonZeroU64::new(2) };
    for scenario in transports() {
        let results = Search::new(&scenario).explore(&scope).unwrap();
        assert!(results.passed && results.excused > 0, "{results}");
        // A host that leaks when nothing fails would be let off.
        assert!(!results.warnings.contains_key("leak"), "{results}");
    }
}
