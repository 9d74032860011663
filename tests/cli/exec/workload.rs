//! The `exec` workload among others, and under faults.

use serde_json::{Value, json};

use crate::fixture::Sandbox;

const SECOND: u64 = 1_000_000_000;

fn program(id: &str, host: &str, script: &str, more: Value) -> Value {
    let command = ["sh", "-c", script];
    let mut workload = json!({ "id": id, "type": "exec", "host": host, "command": command });
    workload.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    workload
}

fn whole_seconds(report: &Value, id: &str) -> u64 {
    report["workloads"][id]["finished_ns"].as_u64().unwrap() / SECOND
}

#[test]
fn programs_and_transports_take_turns_in_simulated_time() {
    let sandbox = Sandbox::new();
    let settings = json!({ "after": "bulk", "env": { "Code": 7 }, "cwd": "tmp", "status": 7 });
    let output = sandbox.run(json!({
        "timeout": "2h",
        "hosts": ["a", "b"],
        "workloads": [
            program("last", "b", "touch here; exit $Code", settings),
            { "id": "bulk", "type": "rc", "client": "a", "server": "b", "after": "first" },
            program("first", "a", "sleep 3600", json!({ "at": "5s" })),
        ],
        "expect": { "workloads.bulk.delivered": 100, "workloads.last.status": 7 },
    }));
    let report = output.passes();
    assert_eq!(["first", "bulk", "last"].map(|id| whole_seconds(&report, id)), [3605; 3]);
    assert!(sandbox.path("tmp/here").exists());
}

#[test]
fn a_background_program_must_outlast_the_rest_and_is_then_told_to_stop() {
    let sandbox = Sandbox::new();
    let run = |server: &str| {
        let server = program("server", "host1", server, json!({ "background": true }));
        let client = program("client", "host1", "sleep 5", json!({ "after": "server" }));
        sandbox.run(json!({ "hosts": 1, "workloads": [server, client] }))
    };
    let report = run("exec sleep 100").passes();
    assert_eq!(report["workloads"]["server"]["signal"], 15);
    assert_eq!(whole_seconds(&report, "server"), 5);
    let tidy = run("trap 'echo bye; exit 9' TERM; while :; do sleep 0.5; done");
    assert_eq!(tidy.stderr.lines().last(), Some("[host1/server] bye"));
    assert_eq!(tidy.passes()["workloads"]["server"]["status"], 9);
    let deaf = run("trap '' TERM; sleep 100").passes();
    assert!(deaf["simulated_ns"].as_u64().unwrap() < 100 * SECOND, "{deaf}");
    let early = run("sleep 1").fails();
    let outcomes = ["server", "client"].map(|id| &early["workloads"][id]["outcome"]);
    assert_eq!(outcomes, ["failed", "ok"]);
}

#[test]
fn a_crash_of_its_host_kills_a_program_and_a_restart_runs_it_anew() {
    let sandbox = Sandbox::new();
    let run = |crash: Value| {
        let script = "echo start; sleep 10; echo end";
        let workloads = [program("p", "a", script, json!({}))];
        sandbox.run(json!({ "hosts": ["a"], "workloads": workloads, "faults": [crash] }))
    };
    let crashed = run(json!({ "type": "crash", "host": "a", "at": "4s" }));
    assert!(crashed.stderr.starts_with("start\nFAIL"), "{}", crashed.stderr);
    assert_eq!(crashed.fails()["workloads"]["p"]["outcome"], "crashed");
    let restarted = run(json!({ "type": "crash", "host": "a", "at": "4s", "restart_after": "2s" }));
    assert_eq!(restarted.stderr, "start\nstart\nend\n");
    assert_eq!(whole_seconds(&restarted.passes(), "p"), 16);
}

#[test]
fn a_program_outlives_its_hosts_device() {
    let fault = "--fault=device_remove host=host1 at=1s";
    assert_eq!(whole_seconds(&Sandbox::new().exec(&[fault, "sleep 3"]).passes(), "host1"), 3);
}

#[test]
fn an_expected_signal_that_never_came_is_a_failure() {
    let sandbox = Sandbox::new();
    let run = |script| {
        let workloads = [program("p", "host1", script, json!({ "outcome": "any" }))];
        let expect = json!({ "workloads.p.signal": 6, "workloads.p.status": null });
        sandbox.run(json!({ "hosts": 1, "workloads": workloads, "expect": expect }))
    };
    assert_eq!(run("kill -ABRT $$").passes()["workloads"]["p"]["outcome"], "crashed");
    let failures =
        ["workloads.p.signal is null; expected 6", "workloads.p.status is 0; expected null"];
    assert_eq!(run("true").fails()["failures"], json!(failures));
}
