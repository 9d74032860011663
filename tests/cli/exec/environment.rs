//! The variables in a shrunk scenario.

use serde_json::{Value, json};

use crate::fixture::{Output, Running, Sandbox};

fn with(sandbox: &Sandbox, variables: &[(&str, &str)], args: &[&str]) -> Output {
    Running::start(sandbox.command("verbsim").envs(variables.iter().copied()).args(args)).finish()
}

/// Shrinks the failure of these commands into `small.json`, and gives the summary of that.
fn shrink(sandbox: &Sandbox, variables: &[(&str, &str)], commands: &[&str]) -> Value {
    with(sandbox, variables, &[&["exec", "--save", "whole.json"], commands].concat()).exits(1);
    let args = ["shrink", "--json", "whole.json", "--out", "small.json"];
    with(sandbox, variables, &args).passes()["failures"][0]["shrunk"].take()
}

#[test]
fn only_the_variables_that_the_failure_needs_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("test.sh", r#"[ "$MODE$DEPTH" != eager4 ]"#);
    let inherited = [("MODE", "eager"), ("EDITOR", "unrelated-1"), ("CI_TOKEN", "unrelated-2")];
    let commands = ["true", "DEPTH=4 NOTE=unrelated-3 sh test.sh"];
    let shrunk = shrink(&sandbox, &inherited, &commands);
    assert_eq!(shrunk["variables"], json!(["DEPTH", "MODE"]));
    let programs = &shrunk["scenario"]["workloads"];
    assert_eq!(programs[0]["env"], Value::Null);
    assert_eq!(programs[1]["env"], json!({ "DEPTH": "4", "MODE": "eager" }));
    let file = sandbox.read("small.json");
    assert!(!file.contains("unrelated") && !file.contains("PATH"), "{file}");
    sandbox.verbsim(&["run", "small.json"]).exits(1);
}

#[test]
fn a_secret_that_must_only_be_set_gets_another_value() {
    let sandbox = Sandbox::new();
    let shrunk = shrink(&sandbox, &[("API_KEY", "hunter")], &["sh -c '[ -z \"$API_KEY\" ]'"]);
    assert_eq!(shrunk["scenario"]["workloads"][0]["env"], json!({ "API_KEY": "placeholder" }));
    sandbox.verbsim(&["run", "small.json"]).exits(1);
}

#[test]
fn a_secret_whose_value_matters_is_named_and_left_out() {
    let sandbox = Sandbox::new();
    sandbox.write("test.sh", "echo refused $DB_PASSWORD >&2; exit 1");
    let shrunk = shrink(&sandbox, &[], &["DB_PASSWORD=hunter sh test.sh"]);
    assert_eq!(shrunk["withheld"], json!(["DB_PASSWORD"]));
    let file = sandbox.read("small.json");
    assert!(file.contains("set DB_PASSWORD") && !file.contains("hunter"), "{file}");
}

#[test]
fn a_variable_that_names_a_folder_is_never_unset() {
    let sandbox = Sandbox::new();
    sandbox.write("test.sh", r#"echo "${OUT:-unset}" >> seen; exit 1"#);
    let shrunk = shrink(&sandbox, &[("OUT", "bin")], &["sh test.sh"]);
    assert_eq!(shrunk["variables"], Value::Null);
    let seen = sandbox.read("seen");
    assert!(seen.contains("/tmp/verbsim-") && !seen.contains("unset"), "{seen}");
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_variable_without_which_the_fault_is_never_met_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("test.sh", r#"[ "$READY" ] && sleep 2 && verbsim rsh host2 true 2>&- || exit 1"#);
    let commands = ["--hosts", "2", "--fault", "crash host=host2 at=1s", "sh test.sh"];
    assert_eq!(shrink(&sandbox, &[("READY", "1")], &commands)["variables"], json!(["READY"]));
}
