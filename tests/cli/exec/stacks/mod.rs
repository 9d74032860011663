//! Where a failure is in the program's source.

mod gdb;

use std::process::Command;

use serde_json::Value;

use crate::fixture::{Output, Running, Sandbox, claims_replay};

const SOURCE: &str = include_str!("bugs.c");

fn built(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("bugs.c", SOURCE);
    sandbox.write("gallery.h", include_str!("../../../gallery/c/gallery.h"));
    let mut cc = Command::new("cc");
    cc.args(flags).args(["-o", "bin/bugs", "bugs.c", "-libverbs", "-pthread"]);
    let output = cc.current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    sandbox
}

/// The place of the line with this word in its comment.
fn line(word: &str) -> String {
    let index = SOURCE.lines().position(|line| line.ends_with(&format!("/* {word} */")));
    format!("bugs.c:{}", index.unwrap() + 1)
}

fn run(sandbox: &Sandbox, bug: &str, options: &[&str]) -> Output {
    let client = format!("BUG={bug} bugs host1");
    sandbox.exec(&[options, &["--timeout", "5s", "--allow", "leak", "bugs", &client]].concat())
}

/// The report of a failure. A machine that cannot replay takes the stacks in the run itself.
fn failure(sandbox: &Sandbox, bug: &str) -> Value {
    let report = run(sandbox, bug, &[]).fails();
    if claims_replay(&report) { report } else { run(sandbox, bug, &["--stacks"]).fails() }
}

