//! Programs that misbehave, and runs that are cut short.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{Output, Running, Sandbox, is_root, wait_until};
use crate::guest;

/// A server and its client, beside a transport that is at work before and after them.
fn with_bystander(server: &str) -> Output {
    guest::sandbox().run(json!({
        "hosts": ["a", "b"],
        "workloads": [
            { "id": "server", "type": "exec", "host": "a", "command": guest::command(server) },
            { "id": "client", "type": "exec", "host": "b", "command": guest::command("client") },
            { "type": "rc", "client": "a", "server": "b", "interval": "50ms" },
        ],
    }))
}

fn outcomes(report: &Value) -> [&Value; 3] {
    ["server", "client", "rc"].map(|id| &report["workloads"][id]["outcome"])
}

#[test]
fn a_program_that_dies_fails_alone_and_its_peer_is_disconnected() {
    assert_eq!(outcomes(&with_bystander("server").passes()), ["ok"; 3]);
    for (server, signal) in [("aborting_server", 6), ("killed_server", 9)] {
        let output = with_bystander(server);
        let complaint = "[b] the connection ended: the peer disconnected";
        assert!(output.stderr.contains(complaint), "{}", output.stderr);
        let report = output.fails();
        assert_eq!(outcomes(&report), ["crashed", "failed", "ok"]);
        assert_eq!(report["workloads"]["server"]["signal"], signal);
    }
}

#[test]
fn a_program_that_scribbles_on_shared_memory_fails_alone() {
    let output = with_bystander("scribbling_server");
    assert!(output.stderr.contains("scribbling over"), "{output:?}");
    assert!(!output.stderr.contains("over 0 mappings"), "{output:?}");
    let report = output.fails();
    let [server, _, bystander] = outcomes(&report);
    assert!(server != "ok" && bystander == "ok", "{report:#}");
}

#[test]
fn a_hang_says_who_waits_for_what() {
    let reader = "sh -c 'mkfifo pipe; exec cat pipe'";
    let report = guest::sandbox().exec(&[&guest::command("server"), reader]).fails();
    assert_eq!(report["workloads"]["host2"]["outcome"], "timeout");
    let failures = report["failures"].to_string();
    for part in ["host1's guest", "host2's cat"] {
        assert!(failures.contains(part), "{failures}");
    }
    assert!(!failures.contains("alarm"), "{failures}");
}

#[test]
fn two_hosts_share_a_port_and_each_lists_its_own_sockets() {
    let wildcard = guest::command("wildcard");
    let output = guest::sandbox().exec(&[&wildcard, &wildcard]).exits(0);
    for host in ["host1", "host2"] {
        let prefix = format!("[{host}] bound ");
        let bound = output.stderr.lines().filter_map(|line| line.strip_prefix(&prefix));
        let six = format!("{:032}:48A9", 0);
        let expected = ["00000000:48A8", "00000000:8000", "00000000:48A8", &six, &six];
        assert_eq!(bound.collect::<Vec<_>>(), expected, "{output:?}");
    }
}

fn entries(folder: impl AsRef<Path>) -> BTreeSet<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Every process whose working directory is the sandbox.
fn processes(sandbox: &Sandbox) -> Vec<PathBuf> {
    let home = sandbox.path("").canonicalize().unwrap();
    let is_here = |process: &PathBuf| process.join("cwd").read_link().is_ok_and(|cwd| cwd == home);
    entries("/proc").into_iter().filter(is_here).collect()
}

/// Starts a run that would last for days. One of its processes leaves the session, and one ignores
/// polite signals.
fn endless(sandbox: &Sandbox, clock: &str) -> Running {
    let script = "setsid sh -c 'touch left; exec sleep 9999999' &
        (trap '' INT TERM HUP; touch deaf; exec sleep 9999999) &
        cat /proc/$$/environ > environ; touch ready
        until [ -e stop ]; do sleep 0.01; done";
    let mut command = sandbox.command("env");
    command.args(["--default-signal", "verbsim", "exec", "--json", "--timeout=1000h", "--clock"]);
    let run = Running::start(command.args([clock, "--", "sh", "-c", script]).process_group(0));
    let marks = ["left", "deaf", "ready"].map(|name| sandbox.path(name));
    wait_until("all have started", || marks.iter().all(|mark| mark.exists()));
    run
}

#[test]
fn nothing_outlives_verbsim_however_it_ends() {
    // A terminal sends Ctrl-C to the whole group.
    for ending in ["touch stop", "kill -INT -$0", "kill -TERM $0", "kill -KILL $0"] {
        for clock in ["virtual", "real"] {
            let (sandbox, shared_memory) = (Sandbox::new(), entries("/dev/shm"));
            let run = endless(&sandbox, clock);
            assert!(processes(&sandbox).len() >= 4);
            let end = sandbox.command("sh").args(["-c", ending, &run.id().to_string()]).status();
            assert!(end.unwrap().success());
            assert_eq!(run.finish().code == Some(0), ending == "touch stop", "{ending}");
            wait_until(&format!("none is left after {ending}"), || processes(&sandbox).is_empty());
            assert_eq!(entries(sandbox.path("tmp")), BTreeSet::new());
            assert_eq!(entries("/dev/shm"), shared_memory);
        }
    }
}

#[test]
#[ignore = "needs root or sudo, to be a second user"]
fn another_user_cannot_join_a_run() {
    let sandbox = Sandbox::new();
    let run = endless(&sandbox, "real");
    let environ = sandbox.read("environ");
    for args in [&["fault", "crash host=host1"][..], &["on", "host1", "--", "touch", "joined"]] {
        let mut stranger = Command::new(if is_root() { "env" } else { "sudo" });
        stranger.args(["setpriv", "--reuid=65533", "--regid=65533", "--clear-groups", "env", "-i"]);
        stranger.args(environ.split_terminator('\0')).arg("verbsim").args(args);
        let output = Running::start(stranger.current_dir(sandbox.path(""))).finish();
        assert!(output.code != Some(0) && output.stderr.contains("verbsim"), "{output:?}");
    }
    sandbox.write("stop", "");
    assert_eq!(run.finish().passes()["faults"], json!({}));
    assert!(!sandbox.path("joined").exists());
}

#[test]
fn the_real_clock_runs_programs_and_promises_no_replay() {
    let (server, client) = (guest::command("server"), guest::command("client"));
    let output = guest::sandbox().exec(&["--clock=real", &server, &client]);
    assert!(output.stderr.contains("[host2] echoed 20"), "{output:?}");
    let report = output.passes();
    assert_eq!(report["replayable"], false);
    assert!(report["not_replayable_because"].as_str().unwrap().contains("clock"), "{report}");
}

#[test]
fn a_server_that_crashes_as_it_shuts_down_has_not_passed() {
    let run = |ending| {
        let server = format!("sh -c 'trap \"{ending}\" TERM; sleep 100 & wait'");
        Sandbox::new().exec(&["--background=1", &server, "true"])
    };
    run("exit 1").passes();
    assert_eq!(run("kill -SEGV $$").fails()["workloads"]["host1"]["outcome"], "crashed");
}
