//! Sweeping, exploring and shrinking runs of unmodified programs.

use serde_json::{Value, json};

use crate::cm::compiled;
use crate::fixture::{Sandbox, claims_replay};

fn only_failure(results: &Value) -> &Value {
    let [failure] = &results["failures"].as_array().unwrap()[..] else { panic!("{results:#}") };
    failure
}

#[test]
fn a_sweep_shows_only_the_end_of_the_output_of_one_run() {
    let script = "seq 1000; echo \"process $$ gives up\" >&2; exit 3";
    let output = Sandbox::new().exec(&["--seeds", "4", "--", "sh", "-c", script]).exits(1);
    assert!(output.stderr.lines().count() < 40, "{}", output.stderr);
    let results = output.json();
    let failure = only_failure(&results);
    assert_eq!(failure["runs"], 4);
    let cause = failure["cause"].as_str().unwrap();
    assert!(cause.ends_with("exited with status 3: process # gives up"), "{cause}");
    let tail = failure["output"].as_object().unwrap().values().next().unwrap();
    assert!(tail.as_array().unwrap().contains(&json!("1000")), "{tail}");
    assert_eq!(failure["shrunk"]["size"], 0);
}

#[test]
fn a_failure_that_does_not_repeat_is_reported_and_not_shrunk() {
    let once = "test -e seen || { : > seen; exit 1; }";
    let results = Sandbox::new().exec(&["--seeds", "3", "-j", "1", "--", "sh", "-c", once]).fails();
    let failure = only_failure(&results);
    assert_eq!((&failure["seeds"], &failure["shrunk"]), (&json!([1]), &Value::Null));
    assert!(failure["not_shrunk_because"].as_str().unwrap().contains("run again"), "{failure}");
}

#[test]
fn a_program_that_cannot_start_fails_a_sweep_for_safety_and_its_server_is_not_blamed() {
    let options = ["--seeds", "3", "--safety", "--fault", "loss", "--fault", "timing"];
    let results = Sandbox::new().exec(&[&options[..], &["sleep 9999", "false"]].concat()).fails();
    assert_eq!([&results["failed"], &results["excused"]], [3, 0]);
    assert_eq!(only_failure(&results)["cause"], "workload host2 exited with status 1");
}

#[test]
fn runs_by_the_real_clock_are_marked() {
    let results = Sandbox::new().exec(&["--seeds", "2", "--clock", "real", "--", "false"]).fails();
    assert_eq!(results["not_replayable"], 2);
    assert!(only_failure(&results)["not_replayable_because"].is_string());
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn parallel_runs_share_a_tcp_port_and_give_what_one_job_gives() {
    let sandbox = Sandbox::new();
    let [one, four] = ["1", "4"].map(|jobs| {
        let options = ["--seeds", "8", "--jobs", jobs, "--fault", "loss rate=0.05"];
        let programs = ["ibv_rc_pingpong -n 20", "ibv_rc_pingpong -n 20 host1"];
        sandbox.exec(&[&options[..], &programs].concat()).passes()
    });
    if claims_replay(&sandbox.exec(&["true"]).passes()) {
        assert_eq!(one, four);
    }
    assert!(one["fault_hits"]["loss1"].as_u64().unwrap() > 0);
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn exploring_finds_a_crash_and_a_leak_in_error_paths_and_excuses_a_clean_exit() {
    let sandbox = compiled(include_str!("error_paths.c"));
    let explore = |command: &str| {
        let workload = json!({ "id": "it", "type": "exec", "host": "host1", "command": command });
        sandbox.write("s.json", json!({ "hosts": 1, "workloads": [workload] }));
        sandbox.verbsim(&["explore", "s.json", "--json"])
    };

    let careful = explore("program carefully").passes();
    assert!(careful["excused"].as_u64().unwrap() >= 4, "{careful:#}");

    let results = explore("program").fails();
    let failures = results["failures"].as_array().unwrap();
    let causes: Vec<_> = failures.iter().map(|failure| &failure["cause"]).collect();
    let crash = "after ibv_alloc_pd failed, workload it was killed by signal 11";
    assert_eq!(causes, [crash, "after ibv_create_cq failed, leak (ibv_alloc_pd)"]);
    for failure in failures {
        assert_eq!(failure["shrunk"]["size"], 1);
        sandbox.run(failure["shrunk"]["scenario"].clone()).fails();
        // The file passes once the program is mended, although the call still fails.
        let mut file = failure["shrunk"]["scenario"].clone();
        file["workloads"][0]["command"] = json!("program carefully");
        sandbox.run(file).passes();
    }
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn a_peer_that_gives_up_excuses_only_a_program_that_may_be_waiting_for_it() {
    let sandbox = compiled(include_str!("hangs.c"));
    let search = |how: &str, command: &[&str]| {
        let it =
            json!({ "id": "it", "type": "exec", "host": "host1", "command": ["program", how] });
        let peer = json!({ "id": "peer", "type": "exec", "host": "host2", "command": "false" });
        let excuse = json!({ "type": "sm_restart" });
        sandbox.write("s.json", json!({ "hosts": 2, "workloads": [it, peer], "faults": [excuse] }));
        sandbox.verbsim(&[command, &["s.json", "--safety", "--json"]].concat())
    };
    let sweep = ["sweep", "--seeds", "1"];
    assert_eq!(search("wait", &sweep).passes()["excused"], 1);
    for how in ["lock", "spin", "crowd"] {
        let results = search(how, &sweep).fails();
        assert_eq!(only_failure(&results)["cause"], "workload it ended timeout", "{how}");
    }
    let results = search("on-error", &["explore", "--flip", "calls"]).fails();
    let cause = "after ibv_get_device_list failed, workload it ended timeout";
    assert_eq!(results["failures"][0]["cause"], cause);
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn a_fault_that_a_program_injects_keeps_its_draws_in_the_shrunk_file() {
    // The cause includes the last line of standard error, which spells out the draws.
    let script = "verbsim fault 'fail_call rate=0.3' >/dev/null
        for i in $(seq 12); do ibv_devices >/dev/null 2>&1 && printf o || printf x; done >&2
        echo >&2; exit 1";
    let sandbox = Sandbox::new();
    let options = ["--seeds", "1", "--fault", "fail_call rate=0.3 at=100s"];
    let results = sandbox.exec(&[&options[..], &["--", "sh", "-c", script]].concat()).fails();
    let shrunk = &only_failure(&results)["shrunk"];
    assert_eq!(shrunk["size"], 0, "{results:#}");
    let [fault] = &shrunk["scenario"]["faults"].as_array().unwrap()[..] else {
        panic!("{shrunk:#}")
    };
    assert_eq!([&fault["id"], &fault["only"]], [&json!("fail_call1"), &json!([])]);
    let replay = sandbox.run(shrunk["scenario"].clone()).fails();
    assert_eq!(replay["findings"], json!([]));
}

#[test]
fn runs_that_share_files_go_one_at_a_time() {
    let work = "for n in $(seq 20); do env true; done";
    for script in [
        format!("test ! -e made || exit 3; {work}; set -C; echo >made; {work}; rm made"),
        format!("test -z \"$(ls | grep made)\" || exit 3; {work}; touch made; {work}; rm made"),
        format!("flock -n . sh -c '{work}'"),
    ] {
        Sandbox::new().exec(&["--seeds=8", "--jobs=4", "--", "sh", "-ec", &script]).passes();
    }
}
