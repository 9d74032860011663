//! What is too large is refused, and what only this machine cannot hold is its fault, both with
//! little memory to spare.

use serde_json::json;

use crate::{Folder, Output, VERBSIM};

/// Runs a line of shell with 400 MB of address space. It calls verbsim `$0`.
fn cramped(folder: &Folder, line: &str) -> Output {
    folder.execute("sh", &["-c", &format!("ulimit -v 400000; {line}"), VERBSIM])
}

#[test]
fn files_beyond_a_limit_are_refused_by_run_and_merge() {
    let folder = Folder::new();
    folder.write("deep.json", "[".repeat(100_000));
    folder.write("wide.json", format!("[{}0]", "0,".repeat(1_000_000)));
    for command in ["run", "merge"] {
        for (line, limit) in [
            (format!("\"$0\" {command} /dev/zero"), "limit of 16 MiB"),
            (format!("yes 2>&- | \"$0\" {command} /dev/stdin"), "limit of 16 MiB"),
            (format!("\"$0\" {command} deep.json"), "deep.json:1:65: this is over the limit of 64"),
            (format!("\"$0\" {command} wide.json"), "limit of 1000000 keys, values"),
        ] {
            cramped(&folder, &line).refuses(limit);
        }
    }
}

#[test]
fn options_beyond_a_limit_are_refused() {
    let deep = format!("run boot-link --fault 'loss {}x=1'", "x.".repeat(50_000));
    for (line, limit) in [
        ("exec --hosts 1e12 true", "limit of 16384 hosts"),
        ("perf send --sizes 2GiB", "from 1 to 1073741824"),
        ("perf send --samples 1e9", "from 1 to 100000000"),
        (&deep, "limit of 64 levels"),
    ] {
        cramped(&Folder::new(), &format!("\"$0\" {line}")).refuses(limit);
    }
}

#[test]
fn thousands_of_hosts_fit_in_little_memory() {
    let folder = Folder::new();
    let rc = json!({ "type": "rc", "client": "host1", "server": "host4096", "messages": 1 });
    folder.write("many.json", json!({ "hosts": 4096, "workloads": [rc] }));
    cramped(&folder, "\"$0\" run many.json").exits(0);
}

#[test]
fn too_little_memory_is_the_machines_fault() {
    let folder = Folder::new();
    let rc = json!({ "type": "rc", "client": "host1", "server": "host2", "size": "1GiB" });
    folder.write("buffers.json", json!({ "hosts": 2, "workloads": [rc] }));
    let multicast = json!({ "type": "multicast", "senders": ["host1"], "recv_depth": 1 });
    folder.write("stacks.json", json!({ "hosts": 2048, "workloads": [multicast] }));
    for line in ["run buffers.json", "run stacks.json", "perf send --sizes 8 --samples 1e8"] {
        let output = cramped(&folder, &format!("\"$0\" {line}")).exits(3);
        assert!(output.stderr.contains("memory"), "{line}: {}", output.stderr);
    }
}

#[test]
fn a_perf_report_that_was_cut_short_says_so() {
    let folder = Folder::new();
    let perf =
        |more| cramped(&folder, &format!("\"$0\" perf read --messages 1 --samples 1 {more}"));
    let whole = perf("--sizes 8 --json").exits(0).json();
    assert_eq!((&whole["complete"], whole.get("error")), (&json!(true), None));
    let part = perf("--sizes 8,1GiB --json").exits(3).json();
    assert_eq!((&part["complete"], part["rows"].as_array().unwrap().len()), (&json!(false), 1));
    assert!(part["error"].as_str().unwrap().contains("at 1073741824 bytes"));
    assert!(perf("--sizes 8,1GiB").exits(3).stdout.contains("INCOMPLETE"));
}
