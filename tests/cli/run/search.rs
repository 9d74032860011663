//! `sweep`, `explore`, `shrink`, and `merge` of shards.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Folder, Output, VERBSIM};

/// A folder with `s.json`, whose seeds fail in several ways.
fn flaky() -> Folder {
    let folder = Folder::new();
    let link = json!({
        "type": "rc", "client": "a", "server": "b",
        "messages": 4, "retry_count": 1, "send_depth": 4, "recv_depth": 4,
    });
    let scenario = json!({
        "name": "flaky <link>", "hosts": ["a", "b"], "workloads": [link],
        "faults": [{ "type": "loss", "rate": 0.15 }],
        "expect": { "fabric.dropped": { "max": 4 } },
    });
    folder.write("s.json", scenario);
    folder
}

impl Folder {
    /// Runs a command that verbsim printed, as a shell reads it.
    fn paste(&self, command: &Value) -> Output {
        let rest = command.as_str().unwrap().strip_prefix("verbsim ").unwrap();
        self.execute("sh", &["-c", &format!("\"$0\" {rest}"), VERBSIM])
    }

    /// The names and bytes of the files in a folder.
    fn files(&self, name: &str) -> Vec<(String, Vec<u8>)> {
        let file = |entry: fs::DirEntry| {
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
        };
        let mut files: Vec<_> =
            fs::read_dir(self.path(name)).unwrap().flatten().map(file).collect();
        files.sort();
        files
    }
}

#[test]
fn any_jobs_and_any_shards_give_the_same_bytes() {
    let folder = flaky();
    let sweep = |more: &str| folder.verbsim(&format!("sweep s.json --seeds 5..64 {more}"));
    let whole = sweep("--jobs 1 --json --out whole --junit whole.xml").exits(1);
    assert_eq!(whole.json()["failures"].as_array().unwrap().len(), 2, "{}", whole.stdout);
    assert_eq!(whole.stdout.as_bytes(), folder.read("whole/sweep.json"));
    assert_eq!(sweep("--jobs 7 --json").stdout, whole.stdout);

    // With 64, some shards have no seed.
    for of in [1, 3, 64] {
        for number in 1..=of {
            assert!(sweep(&format!("--shard {number}/{of} --jobs 2 --out of{of}")).code < 2);
        }
        let merged = folder.verbsim(&format!("merge of{of} --json --out m{of} --junit m.xml"));
        assert_eq!(merged.exits(1).stdout, whole.stdout);
        assert_eq!(folder.files(&format!("m{of}/failures")), folder.files("whole/failures"));
        assert_eq!(folder.read("m.xml"), folder.read("whole.xml"));
    }
    let unsaved = sweep("--jobs 3").stdout;
    assert_eq!(folder.verbsim("merge of3").stdout, unsaved);
    assert!(unsaved.contains("Add --out DIR") && !whole.stderr.contains("Add --out DIR"));
}

#[test]
fn merge_refuses_shards_that_do_not_make_one_sweep() {
    let folder = flaky();
    let shard = |file: &str, options: &str| {
        folder.write(file, folder.verbsim(&format!("sweep s.json --json {options}")).stdout);
    };
    shard("1", "--seeds 6 --shard 1/3");
    shard("2", "--seeds 6 --shard 2/3");
    shard("3", "--seeds 6 --shard 3/3");
    assert_eq!(folder.verbsim("merge 3 1 2 --json").json()["runs"], 6);
    folder.verbsim("merge 1 3").refuses("missing shard 2/3");
    folder.verbsim("merge 1 2 3 2").refuses("shard 2/3 is repeated");
    for (options, complaint) in [
        ("--seeds 9 --shard 3/3", "other --seeds"),
        ("--seeds 6 --shard 3/4", "another number of shards"),
        ("--seeds 6 --shard 3/3 --fault timing", "another scenario, or of other options"),
        ("--seeds 6 --shard 3/3 --strict", "another scenario, or of other options"),
        ("--seeds 6 --shard 3/3 --safety", "differs in --safety"),
        ("--seeds 6 --shard 3/3 --no-shrink", "differs in --no-shrink"),
        ("--seeds 6", "not a shard"),
    ] {
        shard("odd", options);
        folder.verbsim("merge 1 2 odd").refuses(complaint);
    }
    let third = String::from_utf8(folder.read("3")).unwrap();
    // Earlier releases did not say what a shard met, and then neither can the whole.
    let mut older: serde_json::Value = serde_json::from_str(&third).unwrap();
    assert!(older.as_object_mut().unwrap().remove("met").is_some());
    folder.write("older", older.to_string());
    let merged = folder.verbsim("merge 1 2 older --json").json();
    assert!(merged["runs"] == 6 && merged.get("met").is_none());
    for (text, complaint) in [
        (third.replacen("\"version\": 1", "\"version\": 2", 1), "only results of version 1"),
        (third.replacen("\"verbsim\": \"", "\"verbsim\": \"9", 1), "another release"),
        (third.replacen("\"runs\": 2", "\"runs\": 1", 1), "do not add up"),
        (third[..third.len() / 2].into(), "cut short"),
        (folder.verbsim("run s.json --json").stdout, "not a result of sweep --shard"),
    ] {
        folder.write("odd", text);
        folder.verbsim("merge 1 2 odd").refuses(complaint);
    }
    folder.verbsim("merge .").refuses("no shard-I-of-N.json");
}

