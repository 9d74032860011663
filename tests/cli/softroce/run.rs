//! `verbsim run` and `verbsim merge` on the kernel's Soft-RoCE: host a on rxe0, and b on rxe1.

use std::fs;
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const AS_A: &str = "--device rxe0 --as a --peer b=192.0.2.2";
const AS_B: &str = "--device rxe1 --as b --peer a=192.0.2.1";

/// A folder with a scenario in it.
struct Run(TempDir);

impl Run {
    fn new(workloads: Value, expect: Value) -> Self {
        let scenario = json!({
            "timeout": "100s",
            "hosts": ["a", "b"],
            "workloads": workloads,
            "faults": [{ "type": "loss" }],
            "expect": expect,
        });
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("s.json"), scenario.to_string()).unwrap();
        Self(folder)
    }

    fn verbsim(&self, args: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_verbsim"));
        command.args(args.split(' ')).arg("--json").current_dir(&self.0);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn start(&self, args: &str) -> Child {
        self.verbsim(&format!("run s.json --backend ibverbs --no-faults {args}"))
    }

    /// Runs a process for each host, and leaves their reports in a.json and b.json.
    fn split(&self, code: i32) -> [Value; 2] {
        [("a.json", self.start(AS_A)), ("b.json", self.start(AS_B))].map(|(file, child)| {
            let output = exits(child, code);
            fs::write(self.0.path().join(file), &output.stdout).unwrap();
            report(&output)
        })
    }

    fn merged(&self, code: i32) -> Value {
        report(&exits(self.verbsim("merge a.json b.json"), code))
    }

    fn split_and_merge(&self) -> Value {
        self.split(0);
        self.merged(0)
    }
}

#[track_caller]
fn exits(child: Child, code: i32) -> Output {
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{}", String::from_utf8_lossy(&output.stderr));
    output
}

#[track_caller]
fn complains(child: Child, code: i32, complaint: &str) {
    let stderr = String::from_utf8(exits(child, code).stderr).unwrap();
    assert!(stderr.contains(complaint), "{stderr}");
}

