//! `verbsim info` on the Soft-RoCE devices of the test guest.

use std::process::Command;

use serde_json::{Value, json};

/// Runs `script`, in which `$0` is the binary, and gives its exit status and what it printed.
fn shell(script: &str) -> (i32, Value) {
    let output =
        Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_verbsim")]).output().unwrap();
    let printed = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), printed)
}

fn info(arguments: &str) -> (i32, Value) {
    shell(&format!(r#""$0" info --backend ibverbs --json {arguments}"#))
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_device_and_its_address_pick_one_port() {
    for arguments in ["--device rxe1:1", "--source 192.0.2.2"] {
        let (status, found) = info(arguments);
        assert_eq!(
            (status, column(&found["entries"], "domain")),
            (0, json!(["rxe1", "rxe1-dgram"]))
        );
    }
    let (status, found) = info("--device mlx5_0");
    assert_eq!((status, column(&found["excluded"], "hint")), (1, json!(["device", "device"])));
}

/// One new device has no address, and one made after it has. So it is not last by age or by name.
#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_port_without_an_address_comes_last() {
    let (_, found) = shell(
        r#"ip link add bare type veth peer name known && ip address add 198.51.100.1/24 dev known
        for name in bare known; do ip link set $name up; done
        for name in bare known; do rdma link add ${name}0 type rxe netdev $name; done
        "$0" info --backend ibverbs --json --kind rc
        for name in bare known; do rdma link delete ${name}0; done
        ip link delete bare"#,
    );
    let last = &found["entries"][3];
    assert_eq!((&last["device"], &last["ip"]), (&json!("bare0"), &Value::Null), "{found}");
}

/// An empty directory hides the devices' nodes from this one command.
#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_machine_with_no_device_gives_an_empty_list() {
    let hide = "mount -t tmpfs none /dev/infiniband";
    let script = format!(
        r#"unshare --mount sh -c '{hide} && "$0" info --backend ibverbs --json 2>&1' "$0""#
    );
    assert_eq!(shell(&script), (0, json!({ "simulated": false, "entries": [], "excluded": [] })));
}