#[test]
fn every_failure_replays_from_its_command_and_from_its_file() {
    for search in [
        "sweep s.json --seeds 60 --fault timing",
        "explore s.json --no-faults --flip packets --depth 2",
    ] {
        let folder = flaky();
        let results = folder.verbsim(&format!("{search} --json --out out")).exits(1).json();
        let failures = results["failures"].as_array().unwrap();
        for failure in failures {
            let replayed = folder.paste(&failure["replay"]).exits(1);
            assert!(replayed.stdout.contains(failure["failures"][0].as_str().unwrap()));
        }
        let reports = folder.verbsim("run out/failures --json").exits(1).json();
        assert_eq!(reports.as_array().unwrap().len(), failures.len());
        assert!(reports.as_array().unwrap().iter().all(|report| report["passed"] == false));
    }
}

#[test]
fn shrink_writes_a_file_only_for_a_seed_that_fails() {
    let folder = flaky();
    let results = folder.verbsim("sweep s.json --seeds 60 --json --no-shrink").json();
    let failure = &results["failures"][1];
    assert_eq!(failure["shrunk"], Value::Null);
    let shrink = format!("shrink s.json --seed {} --out", failure["seed"]);
    folder.verbsim(&format!("{shrink} small.json")).exits(0);
    let report = folder.verbsim("run small.json --json").exits(1).json();
    assert_eq!(report["workloads"]["rc"]["outcome"], "retry_exceeded");
    assert_eq!(report["fabric"]["dropped"], 2);

    folder.verbsim(&format!("{shrink} s.json")).refuses("would overwrite s.json");
    folder.verbsim(&format!("{shrink} no/small.json")).refuses("cannot write");
    folder.verbsim("shrink s.json --no-faults --out none.json").refuses("seed 1 passes");
    assert!(!folder.path("none.json").exists());
}

