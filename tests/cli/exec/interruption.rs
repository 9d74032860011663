//! Ctrl-C, which a terminal sends to a run's programs too.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::fixture::{Running, Sandbox, wait_until};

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