fn report(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

fn rc(messages: u32) -> Value {
    json!({
        "type": "rc", "client": "a", "server": "b", "messages": messages, "size": "10KiB",
        "echo": true, "recv_depth": 128, "ack_timeout": 14,
    })
}

fn system(command: &str) -> Vec<u8> {
    let mut words = command.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A change to the guest's network, which is undone when this is dropped.
struct Change(String);

impl Change {
    fn new(command: &str, undo: &str) -> Self {
        system(command);
        Self(undo.into())
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        system(&self.0);
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rc_runs_as_two_processes_whose_reports_merge() {
    let expect = json!({ "workloads.rc.echoed": 200, "fabric.retransmits": { "min": 1 } });
    let run = Run::new(json!([rc(200)]), expect);
    let [a, b] = run.split(0);
    let counts = |report: &Value| {
        ["sent", "delivered", "echoed"].map(|key| report["workloads"]["rc"][key].as_u64().unwrap())
    };
    assert_eq!([counts(&a), counts(&b)], [[200, 0, 200], [0, 200, 0]]);
    let whole = run.merged(0);
    assert_eq!(counts(&whole), [200; 3]);
    assert_eq!(whole["not_checked"], json!(["fabric.retransmits"]));
    assert_eq!(whole["replayable"], false);
    for key in ["simulated_ns", "trace_hash", "fabric", "ports", "faults", "findings"] {
        assert_eq!(whole.get(key), Some(&Value::Null), "{key}");
    }
    complains(run.verbsim("merge a.json"), 2, "missing the part of \"b\"");
    fs::rename(run.0.path().join("b.json"), run.0.path().join("old.json")).unwrap();
    run.split(0);
    complains(run.verbsim("merge a.json old.json"), 2, "another run");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rc_delivers_everything_through_five_percent_loss() {
    let links = ["veth0", "veth1"];
    let _lossy = links.map(|link| {
        let add = format!("tc qdisc add dev {link} root netem loss 5%");
        Change::new(&add, &format!("tc qdisc del dev {link} root"))
    });
    let whole = Run::new(json!([rc(150)]), json!({})).split_and_merge();
    assert_eq!(
        [&whole["workloads"]["rc"]["delivered"], &whole["workloads"]["rc"]["echoed"]],
        [150; 2]
    );
    // At least 450 packets go each way, so none lost would be a chance of 1 in 10^10.
    for link in links {
        let qdiscs = system(&format!("tc -s -j qdisc show dev {link}"));
        let netem = &serde_json::from_slice::<Value>(&qdiscs).unwrap()[0];
        assert!(netem["kind"] == "netem" && netem["drops"].as_u64() > Some(0), "{netem}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn multicast_reaches_both_hosts() {
    let workloads = json!([{ "type": "multicast", "messages": 200, "interval": "1ms" }]);
    let run = Run::new(workloads, json!({ "workloads.multicast.sent": 400 }));
    for part in run.split(0) {
        // More than its own 200, so it heard the other host.
        assert!(part["workloads"]["multicast"]["delivered"].as_u64() > Some(300), "{part}");
    }
    assert_eq!(run.merged(0)["workloads"]["multicast"]["corrupted"], 0);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn ring_and_rendezvous_run_one_after_another() {
    let transfer = |id, size, completions, after| {
        json!({
            "id": id, "type": "rendezvous", "client": "a", "server": "b", "messages": 20,
            "size": size, "completions": completions, "after": after,
        })
    };
    let workloads = json!([
        { "type": "ring", "messages": 200 },
        transfer("small", "32KiB", "poll", "ring"),
        transfer("large", "256KiB", "events", "small"),
    ]);
    let whole = &Run::new(workloads, json!({})).split_and_merge()["workloads"];
    assert_eq!(["ring", "small", "large"].map(|id| &whole[id]["delivered"]), [800, 20, 20]);
    assert_eq!([&whole["small"]["eager"], &whole["large"]["eager"]], [20, 0]);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn hosts_in_one_process_take_the_devices_in_turn() {
    let workloads = json!([rc(50), { "type": "ring", "messages": 50 }]);
    let run = Run::new(workloads, json!({ "workloads.rc.echoed": 49 }));
    let report = report(&exits(run.start("--device rxe0 --device rxe1"), 1));
    assert_eq!(report["failures"], json!(["workloads.rc.echoed is 50; expected 49"]));
    assert_eq!(report["workloads"]["ring"]["delivered"], 200);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn one_hosts_failure_is_every_hosts_outcome() {
    let run = Run::new(json!([{ "type": "multicast", "size": 2000 }]), json!({}));
    // This leaves rxe1 an MTU of 1,024, which only b can see.
    let _narrow = Change::new("ip link set veth1 mtu 1500", "ip link set veth1 mtu 4200");
    let [a, b] = run.split(1);
    assert_eq!(a["workloads"]["multicast"]["outcome"], "mtu_too_small");
    assert_eq!(a["failures"], b["failures"]);
    assert_eq!(run.merged(1)["failures"], a["failures"]);
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_host_that_never_comes_is_named() {
    let run = Run::new(json!([rc(1)]), json!({}));
    let alone = run.start(&format!("{AS_A} --start-timeout 1s"));
    complains(alone, 3, "\"b\" does not answer at 192.0.2.2:18530");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn members_of_a_ring_cannot_share_a_device() {
    let run = Run::new(json!([{ "type": "ring" }]), json!({}));
    for devices in ["--device rxe0", "--device rxe0 --device rxe0:1"] {
        complains(run.start(devices), 2, "each member of a ring needs its own --device");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_native_address_is_said_to_need_infiniband() {
    let run = Run::new(json!([]), json!({}));
    let args = "run boot-link --backend ibverbs --no-faults --device rxe0 --device rxe1";
    complains(run.verbsim(args), 3, "a native address needs an InfiniBand port");
}
