//! `verbsim perf` on Soft-RoCE, and what it says of a machine that is not set up.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

const OPERATIONS: [(&str, &str); 5] = [
    ("send", "64,20000"),
    ("write", "64,20000"),
    ("read", "64,20000"),
    ("atomic", "8"),
    ("multicast", "64,4096"),
];
const BRIEFLY: &str = "--messages 200 --samples 10";

/// A shell script in which `perf` is the command under test.
fn script(text: &str) -> Command {
    let mut command = Command::new("sh");
    let prelude = r#"perf() { exec $WRAPPER "$VERBSIM" perf --backend ibverbs --json "$@"; }"#;
    command
        .args(["-ec", &format!("{prelude}\n{text}")])
        .env("VERBSIM", env!("CARGO_BIN_EXE_verbsim"));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(text: &str) -> Output {
    script(text).output().unwrap()
}

/// Starts a program, and gives it with the first line of its progress.
fn start(text: &str) -> (Child, String) {
    let (mut child, mut line) = (script(text).spawn().unwrap(), String::new());
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line)
}

/// A server on rxe0, and its address.
fn listen(operation: &str) -> (Child, String) {
    let (server, line) = start(&format!("perf {operation} --device rxe0 --listen :0"));
    (server, line.strip_prefix("listening on ").expect(&line).trim().into())
}

#[track_caller]
fn report(output: &Output, sizes: &str) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["simulated"] == false && report["client"] == "rxe1:1", "{report}");
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().map(|row| row["size"].to_string()).eq(sizes.split(',')), "{report}");
    for row in rows {
        // The stream fits the receive queue, so not even multicast may lose any.
        assert!(row["messages"] == 200 && row["lost"] == 0, "{row}");
        assert!(row["bits_per_second"].as_u64() > Some(0), "{row}");
        assert!(row["latency"]["samples"] == 10 && row["latency"]["min_ns"].as_u64() > Some(0));
    }
    report
}

