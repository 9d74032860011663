//! Signals, and what is left of older results.
#![cfg(target_os = "linux")]

use serde_json::{Value, json};

use crate::{Folder, Output};

fn folder() -> Folder {
    let folder = Folder::new();
    let workload = json!({ "type": "multicast", "messages": 1_000_000_000 });
    let faults = json!([{ "type": "loss", "at": "999h" }]);
    let expect = json!({ "workloads.multicast.sent": 1_000_000_000 });
    let scenario = json!({
        "hosts": 2, "timeout": "1000h", "workloads": [workload], "faults": faults, "expect": expect
    });
    folder.write("endless.json", scenario);
    folder
}

impl Folder {
    /// Starts verbsim under `env` with these options, and runs `then` once it catches SIGTERM.
    fn signalled(&self, env: &str, args: &str, then: &str) -> Output {
        self.bash(&format!(
            r#"env --default-signal {env} "$0" {args} & pid=$!
            mask() {{ echo 0x$(grep $1 /proc/$pid/status | cut -f2); }}
            until [ /proc/$pid/exe -ef "$0" ] && (( $(mask SigCgt) >> 14 & 1 )); do
                kill -0 $pid || exit 99; sleep 0.01
            done
            {then}; wait $pid"#
        ))
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }
}

#[test]
fn each_signal_writes_every_output_of_a_run() {
    for signal in ["INT", "TERM"] {
        let folder = folder();
        let run = "run endless.json --strict --json --junit j --html h --trace t --pcap p";
        let report = folder.signalled("", run, &format!("kill -{signal} $pid")).exits(1).json();
        let verdict = ["interrupted", "passed", "replayable"].map(|key| &report[key]);
        assert_eq!(verdict, [true, false, false]);
        assert_eq!(report["failures"], json!(["the run was interrupted"]));
        assert_eq!(report["workloads"]["multicast"]["outcome"], "interrupted");
        assert_eq!(report["not_checked"], json!(["workloads.multicast.sent"]));
        let end: Value = serde_json::from_str(folder.text("t").lines().last().unwrap()).unwrap();
        assert_eq!(end["report"], report);
        assert!(folder.text("j").contains(r#"<error message="the run was interrupted""#));
        assert!(folder.text("h").contains("the run was interrupted"));
        assert!(!folder.read("p").is_empty());
    }
}

#[test]
fn scenarios_that_were_not_reached_are_interrupted_too() {
    let run = "run endless.json boot-link --json";
    let reports = folder().signalled("", run, "kill $pid").exits(1).json();
    assert_eq!([&reports[0]["interrupted"], &reports[1]["interrupted"]], [true, true]);
}

#[test]
fn a_hangup_writes_a_searchs_results_although_nothing_can_be_printed() {
    for (search, file) in [("sweep --seeds 9", "d/sweep.json"), ("explore", "d/explore.json")] {
        let folder = folder();
        let args = format!("{search} endless.json --out d --junit j >/dev/full");
        // SIGHUP is caught last.
        let then = "until (( $(mask SigCgt) & 1 )); do sleep 0.01; done; kill -HUP $pid";
        folder.signalled("", &args, then).exits(1);
        let results: Value = serde_json::from_str(&folder.text(file)).unwrap();
        assert_eq!([&results["interrupted"], &results["passed"]], [true, false]);
        assert!(folder.text("j").contains("the search was interrupted"));
    }
}

#[test]
fn an_interrupted_shrink_prints_its_results() {
    let shrink = "shrink endless.json --out small.json --json";
    assert_eq!(folder().signalled("", shrink, "kill $pid").exits(1).json()["interrupted"], true);
}

#[test]
fn an_ignored_hangup_stays_ignored() {
    let then = "echo $(( $(mask SigIgn) & 3 )); kill $pid";
    let output = folder().signalled("--ignore-signal=INT,HUP", "run endless.json >&2", then);
    assert_eq!(output.exits(1).stdout, "1\n");
}

#[test]
fn an_older_junit_file_never_stands_in() {
    let folder = folder();
    folder.write("bad.json", "{");
    let after = |failure: &dyn Fn()| {
        folder.verbsim("run multicast-mtu --junit j.xml").exits(0);
        assert!(folder.text("j.xml").contains(r#"errors="0""#));
        failure();
        assert!(!folder.text("j.xml").contains(r#"errors="0""#));
    };
    for command in ["run", "sweep --seeds 9", "explore"] {
        let args = format!("{command} endless.json --junit j.xml");
        after(&|| drop(folder.signalled("", &args, "kill -KILL $pid").exits(128 + 9)));
    }
    for command in ["run", "sweep --seeds 9", "explore", "merge", "exec true --fault"] {
        let args = format!("{command} bad.json --junit j.xml");
        after(&|| drop(folder.verbsim(&args).exits(2)));
    }
    after(&|| drop(folder.bash("verbsim run multicast-mtu --junit j.xml >/dev/full").exits(3)));
    after(&|| drop(folder.bash("ulimit -f 0; verbsim run multicast-mtu --junit j.xml").exits(2)));
}
