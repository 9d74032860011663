//! A scenario and a seed give the same bytes, in any run of any build.

use std::path::Path;

use serde_json::json;
use verbsim_scenarios::Scenario;

use crate::{Folder, VERBSIM};

/// Writes a scenario with every random fault for each link layer, and gives their names.
fn stormy(folder: &Folder) -> [&'static str; 2] {
    ["infiniband", "roce"].map(|link_layer| {
        let scenario = json!({
            "fabric": { "link_layer": link_layer, "mtu": 1024 },
            "hosts": ["a", "b", "c"],
            "workloads": [
                { "type": "rc", "client": "a", "server": "b", "size": 3000, "echo": true },
                { "type": "multicast", "interval": "5us" },
            ],
            "faults": [
                { "type": "loss", "packets": "data", "rate": 0.01, "burst": 2 },
                { "type": "duplicate", "rate": 0.01 },
                { "type": "reorder", "rate": 0.01 },
                { "type": "delay", "rate": 0.01, "by": "2us", "jitter": "3us" },
                { "type": "corrupt", "rate": 0.005 },
            ],
        });
        folder.write(link_layer, scenario);
        link_layer
    })
}

fn bytes(folder: &Folder, binary: &Path, scenario: &str, seed: &str) -> (String, Vec<u8>) {
    let output =
        folder.execute(binary, &["run", scenario, "--seed", seed, "--json", "--pcap", "out"]);
    (output.exits(0).stdout, folder.read("out"))
}

#[test]
fn the_same_seed_gives_the_same_bytes_and_another_does_not() {
    let folder = Folder::new();
    for scenario in stormy(&folder) {
        let [first, again, other] =
            ["5", "5", "6"].map(|s| bytes(&folder, VERBSIM.as_ref(), scenario, s));
        assert!(first == again, "{scenario} differs between runs");
        let hash =
            |report: &str| report.lines().find(|l| l.contains("trace_hash")).map(String::from);
        assert!(
            hash(&first.0) != hash(&other.0) && first.1 != other.1,
            "{scenario} ignores its seed"
        );
    }
}

#[test]
#[ignore = "needs the release binary's path in VERBSIM_RELEASE"]
fn debug_and_release_builds_give_the_same_bytes() {
    let release = std::env::var_os("VERBSIM_RELEASE").expect("VERBSIM_RELEASE is not set");
    let binaries = [Path::new(VERBSIM), Path::new(&release)];
    let [ours, theirs] = binaries.map(|binary| std::fs::read(binary).unwrap());
    assert!(cfg!(debug_assertions) && ours != theirs, "run this test in a debug build");
    let folder = Folder::new();
    for scenario in Scenario::bundled().chain(stormy(&folder)) {
        let [debug, release] = binaries.map(|binary| bytes(&folder, binary, scenario, "1"));
        assert_eq!(debug.0, release.0, "{scenario}");
        assert!(debug.1 == release.1, "the captures of {scenario} differ");
    }
}
