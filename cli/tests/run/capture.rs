//! The file that `--pcap` writes.

use std::fs;

use crate::Folder;

/// Each record's time in nanoseconds and its bytes, by pcap's own layout.
fn records(mut rest: &[u8]) -> Vec<(u64, &[u8])> {
    let word = |bytes: &[u8], at: usize| u32::from_le_bytes(bytes[at..][..4].try_into().unwrap());
    let mut records = Vec::new();
    while !rest.is_empty() {
        let nanos = u64::from(word(rest, 0)) * 1_000_000_000 + u64::from(word(rest, 4));
        let record;
        (record, rest) = rest[16..].split_at(word(rest, 8) as usize);
        records.push((nanos, record));
    }
    records
}

#[test]
fn a_capture_holds_each_packet_once_lost_or_not() {
    let folder = Folder::new();
    for (scenario, link_type) in [("cm-lost-handshake", 1), ("rc-dead-peer", 197)] {
        let report =
            folder.verbsim(&format!("run {scenario} --json --pcap out.pcap")).exits(0).json();
        assert_eq!(report, folder.verbsim(&format!("run {scenario} --json")).json());
        let file = folder.read("out.pcap");
        assert_eq!(file[..4], 0xA1B2_3C4D_u32.to_le_bytes());
        assert_eq!(file[20..24], u32::to_le_bytes(link_type));
        let records = records(&file[24..]);
        assert_eq!(report["fabric"]["packets"], records.len());
        assert!(records.is_sorted_by_key(|(nanos, _)| *nanos));
    }
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_run() {
    let folder = Folder::new();
    for path in ["missing/out.pcap", ".", "missing/"] {
        folder.verbsim(&format!("run multicast-mtu --pcap {path}")).refuses("cannot write");
    }
    folder.write("mine.json", r#"{ "hosts": 1, "workloads": [{ "type": "multicast" }] }"#);
    folder.verbsim("run mine.json --pcap ./mine.json").refuses("would overwrite the scenario");
}

#[test]
#[cfg(target_os = "linux")]
fn a_capture_that_runs_out_of_room_leaves_the_old_file() {
    let folder = Folder::new();
    folder.write("out.pcap", "the last good capture");
    let limited = "trap '' XFSZ; ulimit -f 8; exec \"$0\" run rc-dead-peer --pcap out.pcap";
    let output = folder.execute("bash", &["-c", limited, crate::VERBSIM]).exits(3);
    assert!(output.stderr.contains("cannot write out.pcap: File too large"), "{}", output.stderr);
    assert_eq!(folder.read("out.pcap"), b"the last good capture");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
}

#[test]
#[cfg(unix)]
fn a_link_is_followed_and_not_replaced() {
    let folder = Folder::new();
    folder.write("real.pcap", "old");
    std::os::unix::fs::symlink("real.pcap", folder.path("link.pcap")).unwrap();
    folder.verbsim("run cm-lost-handshake --pcap link.pcap").exits(0);
    assert!(folder.path("link.pcap").is_symlink() && folder.read("real.pcap").len() > 24);
}
