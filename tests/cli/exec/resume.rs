//! Sweeps that are cut short, and shards whose inputs differ.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{Output, Running, Sandbox, wait_until};

/// It uses a file in each way. Its log counts the runs, and half of them fail.
const SCRIPT: &str = r#"
    . ./settings; test -e flag; test -s seen; readlink link; echo cases/* >/dev/null; chmod u+r settings
    scratch=$(mktemp); read -r line <"$scratch"; rm "$scratch"
    ln -sf behind way; read -r line <way; rm way; sed -i s/zz/y/ edited
    echo >>log/runs
    read -r id </proc/sys/kernel/random/uuid; case $id in [0-7]*) exit 1; esac"#;

/// Settings with which the third run of all never ends.
const STALLS: &str = r#"echo 'test $(stat -c %s log/runs) != 2 || { echo >>log/runs; exec yes >/dev/null; }' >settings
    : >log/runs"#;

const SWEEP: &str = "exec --json --seeds 8 -j 1 --no-shrink --out out";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("text", SCRIPT);
    sandbox.shell(
        "cp text test.sh; mkdir cases log; : >cases/a; : >seen; echo >behind; echo >edited; ln -s a link; echo x=1 >settings; cp /bin/sh bin/shell",
    );
    sandbox
}

impl Sandbox {
    fn shell(&self, script: &str) {
        Running::start(self.command("sh").args(["-ec", script])).finish().exits(0);
    }

    fn sweep(&self, more: &str) -> Command {
        let mut command = self.command("verbsim");
        command.args(format!("{SWEEP} {more} -- shell test.sh").split_whitespace());
        command
    }

    fn finish(&self, more: &str) -> Output {
        Running::start(&mut self.sweep(more)).finish()
    }

    fn runs(&self) -> u64 {
        fs::metadata(self.path("log/runs")).map_or(0, |it| it.len())
    }

    fn stored(&self, name: &str) -> u64 {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        let json: Value =
            serde_json::from_str(text.lines().next().unwrap_or("")).unwrap_or_default();
        json["runs"].as_u64().unwrap_or(0)
    }

    /// Leaves a sweep that would never have ended as Ctrl-C does, and gives its command.
    fn interrupted(&self) -> Command {
        let mut command = self.command("verbsim");
        command.args(SWEEP.replace("8", "1000000000").split(' ')).args(["--", "shell", "test.sh"]);
        self.interrupt(&mut command);
        assert!(self.stored("out/sweep.progress") > 0);
        command
    }

    fn interrupt(&self, command: &mut Command) -> Output {
        let (before, sweep) = (self.runs(), Running::start(command));
        wait_until("it has made some runs", || self.runs() >= before + 3);
        self.shell(&format!("kill -INT {}", sweep.id()));
        sweep.finish().exits(1)
    }
}

#[test]
fn a_killed_sweep_goes_on_from_what_it_stored() {
    let sandbox = Sandbox::new();
    let workload =
        json!({ "type": "rc", "client": "a", "server": "b", "messages": 3, "retry_count": 1 });
    let faults = json!([{ "type": "loss", "rate": 0.2 }]);
    sandbox
        .write("s.json", json!({ "hosts": ["a", "b"], "workloads": [workload], "faults": faults }));
    let sweep = |seeds: &str| {
        let mut command = sandbox.command("verbsim");
        let args = format!("sweep s.json --seeds {seeds} -j 1 --no-shrink --json --out out");
        Running::start(command.args(args.split(' ')))
    };
    let killed = sweep("1000000000");
    wait_until("it has stored some runs", || sandbox.stored("out/sweep.progress") > 0);
    drop(killed);
    let stored = sandbox.stored("out/sweep.progress");

    let resumed = sweep("1000000000");
    wait_until("it has stored more", || sandbox.stored("out/sweep.progress") > stored);
    sandbox.shell(&format!("kill -INT {}", resumed.id()));
    let resumed = resumed.finish().exits(1);
    assert!(resumed.stderr.contains(&format!("resuming after the {stored} runs")), "{resumed:?}");
    let whole = sweep(&resumed.json()["runs"].to_string()).finish().json();
    for key in ["failed", "failures", "fault_hits", "met"] {
        assert_eq!(resumed.json()[key], whole[key]);
    }
    assert!(!sandbox.path("out/sweep.progress").exists());
}

#[test]
fn an_interrupted_sweep_of_programs_runs_only_what_is_left() {
    let sandbox = project();
    sandbox.shell(STALLS);
    sandbox.interrupt(&mut sandbox.sweep(""));
    let (stored, before) = (sandbox.stored("out/sweep.progress"), sandbox.runs());
    let resumed = Running::start(sandbox.sweep("").env("SLURM_JOB_ID", "2")).finish().exits(1);
    assert!(resumed.stderr.contains("resuming after"), "{}", resumed.stderr);
    // A stored failure is run once more, for its stacks.
    assert!(stored > 0 && (8..=9).contains(&(stored + sandbox.runs() - before)));
    assert_eq!(resumed.stdout, sandbox.finish("").stdout);
}

#[test]
fn stored_runs_are_dropped_after_any_change() {
    let sandbox = project();
    let mut command = sandbox.interrupted();
    let starts_again = |command: &mut Command, why: &str| {
        let (before, output) = (sandbox.runs(), sandbox.interrupt(command));
        let first = output.stderr.lines().next().unwrap();
        assert!(first.starts_with("starting again") && first.contains(why), "{why}: {first}");
        assert!(output.json()["runs"].as_u64().unwrap() <= sandbox.runs() - before);
    };
    for (change, why) in [
        ("cp -p settings old; echo x=2 >settings; touch -r old settings", "./settings"),
        ("echo >>test.sh", "./test.sh"),
        (": >flag", "./flag"),
        ("cp -p seen old; echo >seen; touch -r old seen", "./seen"),
        ("echo 1 >behind", "./behind"),
        ("echo 1 >edited", "./edited"),
        ("chmod +x seen", "./seen"),
        ("touch -d 2001-01-01 seen", "./seen"),
        ("ln -sf b link", "./link"),
        ("sed -i 's/\"fault_hits\":{/&\"loss1\":1/' out/sweep.progress", "damaged"),
        (": >cases/b", "./cases/b"),
        ("echo >>bin/shell", "another program"),
        ("cp /bin/rm bin", "./bin/rm"),
        ("echo >>bin/rm", "./bin/rm"),
        ("cp bin/verbsim new; echo >>new; mv new bin/verbsim", "another build"),
        ("echo { >out/sweep.progress", "damaged"),
    ] {
        sandbox.shell(change);
        starts_again(&mut command, why);
    }
    starts_again(command.env("UCX_TLS", "rc"), "environment variables, such as UCX_TLS");
    starts_again(command.arg("more"), "another scenario");
    assert!(sandbox.interrupt(&mut command).stderr.starts_with("resuming"));
}

#[test]
fn merge_compares_what_the_shards_used_wherever_they_ran() {
    let sandbox = project();
    sandbox.finish("--shard 1/20");
    let merge = || sandbox.verbsim(&["merge", "--json", "out"]);
    merge().refuses("missing shard 2/20, 3/20");

    sandbox.shell("rm -r out");
    sandbox.finish("--shard 1/2");
    for (change, complaint) in [
        ("echo x=2 >settings", Some("the same ./settings")),
        (": >flag", Some("the same ./flag")),
        ("echo >seen", Some("the same ./seen")),
        ("echo >>bin/shell", Some("another program as workload host1")),
        ("cp bin/verbsim new; echo >>new; mv new bin/verbsim", Some("another build")),
        (": >unused", None),
    ] {
        let elsewhere = project();
        elsewhere.shell(change);
        sandbox.write("second", elsewhere.finish("--shard 2/2").stdout);
        sandbox.shell("cp second out/shard-2-of-2.json");
        match complaint {
            Some(complaint) => merge().refuses(complaint),
            None => assert_eq!(merge().json()["runs"], 8),
        }
    }

    Running::start(sandbox.sweep("--shard 2/2").env("MODE", "new")).finish();
    merge().refuses("environment variables, such as MODE");
    assert_eq!(
        sandbox.verbsim(&["merge", "--json", "--ignore-variables", "out"]).json()["runs"],
        8
    );

    sandbox.shell(STALLS);
    let again = Running::start(&mut sandbox.sweep("--shard 1/2"));
    wait_until("it has begun", || sandbox.path("out/shard-1-of-2.progress").exists());
    drop(again);
    merge().refuses("shard 1/2 was begun again");
}
