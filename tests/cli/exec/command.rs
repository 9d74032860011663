//! The two forms of `verbsim exec`: options, output, exit statuses and refusals.

use serde_json::json;

use crate::fixture::{Running, Sandbox};

#[test]
fn each_command_has_a_host_whose_name_leads_its_lines() {
    let sandbox = Sandbox::new();
    let commands = ["printf 'one\\ntwo'", "WORD=three sh -c 'echo $WORD >&2'"];
    let output = sandbox.verbsim(&[&["exec", "--hosts", "a,b"], &commands[..]].concat()).exits(0);
    assert!(output.stdout.starts_with("[a] one\n[a] two\nPASS"), "{}", output.stdout);
    assert_eq!(output.stderr, "[b] three\n");
    let output = sandbox.exec(&commands).exits(0);
    let mut lines: Vec<_> = output.stderr.lines().collect();
    lines.sort();
    assert_eq!(lines, ["[host1] one", "[host1] two", "[host2] three"]);
    let second = &output.json()["workloads"]["host2"];
    assert_eq!(
        json!([second["outcome"], second["status"], second["signal"]]),
        json!(["ok", 0, null])
    );
}

#[test]
fn one_programs_words_output_and_status_pass_through() {
    let sandbox = Sandbox::new();
    let output = sandbox.verbsim(&["exec", "--", "echo", "a && b", "--json", "$HOME"]).exits(0);
    assert!(output.stdout.starts_with("a && b --json $HOME\nPASS"), "{}", output.stdout);
    sandbox.exec(&["--", "sh", "-c", "exit 42"]).exits(42);
    sandbox.exec(&["--", "sh", "-c", "kill -TERM $$"]).exits(128 + 15);
    assert_eq!(sandbox.exec(&["sh -c 'exit 42'"]).fails()["workloads"]["host1"]["status"], 42);
}

const EVERY_OPTION: &[&str] = &[
    "--seed=7",
    "--hosts=left,right,spare",
    "--link-layer=roce",
    "--mtu=1024",
    "--bandwidth=10Gbps",
    "--latency=3us",
    "--device-name=mlx5_0",
    "--timeout=90s",
    "--clock=virtual",
    "--background=1",
    "--strict",
    "--allow=fault_never_fired",
    "--fault=loss rate=0.01 after.nth=500",
    r#"--fault=partition groups=[["left"], ["right"]] at=1s"#,
    "sleep 60",
    r#"sh -c 'sleep 2; echo "it'\''s $(echo text)"; exit 3'"#,
];

#[test]
fn the_saved_scenario_and_the_replay_command_give_the_same_report() {
    let sandbox = Sandbox::new();
    let first = sandbox.exec(&[&["--save", "saved.json"], EVERY_OPTION].concat()).exits(1);
    assert!(first.stderr.contains("[right] it's text\n"), "{}", first.stderr);
    let saved: serde_json::Value = sandbox.read("saved.json").parse().unwrap();
    let fabric = json!({
        "link_layer": "roce", "mtu": 1024, "bandwidth": "10Gbps", "latency": "3us",
        "device_name": "mlx5_0",
    });
    assert_eq!(saved["fabric"], fabric);
    assert_eq!(
        saved["faults"][0],
        json!({ "type": "loss", "rate": 0.01, "after": { "nth": 500 } })
    );
    assert_eq!(sandbox.verbsim(&["run", "saved.json", "--json"]).fails(), first.json());

    let (_, replay) = first.stderr.rsplit_once("  replay ").unwrap();
    let replay = replay.replacen("verbsim exec", "verbsim exec --json --save again.json", 1);
    let again = Running::start(sandbox.command("sh").args(["-c", &replay])).finish();
    assert_eq!(again.fails(), first.json());
    assert_eq!(sandbox.read("again.json"), sandbox.read("saved.json"));
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("plain", "#!/bin/sh");
    let mistakes: &[(&[&str], &str)] = &[
        (&["no-such-program"], "no-such-program"),
        (&["./plain"], "not executable"),
        (&["true && true"], "unquoted &&"),
        (&["echo 'open"], "never closed"),
        (&[""], "names no program"),
        (&["--hosts=1", "true"], "give each command a host"),
        (&["--background=2", "true"], "leave a command"),
        (&["--mtu=1500"], "not an RDMA MTU"),
        (&["--clock=wall"], "virtual, real"),
        (&["--fault=los rate=1"], r#"did you mean "loss"?"#),
        (&["--fault=loss rate"], "KEY=VALUE"),
        (&["--fault=loss rate=1 rate=0"], "duplicate key"),
        (&["--fault=link_down host=host9"], "unknown host"),
        (&["--save=no/such/folder.json"], "cannot write"),
        (&["--", "true"], "cannot be used with"),
    ];
    for (args, complaint) in mistakes {
        sandbox.exec(&[&["touch ran"], *args].concat()).refuses(complaint);
    }
    assert!(!sandbox.path("ran").exists());
    sandbox.verbsim(&["on", "host1", "--", "true"]).refuses("verbsim exec");
    sandbox.verbsim(&["fault", "loss"]).refuses("verbsim exec");
    sandbox.exec(&["--save=saved.json", "true"]).passes();
    sandbox.verbsim(&["run", "saved.json", "--backend=ibverbs"]).refuses("only on the simulator");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_static_program_is_refused_only_with_its_own_libibverbs() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.c", "int main(void) { return 0; }");
    sandbox.write(
        "verbs.c",
        "void *ibv_get_device_list(int *); int main(void) { return !ibv_get_device_list(0); }",
    );
    let build = "gcc -static plain.c -o plain && gcc verbs.c -o verbs -static -libverbs -lnl-route-3 -lnl-3";
    Running::start(sandbox.command("sh").args(["-c", build])).finish().exits(0);
    sandbox.exec(&["./plain"]).passes();
    sandbox.exec(&["./verbs"]).refuses("libibverbs linked in statically");
    sandbox.exec(&["sh -c './verbs; true'"]).refuses("libibverbs linked in statically");
}

#[test]
fn many_seeds_give_each_failure_a_command_that_replays_it() {
    let sandbox = Sandbox::new();
    let program = "sh -c 'echo out; echo it broke >&2; exit 3'";
    let output = sandbox.verbsim(&["exec", "--seeds=4..9", "--mtu=512", program]).exits(1);
    let replay = r#"verbsim exec --seed 4 --mtu 512 "sh -c 'echo out"#;
    assert!(output.stdout.contains(replay) && output.stdout.contains("it broke"), "{output:?}");
    assert!(!output.stderr.contains("it broke"), "{}", output.stderr);
    sandbox.verbsim(&["exec", "--seeds=3", "true"]).exits(0);
    sandbox.exec(&["--seeds=3", "--pcap=all.pcap", "true"]).refuses("one run");
}