#[test]
fn junit_has_a_case_for_each_cause() {
    let folder = flaky();
    let xml = |options: &str, code| {
        folder.verbsim(&format!("sweep s.json --seeds 60 --junit j.xml {options}")).exits(code);
        String::from_utf8(folder.read("j.xml")).unwrap()
    };
    let failed = xml("--no-shrink", 1);
    assert!(failed.contains(r#"tests="2" failures="2""#) && failed.contains("flaky &lt;link&gt;"));
    assert!(xml("--no-faults", 0).contains(r#"tests="1" failures="0""#));
}

#[test]
fn bad_options_are_refused_before_any_run() {
    let folder = flaky();
    for (options, complaint) in [
        ("--jobs 1", "--seeds"),
        ("--seeds 0", "no seeds from 1 to 0"),
        ("--seeds 9..3", "no seeds from 9 to 3"),
        ("--seeds many", "should be a count"),
        ("--seeds 5 --shard 0/4", "count from 1"),
        ("--seeds 5 --shard 5/4", "count from 1"),
        ("--seeds 5 --jobs 0", "use 1 to"),
        ("--seeds 1000000000 --out s.json", "cannot write"),
        ("--seeds 1000000000 --junit no/j.xml", "cannot write"),
        ("--seeds 5 --junit s.json", "would overwrite"),
    ] {
        folder.verbsim(&format!("sweep s.json {options}")).refuses(complaint);
    }
    folder.verbsim("explore s.json --depth 0").refuses("--depth");
    folder.verbsim("explore s.json --flip links").refuses("packets, calls, timing");
}

#[test]
fn results_never_overwrite_the_scenario() {
    let folder = flaky();
    fs::create_dir(folder.path("failures")).unwrap();
    for (search, file) in [
        ("sweep --seeds 1", "sweep.json"),
        ("sweep --seeds 1 --shard 1/1", "shard-1-of-1.json"),
        ("sweep --seeds 1", "failures/seed-1-cause.json"),
        ("explore", "explore.json"),
    ] {
        fs::copy(folder.path("s.json"), folder.path(file)).unwrap();
        folder.verbsim(&format!("{search} {file} --out .")).refuses("may overwrite");
    }
    folder.verbsim("sweep s.json --seeds 1 --no-faults --out .").exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_ends_a_sweep_with_its_results_written() {
    let folder = flaky();
    let mut sweep = Command::new(VERBSIM);
    sweep.args("sweep s.json --seeds 1000000000 --shard 1/1 --jobs 2 --out out".split(' '));
    let mut sweep = sweep.current_dir(&folder.0).stdout(Stdio::null()).spawn().unwrap();
    // The jobs start after the signal is caught.
    while fs::read_dir(format!("/proc/{}/task", sweep.id())).unwrap().count() < 3 {
        assert_eq!(sweep.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(10));
    }
    folder.execute("sh", &["-c", &format!("kill -INT {}", sweep.id())]).exits(0);
    assert_eq!(sweep.wait().unwrap().code(), Some(1));

    let merged = folder.verbsim("merge out --json").exits(1).json();
    assert_eq!(merged["interrupted"], true);
    let left = merged["sweep"]["not_run"].as_array().unwrap();
    assert!(left.last().unwrap().as_str().unwrap().ends_with("..1000000000"));
}

#[test]
fn a_range_of_times_is_swept_and_shrunk_to_a_packet() {
    let folder = Folder::new();
    // Messages leave from about 0.6 ms to 2.6 ms, and one that meets the outage ends the connection.
    let stream = json!({
        "type": "rc", "client": "a", "server": "b", "messages": 20, "interval": "100us",
        "retry_count": 0, "ack_timeout": 8,
    });
    let cut = json!({ "type": "link_down", "host": "b", "at": "1ms .. 4ms", "for": "200us" });
    folder.write("s.json", json!({ "hosts": ["a", "b"], "workloads": [stream], "faults": [cut] }));
    let results = folder.verbsim("sweep s.json --seeds 40 --json").exits(1).json();
    assert!((10..30).contains(&results["failed"].as_u64().unwrap()), "{results:#}");
    let fault = &results["failures"][0]["shrunk"]["scenario"]["faults"][0];
    assert!(fault["at"].is_null() && fault["after"]["nth"].as_u64() > Some(3), "{results:#}");
    folder
        .execute(crate::VERBSIM, &["run", "s.json", "--fault=pause host=a at=2ms..1ms"])
        .refuses("ends before it begins");
}

#[test]
fn a_failed_run_and_its_sweep_give_the_reason_for_a_refused_call() {
    let folder = Folder::new();
    let small = json!({ "name": "a", "devices": [{ "name": "d", "limits": { "max_qp_wr": 16 } }] });
    let stream = json!({ "type": "rc", "client": "a", "server": "b" });
    folder.write("s.json", json!({ "hosts": [small, "b"], "workloads": [stream] }));
    let refused = &folder.verbsim("run s.json --json").exits(1).json()["refused_calls"][0];
    assert_eq!(
        json!([refused["host"], refused["errno"], refused["count"]]),
        json!(["a", "EINVAL", 1])
    );
    for command in ["run s.json", "sweep s.json --seeds 2"] {
        let summary = folder.verbsim(command).exits(1).stdout;
        assert!(summary.contains("create_qp gave EINVAL: max_send_wr 256 is above"), "{summary}");
    }
}
