//! Signals from outside, such as Ctrl-C, which a terminal sends to a run's programs too.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::fixture::{Running, Sandbox, claims_replay, wait_until};

/// What `verbsim exec --json` prints when its group gets SIGINT while a script waits.
fn interrupted(sandbox: &Sandbox, options: &[&str], trap: &str) -> Value {
    let script = format!("{trap} : > ready; while :; do sleep 1; done");
    let mut command = sandbox.command("env");
    command.args(["--default-signal", "verbsim", "exec", "--json", "--timeout=10000h"]);
    let run =
        Running::start(command.args(options).args(["--", "sh", "-c", &script]).process_group(0));
    wait_until("the script runs", || sandbox.path("ready").exists());
    let kill = sandbox.command("sh").args(["-c", "kill -INT -$0", &run.id().to_string()]).status();
    assert!(kill.unwrap().success());
    run.finish().fails()
}

#[test]
fn what_ctrl_c_does_to_a_program_is_not_its_result() {
    for clock in ["--clock=virtual", "--clock=real"] {
        for trap in ["", "trap 'exit 0' INT;", "trap 'exit 7' INT;", "trap '' INT;"] {
            let sandbox = Sandbox::new();
            let report = interrupted(&sandbox, &[clock, "--junit=j.xml"], trap);
            assert_eq!(report["failures"], json!(["the run was interrupted"]), "{clock} {trap}");
            let program = &report["workloads"]["host1"];
            assert_eq!(program["outcome"], "interrupted");
            assert!(program["status"].is_null() && program["signal"].is_null(), "{program}");
            assert!(sandbox.read("j.xml").contains(r#"failures="0" errors="1""#));
        }
    }
}

#[test]
fn ctrl_c_fails_no_seed_of_a_sweep() {
    let results = interrupted(&Sandbox::new(), &["--seeds=4"], "");
    assert_eq!((&results["interrupted"], &results["runs"]), (&json!(true), &json!(0)));
}

/// A script that stalls in its first run, in a child if it `forks`, and passes in later ones.
fn stalling(sandbox: &Sandbox, options: &[&str], trap: &str, forks: bool) -> (Running, String) {
    let stall =
        format!("{trap} test -e ready || {{ : >ready; while :; do :; echo >/dev/null; done; }}");
    let script = if forks { format!("({stall}) || exit 3") } else { stall };
    let mut command = sandbox.command("verbsim");
    command.args(["exec", "--json", "--timeout=10000h"]).args(options);
    let run = Running::start(command.args(["--", "sh", "-c", &script]));
    wait_until("the script runs", || sandbox.path("ready").exists());
    let mut program = run.id().to_string();
    while let Some(child) = youngest_child(&program) {
        program = child;
    }
    (run, program)
}

fn youngest_child(pid: &str) -> Option<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    lists.collect::<String>().split_whitespace().last().map(Into::into)
}

fn kill(sandbox: &Sandbox, script: &str) {
    Running::start(sandbox.command("sh").args(["-ec", script])).finish().exits(0);
}

#[test]
fn a_run_whose_program_is_killed_from_outside_does_not_claim_to_replay() {
    for (signal, forks) in [(9, false), (15, false), (9, true), (15, true)] {
        let sandbox = Sandbox::new();
        let (run, program) = stalling(&sandbox, &[], "", forks);
        kill(&sandbox, &format!("kill -{signal} {program}"));
        let report = run.finish().json();
        assert_eq!((&report["passed"], &report["replayable"]), (&json!(false), &json!(false)));
        let why = report["not_replayable_because"].as_str().unwrap();
        // In a container, the lack of a namespace is the first reason.
        let is_named = why.ends_with(&format!("signal {signal} from outside the run"));
        assert!(is_named || !claims_replay(&report), "{why}");
    }
}

#[test]
fn a_run_whose_programs_kill_each_other_replays() {
    let script = "sleep 9 & kill $!; sleep 9 & kill -9 $!; wait; timeout -s INT 1 sleep 9
        sh -c 'setpriv --pdeathsig KILL sleep 9 & sleep 1'; sleep 1; kill -9 $$";
    let report = Sandbox::new().verbsim(&["exec", "--json", "--", "sh", "-c", script]).json();
    assert_eq!(report["workloads"]["host1"]["signal"], 9);
    claims_replay(&report);
}

#[test]
fn a_sweep_repeats_a_run_whose_program_is_killed_from_outside() {
    let sandbox = Sandbox::new();
    let (run, program) = stalling(&sandbox, &["--seeds=2", "-j1"], "", false);
    kill(&sandbox, &format!("kill {program}"));
    assert_eq!(run.finish().passes()["runs"], 2);
}

#[test]
fn a_signal_that_a_program_catches_first_fails_no_stored_seed() {
    let (sandbox, options) = (Sandbox::new(), ["--seeds=2", "-j1", "--out=out"]);
    let (run, program) = stalling(&sandbox, &options, "trap 'exit 7' TERM;", false);
    let await_end = format!("while test -e /proc/{program}; do :; done");
    kill(&sandbox, &format!("kill {program}; {await_end}; sleep 0.02; kill {}", run.id()));
    let results = run.finish().fails();
    assert_eq!((&results["interrupted"], &results["runs"]), (&json!(true), &json!(0)));
}

#[test]
fn a_sweep_that_is_killed_as_it_starts_a_program_leaves_no_process() {
    let sandbox = Sandbox::new();
    for delay in 50..80 {
        let words = ["exec", "--seeds=999999", "-j1", "--", "true"];
        let _sweep = Running::start(sandbox.command("verbsim").args(words));
        std::thread::sleep(std::time::Duration::from_millis(delay));
    }
    let folder = sandbox.path(".").canonicalize().unwrap();
    wait_until("no process is left in its folder", || {
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        !processes.any(|it| fs::read_link(it.path().join("cwd")).is_ok_and(|cwd| cwd == folder))
    });
}
