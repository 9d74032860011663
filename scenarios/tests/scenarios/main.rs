//! Scenarios, from their text to their reports.

mod addresses;
mod bundled;
mod chaos;
mod faults;
mod mistakes;
mod networks;
mod outcomes;
mod schedule;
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

/// The bundled scenarios that have no `exec` workload. For speed they send few and small
/// messages, over the same time so that they still meet their faults.
fn transports() -> impl Iterator<Item = Scenario> {
    const FEWER: u32 = 25;
    let fewer = |count: &Value| json!(count.as_u64().unwrap().div_ceil(FEWER.into()));
    Scenario::bundled().filter_map(move |name| {
        let mut scenario = Scenario::load(name).unwrap().to_json();
        scenario["expect"] = json!({});
        for workload in scenario["workloads"].as_array_mut().unwrap() {
            if workload["type"] == "exec" {
                return None;
            }
            workload["messages"] = fewer(&workload["messages"]);
            if workload["size"].as_str().is_some_and(|size| size.ends_with("MiB")) {
                workload["size"] = json!("64KiB");
            }
            if let Some(interval) = workload["interval"].as_str() {
                let longer = FEWER * verbsim_scenarios::parse_time(interval).unwrap();
                workload["interval"] = format!("{}ns", longer.as_nanos()).into();
            }
        }
        if let Some(nth) = scenario.pointer_mut("/faults/0/after/nth") {
            *nth = fewer(nth);
        }
        Some(parse(&scenario))
    })
}
