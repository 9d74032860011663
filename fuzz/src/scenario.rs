//! The scenario parser. A refusal says where and why. What it accepts can be written and read
//! again, and the simulator accepts it too.

use serde_json::{Value, json};
use verbsim_scenarios::{InputError, RunError, Scenario, parse_size, parse_time};

pub(crate) const ORIGIN: &str = "fuzz.json";
const PLAIN: &str = r#"{"hosts":["a","b"],"workloads":[{"type":"rc","client":"a","server":"b"}]}"#;

/// Takes the bytes as a file and, if they are one line, as the text of `--fault`.
pub fn run(bytes: &[u8]) {
    match Scenario::parse(ORIGIN, bytes) {
        Ok(scenario) => check(&scenario),
        Err(error) => check_refusal(&error),
    }
    if let Ok(line) = str::from_utf8(bytes)
        && !line.contains('\n')
    {
        let added = Scenario::parse(ORIGIN, PLAIN.as_bytes()).unwrap().with_fault(line);
        let refusals =
            [added.map(|it| check(&it)).err(), parse_time(line).err(), parse_size(line).err()];
        assert!(refusals.iter().flatten().all(|refusal| !refusal.is_empty()));
    }
}

pub(crate) fn check_refusal(error: &InputError) {
    let text = error.to_string();
    assert!(text.starts_with(ORIGIN) && !error.message().is_empty(), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn check(scenario: &Scenario) {
    let json = scenario.to_json();
    let again = Scenario::parse(ORIGIN, json.to_string().as_bytes());
    let again = again.unwrap_or_else(|error| panic!("what was written cannot be read: {error}"));
    assert_eq!(again.to_json(), json);
    assert_eq!(format!("{:?}", again.setup()), format!("{:?}", scenario.setup()));

    // Shortening it can make it wrong, as when a workload is to start after the timeout.
    if let Some(short) = shortened(json)
        && let Ok(short) = Scenario::parse(ORIGIN, short.to_string().as_bytes())
    {
        match short.simulate() {
            Ok(report) => check_report(&report.to_json(), &report.to_string()),
            Err(RunError::Environment(_)) => {}
            Err(error) => panic!("it was read, and then refused: {error}"),
        }
    }
}

pub(crate) fn check_report(report: &Value, summary: &str) {
    let failures = report["failures"].as_array().unwrap();
    assert_eq!(report["passed"], failures.is_empty(), "{summary}");
    // The simulator catches a host program's panic, and the report lists it as a failure.
    let panicked = |failure: &Value| failure.as_str().unwrap().contains(" panicked at ");
    assert!(!failures.iter().any(panicked), "{summary}");
    for workload in report["workloads"].as_object().unwrap().values() {
        assert_eq!(workload["corrupted"], 0, "{summary}");
    }
}

/// A version that runs in a moment. One that would start a real program has none.
fn shortened(mut scenario: Value) -> Option<Value> {
    let count = |it: &Value| it.as_u64().or(it.as_array().map(|list| list.len() as u64));
    if count(&scenario["hosts"])? > 4 || count(&scenario["workloads"])? > 3 {
        return None;
    }
    (scenario["timeout"], scenario["clock"]) = (json!("20ms"), json!("virtual"));
    for workload in scenario["workloads"].as_array_mut()? {
        if !["multicast", "ring", "rc", "rendezvous"].contains(&workload["type"].as_str()?) {
            return None;
        }
        workload["messages"] = json!(3);
        for key in ["size", "eager_limit", "send_depth", "recv_depth", "window"] {
            let value = workload.get(key).unwrap_or(&json!(0)).clone();
            let most = if key.ends_with("depth") { 1024 } else { 8192 };
            value.as_u64().or_else(|| parse_size(value.as_str()?).ok()).filter(|n| *n <= most)?;
        }
    }
    Some(scenario)
}
