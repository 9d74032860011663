//! Arguments, output and exit status.

use std::fs;

use serde_json::json;

use crate::{Folder, VERBSIM};

const GOOD: &str = r#"{ "hosts": 2, "workloads": [{ "type": "multicast", "messages": 5 }] }"#;
const FAILING: &str = r#"{
    "hosts": 2,
    "workloads": [{ "type": "multicast", "messages": 50 }],
    "faults": [{ "type": "loss", "rate": 0.5 }],
    "expect": { "workloads.multicast.lost": 0 }
}"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("good.json", GOOD);
    folder.write("failing.json", FAILING);
    folder.write("bad.json", GOOD.replace("messages", "mesages"));
    folder
}

#[test]
fn a_bundled_scenario_runs_by_name_unless_a_file_has_that_name() {
    let folder = folder();
    let output = folder.verbsim("run multicast-mtu").exits(0);
    assert!(output.stdout.starts_with("PASS  A member whose port MTU"), "{}", output.stdout);
    assert!(output.stdout.contains("feed: mtu_too_small") && output.stderr.is_empty());
    folder.write("multicast-mtu", FAILING);
    folder.verbsim("run multicast-mtu").exits(1);
    folder.verbsim("run rc-losy").refuses("did you mean \"rc-lossy\"?");
}

#[test]
fn several_scenarios_give_an_array_and_fail_if_any_does() {
    let folder = folder();
    let output = folder.verbsim("run failing.json good.json --json --seed 9").exits(1);
    let verdicts = output
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|r| json!([r["name"], r["seed"], r["passed"]]))
        .collect::<Vec<_>>();
    assert_eq!(verdicts, [json!(["failing", 9, false]), json!(["good", 9, true])]);
    assert!(output.stderr.ends_with("verbsim run failing.json --seed 9\n"), "{}", output.stderr);
    assert!(
        folder
            .verbsim("run good.json failing.json")
            .exits(1)
            .stdout
            .ends_with("1 of 2 scenarios passed\n")
    );
}

#[test]
fn a_folder_stands_for_its_scenarios() {
    let folder = folder();
    fs::create_dir(folder.path("suite")).unwrap();
    folder.verbsim("run suite").refuses("no .json or .jsonc file");
    folder.write("suite/one.jsonc", GOOD);
    folder.write("suite/notes.txt", "not a scenario");
    assert_eq!(folder.verbsim("run suite --json").exits(0).json()[0]["name"], "one");
}

#[test]
fn a_bad_file_stops_the_command_before_any_scenario_runs() {
    let complaint = r#"bad.json:1:52: unknown key "mesages"; did you mean "messages"?"#;
    folder().verbsim("run good.json bad.json").refuses(complaint);
}

#[test]
#[cfg(unix)]
fn the_replay_command_repeats_a_failure_whatever_the_files_name() {
    let folder = folder();
    for name in ["it's $(a) \"file\".json", "-dash.json", "two\nlines'.json"] {
        folder.write(name, FAILING);
        let first =
            folder.execute(VERBSIM, &["run", "--seed", "77", "--strict", "--", name]).exits(1);
        let (_, arguments) = first.stdout.rsplit_once("verbsim run").unwrap();
        assert!(arguments.ends_with("--seed 77 --strict\n"), "{arguments}");
        assert_eq!(
            folder.execute("bash", &["-c", &format!("\"$0\" run{arguments}"), VERBSIM]),
            first
        );
    }
}

#[test]
fn strict_fails_on_a_warning_that_is_not_allowed() {
    let folder = folder();
    folder.write(
        "idle.json",
        GOOD.replace("] }", r#"], "faults": [{ "type": "loss", "nth": 999 }] }"#),
    );
    assert!(folder.verbsim("run idle.json").exits(0).stdout.contains("loss1 never fired"));
    folder.verbsim("run idle.json --strict").exits(1);
    folder.verbsim("run idle.json --strict --allow fault_never_fired").exits(0);
    folder.verbsim("run idle.json --strict --allow all").exits(0);
}

#[test]
fn options_that_cannot_be_honoured_are_refused() {
    let mistakes = [
        ("run missing/file.json", "cannot read it"),
        ("run good.json --allow leeks", "unknown rule"),
        ("run good.json --backend ibverbs --trace x.jsonl", "--trace records the simulator"),
        (
            "run good.json --backend ibverbs --device a --device b --device c",
            "--device c would not",
        ),
        ("run good.json good.json --pcap x.pcap", "one scenario at a time"),
        ("run good.json --device rxe0", "add --backend ibverbs"),
        ("run good.json --as host1", "add --backend ibverbs"),
        ("run good.json --peer host2=127.0.0.1", "--as"),
        ("run failing.json --backend ibverbs", "add --no-faults"),
        ("run good.json --backend ibverbs --pcap x.pcap", "--pcap records the simulator"),
        ("run good.json --backend ibverbs --as host1", "\"host2\" needs an address"),
        ("run good.json --backend ibverbs --as hots1", "did you mean \"host1\"?"),
        ("run good.json --backend ibverbs --as host1 --start-timeout 5", "has no unit"),
        ("merge good.json", "not a report"),
        ("merge missing.json", "cannot read it"),
    ];
    let folder = folder();
    for (args, complaint) in mistakes {
        folder.verbsim(args).refuses(complaint);
    }
    folder.write("whole.json", folder.verbsim("run good.json --json").stdout);
    folder.verbsim("merge whole.json").refuses("not one host's part");
}

#[test]
fn a_device_that_is_not_there_is_the_environments_fault() {
    let output =
        folder().verbsim("run good.json --backend ibverbs --device no-such-device").exits(3);
    assert_eq!(output.stdout, "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_lack_of_memory_is_the_environments_fault() {
    let folder = Folder::new();
    let workload = json!({ "type": "rc", "client": "host1", "server": "host2", "size": "1GiB", "outcome": "any" });
    folder.write("large.json", json!({ "hosts": 2, "workloads": [workload] }));
    let limited = "ulimit -v 500000; exec \"$0\" run large.json";
    let output = folder.execute("bash", &["-c", limited, VERBSIM]).exits(3);
    assert!(output.stderr.contains("no memory for a message"), "{}", output.stderr);
}

#[test]
#[cfg(all(target_os = "linux", feature = "ibverbs"))]
fn connecting_by_gid_on_a_roce_port_is_the_environments_fault() {
    // The real backend finds a simulated device of either kind.
    let folder = folder();
    let on = |link_layer: &str| {
        let run = "run boot-link --backend ibverbs --no-faults --junit j.xml --html p.html";
        let args = ["exec", "--link-layer", link_layer, "--", VERBSIM].into_iter();
        folder.execute(VERBSIM, &args.chain(run.split(' ')).collect::<Vec<_>>())
    };
    assert!(on("roce").exits(3).stderr.contains("needs an InfiniBand port"));
    assert!(!folder.path("j.xml").exists());
    on("infiniband").exits(0);
    assert!(folder.path("j.xml").exists() && folder.path("p.html").exists());
}
