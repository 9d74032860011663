//! The `schedule` fault in scenarios, searches and views.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;
use verbsim_scenarios::search::{Probe, Results, Scope, Search};
use verbsim_sim::guest::{Machine, Memory, Span, SyncPoint};
use verbsim_sim::{Event, Fault, Observer, Sim};
use verbsim_view::{Page, Recording};

use crate::{pair, parse, pass, rc};

fn transfer(faults: Value, expect: Value) -> Value {
    pair(rc(json!({ "messages": 3 })), faults, expect)
}

/// A transfer that fails if it is any slower than with no fault.
fn hurried(faults: Value) -> Scenario {
    let time = &pass(transfer(json!([]), json!({})))["workloads"]["rc"]["finished_ns"];
    parse(&transfer(faults, json!({ "workloads.rc.finished_ns": { "max": time } })))
}

#[test]
fn it_fires_in_a_rust_workload_under_its_own_id() {
    let fault = json!({ "type": "schedule", "host": "a", "for": "1s", "by": "5us" });
    let report = pass(transfer(json!([fault]), json!({})));
    assert!(report["faults"]["schedule1"]["hits"].as_u64() > Some(0), "{report}");
}

#[test]
fn it_takes_only_its_own_keys_and_decisions() {
    let scenario = parse(&transfer(json!([]), json!({})));
    let with = |fault| scenario.clone().with_fault(fault).map(drop).map_err(|it| it.to_string());
    assert_eq!(with(r#"schedule except=["preempt lock host=a thread=2 nth=3"]"#), Ok(()));
    assert_eq!(with(r#"timing quirks=preempt only=["preempt start host=b nth=1"]"#), Ok(()));
    assert!(with("schedule quirks=stall").unwrap_err().contains("quirks"));
    let refusal = with(r#"schedule only=["late_ack host=a qp=1 nth=1"]"#).unwrap_err();
    assert!(refusal.contains("not a decision that schedule makes"), "{refusal}");
}

#[test]
fn a_shrunk_failure_lists_its_switches_and_results_without_them_still_open() {
    let scenario = hurried(json!([{ "type": "schedule" }]));
    let results = Search::new(&scenario).sweep("3".parse().unwrap(), None).unwrap();
    let shrunk = results.failures[0].shrunk.as_ref().unwrap_or_else(|| panic!("{results}"));
    let [switch] = &shrunk.switches[..] else { panic!("{results}") };
    let key = shrunk.scenario["faults"][0]["only"][0].as_str().unwrap();
    let call = key.split(' ').nth(1).unwrap();
    assert!(switch.contains(" lost the processor for ") && switch.contains(call), "{switch}");
    assert!(results.to_string().contains(&format!("switches     {switch}")), "{results}");

    let mut older = serde_json::to_value(&results).unwrap();
    older["failures"][0]["shrunk"].as_object_mut().unwrap().remove("switches").unwrap();
    let opened: Results = serde_json::from_value(older.clone()).unwrap();
    assert_eq!(serde_json::to_value(opened).unwrap(), older);
}

#[test]
fn exploring_the_schedule_flips_only_switches_and_timing_includes_them() {
    let scenario = parse(&transfer(json!([]), json!({})));
    let covered = |probes: &[Probe]| {
        let scope = Scope { probes: probes.into(), depth: 1, sample: 1.try_into().ok() };
        let coverage = Search::new(&scenario).explore(&scope).unwrap().coverage.unwrap();
        coverage.iter().map(|row| format!("{} {}", row.probe, row.kind)).collect::<Vec<_>>()
    };
    assert_eq!(covered(&[Probe::Schedule]), ["schedule stall"]);
    assert_eq!(covered(&[Probe::Schedule, Probe::Timing]), covered(&[Probe::Timing]));
}

struct NoMemory;

impl Memory for NoMemory {
    fn gather(&self, _: &[Span], _: &mut Vec<u8>) {}
    fn scatter(&self, _: &[Span], _: &[u8]) {}
}

/// Shows an observer a program that sends nothing, and is preempted once.
fn preempt(observer: impl Observer + 'static) {
    let fault = Fault::schedule().only(["preempt unlock host=a nth=2".parse().unwrap()]);
    let builder = Sim::builder().host("a").host("b").fault(fault).observer(observer);
    let mut sim = builder.build().unwrap();
    let guest = Rc::new(Machine::of(&sim).start("a", "bank", Box::new(NoMemory)).unwrap());
    let own = Rc::clone(&guest);
    guest.spawn(move || (0..3).for_each(|_| own.sync_point(SyncPoint::Unlock))).unwrap();
    sim.run().unwrap();
}

#[test]
fn the_ladder_and_the_page_show_preemptions_where_there_is_no_traffic() {
    let scenario = parse(&transfer(json!([]), json!({ "fabric.dropped": 1 })));
    let verdict = scenario.simulate().unwrap().verdict(&scenario);
    let recording = Rc::new(RefCell::new(Recording::new(scenario.setup())));
    let own = Rc::clone(&recording);
    preempt(move |at, event: &Event<'_>| own.borrow_mut().observe(at, event));
    let recording = recording.borrow();
    let ladder = verbsim_view::ladder(&recording, &verdict).unwrap();
    assert_eq!(ladder.matches("preempt").count(), 1, "{ladder}");
    assert!(ladder.contains("preempt thread 0 of a's bank at its 2nd unlock, for "), "{ladder}");
    let mut page = Page::new(1);
    page.add(&verdict, Some(&recording), "");
    assert!(page.to_string().contains("preempt unlock host=a nth=2"));
}
