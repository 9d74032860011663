//! `verbsim perf`, as far as it needs no device.

use std::process::{Command, Output};

fn perf(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbsim"));
    command.arg("perf").args(arguments.split(' '));
    command
}

#[track_caller]
fn assert_stops(command: &mut Command, code: i32, cause: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(status.code() == Some(code) && stderr.contains(cause), "{status}: {stderr}");
    assert!(stdout.is_empty());
}

#[test]
fn simulated_figures_say_so_in_the_table_and_in_json() {
    const PLAN: &str = "write --sizes 100,1KiB..5KiB --messages 50 --samples 5";
    let table = String::from_utf8(perf(PLAN).output().unwrap().stdout).unwrap();
    assert!(table.starts_with("SIMULATED"), "{table}");
    let sizes = table.lines().skip(3).map(|line| line.split_whitespace().next().unwrap());
    assert!(sizes.eq(["100", "1024", "2048", "4096"]), "{table}");

    let output = perf(PLAN).arg("--json").output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        output.status.success() && report["simulated"] == true && report["operation"] == "write"
    );
    let row = &report["rows"][3];
    assert!(row["size"] == 4096 && row["messages"] == 50 && row["latency"]["samples"] == 5);
}

#[test]
fn bad_usage_names_its_cause() {
    for (arguments, cause) in [
        ("jump", "possible values: send, write, read, atomic, multicast"),
        ("send --listen :1", "add --backend ibverbs"),
        ("send --device rxe0", "add --backend ibverbs"),
        ("send --listen :1 --connect a", "cannot be used with"),
        ("send --listen :1 --sizes 8", "cannot be used with"),
        ("send --connect a:b", "the port \"b\""),
        ("send --sizes 0..8", "must start above 0"),
        ("send --sizes 5GiB", "5GiB is too large"),
        ("send --inline 513", "at most 512 bytes inline, not 513"),
        ("send --backend ibverbs --device a --device b --device c", "at most two of --device"),
        ("send --backend ibverbs --device a --device b --listen :1", "take one --device"),
        ("send --depth 0", "the depth must be from 1 to 4096"),
        ("multicast --sizes 8KiB", "must be from 1 to 4096"),
        ("multicast --group 192.0.2.1", "not a multicast address"),
    ] {
        assert_stops(&mut perf(arguments), 2, cause);
    }
}

#[test]
fn a_library_that_cannot_be_loaded_is_the_machines_fault() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let advice = if cfg!(feature = "ibverbs") { "install rdma-core" } else { "feature `ibverbs`" };
    assert_stops(perf("send --backend ibverbs").env("LD_LIBRARY_PATH", folder.path()), 3, advice);
}
