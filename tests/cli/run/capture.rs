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