#[track_caller]
fn assert_stops(output: Output, code: i32, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(code) && stderr.contains(cause), "{output:?}");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn every_operation_runs_in_one_process() {
    for (operation, sizes) in OPERATIONS {
        let plan = format!("{operation} --sizes {sizes} {BRIEFLY} --inline 64");
        let output = run(&format!("perf {plan} --device rxe1 --device rxe0"));
        assert_eq!(report(&output, sizes)["server"], "rxe0:1");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn one_device_serves_as_both_ends() {
    let output = run(&format!("perf send --sizes 64 {BRIEFLY} --device rxe1"));
    assert_eq!(report(&output, "64")["server"], "rxe1:1");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn every_operation_runs_between_two_processes() {
    for (operation, sizes) in OPERATIONS {
        let (server, address) = listen(operation);
        let plan = format!("{operation} --sizes {sizes} {BRIEFLY}");
        let ours = report(&run(&format!("perf {plan} --device rxe1 --connect {address}")), sizes);
        assert_eq!(report(&server.wait_with_output().unwrap(), sizes), ours);
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn an_end_whose_peer_is_killed_fails() {
    for operation in ["send", "write", "multicast"] {
        for (victim, name) in ["client", "server"].into_iter().enumerate() {
            let (server, address) = listen(operation);
            let plan = format!("{operation} --sizes 64 --samples 1 --messages 100000000");
            let client = script(&format!("perf {plan} --device rxe1 --connect {address}")).spawn();
            let mut ends = vec![client.unwrap(), server];
            await_stream();
            let mut victim = ends.remove(victim);
            victim.kill().and_then(|()| victim.wait()).unwrap();
            let cause = format!("the {name} went away");
            assert_stops(ends.remove(0).wait_with_output().unwrap(), 1, &cause);
        }
    }
}

/// Returns once rxe1 has sent more packets than connecting and the single operations take.
fn await_stream() {
    let sent = || {
        let count = fs::read_to_string("/sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts");
        count.unwrap().trim().parse::<u64>().unwrap()
    };
    let (before, start) = (sent(), Instant::now());
    while sent() < before + 500 {
        assert!(start.elapsed() < Duration::from_secs(60), "no stream began");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_wrong_address_is_explained() {
    assert_stops(run("perf send --device rxe1 --connect 192.0.2.1"), 1, "nobody listens");
    assert_stops(run("perf send --device rxe0 --listen 192.0.2.2"), 2, "belongs to rxe1:1");
    assert_stops(run("perf send --device rxe1 --connect 192.0.2.77"), 1, "check that the server");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_cold_neighbour_table_does_not_stall_connecting() {
    let plan = format!("send --sizes 64 {BRIEFLY} --device rxe1 --device rxe0");
    // To sit out a long timeout would be to miss the deadline on connecting.
    report(&run(&format!("ip neigh flush all; perf {plan}")), "64");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn gids_of_two_families_are_named() {
    let (server, _) = start("perf send --device rxe0 --gid-index 0 --listen 192.0.2.1");
    let client = run("perf send --device rxe1 --connect 192.0.2.1");
    for output in [client, server.wait_with_output().unwrap()] {
        for part in ["--gid-index", "fe80::", "::ffff:192.0.2.2"] {
            assert_stops(output.clone(), 2, part);
        }
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn too_much_inline_data_is_bad_usage() {
    assert_stops(run("perf send --inline 4096"), 2, "bytes inline, not 4096");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_default_sizes_fit_the_usual_memlock_limit_and_outlive_a_larger_one() {
    const USUAL: &str = "ulimit -l 8192; WRAPPER='setpriv --bounding-set -ipc_lock'";
    for operation in ["send", "write", "read"] {
        let plan = format!("{operation} --sizes 16KiB..1MiB,8MiB --messages 2 --samples 1");
        let output = run(&format!("{USUAL}; perf {plan}"));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["rows"][6]["size"], 1 << 20, "{output:?}");
        assert_stops(output, 3, "at 8388608 bytes");
    }
}

/// Runs `perf send` after `change`, in a view of the files that is its own.
fn with_mounts(change: &str) -> Output {
    run(&format!(r#"unshare -m sh -ec '{change}; exec "$VERBSIM" perf send --backend ibverbs'"#))
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_missing_library_device_or_module_says_what_to_do() {
    for library in ["libibverbs", "librdmacm"] {
        let output = with_mounts(&format!("mount --bind /dev/null /usr/lib/*/{library}.so.1"));
        assert_stops(output, 3, &format!("cannot load {library}.so.1"));
    }
    let no_device = with_mounts("mount -t tmpfs none /dev/infiniband");
    assert_stops(no_device, 3, "no RDMA device; load the adapter's driver");
    let only_verbs = "cp -a /dev/infiniband /run/nodes; rm /run/nodes/rdma_cm; \
                      mount --bind /run/nodes /dev/infiniband";
    assert_stops(with_mounts(only_verbs), 3, "modprobe rdma_ucm");
    assert_stops(run("rm -r /run/nodes; perf send --device mlx5_0"), 3, "choose rxe0 or rxe1");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_device_that_may_not_be_opened_says_what_to_do() {
    let output = with_mounts("mount --bind -o nodev /dev/infiniband /dev/infiniband");
    assert_stops(output, 3, "cannot open rxe0; check that this user may read and write");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_port_that_is_down_says_what_to_do() {
    let output = run("ip link add spare0 type veth peer name spare1
        trap 'rdma link delete rxe2; ip link delete spare0' EXIT
        rdma link add rxe2 type rxe netdev spare0
        (perf send --device rxe2)");
    assert_stops(output, 3, "port rxe2:1 is DOWN; check its cable");
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_low_memlock_limit_says_what_to_do_at_either_end() {
    const LIMITED: &str = "ulimit -l 128; WRAPPER='setpriv --bounding-set -ipc_lock'";
    const ADVICE: &str = "only 128 KiB of memory; raise the limit with `ulimit -l unlimited`";
    assert_stops(run(&format!("{LIMITED}; perf send --sizes 1MiB")), 3, ADVICE);

    let (server, _) = start(&format!("{LIMITED}; perf read --device rxe0 --listen 192.0.2.1"));
    assert_stops(run("perf read --sizes 1MiB --device rxe1 --connect 192.0.2.1"), 3, ADVICE);
    assert_stops(server.wait_with_output().unwrap(), 3, ADVICE);
}
