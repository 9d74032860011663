//! The calls of librdmacm, and the look-ups of libc, that Debian's programs leave untried.

use std::process::Command;

use crate::fixture::{LINK_LAYERS, Sandbox};

pub fn compiled(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("program.c", source);
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Werror", "-o", "bin/program", "program.c", "-lrdmacm", "-libverbs"]);
    let output = cc.current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    sandbox
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn endpoints_routes_and_options_are_as_the_manual_has_them() {
    let sandbox = compiled(include_str!("cm.c"));
    for layer in LINK_LAYERS {
        let output = sandbox.exec(&["--link-layer", layer, "program server", "program client"]);
        assert_eq!(output.stderr.matches("] done\n").count(), 2, "{output:?}");
        assert_eq!(output.passes().to_string().matches("rsocket").count(), 1);
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn a_host_sees_its_own_name_and_interfaces() {
    let sandbox = compiled(include_str!("names.c"));
    for (layer, interface) in LINK_LAYERS.into_iter().zip(["ib0", "eth0"]) {
        let output =
            sandbox.exec(&["--link-layer", layer, "true", &format!("program {interface}")]);
        assert!(output.exits(0).stderr.contains("] done\n"));
    }
}

/// `.ci/guest` runs the same program on Soft-RoCE.
#[test]
#[ignore = "needs librdmacm-dev"]
fn the_libraries_keep_their_own_state_as_rdma_core_does() {
    let sandbox = compiled(include_str!("../programs/libraries.c"));
    for layer in LINK_LAYERS {
        let report = sandbox.exec(&["--link-layer", layer, "program 127.1.0.1"]).passes();
        assert_eq!(report["unsupported_calls"], serde_json::json!([]));
    }
}

/// `.ci/guest` runs the same program on Soft-RoCE.
#[test]
#[ignore = "needs librdmacm-dev"]
fn rsockets_are_streams_whatever_is_lost() {
    let sandbox = compiled(include_str!("../programs/rsockets.c"));
    for layer in LINK_LAYERS {
        for faults in [&[][..], &["--fault", "loss rate=0.01 packets=data"]] {
            let run = [&["--strict", "--link-layer", layer], faults, &["program 127.1.0.1"]];
            assert_eq!(sandbox.exec(&run.concat()).passes()["findings"], serde_json::json!([]));
        }
    }
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn rsockets_are_streams_whatever_the_timing() {
    let sandbox = compiled(include_str!("../programs/rsockets.c"));
    sandbox.exec(&["--strict", "--fault", "timing", "--seeds", "20", "program 127.1.0.1"]).passes();
}

/// The server takes its queue pair to RTS before it accepts.
#[test]
#[ignore = "needs rping"]
fn ids_connect_queue_pairs_that_the_program_drives() {
    let commands = ["rping -s -q -C 3 -V", "rping -c -q -a host1 -C 3 -V -v"];
    for layer in LINK_LAYERS {
        let output = Sandbox::new().exec(&["--link-layer", layer, commands[0], commands[1]]);
        assert!(output.exits(0).stderr.contains("rdma-ping-2"));
    }
}

#[test]
#[ignore = "needs libfabric-bin"]
fn libfabric_connects_through_the_connection_manager() {
    for (layer, endpoint) in LINK_LAYERS.into_iter().zip(["msg", "rdm"]) {
        let server = format!("fi_pingpong -p verbs -e {endpoint} -I 10 -S 1024");
        let output =
            Sandbox::new().exec(&["--link-layer", layer, &server, &format!("{server} host1")]);
        assert!(output.exits(0).stderr.contains("usec/xfer"));
    }
}

#[test]
#[ignore = "needs librdmacm1 and binutils"]
fn the_symbols_are_those_of_the_real_librdmacm() {
    let library = "/usr/lib/x86_64-linux-gnu/librdmacm.so.1";
    let table = Command::new("nm").args(["-D", "--defined-only", library]).output().unwrap();
    let table = String::from_utf8(table.stdout).unwrap();
    let defaults = table.split_whitespace().filter_map(|word| word.split_once("@@"));
    let mut real: Vec<_> = defaults.map(|(symbol, node)| format!("{node} {symbol}")).collect();
    real.sort();
    // The installed release may have fewer versions.
    let is_installed =
        |line: &&str| real.iter().any(|it| it.split(' ').next() == line.split(' ').next());
    let ours = include_str!("../../../exec/dropin/symbols/rdmacm.txt").lines();
    assert!(!real.is_empty());
    assert_eq!(real, ours.filter(is_installed).collect::<Vec<_>>());
}
