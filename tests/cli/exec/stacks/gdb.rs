//! `--debug`.

use super::{built, line, run};
use crate::fixture::{Sandbox, claims_replay};

/// What gdb said. The run must be the one that there is without it.
#[track_caller]
fn debug(sandbox: &Sandbox, bug: &str, options: &[&str], commands: &[&str]) -> String {
    let plain = run(sandbox, bug, options);
    sandbox.write("commands", commands.join("\n"));
    let debugs = ["--debug", "host2", "--gdb", "-nx -batch -x commands"];
    let output = run(sandbox, bug, &[options, &debugs].concat());
    let report = output.json();
    assert!(!output.stderr.contains("Error in sourced command file"), "{output:?}");
    assert_eq!(output.stderr.matches("client runs").count(), 1, "{output:?}");
    assert_eq!(output.code, plain.code, "{output:?}");
    if claims_replay(&report) {
        assert_eq!(report["trace_hash"], plain.json()["trace_hash"], "{output:?}");
        let laps = |text: &str| {
            Vec::from_iter(text.lines().filter(|it| it.contains("] lap ")).map(String::from))
        };
        assert_eq!(laps(&output.stderr), laps(&plain.stderr));
    }
    output.stderr
}

#[track_caller]
fn assert_says(said: &str, phrases: &[&str]) {
    phrases.iter().fold(said, |rest, phrase| {
        rest.split_once(phrase).unwrap_or_else(|| panic!("no {phrase:?} in its place in {said}")).1
    });
}

#[test]
#[ignore = "needs gdb and libibverbs-dev"]
fn it_stops_at_a_finding_a_crash_and_a_hang() {
    let sandbox = built(&["-g"]);
    let said = debug(&sandbox, "deregistered", &[], &["continue", "backtrace", "continue"]);
    assert_says(&said, &["error memory_deregistered", &line("MAIN"), "exited with code 01"]);
    if claims_replay(&run(&sandbox, "none", &[]).json()) {
        let said = debug(&sandbox, "key", &[], &["run", "up 2", "print size"]);
        assert_says(
            &said,
            &["error bad_local_key", "ibv_post_send(end->qp", &line("OVERRUNS"), "$1 = 40"],
        );
    }
    let said = debug(&sandbox, "segv", &[], &["continue", "continue"]);
    assert_says(&said, &["received signal SIGSEGV", "FAULTS", "terminated with signal SIGSEGV"]);
    let said = debug(&sandbox, "hang", &[], &["continue", "thread apply all backtrace"]);
    assert_says(&said, &["the run hangs", "POLLS", &line("LOCKS")]);
}

#[test]
#[ignore = "needs gdb and libibverbs-dev"]
fn breakpoints_and_steps_in_threads_leave_the_run_as_it_was() {
    let sandbox = built(&["-g"]);
    let [counts, spins] = ["COUNTS", "SPINS"].map(|word| format!("break {}", line(word)));
    let commands = [
        &*counts,
        "continue",
        "shell sleep 0.1",
        "next",
        "print lap",
        "thread apply all backtrace",
        "next",
        "stepi 200",
        "continue",
        "continue",
        "next",
        "delete",
        "continue",
    ];
    for options in [&[][..], &["--fault", "schedule", "--seed", "3"]] {
        let said = debug(&sandbox, "threads", options, &commands);
        assert_says(
            &said,
            &["hit Breakpoint 1", "$1 = 0", "in work_in_threads", "exited normally"],
        );
    }
    // The other threads must run while gdb steps this one round its loop.
    let said =
        debug(&sandbox, "threads", &[], &[&spins, "continue", "delete", "next", "print flag"]);
    assert_says(&said, &["SPINS", "JOINS", "$1 = 1"]);
}

#[test]
#[ignore = "needs gdb and libibverbs-dev"]
fn a_program_with_effects_runs_once_and_a_change_is_owned_up_to() {
    let sandbox = built(&["-g"]);
    let said = debug(&sandbox, "deregistered LOG=log", &[], &["continue"]);
    assert_says(&said, &["error memory_deregistered", &line("DEREGISTERS")]);
    assert_eq!(sandbox.read("log"), "a run\na run\n", "once with gdb, and once without");

    let changes = "-nx -batch -ex 'break client' -ex continue -ex 'print is(\"none\")'";
    let output = run(&sandbox, "none", &["--debug", "host2", "--gdb", changes]).exits(0);
    assert_says(&output.stderr, &["$1 = true"]);
    assert_eq!(output.json()["replayable"], false);
}

#[test]
fn what_cannot_be_debugged_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.exec(&["--debug", "host9", "true"]).refuses("no such host; the run has host1");
    sandbox.exec(&["--debug", "host1", "--seeds", "2", "true"]).refuses("for one run");
    sandbox.exec(&["--debug", "host1", "--clock", "real", "true"]).refuses("cannot stand still");
    sandbox.exec(&["--debug", "host1", "--gdb", "'", "true"]).refuses("a quote is not closed");
    let mut command = sandbox.command("verbsim");
    command.env("PATH", sandbox.path("bin")).args(["exec", "--debug", "host1", "/bin/true"]);
    let output = crate::fixture::Running::start(&mut command).finish().exits(3);
    assert!(output.stderr.contains("cannot start gdb"), "{output:?}");
}