/// The frames in `bugs.c` must be those at these lines, and then `main`'s.
#[track_caller]
fn assert_at(holder: &Value, word: &str) {
    let frames = holder["stack"].as_array().unwrap_or_else(|| panic!("no stack in {holder:#}"));
    let own = frames.iter().filter(|it| it["file"] == "bugs.c" && it["function"] != "on_fault");
    let own = own.map(|it| format!("bugs.c:{} {}", it["line"], it["function"].as_str().unwrap()));
    let expected = [format!("{} client", line(word)), format!("{} main", line("MAIN"))];
    assert_eq!(Vec::from_iter(own), expected, "{holder:#}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_finding_has_the_call_at_fault_and_the_calls_that_led_to_it() {
    for level in ["-O0", "-O2"] {
        let sandbox = built(&["-g", level]);
        for (bug, rule, at, (what, other)) in [
            ("key", "bad_local_key", "OVERRUNS", ("registered", "REGISTERS")),
            ("deregistered", "memory_deregistered", "DEREGISTERS", ("posted", "POSTS")),
            ("twice", "use_after_destroy", "ENDS", ("destroyed", "DESTROYS")),
            ("unmapped", "memory_unmapped", "UNMAPS", ("registered", "REGISTERS")),
        ] {
            let report = failure(&sandbox, bug);
            let finding = &report["findings"][0];
            assert_eq!(
                (&finding["rule"], &finding["related"][0]["what"]),
                (&rule.into(), &what.into())
            );
            assert_at(finding, at);
            assert_at(&finding["related"][0], other);
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn causes_refusals_crashes_and_hangs_have_their_places() {
    let sandbox = built(&["-g"]);
    let report = failure(&sandbox, "key");
    assert_at(
        report["causes"].as_array().unwrap().iter().find(|it| it["status"] == 4).unwrap(),
        "OVERRUNS",
    );
    assert_at(&failure(&sandbox, "refused")["refused_calls"][0], "REFUSED");
    for (bug, signal, at) in [
        ("segv", "SIGSEGV", "FAULTS"),
        ("handled", "SIGABRT", "FAULTS"),
        ("abort", "SIGABRT", "ABORTS"),
        ("fpe", "SIGFPE", "DIVIDES"),
    ] {
        let report = failure(&sandbox, bug);
        assert_eq!(report["causes"][0]["signal"], signal, "{report:#}");
        assert_at(&report["causes"][0], at);
    }
    let report = run(&sandbox, "hang", &[]).fails();
    assert_at(&report["waits"][0], "POLLS");
    let locks = format!("lock that another thread holds; at {} in contend", line("LOCKS"));
    assert!(report["failures"].to_string().contains(&locks), "{report:#}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_replay_repeats_no_output_and_no_effect() {
    let sandbox = built(&["-g"]);
    let plain = run(&sandbox, "key", &[]);
    assert_eq!(plain.stderr.matches("client runs").count(), 1, "{plain:?}");

    let unexplained = run(&sandbox, "key LOG=log", &[]).fails();
    assert_eq!(sandbox.read("log"), "a run\n");
    assert_eq!(unexplained["findings"][0].get("stack"), None);
    let why = unexplained["no_stacks_because"].as_str().unwrap();
    assert!(why.starts_with("host2's bugs changes log") && why.contains("--stacks"), "{why}");

    let explained = run(&sandbox, "key LOG=log", &["--stacks"]).fails();
    assert_eq!(sandbox.read("log"), "a run\na run\n");
    assert_at(&explained["findings"][0], "OVERRUNS");
    assert!(!claims_replay(&explained) || explained["trace_hash"] == unexplained["trace_hash"]);

    sandbox.write("input", "one\ntwo\n");
    let script = "read word; bugs & sleep 1; BUG=key verbsim on host2 -- bugs host1";
    let line = format!("verbsim exec --json --hosts 2 -- sh -c '{script}'; cat");
    let mut shell = sandbox.command("sh");
    let output = Running::start(shell.args(["-c", &format!("({line}) < input")])).finish();
    assert!(
        output.stdout.contains("reads standard input") && output.stdout.ends_with("\ntwo\n"),
        "{output:?}"
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_replay_that_is_another_run_gives_no_stack() {
    let sandbox = built(&["-g"]);
    // A sweep replays whatever its programs do, and this one does otherwise the second time.
    sandbox.write("varies", "[ -e seen ] && export BUG=refused; touch seen; exec bugs host1");
    let results =
        sandbox.exec(&["--seeds", "1", "--no-shrink", "bugs", "BUG=key sh varies"]).fails();
    let failure = results["failures"][0].to_string();
    assert!(failure.contains("bad_local_key") && !failure.contains("bugs.c:"), "{failure}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_text_junit_the_page_and_a_sweep_show_the_line() {
    let sandbox = built(&["-g"]);
    let place = format!("{} in client", line("DEREGISTERS"));
    let output =
        run(&sandbox, "deregistered", &["--stacks", "--junit", "j.xml", "--html", "p.html"]);
    let headline = format!("ibv_dereg_mr at {}: ", line("DEREGISTERS"));
    assert!(output.stderr.contains(&headline) && output.stderr.contains(&place), "{output:?}");
    assert!(sandbox.read("j.xml").contains(&place) && sandbox.read("p.html").contains(&headline));
    if claims_replay(&output.json()) {
        let results = run(&sandbox, "deregistered", &["--seeds", "2", "--no-shrink"]).fails();
        assert!(
            results["failures"][0]["failures"][0].as_str().unwrap().contains(&place),
            "{results:#}"
        );
    }

    let stripped = failure(&built(&["-s"]), "segv");
    let frame = &stripped["causes"][0]["stack"][0];
    assert_eq!((&frame["binary"], &frame["function"]), (&"bugs".into(), &Value::Null));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn address_sanitizer_runs_and_reports() {
    let sandbox = built(&["-g", "-fsanitize=address"]);
    let clean = run(&sandbox, "threads", &[]).passes();
    assert!(!claims_replay(&clean) || run(&sandbox, "threads", &[]).passes() == clean);
    for (bug, report, at) in [("freed", "heap-use-after-free", "READS"), ("segv", "SEGV", "FAULTS")]
    {
        let output = run(&sandbox, bug, &[]).exits(1);
        let mut summaries = output.stderr.lines().filter(|it| it.starts_with("[host2] SUMMARY"));
        let summary = summaries.next().unwrap_or_else(|| panic!("{output:?}"));
        assert!(summary.contains(report) && summary.contains(&line(at)), "{summary}");
    }
    assert_at(&failure(&sandbox, "key")["findings"][0], "OVERRUNS");
}

#[test]
#[ignore = "needs rdmacm-utils"]
fn a_program_that_is_terminated_ends_at_the_same_time_when_stacks_are_taken() {
    let sandbox = Sandbox::new();
    let script = "rdma_server & sleep 0.001; kill $!; wait $!; test $? = 143";
    let [plain, watched] = [&[][..], &["--stacks"]]
        .map(|options| sandbox.exec(&[options, &["--", "sh", "-c", script]].concat()).passes());
    assert!(!claims_replay(&plain) || plain["trace_hash"] == watched["trace_hash"]);
}
