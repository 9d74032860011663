//! TCP and UDP between hosts, under faults. The times are those of Linux's default timers.

use serde_json::{Value, json};

use crate::cm::compiled;
use crate::fixture::{Output, Sandbox, claims_replay};

const BULK: [&str; 2] = ["program source", "program sink"];
const DATAGRAMS: [&str; 2] = ["program gather", "program scatter"];
const CUT: &str = "link_down host=host1 at=1s";

fn sandbox() -> Sandbox {
    compiled(include_str!("network.c"))
}

fn exec(sandbox: &Sandbox, options: &[&str], commands: [&str; 2]) -> Output {
    sandbox.exec(&[&["--timeout", "1h"], options, &commands].concat())
}

#[track_caller]
fn says(output: Output, text: &str) -> Value {
    assert!(
        output.stderr.lines().any(|line| line.rsplit("] ").next() == Some(text)),
        "{text}: {}",
        output.stderr
    );
    output.json()
}

#[test]
#[ignore = "needs a C compiler"]
fn sockets_do_what_they_do_on_linux() {
    let sandbox = compiled(include_str!("sockets.c"));
    let native = sandbox.command("program").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&native.stdout), "done\n");
    let [first, again] = [(); 2].map(|()| says(sandbox.exec(&["program"]), "done"));
    assert!(!claims_replay(&first) || first["trace_hash"] == again["trace_hash"]);
    says(sandbox.exec(&["--clock", "real", "program loosely"]), "done");
}

#[test]
#[ignore = "needs a C compiler"]
fn a_stream_takes_the_links_time_and_is_no_rdma_traffic() {
    let sandbox = sandbox();
    // 16 MiB take 1.34 s at that rate.
    let slow = || says(exec(&sandbox, &["--bandwidth", "100Mbps"], BULK), "end at 3.3 s");
    let (first, again) = (slow(), slow());
    assert_eq!(first["fabric"]["packets"], 0);
    assert!(!claims_replay(&first) || first["trace_hash"] == again["trace_hash"]);
}

#[test]
#[ignore = "needs a C compiler"]
fn a_stream_comes_whole_through_faults() {
    let sandbox = sandbox();
    // It is sent again after 0.2 s, and then after twice as long each time.
    for fault in [CUT, r#"partition groups=[["host1"],["host2"]] at=1s"#] {
        says(exec(&sandbox, &["--fault", &format!("{fault} for=5s")], BULK), "end at 8.2 s");
    }
    for fault in ["loss", "corrupt", "duplicate", "reorder by=1ms"] {
        let report = exec(&sandbox, &["--fault", &format!("{fault} rate=10%")], BULK).passes();
        assert_eq!(report["findings"], json!([]), "{fault} never fired");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_silent_peer_is_noticed_only_by_timers() {
    let sandbox = sandbox();
    for (fault, client, outcome, cause) in [
        ("link_down host=host1", "call", "ETIMEDOUT at 127.0 s", "nothing answered"),
        (CUT, "speak", "ETIMEDOUT at 926.6 s", "stopped answering"),
        (CUT, "speak_briefly", "ETIMEDOUT at 7.0 s", "the link is down"),
        ("crash host=host1 at=25s", "keep_alive", "ETIMEDOUT at 36.0 s", "the host has crashed"),
        ("crash host=host1 at=1s restart_after=3s", "speak", "ECONNRESET at 5.0 s", "has crashed"),
    ] {
        let options = ["--background", "1", "--fault", fault];
        let output = exec(&sandbox, &options, ["program idle", &format!("program {client}")]);
        let causes = says(output, outcome)["causes"].to_string();
        assert!(causes.contains(cause), "{causes}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_call_that_nobody_takes_fails_inside_the_run() {
    let sandbox = sandbox();
    let report = says(exec(&sandbox, &[], ["true", "program call"]), "ECONNREFUSED at 0.0 s");
    let cause = "host2's TCP connection to 127.1.0.1:7 on host1 was refused";
    assert!(report["causes"][0]["message"].as_str().unwrap().starts_with(cause), "{report}");
    let output = exec(&sandbox, &[], ["true", "program call 127.9.0.77"]);
    claims_replay(&says(output, "ECONNREFUSED at 0.0 s"));
}

#[test]
#[ignore = "needs a C compiler"]
fn time_wait_lasts_a_simulated_minute() {
    says(exec(&sandbox(), &[], ["program rebind", "program call"]), "bound at 60 s");
}

#[test]
#[ignore = "needs a C compiler"]
fn datagrams_meet_the_faults_that_pick_them() {
    let sandbox = sandbox();
    for (fault, got) in [
        ("loss", ""),
        ("loss packets=ip nth=[1,4]", "12456789"),
        ("loss nth=1", "0123456789"),
        ("loss packets=data", "0123456789"),
        ("loss packets=tcp", "0123456789"),
        ("duplicate packets=udp nth=2", "01123456789"),
    ] {
        says(exec(&sandbox, &["--fault", fault], DATAGRAMS), &format!("got <{got}>"));
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_failure_from_lost_datagrams_shrinks_to_one() {
    let options = ["--seeds", "2", "--fault", "loss rate=50%"];
    let results = exec(&sandbox(), &options, DATAGRAMS).fails();
    let failure = &results["failures"][0];
    if failure["not_replayable_because"].is_null() {
        assert_eq!(failure["shrunk"]["size"], 1, "{failure:#}");
        assert!(failure["shrunk"].to_string().contains("udp from=host2 to=host1"), "{failure:#}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn each_host_has_its_own_abstract_names() {
    exec(&sandbox(), &[], ["program abstract"; 2]).passes();
}

#[test]
#[ignore = "needs iproute2"]
fn iproute2_shows_a_hosts_own_network() {
    let on_host2 = |options: &[&str], script: &str| {
        let script = format!("sh -c 'PATH=$PATH:/usr/sbin; {script}'");
        let options = [&["--network", "10.0.8.0/24"], options].concat();
        exec(&Sandbox::new(), &options, ["true", &script]).exits(0).stderr
    };
    let script = "ip -o addr; ip route; ip route get 10.0.8.1; rdma link; cat /proc/net/route";
    let shown = on_host2(&[], script);
    for line in [
        "inet 10.0.8.2/24 brd 10.0.8.255 scope global ib0",
        "10.0.8.0/24 dev ib0 proto kernel scope link src 10.0.8.2",
        "10.0.8.1 dev ib0",
        "verbsim0/1 subnet_prefix fe80:0000:0000:0000 lid 2 sm_lid 1 lmc 0 state ACTIVE",
        "ib0\t0008000A\t00000000\t0001\t0\t0\t0\t00FFFFFF",
    ] {
        assert!(shown.contains(line), "{line}: {shown}");
    }
    let shown = on_host2(&["--fault", "link_down host=host2"], "ip link show ib0; rdma link");
    assert!(shown.contains("NO-CARRIER") && shown.matches("state DOWN").count() == 2, "{shown}");
}
