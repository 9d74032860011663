//! The scenarios that are built in.

use std::path::Path;
use std::{fs, thread};

use verbsim_scenarios::Scenario;

#[test]
fn each_passes_with_all_its_faults_firing() {
    for name in Scenario::bundled() {
        let report = Scenario::load(name).unwrap().strict().simulate().unwrap();
        assert!(report.passed(), "{report}");
    }
}

#[test]
fn every_file_in_the_folder_is_built_in() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("bundled")).unwrap();
    let mut files: Vec<_> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    files.sort();
    assert_eq!(files, Scenario::bundled().map(|name| format!("{name}.json")).collect::<Vec<_>>());
}

#[test]
fn threads_that_share_a_scenario_get_the_same_report() {
    let scenario = Scenario::load("cm-lost-handshake").unwrap();
    let reports = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| scenario.simulate().unwrap())).map(|t| t.join().unwrap())
    });
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn switching_the_checker_off_changes_nothing_that_happens() {
    for scenario in crate::transports() {
        let name = scenario.to_json()["name"].take();
        let [mut on, mut off] =
            [scenario.clone(), scenario.unchecked()].map(|it| it.simulate().unwrap().to_json());
        assert!(on["trace_hash"].is_string());
        assert_eq!(off["causes"].take(), serde_json::json!([]), "{name}");
        let dropped = on["fabric"]["dropped"] != 0;
        assert!(!dropped || on["causes"][0]["message"].is_string(), "{name}");
        on["causes"].take();
        assert_eq!(on, off, "{name}");
    }
}
