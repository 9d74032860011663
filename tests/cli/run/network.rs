//! Networks of switches, as scenarios and the command line describe them.

use serde_json::{Value, json};

use crate::Folder;

/// Five switches in a ring, each with a host that sends two steps on.
pub fn ring() -> Value {
    let flow = |from: u32| {
        json!({
            "id": format!("flow{from}"), "type": "rc", "client": format!("host{from}"),
            "server": format!("host{}", (from + 1) % 5 + 1), "size": "64KiB", "ack_timeout": 10,
            "send_depth": 64, "recv_depth": 64,
        })
    };
    json!({
        "fabric": {
            "link_layer": "roce",
            "buffer": "512KiB",
            "topology": {
                "switches": ["a", "b", "c", "d", "<i>"],
                "links": [["a", "b"], ["b", "c"], ["c", "d"], ["d", "<i>"], { "ends": ["<i>", "a"], "latency": "500ns" }],
            },
        },
        "hosts": 5,
        "timeout": "100ms",
        "workloads": Vec::from_iter((1..=5).map(flow)),
    })
}

fn pair(folder: &Folder) {
    folder.write("s.json", json!({
        "fabric": { "topology": { "type": "leaf_spine", "leaves": 2, "spines": 1 } },
        "hosts": 2,
        "workloads": [{ "type": "rc", "client": "host1", "server": "host2", "messages": 20, "size": 4096, "retry_count": 0, "ack_timeout": 8, "window": 1 }],
    }));
}

#[test]
fn a_deadlock_fails_the_run_and_its_cycle_is_in_the_summary() {
    let folder = Folder::new();
    folder.write("s.json", ring());
    let summary = folder.verbsim("run s.json").exits(1).stdout;
    assert!(summary.contains("a -> b -> c -> d -> <i> -> a"), "{summary}");
}

#[test]
fn the_command_line_changes_single_keys_and_another_type_replaces_the_topology() {
    let folder = Folder::new();
    pair(&folder);
    let links = |options: &str| {
        let report = folder.verbsim(&format!("run s.json --json {options}")).exits(0).json();
        let bytes =
            report["links"].as_object().unwrap().values().map(|it| it["bytes"].as_u64().unwrap());
        (bytes.len(), bytes.sum::<u64>() / (20 * 4096))
    };
    assert_eq!(links("--strict"), (2, 2));
    assert_eq!(links("--fabric topology.spines=3"), (6, 2));
    assert_eq!(links(r#"--fabric topology={"switches":["a","b"],"links":[["a","b"]]}"#), (1, 1));
    assert_eq!(links("--fabric topology.type=fat_tree --fabric topology.k=2"), (4, 4));
}

#[test]
fn a_loss_on_a_link_is_found_shrunk_and_replayed() {
    let folder = Folder::new();
    pair(&folder);
    let mut scenario: Value = serde_json::from_slice(&folder.read("s.json")).unwrap();
    scenario["faults"] = json!([
        { "type": "degrade", "link": "spine1-leaf1", "bandwidth": "1Gbps", "for": "10us", "every": "50us" },
        { "type": "loss", "link": "leaf2-spine1", "packets": "data", "rate": 0.5 },
    ]);
    folder.write("s.json", scenario);
    folder.verbsim("sweep s.json --seeds 3").exits(1);
    folder.verbsim("shrink s.json --seed 1 --out small.json").exits(0);
    let small: Value = serde_json::from_slice(&folder.read("small.json")).unwrap();
    let [fault] = &small["faults"].as_array().unwrap()[..] else { panic!("{small}") };
    assert_eq!(
        (&fault["link"], fault["only"].as_array().unwrap().len()),
        (&json!("leaf2-spine1"), 1)
    );
    assert_eq!(folder.verbsim("run small.json --json").exits(1).json()["fabric"]["dropped"], 1);
}

#[test]
fn what_is_not_there_is_refused_with_its_name() {
    let folder = Folder::new();
    pair(&folder);
    let listed =
        r#"--fabric=topology={"type":"listed","switches":["a","b"],"links":[["a","b"],["b","c"]]}"#;
    for (option, complaint) in [
        (listed, r#"link b-c: there is no switch, host or port "c""#),
        ("--fabric=topology.spines=0", "add a spine"),
        ("--fabric=congestion_control=dcqcn", "DCQCN needs the link layer roce"),
        ("--fault=link_down link=leaf1-spine2", "leaf1-spine1"),
        ("--fault=switch_down switch=spine2", "spine1"),
        ("--fault=link_down host=host1 every=1ms", r#"needs the key "for""#),
    ] {
        let stderr = folder.execute(crate::VERBSIM, &["run", "s.json", option]).exits(2).stderr;
        assert!(stderr.contains(complaint), "{option}: {stderr}");
    }
}
