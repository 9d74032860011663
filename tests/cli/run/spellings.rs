//! Options and the files of `merge`, as people type and save them.

use std::fs;

use crate::{Folder, Output, VERBSIM};

/// Runs verbsim with arguments as a shell splits them.
fn typed(folder: &Folder, line: &str) -> Output {
    folder.execute("sh", &["-c", &format!("\"$0\" {line}"), VERBSIM])
}

#[test]
fn options_take_the_spellings_of_a_scenario() {
    let folder = Folder::new();
    for (clean, other) in [
        ("run boot-link --seed 1000 --backend sim", "run Boot-Link --seed 1e3 --backend SIM"),
        ("sweep boot-link --seeds 10..12 -j 1", "sweep boot-link --seeds 1e1..0xC -j 1e0"),
        (
            "explore boot-link --flip packets --sample 1 --depth 1 --seed 10",
            "explore boot-link --flip Packets --sample 1.0 --depth 1.0 --seed 1e1",
        ),
        (
            "exec --hosts 10 --seed 20 --mtu 1024 --latency 10us --link-layer roce true",
            "exec --hosts 1e1 --seed 2e1 --mtu '1 kib' --latency '10 µs' --link-layer RoCE true",
        ),
        (
            "perf send --sizes 64,4096 --messages 10 --samples 2",
            "perf SEND --sizes '64, 4 kib' --messages 1e1 --samples 0x2",
        ),
        (
            "info --kind rc --send-depth 1000 --order raw",
            "info --kind RC --send-depth 1e3 --order RAW",
        ),
    ] {
        let result = |line| typed(&folder, &format!("{line} --json")).exits(0).json();
        assert_eq!(result(other), result(clean), "{other}");
    }
}

#[test]
fn ambiguous_options_are_refused() {
    for (line, cause) in [
        ("run boot-link --seed 1,000", "has a comma"),
        ("sweep boot-link --seeds 1,000", "has a comma"),
        ("exec --hosts 1,024 true", "nothing between thousands"),
        ("exec --hosts 1.5 true", "not a whole number"),
        ("exec --timeout 10 true", "has no unit"),
        ("exec --mtu 4k true", "is ambiguous"),
        ("perf send --sizes 1,024", "nothing between thousands"),
        ("perf send --sizes 4k", "is ambiguous"),
    ] {
        typed(&Folder::new(), line).refuses(cause);
    }
}

#[test]
fn non_ascii_hosts_reach_programs_ports_and_faults() {
    let folder = Folder::new();
    let script =
        "\"$1\" fault 'link_down id=später host=東京/verbsim0:1' && \"$1\" on 東京 -- sleep 1";
    folder.write("test.sh", script);
    let line = "exec --json --strict --hosts müller,東京 --fault 'link_down host=müller for=1 ms' \
                -- sh test.sh \"$0\"";
    let report = typed(&folder, line).exits(0).json();
    assert_eq!(report["workloads"]["müller"]["outcome"], "ok");
    assert_eq!(report["ports"]["東京/verbsim0:1"]["sent"], 0);
    assert_eq!(
        [&report["faults"]["link_down1"]["hits"], &report["faults"]["später"]["hits"]],
        [1, 1]
    );
}

#[test]
fn merge_reads_a_shard_that_an_editor_saved_and_refuses_a_repeated_key() {
    let folder = Folder::new();
    let shard = folder.verbsim("sweep boot-link --seeds 2 --shard 1/1 --json").exits(0).stdout;
    folder.write("clean.json", &shard);
    let edited = format!("\u{FEFF}// from müller\n{shard}").replace("\n}", ", /* end */\n}");
    let edited = edited.replace('\n', "\r\n");
    let utf16: Vec<u8> = edited.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(folder.path("edited.json"), utf16).unwrap();
    let clean = folder.verbsim("merge clean.json --json").exits(0);
    assert_eq!(folder.verbsim("merge edited.json --json"), clean);

    folder.write("quoted.json", shard.replacen("1,", "\"1\",", 1));
    folder.verbsim("merge quoted.json").refuses("string \"1\", expected u32 at line 2");
    folder.write("twice.json", shard.replacen('{', "{\n\"version\": 1,", 1));
    folder.verbsim("merge twice.json").refuses("twice.json:3:3: duplicate key \"version\"");
}
