//! Scenarios, from their text to their reports.

mod bundled;
mod faults;
mod mistakes;
mod outcomes;
mod search;
mod spellings;
mod verdicts;
mod workloads;

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;

fn parse(scenario: &Value) -> Scenario {
    Scenario::parse("test", scenario.to_string().as_bytes()).unwrap_or_else(|e| panic!("{e}"))
}

/// Runs a scenario, and gives its JSON report.
fn run(scenario: Value) -> Value {
    parse(&scenario).simulate().unwrap().to_json()
}

/// Runs a scenario that must pass, with every one of its faults firing.
#[track_caller]
fn pass(scenario: Value) -> Value {
    let report = parse(&scenario).strict().simulate().unwrap();
    assert!(report.passed(), "{scenario}\n{report}");
    report.to_json()
}

/// An object with more keys.
fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// An `rc` workload from a to b, with more keys.
fn rc(more: Value) -> Value {
    with(json!({ "type": "rc", "client": "a", "server": "b" }), more)
}

/// A scenario of one workload on the hosts a and b.
fn pair(workload: Value, faults: Value, expect: Value) -> Value {
    json!({ "hosts": ["a", "b"], "workloads": [workload], "faults": faults, "expect": expect })
}
