//! `verbsim info` on the simulator.

use std::process::Command;

use serde_json::{Value, json};

/// The exit status, standard output and standard error.
fn info(arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbsim"));
    let output = command.arg("info").args(arguments.split_whitespace()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn info_json(arguments: &str) -> (i32, Value) {
    let (status, out, _) = info(&format!("--json {arguments}"));
    (status, serde_json::from_str(&out).unwrap())
}

#[test]
fn it_lists_the_simulated_device_and_says_that_it_is_simulated() {
    let (status, out, err) = info("");
    assert_eq!(status, 0);
    for part in ["verbsim0:1 rc\n", "verbsim0:1 ud\n", "IB-0xfe80000000000000", "127.1.0.1"] {
        assert!(out.contains(part), "{part} is not in:\n{out}");
    }
    assert!(err.contains("--backend ibverbs"));
}

#[test]
fn json_holds_the_entries_and_the_exclusions() {
    let (status, found) = info_json("--capabilities send,multicast --destination 127.1.0.2");
    assert_eq!((status, &found["simulated"]), (0, &json!(true)));
    let [entry] = &found["entries"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        (&entry["domain"], &entry["message_size"]),
        (&json!("verbsim0-dgram"), &json!(4096))
    );
    let reason = "it lacks multicast";
    assert_eq!(
        found["excluded"],
        json!([{ "device": "verbsim0", "port": 1, "kind": "rc", "hint": "capabilities", "reason": reason }])
    );
}

#[test]
fn each_flag_is_the_hint_of_its_name() {
    for (flag, value) in [
        ("kind", "ud"),
        ("capabilities", "multicast"),
        ("order", "raw,war"),
        ("message-size", "4294967296"),
        ("send-depth", "100000"),
        ("recv-depth", "100000"),
        ("inject-size", "513"),
        ("interface", "none0"),
        ("source", "127.1.0.2"),
        ("destination", "127.1.0.99"),
    ] {
        assert_eq!(info_json(&format!("--{flag} {value}")).1["excluded"][0]["hint"], flag);
    }
}

#[test]
fn when_nothing_matches_it_says_why_and_fails() {
    let (status, out, _) = info("--kind ud --message-size 5000");
    assert_eq!(status, 1);
    assert_eq!(
        out,
        "nothing matches:\n  \
         verbsim0:1 rc is ruled out by the hint kind: ud is wanted, not rc\n  \
         verbsim0:1 ud is ruled out by the hint message-size: 5000 is wanted, and it offers 4096\n"
    );
}

#[test]
fn sizes_take_units() {
    assert_eq!(info("--kind ud --message-size 4KiB").0, 0);
    assert!(info("--kind ud --message-size 5KiB").1.contains("5120 is wanted"));
    assert!(info("--inject-size 1KiB").1.contains("1024 is wanted"));
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (arguments, cause) in [
        ("--kind xrc", "rc, ud"),
        ("--order sas,soon", "soon"),
        ("--message-size 4K", "ambiguous"),
        ("--inject-size 4GiB", "too large"),
        ("--source nowhere", "nowhere"),
        ("--device mlx5_0", "--backend ibverbs"),
    ] {
        let (status, out, err) = info(arguments);
        assert!(status == 2 && out.is_empty() && err.contains(cause), "{arguments}: {err}");
    }
}
