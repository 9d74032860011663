//! What users stored with the first release opens, and means the same.
//!
//! The command of commit c05123d wrote the files in `stored`, apart from `scenarios/written.json`: it
//! shrank the other scenarios, and each report is its `run --json` of one. Never write them anew.

use std::fs;

use serde_json::Value;

use crate::{Folder, VERBSIM};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cli/run/stored");

fn stored(name: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{STORED}/{name}")).unwrap()).unwrap()
}

/// Each key of `old` is still there, with a value of the same type.
fn assert_has_keys_of(new: &Value, old: &Value, path: &str) {
    assert_eq!(std::mem::discriminant(new), std::mem::discriminant(old), "{path}: {new}");
    for (key, value) in old.as_object().into_iter().flatten() {
        let found = new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone"));
        assert_has_keys_of(found, value, &format!("{path}.{key}"));
    }
    if let (Some(new), Some(old)) = (new.get(0), old.get(0)) {
        assert_has_keys_of(new, old, path);
    }
}

/// All that a report says of how a run went, but its times and stacks.
fn verdict(report: &Value) -> Value {
    let mut workloads = report["workloads"].clone();
    for workload in workloads.as_object_mut().unwrap().values_mut() {
        workload["finished_ns"].take();
        workload["cause"] = workload["cause"].as_str().and_then(|it| it.lines().next()).into();
    }
    let first_words = |failure: &Value| {
        Vec::from_iter(
            failure.as_str().unwrap().split(' ').take_while(|it| !it.ends_with([';', ':'])),
        )
        .join(" ")
    };
    let failures = Vec::from_iter(report["failures"].as_array().unwrap().iter().map(first_words));
    serde_json::json!([
        report["name"],
        report["seed"],
        report["passed"],
        failures,
        report["faults"],
        workloads
    ])
}

fn assert_runs_as_it_did(name: &str) {
    let old = stored(&format!("reports/{name}.json"));
    let args = ["run", &format!("{STORED}/scenarios/{name}.json"), "--json"];
    let new = Folder::new().execute(VERBSIM, &args).exits((old["passed"] == false).into()).json();
    assert_eq!(verdict(&new), verdict(&old), "{name}");
    assert_has_keys_of(&new, &old, name);
}

#[test]
fn a_scenario_passes_with_the_same_counts() {
    assert_runs_as_it_did("written");
}

#[test]
fn shrunk_failures_fail_in_the_same_way() {
    for name in ["lost-packets", "failed-call", "descheduled", "link-down"] {
        assert_runs_as_it_did(name);
    }
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn a_shrunk_failure_of_unmodified_programs_fails_in_the_same_way() {
    assert_runs_as_it_did("pingpong");
}

#[test]
fn shards_merge_into_what_the_whole_sweep_wrote() {
    let args = ["merge", &format!("{STORED}/shards"), "--json"];
    assert_eq!(Folder::new().execute(VERBSIM, &args).exits(1).json(), stored("sweep.json"));
}

#[test]
fn the_scenario_in_a_sweeps_results_fails_for_the_same_cause() {
    let (folder, old) = (Folder::new(), stored("sweep.json"));
    let failure = &old["failures"][0];
    folder.write("s.json", &failure["shrunk"]["scenario"]);
    let new = folder.verbsim(&format!("sweep s.json --seeds {0}..{0} --json", failure["seed"]));
    let new = new.exits(1).json();
    assert_eq!(new["failures"][0]["cause"], failure["cause"]);
    assert_has_keys_of(&new, &old, "sweep");
}

#[test]
fn a_folder_with_reports_and_results_runs_only_its_scenario() {
    let folder = Folder::new();
    for (index, name) in ["scenarios/written", "reports/link-down", "sweep", "shards/shard-1-of-2"]
        .iter()
        .enumerate()
    {
        fs::copy(format!("{STORED}/{name}.json"), folder.path(&format!("{index}.json"))).unwrap();
    }
    assert_eq!(folder.verbsim("run . --json").exits(0).json().as_array().unwrap().len(), 1);
}
